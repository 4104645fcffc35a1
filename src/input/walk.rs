//! Finds the CUDA code in a folder.

use std::path::{Path, PathBuf};

use super::{
    Content, InputError, SOURCE_EXTENSIONS, classify_text, cubin, fatbins_in, has_extension, is_header,
    is_host_header, jit, read, text,
};

/// Prose and other languages quote PTX and SASS without being either.
#[rustfmt::skip]
const QUOTING_EXTENSIONS: &[&str] = &[
    "go", "html", "ii", "ipynb", "java", "jl", "js", "json", "ll", "md", "mlir", "py",
    "rs", "rst", "sarif", "tex", "ts", "xml",
];
/// Enough of a text file to tell what it is.
const SAMPLE_BYTES: usize = 1 << 18;

/// The files to check under `folder`, in order, and what could not be listed. Hidden files are left
/// out, as are those that `.gitignore`, `.ignore` or `.warplockignore` names.
pub fn walk(folder: &Path) -> (Vec<PathBuf>, Vec<ignore::Error>) {
    let (mut files, mut errors) = (Vec::new(), Vec::new());
    for entry in walker(folder) {
        match entry {
            Ok(entry) if entry.path().is_file() && holds_cuda(entry.path()) => files.push(entry.into_path()),
            Ok(_) => {}
            Err(error) if loses_nothing(&error) => {}
            Err(error) => errors.push(error),
        }
    }
    (files, errors)
}

/// A link that leads in a circle, or to nowhere and has no name of CUDA code.
fn loses_nothing(error: &ignore::Error) -> bool {
    match error {
        ignore::Error::Loop { .. } => true,
        ignore::Error::WithDepth { err, .. } => loses_nothing(err),
        ignore::Error::WithPath { path, .. } => path.is_symlink() && !path.exists() && !is_named_cuda(path),
        _ => false,
    }
}

/// `a.cu`, or `a.cu.cc` as TensorFlow and others write it.
fn is_named_source(path: &Path) -> bool {
    has_extension(path, &["cu"])
        || has_extension(path, SOURCE_EXTENSIONS) && has_extension(&path.with_extension(""), &["cu"])
}

fn is_named_cuda(path: &Path) -> bool {
    is_named_source(path) || has_extension(path, &["cuh", "ptx", "sass"])
}

/// Named as C or C++, which a project may or may not build as CUDA.
pub fn is_plain_cpp(path: &Path) -> bool {
    has_extension(path, SOURCE_EXTENSIONS) && !is_named_source(path)
}

/// Named as CUDA code or as a header, or C++ with a kernel.
pub fn may_be_cuda(path: &Path) -> bool {
    let has_kernel = || text::read(path).is_ok_and(|text| text.contains("__global__"));
    is_named_cuda(path) || is_header(path) || is_plain_cpp(path) && has_kernel()
}

/// The `.cu` files that [`walk`] would find.
pub fn sources_in(folder: &Path) -> Vec<PathBuf> {
    walker(folder).flatten().map(ignore::DirEntry::into_path).filter(|path| is_named_source(path)).collect()
}

fn walker(folder: &Path) -> ignore::Walk {
    let mut builder = ignore::WalkBuilder::new(folder);
    builder
        .require_git(false)
        .follow_links(true)
        .add_custom_ignore_filename(".warplockignore")
        .sort_by_file_name(Ord::cmp)
        .build()
}

/// A file that cannot be read counts, so that checking it reports why.
fn holds_cuda(path: &Path) -> bool {
    if has_extension(path, QUOTING_EXTENSIONS) || jit::is_repeated(path) {
        return false;
    }
    if is_named_cuda(path) || is_plain_cpp(path) {
        return may_be_cuda(path);
    }
    if is_header(path) {
        return !is_host_header(path);
    }
    let Ok(bytes) = read(path) else { return true };
    match fatbins_in(path, &bytes) {
        _ if cubin::is_cubin(&bytes) => true,
        Ok(None) => {
            let content = classify_text(path, &bytes[..bytes.len().min(SAMPLE_BYTES)]);
            matches!(content, Ok(Content::Ptx(_) | Content::Listing(_)))
        }
        Err(InputError::NotCuda | InputError::ThinArchive) => false,
        Ok(Some(_)) | Err(_) => true,
    }
}
