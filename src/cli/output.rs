//! Files that a command writes for the user. Every one goes through here, so that a slip on the command
//! line never costs an input, a source, or any file of another kind.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::check::Baseline;
use crate::input::{Input, paths, text};
use crate::report::explain::html;

/// How much of a file tells text from data.
const SAMPLE_BYTES: u64 = 4096;
const RAW_EXTENSIONS: [&str; 6] = ["", "bin", "dat", "dump", "out", "raw"];

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Baseline,
    Page,
    /// The raw contents of a buffer of this size.
    Dump(u64),
}

#[derive(Debug, thiserror::Error)]
#[error("{} was not written: {cause}", path.display())]
pub struct OutputError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("this command reads it, or writes something else to it")]
    InUse,
    #[error("it exists, and is not {}; name another file, or delete it first", .0.description())]
    OtherKind(Kind),
    #[error("it is read-only")]
    ReadOnly,
    #[error("it is a pipe that nothing reads")]
    NoReader,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A path that may be written. Commands claim theirs before the work, so that a refusal comes at once.
pub struct Output {
    path: PathBuf,
    kind: Kind,
}

/// What is at a path that may be written.
enum Occupant {
    Nothing,
    /// A pipe, a terminal, an empty file or a link to a new one: it stays, and is written into.
    Vessel,
    EarlierOutput(Metadata),
}

impl Output {
    /// `in_use` is the other files that the command names.
    pub fn claim<'a>(
        path: &Path,
        kind: Kind,
        in_use: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Output, OutputError> {
        let (output, resolved) = (Output { path: path.to_owned(), kind }, paths::resolve(path));
        let is_stream = path.metadata().is_ok_and(|metadata| is_stream(&metadata));
        if !is_stream && in_use.into_iter().any(|other| paths::resolve(other) == resolved) {
            return Err(output.error(Cause::InUse));
        }
        output.occupant().map_err(|cause| output.error(cause))?;
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether there is an earlier output to replace.
    pub fn is_taken(&self) -> bool {
        matches!(self.occupant(), Ok(Occupant::EarlierOutput(_)))
    }

    /// A file is replaced in one step, so it is never half written.
    pub fn write(&self, content: &[u8]) -> Result<(), OutputError> {
        let written = self.occupant().and_then(|occupant| match occupant {
            Occupant::Vessel => Ok(open_vessel(&self.path)?.write_all(content)?),
            Occupant::Nothing => Ok(text::put(&paths::resolve(&self.path), content, None)?),
            Occupant::EarlierOutput(metadata) => {
                Ok(text::put(&self.path.canonicalize()?, content, Some(metadata))?)
            }
        });
        written.map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: Cause) -> OutputError {
        OutputError { path: self.path.clone(), cause }
    }

    fn occupant(&self) -> Result<Occupant, Cause> {
        let metadata = match self.path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                paths::resolve(&self.path).parent().map(Path::metadata).transpose()?;
                return Ok(if self.path.is_symlink() { Occupant::Vessel } else { Occupant::Nothing });
            }
            other => other?,
        };
        if is_stream(&metadata) {
            Ok(Occupant::Vessel)
        } else if !metadata.is_file() || !self.kind.describes(&self.path, metadata.len())? {
            Err(Cause::OtherKind(self.kind))
        } else if metadata.permissions().readonly() {
            Err(Cause::ReadOnly)
        } else if metadata.len() == 0 {
            Ok(Occupant::Vessel)
        } else {
            Ok(Occupant::EarlierOutput(metadata))
        }
    }
}

impl Kind {
    fn description(self) -> &'static str {
        match self {
            Kind::Baseline => "a baseline",
            Kind::Page => "a page that warplock wrote",
            Kind::Dump(_) => "an earlier dump",
        }
    }

    fn describes(self, file: &Path, size: u64) -> io::Result<bool> {
        let mut start = Vec::new();
        File::open(file)?.take(SAMPLE_BYTES).read_to_end(&mut start)?;
        let is_code = || start.starts_with(b"\x7fELF") || Input::open(file).is_ok();
        Ok(match self {
            _ if size == 0 => !is_code(),
            Kind::Baseline => Baseline::is_at(file),
            Kind::Page => html::is_start_of_page(&text::decode(&start)),
            // Raw bytes carry no mark, so it takes two of the three signs.
            Kind::Dump(bytes) => {
                let extension = file.extension().unwrap_or_default();
                let is_named_raw = RAW_EXTENSIONS.iter().any(|raw| extension.eq_ignore_ascii_case(raw));
                let signs = [size == bytes, is_named_raw, !is_text(&start)];
                signs.into_iter().filter(|&sign| sign).count() >= 2 && !is_code()
            }
        })
    }
}

fn is_text(bytes: &[u8]) -> bool {
    let is_odd = |letter: &char| letter.is_control() && !letter.is_whitespace() || *letter == '\u{fffd}';
    text::decode(bytes).chars().filter(is_odd).count() * 8 <= bytes.len()
}

#[cfg(unix)]
fn is_stream(metadata: &Metadata) -> bool {
    use std::os::unix::fs::FileTypeExt;
    metadata.file_type().is_fifo() || metadata.file_type().is_char_device()
}

#[cfg(not(unix))]
fn is_stream(metadata: &Metadata) -> bool {
    !metadata.is_file() && !metadata.is_dir()
}

fn open_vessel(path: &Path) -> Result<File, Cause> {
    let mut options = OpenOptions::new();
    options.append(true).create(true);
    // An ordinary open would wait for ever for a reader. This one stays open until that is made, so that
    // a reader sees no end between the two.
    #[cfg(unix)]
    let _probe = std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options.clone(), libc::O_NONBLOCK)
        .open(path)
        .map_err(
            |error| if error.raw_os_error() == Some(libc::ENXIO) { Cause::NoReader } else { error.into() },
        )?;
    Ok(options.open(path)?)
}
