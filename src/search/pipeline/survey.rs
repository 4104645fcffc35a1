//! What the code of a pipeline says about the launches that are worth running.

use std::sync::Arc;

use super::origin::{Origin, Origins};
use super::slice::{self, Needs};
use crate::cfg::{BlockId, Cfg, End, Point};
use crate::ir::{
    Callee, Coherence, FunctionKind, InstrIndex, MbarrierOp, Module, Op, PoolOp, Scope, Special, Work,
};
use crate::sim::Hardware;
use crate::sim::{Run, Slice};

/// An instruction, by its function's name.
pub type Spot = (Arc<str>, InstrIndex);

/// The instructions that lanes came to, each with whether its guard ever held.
pub type Visits = std::collections::BTreeMap<Spot, bool>;

pub struct Survey {
    /// None if the kernel must be run whole, since it calls code that the graph lacks.
    pub slice: Option<Slice>,
    pub needs: Needs,
    /// The instructions that synchronise, apart from tests, which run or not as the timing has it.
    pub goals: Vec<Spot>,
    pub loops: Vec<Loop>,
    /// The goals that only words of the kernel's own in shared memory lead to, as in Triton's dispatch
    /// of roles, each with the instructions that test those words.
    pub dispatched: Vec<(Spot, Vec<Spot>)>,
    /// The least blocks in a cluster that its instructions allow, if it has any for clusters.
    pub least_cluster: Option<u32>,
    pub cancels_clusters: bool,
    pub has_tensor_copies: bool,
    /// Every count of threads follows the size of the block.
    pub fits_any_block: bool,
}

/// A loop that signals barriers, with a number of trips that comes from the launch.
pub struct Loop {
    pub signals: Vec<Spot>,
    /// The branches back, each with whether it goes back when its guard holds.
    latches: Vec<(Spot, bool)>,
    /// It holds another such loop, as the loop over tiles does.
    pub is_outer: bool,
}

impl Loop {
    pub fn has_repeated(&self, run: &Run) -> bool {
        let went_back = |((function, index), when): &(Spot, bool)| {
            if *when { run.reached(function, *index) } else { run.skipped(function, *index) }
        };
        self.latches.is_empty() || self.latches.iter().any(went_back)
    }
}

fn is_test(op: &Op) -> bool {
    matches!(op, Op::Mbarrier { op: MbarrierOp::Test { .. }, .. })
}

fn signals(op: &Op) -> bool {
    op.is_pipelined()
        && matches!(
            op,
            Op::Mbarrier { op: MbarrierOp::Arrive { .. }, .. } | Op::Async(_) | Op::Barrier { .. }
        )
}

impl Survey {
    pub fn new(module: &Module, cfg: &Cfg) -> Survey {
        let mut origins = Origins::new(cfg);
        let (slice, needs) = slice::slice(cfg, &mut origins);
        let asks_of_cluster = needs.specials.iter().any(|special| matches!(special, Special::Cluster(_)));
        let mut survey = Survey {
            slice: (!may_hide_pipeline(module, cfg)).then_some(slice),
            needs,
            goals: Vec::new(),
            loops: Vec::new(),
            dispatched: Vec::new(),
            least_cluster: asks_of_cluster.then_some(1),
            cancels_clusters: false,
            has_tensor_copies: false,
            fits_any_block: true,
        };
        let mut dispatches = rustc_hash::FxHashSet::default();
        let mut follows_input = vec![false; cfg.block_count()];
        for block in cfg.blocks() {
            origins.walk(cfg, block, |site, instruction, here| {
                let op = &instruction.op;
                if site == cfg.last(block) {
                    follows_input[block.index()] =
                        here.of_all(&instruction.guard).meets(Origin::PARAMETER.with(Origin::LOADED));
                }
                let guard = here.of_all(&instruction.guard);
                if guard.meets(Origin::LOADED)
                    && !guard.meets(Origin::PARAMETER)
                    && !survey.needs.reads_global
                {
                    dispatches.insert(site);
                }
                if slice::synchronises(op) && !is_test(op) {
                    let forks = cfg.controllers(block).iter().map(|&fork| cfg.last(fork));
                    let tests: Vec<Point> =
                        if instruction.guard.is_some() { vec![site] } else { forks.collect() };
                    if !tests.is_empty() && tests.iter().all(|test| dispatches.contains(test)) {
                        survey
                            .dispatched
                            .push((spot(cfg, site), tests.into_iter().map(|test| spot(cfg, test)).collect()));
                    }
                    survey.goals.push(spot(cfg, site));
                    let count = match op {
                        Op::Mbarrier { op: MbarrierOp::Init { state }, .. } => Some(here.of_all(state)),
                        Op::Barrier { count: Some(count), .. } => Some(here.of(count)),
                        _ => None,
                    };
                    survey.fits_any_block &= count.is_none_or(|count| count.meets(Origin::BLOCK_SIZE));
                    survey.note(op);
                }
            });
        }
        survey.goals.sort();
        survey.goals.dedup();
        let is_driven = |&header: &BlockId| {
            cfg.is_header(header) && cfg.loop_exits(header).any(|(from, _)| follows_input[from.index()])
        };
        let loops: Vec<_> = cfg
            .blocks()
            .filter(is_driven)
            .map(|header| (header, Loop::new(cfg, header)))
            .filter(|(_, it)| !it.signals.is_empty())
            .collect();
        let inner: Vec<BlockId> = loops.iter().map(|(header, _)| *header).collect();
        let is_outer =
            |header| inner.iter().any(|&other| other != header && cfg.loop_contains(header, other));
        survey.loops =
            loops.into_iter().map(|(header, it)| Loop { is_outer: is_outer(header), ..it }).collect();
        // Ampere's counts are in plain stores.
        survey.fits_any_block &= Hardware::of(module) == Some(Hardware::FromHopper);
        survey
    }

    fn note(&mut self, op: &Op) {
        let least = match op {
            Op::ClusterBarrier { .. } => Some(1),
            Op::WarpgroupSync => {
                self.fits_any_block = false;
                None
            }
            Op::Pool(op) => {
                self.fits_any_block = false;
                matches!(op, PoolOp::TakeColumns { is_paired: true, .. }).then_some(2)
            }
            Op::Async(started) => {
                self.cancels_clusters |= matches!(started.work, Work::CancelCluster { .. });
                self.has_tensor_copies |= matches!(started.work, Work::TensorCopy { .. });
                started.signal.as_ref().and_then(|signal| signal.multicast.as_ref().map(|_| 1))
            }
            Op::Mbarrier { access, op: MbarrierOp::Arrive { count, .. } } => {
                (access.coherence == Coherence::Strong(Scope::Cluster) && count.constant() != Some(0))
                    .then_some(1)
            }
            _ => None,
        };
        self.least_cluster = self.least_cluster.max(least);
    }
}

fn spot(cfg: &Cfg, site: Point) -> Spot {
    (cfg[site.block].function.name.clone(), InstrIndex(site.instruction))
}

impl Loop {
    fn new(cfg: &Cfg, header: BlockId) -> Loop {
        let body = cfg.loop_body(header).iter().flat_map(|&block| slice::sites(cfg, block));
        let latch = |block: BlockId| {
            let when = !matches!(cfg[block].end, End::Fork { skipped, .. } if skipped == header);
            matches!(cfg.instruction(cfg.last(block)).op, Op::Branch { .. })
                .then(|| (spot(cfg, cfg.last(block)), when))
        };
        Loop {
            signals: body
                .filter(|&site| signals(&cfg.instruction(site).op))
                .map(|site| spot(cfg, site))
                .collect(),
            latches: cfg.latches(header).map(latch).collect::<Option<_>>().unwrap_or_default(),
            is_outer: false,
        }
    }
}

/// Whether a call that the graph does not follow can lead to code that synchronises.
fn may_hide_pipeline(module: &Module, cfg: &Cfg) -> bool {
    let is_open = |&site: &Point| !matches!(&cfg.instruction(site).op, Op::Call(Callee::Named(name)) if module.functions.iter().all(|it| it.name != *name));
    if !cfg.opaque_calls.iter().any(is_open) {
        return false;
    }
    let kernel = cfg[BlockId::ENTRY].function;
    let seen: rustc_hash::FxHashSet<Spot> =
        cfg.blocks().flat_map(|block| slice::sites(cfg, block)).map(|site| spot(cfg, site)).collect();
    let mut callable =
        module.functions.iter().filter(|it| it.kind == FunctionKind::Device || std::ptr::eq(*it, kernel));
    callable.any(|function| {
        (0..).zip(&function.instructions).any(|(index, it)| {
            it.op.is_pipelined() && !seen.contains(&(function.name.clone(), InstrIndex(index)))
        })
    })
}
