//! Mbarriers, asynchronous copies, and the pools of registers and tensor memory.

use super::line::{Line, SCRATCH, register};
use super::memory::{access, width, word_count};
use crate::frontend::sass::operand::{Kind, Operand, following};
use crate::ir::{
    Access, Async, Coherence, Expr, MbarrierOp, Op, Payload, PoolOp, Scope, Sign, Signal, Space, Width, Work,
};

const BARRIER: Width = Width::Words(2);

fn own_barrier(line: &mut Line) -> Option<Access> {
    access(line, Space::Shared, BARRIER, Coherence::Strong(Scope::Block))
}

/// The register in the next operand's brackets and the one after it, which these instructions read together.
fn register_pair(line: &mut Line) -> Option<[Expr; 2]> {
    let Kind::Memory(text) = line.operand()?.kind else { return None };
    let (first, offset) = text.split_once('+').unwrap_or((text, ""));
    let Kind::Register(reg) = Operand::parse(first)?.kind else { return None };
    Some([register(reg) + line.sum(offset)?, register(following(reg, 1))])
}

fn in_cluster(low: Expr, width: Width) -> Access {
    Access {
        space: Space::Shared,
        low,
        high: None,
        offset: 0,
        width,
        coherence: Coherence::Strong(Scope::Cluster),
    }
}

fn in_global([low, high]: [Expr; 2]) -> Access {
    let (width, coherence) = (Width::Words(4), Coherence::Strong(Scope::Device));
    Access { space: Space::Global, low, high: Some(high), offset: 0, width, coherence }
}

fn signal(barrier: Expr, multicast: Option<Expr>) -> Signal {
    Signal { barrier: in_cluster(barrier, BARRIER), multicast, is_paired: false }
}

fn start(line: &mut Line, work: Work, signal: Option<Signal>) -> Option<()> {
    line.emit(Op::Async(Box::new(Async { work, signal })))
}

/// Ampere's `ATOMS.ARRIVE`.
pub fn arrive_in_place(line: &mut Line) -> Option<()> {
    let (token, access) = (line.outputs(2)?, own_barrier(line)?);
    let count = if line.remaining() > 0 { line.word()? } else { Expr::Const(1) };
    line.emit(Op::Mbarrier {
        access,
        op: MbarrierOp::Arrive { count, bytes: Expr::ZERO, drops: false, token },
    })
}

/// SYNCS.
pub fn mbarrier(line: &mut Line) -> Option<()> {
    let (access, op) = if line.has("EXCH") {
        line.output()?;
        (own_barrier(line)?, MbarrierOp::Init { state: line.words(2)? })
    } else if line.has("PHASECHK") {
        let (output, access) = (line.predicate_output()?, own_barrier(line)?);
        let phase = if line.remaining() > 0 { line.word()? } else { Expr::ZERO };
        (access, MbarrierOp::Test { phase, output })
    } else if line.has("ARRIVE") {
        arrival(line)?
    } else if line.has("CCTL") && line.has("IV") {
        (own_barrier(line)?, MbarrierOp::Invalidate)
    } else {
        return line.has("CCTL").then(|| line.finish_compute(true));
    };
    line.emit(Op::Mbarrier { access, op })
}

/// A modifier `AaTb` gives the arrivals and the bytes: a number, `R` for the operand, or `X` for its negation.
fn arrival(line: &mut Line) -> Option<(Access, MbarrierOp)> {
    let token = line.outputs(2)?;
    let scope = if line.has("RED") { Scope::Cluster } else { Scope::Block };
    let access = access(line, Space::Shared, BARRIER, Coherence::Strong(scope))?;
    let operand = if line.remaining() > 0 { line.word()? } else { Expr::ZERO };
    let amounts = line.modifiers.iter().find_map(|name| name.strip_prefix('A')?.split_once('T'));
    let amount = |code| match code {
        "R" => Some(operand.clone()),
        "X" => Some(Expr::ZERO - operand.clone()),
        number => number.parse().ok().map(Expr::Const),
    };
    let (count, bytes) = amounts.unwrap_or(("1", "R"));
    let op =
        MbarrierOp::Arrive { count: amount(count)?, bytes: amount(bytes)?, drops: line.has("OPTOUT"), token };
    Some((access, op))
}

/// ARRIVES.
pub fn arrive_after_copies(line: &mut Line) -> Option<()> {
    let signal = Signal { barrier: own_barrier(line)?, multicast: None, is_paired: false };
    start(line, Work::EarlierCopies { arrives: !line.has("TRANSCNT") }, Some(signal))
}

/// UBLKCP and UBLKRED. The last operand counts units of 16 bytes, below a multicast mask.
pub fn bulk_copy(line: &mut Line) -> Option<()> {
    let is_shared = || line.pick(&[("S", true), ("G", false)]);
    let (to_shared, from_shared) = (is_shared()?, is_shared()?);
    let (to, from, packed) = (register_pair(line)?, register_pair(line)?, line.word()?);
    let multicast = line.has("MULTICAST").then(|| packed.clone().field(Sign::Unsigned, 16, 16));
    let signal = to_shared.then(|| signal(to[1].clone(), multicast));
    let place = |is_shared, pair: [Expr; 2]| {
        if is_shared { in_cluster(pair[0].clone(), Width::Words(4)) } else { in_global(pair) }
    };
    let source =
        if line.name == "UBLKRED" { Payload::Unknown } else { Payload::Memory(place(from_shared, from)) };
    let bytes = packed.field(Sign::Unsigned, 0, 16).shift_left(4);
    start(line, Work::Copy { target: place(to_shared, to), source, bytes }, signal)
}

/// UTMALDG.
pub fn tensor_load(line: &mut Line) -> Option<()> {
    let ([target, barrier], _map) = (register_pair(line)?, line.operand()?);
    let multicast =
        if line.has("MULTICAST") { Some(line.word()?.field(Sign::Unsigned, 16, 16)) } else { None };
    let signal = Signal { is_paired: line.has("2CTA"), ..signal(barrier, multicast) };
    start(line, Work::TensorCopy { target: Some(in_cluster(target, Width::Words(4))) }, Some(signal))
}

/// UTMASTG and UTMAREDG.
pub fn tensor_store(line: &mut Line) -> Option<()> {
    start(line, Work::TensorCopy { target: None }, None)
}

/// STAS and REDAS.
pub fn store_async(line: &mut Line) -> Option<()> {
    let width = width(line);
    let ([target, barrier], words) = (register_pair(line)?, line.words(word_count(width))?);
    let work =
        Work::Store { target: in_cluster(target, width), words: (line.name == "STAS").then_some(words) };
    start(line, work, Some(signal(barrier, None)))
}

/// UMEMSETS, which counts units of 8 bytes.
pub fn clear_shared(line: &mut Line) -> Option<()> {
    let target = access(line, Space::Shared, Width::Words(2), Coherence::Plain)?;
    let source = if line.word()? == Expr::ZERO { Payload::Zeros } else { Payload::Unknown };
    let bytes = line.word()?.shift_left(3);
    start(line, Work::Copy { target, source, bytes }, None)
}

/// UTCBAR.
pub fn commit_products(line: &mut Line) -> Option<()> {
    let [barrier, _] = register_pair(line)?;
    let multicast =
        if line.has("MULTICAST") { Some(line.operand().and_then(|_| line.word())?) } else { None };
    start(line, Work::EarlierProducts, Some(signal(barrier, multicast)))
}

/// UGETNEXTWORKID.
pub fn cancel_cluster(line: &mut Line) -> Option<()> {
    let [answer, barrier] = register_pair(line)?;
    let signal = signal(barrier, line.has("BROADCAST").then_some(Expr::Const(u32::MAX)));
    start(line, Work::CancelCluster { answer: in_cluster(answer, Width::Words(4)) }, Some(signal))
}

/// WARPGROUP. Its waits are for products that need no other thread.
pub fn warpgroup(line: &mut Line) -> Option<()> {
    line.emit(if line.has("ARRIVE") { Op::WarpgroupSync } else { Op::Compute(Vec::new()) })
}

/// USETMAXREG.
pub fn set_registers(line: &mut Line) -> Option<()> {
    let (granted, count) = (line.predicate_output().flatten(), line.word()?);
    line.emit(Op::Pool(match line.has("DEALLOC") {
        true => PoolOp::ReturnRegisters { count },
        false => PoolOp::TakeRegisters { count, granted },
    }))
}

/// UTCATOMSWS, on the mask of the tensor memory that is taken.
pub fn tensor_memory(line: &mut Line) -> Option<()> {
    let (granted, first, operand) = (line.predicate_output().flatten(), line.output()?, line.word()?);
    line.emit(Op::Pool(match line.pick(&[("FIND_AND_SET", true), ("AND", false)])? {
        true => PoolOp::TakeColumns { units: operand, is_paired: line.has("2CTA"), granted, first },
        false => PoolOp::ReturnColumns { kept: operand },
    }))
}

/// Stores words that are not modelled, so that nothing reads what was there before.
pub fn store_unknown(line: &mut Line, access: Access) -> Option<()> {
    line.emit(Op::Opaque { outputs: vec![SCRATCH], inputs: line.inputs(0) })?;
    let words = vec![Expr::Reg(SCRATCH); word_count(access.width).into()];
    line.emit(Op::Store { access, words })
}

/// STSM: each of eight lanes for a matrix gives the address of a row.
pub fn store_matrix(line: &mut Line) -> Option<()> {
    let rows = 8 * line.pick(&[("2", 2), ("4", 4)]).unwrap_or(1);
    let has_row = Expr::Special(crate::ir::Special::LaneId).less(Sign::Unsigned, rows);
    let access = access(line, Space::Shared, Width::Words(4), Coherence::Plain)?;
    line.guard = line.guard.clone().both(has_row);
    store_unknown(line, access)
}

/// RPCMOV, by which the compiler borrows the two halves of a register that it otherwise leaves alone.
pub fn move_spare(line: &mut Line) -> Option<()> {
    let mut place = || match line.operand()?.kind {
        Kind::Name("RPC.LO") => Some(following(Some(SCRATCH), 4)),
        Kind::Name("RPC.HI") => Some(following(Some(SCRATCH), 5)),
        Kind::Register(reg) => Some(reg),
        _ => None,
    };
    match (place(), place()) {
        (Some(to), Some(from)) if line.has("32") => {
            line.set(to, register(from))?;
            line.finish_compute(true);
            Some(())
        }
        _ => super::opaque::writes(line, &[2]),
    }
}
