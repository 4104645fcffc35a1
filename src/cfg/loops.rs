//! The loop forest. A loop is named by its header; of an irreducible one, that is the entry met first.

use rustc_hash::FxHashMap;

use super::{Block, BlockId, Cfg};

pub struct Loops {
    innermost: Vec<Option<BlockId>>,
    /// By header: the loop around that loop.
    outer: FxHashMap<BlockId, BlockId>,
    /// By header, in order.
    bodies: FxHashMap<BlockId, Vec<BlockId>>,
}

impl Loops {
    pub fn new(blocks: &[Block]) -> Loops {
        let mut loops = Loops {
            innermost: vec![None; blocks.len()],
            outer: FxHashMap::default(),
            bodies: FxHashMap::default(),
        };
        // Inner headers come later, so going backwards finds each loop before the one around it.
        for header in (0..blocks.len() as u32).rev().map(BlockId) {
            let within = |block: BlockId| {
                blocks[block.index()].predecessors.iter().filter(move |&&from| from >= header)
            };
            let mut pending: Vec<BlockId> = within(header).copied().collect();
            if pending.is_empty() {
                continue;
            }
            loops.innermost[header.index()] = Some(header);
            while let Some(block) = pending.pop() {
                match loops.around(block).last() {
                    None => {
                        loops.innermost[block.index()] = Some(header);
                        pending.extend(within(block));
                    }
                    Some(inner) if inner != header => {
                        loops.outer.insert(inner, header);
                        pending.extend(within(inner));
                    }
                    Some(_) => {}
                }
            }
        }
        let mut bodies = FxHashMap::<_, Vec<_>>::default();
        for block in (0..blocks.len() as u32).map(BlockId) {
            loops.around(block).for_each(|header| bodies.entry(header).or_default().push(block));
        }
        Loops { bodies, ..loops }
    }

    fn around(&self, block: BlockId) -> impl Iterator<Item = BlockId> + '_ {
        std::iter::successors(self.innermost[block.index()], |header| self.outer.get(header).copied())
    }
}

impl Cfg<'_> {
    pub fn is_header(&self, block: BlockId) -> bool {
        self.loop_of(block) == Some(block)
    }

    /// The innermost loop that holds `block`.
    pub fn loop_of(&self, block: BlockId) -> Option<BlockId> {
        self.loops.innermost[block.index()]
    }

    /// The loops that hold `block`, innermost first.
    pub fn loops_around(&self, block: BlockId) -> impl Iterator<Item = BlockId> + '_ {
        self.loops.around(block)
    }

    pub fn loop_contains(&self, header: BlockId, block: BlockId) -> bool {
        self.loops_around(block).any(|around| around == header)
    }

    pub fn loop_body(&self, header: BlockId) -> &[BlockId] {
        self.loops.bodies.get(&header).map_or(&[], Vec::as_slice)
    }

    /// The edges that leave the loop.
    pub fn loop_exits(&self, header: BlockId) -> impl Iterator<Item = (BlockId, BlockId)> + '_ {
        let edges = self
            .loop_body(header)
            .iter()
            .flat_map(|&from| self[from].end.successors().map(move |to| (from, to)));
        edges.filter(move |&(_, to)| !self.loop_contains(header, to))
    }
}
