//! Findings that a project has decided to live with, known by what does not move: no line number,
//! address or target.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{InputReport, Reported};
use crate::input::{paths, template_name, text};
use crate::ir::SourceLine;
use crate::rules::Severity;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    /// From the project's root: the source file, or else the input.
    pub file: String,
    /// A name, so that a baseline outlives a rule.
    pub rule: String,
    /// Without parameters or template arguments.
    pub kernel: String,
    /// The line of the finding and the calls that lead to it, without spaces and comments.
    pub code: Vec<String>,
    /// Tells apart findings that agree in all else.
    pub occurrence: u32,
}

impl Identity {
    pub fn fingerprint(&self) -> String {
        blake3::hash(&serde_json::to_vec(self).expect("plain data")).to_hex()[..32].to_owned()
    }
}

/// Gives each finding its identity.
pub fn identify(inputs: &mut [InputReport], root: &Path) {
    let mut texts = BTreeMap::new();
    let mut code_at = |place: &SourceLine| {
        let lines: &mut Vec<_> = texts.entry(place.file.clone()).or_insert_with(|| {
            text::read((*place.file).as_ref()).unwrap_or_default().lines().map(str::to_owned).collect()
        });
        lines.get((place.line as usize).saturating_sub(1)).map(|line| bare_code(line)).unwrap_or_default()
    };
    for input in inputs {
        let mut counts = BTreeMap::new();
        for found in &mut input.findings {
            let source = if found.is_in_assembly { &[] } else { &found.primary().source[..] };
            let file = source.first().map_or(&*input.unit.path, |place| (*place.file).as_ref());
            let identity = Identity {
                file: paths::from_root(file, root),
                rule: found.finding.rule.to_string(),
                kernel: template_name(&found.finding.kernel),
                code: source.iter().map(&mut code_at).collect(),
                occurrence: 0,
            };
            let count =
                counts.entry((identity.clone(), found.finding.kernel.clone(), found.target)).or_insert(0);
            *count += 1;
            found.identity = Identity { occurrence: *count, ..identity };
        }
    }
}

fn bare_code(line: &str) -> String {
    let mut pieces = line.split("//").next().unwrap_or_default().split("/*");
    let before = pieces.next();
    let after = pieces.filter_map(|piece| piece.split_once("*/")).map(|(_, code)| code);
    before.into_iter().chain(after).flat_map(str::split_whitespace).collect()
}

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    version: u32,
    findings: BTreeSet<Identity>,
}

impl Baseline {
    /// Notes are left out: one that becomes an error is news.
    pub fn of(inputs: &[InputReport]) -> Baseline {
        let findings = inputs
            .iter()
            .flat_map(|input| &input.findings)
            .filter(|found| found.finding.severity > Severity::Note);
        Baseline { version: VERSION, findings: findings.map(|found| found.identity.clone()).collect() }
    }

    pub fn read(path: &Path) -> Result<Baseline, String> {
        let fail =
            |cause: &dyn std::fmt::Display| format!("cannot read the baseline {}: {cause}", path.display());
        let json = text::read(path).map_err(|cause| fail(&cause))?;
        let document: serde_json::Value = serde_json::from_str(&json).map_err(|cause| fail(&cause))?;
        if let Some(version) = document["version"].as_u64().filter(|&version| version != u64::from(VERSION)) {
            return Err(fail(&format!(
                "it has format version {version}, and this warplock reads version {VERSION}"
            )));
        }
        serde_json::from_value(document).map_err(|cause| fail(&cause))
    }

    /// Replaces the file in one step, so that it is never half written.
    pub fn write(&self, path: &Path) -> std::io::Result<()> {
        let path = paths::resolve(path);
        let mut builder = tempfile::Builder::new();
        // As for any new file, the umask decides who may read it.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(path.parent().unwrap_or(&path))?;
        writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.findings.len()
    }

    pub fn holds(&self, found: &Reported) -> bool {
        self.findings.contains(&found.identity)
    }
}
