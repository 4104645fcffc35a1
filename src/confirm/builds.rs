//! The builds of one input that its findings are tried on, each made once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use super::Subject;
use super::subject::{DEFAULT_ARCH, SubjectError};
use crate::check::Unit;
use crate::input::{Builder, Content, Input, KernelFilter, demangle};
use crate::ir::Target;
use crate::rules::Rule;
use crate::toolkit::Toolkit;

/// A kernel, a target, and whether `-G` is added.
type Key = (Arc<str>, Option<Target>, bool);

pub struct Builds<'a> {
    pub input: Input,
    pub unit: &'a Unit,
    pub toolkit: Option<&'a Toolkit>,
    made: RefCell<BTreeMap<Key, Result<Rc<Subject>, String>>>,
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
        match rule {
            Rule::HoistedPoll => Some(Rebuild::Unoptimised),
            Rule::DivergentLock | Rule::DivergentWait if built.has_old_scheduling() => {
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

    pub fn get(&self, kernel: &Arc<str>, target: Option<Target>) -> Result<Rc<Subject>, String> {
        self.build((kernel.clone(), target, false))
    }

    /// None where there is no source, or it does not build that way.
    pub fn rebuilt(&self, subject: &Subject, rebuild: Rebuild) -> Option<Rc<Subject>> {
        let kernel = subject.kernel().name.clone();
        let key = match (&self.input.content, rebuild) {
            (Content::Source { .. }, Rebuild::Yielding(target)) => (kernel, Some(target), false),
            (Content::Source { .. }, Rebuild::Unoptimised) if !self.unit.flags.is_debug() => {
                (kernel, subject.target(), true)
            }
            _ => return None,
        };
        self.build(key).ok()
    }

    fn build(&self, key: Key) -> Result<Rc<Subject>, String> {
        let build = |(kernel, target, is_debug): &Key| {
            let flags = if *is_debug { &self.unit.flags.with("-G") } else { &self.unit.flags };
            let builder =
                Builder { toolkit: self.toolkit, flags, kernels: &KernelFilter(vec![kernel.to_string()]) };
            Subject::load(builder, &self.input, *target).map(Rc::new).map_err(|error| match error {
                SubjectError::Missing { .. } => {
                    format!(
                        "{} is no kernel of this build, and only a kernel can be launched",
                        demangle(kernel)
                    )
                }
                other => other.to_string(),
            })
        };
        self.made.borrow_mut().entry(key).or_insert_with_key(build).clone()
    }
}
