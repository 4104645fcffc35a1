//! One spelling for each file, and whose file it is.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Component, MAIN_SEPARATOR, Path, PathBuf};
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

static CURRENT: LazyLock<PathBuf> = LazyLock::new(|| resolve(Path::new(".")));

/// Absolute, with links resolved if the file exists, and else with `..` taken literally.
pub fn resolve(path: &Path) -> PathBuf {
    let path = &*on_disk(path);
    // On Windows this would give a `\\?\` path, which no other tool prints.
    if let Some(real) = path.canonicalize().ok().filter(|_| !cfg!(windows)) {
        return real;
    }
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
    }
    resolved
}

/// The file that `path` names. Line tables and reports hold names as text, with `?` or U+FFFD for each byte
/// that is no UTF-8, and only the folder can say what that was.
pub fn on_disk(path: &Path) -> Cow<'_, Path> {
    let is_lossy = |name: &OsStr| name.to_str().is_some_and(|name| name.contains(['?', '\u{fffd}']));
    if !is_lossy(path.as_os_str()) || path.exists() {
        return path.into();
    }
    let legible = |name: &OsStr| name.to_string_lossy().replace('\u{fffd}', "?");
    let step = |folder: PathBuf, name: &OsStr| {
        let entries = is_lossy(name).then(|| Path::new(".").join(&folder).read_dir().ok()).flatten();
        let mut names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        folder.join(names.find(|other| legible(other) == legible(name)).as_deref().unwrap_or(name))
    };
    path.iter().fold(PathBuf::new(), step).into()
}

/// As a report shows it: from the current folder if it is inside that.
pub fn shown(path: &Path) -> String {
    let resolved = resolve(path);
    resolved.strip_prefix(&*CURRENT).unwrap_or(&resolved).display().to_string()
}

/// As code hosts want it: from the project's `root` if it is inside that, with forward slashes.
pub fn from_root(path: &Path, root: &Path) -> String {
    let resolved = resolve(path);
    resolved.strip_prefix(root).unwrap_or(&resolved).display().to_string().replace(MAIN_SEPARATOR, "/")
}

/// A `file:` URI if `path` is absolute, and else a relative one.
pub fn as_uri(path: &Path) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let encoded = percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED).to_string();
    if path.is_absolute() { format!("file:///{}", encoded.trim_start_matches('/')) } else { encoded }
}

/// Those of `files` that are no system headers, resolved.
pub fn users_own(files: &BTreeSet<PathBuf>) -> impl Iterator<Item = PathBuf> {
    files.iter().filter(|path| !is_system_header(path)).map(|path| resolve(path))
}

/// Whether `files` take in a large library, such as CUTLASS, which makes each further build of them slow.
pub fn hold_a_library(files: &BTreeSet<PathBuf>) -> bool {
    users_own(files).filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>() > 1 << 20
}

/// Whether a header is the toolkit's or the host compiler's: it lies in a folder with headers that only
/// those have. A binary may have been built on another machine, so for a missing file the usual layouts count.
pub fn is_system_header(path: &Path) -> bool {
    const LANDMARKS: [[&str; 2]; 4] = [
        ["cuda_runtime.h", "device_atomic_functions.h"],
        ["stdio.h", "features.h"],
        ["stdarg.h", "stddef.h"],
        ["vcruntime.h", "cstddef"],
    ];
    const LAYOUTS: &[&str] = &[
        "/usr/include/",
        "/usr/local/cuda",
        "/bin/../include/",
        "/bin/..//include/",
        "/lib/gcc/",
        "/NVIDIA GPU Computing Toolkit/",
        "/Microsoft Visual Studio/",
    ];
    let name = path.to_string_lossy().replace('\\', "/");
    let is_system_folder = |folder: &Path| {
        folder.ends_with("include")
            && LANDMARKS.iter().any(|all| all.iter().all(|it| folder.join(it).is_file()))
    };
    let has_layout = || {
        LAYOUTS.iter().any(|layout| name.contains(layout))
            || name.contains("/targets/") && name.contains("-linux/include/")
    };
    name.contains("/include/c++/") || path.ancestors().any(is_system_folder) || has_layout() && !path.exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_of_a_toolkit_elsewhere_are_not_the_users() {
        for (path, expected) in [
            ("/sw/cuda/bin/../targets/x86_64-linux/include/device_atomic_functions.hpp", true),
            ("/usr/include/c++/12/cmath", true),
            (
                r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.4\include\sm_60_atomic_functions.hpp",
                true,
            ),
            ("/home/project/include/cuda/lock.cuh", false),
        ] {
            assert_eq!(is_system_header(Path::new(path)), expected, "{path}");
        }
    }
}
