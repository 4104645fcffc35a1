//! Asks git what has changed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::input::paths;
use crate::toolkit::{Limit, ToolError, capture, printed_path};

const TIME_LIMIT: &Limit = &Limit::of(Duration::from_secs(300));
/// The modes of a file that is not there, and of an ordinary one.
const ABSENT: &[u8] = b"000000";
const REGULAR: &[u8] = b"100";

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot compare with `{revision}`; a shallow clone may lack it. {cause}")]
    NoBase { revision: String, cause: ToolError },
    #[error(transparent)]
    Tool(#[from] ToolError),
}

/// How the working tree differs from where the current branch left a revision. Paths are resolved.
pub struct Changes {
    /// With what is not yet committed or added.
    pub changed: BTreeSet<PathBuf>,
    /// Those of them that were added or deleted.
    pub came_or_went: BTreeSet<PathBuf>,
    /// Those that are or were a submodule or a link, behind which any file may have come or gone.
    pub opaque: BTreeSet<PathBuf>,
    /// The files that git would have seen a change in.
    pub watched: BTreeSet<PathBuf>,
    /// When the commit that is compared with was made.
    pub since: SystemTime,
}

/// What git printed, cut at each NUL.
fn git(folder: &Path, arguments: &[&str]) -> Result<Vec<Vec<u8>>, ToolError> {
    let printed = capture(Command::new("git").current_dir(folder).args(arguments), TIME_LIMIT)?.stdout;
    let fields = printed.strip_suffix(b"\n").unwrap_or(&printed).split(|&byte| byte == 0);
    Ok(fields.filter(|field| !field.is_empty()).map(<[u8]>::to_vec).collect())
}

pub fn changes_since(revision: &str, folder: &Path) -> Result<Changes, GitError> {
    let top = paths::resolve(&printed_path(&git(folder, &["rev-parse", "--show-toplevel"])?.concat()));
    let base = git(&top, &["merge-base", "--end-of-options", revision, "HEAD"])
        .map_err(|cause| GitError::NoBase { revision: revision.to_owned(), cause })?;
    let base = String::from_utf8_lossy(&base.concat()).into_owned();
    let path = |name: &[u8]| top.join(printed_path(name));

    let untracked = git(&top, &["ls-files", "--others", "--exclude-standard", "-z"])?;
    let mut came_or_went: BTreeSet<_> = untracked.iter().map(|name| path(name)).collect();
    let mut opaque: BTreeSet<_> =
        came_or_went.iter().filter(|it| it.is_dir() || it.is_symlink()).cloned().collect();
    let mut changed = came_or_went.clone();
    let options =
        ["diff", "--raw", "--no-renames", "--no-relative", "--ignore-submodules=none", "-z", &base, "--"];
    // Each is `:old-mode new-mode …`, and then the name.
    for [status, name] in git(&top, &options)?.as_chunks().0 {
        let modes = || status[1..].split(|&byte| byte == b' ').take(2);
        came_or_went.extend(modes().any(|mode| mode == ABSENT).then(|| path(name)));
        opaque.extend(modes().any(|mode| mode != ABSENT && !mode.starts_with(REGULAR)).then(|| path(name)));
        changed.insert(path(name));
    }
    // Any tag but `H` is of a file that git was told to assume unchanged, or the like.
    let tracked = git(&top, &["ls-files", "-v", "--recurse-submodules", "-z"])?;
    let watched = tracked.iter().filter_map(|entry| entry.strip_prefix(b"H ")).map(path).collect();
    Ok(Changes { changed, came_or_went, opaque, watched, since: commit_time(&top, &base)? })
}

/// A commit states only its second. While it is a file of its own, that file tells the rest.
fn commit_time(top: &Path, commit: &str) -> Result<SystemTime, ToolError> {
    let stated = git(top, &["show", "--no-patch", "--no-show-signature", "--format=%ct", commit])?.concat();
    let stated =
        SystemTime::UNIX_EPOCH + Duration::from_secs(String::from_utf8_lossy(&stated).parse().unwrap_or(0));
    let (folder, name) = commit.split_at_checked(2).unwrap_or_default();
    let object = git(top, &["rev-parse", "--git-path", &format!("objects/{folder}/{name}")])?.concat();
    let written = top.join(printed_path(&object)).metadata().and_then(|status| status.modified());
    Ok(written.ok().filter(|written| *written < stated + Duration::from_secs(2)).unwrap_or(stated))
}
