//! nvcc: source to an executable, and relocatable code to what a card loads.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::compile::add_source;
use super::{Flags, Source, ToolError, Toolkit, run, scratch};
use crate::ir::{Arch, Target};

/// An executable, which is deleted with this.
pub struct Program {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Toolkit {
    /// Links a cubin that was built with `-rdc=true`, by itself.
    pub fn link(&self, cubin: &[u8], arch: Arch) -> Result<Vec<u8>, ToolError> {
        let folder = scratch()?;
        let (input, output) = (folder.path().join("input.cubin"), folder.path().join("output.cubin"));
        fs::write(&input, cubin)?;
        let mut command = self.nvcc(&Flags::default(), folder.path())?;
        command.args(["-dlink", "-cubin", &format!("-arch=sm_{arch}"), "-L"]).arg(self.bin.join("../lib"));
        run(command.arg("-o").arg(&output).arg(input), &self.limit)?;
        Ok(fs::read(output)?)
    }

    /// Builds `source` with its `main`.
    ///
    /// CUDA 13 has no pre-Volta front end. There the program gets PTX alone, uncompressed and with its
    /// `.target` rewritten, and the driver gives that the old scheduling.
    pub fn build_program(&self, source: Source, target: Target, flags: &Flags) -> Result<Program, ToolError> {
        self.require(target.real)?;
        let folder = scratch()?;
        let (path, wanted) = (folder.path().join("program"), target.virtual_arch);
        let stand_in = self.archs()?.first().filter(|oldest| (50..oldest.number).contains(&wanted.number));
        let mut command = self.nvcc(flags, folder.path())?;
        if let Some(oldest) = stand_in {
            // Not -D, which the host pass would see too.
            let (header, number) = (folder.path().join("arch.h"), wanted.number);
            fs::write(
                &header,
                format!(
                    "#ifdef __CUDA_ARCH__\n#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ {number}0\n#endif\n"
                ),
            )?;
            command.arg(format!("-gencode=arch=compute_{oldest},code=compute_{oldest}"));
            command.args(["--no-compress", "-include"]).arg(header);
        } else {
            command.arg(format!("-gencode=arch=compute_{wanted},code=sm_{}", target.real));
        }
        // NVIDIA's wheels keep the runtime in `lib`, where their nvcc does not look.
        command.arg("-L").arg(self.bin.join("../lib")).arg("-o").arg(&path);
        add_source(&mut command, source, folder.path())?;
        run(&mut command, &self.limit)?;
        if let Some(oldest) = stand_in {
            let (from, to) = (format!(".target sm_{oldest}"), format!(".target sm_{wanted}"));
            let mut bytes = fs::read(&path)?;
            while let Some(start) = bytes.windows(from.len()).position(|window| window == from.as_bytes()) {
                bytes[start..][..from.len()].copy_from_slice(format!("{to:0$}", from.len()).as_bytes());
            }
            fs::write(&path, bytes)?;
        }
        Ok(Program { path, _folder: folder })
    }
}
