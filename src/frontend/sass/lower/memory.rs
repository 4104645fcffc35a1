//! Loads, stores, atomics and fences.

use super::add::add_pairs;
use super::line::{Line, SCRATCH, register};
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::operand::{self, Kind, Operand, following};
use crate::ir::{
    Access, AtomicOp, Coherence, Collective, Expr, Half, Op, Reg, Scope, Sign, Space, Special, Width,
};

pub fn width(line: &Line) -> Width {
    const WIDTHS: [(&str, Width); 11] = [
        ("U8", Width::Byte(Sign::Unsigned)),
        ("S8", Width::Byte(Sign::Signed)),
        ("U16", Width::Short(Sign::Unsigned)),
        ("S16", Width::Short(Sign::Signed)),
        ("32", Width::Words(1)),
        ("64", Width::Words(2)),
        ("U64", Width::Words(2)),
        ("S64", Width::Words(2)),
        ("F64", Width::Words(2)),
        ("128", Width::Words(4)),
        ("256", Width::Words(8)),
    ];
    let vector = || {
        line.take(|name| {
            Some(Width::Words(name.strip_prefix("F32X")?.parse().ok().filter(|count| *count <= 4)?))
        })
    };
    line.pick(&WIDTHS).or_else(vector).unwrap_or(Width::Words(1))
}

pub fn word_count(width: Width) -> u8 {
    width.bytes().div_ceil(4) as u8
}

fn scope(line: &Line) -> Option<Scope> {
    use Scope::*;
    line.pick(&[
        ("CTA", Block),
        ("SM", Block),
        ("VC", Device),
        ("GL", Device),
        ("GPU", Device),
        ("SYS", System),
    ])
}

fn coherence(line: &Line) -> Coherence {
    if line.has("STRONG") || line.has("MMIO") {
        Coherence::Strong(scope(line).unwrap_or(Scope::System))
    } else if line.has("CV") || line.has("WT") {
        Coherence::Strong(Scope::System)
    } else if line.has("CG") {
        Coherence::Strong(Scope::Device)
    } else if line.has("CONSTANT")
        || line.has("CI")
        || line.name == "LDU"
        || line.name == "LDG" && line.before(Generation::Maxwell)
    {
        Coherence::ReadOnly
    } else {
        Coherence::Plain
    }
}

fn space(name: &str) -> Space {
    match name {
        "LDG" | "STG" | "ATOMG" | "REDG" | "LDU" => Space::Global,
        "LDL" | "STL" => Space::Local,
        "LD" | "ST" | "ATOM" | "RED" | "QSPC" => Space::Generic,
        _ => Space::Shared,
    }
}

/// Reads the next operand as an address. Under `.E` its registers are pairs.
pub fn access(line: &mut Line, space: Space, width: Width, coherence: Coherence) -> Option<Access> {
    let Kind::Memory(text) = line.operand()?.kind else { return None };
    let is_wide = matches!(space, Space::Generic | Space::Global) && (line.has("E") || text.contains(".64"));
    let (mut sum, mut offset) = ([Expr::ZERO, Expr::ZERO], 0i32);
    for term in operand::split(text, *b"+ ") {
        let term = Operand::parse(term)?;
        let pair = match (term.kind, term.suffix) {
            (Kind::Integer(value), _) => {
                offset = offset.wrapping_add(value as i32);
                continue;
            }
            (Kind::Register(reg), "" | "64") if is_wide => [register(reg), register(following(reg, 1))],
            (_, suffix) => {
                let scale = suffix.strip_prefix('X').map_or(Some(1), |scale| scale.parse::<u32>().ok())?;
                [line.raw(term, 0)?.shift_left(scale.checked_ilog2()?), Expr::ZERO]
            }
        };
        sum = add_pairs(sum, pair);
    }
    let [low, high] = sum;
    Some(Access { space, low, high: is_wide.then_some(high), offset, width, coherence })
}

fn plain_access(line: &mut Line, width: Width) -> Option<Access> {
    access(line, space(line.name), width, coherence(line))
}

pub fn load(line: &mut Line) -> Option<()> {
    let (width, succeeded) = (width(line), line.predicate_output().flatten());
    let outputs = match width {
        // Two groups of four, the upper one first.
        Width::Words(8) => [line.outputs(4)?, line.outputs(4)?].into_iter().rev().flatten().collect(),
        _ => line.outputs(word_count(width))?,
    };
    let access = plain_access(line, width)?;
    line.emit(Op::Load { outputs, access })?;
    succeed(line, succeeded)
}

pub fn store(line: &mut Line) -> Option<()> {
    let width = width(line);
    let access = plain_access(line, width)?;
    let words = match width {
        Width::Words(8) => [line.words(4)?, line.words(4)?].concat(),
        _ => line.words(word_count(width))?,
    };
    line.emit(Op::Store { access, words })
}

fn succeed(line: &mut Line, output: Option<Reg>) -> Option<()> {
    output.map_or(Some(()), |reg| line.emit(Op::Compute(vec![(reg, Expr::TRUE)])))
}

/// LDSLK: with `unlock_shared`, the loop from which Fermi and Kepler build shared atomics. The
/// lock is held over straight-line code only, so it is modelled as contended within a warp alone.
pub fn lock_shared(line: &mut Line) -> Option<()> {
    let (width, locked) = (width(line), line.predicate_output()?);
    let outputs = line.outputs(word_count(width))?;
    let access = access(line, Space::Shared, width, Coherence::Strong(Scope::Block))?;
    // One lane of those that want a word gets it: the lowest.
    let same_word = Collective::Match {
        all: false,
        value: vec![access.low.clone()],
        output: Some(SCRATCH),
        verdict: None,
    };
    line.emit(Op::Collective { op: same_word, members: None })?;
    line.emit(Op::Load { outputs, access })?;
    let lower_lanes = Expr::Const(1).shift_left(Expr::Special(Special::LaneId)) - 1;
    line.set(locked, (Expr::Reg(SCRATCH) & lower_lanes).equals(0))?;
    line.finish_compute(true);
    Some(())
}

/// STSUL and STSCUL.
pub fn unlock_shared(line: &mut Line) -> Option<()> {
    let (width, stored) = (width(line), line.predicate_output().flatten());
    let access = access(line, Space::Shared, width, Coherence::Strong(Scope::Block))?;
    let words = line.words(word_count(width))?;
    line.emit(Op::Store { access, words })?;
    succeed(line, stored)
}

fn atomic_op(line: &Line) -> Option<AtomicOp> {
    use AtomicOp::*;
    let sign = if line.has("S32") || line.has("S64") { Sign::Signed } else { Sign::Unsigned };
    let is_float =
        |name: &&str| name.starts_with("BF16") || name.starts_with('F') && name.contains(char::is_numeric);
    let op = line.pick(&[
        ("ADD", Add),
        ("MIN", Min(sign)),
        ("MAX", Max(sign)),
        ("INC", Increment),
        ("DEC", Decrement),
        ("AND", And),
        ("OR", Or),
        ("XOR", Xor),
        ("EXCH", Exchange),
        ("CAS", CompareSwap),
        ("CAST", CompareStore),
    ])?;
    Some(match line.modifiers.iter().copied().find(is_float) {
        None => op,
        Some("F32" | "F64") if op == Add => FloatAdd,
        Some(_) => OtherFloat,
    })
}

/// ATOM, ATOMG, ATOMS, RED and REDG.
pub fn atomic(line: &mut Line) -> Option<()> {
    if line.has("ARRIVE") {
        return super::pipeline::arrive_in_place(line);
    }
    let (op, width) = (atomic_op(line)?, width(line));
    let count = word_count(width);
    let predicate = line.predicate_output().flatten();
    let mut outputs = match line.peek()? {
        Kind::Memory(_) => Vec::new(),
        _ => line.outputs(if op == AtomicOp::CompareStore { 1 } else { count })?,
    };
    let space = space(line.name);
    let scope = scope(line).unwrap_or(if space == Space::Shared { Scope::Block } else { Scope::Device });
    let access = access(line, space, width, Coherence::Strong(scope))?;
    if line.has("POPC") {
        return line.emit(Op::Atomic {
            op: AtomicOp::Add,
            outputs,
            access,
            operand: vec![1.into()],
            compare: Vec::new(),
        });
    }
    let compares = matches!(op, AtomicOp::CompareSwap | AtomicOp::CompareStore);
    let compare = if compares { line.words(count)? } else { Vec::new() };
    let operand = line.words(count)?;
    if op == AtomicOp::CompareStore && outputs.iter().all(Option::is_none) {
        outputs = vec![predicate];
        return line.emit(Op::Atomic { op, outputs, access, operand, compare });
    }
    // A generic float add reports that it could not be done outside global memory; here it can.
    line.emit(Op::Atomic { op, outputs, access, operand, compare })?;
    succeed(line, predicate)
}

/// LDGSTS: an asynchronous copy to shared memory, done at once. A false predicate fills with zeros.
pub fn copy_to_shared(line: &mut Line) -> Option<()> {
    let width = width(line);
    let target = access(line, Space::Shared, width, Coherence::Plain)?;
    let coherence = if line.has("BYPASS") { Coherence::Strong(Scope::Device) } else { Coherence::Plain };
    let source = access(line, Space::Global, width, coherence)?;
    if line.has("ZFILL") {
        return super::pipeline::store_unknown(line, target);
    }
    let reads = line.predicate().unwrap_or(Expr::TRUE);
    let outputs: Vec<_> = (0..word_count(width)).map(|step| following(Some(SCRATCH), step)).collect();
    let words = outputs.iter().map(|&reg| Expr::select(reads.clone(), register(reg), Expr::ZERO)).collect();
    line.emit_if(reads, Op::Load { outputs, access: source })?;
    line.emit(Op::Store { access: target, words })
}

/// QSPC: whether a generic address is in the named space.
pub fn query_space(line: &mut Line) -> Option<()> {
    let (verdict, output) = (line.predicate_output().flatten(), line.output()?);
    let high = access(line, Space::Generic, Width::Words(1), Coherence::Plain)?.high?;
    let [shared, local] = [Special::SharedWindow, Special::LocalWindow]
        .map(|window| high.clone().equals(Expr::Special(window(Half::High))));
    let inside = match line.pick(&[
        ("S", Space::Shared),
        ("D", Space::Shared),
        ("L", Space::Local),
        ("G", Space::Global),
    ])? {
        Space::Shared => shared,
        Space::Local => local,
        _ => shared.either(local).negated(),
    };
    line.set(output, inside.clone())?;
    line.set(verdict, inside)
}

/// MEMBAR. Before Maxwell, a fence wider than the block drops L1 without saying so.
pub fn fence(line: &mut Line) -> Option<()> {
    let scope = scope(line)?;
    let invalidates_cache = line.modifiers.iter().any(|name| name.starts_with("IVALL"))
        || line.before(Generation::Maxwell) && scope > Scope::Block;
    line.emit(Op::Fence { scope, invalidates_cache })
}

/// CCTL: invalidations of data matter; those of constants and code, prefetches and write-backs do not.
pub fn cache_control(line: &mut Line) -> Option<()> {
    let invalidates =
        line.modifiers.iter().any(|name| name.starts_with("IV")) && !line.has("C") && !line.has("I");
    line.emit(if invalidates { Op::InvalidateCache } else { Op::Compute(Vec::new()) })
}
