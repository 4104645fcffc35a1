//! Barriers and the exchanges within a warp.

use super::{Lowering, Parts};
use crate::frontend::ptx::operand::Operand;
use crate::frontend::ptx::syntax::{Class, Type};
use crate::ir::Expr;
use crate::ir::{BarrierKind, BarrierReduction, Collective, Op, Prim, ShuffleMode, VoteMode};

impl<'a> Lowering<'_, 'a> {
    pub fn barrier(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        if parts.has("warp") {
            return Some(vec![Op::WarpSync { mask: self.word(parts.operands.first()?)?, collective: None }]);
        }
        if parts.has("cluster") {
            return Some(vec![Op::ClusterBarrier { waits: parts.has("wait") }]);
        }
        let (kind, place, result) = match parts.operands {
            [result, place @ .., predicate] if parts.has("red") => {
                let reductions = [
                    ("popc", BarrierReduction::Count),
                    ("and", BarrierReduction::All),
                    ("or", BarrierReduction::Any),
                ];
                let kind = BarrierKind::Reduce(parts.pick(&reductions)?, self.predicate(predicate)?);
                (kind, place, Some(Op::BarrierResult { outputs: self.registers_in(result) }))
            }
            place if parts.has("arrive") => (BarrierKind::Arrive, place, None),
            place if parts.has("sync") => (BarrierKind::Sync, place, None),
            _ => return None,
        };
        let mut place = self.read_each(place, Type::U32)?.into_iter();
        // Before Volta there is no unaligned form.
        let aligned = parts.mnemonic == "bar" || parts.has("aligned") || !self.yields();
        let barrier = Op::Barrier { id: place.next()?, count: place.next(), kind, aligned };
        Some([barrier].into_iter().chain(result).collect())
    }

    pub fn collective(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        let (result, sources) = parts.operands.split_first()?;
        let (sources, members) = match sources.split_last() {
            Some((mask, sources)) if parts.has("sync") => (sources, Some(self.word(mask)?)),
            _ => (sources, None),
        };
        let wait = members.clone().map(|mask| Op::WarpSync { mask, collective: None });
        let exchange = match parts.source_type() {
            Some(Type { class: Class::Float(_), .. }) if parts.mnemonic == "redux" => self.opaque(parts),
            _ => Op::Collective { op: self.exchange(parts, result, sources)?, members },
        };
        Some(wait.into_iter().chain([exchange]).collect())
    }

    fn exchange(
        &mut self,
        parts: &Parts<'_, 'a>,
        result: &Operand<'a>,
        sources: &[Operand<'a>],
    ) -> Option<Collective> {
        let (output, second) =
            (self.output(result.members().first())?, self.output(result.members().get(1))?);
        let ballot =
            |predicate| Collective::Vote { mode: VoteMode::Any, predicate, ballot: output, verdict: None };
        Some(match (parts.mnemonic, sources) {
            ("activemask", []) => ballot(Expr::TRUE),
            ("vote", [predicate]) if parts.has("ballot") => ballot(self.predicate(predicate)?),
            ("vote", [predicate]) => {
                let mode = parts.pick(&[
                    ("all", VoteMode::All),
                    ("any", VoteMode::Any),
                    ("uni", VoteMode::Equal),
                ])?;
                Collective::Vote {
                    mode,
                    predicate: self.predicate(predicate)?,
                    ballot: None,
                    verdict: output,
                }
            }
            ("shfl", [value, lane, clamp]) => {
                let mode = parts.pick(&[
                    ("idx", ShuffleMode::Index),
                    ("up", ShuffleMode::Up),
                    ("down", ShuffleMode::Down),
                    ("bfly", ShuffleMode::Butterfly),
                ])?;
                let (value, lane, clamp) = (self.word(value)?, self.word(lane)?, self.word(clamp)?);
                Collective::Shuffle { mode, value, lane, clamp, output, in_range: second }
            }
            ("match", [value]) => {
                let value = self.read(value, parts.source_type()?)?;
                Collective::Match { all: parts.has("all"), value, output, verdict: second }
            }
            ("redux", [value]) => {
                let sign = parts.source_type()?.sign();
                let prim = parts.pick(&[
                    ("add", Prim::Add),
                    ("min", Prim::Min(sign)),
                    ("max", Prim::Max(sign)),
                    ("and", Prim::And),
                    ("or", Prim::Or),
                    ("xor", Prim::Xor),
                ])?;
                Collective::Reduce { prim, value: self.word(value)?, output }
            }
            ("elect", []) => Collective::Elect { leader: output, is_leader: second },
            _ => return None,
        })
    }
}
