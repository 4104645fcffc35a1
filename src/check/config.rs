//! `warplock.toml`.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Deserialize;

use super::InputReport;
use crate::input::{paths, text};
use crate::ir::InvalidTarget;
use crate::launch::{InvalidLaunch, StatedLaunch};
use crate::rules::{Rule, Severity, Verdict};
use crate::suggest;
use crate::toolkit::{Flags, FlagsError};

pub const FILE_NAME: &str = "warplock.toml";
const VERSION: u32 = 1;

/// The file as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Document {
    version: Option<u32>,
    targets: Vec<String>,
    nvcc_flags: Vec<String>,
    exclude: Vec<String>,
    build_dir: Option<PathBuf>,
    baseline: Option<PathBuf>,
    launches: Vec<String>,
    require: Option<Required>,
    rules: BTreeMap<Rule, Level>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Level {
    Off,
    Note,
    Warning,
    Error,
}

#[derive(Clone, Copy, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Required {
    /// Checked or proved
    Checked,
    Proved,
}

impl From<Required> for Verdict {
    fn from(required: Required) -> Verdict {
        match required {
            Required::Checked => Verdict::Checked,
            Required::Proved => Verdict::Proved,
        }
    }
}

#[derive(Default)]
pub struct Config {
    /// With the configured targets.
    pub flags: Flags,
    pub build_dir: Option<PathBuf>,
    pub baseline: Option<PathBuf>,
    pub launches: Vec<StatedLaunch>,
    pub require: Option<Required>,
    exclude: Option<Gitignore>,
    rules: BTreeMap<Rule, Level>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {name}: {cause}")]
    Unreadable { name: String, cause: io::Error },
    #[error("{name}:{line}: {}", suggest::improve(cause.message()))]
    Malformed { name: String, line: usize, cause: Box<toml::de::Error> },
    #[error("{name}: {cause}")]
    Invalid { name: String, cause: InvalidSetting },
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidSetting {
    #[error("it has format version {0}, and this warplock reads version {VERSION}")]
    Version(u32),
    #[error(transparent)]
    Flags(#[from] FlagsError),
    #[error(transparent)]
    Target(#[from] InvalidTarget),
    #[error(transparent)]
    Pattern(#[from] ignore::Error),
    #[error(transparent)]
    Launch(#[from] InvalidLaunch),
}

impl Config {
    fn read(path: &Path) -> Result<Config, ConfigError> {
        let name = || paths::shown(path);
        let source = text::read(path).map_err(|cause| ConfigError::Unreadable { name: name(), cause })?;
        let document = toml::from_str(&source).map_err(|cause| {
            let before = source.bytes().take(cause.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            ConfigError::Malformed { name: name(), line, cause: Box::new(cause) }
        })?;
        let resolved = paths::resolve(path);
        Config::new(document, resolved.parent().unwrap_or(&resolved))
            .map_err(|cause| ConfigError::Invalid { name: name(), cause })
    }

    /// Relative paths start from `folder`.
    fn new(document: Document, folder: &Path) -> Result<Config, InvalidSetting> {
        if let Some(version) = document.version.filter(|&version| version != VERSION) {
            return Err(InvalidSetting::Version(version));
        }
        let mut flags = Flags::parse(&document.nvcc_flags, folder)?;
        flags.aim_at(&document.targets.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>()?);
        let mut exclude = GitignoreBuilder::new(folder);
        for pattern in &document.exclude {
            exclude.add_line(
                None,
                pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern),
            )?;
        }
        Ok(Config {
            flags,
            build_dir: document.build_dir.map(|path| folder.join(path)),
            baseline: document.baseline.map(|path| folder.join(path)),
            launches: document
                .launches
                .iter()
                .map(|text| StatedLaunch::read(text, folder))
                .collect::<Result<_, _>>()?,
            exclude: Some(exclude.build()?),
            rules: document.rules,
            require: document.require,
        })
    }

    pub fn excludes(&self, file: &Path) -> bool {
        let file = paths::resolve(file);
        let patterns = self.exclude.as_ref().filter(|patterns| file.starts_with(patterns.path()));
        patterns.is_some_and(|patterns| patterns.matched_path_or_any_parents(&file, false).is_ignore())
    }

    /// Applies the rule levels, and drops the findings that lie wholly in excluded headers.
    pub fn adjust(&self, input: &mut InputReport) {
        input.findings.retain_mut(|found| {
            let severity = &mut found.finding.severity;
            *severity = match self.rules.get(&found.finding.rule) {
                Some(Level::Off) => return false,
                Some(Level::Note) => Severity::Note,
                Some(Level::Warning) => Severity::Warning,
                Some(Level::Error) => Severity::Error,
                None => *severity,
            };
            let source = &found.primary().source;
            source.is_empty() || !source.iter().all(|place| self.excludes((*place.file).as_ref()))
        });
    }
}

/// The configuration of each file: the nearest above it, or else that of the current folder.
#[derive(Clone)]
pub struct Configs {
    named: Option<PathBuf>,
    read: BTreeMap<PathBuf, Arc<Config>>,
}

impl Configs {
    /// A `named` file applies to everything.
    pub fn new(named: Option<PathBuf>) -> Configs {
        Configs { named, read: BTreeMap::new() }
    }

    pub fn of(&mut self, path: &Path) -> Result<Arc<Config>, ConfigError> {
        let above = |path: &Path| {
            paths::resolve(path).ancestors().map(|folder| folder.join(FILE_NAME)).find(|file| file.is_file())
        };
        let Some(file) = self.named.clone().or_else(|| above(path)).or_else(|| above(Path::new("."))) else {
            return Ok(Arc::default());
        };
        if !self.read.contains_key(&file) {
            self.read.insert(file.clone(), Arc::new(Config::read(&file)?));
        }
        Ok(self.read[&file].clone())
    }
}
