//! A guess made into a launch, and what running it has shown of the kernel's inputs.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::guess::{Guess, Route, parameters};
use super::vary;
use crate::ir::{Axis, Function, Module, Parameter, Special};
use crate::launch::{InvalidLaunch, Launch, LaunchOptions, ReadFile, Setup};
use crate::sim::{Ending, Reads, Run, Source};

/// What setting a run up costs, in warp instructions.
const COST_OF_A_RUN: u64 = 2_000;

/// A kernel, with what the user states of its launch.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub module: &'a Module,
    pub kernel: &'a Function,
    pub stated: &'a LaunchOptions,
    pub read_file: ReadFile<'a>,
}

/// The words that one instruction read. Never empty.
pub type WordsRead = Vec<(Route, u64)>;

pub struct Probe {
    pub guess: Guess,
    pub launch: Launch,
    pub setup: Setup,
    pub parameters: Vec<Parameter>,
    /// Latest first.
    pub reads: Vec<WordsRead>,
    /// The words that lanes spun on, if a run hung.
    pub polled: Option<WordsRead>,
    pub has_faulted: bool,
    pub is_spatial: bool,
    pub needs_dynamic_shared: bool,
    touched: BTreeSet<Source>,
}

impl Subject<'_> {
    pub fn launch(&self, guess: &Guess) -> Launch {
        guess.launch(self.module, &self.kernel.attributes, self.stated)
    }

    pub fn set_up(&self, launch: &Launch) -> Result<Setup, InvalidLaunch> {
        let (attributes, block) = (&self.kernel.attributes, launch.shape.block);
        if let Some(most) = attributes.max_threads.filter(|&most| block.count() > most.into()) {
            return Err(InvalidLaunch(format!(
                "the kernel's launch bounds allow a block {most} threads, not {block}"
            )));
        }
        launch.shape.validate_clusters(attributes)?;
        launch.set_up(attributes.parameters.as_deref(), &self.module.variables, self.read_file)
    }

    /// The error is why the guess does not fit the kernel.
    pub fn probe(&self, guess: Guess) -> Result<Probe, InvalidLaunch> {
        let launch = self.launch(&guess);
        let setup = self.set_up(&launch)?;
        let (reads, polled, has_faulted, is_spatial, needs_dynamic_shared, touched) = Default::default();
        Ok(Probe {
            guess,
            launch,
            setup,
            parameters: parameters(&self.kernel.attributes),
            reads,
            polled,
            has_faulted,
            is_spatial,
            needs_dynamic_shared,
            touched,
        })
    }
}

/// What a run counts for against a limit. Limits count warp instructions, so that no result depends on
/// the machine or its load.
pub fn cost(run: &Run, setup: &Setup) -> u64 {
    let buffers = setup.buffers.iter().map(|buffer| buffer.size.min(vary::MAX_BUFFER_BYTES) >> 10);
    run.instructions + COST_OF_A_RUN + buffers.sum::<u64>()
}

impl Probe {
    /// Adds what a run on its data shows. The run must have logged its reads.
    pub fn observe(&mut self, subject: Subject, logged: &Reads, ending: &Ending) {
        let mut reads = self.resolve(subject, &logged.words);
        reads.append(&mut self.reads);
        let mut seen = FxHashSet::default();
        reads.retain(|words| seen.insert(words.clone()));
        self.reads = reads;
        if let (Ending::Hang(witness), None) = (ending, &self.polled) {
            let polled = witness.words.iter().filter_map(|word| word.source.clone()).collect();
            self.polled = self.resolve(subject, &[polled]).pop();
        }
        self.touched.extend(logged.touched.iter().cloned());
        self.has_faulted |= matches!(ending, Ending::Fault(_));
        self.is_spatial |= logged.specials.iter().any(|special| {
            matches!(special, Special::ThreadId(Axis::Y | Axis::Z) | Special::BlockId(Axis::Y | Axis::Z))
        });
        let own_shared = subject.kernel.attributes.static_shared_bytes.unwrap_or(u32::MAX);
        self.needs_dynamic_shared |= logged.shared_end > own_shared.into();
    }

    /// Whether it has a pointer that `earlier` lacks and that nothing follows. The word is then
    /// something else, and a card would give it another value.
    pub fn has_idle_pointer(&self, earlier: &Probe) -> bool {
        self.setup.buffers.len() > earlier.setup.buffers.len() && self.touched.len() <= earlier.touched.len()
    }

    pub fn has_read_parameter(&self, offset: u64) -> bool {
        let word = (Route { root: Source::Parameters, through: Vec::new() }, offset & !3);
        self.reads.iter().any(|words| words.contains(&word))
    }

    /// Keeps the words that a guess may set: not those that the user, the program or an initialiser did.
    fn resolve(&self, subject: Subject, reads: &[Vec<(Source, u64)>]) -> Vec<WordsRead> {
        let routes = self.guess.routes(&self.setup);
        let route = |source: &Source| {
            let is_free = match source {
                Source::Buffer(_) => return routes.get(source).cloned(),
                Source::Parameters => subject.stated.arguments.is_empty(),
                Source::Variable(name) => subject.module.variables.get(name).is_some_and(|variable| {
                    variable.initial.relocations.is_empty()
                        && variable.initial.bytes.iter().all(|&byte| byte == 0)
                }),
            };
            is_free.then(|| Route { root: source.clone(), through: Vec::new() })
        };
        let resolve = |words: &Vec<(Source, u64)>| -> WordsRead {
            let is_seen = |(source, offset): &&(Source, u64)| {
                *source == Source::Parameters && subject.kernel.attributes.has_seen(*offset)
            };
            words
                .iter()
                .filter(|word| !is_seen(word))
                .filter_map(|(source, offset)| Some((route(source)?, *offset)))
                .collect()
        };
        reads.iter().map(resolve).filter(|words| !words.is_empty()).collect()
    }
}
