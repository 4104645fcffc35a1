//! nvcc: source to PTX, and PTX to a cubin.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use super::{Flags, Tool, ToolError, Toolkit, run, scratch};
use crate::ir::{Arch, Target};

/// What to compile.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub path: &'a Path,
    /// Stands in for the file's content, where the compiler could not read that.
    pub text: Option<&'a str>,
    /// Emit device functions that nothing calls, inline ones too.
    pub keep_unused: bool,
}

/// What the front end makes of a source.
#[derive(Debug)]
pub struct Translation {
    pub ptx: String,
    pub preprocessed: String,
    /// The source and every header that it read.
    pub dependencies: Vec<PathBuf>,
}

const KEEP_UNUSED: &str =
    "#undef __device__\n#define __device__ __location__(device) __attribute__((used))\n";

impl Toolkit {
    /// Builds `source` as nvcc would for `target`, with line information.
    pub fn compile(
        &self,
        source: Source,
        target: Target,
        flags: &Flags,
    ) -> Result<(Vec<u8>, Translation), ToolError> {
        self.require(target.real)?;
        let flags = if source.keep_unused { &flags.with("-rdc=true") } else { flags };
        let translation = self.translate(source, target.virtual_arch, flags)?;
        match self.assemble(&translation.ptx, target.real, flags) {
            Ok(cubin) => Ok((cubin, translation)),
            // One file of a program with separate compilation.
            Err(error) if error.says("Unresolved extern") && !flags.is_relocatable() => {
                self.compile(source, target, &flags.with("-rdc=true"))
            }
            Err(error) => Err(error),
        }
    }

    fn translate(&self, source: Source, arch: Arch, flags: &Flags) -> Result<Translation, ToolError> {
        let (known, flags) = self.stand_in(arch, flags)?;
        let mut translation = self.front_end(source, known, &flags)?;
        if known != arch {
            translation.ptx = retarget(&translation.ptx, arch);
        }
        Ok(translation)
    }

    /// CUDA 13's front end has no architecture before 75, but its ptxas still takes such PTX and gives it
    /// the old scheduling. So the oldest one that it has stands in, under the name that was asked for.
    fn stand_in(&self, arch: Arch, flags: &Flags) -> Result<(Arch, Flags), ToolError> {
        match self.archs()?.first().filter(|oldest| (50..oldest.number).contains(&arch.number)) {
            Some(&oldest) => Ok((oldest, flags.with(&format!("-D__CUDA_ARCH__={}0", arch.number)))),
            None => self.require(arch).map(|()| (arch, flags.clone())),
        }
    }

    /// Goes through nvcc, which knows what each of the user's flags means to ptxas.
    pub fn assemble(&self, ptx: &str, arch: Arch, flags: &Flags) -> Result<Vec<u8>, ToolError> {
        self.require(arch)?;
        let folder = scratch()?;
        let (input, output) = (folder.path().join("input.ptx"), folder.path().join("output.cubin"));
        fs::write(&input, crate::frontend::line_table::tagged(ptx))?;
        let mut command = self.nvcc(flags, folder.path())?;
        command.args(["-cubin", &format!("-arch=sm_{arch}"), "-o"]).arg(&output).arg(&input);
        run(&mut command, self.time_limit).map_err(|error| error.renamed(&input, "PTX"))?;
        Ok(fs::read(output)?)
    }

    /// The files that `source` reads, without compiling it.
    pub fn dependencies(&self, source: Source, arch: Arch, flags: &Flags) -> Result<Vec<PathBuf>, ToolError> {
        let (arch, flags) = &self.stand_in(arch, flags)?;
        let folder = scratch()?;
        let mut command = self.nvcc(flags, folder.path())?;
        add_source(&mut command, source, folder.path())?;
        let preprocessed = run(command.args(["-E", &format!("-arch=compute_{arch}")]), self.time_limit)?;
        Ok(files_read(&preprocessed, source, flags))
    }

    fn front_end(&self, source: Source, arch: Arch, flags: &Flags) -> Result<Translation, ToolError> {
        let folder = scratch()?;
        let output = folder.path().join("output.ptx");
        let mut command = self.nvcc(flags, folder.path())?;
        add_source(&mut command, source, folder.path())?;
        command.args(["-ptx", &format!("-arch=compute_{arch}"), "-o"]).arg(&output);
        command.args(["-keep", "-keep-dir"]).arg(folder.path());
        run(&mut command, self.time_limit).map_err(explain_missing_host_compiler)?;
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let mut kept = fs::read_dir(folder.path())?.flatten().map(|entry| entry.path());
        let preprocessed = kept.find(|path| path.extension().is_some_and(|extension| extension == "ii"));
        let preprocessed = read(preprocessed.ok_or(io::Error::other("nvcc kept no preprocessed source"))?)?;
        Ok(Translation {
            ptx: read(output)?,
            dependencies: files_read(&preprocessed, source, flags),
            preprocessed,
        })
    }

    pub(super) fn nvcc(&self, flags: &Flags, folder: &Path) -> Result<Command, ToolError> {
        let mut command = self.command(Tool::Nvcc)?;
        if !flags.directory.as_os_str().is_empty() {
            command.current_dir(&flags.directory);
        }
        command.env("TMPDIR", folder).args(&flags.arguments).args(["-w", "-Wno-deprecated-gpu-targets"]);
        if !flags.is_debug() {
            command.arg("-lineinfo");
        }
        Ok(command)
    }
}

impl Flags {
    fn is_relocatable(&self) -> bool {
        self.arguments.iter().any(|argument| argument == "-rdc=true")
    }
}

impl ToolError {
    fn renamed(mut self, scratch_file: &Path, name: &str) -> ToolError {
        if let ToolError::Failed { output, .. } = &mut self {
            *output = output.replace(&*scratch_file.to_string_lossy(), name);
        }
        self
    }
}

fn explain_missing_host_compiler(mut error: ToolError) -> ToolError {
    let missing = error.says("gcc: No such file") || error.says("cc1plus");
    if let (true, ToolError::Failed { output, .. }) = (missing, &mut error) {
        output.push_str("\nnvcc needs a host C++ compiler: install g++, or name one with `-- -ccbin PATH`");
    }
    error
}

/// nvcc hands its input's path to a shell, so any but a plain path reaches it only through an `#include`.
pub(super) fn add_source(command: &mut Command, source: Source, folder: &Path) -> io::Result<()> {
    let path = path::absolute(source.path)?;
    let name = path.to_string_lossy();
    let is_plain =
        !name.contains(['$', '`', '"', '\'', ',', '\n']) && (cfg!(windows) || !name.contains('\\'));
    command.args(["-x", "cu"]);
    if is_plain && source.text.is_none() && !source.keep_unused {
        command.arg(&path);
        return Ok(());
    }
    let mut wrapper = String::new();
    if source.keep_unused {
        wrapper += KEEP_UNUSED;
    }
    match source.text {
        Some(text) => {
            command.args(path.parent().filter(|_| is_plain).map(|folder| format!("-I{}", folder.display())));
            wrapper += &format!("#line 1 \"{}\"\n{text}", name.replace('\\', "\\\\").replace('"', "\\\""));
        }
        None if name.contains('"') => wrapper += &format!("#include <{name}>\n"),
        None => wrapper += &format!("#include \"{name}\"\n"),
    }
    command.arg(folder.join("input.cu"));
    fs::write(folder.join("input.cu"), wrapper)
}

/// The source, and the files that the preprocessor entered. `-MD` would run it a second time to say so.
fn files_read(preprocessed: &str, source: Source, flags: &Flags) -> Vec<PathBuf> {
    let markers = preprocessed.lines().filter_map(|line| line.strip_prefix("# 1 \"")?.rsplit_once('"'));
    let entered = markers.filter(|(name, marks)| marks.starts_with(" 1") && !name.starts_with('<'));
    let names: BTreeSet<_> = entered.map(|(name, _)| unescape(name)).collect();
    let paths = names.iter().map(|name| flags.directory.join(name)).chain([source.path.to_owned()]);
    paths.filter_map(|path| path::absolute(path).ok()).collect()
}

/// A marker's name is a C string, in which clang spells bytes beyond ASCII in octal.
fn unescape(name: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), name.as_bytes());
    loop {
        let (byte, after) = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, after)
            }
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = after;
    }
}

/// Rewrites the `.target` directive, so that ptxas schedules the code as it would for `arch`.
pub fn retarget(ptx: &str, arch: Arch) -> String {
    let rewrite = |line: &str| match line.trim_start().strip_prefix(".target") {
        Some(rest) => format!(".target sm_{arch}{}\n", rest.find(',').map_or("", |comma| &rest[comma..])),
        None => format!("{line}\n"),
    };
    ptx.lines().map(rewrite).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_read_are_those_entered_and_not_those_that_a_line_directive_names() {
        let text = r#"# 1 "<built-in>" 1
# 1 "/a b/q\"\303\251.h" 1 3
# 1 "/renamed.h"
# 1 "/main.cu" 2
"#;
        let source = Source { path: Path::new("/main.cu"), text: None, keep_unused: false };
        assert_eq!(files_read(text, source, &Flags::default()), ["/a b/q\"é.h", "/main.cu"].map(Path::new));
    }

    #[test]
    fn retargeting_keeps_the_other_options() {
        let ptx = ".version 9.0\n.target sm_75, debug\n";
        assert_eq!(retarget(ptx, Arch::new(60)), ".version 9.0\n.target sm_60, debug\n");
    }
}
