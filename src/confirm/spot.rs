//! Where a finding lies in one build of its kernel, and whether a hang is the one that it describes.

use std::collections::BTreeSet;
use std::path::Path;

use super::Subject;
use crate::check::Reported;
use crate::ir::{Expr, InstrIndex, Op, Prim, SourceLine};
use crate::launch::Value;
use crate::rules::{Label, Symptom};
use crate::sim::{Group, Run, Witness};

const MAX_CONSTANTS: usize = 8;

pub struct Spot<'a> {
    pub found: &'a Reported,
    /// Whether the labels' addresses are those of this build.
    has_addresses: bool,
    /// For each label, its instructions: the function's position in the module, and theirs in it.
    instructions: Vec<Vec<(usize, InstrIndex)>>,
}

impl<'a> Spot<'a> {
    pub fn new(found: &'a Reported, subject: &Subject) -> Spot<'a> {
        let mut spot =
            Spot { found, has_addresses: found.target == subject.target(), instructions: Vec::new() };
        for label in &found.finding.labels {
            let mut instructions = Vec::new();
            for (position, function) in subject.module().functions.iter().enumerate() {
                let labelled = (0..).zip(&function.instructions).filter(|(_, it)| {
                    spot.is_at(label, &function.name, it.address, it.source.as_deref().unwrap_or_default())
                });
                // A line also holds the set-up of its operands, which the compiler may have moved far up.
                let (plain, active): (Vec<_>, Vec<_>) =
                    labelled.partition(|(_, it)| matches!(it.op, Op::Compute(_)));
                let chosen = if active.is_empty() { plain } else { active };
                instructions.extend(chosen.into_iter().map(|(index, _)| (position, InstrIndex(index))));
            }
            spot.instructions.push(instructions);
        }
        spot
    }

    /// Source lines find unrolled copies too, and the same place in a build for another target.
    fn is_at(&self, label: &Label, function: &str, address: u32, source: &[SourceLine]) -> bool {
        let is_same_line = |a: &SourceLine, b: &SourceLine| {
            a.line == b.line && Path::new(&*a.file).file_name() == Path::new(&*b.file).file_name()
        };
        let line = label.source.first().filter(|_| !self.found.is_in_assembly);
        self.has_addresses && (&*label.function, label.address) == (function, address)
            || line.is_some_and(|line| source.iter().any(|frame| is_same_line(frame, line)))
    }

    /// False where the build has neither the finding's addresses nor its source lines.
    fn is_located(&self) -> bool {
        !self.instructions[0].is_empty()
    }

    /// For each label, whether the run came there.
    pub fn reached(&self, subject: &Subject, run: &Run) -> Vec<bool> {
        let functions = &subject.module().functions;
        let ran = |&(function, index): &(usize, InstrIndex)| run.reached(&functions[function].name, index);
        self.instructions.iter().map(|all| all.is_empty() || all.iter().any(ran)).collect()
    }

    /// The lanes that are stuck at the finding in the way that its rule describes.
    pub fn stuck<'w>(&self, witness: &'w Witness) -> Option<&'w Group> {
        self.found.finding.stuck(witness, |label, place| {
            !self.is_located() || self.is_at(label, &place.function, place.address, &place.source)
        })
    }

    pub fn symptom(&self) -> Symptom {
        self.found.finding.rule.symptom()
    }

    /// Whether the kernel brought the hang on itself. If not, memory may just have begun in a state that
    /// the real program never has, such as with a lock already taken.
    pub fn is_self_made(&self, witness: &Witness) -> bool {
        let reads_nothing = self.symptom() == Symptom::BlindSpin && witness.words.is_empty();
        let was_written =
            witness.words.iter().any(|word| word.writer.is_some() || word.stale_value.is_some());
        let was_weighed = self.found.finding.shown_by.as_ref().is_some_and(|run| run.is_origin);
        !witness.spins || reads_nothing || was_written || was_weighed
    }

    /// What the code compares with or loads into registers, nearest to the finding first.
    pub fn constants(&self, subject: &Subject) -> Vec<Value> {
        let mut near = Vec::new();
        for &(function, place) in self.instructions[0].iter().take(1) {
            for (index, instruction) in (0u32..).zip(&subject.module().functions[function].instructions) {
                let mut add = |constant: &Expr| {
                    near.extend(constant.constant().map(|it| (index.abs_diff(place.0), it)))
                };
                match &instruction.op {
                    Op::Compute(assignments) => {
                        assignments.iter().for_each(|(_, value)| compared(value, true, &mut add))
                    }
                    Op::Atomic { compare, .. } => compare.iter().for_each(add),
                    _ => {}
                }
            }
        }
        near.sort();
        let mut seen = BTreeSet::from([0, 1, u32::MAX]);
        near.retain(|&(_, constant)| seen.insert(constant));
        near.into_iter().take(MAX_CONSTANTS).map(|(_, constant)| Value::i32(constant as i32)).collect()
    }
}

fn compared(expr: &Expr, counts: bool, add: &mut impl FnMut(&Expr)) {
    match expr {
        Expr::Apply(prim, arguments) => arguments.iter().for_each(|it| compared(it, *prim == Prim::Eq, add)),
        _ if counts => add(expr),
        _ => {}
    }
}
