//! The records of a cubin's `.nv.info` sections.

use crate::input::bytes::u32_at;
use crate::ir::{Attributes, Parameter};

const FORMAT_SIZED: u8 = 4;
const MAX_THREADS: u8 = 0x05;
const REQNTID: u8 = 0x10;
pub const REGCOUNT: u8 = 0x2f;
const INDIRECT_BRANCH_TARGETS: u8 = 0x34;
const CTA_PER_CLUSTER: u8 = 0x3d;
const KPARAM_INFO: u8 = 0x17;
/// Used instead for parameter lists over 4 KiB.
const KPARAM_INFO_V2: u8 = 0x45;

pub struct Record<'a> {
    pub attribute: u8,
    pub value: u16,
    pub payload: &'a [u8],
}

pub fn records(mut section: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let (&[format, attribute, low, high], rest) = section.split_first_chunk()?;
        let payload;
        let value = u16::from_le_bytes([low, high]);
        (payload, section) = rest.split_at_checked(if format == FORMAT_SIZED { value.into() } else { 0 })?;
        Some(Record { attribute, value, payload })
    })
}

/// Reads a `.nv.info.<function>` section.
pub fn read_info(section: &[u8], attributes: &mut Attributes) {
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

/// The address of each indirect branch of a function, and its targets.
pub fn jump_tables(section: &[u8]) -> Vec<(u32, Vec<u32>)> {
    let mut tables = Vec::new();
    for record in records(section).filter(|record| record.attribute == INDIRECT_BRANCH_TARGETS) {
        let mut words = record.payload.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        while let (Some(address), Some(count)) = (words.next(), words.nth(1)) {
            tables.push((address, words.by_ref().take(count as usize).collect()));
        }
    }
    tables.sort();
    tables
}
