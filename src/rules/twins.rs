//! Kernels with the same code, in any image and for any target, are reviewed once.

use std::hash::{Hash, Hasher};
use std::sync::Mutex;

use rustc_hash::FxHashMap;

use super::Review;
use crate::ir::{Callee, Function, FunctionKind, Module, Op};
use crate::launch::LaunchOptions;
use crate::search::Depth;
use crate::sim::Hardware;

#[derive(Default)]
pub struct Twins(Mutex<FxHashMap<Digest, Review>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Digest([u8; 32]);

/// Gathers what is hashed, since a strong hash is slow on small pieces.
#[derive(Default)]
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u32(number as u32);
    }

    fn write_isize(&mut self, variant: isize) {
        self.0.push(variant as u8);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes go to `Digest::of`")
    }
}

impl Digest {
    fn of(fill: impl FnOnce(&mut Bytes)) -> Digest {
        let mut bytes = Bytes::default();
        fill(&mut bytes);
        Digest(blake3::hash(&bytes.0).into())
    }

    /// Of what all the kernels of a module share.
    pub fn of_module(module: &Module, depth: Depth) -> Digest {
        Digest::of(|bytes| (&module.banks, &module.variables, Hardware::of(module), depth).hash(bytes))
    }

    /// Of all that a review depends on but the name. Nothing for a kernel that calls other functions.
    pub fn of_kernel(self, kernel: &Function, stated: Option<&LaunchOptions>) -> Option<Digest> {
        let leaves = |op: &Op| matches!(op, Op::Call(callee) if !matches!(callee, Callee::Local(_)));
        let is_alone =
            kernel.kind == FunctionKind::Kernel && !kernel.instructions.iter().any(|it| leaves(&it.op));
        is_alone.then(|| {
            Digest::of(|bytes| {
                (self, format!("{stated:?}"), kernel.reconvergence, &kernel.attributes, &kernel.problems)
                    .hash(bytes);
                for instruction in &kernel.instructions {
                    (instruction.address, instruction.text_line).hash(bytes);
                    (&instruction.guard, &instruction.op, &instruction.source).hash(bytes);
                }
            })
        })
    }
}

impl Twins {
    pub(super) fn review(&self, digest: Digest, kernel: &Function, work: impl FnOnce() -> Review) -> Review {
        let reviews = || self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let known = reviews().get(&digest).cloned();
        known.and_then(|review| review.for_twin(kernel)).unwrap_or_else(|| {
            let review = work();
            reviews().insert(digest, review.clone());
            review
        })
    }
}

impl Review {
    /// Nothing if it has messages, which may name the kernel, and the twin has another name.
    fn for_twin(mut self, twin: &Function) -> Option<Review> {
        let [verdict] = &mut self.kernels[..] else { return None };
        let name = std::mem::replace(&mut verdict.symbol, twin.name.clone());
        let is_named = verdict.sites.iter().any(|site| site.reason.contains(&*name));
        (name == twin.name || !is_named && self.findings.is_empty() && self.problems.is_empty())
            .then_some(self)
    }
}
