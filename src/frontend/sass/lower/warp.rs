//! Exchanges between lanes, and barriers.

use super::control::target;
use super::line::Line;
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::operand::Kind;
use crate::ir::{BarrierKind, BarrierReduction, Collective, Expr, Op, Prim, ShuffleMode, Sign, VoteMode};

fn collective(line: &mut Line, op: Collective) -> Option<()> {
    line.emit(Op::Collective { op, members: None })
}

pub fn vote(line: &mut Line) -> Option<()> {
    let mode = line.pick(&[("ALL", VoteMode::All), ("ANY", VoteMode::Any), ("EQ", VoteMode::Equal)])?;
    let ballot = if let Some(Kind::Register(_)) = line.peek() { line.output()? } else { None };
    let (verdict, predicate) = (line.predicate_output()?, line.predicate()?);
    collective(line, Collective::Vote { mode, predicate, ballot, verdict })
}

pub fn shuffle(line: &mut Line) -> Option<()> {
    use ShuffleMode::*;
    let mode = line.pick(&[("IDX", Index), ("UP", Up), ("DOWN", Down), ("BFLY", Butterfly)])?;
    let (in_range, output) = (line.predicate_output().flatten(), line.output()?);
    let (value, lane, clamp) = (line.word()?, line.word()?, line.word()?);
    collective(line, Collective::Shuffle { mode, value, lane, clamp, output, in_range })
}

pub fn match_values(line: &mut Line) -> Option<()> {
    let (verdict, output) = (line.predicate_output().flatten(), line.output()?);
    let value = line.words(if line.has("U64") { 2 } else { 1 })?;
    collective(line, Collective::Match { all: line.has("ALL"), value, output, verdict })
}

/// REDUX, whose plain form is an AND.
pub fn reduce(line: &mut Line) -> Option<()> {
    let sign = if line.has("S32") { Sign::Signed } else { Sign::Unsigned };
    let prims = [
        ("SUM", Prim::Add),
        ("MIN", Prim::Min(sign)),
        ("MAX", Prim::Max(sign)),
        ("OR", Prim::Or),
        ("XOR", Prim::Xor),
    ];
    let (prim, output, value) = (line.pick(&prims).unwrap_or(Prim::And), line.output()?, line.word()?);
    if line.has("F32") {
        return line.emit(Op::Opaque { outputs: output.into_iter().collect(), inputs: vec![value] });
    }
    collective(line, Collective::Reduce { prim, value, output })
}

pub fn elect(line: &mut Line) -> Option<()> {
    let (is_leader, leader) = (line.predicate_output()?, line.output()?);
    collective(line, Collective::Elect { is_leader, leader })
}

/// WARPSYNC.
pub fn warp_sync(line: &mut Line) -> Option<()> {
    let condition = line.predicate().unwrap_or(Expr::TRUE);
    let mask = if line.has("ALL") { Expr::Const(u32::MAX) } else { line.word()? };
    let collective = if line.has("COLLECTIVE") { Some(target(line)?) } else { None };
    line.emit_if(condition, Op::WarpSync { mask, collective })
}

/// BAR. On Fermi every form is a reduction that writes its own result.
pub fn barrier(line: &mut Line) -> Option<()> {
    use BarrierReduction::*;
    let reduction = line.pick(&[("POPC", Count), ("AND", All), ("OR", Any)]);
    let mut outputs = Vec::new();
    if reduction.is_some() && line.before(Generation::Maxwell) && matches!(line.peek()?, Kind::Register(_)) {
        outputs.extend(line.output()?);
        outputs.extend(line.predicate_output().flatten());
    }
    let mut id = line.word()?;
    let mut count =
        if matches!(line.peek(), None | Some(Kind::Predicate(_))) { None } else { Some(line.word()?) };
    // One register named twice packs both.
    if id.constant().is_none() && count.as_ref() == Some(&id) {
        (id, count) = (id.clone() & 0xf, Some(id.field(Sign::Unsigned, 16, 12)));
    }
    let is_plain = line.before(Generation::Kepler) && outputs.is_empty();
    let kind = match (reduction, line.predicate()) {
        _ if line.has("ARV") => BarrierKind::Arrive,
        (Some(reduction), Some(predicate)) if !is_plain => BarrierKind::Reduce(reduction, predicate),
        _ => BarrierKind::Sync,
    };
    line.emit(Op::Barrier { id, count: count.filter(|count| *count != Expr::ZERO), kind, aligned: true })?;
    if outputs.is_empty() { Some(()) } else { line.emit(Op::BarrierResult { outputs }) }
}

/// B2R.
pub fn barrier_result(line: &mut Line) -> Option<()> {
    let outputs = [line.output()?, line.predicate_output().flatten()].into_iter().flatten().collect();
    line.emit(if line.has("RESULT") {
        Op::BarrierResult { outputs }
    } else {
        Op::Opaque { outputs, inputs: Vec::new() }
    })
}
