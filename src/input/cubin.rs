//! What a cubin's ELF structure says and its listing does not: target, parameters, variables, banks.

use std::sync::Arc;

use goblin::elf::section_header::SHT_NOBITS;
use goblin::elf::{Elf, SectionHeader, sym};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bytes::{u16_at, u32_at, u64_at};
use crate::frontend::sass;
use crate::ir::{
    Arch, Attributes, Bank, Data, FunctionKind, Module, Parameter, SharedVariable, Target, Variable,
};

const EM_CUDA: u16 = 190;
const OSABI_VERSION_8: u8 = 0x41;
const ACCELERATED: u32 = 0x800;
/// The same from version 8 on, until CUDA 13 moved it to [`COMPAT_ACCELERATED`].
const ACCELERATED_V8: u32 = 0x8;
const COMPAT_ACCELERATED: u8 = 0x09;
const STO_CUDA_ENTRY: u8 = 0x10;
/// The type of a variable in relocatable code.
const STT_CUDA_OBJECT: u8 = 13;

const FORMAT_SIZED: u8 = 4;
const MAX_THREADS: u8 = 0x05;
const REQNTID: u8 = 0x10;
const REGCOUNT: u8 = 0x2f;
const CTA_PER_CLUSTER: u8 = 0x3d;
const KPARAM_INFO: u8 = 0x17;
/// Used instead for parameter lists over 4 KiB.
const KPARAM_INFO_V2: u8 = 0x45;

pub fn is_cubin(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF") && u16_at(bytes, 18) == Some(EM_CUDA)
}

/// The code section of one function.
pub struct Code<'a> {
    pub name: &'a str,
    pub bytes: &'a [u8],
    /// What nvdisasm calls it, if it is a kernel.
    pub kernel_symbol: Option<usize>,
    /// Whether its listing follows from `bytes` alone.
    pub stands_alone: bool,
}

pub struct Cubin<'a> {
    bytes: &'a [u8],
    elf: Elf<'a>,
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Cubin<'a>, goblin::error::Error> {
        Ok(Cubin { bytes, elf: Elf::parse(bytes)? })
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

    /// Its kernels and device functions.
    pub fn functions(&self) -> Vec<Code<'a>> {
        let sections = &self.elf.section_headers;
        let kernels: FxHashMap<_, _> = self.kernels().collect();
        let has_lines = self.section(".debug_line").is_some();
        // The functions that have jump tables or relocations.
        let prefixes = [".nv.constant2.", ".rel.text.", ".rela.text."];
        let with_tables = sections.iter().filter(|section| section.sh_size > 0);
        let with_tables: FxHashSet<_> = with_tables
            .filter_map(|section| prefixes.iter().find_map(|prefix| self.name(section).strip_prefix(prefix)))
            .collect();
        let code = |section| {
            let name = self.name(section).strip_prefix(".text.")?;
            let stands_alone = !has_lines && !with_tables.contains(name);
            Some(Code {
                name,
                bytes: self.content(section),
                kernel_symbol: kernels.get(name).copied(),
                stands_alone,
            })
        };
        sections.iter().filter_map(code).collect()
    }

    /// Adds what the ELF knows to the module that was parsed from its listing.
    pub fn annotate(&self, module: &mut Module) {
        let kernels: FxHashMap<_, _> = self.kernels().collect();
        let mut attributes: FxHashMap<&str, Attributes> = Default::default();
        for (index, section) in self.elf.section_headers.iter().enumerate() {
            let name = self.name(section);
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
        let code: FxHashMap<_, _> = self.functions().into_iter().map(|it| (it.name, it.bytes)).collect();
        let all = self.section(".nv.info").map(|section| self.content(section)).unwrap_or_default();
        for Record { payload, .. } in records(all).filter(|record| record.attribute == REGCOUNT) {
            let symbol = u32_at(payload, 0).and_then(|number| self.elf.syms.get(number as usize));
            if let Some(function) = symbol.and_then(|symbol| self.elf.strtab.get_at(symbol.st_name)) {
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
            let is_kernel = kernels.contains_key(&*function.name);
            function.kind = if is_kernel { FunctionKind::Kernel } else { FunctionKind::Device };
            function.attributes = attributes.remove(&*function.name).unwrap_or_default();
            if is_kernel {
                function.attributes.parameters.get_or_insert_default();
                function.attributes.static_shared_bytes.get_or_insert(0);
                function.attributes.allocation_barrier = allocation_barrier;
            }
        }
        module.variables = self.variables().collect();
    }

    /// The name and symbol number of each kernel.
    fn kernels(&self) -> impl Iterator<Item = (&'a str, usize)> {
        let symbols = self.elf.syms.iter().enumerate();
        let entries =
            symbols.filter(|(_, symbol)| symbol.is_function() && symbol.st_other & STO_CUDA_ENTRY != 0);
        entries.filter_map(|(number, symbol)| Some((self.elf.strtab.get_at(symbol.st_name)?, number)))
    }

    /// Each with the function that it belongs to.
    fn shared_variables(&self) -> impl Iterator<Item = (&'a str, SharedVariable)> {
        self.elf.syms.iter().filter(|symbol| symbol.st_type() == sym::STT_OBJECT).filter_map(|symbol| {
            let function =
                self.name(self.elf.section_headers.get(symbol.st_shndx)?).strip_prefix(".nv.shared.")?;
            let addresses = symbol.st_value as u32..symbol.st_value.saturating_add(symbol.st_size) as u32;
            Some((
                function,
                SharedVariable { symbol: self.elf.strtab.get_at(symbol.st_name)?.into(), addresses },
            ))
        })
    }

    fn variables(&self) -> impl Iterator<Item = (Arc<str>, Variable)> {
        self.elf.syms.iter().filter_map(|symbol| {
            let section = self.elf.section_headers.get(symbol.st_shndx)?;
            let is_variable = matches!(symbol.st_type(), sym::STT_OBJECT | STT_CUDA_OBJECT);
            let in_bank = (self.name(section) == ".nv.constant3")
                .then_some((Bank::Numbered(3), symbol.st_value as u32));
            if !is_variable || !self.name(section).starts_with(".nv.global") && in_bank.is_none() {
                return None;
            }
            let initial = self.data(symbol.st_shndx, symbol.st_value, symbol.st_size);
            Some((
                self.elf.strtab.get_at(symbol.st_name)?.into(),
                Variable { size: symbol.st_size, initial, in_bank },
            ))
        })
    }

    /// `size` bytes from `start` in a section, with the relocations that fall among them.
    fn data(&self, index: usize, start: u64, size: u64) -> Data {
        let range = start as usize..start.saturating_add(size) as usize;
        let bytes = self.content(&self.elf.section_headers[index]).get(range.clone()).unwrap_or_default();
        let applies = |table: usize| self.elf.section_headers[table].sh_info as usize == index;
        let tables = self.elf.shdr_relocs.iter().filter(|(table, _)| applies(*table));
        let relocations = tables.flat_map(|(_, table)| table.iter()).filter_map(|relocation| {
            let offset = relocation.r_offset.checked_sub(start).filter(|&offset| offset < size)?;
            let name = self.elf.strtab.get_at(self.elf.syms.get(relocation.r_sym)?.st_name)?;
            let addend =
                relocation.r_addend.or_else(|| u64_at(bytes, offset as usize).map(|word| word as i64));
            Some((offset as u32, (name.into(), addend.unwrap_or(0))))
        });
        Data { relocations: relocations.collect(), bytes: bytes.to_vec() }
    }

    fn section(&self, name: &str) -> Option<&SectionHeader> {
        self.elf.section_headers.iter().find(|section| self.name(section) == name)
    }

    fn name(&self, section: &SectionHeader) -> &'a str {
        self.elf.shdr_strtab.get_at(section.sh_name).unwrap_or_default()
    }

    fn content(&self, section: &SectionHeader) -> &'a [u8] {
        let is_empty = section.sh_type == SHT_NOBITS || self.name(section) == ".nv.global";
        section.file_range().filter(|_| !is_empty).and_then(|range| self.bytes.get(range)).unwrap_or_default()
    }
}

struct Record<'a> {
    attribute: u8,
    value: u16,
    payload: &'a [u8],
}

fn records(mut section: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let (&[format, attribute, low, high], rest) = section.split_first_chunk()?;
        let payload;
        let value = u16::from_le_bytes([low, high]);
        (payload, section) = rest.split_at_checked(if format == FORMAT_SIZED { value.into() } else { 0 })?;
        Some(Record { attribute, value, payload })
    })
}

/// Reads a `.nv.info.<function>` section.
fn read_info(section: &[u8], attributes: &mut Attributes) {
    let mut parameters = Vec::new();
    for Record { attribute, payload, .. } in records(section) {
        let [Some(x), Some(y), Some(z)] = [0, 4, 8].map(|offset| u32_at(payload, offset)) else { continue };
        match attribute {
            MAX_THREADS => attributes.max_threads = Some(x.saturating_mul(y).saturating_mul(z)),
            REQNTID => attributes.block_shape = Some([x, y, z]),
            CTA_PER_CLUSTER => attributes.cluster_shape = Some([x, y, z]),
            KPARAM_INFO => parameters.push((y & 0xffff, Parameter { offset: y >> 16, size: z >> 18 })),
            KPARAM_INFO_V2 => parameters.push((y & 0xffff, Parameter { offset: y >> 16, size: z & 0xffff })),
            _ => {}
        }
    }
    parameters.sort_by_key(|(ordinal, _)| *ordinal);
    if !parameters.is_empty() {
        attributes.parameters = Some(parameters.into_iter().map(|(_, parameter)| parameter).collect());
    }
}
