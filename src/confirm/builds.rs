//! The builds of one input that its findings are tried on, each made once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use rayon::prelude::*;

use super::Subject;
use super::Untried;
use super::subject::{DEFAULT_ARCH, SubjectError};
use crate::check::Unit;
use crate::input::{Builder, Content, Input, KernelFilter};
use crate::ir::Target;
use crate::rules::{Rule, Symptom};
use crate::toolkit::Toolkit;

/// A kernel, a target, and whether `-G` is added.
type Key = (Arc<str>, Option<Target>, bool);
type Built = Result<Rc<Subject>, Arc<SubjectError>>;

pub struct Builds<'a> {
    pub input: Input,
    pub unit: &'a Unit,
    pub toolkit: Option<&'a Toolkit>,
    made: RefCell<BTreeMap<Key, Built>>,
}

/// A way to build the same source that takes the fault away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rebuild {
    /// For a target on which a spinning lane gives way.
    Yielding(Target),
    /// With `-G`, which keeps a poll in its loop.
    Unoptimised,
}

impl Rebuild {
    pub fn for_finding(rule: Rule, built: Target) -> Option<Rebuild> {
        match rule.symptom() {
            Symptom::BlindSpin => Some(Rebuild::Unoptimised),
            symptom if symptom.is_starvation() && built.has_old_scheduling() => {
                let own = Target::from(built.real);
                Some(Rebuild::Yielding(if own.has_old_scheduling() { DEFAULT_ARCH.into() } else { own }))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Rebuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rebuild::Yielding(target) => write!(f, "built for {target} so that it yields"),
            Rebuild::Unoptimised => write!(f, "built with -G so that it reads the word again"),
        }
    }
}

impl<'a> Builds<'a> {
    pub fn new(input: Input, unit: &'a Unit, toolkit: Option<&'a Toolkit>) -> Builds<'a> {
        Builds { input, unit, toolkit, made: RefCell::default() }
    }

    pub fn get(&self, kernel: &Arc<str>, target: Option<Target>) -> Result<Rc<Subject>, Untried> {
        self.build((kernel.clone(), target, false)).map_err(|error| match *error {
            SubjectError::Missing { .. } => Untried::NoKernel(kernel.clone()),
            _ => error.into(),
        })
    }

    /// None where there is no source, or it does not build that way.
    pub fn rebuilt(&self, subject: &Subject, rebuild: Rebuild) -> Option<Rc<Subject>> {
        self.build(self.key_of(&subject.kernel().name, subject.target(), rebuild)?).ok()
    }

    /// Makes a build and its rebuild side by side, ahead of their use.
    pub fn make_both(&self, kernel: &Arc<str>, target: Target, rebuild: Rebuild) {
        let keys = [Some((kernel.clone(), Some(target), false)), self.key_of(kernel, Some(target), rebuild)];
        let mut made = self.made.borrow_mut();
        let missing: Vec<Key> = keys.into_iter().flatten().filter(|key| !made.contains_key(key)).collect();
        let Builds { input, unit, toolkit, .. } = self;
        let loaded: Vec<_> = missing.par_iter().map(|key| load(input, unit, *toolkit, key)).collect();
        made.extend(missing.into_iter().zip(loaded.into_iter().map(|subject| subject.map(Rc::new))));
    }

    fn key_of(&self, kernel: &Arc<str>, target: Option<Target>, rebuild: Rebuild) -> Option<Key> {
        match (&self.input.content, rebuild) {
            (Content::Source { .. }, Rebuild::Yielding(target)) => {
                Some((kernel.clone(), Some(target), false))
            }
            (Content::Source { .. }, Rebuild::Unoptimised) if !self.unit.flags.is_debug() => {
                Some((kernel.clone(), target, true))
            }
            _ => None,
        }
    }

    fn build(&self, key: Key) -> Built {
        let build = |key: &Key| load(&self.input, self.unit, self.toolkit, key).map(Rc::new);
        self.made.borrow_mut().entry(key).or_insert_with_key(build).clone()
    }
}

fn load(
    input: &Input,
    unit: &Unit,
    toolkit: Option<&Toolkit>,
    (kernel, target, is_debug): &Key,
) -> Result<Subject, Arc<SubjectError>> {
    let flags = if *is_debug { &unit.flags.for_debugging() } else { &unit.flags };
    let kernels = KernelFilter(vec![kernel.to_string()]);
    let builder = Builder::new(toolkit, flags, &kernels);
    Subject::load(builder, input, *target).map_err(Arc::new)
}
