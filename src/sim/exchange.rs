//! Votes, shuffles and the other exchanges between lanes.

use super::Lanes;
use super::execute::Executor;
use super::value::Value;
use crate::ir::{Collective, Expr, Output, VoteMode};

/// What each lane puts in.
fn contribution(op: &Collective) -> &[Expr] {
    match op {
        Collective::Vote { predicate: value, .. }
        | Collective::Shuffle { value, .. }
        | Collective::Reduce { value, .. } => std::slice::from_ref(value),
        Collective::Match { value, .. } => value,
        Collective::Elect { .. } => &[],
    }
}

impl Executor<'_, '_> {
    /// One exchange among `parts`, each of which executes an instruction of its own.
    pub fn exchange(&mut self, parts: &[(&Collective, Lanes)]) {
        let everyone: Lanes = parts.iter().map(|&(_, lanes)| lanes).collect();
        let mut inputs = [Value::ZERO; 2];
        for &(op, lanes) in parts {
            inputs
                .iter_mut()
                .zip(contribution(op))
                .for_each(|(input, value)| input.merge(&self.eval(value, lanes), lanes));
        }
        let is_unknown = inputs.iter().any(|input| !input.unknown.is_empty());
        for &(op, lanes) in parts {
            for (output, value) in self.results(op, &inputs, everyone, lanes) {
                let is_lost = is_unknown && !matches!(op, Collective::Shuffle { .. });
                self.write(output, if is_lost { &Value::UNKNOWN } else { &value }, lanes);
            }
        }
    }

    fn results(
        &self,
        op: &Collective,
        [input, high]: &[Value; 2],
        everyone: Lanes,
        lanes: Lanes,
    ) -> [(Output, Value); 2] {
        let truth = |holds: bool| Value::splat(holds.into());
        match op {
            Collective::Vote { mode, ballot, verdict, .. } => {
                let ayes = input.truths() & everyone;
                let holds = match mode {
                    VoteMode::All => ayes == everyone,
                    VoteMode::Any => !ayes.is_empty(),
                    VoteMode::Equal => ayes == everyone || ayes.is_empty(),
                };
                [(*ballot, Value::splat(ayes.0)), (*verdict, truth(holds))]
            }
            Collective::Shuffle { mode, lane: operand, clamp, output, in_range, .. } => {
                let (operand, clamp) = (self.eval(operand, lanes), self.eval(clamp, lanes));
                let (mut value, mut valid) = (Value::UNKNOWN, Value::UNKNOWN);
                for lane in (lanes - operand.unknown - clamp.unknown).iter() {
                    let source = mode.source(lane as u32, operand.words[lane], clamp.words[lane]);
                    value.set(lane, input.get(source.map_or(lane, |source| source as usize)));
                    valid.set(lane, Some(source.is_some().into()));
                }
                [(*output, value), (*in_range, valid)]
            }
            Collective::Match { all, output, verdict, .. } => {
                let key = |lane: usize| (input.words[lane], high.words[lane]);
                let peers = |lane| Lanes::matching(|other| key(other) == key(lane)) & everyone;
                let is_unanimous = peers(everyone.first()) == everyone;
                let masks =
                    if *all && !is_unanimous { Value::ZERO } else { Value::from_fn(|lane| peers(lane).0) };
                [(*output, masks), (*verdict, truth(is_unanimous))]
            }
            Collective::Reduce { prim, output, .. } => {
                let total = everyone.iter().map(|lane| input.words[lane]).reduce(|a, b| prim.eval(&[a, b]));
                [(*output, Value::splat(total.unwrap_or(0))), (None, Value::ZERO)]
            }
            Collective::Elect { is_leader, leader } => {
                let first = everyone.first();
                [
                    (*is_leader, Value::from_fn(|lane| u32::from(lane == first))),
                    (*leader, Value::splat(first as u32)),
                ]
            }
        }
    }
}
