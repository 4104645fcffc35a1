//! What the compiler read of a source.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::ir::Arch;

/// nvcc preprocesses a source once for the host, and once for each virtual architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pass {
    Host,
    Device(Arch),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dependencies {
    /// The source and every header.
    pub files: BTreeSet<PathBuf>,
    /// A digest of each pass's output, which alone shows that the same headers would be found again.
    pub outputs: BTreeSet<(Pass, String)>,
}

impl Dependencies {
    /// Of a pass that ran in `directory`, with its temporary files in `scratch`.
    pub(super) fn of(pass: Pass, output: &[u8], source: &Path, directory: &Path, scratch: &Path) -> Self {
        let scratch_name = scratch.file_name().unwrap_or_default().as_encoded_bytes();
        let (mut hasher, mut start) = (blake3::Hasher::new(), 0);
        for found in memchr::memmem::find_iter(output, scratch_name) {
            hasher.update(&output[start..found]);
            start = found + scratch_name.len();
        }
        let digest = hasher.update(&output[start..]).finalize().to_hex().to_string();
        let names: BTreeSet<_> = output.split(|&byte| byte == b'\n').filter_map(entered_file).collect();
        let paths = names.into_iter().map(|name| directory.join(marked_path(name))).chain([source.into()]);
        Dependencies {
            files: paths.filter_map(|path| path::absolute(path).ok()).collect(),
            outputs: [(pass, digest)].into(),
        }
    }

    pub fn extend(&mut self, other: Dependencies) {
        self.files.extend(other.files);
        self.outputs.extend(other.outputs);
    }
}

/// The name in a line marker that enters a file. `-MD` would run the preprocessor a second time to say so.
fn entered_file(line: &[u8]) -> Option<&[u8]> {
    let rest = line.strip_prefix(b"# 1 \"")?;
    let (name, marks) = rest.split_at(memchr::memrchr(b'"', rest)?);
    (marks.starts_with(b"\" 1") && !name.starts_with(b"<")).then_some(name)
}

/// A marker's name is a C string, in which clang spells bytes beyond ASCII in octal.
pub fn marked_path(mut name: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        let (byte, after) = match name {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, after)
            }
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return super::process::printed_path(&bytes),
        };
        bytes.push(byte);
        name = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(output: &str, scratch: &str) -> Dependencies {
        Dependencies::of(Pass::Host, output.as_bytes(), "/main.cu".as_ref(), "".as_ref(), scratch.as_ref())
    }

    #[test]
    fn the_files_read_are_those_entered_and_not_those_that_a_line_directive_names() {
        let output = r#"# 1 "<built-in>" 1
# 1 "/a b/q\"\303\251.h" 1 3
# 1 "/renamed.h"
# 1 "/main.cu" 2
"#;
        assert_eq!(read(output, "/tmp/one").files, ["/a b/q\"é.h", "/main.cu"].map(PathBuf::from).into());
    }

    #[test]
    fn the_digest_follows_the_code_and_not_the_temporary_folder() {
        let digest = |scratch, code| read(&format!("# 1 \"{scratch}/input.cu\"\n{code}"), scratch).outputs;
        assert_eq!(digest("/tmp/one", "int a;"), digest("/tmp/two", "int a;"));
        assert_ne!(digest("/tmp/one", "int a;"), digest("/tmp/one", "int b;"));
    }
}
