//! What the editor has open, and how it names files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lsp_types::Uri;

use crate::input::{paths, text};
use crate::toolkit::printed_path;

/// By resolved path, with `\n` ending every line.
#[derive(Clone, Default)]
pub struct Documents(BTreeMap<PathBuf, (Uri, Arc<str>)>);

/// None for what is no file, such as a buffer that was never saved.
pub fn path_of(uri: &Uri) -> Option<PathBuf> {
    let is_file = uri.scheme().is_some_and(|scheme| scheme.as_str() == "file");
    let bytes: Vec<u8> = percent_encoding::percent_decode_str(uri.path().as_str()).collect();
    is_file.then(|| paths::resolve(&printed_path(&bytes)))
}

pub fn uri_of(file: &Path) -> Uri {
    paths::as_uri(&paths::resolve(file)).parse().expect("all but plain letters are escaped")
}

impl Documents {
    pub fn set(&mut self, uri: Uri, content: &str) -> Option<PathBuf> {
        let file = path_of(&uri)?;
        self.0.insert(file.clone(), (uri, text::decode(content.as_bytes()).into()));
        Some(file)
    }

    pub fn close(&mut self, file: &Path) {
        self.0.remove(file);
    }

    /// The editor's own, since it may have opened the file through a link.
    pub fn uri_of(&self, file: &Path) -> Uri {
        self.0.get(file).map_or_else(|| uri_of(file), |(uri, _)| uri.clone())
    }

    /// Whether the editor shows `text` for `file`; none if it is not open. Editors differ on the end of the
    /// last line, and on how they show bytes that are no UTF-8.
    pub fn shows(&self, file: &Path, text: &str) -> Option<bool> {
        let plain = |text: &str| text.trim_end().replace(|letter: char| !letter.is_ascii(), "");
        self.0.get(file).map(|(_, own)| plain(own) == plain(text))
    }
}
