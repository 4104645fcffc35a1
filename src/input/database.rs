//! `compile_commands.json`: how a project really builds each of its CUDA files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{SOURCE_EXTENSIONS, has_extension, paths, text};
use crate::toolkit::Flags;

const FILE_NAME: &str = "compile_commands.json";

pub struct Database {
    /// The folder that holds it.
    pub folder: PathBuf,
    /// By resolved path: the flags of each build of a file, or why they cannot be used.
    pub files: BTreeMap<PathBuf, Vec<Result<Flags, String>>>,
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
    pub fn read(path: &Path) -> Result<Database, String> {
        let path = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
        let json = text::read(&path).map_err(|cause| {
            format!(
                "cannot read {}: {cause}; CMake writes it with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
                path.display()
            )
        })?;
        let entries: Vec<Entry> = serde_json::from_str(&json)
            .map_err(|cause| format!("{} is not a compile database: {cause}", path.display()))?;
        let folder = paths::resolve(&path).parent().map(Path::to_owned).unwrap_or_default();
        let mut database = Database { folder, files: BTreeMap::new(), compiler: None };
        entries.into_iter().for_each(|entry| database.add(entry));
        Ok(database)
    }

    fn add(&mut self, entry: Entry) {
        let directory = self.folder.join(&entry.directory);
        let file = paths::resolve(&directory.join(&entry.file));
        let words = entry.arguments.or_else(|| split(&entry.command?)).unwrap_or_default();
        // Whatever stands before the compiler is a launcher, such as ccache.
        let position = |name: &str| words.iter().position(|word| program_name(word).starts_with(name));
        let names_cuda = |word: &str| ["cu", "cuda"].contains(&word.trim_start_matches('='));
        let is_cuda = has_extension(&file, &["cu"])
            || words.windows(2).any(|pair| ["-x", "--x"].contains(&&*pair[0]) && names_cuda(&pair[1]))
            || words
                .iter()
                .any(|word| word.trim_start_matches('-').strip_prefix('x').is_some_and(names_cuda));
        let flags = match (position("nvcc"), position("clang")) {
            _ if !is_cuda => return,
            (Some(nvcc), _) => {
                self.compiler.get_or_insert_with(|| directory.join(&words[nvcc]));
                let is_input = |word: &String| {
                    !word.starts_with('-')
                        && (has_extension(word.as_ref(), SOURCE_EXTENSIONS)
                            || paths::resolve(&directory.join(word)) == file)
                };
                let options: Vec<_> =
                    words[nvcc + 1..].iter().filter(|word| !is_input(word)).cloned().collect();
                Flags::parse(&options, &directory).map_err(|error| error.to_string())
            }
            // Bear also records the host compiler that nvcc runs to preprocess the file.
            _ if words.iter().any(|word| word == "-D__NVCC__") => return,
            (None, Some(_)) => {
                Err("the project compiles it with clang, whose code differs from nvcc's; check the \
                                    object file that clang builds"
                    .to_owned())
            }
            (None, None) => Err(format!("its entry in {FILE_NAME} has no nvcc command that can be read")),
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
    if word.starts_with('-') || has_extension(word.as_ref(), &["cu", "o", "d"]) {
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
        assert!(database.files[Path::new("/b/nvcc_a.cu")][0].as_ref().unwrap_err().contains("clang"));
    }
}
