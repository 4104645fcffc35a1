//! Finds the fatbins in a binary, and the images in each.
//!
//! Only headers are read here. Knowing which images belong together tells which one a driver would
//! load, and lets cuobjdump extract them one at a time.

use std::ops::Range;

use goblin::archive::{self, Archive};
use goblin::elf::{Elf, header};

use super::InputError;
use super::bytes::{u16_at, u32_at, u64_at};
use crate::ir::Arch;

/// The magic number, version 1, and the header's size.
const SIGNATURE: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
const HEADER_BYTES: usize = 16;
const ARCH_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;

/// The images of one translation unit.
pub struct Fatbin(pub Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: EntryKind,
    pub arch: Arch,
    /// Its header and payload in the file.
    range: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Ptx,
    Cubin,
    /// Such as the intermediate code of link-time optimisation.
    Other,
}

impl Entry {
    /// A fatbin that holds only this entry of `file`.
    pub fn alone(&self, file: &[u8]) -> Vec<u8> {
        [&SIGNATURE, &(self.range.len() as u64).to_le_bytes(), self.bytes(file)].concat()
    }

    pub fn bytes<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        &file[self.range.clone()]
    }
}

/// `None` if `file` is no kind of binary that can hold a fatbin.
pub fn find(file: &[u8]) -> Result<Option<Vec<Fatbin>>, InputError> {
    if file.starts_with(b"!<thin>\n") {
        return Err(InputError::ThinArchive);
    }
    let regions = if file.starts_with(archive::MAGIC) {
        let archive = Archive::parse(file)?;
        let members = (0..archive.len()).filter_map(|index| archive.get_at(index));
        let regions = members.map(|member| regions(file, span(member.offset, member.size() as u64)));
        regions.collect::<Result<Vec<_>, _>>()?.concat()
    } else if file.starts_with(header::ELFMAG) || file.starts_with(&SIGNATURE) || is_windows_binary(file) {
        regions(file, 0..file.len())?
    } else {
        return Ok(None);
    };
    let mut fatbins = Vec::new();
    for region in regions {
        read_region(file, region, &mut fatbins)?;
    }
    if fatbins.is_empty() { Err(InputError::NotCuda) } else { Ok(Some(fatbins)) }
}

/// An executable or DLL, or an x86-64 object.
fn is_windows_binary(file: &[u8]) -> bool {
    file.starts_with(b"MZ\x90\0") || file.starts_with(b"\x64\x86")
}

fn span(start: u64, size: u64) -> Range<usize> {
    start as usize..start.saturating_add(size) as usize
}

fn cut_short() -> InputError {
    InputError::Damaged("its GPU code runs past the end of the file".to_owned())
}

/// The parts of one object that hold fatbins; all of it, where it has no ELF sections to go by.
fn regions(file: &[u8], object: Range<usize>) -> Result<Vec<Range<usize>>, InputError> {
    let bytes = file.get(object.clone()).ok_or_else(cut_short)?;
    if !bytes.starts_with(header::ELFMAG) {
        return Ok(vec![object]);
    }
    let elf = Elf::parse(bytes)?;
    let sections = |name| {
        let named = elf
            .section_headers
            .iter()
            .filter(|section| elf.shdr_strtab.get_at(section.sh_name) == Some(name));
        let start = |offset: u64| offset.saturating_add(object.start as u64);
        named.map(|section| span(start(section.sh_offset), section.sh_size)).collect::<Vec<_>>()
    };
    let mut found = sections(".nv_fatbin");
    // A linked program keeps its relocatable code beside the linked code, which is what runs.
    if found.is_empty() || elf.header.e_type == header::ET_REL {
        found.extend(sections("__nv_relfatbin"));
    }
    // Libraries that load modules through the driver API keep them among their ordinary data.
    if found.is_empty() {
        found.push(object);
    }
    Ok(found)
}

fn read_region(file: &[u8], region: Range<usize>, fatbins: &mut Vec<Fatbin>) -> Result<(), InputError> {
    let file = file.get(..region.end).ok_or_else(cut_short)?;
    let mut position = region.start;
    while let Some(gap) = file.get(position..).and_then(|rest| memchr::memmem::find(rest, &SIGNATURE)) {
        position += gap + HEADER_BYTES;
        let size = u64_at(file, position - 8).ok_or_else(cut_short)?;
        // The signature also occurs as a constant in programs that handle fatbins.
        let has_entry_header = u16_at(file, position + 2).is_none_or(|version| version == 0x101);
        if has_entry_header {
            let body = span(position as u64, size);
            position = body.end;
            fatbins.push(
                read_entries(file.get(..body.end).ok_or_else(cut_short)?, body.start)
                    .ok_or_else(cut_short)?,
            );
        }
    }
    Ok(())
}

/// The entries from `start` to the end of `file`.
fn read_entries(file: &[u8], mut start: usize) -> Option<Fatbin> {
    let mut entries = Vec::new();
    while start < file.len() {
        let header = &file[start..];
        let header_size = u32_at(header, 4).filter(|&size| size >= 48)?;
        let range = span(start as u64, u64_at(header, 8)?.checked_add(header_size.into())?);
        file.get(range.clone())?;
        start = range.end;
        let kind = match u16_at(header, 0)? {
            1 => EntryKind::Ptx,
            2 => EntryKind::Cubin,
            _ => EntryKind::Other,
        };
        let flags = u64_at(header, 40)?;
        let suffix =
            [(ARCH_SPECIFIC, 'a'), (FAMILY_SPECIFIC, 'f')].into_iter().find(|(bit, _)| flags & bit != 0);
        let arch = Arch { number: u16_at(header, 28)?, suffix: suffix.map(|(_, letter)| letter) };
        entries.push(Entry { kind, arch, range });
    }
    Some(Fatbin(entries))
}
