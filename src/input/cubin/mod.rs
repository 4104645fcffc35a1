//! What a cubin's ELF structure says: its target, code, parameters, variables and banks.

mod info;
mod lines;
mod names;

use std::sync::Arc;

use goblin::elf::section_header::SHT_NOBITS;
use goblin::elf::{Elf, Reloc, SectionHeader, sym};
use rustc_hash::FxHashMap;

use super::bytes::{u16_at, u32_at, u64_at};
use crate::frontend::sass::{self, binary};
use crate::ir::{Arch, Attributes, Bank, Data, FunctionKind, Module, SharedVariable, Target, Variable};
use info::{REGCOUNT, Record, read_info, records};
use lines::Rows;
use names::Names;

const EM_CUDA: u16 = 190;
const OSABI_VERSION_8: u8 = 0x41;
const ACCELERATED: u32 = 0x800;
/// The same from version 8 on, until CUDA 13 moved it to [`COMPAT_ACCELERATED`].
const ACCELERATED_V8: u32 = 0x8;
const COMPAT_ACCELERATED: u8 = 0x09;
const STO_CUDA_ENTRY: u8 = 0x10;
/// The type of a variable in relocatable code.
const STT_CUDA_OBJECT: u8 = 13;

pub fn is_cubin(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF") && u16_at(bytes, 18) == Some(EM_CUDA)
}

pub struct Cubin<'a> {
    bytes: &'a [u8],
    elf: Elf<'a>,
    names: Names<'a>,
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Cubin<'a>, goblin::error::Error> {
        let elf = Elf::parse(bytes)?;
        Ok(Cubin { bytes, names: Names::of(&elf), elf })
    }

    pub fn target(&self) -> Target {
        let flags = self.elf.header.e_flags;
        let byte = |shift: u32| (flags >> shift & 0xff) as u16;
        let (real, virtual_number) = if self.elf.header.e_ident[7] == OSABI_VERSION_8 {
            let note = self.section(".note.nv.cuinfo").or_else(|| self.section(".note.nv.cuver"));
            (
                Arch { number: byte(8), suffix: self.suffix(byte(8)) },
                note.and_then(|note| u16_at(self.content(note), 26)),
            )
        } else {
            (Arch { number: byte(0), suffix: (flags & ACCELERATED != 0).then_some('a') }, Some(byte(16)))
        };
        let older = virtual_number.filter(|number| (10..real.number).contains(number));
        Target { real, virtual_arch: older.map_or(real, Arch::new) }
    }

    fn suffix(&self, number: u16) -> Option<char> {
        let content = |name| self.section(name).map(|section| self.content(section)).unwrap_or_default();
        let is_accelerated = self.elf.header.e_flags & ACCELERATED_V8 != 0
            || records(content(".nv.compat")).any(|it| it.attribute == COMPAT_ACCELERATED && it.value != 0);
        // Only the command line that the assembler noted tells a family's target from a plain one.
        let option = format!("-arch sm_{number}f");
        let is_family = memchr::memmem::find(content(".note.nv.tkinfo"), option.as_bytes()).is_some();
        is_accelerated.then_some('a').or(is_family.then_some('f'))
    }

    /// Its kernels and device functions, each with the number by which nvdisasm selects it.
    pub fn code(&self, mut lines: FxHashMap<usize, Rows>) -> Vec<(Option<usize>, binary::Code<'_>)> {
        let (mut symbols, mut relocations) =
            (FxHashMap::<_, Vec<_>>::default(), FxHashMap::<_, Vec<_>>::default());
        for (number, symbol) in self.elf.syms.iter().enumerate().filter(|(_, symbol)| symbol.is_function()) {
            symbols.entry(symbol.st_shndx).or_default().push((number, symbol));
        }
        for (table, entries) in &self.elf.shdr_relocs {
            let section = self.elf.section_headers[*table].sh_info as usize;
            relocations.entry(section).or_default().extend(entries.iter().map(|entry| binary::Relocation {
                address: entry.r_offset as u32,
                kind: entry.r_type,
                symbol: self.symbol_name(entry.r_sym),
                addend: entry.r_addend.unwrap_or(0),
            }));
        }
        let infos: FxHashMap<_, _> =
            self.sections_named(".nv.info.").map(|(_, name, bytes)| (name, bytes)).collect();
        let code = |(index, name, bytes)| {
            let (symbols, mut relocations) =
                (symbols.remove(&index).unwrap_or_default(), relocations.remove(&index).unwrap_or_default());
            let own = symbols.iter().find(|(number, _)| self.symbol_name(*number) == name);
            let is_kernel = own.is_some_and(|(_, symbol)| symbol.st_other & STO_CUDA_ENTRY != 0);
            let mut starts: Vec<_> =
                symbols.iter().map(|(number, it)| (it.st_value as u32, self.symbol_name(*number))).collect();
            starts.sort();
            relocations.sort_by_key(|relocation| relocation.address);
            let code = binary::Code {
                name,
                kind: if is_kernel { FunctionKind::Kernel } else { FunctionKind::Device },
                bytes,
                symbols: starts,
                relocations,
                jump_tables: infos.get(name).map(|section| info::jump_tables(section)).unwrap_or_default(),
                lines: lines.remove(&index).unwrap_or_default(),
            };
            (own.map(|(number, _)| *number), code)
        };
        self.sections_named(".text.").map(code).collect()
    }

    /// The source lines of each code section.
    pub fn lines(&self) -> gimli::Result<FxHashMap<usize, Rows>> {
        let Some((index, _, table)) = self.sections_named(".debug_line").next() else {
            return Ok(FxHashMap::default());
        };
        let mut table = table.to_vec();
        for relocation in self.relocations_of(index) {
            let place = table.get_mut(relocation.r_offset as usize..).and_then(<[u8]>::first_chunk_mut);
            let (Some(place), Some(symbol)) = (place, self.elf.syms.get(relocation.r_sym)) else { continue };
            let addend = relocation.r_addend.map_or(u64::from_le_bytes(*place), |addend| addend as u64);
            *place = ((symbol.st_shndx as u64) << 32)
                .wrapping_add(symbol.st_value)
                .wrapping_add(addend)
                .to_le_bytes();
        }
        lines::read(&table)
    }

    /// Adds what the ELF knows to the module that was parsed from its listing.
    pub fn annotate(&self, module: &mut Module) {
        let mut attributes: FxHashMap<&str, Attributes> = Default::default();
        for (index, section) in self.elf.section_headers.iter().enumerate() {
            let name = self.section_name(index);
            if let Some(function) = name.strip_prefix(".nv.info.") {
                read_info(self.content(section), attributes.entry(function).or_default());
            } else if let Some(function) = name.strip_prefix(".nv.shared.") {
                attributes.entry(function).or_default().static_shared_bytes = Some(section.sh_size as u32);
            } else if let Some(rest) = name.strip_prefix(".nv.constant") {
                let (number, function) = rest.split_once('.').map_or((rest, None), |(n, f)| (n, Some(f)));
                // Bank 0 is filled at launch.
                let Some(number) = number.parse().ok().filter(|&number| number != 0) else { continue };
                let banks =
                    function.map_or(&mut module.banks, |f| &mut attributes.entry(f).or_default().banks);
                banks.insert(Bank::Numbered(number), self.data(index, 0, section.sh_size));
            }
        }
        let code: FxHashMap<_, _> =
            self.sections_named(".text.").map(|(_, name, bytes)| (name, bytes)).collect();
        let all = self.section(".nv.info").map(|section| self.content(section)).unwrap_or_default();
        for Record { payload, .. } in records(all).filter(|record| record.attribute == REGCOUNT) {
            if let Some(function) = u32_at(payload, 0).map(|number| self.symbol_name(number as usize)) {
                attributes.entry(function).or_default().registers = u32_at(payload, 4);
            }
        }
        let mut allocation_barrier = None;
        for (function, variable) in self.shared_variables() {
            match &*variable.symbol {
                "__nv_reservedSMEM_tmem_allocation_pipeline_mbarrier" => {
                    allocation_barrier = Some(variable.addresses.start)
                }
                "__nv_reservedSMEM_tcgen05_partition" => {
                    allocation_barrier = variable.addresses.start.checked_add(8)
                }
                _ => attributes.entry(function).or_default().shared_variables.push(variable),
            }
        }
        for function in &mut module.functions {
            sass::restore_nans(function, code.get(&*function.name).copied().unwrap_or_default());

            function.attributes = attributes.remove(&*function.name).unwrap_or_default();
            if function.kind == FunctionKind::Kernel {
                function.attributes.parameters.get_or_insert_default();
                function.attributes.static_shared_bytes.get_or_insert(0);
                function.attributes.allocation_barrier = allocation_barrier;
            }
        }
        module.variables = self.variables().collect();
    }

    /// Each with the function that it belongs to.
    fn shared_variables(&self) -> impl Iterator<Item = (&str, SharedVariable)> {
        let objects = self.elf.syms.iter().enumerate().filter(|(_, it)| it.st_type() == sym::STT_OBJECT);
        objects.filter_map(|(number, symbol)| {
            let function = self.section_name(symbol.st_shndx).strip_prefix(".nv.shared.")?;
            let addresses = symbol.st_value as u32..symbol.st_value.saturating_add(symbol.st_size) as u32;
            Some((function, SharedVariable { symbol: self.symbol_name(number).into(), addresses }))
        })
    }

    fn variables(&self) -> impl Iterator<Item = (Arc<str>, Variable)> {
        self.elf.syms.iter().enumerate().filter_map(|(number, symbol)| {
            let section = self.section_name(symbol.st_shndx);
            let is_variable = matches!(symbol.st_type(), sym::STT_OBJECT | STT_CUDA_OBJECT);
            let size = self.content(self.elf.section_headers.get(symbol.st_shndx)?).len() as u64;
            let in_bank = (section == ".nv.constant3" && symbol.st_value <= size)
                .then_some((Bank::Numbered(3), symbol.st_value as u32));
            if !is_variable || !section.starts_with(".nv.global") && in_bank.is_none() {
                return None;
            }
            let initial = self.data(symbol.st_shndx, symbol.st_value, symbol.st_size);
            Some((self.symbol_name(number).into(), Variable { size: symbol.st_size, initial, in_bank }))
        })
    }

    /// `size` bytes from `start` in a section, with the relocations that fall among them.
    fn data(&self, index: usize, start: u64, size: u64) -> Data {
        let range = start as usize..start.saturating_add(size) as usize;
        let bytes = self.content(&self.elf.section_headers[index]).get(range.clone()).unwrap_or_default();
        let relocations = self.relocations_of(index).filter_map(|relocation| {
            let offset = relocation.r_offset.checked_sub(start).filter(|&offset| offset < size)?;
            let name = self.symbol_name(relocation.r_sym);
            let addend =
                relocation.r_addend.or_else(|| u64_at(bytes, offset as usize).map(|word| word as i64));
            Some((offset as u32, (name.into(), addend.unwrap_or(0))))
        });
        Data { relocations: relocations.collect(), bytes: bytes.to_vec() }
    }

    fn relocations_of(&self, section: usize) -> impl Iterator<Item = Reloc> {
        let applies = move |table: usize| self.elf.section_headers[table].sh_info as usize == section;
        self.elf
            .shdr_relocs
            .iter()
            .filter(move |(table, _)| applies(*table))
            .flat_map(|(_, table)| table.iter())
    }

    /// The number, the rest of the name and the content of each.
    fn sections_named(&self, prefix: &str) -> impl Iterator<Item = (usize, &str, &'a [u8])> {
        let sections = self.elf.section_headers.iter().enumerate();
        sections.filter_map(move |(index, it)| {
            Some((index, self.section_name(index).strip_prefix(prefix)?, self.content(it)))
        })
    }

    fn symbol_name(&self, number: usize) -> &str {
        self.names.symbols.get(number).map_or("", |name| name)
    }

    fn section(&self, name: &str) -> Option<&SectionHeader> {
        self.elf.section_headers.get(self.names.sections.iter().position(|it| it == name)?)
    }

    fn section_name(&self, index: usize) -> &str {
        self.names.sections.get(index).map_or("", |name| name)
    }

    fn content(&self, section: &SectionHeader) -> &'a [u8] {
        let is_empty = section.sh_type == SHT_NOBITS
            || self.elf.shdr_strtab.get_at(section.sh_name) == Some(".nv.global");
        section.file_range().filter(|_| !is_empty).and_then(|range| self.bytes.get(range)).unwrap_or_default()
    }
}
