//! A kernel's control-flow graph as a reader of its listing expects it: each instruction once,
//! however many calls lead there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use petgraph::algo::has_path_connecting;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::cfg::{BlockId, Cfg};
use crate::ir::{Function, InstrIndex, Instruction, Op, WARP_SIZE};
use crate::sim::Step;

/// One line of a listing, which may have been read as several instructions.
#[derive(Clone, Copy)]
pub struct Row<'m> {
    pub function: &'m Function,
    pub parts: &'m [Instruction],
}

impl<'m> Row<'m> {
    pub fn head(self) -> &'m Instruction {
        &self.parts[0]
    }

    /// The part that says most about the line: the last that is not arithmetic.
    pub fn main(self) -> &'m Instruction {
        self.parts.iter().rfind(|part| !matches!(part.op, Op::Compute(_))).unwrap_or(self.head())
    }

    /// Whether this is the warp sync with which a compiler begins a block barrier such as `__syncthreads()`.
    pub fn begins_barrier(self) -> bool {
        let (own, all) = (self.main(), &self.function.instructions);
        let mut rest = all[all.partition_point(|it| it.address <= own.address)..].iter();
        matches!(own.op, Op::WarpSync { .. })
            && rest
                .find(|next| !matches!(next.op, Op::Compute(_)))
                .is_some_and(|next| matches!(next.op, Op::Barrier { .. }) && next.source == own.source)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum EdgeKind {
    Next,
    Jump,
    Call,
    Return,
    /// To where a token resumes.
    Rejoin,
}

/// Between positions in [`Graph::blocks`].
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub kind: EdgeKind,
}

pub struct Graph<'m> {
    /// The lines that control can reach, the kernel's own first.
    pub rows: Vec<Row<'m>>,
    /// They cover the rows, in order.
    pub blocks: Vec<Range<usize>>,
    pub edges: Vec<Edge>,
    /// The row of each instruction.
    positions: FxHashMap<*const Instruction, usize>,
}

/// A row, by its function's position in [`Links::functions`] and its address.
type Key = (usize, u32);

/// The rows and their successors, while they are gathered.
#[derive(Default)]
struct Links<'m> {
    functions: Vec<&'m Function>,
    successors: BTreeMap<Key, BTreeSet<Key>>,
}

impl<'m> Links<'m> {
    fn add(&mut self, function: &'m Function, instruction: u32) -> Key {
        let known = self.functions.iter().position(|&other| std::ptr::eq(other, function));
        let position = known.unwrap_or(self.functions.len());
        self.functions.extend(known.is_none().then_some(function));
        let key = (position, function.instructions[instruction as usize].address);
        self.successors.entry(key).or_default();
        key
    }

    fn link(&mut self, from: Key, to: Key) {
        self.successors.entry(from).or_default().insert(to);
    }

    fn add_block(&mut self, cfg: &Cfg<'m>, id: BlockId) {
        let block = &cfg[id];
        let keys: Vec<_> = block.instructions.clone().map(|index| self.add(block.function, index)).collect();
        keys.windows(2).filter(|pair| pair[0] != pair[1]).for_each(|pair| self.link(pair[0], pair[1]));
        let Some(&last) = keys.last() else { return };
        let mut pending: Vec<_> = block.end.successors().collect();
        while let Some(next) = pending.pop().map(|next| &cfg[next]) {
            if next.instructions.is_empty() {
                pending.extend(next.end.successors());
                continue;
            }
            let first = self.add(next.function, next.instructions.start);
            let is_rest_of_line = next.guard_passed || next.instructions.start >= block.instructions.end;
            if first != last || !is_rest_of_line {
                self.link(last, first);
            }
        }
    }

    /// The analysis leaves out a compiler's short cuts for a warp that is whole, which a run does take.
    fn add_steps(&mut self, steps: &[Step<'m>]) {
        let analysed: BTreeSet<Key> = self.successors.keys().copied().collect();
        let mut last = FxHashMap::<_, [Option<Key>; WARP_SIZE]>::default();
        for step in steps {
            let (key, last) =
                (self.add(step.function, step.instruction.0), last.entry(step.warp).or_default());
            if let Some(from) = last[step.active.first()].filter(|&from| from != key)
                && !(analysed.contains(&from) && analysed.contains(&key))
            {
                self.link(from, key);
            }
            step.active.iter().for_each(|lane| last[lane] = Some(key));
        }
    }

    fn row(&self, (function, address): Key) -> Row<'m> {
        let function = self.functions[function];
        let from = |address| function.instructions.partition_point(|it| it.address < address);
        Row { function, parts: &function.instructions[from(address)..from(address + 1)] }
    }
}

impl<'m> Graph<'m> {
    /// With every instruction that `steps` executed.
    pub fn new(cfg: &Cfg<'m>, steps: &[Step<'m>]) -> Graph<'m> {
        let mut links = Links::default();
        cfg.blocks().for_each(|block| links.add_block(cfg, block));
        links.add_steps(steps);
        Graph::cut(&links)
    }

    pub fn row_of(&self, instruction: &Instruction) -> Option<usize> {
        self.positions.get(&std::ptr::from_ref(instruction)).copied()
    }

    pub fn row_at(&self, function: &Function, index: InstrIndex) -> Option<usize> {
        self.row_of(function.instructions.get(index.0 as usize)?)
    }

    pub fn find(&self, function: &str, address: u32) -> Option<usize> {
        self.rows.iter().position(|row| row.head().address == address && &*row.function.name == function)
    }

    /// Whether some way leads from one row to another.
    pub fn leads_to(&self, from: usize, to: usize) -> bool {
        let [start, goal] =
            [from, to].map(|row| self.blocks.partition_point(|block| block.end <= row) as u32);
        let edges = self.edges.iter().map(|edge| (edge.from as u32, edge.to as u32));
        let graph = DiGraphMap::<u32, ()>::from_edges(edges);
        start == goal && from <= to
            || graph.neighbors(start).any(|next| has_path_connecting(&graph, next, goal, None))
    }

    fn cut(links: &Links<'m>) -> Graph<'m> {
        let positions: BTreeMap<Key, usize> = links.successors.keys().copied().zip(0..).collect();
        let rows: Vec<_> = positions.keys().map(|&key| links.row(key)).collect();
        let successors: Vec<Vec<usize>> =
            links.successors.values().map(|keys| keys.iter().map(|key| positions[key]).collect()).collect();
        let mut starts = BTreeSet::from([0, rows.len()]);
        for (row, next) in successors.iter().enumerate() {
            if *next != [row + 1] || kind(&rows, row, row + 1, true) != EdgeKind::Next {
                starts.extend(next.iter().copied().chain([row + 1]));
            }
        }
        let starts = Vec::from_iter(starts);
        let blocks: Vec<_> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let mut edges = Vec::new();
        for (from, block) in blocks.iter().enumerate() {
            let last = block.end - 1;
            edges.extend(successors[last].iter().map(|&next| Edge {
                from,
                to: starts.partition_point(|&start| start < next),
                kind: kind(&rows, last, next, successors[last].len() == 1),
            }));
        }
        let parts = rows
            .iter()
            .zip(0..)
            .flat_map(|(row, at)| row.parts.iter().map(move |it| (std::ptr::from_ref(it), at)));
        Graph { positions: parts.collect(), rows, blocks, edges }
    }
}

fn kind(rows: &[Row], from: usize, to: usize, is_only: bool) -> EdgeKind {
    match rows[from].main().op {
        _ if to == from + 1 && !is_only => EdgeKind::Next,
        Op::Branch { .. } | Op::IndirectBranch { .. } => EdgeKind::Jump,
        Op::Call(_) => EdgeKind::Call,
        Op::Return { .. } => EdgeKind::Return,
        Op::PopToken(_) => EdgeKind::Rejoin,
        _ => EdgeKind::Next,
    }
}
