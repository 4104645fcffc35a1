//! nvcc: source to PTX, and PTX to a cubin.

use std::path::{self, Path};
use std::process::Command;
use std::{fs, io};

use super::{Dependencies, Flags, Pass, Tool, ToolError, Toolkit, run, scratch};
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
    pub dependencies: Dependencies,
}

pub struct Compiled {
    pub cubin: Vec<u8>,
    pub target: Target,
    pub translation: Translation,
}

/// `cuda::ptx` calls an undefined function with such a name where the target lacks an instruction.
const NO_SUCH_INSTRUCTION: &str = "__cuda_ptx_";

const KEEP_UNUSED: &str =
    "#undef __device__\n#define __device__ __location__(device) __attribute__((used))\n";

impl Toolkit {
    /// Builds `source` as nvcc would for `target`, with line information. Code that needs it gets the
    /// arch-specific form of the target.
    pub fn compile(&self, source: Source, target: Target, flags: &Flags) -> Result<Compiled, ToolError> {
        self.require(target.real)?;
        let flags = if source.keep_unused { &flags.with("-rdc=true") } else { flags };
        let specific = target.real.specific().filter(|_| target.virtual_arch == target.real);
        match (self.compile_exactly(source, target, flags), specific) {
            (Err(error), Some(specific)) if error.may_be_about_the_target() => self
                .compile_exactly(source, specific.into(), flags)
                .map_err(|second| error.unless_graver(second)),
            (result, _) => result,
        }
    }

    fn compile_exactly(&self, source: Source, target: Target, flags: &Flags) -> Result<Compiled, ToolError> {
        let translation = self.translate(source, target.virtual_arch, flags)?;
        match self.assemble(&translation.ptx, target.real, flags) {
            Ok(cubin) => Ok(Compiled { cubin, target, translation }),
            // One file of a program with separate compilation.
            Err(error) if error.lacks_a_definition() && !flags.is_relocatable() => {
                let mut compiled = self.compile_exactly(source, target, &flags.with("-rdc=true"))?;
                // Only the flags as they were given can be tried again.
                compiled.translation.dependencies.outputs.clear();
                compiled.translation.dependencies.extend(translation.dependencies);
                Ok(compiled)
            }
            Err(error) => Err(error),
        }
    }

    fn translate(&self, source: Source, arch: Arch, flags: &Flags) -> Result<Translation, ToolError> {
        let (known, flags) = self.stand_in(arch, flags)?;
        let mut translation = self.front_end(source, Pass::Device(arch), known, &flags)?;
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
        run(&mut command, &self.limit).map_err(|error| error.renamed(&input, "PTX"))?;
        Ok(fs::read(output)?)
    }

    /// What one pass of the preprocessor reads and makes of `source`, without compiling it.
    pub fn dependencies(&self, source: Source, pass: Pass, flags: &Flags) -> Result<Dependencies, ToolError> {
        let Pass::Device(arch) = pass else { return Ok(self.host_code(source, flags)?.dependencies) };
        let (arch, flags) = &self.stand_in(arch, flags)?;
        let folder = scratch()?;
        let output = folder.path().join("output.ii");
        let mut command = self.nvcc(flags, folder.path())?;
        add_source(&mut command, source, folder.path())?;
        run(command.args(["-E", &format!("-arch=compute_{arch}"), "-o"]).arg(&output), &self.limit)?;
        Ok(Dependencies::of(pass, &fs::read(output)?, source.path, &flags.directory, folder.path()))
    }

    fn front_end(
        &self,
        source: Source,
        pass: Pass,
        arch: Arch,
        flags: &Flags,
    ) -> Result<Translation, ToolError> {
        let folder = scratch()?;
        let output = folder.path().join("output.ptx");
        let mut command = self.nvcc(flags, folder.path())?;
        add_source(&mut command, source, folder.path())?;
        command.args(["-ptx", &format!("-arch=compute_{arch}"), "-o"]).arg(&output);
        command.args(["-keep", "-keep-dir"]).arg(folder.path());
        run(&mut command, &self.limit).map_err(explain_missing_host_compiler)?;
        let kept = |extension: &str| {
            let mut files = fs::read_dir(folder.path())?.flatten().map(|entry| entry.path());
            let file = files.find(|path| path.extension().is_some_and(|own| own == extension));
            Ok::<_, ToolError>(fs::read(file.ok_or(ToolError::NoSuchStep)?)?)
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let preprocessed = kept("ii")?;
        Ok(Translation {
            ptx: text(&fs::read(output)?),
            preprocessed: text(&preprocessed),
            dependencies: Dependencies::of(pass, &preprocessed, source.path, &flags.directory, folder.path()),
        })
    }

    pub(super) fn nvcc(&self, flags: &Flags, folder: &Path) -> Result<Command, ToolError> {
        let mut command = self.command(Tool::Nvcc)?;
        if !flags.directory.as_os_str().is_empty() {
            command.current_dir(&flags.directory);
        }
        for name in super::flags::VARIABLES {
            command.env_remove(name);
        }
        command.env("TMPDIR", folder).args(flags.command_line()?).args(["-w", "-Wno-deprecated-gpu-targets"]);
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
    /// ptxas refused an instruction, or the source itself refused to go on.
    pub fn may_be_about_the_target(&self) -> bool {
        [".target", "#error", "static assertion", NO_SUCH_INSTRUCTION].iter().any(|phrase| self.says(phrase))
    }

    /// The first refusal explains a failure best, but a tool that broke down must not go unreported.
    pub fn unless_graver(self, later: ToolError) -> ToolError {
        if matches!(later, ToolError::Failed { .. }) { self } else { later }
    }

    /// ptxas met a symbol that another file of the program has.
    pub fn lacks_a_definition(&self) -> bool {
        self.says("Unresolved extern") && !self.says(NO_SUCH_INSTRUCTION)
    }

    fn renamed(mut self, scratch_file: &Path, name: &str) -> ToolError {
        if let ToolError::Failed { output, .. } = &mut self {
            *output = output.replace(&*scratch_file.to_string_lossy(), name);
        }
        self
    }
}

fn explain_missing_host_compiler(mut error: ToolError) -> ToolError {
    let missing =
        error.says("gcc: No such file") || error.says("cc1plus") || error.says("unsupported GNU version");
    if let (true, ToolError::Failed { output, .. }) = (missing, &mut error) {
        output.push_str("\nnvcc needs a host C++ compiler that it supports: install g++, name one with `-- -ccbin PATH`, or \
             let `warplock toolkit install` set up a toolkit with its own");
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
    fn retargeting_keeps_the_other_options() {
        let ptx = ".version 9.0\n.target sm_75, debug\n";
        assert_eq!(retarget(ptx, Arch::new(60)), ".version 9.0\n.target sm_60, debug\n");
    }
}
