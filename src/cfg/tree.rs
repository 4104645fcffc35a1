//! Dominators, post-dominators and control dependence.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Reversed};

use super::{Block, BlockId, Cfg, End, Mark, Region};

pub struct Dominance {
    parent: Vec<Option<BlockId>>,
    /// Each block's subtree of the dominator tree, as a range of pre-order positions.
    subtree: Vec<(u32, u32)>,
    post_parent: Vec<Option<BlockId>>,
    controllers: Vec<Vec<BlockId>>,
    forks_before: Vec<OnceCell<Vec<BlockId>>>,
}

impl Dominance {
    pub fn new(blocks: &[Block]) -> Dominance {
        let mut graph = DiGraph::<(), ()>::new();
        let nodes: Vec<_> = blocks.iter().map(|_| graph.add_node(())).collect();
        for (block, &node) in blocks.iter().zip(&nodes) {
            graph.extend_with_edges(block.end.successors().map(|next| (node, nodes[next.index()])));
        }
        let parents = |tree: dominators::Dominators<NodeIndex>| -> Vec<Option<BlockId>> {
            let block = |node: NodeIndex| (node.index() < blocks.len()).then(|| BlockId(node.index() as u32));
            nodes.iter().map(|&node| tree.immediate_dominator(node).and_then(block)).collect()
        };
        let parent = parents(dominators::simple_fast(&graph, nodes[0]));
        let (exit, returns) = add_exit(&mut graph, blocks);
        let post_parent = parents(dominators::simple_fast(Reversed(&graph), exit));

        let mut controllers = vec![Vec::new(); blocks.len()];
        for (fork, block) in blocks.iter().enumerate().filter(|(_, block)| block.end.successors().count() > 1)
        {
            for side in block.end.successors() {
                let after = |block: &BlockId| post_parent[block.index()];
                let path = std::iter::successors(Some(side), after);
                for block in path.take_while(|&block| Some(block) != post_parent[fork]) {
                    controllers[block.index()].push(BlockId(fork as u32));
                }
            }
        }
        // Code that only traps has no post-dominators to go by.
        for index in (1..blocks.len()).filter(|&index| !returns[index]) {
            if let (true, Some(above)) = (controllers[index].is_empty(), parent[index]) {
                controllers[index] = controllers[above.index()].clone();
            }
        }
        let forks_before = vec![OnceCell::new(); blocks.len()];
        Dominance { subtree: subtrees(&parent), parent, post_parent, controllers, forks_before }
    }
}

/// Adds the node that post-dominates everything, and says which blocks reach it. A trap does not,
/// so that an assertion changes no reconvergence; an endless loop does, from where it jumps back.
fn add_exit(graph: &mut DiGraph<(), ()>, blocks: &[Block]) -> (NodeIndex, Vec<bool>) {
    let exit = graph.add_node(());
    let mut returns = vec![false; blocks.len() + 1];
    let mut search = Dfs::empty(&*graph);
    let exits = (0..blocks.len()).filter(|&index| blocks[index].end == End::Exit);
    let latches = (0..blocks.len())
        .rev()
        .filter(|&index| blocks[index].end.successors().any(|next| next.index() <= index));
    for index in exits.chain(latches) {
        if !returns[index] {
            graph.add_edge(NodeIndex::new(index), exit, ());
            search.move_to(NodeIndex::new(index));
            while let Some(node) = search.next(Reversed(&*graph)) {
                returns[node.index()] = true;
            }
        }
    }
    (exit, returns)
}

/// A parent always has a lower number than its children, so two sweeps do.
fn subtrees(parent: &[Option<BlockId>]) -> Vec<(u32, u32)> {
    let mut size = vec![1; parent.len()];
    for (index, above) in parent.iter().enumerate().rev() {
        if let Some(above) = above {
            size[above.index()] += size[index];
        }
    }
    let mut next_free = vec![1; parent.len()];
    let mut subtree = vec![(0, size[0]); parent.len()];
    for (index, above) in parent.iter().enumerate() {
        if let Some(above) = above {
            let start = next_free[above.index()];
            next_free[above.index()] += size[index];
            next_free[index] = start + 1;
            subtree[index] = (start, start + size[index]);
        }
    }
    subtree
}

impl Cfg<'_> {
    pub fn dominator(&self, block: BlockId) -> Option<BlockId> {
        self.dominance.parent[block.index()]
    }

    /// `block`, then its dominators up to the entry.
    pub fn dominators(&self, block: BlockId) -> impl Iterator<Item = BlockId> + '_ {
        std::iter::successors(Some(block), |&block| self.dominator(block))
    }

    pub fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        let (start, end) = self.dominance.subtree[above.index()];
        (start..end).contains(&self.dominance.subtree[below.index()].0)
    }

    pub fn post_dominator(&self, block: BlockId) -> Option<BlockId> {
        self.dominance.post_parent[block.index()]
    }

    /// The forks that directly decide whether `block` runs.
    pub fn controllers(&self, block: BlockId) -> &[BlockId] {
        &self.dominance.controllers[block.index()]
    }

    /// The forks that decide, directly or not, whether one of `blocks` runs, as far back as `counts` allows.
    pub fn deciders(
        &self,
        blocks: impl IntoIterator<Item = BlockId>,
        counts: impl Fn(BlockId) -> bool,
    ) -> BTreeSet<BlockId> {
        let mut forks = BTreeSet::new();
        let mut pending: Vec<_> = blocks.into_iter().collect();
        while let Some(block) = pending.pop() {
            pending
                .extend(self.controllers(block).iter().filter(|&&fork| counts(fork) && forks.insert(fork)));
        }
        forks
    }

    /// For each block, whether one of `blocks` can be reached from it, or is that block.
    pub fn reaching(&self, blocks: impl IntoIterator<Item = BlockId>) -> Vec<bool> {
        let mut reaches = vec![false; self.block_count()];
        let mut pending: Vec<_> = blocks.into_iter().collect();
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut reaches[block.index()], true) {
                pending.extend(&self[block].predecessors);
            }
        }
        reaches
    }

    /// The forks that choose by which way `join` is entered.
    pub fn forks_before(&self, join: BlockId) -> &[BlockId] {
        self.dominance.forks_before[join.index()].get_or_init(|| self.find_forks_before(join))
    }

    fn find_forks_before(&self, join: BlockId) -> Vec<BlockId> {
        let Some(top) = self.dominator(join) else { return Vec::new() };
        let mut forks = Vec::new();
        let mut pending: Vec<_> = self.entries(join).collect();
        let mut seen: rustc_hash::FxHashSet<_> = pending.iter().copied().collect();
        while let Some(block) = pending.pop() {
            if self[block].end.successors().count() > 1 {
                forks.push(block);
            }
            let earlier = self.controllers(block).iter().copied();
            pending.extend(earlier.filter(|&fork| fork >= top && fork < block && seen.insert(fork)));
        }
        forks
    }

    /// Gives PTX the marks that the classic hardware would act on.
    pub(super) fn mark_post_dominators(&mut self) {
        let forks = self.blocks().filter(|&block| self[block].end.successors().count() > 1);
        let join_of = |fork| {
            let join = self.post_dominator(fork)?;
            Some((join, self.is_header(join) && !self.loop_contains(join, fork)))
        };
        let joins: BTreeSet<_> = forks.filter_map(join_of).collect();
        for (join, enters_loop) in joins {
            let region = if enters_loop { Region::Before(join) } else { Region::Until(join) };
            let Some(mut top) = self.dominator(join) else { continue };
            // Lanes that leave a loop in different passes wait for all that entered it.
            while let Some(header) = self.loop_of(top).filter(|&header| !self.loop_contains(header, join)) {
                top = self.dominator(header).unwrap_or(BlockId::ENTRY);
            }
            let (last, first) = (self.last(top).instruction, self[join].instructions.start);
            self.blocks[top.index()].marks.push((last, Mark::Open(region)));
            self.blocks[join.index()].marks.insert(0, (first, Mark::Join(region)));
        }
    }
}
