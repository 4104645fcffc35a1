//! Puts the user's own line first, where a finding lies in a library that the project only calls.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{InputReport, config};
use crate::input::paths;
use crate::ir::SourceLine;

/// The folders in which projects and package managers keep other people's code.
const FOREIGN_FOLDERS: [&str; 14] = [
    "3rdparty",
    "_deps",
    "deps",
    "dist-packages",
    "extern",
    "external",
    "externals",
    "site-packages",
    "submodules",
    "third-party",
    "third_party",
    "thirdparty",
    "vcpkg_installed",
    "vendor",
];

/// Tells the files of libraries from the user's, as seen from one input.
pub struct Libraries {
    input: PathBuf,
    /// What lies outside this is a library.
    home: PathBuf,
}

impl Libraries {
    /// The project is the repository that `input` is in, or else the folder above the input's own.
    pub fn around(input: &Path) -> Libraries {
        let input = paths::resolve(input);
        let repository = input.ancestors().find(|folder| folder.join(".git").exists());
        let configured = || input.ancestors().find(|folder| folder.join(config::FILE_NAME).is_file());
        let home = repository.or_else(configured).or(input.ancestors().nth(2)).unwrap_or(Path::new("/"));
        let current = paths::resolve(Path::new("."));
        let is_wider = repository.is_none() && home.starts_with(&current);
        Libraries { home: if is_wider { current } else { home.to_owned() }, input }
    }

    pub fn hold(&self, file: &Path) -> bool {
        let resolved = paths::resolve(file);
        let is_foreign = |folder: &Path| {
            let name = folder.file_name().unwrap_or_default();
            FOREIGN_FOLDERS.iter().any(|foreign| name.eq_ignore_ascii_case(foreign))
                || folder.join(".git").exists()
        };
        let mut apart = resolved.ancestors().skip(1).take_while(|folder| !self.input.starts_with(folder));
        paths::is_system_header(file) || !resolved.starts_with(&self.home) || apart.any(is_foreign)
    }
}

/// Moves each label out to the user's innermost line, and names the library's in its message. If the place
/// of a finding has no such line, the first label that has one becomes the place.
pub fn lead_with_own_lines(input: &mut InputReport, is_excluded: impl Fn(&Path) -> bool) {
    let libraries = Libraries::around(input.unit.users_file());
    let mut known: BTreeMap<Arc<str>, bool> = BTreeMap::new();
    let mut is_own = |place: &SourceLine| {
        *known.entry(place.file.clone()).or_insert_with(|| {
            let file = Path::new(&*place.file);
            !libraries.hold(file) && !is_excluded(file)
        })
    };
    for found in input.findings.iter_mut().filter(|found| !found.is_in_assembly) {
        let labels = &mut found.finding.labels;
        for label in labels.iter_mut() {
            let own: Vec<_> = label.source.iter().filter(|place| is_own(place)).cloned().collect();
            let Some(first) = own.first() else { continue };
            if let Some(SourceLine { file, line }) = label.source.first().filter(|&inner| inner != first) {
                let name = Path::new(&**file).file_name().unwrap_or_default().display();
                label.message += &format!(" (inside {name}:{line})");
            }
            label.source = own;
        }
        if let Some(first) = labels.iter().position(|label| label.source.first().is_some_and(&mut is_own)) {
            labels[..=first].rotate_right(1);
        }
    }
}
