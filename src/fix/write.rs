//! Puts patches on disk.

use std::fs::{self, File};
use std::io;

use crate::check::Patch;
use crate::input::{paths, text};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("{0} has changed since it was checked, so no fix was made")]
    Changed(String),

    #[error("cannot fix {0}: {1}")]
    Failed(String, io::Error),
}

/// The patches were proved together, so none is written unless all files are still as they were read.
pub fn write(patches: &[Patch]) -> Result<(), WriteError> {
    let mut earlier = Vec::new();
    for Patch { file, before, .. } in patches {
        let failed = |error| WriteError::Failed(paths::shown(file), error);
        let metadata = file.metadata().map_err(failed)?;
        if fs::read(file).map_err(failed)? != before.encode() {
            return Err(WriteError::Changed(paths::shown(file)));
        }
        // A rename would replace even a file that we may not write.
        File::options().append(true).open(file).map_err(failed)?;
        earlier.push(metadata);
    }
    for (Patch { file, after, .. }, metadata) in patches.iter().zip(earlier) {
        text::put(file, &after.encode(), Some(metadata))
            .map_err(|error| WriteError::Failed(paths::shown(file), error))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::text::Verbatim;

    #[test]
    fn nothing_is_written_if_one_file_changed_meanwhile() {
        let folder = tempfile::tempdir().unwrap();
        let [before, after] = [b"old\n", b"new\n"].map(|bytes| Verbatim::decode(bytes).unwrap());
        let patches = [("a.cu", "old\n"), ("b.cuh", "the user's\n")].map(|(name, content)| {
            fs::write(folder.path().join(name), content).unwrap();
            Patch { file: folder.path().join(name), before: before.clone(), after: after.clone() }
        });
        assert!(matches!(write(&patches), Err(WriteError::Changed(name)) if name.ends_with("b.cuh")));
        assert_eq!(patches.map(|patch| fs::read_to_string(patch.file).unwrap()), ["old\n", "the user's\n"]);
    }
}
