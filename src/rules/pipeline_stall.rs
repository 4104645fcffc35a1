//! A pipeline whose barriers do not add up.

use std::fmt::Write;

use super::{
    Counted, Definition, Effect, Finding, Label, Miscount, Page, Repair, Role, Rule, Safety, Severity,
    ShownBy, Symptom, Way,
};
use crate::ir::{Function, SourceLine};
use crate::search::pipeline::{Account, Cause, Condition, Name, Signal, Stall, Wait, Warps};
use crate::sim::{Barrier, Place, Refusal};
use crate::syntax::{Edit, Sources, recounted};

pub(super) const RULE: Definition = Definition {
    check: |_| Vec::new(),
    in_run: |_| None,
    symptom: Symptom::Stall,
    repair: Some(Repair {
        safety: Safety::Unsafe,
        ways: &[Way { summary: "make the barrier expect what it gets", propose }],
    }),
    page: Page {
        summary: "A phase of an mbarrier, named barrier or cluster barrier that never completes, or is missed",
        what: "A wait in a pipeline that nothing ends: too few or too many arrivals or bytes, a wrong parity, a role that makes\n\
               a trip too many, a barrier that was not initialised, or registers that no warp gives up. Every finding\n\
               comes from a run in the simulator: see [pipelines](../pipelines.md). It is a warning if the kernel ends\n\
               with other arguments or a smaller block.",
        why: "A phase completes only when its arrivals and its bytes both come to exactly what it expects, and a wait knows\n\
              the phase only by its parity. One count that is off stops one role, and then all that wait for it.",
        target: "sm_90",
        faulty: r"
#include <cuda/barrier>
#pragma nv_diag_suppress static_var_with_dynamic_init
__global__ void __launch_bounds__(160) hand_over(int* out) {
    __shared__ cuda::barrier<cuda::thread_scope_block> full;
    __shared__ int value;
    if (threadIdx.x == 0) init(&full, 160);
    __syncthreads();
    if (threadIdx.x >= 32) {
        full.arrive_and_wait();
        out[threadIdx.x] = value;
    } else if (threadIdx.x == 0) {
        value = 42;
        (void)full.arrive();
    }
}",
        fix: "Make both sides of the sum that the message gives agree. Here 128 consumers arrive, and one thread of the\n\
              producer's warp.",
        fixed: r"
#include <cuda/barrier>
#pragma nv_diag_suppress static_var_with_dynamic_init
__global__ void __launch_bounds__(160) hand_over(int* out) {
    __shared__ cuda::barrier<cuda::thread_scope_block> full;
    __shared__ int value;
    if (threadIdx.x == 0) init(&full, 128 + 1);
    __syncthreads();
    if (threadIdx.x >= 32) {
        full.arrive_and_wait();
        out[threadIdx.x] = value;
    } else if (threadIdx.x == 0) {
        value = 42;
        (void)full.arrive();
    }
}",
    },
};

const MAX_LABELLED_SIGNALS: usize = 3;

pub(super) fn finding(kernel: &Function, stall: &Stall) -> Finding {
    let (account, words) = (&stall.account, Words::new(&stall.account));
    let label = |role, place: &Place, message| Label {
        role,
        message,
        function: place.function.clone(),
        address: place.address,
        instruction: place.text.clone(),
        text_line: place.text_line,
        source: place.source.clone(),
    };
    let waits = account.waits.iter().map(|wait| {
        let verb = if account.is_refused { "signal" } else { "wait" };
        label(Role::Wait, &wait.place, format!("{} here", words.doing(&wait.warps, verb)))
    });
    let signals = account.signals.iter().take(MAX_LABELLED_SIGNALS);
    let signals = signals
        .map(|it| label(Role::Release, &it.place, format!("{} it here", words.doing(&it.warps, "signal"))));
    let init = account.barrier.iter().flat_map(|name| &name.init);
    let init = init.map(|place| label(Role::Barrier, place, "the barrier is set up here".to_owned()));
    let is_likely = matches!(stall.condition, None | Some(Condition::Grid | Condition::Timing));
    Finding {
        rule: Rule::PipelineStall,
        severity: Severity::error_if(is_likely),
        effect: Effect::Hang,
        kernel: kernel.name.clone(),
        message: words.arithmetic() + &words.chain() + &condition(stall),
        help: help(&account.cause).to_owned(),
        labels: waits.chain(signals).chain(init).collect(),
        miscount: miscount(&account.cause),
        shown_by: stall.is_reproduced.then(|| ShownBy {
            launch: stall.launch.to_options(),
            schedule: stall.options.schedule(),
            is_origin: true,
        }),
    }
}

fn help(cause: &Cause) -> &'static str {
    match cause {
        Cause::Refused { refusal: Refusal::BlockExited, .. } => {
            "keep each block alive until the last signal to it has landed: end with a cluster barrier, or wait for every stage"
        }
        Cause::Refused { .. } | Cause::Arrivals { .. } => {
            "make the barrier's count equal the threads that arrive in each phase, on every path and in every trip"
        }
        Cause::Uninitialised => {
            "initialise every stage, and synchronise all threads that use it before they do"
        }
        Cause::Bytes { .. } | Cause::UnexpectedTensorCopy => {
            "in each block that a copy lands in, expect exactly the bytes that the phase's copies bring"
        }
        Cause::Pool { .. } => "ask for no more than the other warps give up",
        Cause::StaleParity { .. } | Cause::MissedPhase { .. } => {
            "flip the parity exactly when the stage wraps to 0, and carry both from one tile to the next"
        }
        Cause::Trips { .. } => {
            "give every role the same number of trips, and release each stage that was filled"
        }
        Cause::Deadlock => {
            "let every role reach the same barriers in the same order; a producer's first wait for an empty stage takes parity 1"
        }
    }
}

fn condition(stall: &Stall) -> String {
    let shape = stall.launch.shape;
    match stall.condition {
        None => String::new(),
        Some(Condition::Timing) => "; this needs unlucky timing, which nothing rules out".to_owned(),
        Some(Condition::Grid) => format!("; this is with {shape}"),
        Some(Condition::Memory) => {
            "; this is with memory that holds zeros, and other data lets it end".to_owned()
        }
        Some(Condition::Block(threads)) => {
            format!(
                "; this is with the {} threads of its launch bounds, and it ends with {threads}",
                shape.block.count()
            )
        }
        Some(Condition::Arguments) => {
            let arguments: Vec<String> = stall.launch.arguments.iter().map(ToString::to_string).collect();
            format!("; this is with the arguments {}, and others let it end", arguments.join(", "))
        }
    }
}

fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

struct Words<'a> {
    account: &'a Account,
    /// The outer frames that all places share, such as a library's entry point.
    common_frames: usize,
    names_blocks: bool,
}

impl<'a> Words<'a> {
    fn new(account: &'a Account) -> Words<'a> {
        let inits = account.waits.iter().filter_map(|wait| wait.on.as_ref().ok()?.init.as_ref());
        let places =
            account.waits.iter().map(|it| &it.place).chain(account.signals.iter().map(|it| &it.place));
        let sources: Vec<&[SourceLine]> = places.chain(inits).map(|place| &place.source[..]).collect();
        let is_common = |depth: &usize| {
            let frame = |source: &&'a [SourceLine]| source.iter().skip(1).nth_back(*depth);
            sources.iter().any(|source| *source != sources[0])
                && sources.iter().all(|source| frame(source).is_some() && frame(source) == frame(&sources[0]))
        };
        let signallers = account.signals.iter().flat_map(|it| &it.warps);
        let mut warps =
            account.waits.iter().flat_map(|it| it.warps.iter().chain(&it.awaits)).chain(signallers);
        Words {
            account,
            common_frames: (0..).take_while(is_common).count(),
            names_blocks: warps.any(|warp| warp.block > 0),
        }
    }

    fn first(&self) -> &'a Wait {
        &self.account.waits[0]
    }

    fn at(&self, place: &Place) -> String {
        let frame = |place: &Place| place.source.iter().nth_back(self.common_frames).cloned();
        match (frame(place), frame(&self.first().place)) {
            (Some(own), Some(first)) if own.file == first.file && self.common_frames == 0 => {
                format!("line {}", own.line)
            }
            (Some(own), _) => {
                format!("{}:{}", own.file.rsplit(['/', '\\']).next().unwrap_or_default(), own.line)
            }
            (None, _) => format!("{:#06x}", place.address),
        }
    }

    /// `warp 0`, or `warps 4-7 of block 1`.
    fn who(&self, warps: &Warps) -> String {
        let all: Vec<_> = warps.iter().collect();
        let of_block = all.chunk_by(|a, b| a.block == b.block).map(|own| {
            let runs = own.chunk_by(|a, b| a.warp + 1 == b.warp).map(|run| match run {
                [first, .., last] => format!("{}-{}", first.warp, last.warp),
                _ => run[0].warp.to_string(),
            });
            let block = if self.names_blocks { format!(" of block {}", own[0].block) } else { String::new() };
            format!(
                "warp{} {}{block}",
                if own.len() > 1 { "s" } else { "" },
                runs.collect::<Vec<_>>().join(", ")
            )
        });
        of_block.collect::<Vec<_>>().join(" and ")
    }

    fn doing(&self, warps: &Warps, verb: &str) -> String {
        let verb = match (warps.len(), verb) {
            (1, "have") => "has".to_owned(),
            (1, _) => format!("{verb}s"),
            _ => verb.to_owned(),
        };
        format!("{} {verb}", self.who(warps))
    }

    fn name(&self, name: &Name, users: &Warps) -> String {
        let mbarrier = |at: crate::sim::Location| {
            let place = match &name.init {
                Some(init) if !init.source.is_empty() => format!("set up at {}", self.at(init)),
                _ => format!("at byte {} of shared memory", at.address),
            };
            let own = match (&name.variable, name.stage) {
                (Some(variable), _) => format!("`{variable}`"),
                (_, Some((stage, _))) => format!("the mbarrier {place} (stage {stage})"),
                _ => format!("the mbarrier {place}"),
            };
            if users.iter().all(|warp| warp.block == at.block) {
                own
            } else {
                format!("{own} in block {}", at.block)
            }
        };
        match name.barrier {
            Barrier::Memory(at) => mbarrier(at),
            Barrier::Named { id: 0, .. } => "the block's barrier".to_owned(),
            Barrier::Named { id: 16.., .. } => "the fence of the warpgroup".to_owned(),
            Barrier::Named { id, .. } => format!("barrier {id}"),
            Barrier::Cluster { .. } => "the cluster's barrier".to_owned(),
            Barrier::Registers { .. } => "the block's registers".to_owned(),
            Barrier::TensorMemory { .. } => "tensor memory".to_owned(),
        }
    }

    /// Such as `warps 4-7 wait at line 50, in trip 5, for phase 1 of ...`.
    fn waiting(&self, wait: &Wait) -> String {
        let start = format!("{} at {}", self.doing(&wait.warps, "wait"), self.at(&wait.place));
        let trip = if wait.trip > 1 { format!(", in trip {},", wait.trip) } else { String::new() };
        match &wait.on {
            Ok(name @ Name { barrier: Barrier::Memory(_), .. }) => {
                format!("{start}{trip} for phase {} of {}", wait.phase, self.name(name, &wait.warps))
            }
            Ok(name @ Name { barrier: Barrier::Named { .. } | Barrier::Cluster { .. }, .. }) => {
                format!("{start}{trip} on {}", self.name(name, &wait.warps))
            }
            Ok(name) => format!("{start} for {}", self.name(name, &wait.warps)),
            Err(state) => format!("{start}, {state}"),
        }
    }

    /// Such as `, from warps 4-7 at line 52`, for the signals that have some of `amount`.
    fn sources(&self, amount: fn(&Signal) -> u32) -> String {
        let mut by_line: Vec<(String, Warps)> = Vec::new();
        for signal in self.account.signals.iter().filter(|signal| amount(signal) > 0) {
            let line = self.at(&signal.place);
            match by_line.iter_mut().find(|(other, _)| *other == line) {
                Some((_, warps)) => warps.extend(&signal.warps),
                None => by_line.push((line, signal.warps.clone())),
            }
        }
        let parts: Vec<String> =
            by_line.iter().map(|(line, warps)| format!("{} at {line}", self.who(warps))).collect();
        if parts.is_empty() { String::new() } else { format!(", from {}", parts.join(" and ")) }
    }

    fn arithmetic(&self) -> String {
        let (Account { cause, is_refused, exited, .. }, wait) = (self.account, self.first());
        let barrier =
            self.account.barrier.as_ref().map(|name| self.name(name, &wait.warps)).unwrap_or_default();
        let start = match is_refused {
            true => format!(
                "the kernel fails when {} {barrier} at {}",
                self.doing(&wait.warps, "signal"),
                self.at(&wait.place)
            ),
            false => self.waiting(wait),
        };
        let mut text = match *cause {
            Cause::Refused { refusal: Refusal::BlockExited, .. } => format!("{start}: that block has exited"),
            Cause::Refused { refusal: Refusal::CountsDiffer, expected, pending, .. } => {
                format!(
                    "{start}: it gives a count of {pending} threads, and this phase has one of {expected}{}",
                    self.sources(|it| it.arrivals)
                )
            }
            Cause::Refused { expected, pending, arrivals, .. } => {
                format!(
                    "{start}: it expects {} and gets {}",
                    counted(expected, "arrival"),
                    expected.saturating_sub(pending).saturating_add(arrivals)
                )
            }
            Cause::Uninitialised => format!("{start}: it was never initialised"),
            Cause::Bytes { expected, got } => format!(
                "{start}: it expects {} and gets {got}{}",
                counted(expected, "byte"),
                self.sources(|it| it.brings)
            ),
            Cause::UnexpectedTensorCopy => format!("{start}: it expects no bytes and gets a tensor copy"),
            Cause::Pool { wanted, lacking } => {
                let unit = if matches!(wait.on, Ok(Name { barrier: Barrier::Registers { .. }, .. })) {
                    "more registers a thread"
                } else {
                    "columns"
                };
                format!("{start}: the request is for {wanted} {unit}, of which {lacking} never come free")
            }
            Cause::StaleParity { ref place } => format!(
                "{start}: the wait at {} has passed twice on one phase, so its parity is out of step",
                self.at(place)
            ),
            Cause::MissedPhase { parity } => format!(
                "{start}: the wait is on parity {}, and so misses phase {}, which is over and has parity {}",
                u8::from(parity),
                wait.phase - 1,
                u8::from(!parity)
            ),
            Cause::Arrivals { expected, got } => format!(
                "{start}: it expects {} and gets {got}{}",
                counted(expected, "arrival"),
                self.sources(|it| it.arrivals)
            ),
            Cause::Trips { needed, made } => {
                let signallers: Warps = self.account.signals.iter().flat_map(|it| it.warps.clone()).collect();
                let place = self
                    .account
                    .signals
                    .first()
                    .map(|it| format!(" at {}", self.at(&it.place)))
                    .unwrap_or_default();
                let (making, made) = (self.doing(&signallers, "make"), counted(made as u64, "trip"));
                format!("{start}: {making} {made}{place}, and this wait needs {needed}")
            }
            Cause::Deadlock if self.account.signals.is_empty() && wait.on.is_ok() => {
                format!("{start}: nothing has signalled it")
            }
            Cause::Deadlock => start,
        };
        if !exited.is_empty()
            && matches!(cause, Cause::Arrivals { .. } | Cause::Trips { .. } | Cause::Deadlock)
        {
            let _ = write!(text, "; {} exited", self.doing(exited, "have"));
        }
        text
    }

    /// Who waits for whom, from the first wait on.
    fn chain(&self) -> String {
        let Account { waits, is_cycle, .. } = self.account;
        let mut text: String = waits[1..].iter().map(|wait| format!("; {}", self.waiting(wait))).collect();
        if *is_cycle {
            let _ = write!(text, ", which needs {}", self.who(&waits[0].warps));
        }
        text
    }
}

fn miscount(cause: &Cause) -> Option<Miscount> {
    let (of, expected, got) = match *cause {
        Cause::Arrivals { expected, got } => (Counted::Arrivals, expected, got),
        Cause::Bytes { expected, got } => (Counted::Bytes, expected, got),
        Cause::Refused { refusal: Refusal::BlockExited | Refusal::CountsDiffer, .. } => return None,
        Cause::Refused { expected, pending, arrivals, .. } => {
            (Counted::Arrivals, expected, expected.saturating_sub(pending).saturating_add(arrivals))
        }
        _ => return None,
    };
    (got > 0 && expected > 0).then_some(Miscount { of, expected, got })
}

fn propose(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    let Some(Miscount { of, expected, got }) = finding.miscount else { return Vec::new() };
    let [init, signals, waits] =
        [Role::Barrier, Role::Release, Role::Wait].map(|role| finding.each(role, sources).concat());
    match of {
        // The size of a copy is not to be made to fit.
        Counted::Bytes => recounted(&signals, expected, got, false, |callee| {
            callee.contains("expect") || callee.ends_with("arrive_tx")
        }),
        // A named barrier is told its count by each who comes.
        Counted::Arrivals if init.is_empty() => {
            recounted(&[signals, waits].concat(), expected, got, true, |_| true)
        }
        Counted::Arrivals => recounted(&init, expected, got, true, |_| true),
    }
}
