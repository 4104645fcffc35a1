//! Where toolkits are looked for, and in which order.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use super::{Tool, Toolkit, install};

pub(super) const NAMED: &str = "--toolkit";

#[derive(Debug, thiserror::Error)]
#[error("{} holds no nvcc; --toolkit takes a CUDA folder such as /usr/local/cuda", .0.display())]
pub struct LocateError(PathBuf);

/// The toolkit in `named`, or else the first one found on this machine.
pub fn locate(named: Option<&Path>) -> Result<Option<Toolkit>, LocateError> {
    if let Some(folder) = named {
        return in_folder(folder, NAMED).map(Some).ok_or_else(|| LocateError(folder.to_owned()));
    }
    let from_variable =
        |name| in_folder(Path::new(&env::var_os(name).filter(|path| !path.is_empty())?), name);
    Ok(from_variable("CUDA_HOME")
        .or_else(|| from_variable("CUDA_PATH"))
        .or_else(on_path)
        .or_else(|| usual_places().iter().find_map(|folder| in_folder(folder, "a usual install place")))
        .or_else(install::installed))
}

/// Takes a toolkit's root, its `bin`, nvcc itself, or a folder that pip installed NVIDIA's wheels into.
pub(super) fn in_folder(folder: &Path, origin: &'static str) -> Option<Toolkit> {
    let folder = path::absolute(folder).ok()?;
    let folder = if folder.is_file() { folder.parent()? } else { &folder };
    let wheels = newest_first(&folder.join("nvidia"), "cu").into_iter().map(|root| root.join("bin"));
    let mut candidates = [folder.join("bin"), folder.to_owned()].into_iter().chain(wheels);
    candidates.find(|bin| Tool::Nvcc.in_folder(bin).is_some()).map(|bin| Toolkit::new(bin, origin))
}

/// nvcc finds its parts beside the path that it was started by, so a link to it must be followed,
/// unless it leads to a wrapper such as ccache.
fn on_path() -> Option<Toolkit> {
    let found = which::which("nvcc").ok()?;
    let real = fs::canonicalize(&found).ok().filter(|real| real.file_name() == found.file_name());
    in_folder(&real.unwrap_or(found), "PATH")
}

fn usual_places() -> Vec<PathBuf> {
    let mut places = vec![PathBuf::from("/usr/local/cuda"), PathBuf::from("/opt/cuda")];
    places.extend(newest_first(Path::new("/usr/local"), "cuda-"));
    places.extend(newest_first(Path::new(r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA"), "v"));
    places
}

/// The entries of `folder` whose name is `prefix` and a version.
fn newest_first(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let versioned = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let numbers = name.strip_prefix(prefix)?.split('.').map(|number| number.parse().ok());
        Some((numbers.collect::<Option<Vec<u32>>>()?, entry.path()))
    };
    let mut found: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(versioned).collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_as_numbers() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["cuda-9.2", "cuda-12.10", "cuda-12.9", "cuda-samples"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        let expected = ["cuda-12.10", "cuda-12.9", "cuda-9.2"].map(|name| folder.path().join(name));
        assert_eq!(newest_first(folder.path(), "cuda-"), expected);
    }
}
