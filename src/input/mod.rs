//! What a path holds, and how it becomes code to analyse.
//!
//! An [`Input`] is opened, planned into [`Recipe`]s, and each recipe is built into [`Image`]s. A recipe
//! stands alone, so they run in parallel and a library is never in memory as a whole.

mod assemble;
mod build;
mod bytes;
mod cubin;
mod database;
mod dialect;
mod disassemble;
mod embedded;
mod fatbin;
mod jit;
mod launches;
mod names;
mod outline;
pub mod paths;
mod plan;
mod referee;
mod specific;
pub mod text;
mod tokens;
mod walk;

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use assemble::OWN_LINES;
pub use build::{Builder, Image};
pub use database::{Database, DatabaseError};
pub use disassemble::Reader;
pub use jit::{JitLaunch, SeenLaunch};
pub use names::{KernelFilter, demangle, template_name};
pub use outline::{Definition, OpenLoop};
pub use plan::{Plan, Recipe};
pub use referee::Comparison;
pub use walk::{is_plain_cpp, may_be_cuda, sources_in, walk};

use crate::frontend::{ptx, sass};
use crate::ir::Arch;
use crate::toolkit::{self, ToolError};

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("cannot read it: {0}")]
    Unreadable(#[from] io::Error),
    #[error(
        "it is not CUDA source, PTX or a SASS listing (in UTF-8, or UTF-16 with a byte-order mark), nor a binary with GPU code"
    )]
    NotCuda,
    #[error("it is damaged or cut short: {0}")]
    Damaged(String),
    #[error("it is larger than the limit of {} GiB for text", MAX_TEXT_BYTES >> 30)]
    TooLarge,
    #[error("it is a thin archive; check the objects that it lists")]
    ThinArchive,
    #[error("it has no code for {wanted}, only for {held}")]
    NoImage { wanted: String, held: String },
    #[error("{}", toolkit::HOW_TO_GET_ONE)]
    NoToolkit,
    #[error("it has code for sm_{0} that only nvdisasm reads, and {how}", how = toolkit::HOW_TO_GET_ONE)]
    NoDisassembler(Arch),
    #[error(transparent)]
    Tool(#[from] ToolError),
}

impl From<goblin::error::Error> for InputError {
    fn from(error: goblin::error::Error) -> InputError {
        InputError::Damaged(error.to_string())
    }
}

pub struct Input {
    pub path: PathBuf,
    pub content: Content,
    pub opened: SystemTime,
    pub jit_launch: Option<JitLaunch>,
    /// Shared by the builds for all targets.
    launches: launches::Reader,
}

pub enum Content {
    /// `is_verbatim` is false where the compiler could not read the file itself, as with UTF-16.
    Source {
        text: String,
        is_verbatim: bool,
    },
    Ptx(String),
    Listing(String),
    Cubin(Bytes),
    /// A fatbin, or a host object, archive, library or executable.
    Container {
        bytes: Bytes,
        fatbins: Vec<fatbin::Fatbin>,
    },
}

/// Mapped where the file allows it, since libraries run to gigabytes.
pub struct Bytes(Box<dyn Deref<Target = [u8]> + Send + Sync>);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

const MAP_FROM_BYTES: u64 = 16 << 20;
const MAX_TEXT_BYTES: usize = 2 << 30;
const MAX_PIPED_MIB: u64 = 1024;
const SOURCE_EXTENSIONS: &[&str] = &["cu", "cpp", "cc", "cxx", "c++", "c"];
const HEADER_EXTENSIONS: &[&str] = &["cuh", "h", "hpp", "hh", "hxx", "inl"];

impl Input {
    /// Reads `path` and tells from its content what it is.
    pub fn open(path: &Path) -> Result<Input, InputError> {
        let opened = SystemTime::now();
        let bytes = read(path)?;
        let content = if cubin::is_cubin(&bytes) {
            Content::Cubin(bytes)
        } else if let Some(fatbins) = fatbins_in(path, &bytes)? {
            Content::Container { bytes, fatbins }
        } else {
            classify_text(path, &bytes)?
        };
        Ok(Input {
            path: path.to_owned(),
            content,
            opened,
            jit_launch: JitLaunch::of(path),
            launches: launches::Reader::default(),
        })
    }

    /// The part of the input that a recipe reads.
    pub fn bytes_of(&self, recipe: &Recipe) -> &[u8] {
        match (&self.content, recipe) {
            (Content::Source { text, .. } | Content::Ptx(text) | Content::Listing(text), _) => {
                text.as_bytes()
            }
            (Content::Container { bytes, .. }, Recipe::Extract(entry, _)) => entry.bytes(bytes),
            (Content::Cubin(bytes) | Content::Container { bytes, .. }, _) => bytes,
        }
    }
}

fn read(path: &Path) -> io::Result<Bytes> {
    let file = File::open(path)?;
    let file: Box<dyn Deref<Target = [u8]> + Send + Sync> = if file.metadata()?.len() >= MAP_FROM_BYTES {
        // SAFETY: as for any linker, an input must not be truncated while it is read.
        Box::new(unsafe { memmap2::Mmap::map(&file) }?)
    } else {
        Box::new(toolkit::read_bounded(file, MAX_PIPED_MIB)?)
    };
    // CuPy takes NVRTC's cubin for a C string, and so drops its last byte, which is 0.
    let code = jit::header_length(&file).map(|length| [&file[length..], &[0]].concat());
    Ok(Bytes(code.map_or(file, |code| Box::new(code))))
}

fn fatbins_in(path: &Path, bytes: &[u8]) -> Result<Option<Vec<fatbin::Fatbin>>, InputError> {
    // numba's cache pickles each kernel, with the PTX that it came from.
    if has_extension(path, &["nbc"]) { fatbin::bare_cubins(bytes).map(Some) } else { fatbin::find(bytes) }
}

fn classify_text(path: &Path, bytes: &[u8]) -> Result<Content, InputError> {
    // Some tools end PTX as a C string.
    let is_binary = |text: &str| text.trim_end_matches(['\0', '\n']).contains('\0');
    if is_binary(&text::decode(&bytes[..bytes.len().min(4096)])) {
        return Err(InputError::NotCuda);
    }
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(InputError::TooLarge);
    }
    let mut text = text::decode(bytes);
    if memchr::memchr(0, text.as_bytes()).is_some() {
        text = text.replace('\0', "");
    }
    // Text that was saved from a terminal may have its colours.
    if memchr::memchr(0x1b, text.as_bytes()).is_some() {
        text = regex::Regex::new("\x1b\\[[0-9;]*[mK]").expect("valid").replace_all(&text, "").into_owned();
    }
    // Source may quote PTX or SASS, and a forum post its source: only there does the name decide.
    let is_named_source = is_code(path);
    let is_source = is_named_source && mentions_device_code(&text);
    if !is_source && sass::is_listing(&text) {
        Ok(Content::Listing(text))
    } else if !is_source && ptx::is_ptx(&text) {
        Ok(Content::Ptx(text))
    } else if is_named_source || mentions_device_code(&text) {
        Ok(Content::Source { text, is_verbatim: path.is_file() && !bytes.contains(&0) })
    } else {
        Err(InputError::NotCuda)
    }
}

fn mentions_device_code(text: &str) -> bool {
    text.contains("__global__") || text.contains("__device__")
}

/// A C++ header that shows no sign of CUDA, and may well not compile by itself.
pub fn is_host_header(path: &Path) -> bool {
    let has_cuda = |text: String| {
        mentions_device_code(&text)
            || ["atomicCAS", "atomicExch", "threadIdx", "__sync"].iter().any(|word| text.contains(word))
    };
    is_header(path) && !has_extension(path, &["cuh"]) && !text::read(path).map_or(true, has_cuda)
}

pub fn is_header(path: &Path) -> bool {
    has_extension(path, HEADER_EXTENSIONS)
}

/// Named as C++ or CUDA source, or as a header.
pub fn is_code(path: &Path) -> bool {
    has_extension(path, SOURCE_EXTENSIONS) || is_header(path)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|extension| extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
