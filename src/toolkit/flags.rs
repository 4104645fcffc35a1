//! An nvcc command line, reduced to what decides the device code.

use std::path::{Path, PathBuf};

use super::{ToolError, Toolkit};
use crate::ir::{Arch, Target};

/// Options that choose nvcc's phase or write files of their own.
#[rustfmt::skip]
const DROPPED: &[&str] = &[
    "-c", "--compile", "-cubin", "--cubin", "-ptx", "--ptx", "-fatbin", "--fatbin", "-E", "--preprocess", "-link",
    "--link", "-lib", "--lib", "-shared", "--shared", "-run", "--run", "-dw", "--device-w", "-M", "-MM", "-MD",
    "-MMD", "-MP", "--generate-dependencies-with-compile", "--generate-nonsystem-dependencies-with-compile",
    "--generate-dependency-targets", "-keep", "--keep", "-save-temps", "--save-temps", "-objtemp",
    "--objdir-as-tempdir", "-lineinfo", "--generate-line-info", "-dlto", "-lto", "--dlink-time-opt", "-v",
    "--verbose", "-dryrun", "--dryrun",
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
/// Response files may name others, and so themselves.
const MAX_RESPONSE_FILES: usize = 100;
const MAX_RESPONSE_MIB: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flags {
    /// Where nvcc runs, and what relative paths start from. Empty for the current folder.
    pub directory: PathBuf,
    /// What is passed on.
    pub arguments: Vec<String>,
    /// What `-arch`, `-code` and `-gencode` ask for. PTX alone counts as what a driver builds from it.
    targets: Vec<Target>,
    /// `-arch=all` or `all-major`, which only a toolkit can spell out.
    all: Option<All>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum All {
    Every,
    Major,
}

impl Flags {
    pub fn parse(arguments: &[String], directory: &Path) -> Result<Flags, String> {
        let mut flags = Flags { directory: directory.to_owned(), ..Flags::default() };
        let (mut arch, mut code) = (None, None);
        let mut pending: Vec<String> = arguments.iter().rev().cloned().collect();
        let mut response_files = 0;
        while let Some(argument) = pending.pop() {
            let (name, attached) = split_option(&argument);
            let mut value = || {
                attached
                    .map(str::to_owned)
                    .or_else(|| pending.pop())
                    .ok_or(format!("nvcc's {name} needs a value"))
            };
            match name {
                "-arch" | "--gpu-architecture" => arch = Some(value()?),
                "-code" | "--gpu-code" => code = Some(value()?),
                "-gencode" | "--generate-code" => flags.add_gencode(&value()?)?,
                "-dc" | "--device-c" => flags.arguments.push("-rdc=true".to_owned()),
                "-optf" | "--options-file" => {
                    for file in value()?.rsplit(',') {
                        response_files += 1;
                        if response_files > MAX_RESPONSE_FILES {
                            return Err(format!("the options file {file} includes itself"));
                        }
                        pending.extend(read_response_file(&directory.join(file))?.into_iter().rev());
                    }
                }
                _ if [INCLUDE_FOLDER, INCLUDE_FILE, HOST_COMPILER].concat().contains(&name) => {
                    flags.arguments.extend([name.to_owned(), value()?]);
                }
                _ if DROPPED_WITH_VALUE.contains(&name) => drop(value()?),
                _ if FORWARDING.contains(&name) => flags.arguments.push(format!("{name}={}", value()?)),
                _ if DROPPED.contains(&name) => {}
                _ => flags.arguments.push(argument),
            }
        }
        if let Some(arch) = arch {
            flags.add_targets(&arch, code.as_deref())?;
        }
        Ok(flags)
    }

    /// Whether device code is built for debugging.
    pub fn is_debug(&self) -> bool {
        self.arguments.iter().any(|argument| argument == "-G" || argument == "--device-debug")
    }

    pub fn with(&self, argument: &str) -> Flags {
        let mut flags = self.clone();
        flags.arguments.push(argument.to_owned());
        flags
    }

    /// These flags and then `later`, whose targets replace these if it names any.
    pub fn followed_by(&self, later: &Flags) -> Flags {
        let aimed = if later.targets.is_empty() && later.all.is_none() { self } else { later };
        let (directory, arguments) = if self.arguments.is_empty() && !later.arguments.is_empty() {
            (&later.directory, later.arguments.clone())
        } else {
            (&self.directory, [self.arguments.clone(), later.arguments_from_anywhere()].concat())
        };
        Flags { directory: directory.clone(), arguments, ..aimed.clone() }
    }

    /// Replaces the targets, unless `targets` is empty.
    pub fn aim_at(&mut self, targets: &[Target]) {
        if !targets.is_empty() {
            (self.targets, self.all) = (targets.to_vec(), None);
        }
    }

    /// Empty if none is named.
    pub fn targets(&self, toolkit: Option<&Toolkit>) -> Result<Vec<Target>, ToolError> {
        let mut targets = self.targets.clone();
        if let Some((all, toolkit)) = self.all.zip(toolkit) {
            let archs = toolkit.archs()?;
            let is_wanted = |arch: &&Arch| {
                all == All::Every || arch.number.is_multiple_of(10) || archs.first() == Some(arch)
            };
            targets.extend(archs.iter().filter(is_wanted).map(|&arch| Target::from(arch)));
        }
        targets.sort();
        targets.dedup();
        Ok(targets)
    }

    pub fn include_folders(&self) -> Vec<PathBuf> {
        self.values_of(INCLUDE_FOLDER)
            .flat_map(|list| list.split(','))
            .map(|path| self.absolute(path))
            .collect()
    }

    /// The compiler that nvcc preprocesses with.
    pub fn host_compiler(&self) -> Option<PathBuf> {
        which::which_in(
            self.values_of(HOST_COMPILER).last().unwrap_or("gcc"),
            std::env::var_os("PATH"),
            self.absolute("."),
        )
        .ok()
    }

    fn values_of<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.arguments.windows(2).filter(|pair| names.contains(&&*pair[0])).map(|pair| &*pair[1])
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

    fn add_gencode(&mut self, value: &str) -> Result<(), String> {
        let unquoted = value.replace(['"', '\'', '\\', '[', ']', ' '], "");
        let arch_first = || unquoted.strip_prefix("arch=")?.split_once(",code=");
        let code_first =
            || unquoted.strip_prefix("code=")?.split_once(",arch=").map(|(code, arch)| (arch, code));
        let (arch, code) = arch_first().or_else(code_first).ok_or(format!("cannot read -gencode {value}"))?;
        self.add_targets(arch, Some(code))
    }

    fn add_targets(&mut self, arch: &str, code: Option<&str>) -> Result<(), String> {
        match arch {
            "all" => self.all = Some(All::Every),
            "all-major" => self.all = Some(All::Major),
            // The card that the project is built on need not be in this machine: the defaults stand in.
            "native" => {}
            _ => {
                let virtual_arch = parse_arch(arch)?;
                let codes: Vec<_> = code.unwrap_or(arch).split(',').collect();
                for code in codes.iter().filter(|code| !code.contains("compute_")) {
                    self.targets.push(Target { real: parse_arch(code)?, virtual_arch });
                }
                // `-arch=sm_60` ships PTX too, which keeps its old scheduling on any newer card.
                let ships_ptx = code.is_none() || codes.iter().any(|code| code.contains("compute_"));
                let only_ptx = codes.iter().all(|code| code.contains("compute_"));
                if only_ptx || ships_ptx && virtual_arch.number < 70 {
                    let real = if virtual_arch.number < 70 { Arch::new(90) } else { virtual_arch };
                    self.targets.push(Target { real, virtual_arch });
                }
            }
        }
        Ok(())
    }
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

fn parse_arch(name: &str) -> Result<Arch, String> {
    let number =
        name.trim_matches(['"', '[', ']']).split_once('_').and_then(|(_, number)| Arch::parse(number));
    number.ok_or(format!("`{name}` is not an architecture; write one like sm_90"))
}

fn read_response_file(path: &Path) -> Result<Vec<String>, String> {
    let bytes = std::fs::File::open(path)
        .and_then(|file| super::read_bounded(file, MAX_RESPONSE_MIB))
        .map_err(|cause| format!("cannot read the options file {}: {cause}", path.display()))?;
    shlex::split(&String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace('\r', ""))
        .ok_or(format!("the options file {} has an open quote", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(merged.include_folders(), ["/build/a", "/src/b", "/src/c"].map(PathBuf::from));
        assert_eq!(merged.targets(None).unwrap(), [Arch::new(90).into()]);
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
        assert!(parse("loop.rsp").unwrap_err().contains("includes itself"));
    }
}
