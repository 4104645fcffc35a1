//! Instructions whose results are not modelled: only which registers they write.

use super::line::Line;
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::operand::{Kind, following};
use crate::ir::{Op, Reg};

/// The predicates before and just after the first register operands, and `counts` words of each.
fn outputs(line: &Line, counts: &[u8]) -> (Vec<Reg>, usize) {
    let (mut outputs, mut counts, mut read) = (Vec::new(), counts.iter(), 0);
    for operand in &line.operands {
        match (operand.kind, counts.as_slice().first()) {
            (Kind::Predicate(reg), _) if !operand.inverted => outputs.extend(reg),
            (Kind::Register(first), Some(&count)) => {
                outputs.extend((0..count).filter_map(|step| following(first, step)));
                counts.next();
            }
            _ => break,
        }
        read += 1;
    }
    (outputs, read)
}

/// An instruction that writes `counts` words to each of its first register operands.
pub fn writes(line: &mut Line, counts: &[u8]) -> Option<()> {
    let (outputs, read) = outputs(line, counts);
    line.emit(Op::Opaque { outputs, inputs: line.inputs(read) })
}

pub fn unknown(line: &Line) -> Op {
    let count = if line.has("128") {
        4
    } else if line.has("64") || line.has("WIDE") {
        2
    } else {
        1
    };
    Op::Unknown { mnemonic: line.name.into(), outputs: outputs(line, &[count]).0 }
}

/// Texture fetches: a word for each channel in the mask, from Volta on in two pairs.
pub fn texture(line: &mut Line) -> Option<()> {
    let channels = match line.operands.last()?.kind {
        Kind::Integer(mask) => (mask & 0xf).count_ones() as u8,
        Kind::Name(letters) if letters.bytes().all(|letter| b"RGBA".contains(&letter)) => {
            letters.len().min(4) as u8
        }
        _ => 4,
    };
    if line.before(Generation::Volta) && !line.name.ends_with('S') {
        writes(line, &[channels])
    } else {
        writes(line, &[channels.saturating_sub(2), channels.min(2)])
    }
}

/// Surface loads and atomics, and loads that reduce over several cards.
pub fn surface(line: &mut Line) -> Option<()> {
    let count = if line.has("P") { 4 } else { super::memory::width(line).bytes().div_ceil(4) as u8 };
    writes(line, &[count])
}

/// Matrix products, whose shape and type give each lane's share of the result.
pub fn matrix_product(line: &mut Line) -> Option<()> {
    let shape = line.modifiers.iter().find(|name| name.starts_with(|first: char| first.is_ascii_digit()))?;
    let elements = match shape.split('X').nth(1) {
        _ if line.name.ends_with("GMMA") => shape.split('X').nth(1)?.parse::<u16>().ok()? / 2,
        _ if shape.starts_with("16") => 4,
        _ => 2,
    };
    let is_narrow = line.modifiers.iter().find(|name| matches!(**name, "F16" | "F32")) == Some(&"F16");
    let is_step = line.modifiers.iter().any(|name| name.starts_with("STEP"));
    let words = match line.name {
        "DMMA" => elements * 2,
        _ if is_narrow && !is_step => elements / 2,
        _ => elements,
    };
    writes(line, &[words.try_into().ok()?])
}

/// LDSM and LDTM: as many words as the modifiers count.
pub fn load_matrix(line: &mut Line) -> Option<()> {
    let count = line.modifiers.last().and_then(|last| last.trim_start_matches('X').parse::<u8>().ok());
    writes(line, &[count.filter(|&count| count <= 4 || line.name == "LDTM").unwrap_or(1)])
}
