//! A cubin's DWARF line table, with NVIDIA's extension for inlined calls.

use std::sync::Arc;

use gimli::{DebugLine, DebugLineOffset, DwLne, LineInstruction, LineRow, LittleEndian, Reader};
use rustc_hash::FxHashMap;

use crate::frontend::line_table;
use crate::ir::SourceLine;

/// Names the row, counted from 1 in its sequence, of the call that the following rows were inlined at.
const INLINED_CALL: DwLne = DwLne(0x90);
/// No compiler nests calls this deep, and a damaged table must not fill the memory.
const MAX_CALLS: usize = 1000;

/// Each holds from its address to the next, and has the innermost line first.
pub type Rows = Vec<(u32, Arc<[SourceLine]>)>;

/// By section. `table` is relocated so that the upper half of an address is the number of its section.
pub fn read(table: &[u8]) -> gimli::Result<FxHashMap<usize, Rows>> {
    let mut sections: FxHashMap<usize, Rows> = FxHashMap::default();
    let mut offset = 0;
    while offset < table.len() {
        let mut program =
            DebugLine::new(table, LittleEndian).program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header().clone();
        offset += header.unit_length() + usize::from(header.format().initial_length_size());
        let text = |value| match value {
            gimli::AttributeValue::String(text) => {
                Some(line_table::unescape(&gimli::EndianSlice::to_string_lossy(&text)))
            }
            _ => None,
        };
        let path = |file: &gimli::FileEntry<_>| -> Option<Arc<str>> {
            let name = text(file.path_name())?;
            Some(
                file.directory(&header)
                    .and_then(text)
                    .map_or(name.clone(), |folder| format!("{folder}/{name}"))
                    .into(),
            )
        };
        let files: Vec<_> = header.file_names().iter().map(path).collect();

        let (mut instructions, mut row) = (header.instructions(), LineRow::new(&header));
        let (mut chains, mut caller) = (Vec::<Arc<[SourceLine]>>::new(), 0usize);
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                caller = operands.read_uleb128()? as usize;
            }
            if !row.execute(instruction, &mut program)? {
                continue;
            }
            if row.end_sequence() {
                (chains, caller) = (Vec::new(), 0);
            } else {
                let file = files.get((row.file_index() as usize).wrapping_sub(1)).cloned().flatten();
                let line = line_table::untagged(row.line().map_or(0, |line| line.get() as u32));
                let calls = if caller == 0 { Some(&[][..]) } else { chains.get(caller - 1).map(|it| &**it) };
                let (file, calls) = file
                    .zip(calls.filter(|it| it.len() < MAX_CALLS))
                    .ok_or(gimli::Error::UnsupportedOffset)?;
                let chain: Arc<[_]> =
                    [SourceLine { file, line }].into_iter().chain(calls.iter().cloned()).collect();
                sections
                    .entry((row.address() >> 32) as usize)
                    .or_default()
                    .push((row.address() as u32, chain.clone()));
                chains.push(chain);
            }
            row.reset(&header);
        }
    }
    sections.values_mut().for_each(|rows| rows.sort_by_key(|row| row.0));
    Ok(sections)
}
