//! Finds the fatbins in a binary, and the images in each.
//!
//! Knowing which images belong together tells which one a driver would load, and lets them be unpacked
//! one at a time.

use std::ops::Range;

use goblin::archive::{self, Archive};
use goblin::elf::section_header::SHT_PROGBITS;
use goblin::elf::{Elf, SectionHeader, header};

use super::bytes::{u16_at, u32_at, u64_at};
use super::{InputError, embedded};
use crate::ir::Arch;

/// The magic number, version 1, and the header's size.
pub const SIGNATURE: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
const HEADER_BYTES: usize = 16;
const ARCH_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;
const COMPRESSION: u64 = 0xf000;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// A damaged header must not ask for all the memory.
const MAX_IMAGE_BYTES: u64 = 2 << 30;
/// The kind of an entry that holds several images, compressed together. Its header lists one for each.
const CONCATENATED: u16 = 0x100;
const LEAST_LISTED_BYTES: usize = 64;
const ENTRY_VERSION: u16 = 0x101;

/// The images of one translation unit.
pub struct Fatbin(pub Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: EntryKind,
    pub arch: Arch,
    /// Unpacked.
    pub size: u64,
    packing: Packing,
    /// Its header and payload in the file.
    range: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packing {
    /// `position` counts among the images that share the entry.
    Fatbin { position: usize },
    /// The image as it is, with no header.
    Bare,
}

/// A part of a file that is searched for images.
#[derive(Clone)]
enum Region {
    /// A damaged fatbin here is an error.
    Code(Range<usize>),
    /// Anything may stand here, and only what is whole counts.
    Data(Range<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Ptx,
    Cubin,
    /// Such as the intermediate code of link-time optimisation.
    Other,
}

impl Entry {
    /// The image in `file`. Nothing if it is packed in a way that only cuobjdump knows.
    pub fn unpack(&self, file: &[u8]) -> Option<Vec<u8>> {
        let entry = self.bytes(file);
        if self.packing == Packing::Bare {
            return Some(entry.to_vec());
        }
        let (header, payload) = entry.split_at_checked(u32_at(entry, 4)? as usize)?;
        let packed = payload.get(..u32_at(header, 16)? as usize)?;
        let size = || (self.size <= MAX_IMAGE_BYTES).then_some(self.size as usize);
        match u64_at(header, 40)? & COMPRESSION {
            _ if u16_at(header, 0)? == CONCATENATED => None,
            0 if packed.is_empty() => Some(payload.to_vec()),
            LZ4 => lz4_flex::block::decompress(packed, size()?).ok(),
            ZSTD => zstd::bulk::decompress(packed, size()?).ok(),
            _ => None,
        }
    }

    /// A fatbin that holds only this entry of `file`, and the image's position in that.
    pub fn alone(&self, file: &[u8]) -> (Vec<u8>, usize) {
        let position = if let Packing::Fatbin { position } = self.packing { position } else { 0 };
        ([&SIGNATURE, &(self.range.len() as u64).to_le_bytes(), self.bytes(file)].concat(), position)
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

/// The cubins that stand anywhere in `file`.
pub fn bare_cubins(file: &[u8]) -> Result<Vec<Fatbin>, InputError> {
    let is_cubin = |image: &Fatbin| image.0[0].kind == EntryKind::Cubin;
    let cubins: Vec<_> = bare_images(file, 0..file.len()).filter(is_cubin).collect();
    if cubins.is_empty() { Err(InputError::NotCuda) } else { Ok(cubins) }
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

/// The parts of one object that may hold images; all of it, where it has no ELF sections to go by.
fn regions(file: &[u8], object: Range<usize>) -> Result<Vec<Region>, InputError> {
    const LINKED: &str = ".nv_fatbin";
    let bytes = file.get(object.clone()).ok_or_else(cut_short)?;
    if !bytes.starts_with(header::ELFMAG) {
        return Ok(vec![Region::Code(object)]);
    }
    let elf = Elf::parse(bytes)?;
    let name = |section: &SectionHeader| elf.shdr_strtab.get_at(section.sh_name).unwrap_or_default();
    // A linked program keeps its relocatable code beside the linked code, which is what runs.
    let is_linked =
        elf.header.e_type != header::ET_REL && elf.section_headers.iter().any(|it| name(it) == LINKED);
    let region = |section: &SectionHeader| {
        let range = span(section.sh_offset.saturating_add(object.start as u64), section.sh_size);
        match name(section) {
            LINKED => Some(Region::Code(range)),
            "__nv_relfatbin" => (!is_linked).then_some(Region::Code(range)),
            // Libraries that load modules through the driver API keep them among their ordinary data.
            other => {
                (section.sh_type == SHT_PROGBITS && !section.is_executable() && !other.starts_with(".debug"))
                    .then_some(Region::Data(range))
            }
        }
    };
    let found: Vec<_> = elf.section_headers.iter().filter_map(region).collect();
    let has_code = found.iter().any(|region| matches!(region, Region::Code(_)));
    Ok(if has_code { found } else { vec![Region::Code(object)] })
}

fn read_region(file: &[u8], region: Region, fatbins: &mut Vec<Fatbin>) -> Result<(), InputError> {
    let (Region::Code(range) | Region::Data(range)) = &region;
    let file = file.get(..range.end).ok_or_else(cut_short)?;
    let (mut position, mut unclaimed) = (range.start, range.start);
    while let Some(gap) = file.get(position..).and_then(|rest| memchr::memmem::find(rest, &SIGNATURE)) {
        let start = position + gap;
        position = start + HEADER_BYTES;
        // The signature also occurs as a constant in programs that handle fatbins.
        if u16_at(file, position + 2).is_some_and(|version| version != ENTRY_VERSION) {
            continue;
        }
        let end = u64_at(file, position - 8).map(|size| span(position as u64, size).end);
        match (end.and_then(|end| Some((end, read_entries(file.get(..end)?, position)?))), &region) {
            (Some((end, fatbin)), _) => {
                fatbins.extend(bare_images(file, unclaimed..start).chain([fatbin]));
                (position, unclaimed) = (end, end);
            }
            (None, Region::Code(_)) => return Err(cut_short()),
            (None, Region::Data(_)) => {}
        }
    }
    fatbins.extend(bare_images(file, unclaimed..file.len()));
    Ok(())
}

/// Each as a fatbin of its own.
fn bare_images(file: &[u8], within: Range<usize>) -> impl Iterator<Item = Fatbin> {
    let data = &file[within.clone()];
    let cubins: Vec<_> = embedded::cubins(data).collect();
    // A cubin with debug information quotes its PTX.
    let is_quoted = |start| cubins.iter().any(|(cubin, _)| cubin.contains(&start));
    let ptx: Vec<_> = embedded::ptx(data).filter(|(text, _)| !is_quoted(text.start)).collect();
    [(EntryKind::Cubin, cubins), (EntryKind::Ptx, ptx)].into_iter().flat_map(move |(kind, images)| {
        images.into_iter().map(move |(range, arch)| {
            let range = within.start + range.start..within.start + range.end;
            Fatbin(vec![Entry { kind, arch, size: range.len() as u64, packing: Packing::Bare, range }])
        })
    })
}

/// The entries from `start` to the end of `file`.
fn read_entries(file: &[u8], mut start: usize) -> Option<Fatbin> {
    let mut entries = Vec::new();
    while start < file.len() {
        let header_size = u32_at(file, start + 4).filter(|&size| size >= 48)?;
        let range = span(start as u64, u64_at(file, start + 8)?.checked_add(header_size.into())?);
        let header = &file.get(range.clone())?[..header_size as usize];
        start = range.end;
        if u16_at(header, 0)? != CONCATENATED {
            entries.push(read_entry(header, 0, &range)?);
            continue;
        }
        // A count and a size come before the list.
        let list = header.get(u32_at(header, 20)? as usize..)?;
        let (mut place, mut payload_end) = (8, 0);
        for position in 0..u32_at(list, 0)? as usize {
            // In the place of its own size, which varies, such a header has its payload's offset.
            let is_next = |at: &usize| {
                u16_at(list, at + 2) == Some(ENTRY_VERSION)
                    && u32_at(list, at + 4).is_some_and(|offset| u64::from(offset) >= payload_end)
            };
            place = (place..list.len()).step_by(8).find(is_next)?;
            entries.push(read_entry(&list[place..], position, &range)?);
            payload_end = u64_at(list, place + 8)?.checked_add(u32_at(list, place + 4)?.into())?;
            place += LEAST_LISTED_BYTES;
        }
    }
    Some(Fatbin(entries))
}

fn read_entry(header: &[u8], position: usize, range: &Range<usize>) -> Option<Entry> {
    let kind = match u16_at(header, 0)? {
        1 => EntryKind::Ptx,
        2 => EntryKind::Cubin,
        _ => EntryKind::Other,
    };
    let flags = u64_at(header, 40)?;
    let suffix = [(ARCH_SPECIFIC, 'a'), (FAMILY_SPECIFIC, 'f')].into_iter().find(|(bit, _)| flags & bit != 0);
    let arch = Arch { number: u16_at(header, 28)?, suffix: suffix.map(|(_, letter)| letter) };
    let size = u64_at(header, if flags & COMPRESSION == 0 { 8 } else { 56 }).unwrap_or(0);
    Some(Entry { kind, arch, size, packing: Packing::Fatbin { position }, range: range.clone() })
}
