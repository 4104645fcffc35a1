//! The calls that the graph does not follow.

use std::collections::BTreeSet;

use crate::analysis::{Flow, Value};
use crate::cfg::{ASSERTION_FAILURE, Point, Program};
use crate::ir::{Callee, Coherence, Expr, Function, FunctionKind, Instruction, Module, Op, Scope};

/// Functions that the driver supplies, and that are known to wait for no thread of the kernel.
const HARMLESS: [&str; 5] = ["vprintf", "vfprintf", "malloc", "free", ASSERTION_FAILURE];
/// The rest of what it supplies is never in an input.
const RUNTIME_PREFIXES: [&str; 4] = ["cuda", "__cuda", "cnp", "__nv"];

pub(super) struct Unfollowed {
    pub point: Point,
    pub reason: String,
    /// Whether the input lacks code that a rule could report on.
    pub is_problem: bool,
}

/// Those in which a thread might wait.
pub(super) fn unfollowed(program: &Program, flow: &Flow, has_called_sites: bool) -> Vec<Unfollowed> {
    let describe = |&point: &Point| {
        let (caller, call) = (flow.cfg[point.block].function, flow.cfg.instruction(point));
        let through_register =
            flow.called.iter().find(|called| called.0 == point).map(|called| &flow.values[called.1]);
        let name = match (&call.op, through_register) {
            (Op::Call(Callee::Named(name)), _) | (_, Some(Value::Symbol(name, _))) => Some(&**name),
            _ => None,
        };
        let has_code = name.is_some_and(|name| program.function(name).is_some());
        let is_recursive =
            matches!(call.op, Op::Call(Callee::Local(_))) || has_code && through_register.is_none();
        let (reason, is_problem) = match name {
            // Its body was seen in the call before, but not which threads come to it in the later ones.
            _ if is_recursive => {
                (has_called_sites.then(|| "a recursive call is followed only once".to_owned())?, false)
            }
            Some(name) if HARMLESS.contains(&name) => return None,
            Some(name) if !has_code && RUNTIME_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
                (format!("it calls {name}, whose code the driver supplies"), false)
            }
            Some(name) if !has_code => (
                format!(
                    "{} calls {name}, whose code is not in this input; check the linked program",
                    caller.name
                ),
                true,
            ),
            _ => (
                format!(
                    "the call at {:#x} in {} was not followed, since its target is not stated",
                    call.address, caller.name
                ),
                could_hide_synchronisation(program.module, flow, caller),
            ),
        };
        Some(Unfollowed { point, reason, is_problem })
    };
    flow.cfg.opaque_calls.iter().filter(|point| flow.is_live(point.block)).filter_map(describe).collect()
}

/// Whether code that an unknown call could go to has an atomic, a volatile read or a sync.
fn could_hide_synchronisation(module: &Module, flow: &Flow, caller: &Function) -> bool {
    let blocks =
        flow.cfg.blocks().map(|block| &flow.cfg[block]).filter(|block| std::ptr::eq(block.function, caller));
    let seen: BTreeSet<u32> = blocks.flat_map(|block| block.instructions.clone()).collect();
    let embedded = (0..)
        .zip(&caller.instructions)
        .filter(|(index, _)| !seen.contains(index))
        .map(|(_, instruction)| instruction);
    let others = module
        .functions
        .iter()
        .filter(|function| function.kind == FunctionKind::Device && !std::ptr::eq(*function, caller));
    let synchronises = |instruction: &Instruction| match &instruction.op {
        Op::Load { access, .. } => access.coherence == Coherence::Strong(Scope::System),
        Op::WarpSync { mask, .. } => *mask != Expr::Const(u32::MAX),
        op => matches!(op, Op::Atomic { .. } | Op::Barrier { .. }),
    };
    embedded.chain(others.flat_map(|function| &function.instructions)).any(synchronises)
}
