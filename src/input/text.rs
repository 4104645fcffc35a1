//! Text as users save it.

use std::borrow::Cow;
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::path::Path;

use similar::{DiffableStr, TextDiff};

/// UTF-8, or what a byte-order mark says, with `\n` ending every line.
pub fn decode(bytes: &[u8]) -> String {
    with_plain_ends(encoding_rs::UTF_8.decode(bytes).0)
}

fn with_plain_ends(text: Cow<str>) -> String {
    match memchr::memchr(b'\r', text.as_bytes()) {
        Some(_) => text.replace("\r\n", "\n").replace('\r', "\n"),
        None => text.into_owned(),
    }
}

pub fn read(path: &Path) -> io::Result<String> {
    let path = &*super::paths::on_disk(path);
    // Paths come from line tables too, and reading a pipe or a device might never end.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    super::read(path).map(|bytes| decode(&bytes))
}

/// A file's text with its own line ends, from which the same bytes can be made again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verbatim {
    pub text: String,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    MarkedUtf8,
    Utf16 {
        is_big_endian: bool,
    },
    /// Not known, and so each byte is kept as the character of its number.
    Bytes,
}

impl Verbatim {
    /// None for damaged UTF-16.
    pub fn decode(bytes: &[u8]) -> Option<Verbatim> {
        let (decoded, found, is_damaged) = encoding_rs::UTF_8.decode(bytes);
        let (text, encoding) = match (found == encoding_rs::UTF_8, is_damaged) {
            (true, true) => (encoding_rs::mem::decode_latin1(bytes), Encoding::Bytes),
            (true, false) if decoded.len() < bytes.len() => (decoded, Encoding::MarkedUtf8),
            (true, false) => (decoded, Encoding::Utf8),
            (false, false) => (decoded, Encoding::Utf16 { is_big_endian: found == encoding_rs::UTF_16BE }),
            (false, true) => return None,
        };
        Some(Verbatim { text: text.into_owned(), encoding })
    }

    pub fn encode(&self) -> Vec<u8> {
        let marked = || format!("\u{feff}{}", self.text);
        match self.encoding {
            Encoding::Utf8 => self.text.clone().into_bytes(),
            Encoding::MarkedUtf8 => marked().into_bytes(),
            Encoding::Utf16 { is_big_endian } => marked()
                .encode_utf16()
                .flat_map(if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes })
                .collect(),
            Encoding::Bytes => encoding_rs::mem::encode_latin1_lossy(&self.text).into_owned(),
        }
    }

    /// Each with its end.
    pub fn lines(&self) -> Vec<&str> {
        self.text.tokenize_lines()
    }

    /// With `\n` ending every line.
    pub fn plain(&self) -> String {
        with_plain_ends(self.text.as_str().into())
    }

    /// This file with the text `plain`. A line that stays keeps its end, and a new one gets that of the line before.
    pub fn rewritten(&self, plain: &str) -> Verbatim {
        fn end_of(line: &str) -> &str {
            &line[line.trim_end_matches(['\r', '\n']).len()..]
        }
        let (lines, before) = (self.lines(), self.plain());
        let mut end = lines.first().map(|line| end_of(line)).filter(|end| !end.is_empty()).unwrap_or("\n");
        let mut text = String::new();
        for change in TextDiff::from_lines(before.as_str(), plain).iter_all_changes() {
            end = change
                .old_index()
                .map(|index| end_of(lines[index]))
                .filter(|own| !own.is_empty())
                .unwrap_or(end);
            if change.new_index().is_some() {
                text += &change.value().replace('\n', end);
            }
        }
        Verbatim { text, encoding: self.encoding }
    }
}

/// Writes a file in one step, so that it is never half there. It keeps the permissions of the `earlier` one.
pub fn put(path: &Path, content: &[u8], earlier: Option<Metadata>) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    // As for any new file, the umask decides who may read it.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    if let Some(earlier) = earlier {
        fs::set_permissions(file.path(), earlier.permissions())?;
        file.as_file().sync_all()?;
    }
    file.persist(path)?;
    Ok(())
}
