//! cuobjdump and nvdisasm.

use std::fs;

use super::{Tool, ToolError, Toolkit, run, scratch};
use crate::ir::Arch;

impl Toolkit {
    /// The listing of a cubin for `arch`, with source lines and indirect targets: of the functions with
    /// these `symbols`, or of all if there are none.
    pub fn disassemble(&self, cubin: &[u8], arch: Arch, symbols: &[usize]) -> Result<String, ToolError> {
        let folder = scratch()?;
        let path = folder.path().join("image.cubin");
        fs::write(&path, cubin)?;
        let mut command = self.command(Tool::Nvdisasm)?;
        // One argument may not be arbitrarily long.
        for some in symbols.chunks(4096) {
            command.arg("-fun").arg(some.iter().map(usize::to_string).collect::<Vec<_>>().join(","));
        }
        run(command.args(["-c", "-gi"]).arg(path), &self.limit)
            .map_err(|failure| self.require(arch).err().unwrap_or(failure))
    }

    /// A cubin or PTX in a fatbin of one entry, decompressed. Under `nvcc -concat` an entry holds several.
    pub fn extract(&self, fatbin: &[u8], position: usize) -> Result<Vec<u8>, ToolError> {
        let folder = scratch()?;
        let (path, output) = (folder.path().join("image.fatbin"), folder.path().join("output"));
        fs::write(&path, fatbin)?;
        fs::create_dir(&output)?;
        let mut command = self.command(Tool::Cuobjdump)?;
        run(command.args(["-xelf", "all", "-xptx", "all"]).arg(path).current_dir(&output), &self.limit)?;
        // They are named like `image.2.sm_90.cubin`.
        let number = |name: &str| name.split('.').nth(1)?.parse::<usize>().ok();
        let mut images = fs::read_dir(output)?.collect::<Result<Vec<_>, _>>()?;
        images.sort_by_key(|image| number(&image.file_name().to_string_lossy()));
        Ok(fs::read(images.get(position).ok_or(ToolError::NothingExtracted)?.path())?)
    }
}
