//! `compile_commands.json`: how a project really builds each of its CUDA files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;

use super::dialect::Dialect;
use super::{SOURCE_EXTENSIONS, has_extension, is_header, paths, text};
use crate::toolkit::{Flags, FlagsError, Guess, Origin};

const FILE_NAME: &str = "compile_commands.json";

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("cannot read {}: {cause}; CMake writes it with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is not a compile database: {cause}", path.display())]
    Malformed { path: PathBuf, cause: serde_json::Error },
}

/// Why an entry cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the project compiles it with clang, whose code differs from nvcc's; check the object file that clang builds"
    )]
    Clang,
    #[error("its entry in {FILE_NAME} has no nvcc command that can be read")]
    NoNvcc,
    #[error(transparent)]
    Flags(#[from] FlagsError),
}

pub struct Database {
    /// Resolved.
    pub path: PathBuf,
    /// The folder that holds it.
    pub folder: PathBuf,
    /// By resolved path: the flags of each build of a file, or why they cannot be used.
    pub files: BTreeMap<PathBuf, Vec<Result<Flags, Refusal>>>,
    /// The nvcc that the project uses.
    pub compiler: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Entry {
    directory: PathBuf,
    file: PathBuf,
    command: Option<String>,
    arguments: Option<Vec<String>>,
}

impl Database {
    /// The database that a build of the project in `folder` would have left, the newest if several have.
    pub fn find(folder: &Path) -> Option<PathBuf> {
        let subfolders =
            |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_for_builds = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name == "out" || ["build", "_build", "cmake-build"].iter().any(|prefix| name.starts_with(prefix))
        };
        let builds: Vec<_> = subfolders(folder).filter(is_for_builds).collect();
        let presets = [folder.join("build"), folder.join("out/build")]
            .into_iter()
            .flat_map(|folder| subfolders(&folder));
        let candidates = builds.into_iter().chain(presets).map(|folder| folder.join(FILE_NAME));
        let dated = candidates.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)));
        Some(folder.join(FILE_NAME))
            .filter(|path| path.is_file())
            .or_else(|| dated.max().map(|(_, path)| path))
    }

    /// Reads the database at `path`, or in that folder. Entries for host code are left out.
    pub fn read(path: &Path) -> Result<Database, DatabaseError> {
        let path = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
        let json =
            text::read(&path).map_err(|cause| DatabaseError::Unreadable { path: path.clone(), cause })?;
        let entries: Vec<Entry> = serde_json::from_str(&json)
            .map_err(|cause| DatabaseError::Malformed { path: path.clone(), cause })?;
        let path = paths::resolve(&path);
        let folder = path.parent().map(Path::to_owned).unwrap_or_default();
        let mut database = Database { path, folder, files: BTreeMap::new(), compiler: None };
        entries.into_iter().for_each(|entry| database.add(entry));
        Ok(database)
    }

    /// For a file that has no entry: the flags of the nearest file that has.
    pub fn borrow_flags(&self, file: &Path) -> Option<Flags> {
        let file = paths::resolve(file);
        let usable =
            self.files.iter().filter_map(|(other, builds)| Some((other, builds.iter().flatten().next()?)));
        let shared = |other: &Path| other.iter().zip(&file).take_while(|(a, b)| a == b).count();
        let (neighbour, flags) = usable.rev().max_by_key(|(other, _)| shared(other))?;
        Some(flags.clone().originating(Origin::Guess(Guess::Borrowed(neighbour.clone()))))
    }

    fn add(&mut self, entry: Entry) {
        let directory = self.folder.join(&entry.directory);
        let file = paths::resolve(&directory.join(&entry.file));
        let words = entry.arguments.or_else(|| split(&entry.command?)).unwrap_or_default();
        // Whatever stands before the compiler is a launcher, such as ccache.
        let position = |name: &str| words.iter().position(|word| program_name(word).starts_with(name));
        let names_cuda = |word: &str| ["cu", "cuda"].contains(&word.trim_start_matches('='));
        let has = |option: &str| words.iter().any(|word| word == option);
        let compiler = match position("nvcc") {
            Some(nvcc) => Some((nvcc, Dialect::of(program_name(&words[nvcc]), &words[nvcc..]))),
            // Kokkos hands these to its wrapper through a launcher that the database does not show.
            None if has("-DKOKKOS_DEPENDENCE") && words.iter().any(|word| word.starts_with("-arch=sm_")) => {
                let programs = words.iter().take_while(|word| !word.starts_with('-')).count();
                Some((programs.saturating_sub(1), Dialect::Wrapper))
            }
            None => None,
        };
        let is_cuda = has_extension(&file, &["cu"])
            || matches!(compiler, Some((_, Dialect::Wrapper))) && !has_extension(&file, &["c"])
            || words.windows(2).any(|pair| ["-x", "--x"].contains(&&*pair[0]) && names_cuda(&pair[1]))
            || words
                .iter()
                .any(|word| word.trim_start_matches('-').strip_prefix('x').is_some_and(names_cuda));
        let flags = match compiler {
            _ if !is_cuda || has("--host-only") => return,
            // For the editor's sake, a header is listed with the command of a source that includes it.
            Some((_, Dialect::Clangd)) if is_header(&file) => return,
            Some((program, dialect)) => {
                if dialect != Dialect::Wrapper {
                    self.compiler.get_or_insert_with(|| directory.join(&words[program]));
                }
                let is_input = |word: &str| {
                    has_extension(word.as_ref(), SOURCE_EXTENSIONS)
                        || paths::resolve(&directory.join(word)) == file
                };
                let origin = match dialect {
                    _ if has("-optix-ir") || has("--optix-ir") => Origin::Guess(Guess::Optix),
                    Dialect::Nvcc => Origin::Build,
                    // Where they name no target, that does not mean nvcc's default.
                    Dialect::Wrapper | Dialect::Clangd => Origin::User,
                };
                let flags =
                    Flags::parse_command(&dialect.translate(&words[program + 1..]), &directory, is_input);
                flags.map(|flags| flags.originating(origin)).map_err(Refusal::from)
            }
            // Bear also records the host compiler that nvcc runs to preprocess the file.
            None if has("-D__NVCC__") => return,
            None if position("clang").is_some() => Err(Refusal::Clang),
            None => Err(Refusal::NoNvcc),
        };
        let builds = self.files.entry(file).or_default();
        builds.extend(Some(flags).filter(|flags| !builds.contains(flags)));
    }
}

/// On Windows a backslash separates folders and escapes nothing.
fn split(command: &str) -> Option<Vec<String>> {
    if cfg!(windows) { shlex::split(&command.replace('\\', "/")) } else { shlex::split(command) }
}

/// The file name of a word that could be a program.
fn program_name(word: &str) -> &str {
    if word.starts_with('-') || has_extension(word.as_ref(), &[SOURCE_EXTENSIONS, &["o", "d"]].concat()) {
        return "";
    }
    word.rsplit(['/', '\\']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(entries: serde_json::Value) -> Database {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(FILE_NAME), entries.to_string()).unwrap();
        Database::read(folder.path()).unwrap()
    }

    #[test]
    fn launchers_inputs_and_outputs_are_left_out() {
        let database = read(json!([
            { "directory": "/b", "file": "/my src/a.cu",
              "command": "/usr/bin/ccache /cuda/bin/nvcc -DA -ccbin=g++ -arch=sm_80 -x cu -c \"/my src/a.cu\" -o a.cu.o" },
            { "directory": "/b", "file": "../b.cpp", "arguments": ["nvcc", "-x", "cu", "-dc", "../b.cpp", "c.cu"] },
            { "directory": "/b", "file": "host.cpp", "command": "nvcc -c host.cpp" },
        ]));
        let arguments = |file: &str| database.files[Path::new(file)][0].clone().unwrap().arguments;
        assert_eq!(arguments("/my src/a.cu"), ["-DA", "-ccbin", "g++"]);
        assert_eq!(arguments("/b.cpp"), ["-rdc=true"]);
        assert_eq!(database.files.len(), 2);
    }

    #[test]
    fn clang_is_refused_by_name() {
        let command = "clang++-17 --cuda-gpu-arch=sm_80 -c nvcc_a.cu";
        let database = read(json!([{ "directory": "/b", "file": "nvcc_a.cu", "command": command }]));
        assert_eq!(database.files[Path::new("/b/nvcc_a.cu")], [Err(Refusal::Clang)]);
    }
}
