//! Assembles PTX that was written elsewhere.

use std::collections::BTreeSet;

use crate::frontend::ptx;
use crate::ir::Arch;
use crate::toolkit::{Flags, ToolError, Toolkit};

/// The file that instructions are said to come from when the line is one of the PTX itself.
pub const OWN_LINES: &str = "/warplock/the-ptx-itself";

/// The cubin, and the text that ptxas was given for it.
pub fn assemble(
    toolkit: &Toolkit,
    ptx: &str,
    arch: Arch,
    flags: &Flags,
) -> Result<(Vec<u8>, String), ToolError> {
    let attempt = |mut text: String| {
        let mut result = toolkit.assemble(&text, arch, flags);
        // A newer front end states its own ISA version, though it rarely uses anything new.
        if let Some(version) = result.as_ref().err().and_then(newest_version) {
            text = with_version(&text, version);
            result = toolkit.assemble(&text, arch, flags);
        }
        if result.as_ref().is_err_and(ToolError::lacks_a_definition) {
            result = toolkit.assemble(&text, arch, &flags.with("-rdc=true"));
        }
        result.map(|cubin| (cubin, text))
    };
    with_own_lines(ptx).and_then(|text| attempt(text).ok()).map_or_else(|| attempt(ptx.to_owned()), Ok)
}

/// What the `.target` directive names.
pub fn ptx_arch(text: &str) -> Option<Arch> {
    let directive = text.lines().find_map(|line| line.trim_start().strip_prefix(".target"))?;
    let words = directive.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter_map(|word| word.split_once('_')).find_map(|(_, number)| Arch::parse(number))
}

fn newest_version(error: &ToolError) -> Option<&str> {
    let ToolError::Failed { output, .. } = error else { return None };
    Some(output.split_once("current version is '")?.1.split_once('\'')?.0)
}

fn with_version(ptx: &str, version: &str) -> String {
    let rewrite = |line: &str| {
        if line.trim_start().starts_with(".version") {
            format!(".version {version}\n")
        } else {
            format!("{line}\n")
        }
    };
    ptx.lines().map(rewrite).collect()
}

/// Gives PTX without line information its own lines as that, so that findings can point into it.
fn with_own_lines(ptx: &str) -> Option<String> {
    if ptx.lines().any(|line| line.trim_start().starts_with(".file")) {
        return None;
    }
    let module = ptx::parse(ptx);
    let instructions = module.functions.iter().flat_map(|function| &function.instructions);
    let statements: BTreeSet<_> = instructions.map(|instruction| instruction.text_line).collect();
    let mark = |(line, number)| {
        if statements.contains(&number) { format!(".loc 1 {number} 0 {line}\n") } else { format!("{line}\n") }
    };
    Some(ptx.lines().zip(1..).map(mark).collect::<String>() + &format!(".file 1 \"{OWN_LINES}\"\n"))
}
