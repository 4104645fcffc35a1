//! Unique names for symbols and sections. Each object of a linked image brings local ones of its own,
//! such as `$str` and the helpers for division.

use std::borrow::Cow;

use goblin::elf::{Elf, SectionHeader};
use rustc_hash::{FxHashMap, FxHashSet};

/// By number.
pub struct Names<'a> {
    pub symbols: Vec<Cow<'a, str>>,
    pub sections: Vec<Cow<'a, str>>,
}

impl<'a> Names<'a> {
    /// Repeats are numbered as nvdisasm does it, so that its functions fit among the decoded ones.
    pub fn of(elf: &Elf<'a>) -> Names<'a> {
        let section_name =
            |section: &SectionHeader| elf.shdr_strtab.get_at(section.sh_name).unwrap_or_default();
        let (mut seen, mut repeats, mut by_code) = (FxHashSet::default(), 0, FxHashMap::default());
        let mut symbols = Vec::new();
        for symbol in &elf.syms {
            let name = elf.strtab.get_at(symbol.st_name).unwrap_or_default();
            if name.is_empty() || seen.insert(name) {
                symbols.push(name.into());
                continue;
            }
            let section = elf.section_headers.get(symbol.st_shndx).map(section_name);
            if section.and_then(|it| it.strip_prefix(".text.")) == Some(name) {
                by_code.insert(symbol.st_shndx, (name, repeats));
            }
            symbols.push(format!("{name}__{repeats}").into());
            repeats += 1;
        }
        let mut code = FxHashSet::default();
        // A function's other sections end in its name too, and link to its code.
        let unique = |(index, section): (usize, &SectionHeader)| {
            let name = section_name(section);
            let owner = by_code.get(&index).or_else(|| by_code.get(&(section.sh_info as usize)));
            match owner.filter(|(function, _)| name.ends_with(function)) {
                Some((_, number)) => format!("{name}__{number}").into(),
                // Only in a damaged file does code have another function's name, and not its symbol's.
                None if name.starts_with(".text.") && !code.insert(name) => format!("{name}__{index}").into(),
                None => name.into(),
            }
        };
        Names { symbols, sections: elf.section_headers.iter().enumerate().map(unique).collect() }
    }
}
