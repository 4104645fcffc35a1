//! Text as users save it.

use std::io;
use std::path::Path;

/// UTF-8, or what a byte-order mark says, with `\n` ending every line.
pub fn decode(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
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
