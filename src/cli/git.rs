//! Asks git what has changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::input::paths;
use crate::toolkit::run;

/// The files of the repository around `folder` that differ from where the current branch left
/// `revision`, with those not yet committed or added. Paths are resolved.
pub fn changed_since(revision: &str, folder: &Path) -> super::Outcome<BTreeSet<PathBuf>> {
    let git = |folder: &Path, arguments: &[&str]| {
        run(Command::new("git").current_dir(folder).args(arguments), Duration::from_secs(300))
    };
    let top = PathBuf::from(git(folder, &["rev-parse", "--show-toplevel"])?.trim_end_matches('\n'));
    let base = git(&top, &["merge-base", "--end-of-options", revision, "HEAD"])
        .map_err(|error| format!("cannot compare with `{revision}`; a shallow clone may lack it. {error}"))?;
    let tracked = git(&top, &["diff", "--name-only", "--no-renames", "-z", base.trim(), "--"])?;
    let new = git(&top, &["ls-files", "--others", "--exclude-standard", "-z"])?;
    Ok((tracked + &new).split_terminator('\0').map(|name| paths::resolve(&top.join(name))).collect())
}
