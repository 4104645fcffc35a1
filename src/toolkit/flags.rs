//! An nvcc command line, reduced to what decides the device code.

use std::path::{Path, PathBuf};
use std::{env, io};

use super::codes::{Codes, InvalidCode};
use super::{ToolError, Toolkit};
use crate::ir::Target;

/// Options that choose nvcc's phase or write files of their own.
#[rustfmt::skip]
const DROPPED: &[&str] = &[
    "-c", "--compile", "-cubin", "--cubin", "-ptx", "--ptx", "-fatbin", "--fatbin", "-E", "--preprocess", "-link",
    "--link", "-lib", "--lib", "-shared", "--shared", "-run", "--run", "-dw", "--device-w", "-M", "-MM", "-MD",
    "-MMD", "-MP", "--generate-dependencies-with-compile", "--generate-nonsystem-dependencies-with-compile",
    "--generate-dependency-targets", "-keep", "--keep", "-save-temps", "--save-temps", "-objtemp",
    "--objdir-as-tempdir", "-lineinfo", "--generate-line-info", "-dlto", "-lto", "--dlink-time-opt", "-v",
    "--verbose", "-dryrun", "--dryrun", "-ltoir", "--ltoir", "-gen-opt-lto", "--gen-opt-lto", "-optix-ir", "--optix-ir",
    "-cuda", "--cuda", "--lto",
];
#[rustfmt::skip]
const DROPPED_WITH_VALUE: &[&str] = &[
    "-o", "--output-file", "-odir", "--output-directory", "-keep-dir", "--keep-dir", "-MF", "--dependency-output",
    "-MT", "--dependency-target-name", "-x", "--x", "-t", "--threads", "-time", "--time", "-Werror", "--Werror",
    "-fdevice-time-trace", "--fdevice-time-trace",
];
/// Options whose value is for another tool, and may look like one of nvcc's.
#[rustfmt::skip]
const FORWARDING: &[&str] = &[
    "-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xlinker", "--linker-options", "-Xnvlink",
    "--nvlink-options", "-Xcudafe", "-Xcicc", "-Xfatbin",
];
const INCLUDE_FOLDER: &[&str] = &["-I", "--include-path", "-isystem", "--system-include"];
const INCLUDE_FILE: &[&str] = &["-include", "--pre-include"];
const HOST_COMPILER: &[&str] = &["-ccbin", "--compiler-bindir"];
/// Other options whose value may be the next word.
#[rustfmt::skip]
const WITH_VALUE: &[&str] = &[
    "-D", "--define-macro", "-U", "--undefine-macro", "-dopt", "--dopt",
];
/// nvcc takes flags from these, before and after its command line.
pub(super) const VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
/// Response files may name others, and so themselves.
const MAX_RESPONSE_FILES: usize = 100;
const MAX_RESPONSE_MIB: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags {
    /// Where nvcc runs, and what relative paths start from. Empty for the current folder.
    pub directory: PathBuf,
    /// What is passed on.
    pub arguments: Vec<String>,
    /// The response files that it was read from.
    pub options_files: Vec<PathBuf>,
    pub origin: Origin,
    codes: Codes,
    /// The targets were given to warplock itself, and nothing adds to them.
    is_aimed: bool,
    /// `-G` is added, and `-dopt` left out.
    is_for_debugging: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    #[default]
    User,
    /// The whole command of a build. If it names no architecture, nvcc's default is what ships.
    Build,
    /// Nothing builds the file this way, so it may well not compile.
    Guess(Guess),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Guess {
    /// The compile database lacks the file, and these are the flags of this neighbour.
    Borrowed(PathBuf),
    /// A C++ file that mentions a kernel.
    Cpp,
    /// The project leaves it to OptiX to make machine code.
    Optix,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagsError {
    #[error("nvcc's {0} needs a value")]
    NoValue(String),
    #[error(transparent)]
    Code(#[from] InvalidCode),
    #[error("the options file {} includes itself", .0.display())]
    Circular(PathBuf),
    #[error("cannot read the options file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("the options file {} has an open quote", .0.display())]
    OpenQuote(PathBuf),
    #[error("{0} has an open quote")]
    Variable(&'static str),
}

impl Flags {
    pub fn parse(arguments: &[String], directory: &Path) -> Result<Flags, FlagsError> {
        Flags::parse_command(arguments, directory, |_| false)
    }

    /// Leaves out each word that `is_input`, unless it is the value of an option.
    pub fn parse_command(
        arguments: &[String],
        directory: &Path,
        is_input: impl Fn(&str) -> bool,
    ) -> Result<Flags, FlagsError> {
        let mut flags = Flags { directory: directory.to_owned(), ..Flags::default() };
        let (mut arch, mut code) = (None, None);
        let mut pending: Vec<String> = arguments.iter().rev().cloned().collect();
        while let Some(argument) = pending.pop() {
            let (name, attached) = split_option(&argument);
            let mut value = || {
                let value = attached.map(str::to_owned).or_else(|| pending.pop());
                value.ok_or_else(|| FlagsError::NoValue(name.to_owned()))
            };
            match name {
                "-arch" | "--gpu-architecture" => arch = Some(value()?),
                "-code" | "--gpu-code" => code = Some(value()?),
                "-gencode" | "--generate-code" => flags.codes.add_gencode(&value()?)?,
                "-dc" | "--device-c" => flags.arguments.push("-rdc=true".to_owned()),
                "-optf" | "--options-file" => {
                    for file in value()?.rsplit(',').map(|name| directory.join(name)) {
                        if flags.options_files.len() == MAX_RESPONSE_FILES {
                            return Err(FlagsError::Circular(file));
                        }
                        pending.extend(read_response_file(&file)?.into_iter().rev());
                        flags.options_files.push(file);
                    }
                }
                _ if [INCLUDE_FOLDER, INCLUDE_FILE, HOST_COMPILER, WITH_VALUE].concat().contains(&name) => {
                    flags.arguments.extend([name.to_owned(), value()?]);
                }
                _ if DROPPED_WITH_VALUE.contains(&name) => drop(value()?),
                _ if FORWARDING.contains(&name) => flags.arguments.push(format!("{name}={}", value()?)),
                _ if DROPPED.contains(&name) || !name.starts_with('-') && is_input(&argument) => {}
                _ => flags.arguments.push(argument),
            }
        }
        if let Some(arch) = arch {
            flags.codes.add(&arch, code.as_deref())?;
        }
        Ok(flags)
    }

    /// What [`VARIABLES`] hold.
    fn environment(&self) -> Result<[Flags; 2], FlagsError> {
        let [before, after] = VARIABLES.map(|name| {
            let words = shlex::split(&env::var_os(name).unwrap_or_default().to_string_lossy());
            Flags::parse(&words.ok_or(FlagsError::Variable(name))?, &self.directory)
        });
        Ok([before?, after?])
    }

    /// All that nvcc is given. The environment's flags are among them, so that it sets no target unseen.
    pub(super) fn command_line(&self) -> Result<Vec<String>, FlagsError> {
        let [before, after] = self.environment()?;
        let mut words = [before.arguments, self.arguments.clone(), after.arguments].concat();
        if self.is_for_debugging {
            while let Some(position) = words.iter().position(|word| is_dopt(word)) {
                words.drain(position..words.len().min(position + 2));
            }
            words.push("-G".to_owned());
        }
        Ok(words)
    }

    /// Whether device code is built for debugging, and not optimised.
    pub fn is_debug(&self) -> bool {
        let words = self.command_line().unwrap_or_default();
        words.iter().any(|word| word == "-G" || word == "--device-debug")
            && !words.iter().any(|word| is_dopt(word))
    }

    /// These flags, changed so that [`Flags::is_debug`] holds.
    pub fn for_debugging(&self) -> Flags {
        Flags { is_for_debugging: true, ..self.clone() }
    }

    pub fn originating(self, origin: Origin) -> Flags {
        Flags { origin, ..self }
    }

    pub fn with(&self, argument: &str) -> Flags {
        let mut flags = self.clone();
        flags.arguments.push(argument.to_owned());
        flags
    }

    /// These flags and then `later`, whose targets replace these if it names any.
    pub fn followed_by(&self, later: &Flags) -> Flags {
        let aimed = if later.codes.is_empty() { self } else { later };
        let (directory, arguments) = if self.arguments.is_empty() && !later.arguments.is_empty() {
            (&later.directory, later.arguments.clone())
        } else {
            (&self.directory, [self.arguments.clone(), later.arguments_from_anywhere()].concat())
        };
        let options_files = [&self.options_files[..], &later.options_files].concat();
        let origin = self.origin.clone();
        Flags { directory: directory.clone(), arguments, options_files, origin, ..aimed.clone() }
    }

    /// Replaces the targets, unless `targets` is empty.
    pub fn aim_at(&mut self, targets: &[Target]) {
        if !targets.is_empty() {
            (self.codes, self.is_aimed) = (Codes::exactly(targets), true);
        }
    }

    /// Empty if none is named.
    pub fn targets(&self, toolkit: Option<&Toolkit>) -> Result<Vec<Target>, ToolError> {
        if self.codes.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.codes.targets(toolkit.map(Toolkit::archs).transpose()?.unwrap_or_default()))
    }

    /// What a source is built for although these flags do not name it: the environment's targets, or
    /// nvcc's default.
    pub fn implied_targets(&self, toolkit: &Toolkit) -> Result<Vec<Target>, ToolError> {
        let mut implied = self.environment()?.map(|flags| flags.codes).to_vec();
        implied.retain(|codes| !codes.is_empty() && !self.is_aimed);
        if self.origin == Origin::Build && self.codes.is_empty() && implied.is_empty() {
            implied.extend(toolkit.invocation(self)?.default_arch.map(Codes::with_ptx));
        }
        let targets = implied.iter().map(|codes| Ok(codes.targets(toolkit.archs()?)));
        Ok(targets.collect::<Result<Vec<_>, ToolError>>()?.concat())
    }

    /// Whether headers can come from elsewhere than the source's own folder and the system's.
    pub fn adds_headers(&self) -> bool {
        let names_some = |word: &String| {
            [INCLUDE_FOLDER, INCLUDE_FILE, FORWARDING].concat().contains(&split_option(word).0)
        };
        self.command_line().unwrap_or_default().iter().any(names_some)
            || ["CPATH", "CPLUS_INCLUDE_PATH", "INCLUDES"].iter().any(|name| env::var_os(name).is_some())
    }

    /// These flags, with the `copy` of each header and folder of headers, if it has one, searched before it.
    pub fn preferring(&self, copy: impl Fn(&Path) -> Option<PathBuf>) -> Flags {
        let mut arguments = self.arguments.clone();
        for (pair, value) in self.arguments.windows(2).zip(arguments.iter_mut().skip(1)) {
            let is_folder = INCLUDE_FOLDER.contains(&&*pair[0]);
            if is_folder || INCLUDE_FILE.contains(&&*pair[0]) {
                let paths = value.split(',').flat_map(|path| {
                    let copy = copy(&self.absolute(path)).map(|copy| copy.display().to_string());
                    let original = (is_folder || copy.is_none()).then(|| path.to_owned());
                    copy.into_iter().chain(original)
                });
                *value = paths.collect::<Vec<_>>().join(",");
            }
        }
        Flags { arguments, ..self.clone() }
    }

    fn absolute(&self, path: &str) -> PathBuf {
        let path = self.directory.join(path);
        std::path::absolute(&path).unwrap_or(path)
    }

    /// The arguments, such that they mean the same whichever folder nvcc runs in.
    fn arguments_from_anywhere(&self) -> Vec<String> {
        let mut arguments = self.arguments.clone();
        for (pair, value) in self.arguments.windows(2).zip(arguments.iter_mut().skip(1)) {
            // A bare name of a header or a compiler is searched for.
            let is_local =
                [INCLUDE_FILE, HOST_COMPILER].concat().contains(&&*pair[0]) && self.absolute(value).exists();
            if is_local || INCLUDE_FOLDER.contains(&&*pair[0]) {
                let paths: Vec<_> =
                    value.split(',').map(|path| self.absolute(path).display().to_string()).collect();
                *value = paths.join(",");
            }
        }
        arguments
    }
}

fn is_dopt(word: &str) -> bool {
    word == "-dopt" || word == "--dopt"
}

/// An option's name, and its value if that is in the same word.
fn split_option(argument: &str) -> (&str, Option<&str>) {
    if let Some(folder) = argument.strip_prefix("-I").filter(|folder| !folder.is_empty()) {
        return ("-I", Some(folder.trim_start_matches('=')));
    }
    if let Some(file) = argument.strip_prefix('@') {
        return ("--options-file", Some(file));
    }
    argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)))
}

fn read_response_file(path: &Path) -> Result<Vec<String>, FlagsError> {
    let unreadable =
        |cause: io::Error| FlagsError::Unreadable { path: path.to_owned(), cause: cause.to_string() };
    let bytes = std::fs::File::open(path).and_then(|file| super::read_bounded(file, MAX_RESPONSE_MIB));
    let bytes = bytes.map_err(unreadable)?;
    shlex::split(&encoding_rs::UTF_8.decode(&bytes).0.replace('\r', ""))
        .ok_or_else(|| FlagsError::OpenQuote(path.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Arch;

    fn parse(line: &str) -> Flags {
        Flags::parse(&shlex::split(line).unwrap(), Path::new("")).unwrap()
    }

    #[test]
    fn every_spelling_of_a_target_is_read() {
        for (line, expected) in [
            ("-arch=sm_80", "sm_80"),
            ("-arch sm_90a", "sm_90a"),
            ("-arch=sm_60", "sm_60 compute_60:sm_90"),
            ("--gpu-architecture=compute_52", "compute_52:sm_90"),
            ("-arch=compute_70 -code=sm_70,sm_75", "sm_70 compute_70:sm_75"),
            ("-gencode arch=compute_60,code=sm_60", "sm_60"),
            ("-gencode=arch=compute_80,code=compute_80", "sm_80"),
            ("--generate-code=arch=compute_86,code=[compute_86,sm_86]", "sm_86"),
            (r#"-gencode 'arch=compute_75,code=\"sm_75,sm_80\"'"#, "sm_75 compute_75:sm_80"),
            ("-gencode code=sm_89,arch=compute_89", "sm_89"),
            ("-gencode arch=compute_90,code=lto_90", "sm_90"),
            ("-arch=native", ""),
        ] {
            let targets: Vec<_> = parse(line).targets(None).unwrap().iter().map(Target::to_string).collect();
            assert_eq!(targets.join(" "), expected, "{line}");
        }
    }

    #[test]
    fn outputs_are_dropped_and_forwarded_values_kept() {
        let flags = parse("-DA=1 -MD -MT a.o -MF a.d -x cu -dc -Xptxas -v -Xcompiler=-fPIC -o a.o -I inc");
        assert_eq!(flags.arguments, ["-DA=1", "-rdc=true", "-Xptxas=-v", "-Xcompiler=-fPIC", "-I", "inc"]);
    }

    #[test]
    fn later_flags_keep_their_own_folder_and_win_the_targets() {
        let from =
            |line: &str, folder: &str| Flags::parse(&shlex::split(line).unwrap(), Path::new(folder)).unwrap();
        let merged = from("-Ia -arch=sm_80", "/build").followed_by(&from("-isystem=b,c -arch=sm_90", "/src"));
        assert_eq!(merged.directory, Path::new("/build"));
        assert_eq!(merged.arguments, ["-I", "a", "-isystem", "/src/b,/src/c"]);
        assert_eq!(merged.targets(None).unwrap(), [Arch::new(90).into()]);
    }

    #[test]
    fn debug_information_with_optimisation_is_no_debug_build() {
        assert!(parse("-G").is_debug());
        for line in ["-G -dopt=on", "--device-debug --dopt on", "-dopt on"] {
            assert!(!parse(line).is_debug() && parse(line).for_debugging().is_debug(), "{line}");
        }
    }

    #[test]
    fn response_files_are_expanded_in_place() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.rsp"), "-I\"my include\"\r\n-DB").unwrap();
        std::fs::write(folder.path().join("loop.rsp"), "-optf loop.rsp").unwrap();
        let parse = |file: &str| {
            Flags::parse(&["-DA", "--options-file", file, "-DC"].map(String::from), folder.path())
        };
        assert_eq!(parse("a.rsp").unwrap().arguments, ["-DA", "-I", "my include", "-DB", "-DC"]);
        assert!(parse("loop.rsp").unwrap_err().to_string().contains("includes itself"));
    }
}
