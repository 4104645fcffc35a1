//! Moves between registers, constants, special registers and predicates.

use std::hash::BuildHasher;

use super::line::{Line, SCRATCH_UNIFORM};
use super::memory::width;
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::operand::Kind;
use crate::ir::{Axis, Expr, Half, Reg, Sign, Special, Width};

pub fn copy(line: &mut Line) -> Option<()> {
    let count = if line.has("64") { 2 } else { 1 };
    let (output, words) = (line.output()?, line.words(count)?);
    // A mask of bytes may follow, which is nearly always all four.
    if line.remaining() > 0 && line.immediate() != Some(0xf) {
        line.give_up();
    }
    line.set_words(output, words)
}

/// LDC, ULDC and LDCU.
pub fn load_constant(line: &mut Line) -> Option<()> {
    let (width, output) = (width(line), line.output()?);
    let (sign, bits) = match width {
        Width::Words(count) => {
            let words = line.words(count)?;
            return line.set_words(output, words);
        }
        Width::Byte(sign) => (sign, 8),
        Width::Short(sign) => (sign, 16),
    };
    let Kind::Constant(bank, offset) = line.operand()?.kind else { return None };
    let offset = line.sum(offset)?;
    // A known offset is read as part of its word, so that one parameter has one name.
    let (offset, start) =
        offset.constant().map_or((offset, 0), |known| ((known & !3).into(), 8 * (known & 3)));
    line.set(output, line.generation().constant(bank, offset).field(sign, start, bits))
}

/// R2UR, which may also tell each lane whether its value differs from the one taken.
pub fn to_uniform(line: &mut Line) -> Option<()> {
    line.ignore(&["BROADCAST"]);
    let (differs, output, value) = (line.predicate_output().flatten(), line.output()?, line.word()?);
    let Some(differs) = differs else { return line.set(output, value) };
    let output = output.unwrap_or(SCRATCH_UNIFORM);
    line.set(Some(output), value.clone())?;
    line.finish_compute(true);
    let earlier = if line.has("OR") { Expr::Reg(differs) } else { Expr::FALSE };
    line.set(Some(differs), value.equals(Expr::Reg(output)).negated().either(earlier))
}

fn special(name: &str) -> Expr {
    let lane_bit = || Expr::Const(1).shift_left(Expr::Special(Special::LaneId));
    let name = name.trim_start_matches("SR_");
    let (stem, axis) = match name.rsplit_once(['.', '_']) {
        Some((stem, "X")) => (stem, Some(Axis::X)),
        Some((stem, "Y")) => (stem, Some(Axis::Y)),
        Some((stem, "Z")) => (stem, Some(Axis::Z)),
        _ => (name, None),
    };
    Expr::Special(match (stem, axis) {
        ("TID", Some(axis)) => Special::ThreadId(axis),
        ("CTAID", Some(axis)) => Special::BlockId(axis),
        ("NTID", Some(axis)) => Special::BlockDim(axis),
        ("NCTAID", Some(axis)) => Special::GridDim(axis),
        ("LANEID", _) => Special::LaneId,
        ("VIRTID" | "VIRTUALID", _) => {
            return Expr::Special(Special::WarpId).shift_left(8) | Expr::Special(Special::LaneId);
        }
        ("EQMASK", _) => return lane_bit(),
        ("LTMASK", _) => return lane_bit() - 1,
        ("LEMASK", _) => return lane_bit().shift_left(1) - 1,
        ("GEMASK", _) => return Expr::ZERO - lane_bit(),
        ("GTMASK", _) => return Expr::ZERO - lane_bit().shift_left(1),
        ("CLOCKLO" | "GLOBALTIMERLO", _) => Special::Clock(Half::Low),
        ("CLOCKHI" | "GLOBALTIMERHI", _) => Special::Clock(Half::High),
        ("SWINLO", _) => Special::SharedWindow(Half::Low),
        ("SWINHI", _) => Special::SharedWindow(Half::High),
        ("LWINLO", _) => Special::LocalWindow(Half::Low),
        ("LWINHI", _) => Special::LocalWindow(Half::High),
        ("CGACTAID", _) => Special::ClusterRank,
        // Which of a launch's two cluster shapes this block has. The first is the one that is stated.
        ("CGASIZE", _) => return Expr::ZERO,
        // The bottom of the stack, which debug builds check against.
        ("LMEMHIOFF", _) => return Expr::ZERO,
        // The top bit keeps these keys apart from offsets in bank 0.
        _ => Special::Other(rustc_hash::FxBuildHasher.hash_one(name) as u32 | 1 << 31),
    })
}

/// S2R, and CS2R, which from Volta on reads 64 bits.
pub fn read_special(line: &mut Line) -> Option<()> {
    let is_wide = !line.has("32") && line.name.starts_with('C') && !line.before(Generation::Volta);
    let output = line.output()?;
    let low = match line.operand()?.kind {
        Kind::Name(name) => special(name),
        Kind::Register(None) => Expr::ZERO,
        _ => return None,
    };
    let is_clock = low == Expr::Special(Special::Clock(Half::Low));
    let high = if is_clock { Expr::Special(Special::Clock(Half::High)) } else { Expr::ZERO };
    line.set_words(output, [low].into_iter().chain(is_wide.then_some(high)))
}

/// LEPC: a return address.
pub fn program_counter(line: &mut Line) -> Option<()> {
    let output = line.output()?;
    let address = if line.remaining() > 0 { line.word()? } else { line.place().0.into() };
    line.set_words(output, [address, Expr::ZERO])
}

/// The predicates or flags that `PR`, `UPR` or `CC` packs, by bit.
fn packed(line: &mut Line) -> Option<Vec<Reg>> {
    use crate::ir::Flag::{Carry, Overflow, Sign, Zero};
    Some(match line.operand()?.kind {
        Kind::Name("PR") => (0..7).map(Reg::Predicate).collect(),
        Kind::Name("UPR") => (0..7).map(Reg::UniformPredicate).collect(),
        Kind::Name("CC") => [Zero, Sign, Carry, Overflow].map(Reg::Flag).into(),
        _ => return None,
    })
}

/// P2R.
pub fn pack_predicates(line: &mut Line) -> Option<()> {
    let start = line.pick(&[("B0", 0), ("B1", 8), ("B2", 16), ("B3", 24), ("H1", 16)]).unwrap_or(0);
    let (output, predicates) = (line.output()?, packed(line)?);
    let (base, mask) =
        if line.remaining() > 0 { (line.word()?, line.word()?) } else { (Expr::ZERO, 0xff.into()) };
    let chosen = predicates
        .into_iter()
        .zip(0..)
        .filter(|(_, bit)| mask.constant().is_none_or(|mask| mask >> bit & 1 != 0));
    let bits = chosen.fold(Expr::ZERO, |bits, (reg, bit)| bits | Expr::Reg(reg).shift_left(bit));
    let bits = if mask.constant().is_some() { bits } else { bits & mask.clone() };
    line.set(output, base & !mask.shift_left(start) | bits.shift_left(start))
}

/// R2P.
pub fn unpack_predicates(line: &mut Line) -> Option<()> {
    let (predicates, source) = (packed(line)?, line.operand()?);
    let bits = super::bits::part(line, source, Sign::Unsigned, 32)?;
    let mask = if line.remaining() > 0 { line.immediate()? } else { 0xff };
    let mut chosen = predicates.into_iter().zip(0..).filter(|(_, bit)| mask >> bit & 1 != 0);
    chosen.try_for_each(|(reg, bit)| line.set(Some(reg), bits.clone().field(Sign::Unsigned, bit, 1)))
}
