//! Mbarriers, asynchronous copies, and the pools of registers and tensor memory.

use super::{Lowering, Parts};
use crate::frontend::ptx::operand::Operand;
use crate::frontend::ptx::syntax::Type;
use crate::ir::Expr::{self, Const};
use crate::ir::{
    Access, Async, Coherence, MbarrierOp, Op, Payload, PoolOp, Scope, Signal, Space, Width, Work,
};

impl Parts<'_, '_> {
    fn has_prefix(&self, prefix: &str) -> bool {
        self.modifiers.iter().any(|word| word.starts_with(prefix))
    }
}

impl<'a> Lowering<'_, 'a> {
    pub fn mbarrier(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        let signal = |bytes| MbarrierOp::Arrive { count: Expr::ZERO, bytes, drops: false, token: Vec::new() };
        let (object, op) = match (*parts.modifiers.first()?, parts.operands) {
            ("init", [object, count]) => (object, MbarrierOp::Init { state: vec![self.word(count)?] }),
            ("inval", [object]) => (object, MbarrierOp::Invalidate),
            ("expect_tx", [object, bytes]) => (object, signal(self.word(bytes)?)),
            ("complete_tx", [object, bytes]) => (object, signal(Expr::ZERO - self.word(bytes)?)),
            (name @ ("arrive" | "arrive_drop"), [token, object, rest @ ..]) => {
                let operand = rest.first().map_or(Some(Const(1)), |operand| self.word(operand))?;
                let (count, bytes) =
                    if parts.has("expect_tx") { (Const(1), operand) } else { (operand, Expr::ZERO) };
                let token = self.outputs(token, Type::U64)?;
                (object, MbarrierOp::Arrive { count, bytes, drops: name == "arrive_drop", token })
            }
            ("test_wait" | "try_wait", [result, object, phase, ..]) => {
                // A token carries its phase in its top bit.
                let phase = match parts.has("parity") {
                    true => self.word(phase)?.shift_left(31),
                    false => self.read_raw(phase, Type::U64)?.pop()?,
                };
                (object, MbarrierOp::Test { phase, output: self.output(result.members().first())? })
            }
            ("pending_count", _) => return Some(vec![self.opaque(parts)]),
            _ => return None,
        };
        Some(vec![Op::Mbarrier { access: self.access(parts, object)?, op }])
    }

    /// `cp`, `st.async`, `red.async`, `setmaxnreg`, `tcgen05` and `clusterlaunchcontrol`. The forms that
    /// neither wait nor signal are opaque.
    pub fn asynchronous(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        let signals = parts.has_prefix("mbarrier");
        let (work, barrier, rest) = match (parts.mnemonic, parts.operands) {
            ("setmaxnreg", [count]) => {
                let count = self.word(count)?;
                return Some(vec![Op::Pool(match parts.has("inc") {
                    true => PoolOp::TakeRegisters { count, granted: None },
                    false => PoolOp::ReturnRegisters { count },
                })]);
            }
            ("tcgen05", [_, columns]) if parts.has("alloc") => {
                let units = self.word(columns)?.shift_right(crate::ir::Sign::Unsigned, 5);
                let is_paired = parts.has("cta_group::2");
                return Some(vec![Op::Pool(PoolOp::TakeColumns {
                    units,
                    is_paired,
                    granted: None,
                    first: None,
                })]);
            }
            _ if !signals => return Some(vec![self.opaque(parts)]),
            ("tcgen05", [barrier, rest @ ..]) => (Work::EarlierProducts, barrier, rest),
            ("cp", [barrier]) => (Work::EarlierCopies { arrives: parts.has("noinc") }, barrier, &[][..]),
            ("cp", [target, _, barrier, rest @ ..]) if parts.has("tensor") => {
                let rest = rest.get(usize::from(parts.has_prefix("im2col"))..)?;
                (Work::TensorCopy { target: Some(self.in_cluster(target, 4)?) }, barrier, rest)
            }
            ("cp", [target, _, bytes, barrier, rest @ ..]) => {
                let (target, bytes) = (self.in_cluster(target, 4)?, self.word(bytes)?);
                (Work::Copy { target, source: Payload::Unknown, bytes }, barrier, rest)
            }
            ("st" | "red", [target, _, barrier]) => {
                (Work::Store { target: self.access(parts, target)?, words: None }, barrier, &[][..])
            }
            ("clusterlaunchcontrol", [answer, barrier]) => {
                (Work::CancelCluster { answer: self.in_cluster(answer, 4)? }, barrier, &[][..])
            }
            _ => return None,
        };
        let multicast = match rest.first() {
            _ if !parts.has_prefix("multicast") => None,
            Some(mask) => Some(self.word(mask)? & 0xffff),
            None => Some(Const(u32::MAX)),
        };
        let is_paired = parts.mnemonic == "cp" && parts.has("cta_group::2");
        let signal = Some(Signal { barrier: self.in_cluster(barrier, 2)?, multicast, is_paired });
        Some(vec![Op::Async(Box::new(Async { work, signal }))])
    }

    fn in_cluster(&mut self, operand: &Operand<'a>, words: u8) -> Option<Access> {
        let (base, offset) = super::memory::address(operand)?;
        Some(Access {
            space: Space::Shared,
            low: self.word(&base)?,
            high: None,
            offset: offset.try_into().ok()?,
            width: Width::Words(words),
            coherence: Coherence::Strong(Scope::Cluster),
        })
    }
}
