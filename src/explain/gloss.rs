//! What an instruction does, in plain words.

use super::graph::Row;
use crate::input::demangle;
use crate::ir::{
    Access, AtomicOp, Axis, Bank, BarrierKind, BranchWhen, Callee, Coherence, Collective, Expr, Function,
    InstrIndex, MbarrierOp, Op, Output, Prim, Reg, Scope, Space, Special, Token, VoteMode,
};

/// A longer formula explains nothing.
const MAX_FORMULA: usize = 44;

pub fn gloss(row: Row) -> String {
    let main = row.main();
    let action = match row.parts {
        // What comes before the last part of a plain line are its helpers, such as a carry.
        [.., last] if matches!(main.op, Op::Compute(_)) => action(&last.op, row.function),
        _ if row.begins_barrier() => "the barrier begins: wait for the rest of the warp".to_owned(),
        _ => action(&main.op, row.function),
    };
    match &main.guard {
        None => action,
        Some(Expr::Const(0)) => "do nothing".to_owned(),
        Some(guard) => format!("{}: {action}", condition(guard)),
    }
}

fn condition(guard: &Expr) -> String {
    match (guard, negation_of(guard)) {
        (Expr::Reg(reg), _) => format!("if {} is true", name(*reg)),
        (_, Some(Expr::Reg(reg))) => format!("if {} is false", name(*reg)),
        _ => format!("if {}", operand(guard)),
    }
}

fn action(op: &Op, function: &Function) -> String {
    let at = |index: &InstrIndex| {
        function
            .instructions
            .get(index.0 as usize)
            .map_or("the end".to_owned(), |it| format!("{:04x}", it.address))
    };
    match op {
        Op::Compute(assignments) => computation(assignments),
        Op::Opaque { .. } => "work that has no part in synchronisation".to_owned(),
        Op::Unknown { .. } => "an instruction that warplock does not understand".to_owned(),
        Op::Load { outputs, access } => format!("read {}{}{}", word(access), into(outputs), caching(access)),
        Op::Store { access, words } => format!("write {} to {}", value(words), word(access)),
        Op::Atomic { op, outputs, access, operand, compare } => {
            let old = outputs.iter().flatten().next().filter(|_| *op != AtomicOp::CompareStore);
            let old = old.map_or(String::new(), |reg| format!("; {} gets what it was", name(*reg)));
            format!("atomically {}{old}", update(*op, &word(access), &value(operand), &value(compare)))
        }
        Op::Fence { scope, .. } => {
            format!("fence: keep accesses in order for {}", viewers(*scope))
        }
        Op::InvalidateCache => "drop the L1 cache, for fresh reads".to_owned(),
        Op::Mbarrier { op: MbarrierOp::Init { .. }, .. } => "set up an mbarrier".to_owned(),
        Op::Mbarrier { op: MbarrierOp::Arrive { count, bytes, .. }, .. } => {
            match (count.constant(), bytes.constant()) {
                (_, Some(0)) => "arrive at an mbarrier".to_owned(),
                (Some(0), _) => "tell an mbarrier how many bytes to wait for".to_owned(),
                _ => "arrive at an mbarrier, and tell it how many bytes to wait for".to_owned(),
            }
        }
        Op::Mbarrier { op: MbarrierOp::Test { .. }, .. } => {
            "ask whether an mbarrier's phase is over".to_owned()
        }
        Op::Mbarrier { op: MbarrierOp::Invalidate, .. } => "retire an mbarrier".to_owned(),
        Op::Async(started) if started.signal.is_some() => {
            "start work that signals an mbarrier when done".to_owned()
        }
        Op::Async(_) => "start a bulk copy".to_owned(),
        Op::WarpgroupSync => "meet the other warps of the warpgroup".to_owned(),
        Op::Pool(_) => "take or return registers or tensor memory".to_owned(),
        Op::Collective { op, .. } => exchange(op).to_owned(),
        Op::WarpSync { mask: Expr::Const(u32::MAX), .. } => "wait for every live lane of the warp".to_owned(),
        Op::WarpSync { mask, .. } => format!("wait for the lanes in the mask {}", operand(mask)),
        Op::EndCollective => "end an exchange between lanes".to_owned(),
        Op::Barrier { id, kind: BarrierKind::Arrive, .. } => {
            format!("arrive at barrier {} and go on", operand(id))
        }
        Op::Barrier { id, count, .. } => match count.as_ref().filter(|count| count.constant() != Some(0)) {
            Some(count) => format!("wait at barrier {} for {} threads", operand(id), operand(count)),
            None => format!("wait at barrier {} for the whole block", operand(id)),
        },
        Op::BarrierResult { .. } => "fetch the result of the barrier's vote".to_owned(),
        Op::ClusterBarrier { waits: true } => "wait for the whole cluster".to_owned(),
        Op::ClusterBarrier { waits: false } => "arrive at the cluster's barrier and go on".to_owned(),
        Op::Branch { target, when } => match when {
            BranchWhen::Always => format!("jump to {}", at(target)),
            BranchWhen::Diverged(_) => format!("jump to {} if the lanes are split", at(target)),
            BranchWhen::Converged(_) => format!("jump to {} if the lanes are together", at(target)),
            BranchWhen::Unanimous => format!("jump to {} if all running lanes agree", at(target)),
        },
        Op::IndirectBranch { .. } => "jump to an address from a table".to_owned(),
        Op::Call(Callee::Local(target)) => format!("call the function at {}", at(target)),
        Op::Call(Callee::Named(name)) => format!("call {}", demangle(name)),
        Op::Call(_) => "call a function".to_owned(),
        Op::Return { .. } => "return to the caller".to_owned(),
        Op::Exit => "end the thread".to_owned(),
        Op::Trap => "stop the kernel with an error".to_owned(),
        Op::PushToken { kind, resume } => {
            format!("push a token: lanes that {} will meet at {}", token_verb(*kind), at(resume))
        }
        Op::PopToken(kind) => {
            format!("wait until the other lanes {} too", token_end(*kind))
        }
        Op::ConvergenceSetup(barrier) => format!("note in B{}: these lanes will meet again", barrier.0),
        Op::ConvergenceWait(barrier) => {
            format!("wait for the lanes of B{}, unless they gave way", barrier.0)
        }
        Op::ConvergenceLeave(barrier) => {
            format!("leave B{}, so that it does not wait for this lane", barrier.0)
        }
        Op::ConvergenceSave { barrier, output: None, .. } => format!("clear B{}", barrier.0),
        Op::ConvergenceSave { barrier, .. } => format!("save B{} in a register", barrier.0),
        Op::ConvergenceRestore { barrier, .. } => format!("restore B{} from a register", barrier.0),
        Op::Yield => "give way to other lanes of the warp".to_owned(),
        Op::Sleep => "sleep, and so give way to other lanes".to_owned(),
    }
}

fn token_verb(kind: Token) -> &'static str {
    match kind {
        Token::Sync => "split",
        Token::Break => "break out",
        Token::Continue => "finish a pass",
        Token::Return => "return",
    }
}

fn token_end(kind: Token) -> &'static str {
    if kind == Token::Sync { "get here" } else { token_verb(kind) }
}

fn viewers(scope: Scope) -> &'static str {
    match scope {
        Scope::Block => "the block",
        Scope::Cluster => "the cluster",
        Scope::Device => "the whole GPU",
        Scope::System => "the GPU and the host",
    }
}

fn exchange(op: &Collective) -> &'static str {
    match op {
        Collective::Vote { predicate: Expr::Const(1), .. } => "find out which lanes are running",
        Collective::Vote { mode: VoteMode::All, .. } => "vote: is it true in all running lanes?",
        Collective::Vote { mode: VoteMode::Any, .. } => "vote: in which running lanes is it true, if any?",
        Collective::Vote { mode: VoteMode::Equal, .. } => "vote: do all running lanes agree?",
        Collective::Shuffle { .. } => "copy a value from another lane",
        Collective::Match { .. } => "find the lanes that have the same value",
        Collective::Reduce { .. } => "combine a value over the lanes",
        Collective::Elect { .. } => "pick one of the running lanes",
    }
}

fn update(op: AtomicOp, word: &str, operand: &str, compare: &str) -> String {
    match op {
        AtomicOp::CompareSwap | AtomicOp::CompareStore => {
            format!("set {word} to {operand} if it is {compare}")
        }
        AtomicOp::Exchange => format!("set {word} to {operand}"),
        AtomicOp::Add | AtomicOp::FloatAdd => format!("add {operand} to {word}"),
        AtomicOp::Increment => format!("count {word} up"),
        AtomicOp::Decrement => format!("count {word} down"),
        AtomicOp::Min(_) => format!("lower {word} to at most {operand}"),
        AtomicOp::Max(_) => format!("raise {word} to at least {operand}"),
        AtomicOp::And => format!("keep only the bits of {operand} in {word}"),
        AtomicOp::Or => format!("set the bits of {operand} in {word}"),
        AtomicOp::Xor => format!("flip the bits of {operand} in {word}"),
        AtomicOp::OtherFloat => format!("update {word}"),
    }
}

fn word(access: &Access) -> String {
    let address = operand(&Expr::binary(Prim::Add, access.low.clone(), Expr::Const(access.offset as u32)));
    match access.space {
        Space::Shared => format!("the shared word at {address}"),
        Space::Local => format!("the thread's own word at {address}"),
        Space::Global | Space::Generic => format!("the word at {address}"),
    }
}

fn caching(access: &Access) -> &'static str {
    match (access.coherence, access.space) {
        (Coherence::ReadOnly, _) => ", through the read-only cache",
        (Coherence::Strong(scope), Space::Global | Space::Generic) if scope > Scope::Block => {
            ", past the L1 cache"
        }
        (Coherence::Plain, Space::Global) => "; the L1 cache may answer",
        _ => "",
    }
}

fn into(outputs: &[Output]) -> String {
    outputs.iter().flatten().next().map_or(String::new(), |reg| format!(" into {}", name(*reg)))
}

/// A value of several words goes by its first.
fn value(words: &[Expr]) -> String {
    words.first().map_or(String::new(), operand)
}

fn operand(expr: &Expr) -> String {
    formula(expr).filter(|text| text.len() <= MAX_FORMULA).unwrap_or_else(|| "a computed value".to_owned())
}

fn computation(assignments: &[(Reg, Expr)]) -> String {
    let is_side_effect = |reg: &Reg| match reg {
        Reg::Flag(_) => 2,
        Reg::Predicate(_) | Reg::UniformPredicate(_) => 1,
        _ => 0,
    };
    let Some((reg, expr)) = assignments.iter().min_by_key(|(reg, _)| is_side_effect(reg)) else {
        return "no effect on registers or memory".to_owned();
    };
    let results =
        assignments.iter().map(|it| it.0).filter(|other| is_side_effect(other) == is_side_effect(reg));
    let targets = results.map(name).collect::<Vec<_>>();
    let (target, all) = (&targets[0], targets.join(" and "));
    match (formula(expr).filter(|text| text.len() <= MAX_FORMULA), expr) {
        (Some(text), Expr::Const(_)) if is_side_effect(reg) > 0 => {
            format!("set {target} to {}", text != "0")
        }
        (Some(text), Expr::Apply(..)) if is_side_effect(reg) > 0 => format!("set {target} to whether {text}"),
        (Some(text), Expr::Bank(..) | Expr::Special(_)) => format!("set {all} to {text}"),
        (Some(text), _) if targets.len() == 1 => format!("set {target} to {text}"),
        _ => {
            let mut inputs = Vec::new();
            assignments.iter().for_each(|(_, expr)| leaves(expr, &mut inputs));
            let from = if inputs.is_empty() { "constants".to_owned() } else { inputs.join(", ") };
            format!("compute {all} from {from}")
        }
    }
}

fn leaves(expr: &Expr, found: &mut Vec<String>) {
    match expr {
        Expr::Apply(_, arguments) => arguments.iter().for_each(|argument| leaves(argument, found)),
        Expr::Const(_) => {}
        leaf => found.extend(formula(leaf).filter(|text| !found.contains(text))),
    }
}

/// What `expr` is the opposite of, if it negates a predicate.
fn negation_of(expr: &Expr) -> Option<&Expr> {
    let Expr::Apply(Prim::Xor, arguments) = expr else { return None };
    match &arguments[..] {
        [inner, Expr::Const(1)] if is_predicate(inner) => Some(inner),
        _ => None,
    }
}

fn is_predicate(expr: &Expr) -> bool {
    match expr {
        Expr::Reg(reg) => !matches!(reg, Reg::General(_) | Reg::Uniform(_)),
        Expr::Apply(Prim::And | Prim::Or, arguments) => arguments.iter().all(is_predicate),
        Expr::Apply(prim, _) => prim.is_comparison() || negation_of(expr).is_some(),
        _ => false,
    }
}

/// `None` where C has no short way to say it.
fn formula(expr: &Expr) -> Option<String> {
    let inner = |expr: &Expr| {
        formula(expr).map(|text| if matches!(expr, Expr::Apply(..)) { format!("({text})") } else { text })
    };
    let infix = |sign: &str, arguments: &[Expr]| match arguments {
        [a, b] => Some(format!("{} {sign} {}", inner(a)?, inner(b)?)),
        _ => None,
    };
    match (expr, negation_of(expr)) {
        (_, Some(Expr::Apply(Prim::Eq, arguments))) => infix("≠", arguments),
        (_, Some(Expr::Apply(Prim::Less(_), arguments))) => infix("≥", arguments),
        (_, Some(negated)) => Some(format!("not {}", inner(negated)?)),
        (Expr::Const(word), _) if (*word as i32).unsigned_abs() < 1 << 20 => Some((*word as i32).to_string()),
        (Expr::Const(word), _) => Some(format!("{word:#x}")),
        (Expr::Reg(reg), _) => Some(name(*reg)),
        (Expr::Special(special), _) => Some(supplied(*special)),
        (Expr::Bank(Bank::Parameters, offset), _) => Some(format!("the argument at byte {}", inner(offset)?)),
        (Expr::Bank(..), _) => Some("a word of constant memory".to_owned()),
        (Expr::Symbol(symbol, _), _) => Some(format!("the address of {}", demangle(symbol))),
        (Expr::Apply(prim, arguments), _) => match (prim, &arguments[..]) {
            (Prim::Add, [a, Expr::Const(word)]) if (-(1 << 20)..0).contains(&(*word as i32)) => {
                Some(format!("{} - {}", inner(a)?, word.wrapping_neg()))
            }
            (Prim::Add, _) => infix("+", arguments),
            (Prim::Sub, _) => infix("-", arguments),
            (Prim::Mul, _) => infix("×", arguments),
            (Prim::And, _) => infix(if is_predicate(expr) { "and" } else { "&" }, arguments),
            (Prim::Or, _) => infix(if is_predicate(expr) { "or" } else { "|" }, arguments),
            (Prim::Xor, [a, Expr::Const(u32::MAX)]) => Some(format!("~{}", inner(a)?)),
            (Prim::Xor, _) => infix("^", arguments),
            (Prim::Shl, _) => infix("<<", arguments),
            (Prim::Shr(_), _) => infix(">>", arguments),
            (Prim::Eq, _) => infix("=", arguments),
            (Prim::Less(_), _) => infix("<", arguments),
            (Prim::Select, [test, a, b]) if !is_predicate(a) && !is_predicate(b) => {
                Some(format!("{} if {}, else {}", inner(a)?, formula(test)?, inner(b)?))
            }
            _ => None,
        },
    }
}

fn supplied(special: Special) -> String {
    let along = |name: &str, axis: Axis| format!("{name}.{}", ["x", "y", "z"][axis as usize]);
    match special {
        Special::ThreadId(axis) => along("threadIdx", axis),
        Special::BlockId(axis) => along("blockIdx", axis),
        Special::BlockDim(axis) => along("blockDim", axis),
        Special::GridDim(axis) => along("gridDim", axis),
        Special::LaneId => "the lane's number".to_owned(),
        Special::WarpId => "the warp's number".to_owned(),
        Special::Clock(_) => "the clock".to_owned(),
        Special::StackTop => "the top of the thread's stack".to_owned(),
        _ => "a value from the driver".to_owned(),
    }
}

fn name(reg: Reg) -> String {
    match reg {
        Reg::General(number) => format!("R{number}"),
        Reg::Predicate(number) => format!("P{number}"),
        Reg::Uniform(number) => format!("UR{number}"),
        Reg::UniformPredicate(number) => format!("UP{number}"),
        Reg::Flag(flag) => format!("the {flag:?} flag").to_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_told_by_what_it_does() {
        for (line, expected) in [
            ("ISETP.GE.AND P0, PT, R2, 0x20, PT", "set P0 to whether R2 ≥ 32"),
            ("IADD3 R2, R2, -0x1, RZ", "set R2 to R2 - 1"),
            ("HFMA2.MMA R5, -RZ, RZ, 0, 5.9604644775390625e-08", "set R5 to 1"),
            ("S2R R0, SR_TID.Y", "set R0 to threadIdx.y"),
            ("FFMA R0, R1, R2, R1", "compute R0 from R1, R2"),
            ("@!P1 STS [R3+0x4], RZ", "if P1 is false: write 0 to the shared word at R3 + 4"),
            ("LDG.E.CONSTANT R0, [R2.64]", "read the word at R2 into R0, through the read-only cache"),
            ("BAR.SYNC 0x1, 0x40", "wait at barrier 1 for 64 threads"),
        ] {
            let listing = format!("code for sm_90\nFunction : k\n/*0000*/ {line};\n/*0010*/ EXIT;\n");
            let function = &crate::frontend::sass::parse(&listing)[0].functions[0];
            let parts = &function.instructions[..function.instructions.len() - 1];
            assert_eq!(gloss(Row { function, parts }), expected, "{line}");
        }
    }
}
