//! Follows control from a function's entry, through calls and tokens, and cuts it into blocks.

use std::sync::{Arc, OnceLock};

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, Walker};
use rustc_hash::FxHashMap;

use super::context::{Contexts, Frame, FrameId};
use super::{Block, BlockId, Cfg, Dominance, End, Loops, Mark, Point, Region};
use crate::ir::{BranchWhen, Callee, Function, InstrIndex, Module, Op, Reconvergence, Token};

/// What a failed `assert` calls. It does not return.
pub const ASSERTION_FAILURE: &str = "__assertfail";
/// Instructions in one kernel once its calls are expanded.
const MAX_INSTRUCTIONS: usize = 2_000_000;
/// Nested calls and tokens.
const MAX_DEPTH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("it has more than the limit of {MAX_INSTRUCTIONS} instructions once its calls are expanded")]
    Instructions,
    #[error("its calls nest deeper than the limit of {MAX_DEPTH}")]
    Depth,
}

/// What calls through a register were found to go to, by function and instruction.
#[derive(Default)]
pub struct CallTargets(FxHashMap<(Arc<str>, u32), Vec<Callee>>);

impl CallTargets {
    /// Whether that was news.
    pub fn learn(&mut self, caller: &Function, instruction: u32, callee: Callee) -> bool {
        let known = self.0.entry((caller.name.clone(), instruction)).or_default();
        let is_new = !known.contains(&callee);
        known.extend(is_new.then_some(callee));
        is_new
    }
}

/// A module, indexed for following calls.
pub struct Program<'m> {
    pub module: &'m Module,
    by_name: FxHashMap<&'m str, usize>,
    /// For each function, which instructions are jumped to.
    leaders: Vec<OnceLock<Vec<bool>>>,
}

impl<'m> Program<'m> {
    pub fn new(module: &'m Module) -> Self {
        let names = module.functions.iter().map(|function| &*function.name);
        let leaders = module.functions.iter().map(|_| OnceLock::new()).collect();
        Program { module, by_name: names.zip(0..).collect(), leaders }
    }

    pub fn function(&self, name: &str) -> Option<&'m Function> {
        self.by_name.get(name).map(|&index| &self.module.functions[index])
    }

    /// The graph of the module's function number `root`, which must have an instruction.
    pub fn cfg(&self, root: usize, learnt: &CallTargets) -> Result<Cfg<'m>, TooLarge> {
        let mut builder = Builder {
            program: self,
            learnt,
            contexts: Contexts::default(),
            owners: FxHashMap::default(),
            starts: Vec::new(),
            known: FxHashMap::default(),
            opaque_calls: Vec::new(),
            problems: Vec::new(),
        };
        // An empty first block, so that a loop at the very start still has a way in.
        builder.block(Start { frame: FrameId::ROOT, function: root, instruction: 0, entry: Entry::Launch });
        let (mut blocks, mut size) = (Vec::new(), 0);
        while let Some(&start) = builder.starts.get(blocks.len()) {
            let block = builder.scan(BlockId(blocks.len() as u32), start)?;
            size += block.instructions.len().max(1);
            if size > MAX_INSTRUCTIONS {
                return Err(TooLarge::Instructions);
            }
            blocks.push(block);
        }
        Ok(builder.finish(blocks))
    }

    fn is_leader(&self, function: usize, instruction: u32) -> bool {
        let leaders = self.leaders[function].get_or_init(|| {
            let instructions = &self.module.functions[function].instructions;
            let mut leaders = vec![false; instructions.len()];
            for target in instructions.iter().flat_map(|instruction| local_targets(&instruction.op)) {
                if let Some(leader) = leaders.get_mut(target.0 as usize) {
                    *leader = true;
                }
            }
            leaders
        });
        leaders[instruction as usize]
    }
}

fn local_targets(op: &Op) -> &[InstrIndex] {
    match op {
        Op::Branch { target, .. }
        | Op::Call(Callee::Local(target))
        | Op::PushToken { resume: target, .. } => std::slice::from_ref(target),
        Op::IndirectBranch { targets, .. } => targets,
        _ => &[],
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Entry {
    Plain,
    Launch,
    /// At a guarded control instruction, for the lanes that execute it.
    GuardPassed,
    /// Where the lanes that popped this frame wait for each other.
    Resume(FrameId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Start {
    frame: FrameId,
    function: usize,
    instruction: u32,
    entry: Entry,
}

impl Start {
    fn at(self, instruction: u32) -> Start {
        Start { instruction, entry: Entry::Plain, ..self }
    }
}

struct Builder<'p, 'm> {
    program: &'p Program<'m>,
    learnt: &'p CallTargets,
    contexts: Contexts<'m>,
    /// The function in which each frame resumes.
    owners: FxHashMap<FrameId, usize>,
    starts: Vec<Start>,
    known: FxHashMap<Start, BlockId>,
    opaque_calls: Vec<Point>,
    problems: Vec<String>,
}

impl<'m> Builder<'_, 'm> {
    fn block(&mut self, start: Start) -> BlockId {
        *self.known.entry(start).or_insert_with(|| {
            self.starts.push(start);
            BlockId(self.starts.len() as u32 - 1)
        })
    }

    fn goto(&mut self, start: Start) -> End {
        End::Next(self.block(start))
    }

    fn function(&self, start: Start) -> &'m Function {
        &self.program.module.functions[start.function]
    }

    fn scan(&mut self, id: BlockId, start: Start) -> Result<Block<'m>, TooLarge> {
        let function = self.function(start);
        let first = start.instruction.min(function.instructions.len().saturating_sub(1) as u32);
        let mut block = Block {
            function,
            frame: start.frame,
            instructions: first..first,
            guard_passed: start.entry == Entry::GuardPassed,
            marks: Vec::new(),
            end: End::Trap,
            predecessors: Vec::new(),
        };
        if let Entry::Resume(frame) = start.entry {
            block.marks.push((first, Mark::Join(Region::Token(frame))));
        }
        if matches!(start.entry, Entry::Launch | Entry::Resume(_)) {
            block.end = self.goto(start.at(start.instruction));
            return Ok(block);
        }
        let mut here = start;
        block.end = loop {
            if here.instruction as usize >= function.instructions.len() {
                self.problems.push(format!("control runs past the end of {}", function.name));
                break End::Trap;
            }
            if here != start && self.program.is_leader(here.function, here.instruction) {
                break self.goto(here);
            }
            block.instructions.end = here.instruction + 1;
            if let Some(end) = self.step(id, here, &mut block.marks)? {
                break end;
            }
            here = here.at(here.instruction + 1);
        };
        Ok(block)
    }

    /// Records what the instruction at `here` does to reconvergence, and how it ends the block if it does.
    fn step(
        &mut self,
        id: BlockId,
        here: Start,
        marks: &mut Vec<(u32, Mark)>,
    ) -> Result<Option<End>, TooLarge> {
        let instruction = &self.function(here).instructions[here.instruction as usize];
        let next = here.at(here.instruction + 1);
        let mut mark = |mark| marks.push((here.instruction, mark));
        let guarded = instruction.guard.is_some() && here.entry != Entry::GuardPassed;
        let region = |barrier| Region::Barrier(here.frame, barrier);
        match instruction.op {
            Op::ConvergenceSetup(barrier) => mark(Mark::Open(region(barrier))),
            Op::ConvergenceWait(barrier) => mark(Mark::Join(region(barrier))),
            Op::ConvergenceLeave(barrier) => mark(Mark::Leave(region(barrier))),
            _ => {}
        }
        Ok(Some(match &instruction.op {
            // BRA.DIV and BRA.CONV choose between two versions of the same code. Only the one for
            // split lanes is followed: it is right for any lanes, and it spells out every wait.
            Op::Branch { when: BranchWhen::Converged(_), .. } => self.goto(next),
            Op::Branch { target, .. } if guarded && target.0 != next.instruction => {
                End::Fork { taken: self.block(here.at(target.0)), skipped: self.block(next) }
            }
            Op::Branch { target, .. } => self.goto(here.at(target.0)),
            Op::IndirectBranch { .. }
            | Op::Call(_)
            | Op::Return { .. }
            | Op::Exit
            | Op::Trap
            | Op::PopToken(_)
                if guarded =>
            {
                let taken = self.block(Start { entry: Entry::GuardPassed, ..here });
                End::Fork { taken, skipped: self.block(next) }
            }
            Op::IndirectBranch { targets, .. } if targets.is_empty() => self.lost_branch(id, here, mark),
            Op::IndirectBranch { targets, .. } => {
                self.switch(targets.iter().map(|target| here.at(target.0)).collect())
            }
            Op::Call(callee) => self.call(id, here, callee, mark)?,
            Op::Return { .. } => self.pop(here, Token::Return, mark),
            Op::PopToken(token) => self.pop(here, *token, mark),
            Op::PushToken { kind, resume } => {
                let (Ok(frame) | Err(frame)) = self.push(here, *kind, resume.0)?;
                mark(Mark::Open(Region::Token(frame)));
                self.goto(Start { frame, ..next })
            }
            Op::Exit => End::Exit,
            Op::Trap => End::Trap,
            _ => return Ok(None),
        }))
    }

    fn switch(&mut self, starts: Vec<Start>) -> End {
        let mut targets: Vec<_> = starts.into_iter().map(|start| self.block(start)).collect();
        targets.sort();
        targets.dedup();
        if let [only] = targets[..] { End::Next(only) } else { End::Switch(targets) }
    }

    /// The new frame, or the same one if the stack already holds it.
    fn push(&mut self, here: Start, token: Token, resume: u32) -> Result<Result<FrameId, FrameId>, TooLarge> {
        let frame = Frame { parent: here.frame, token, function: self.function(here), resume };
        if let Some(twin) = self.contexts.twin(&frame) {
            return Ok(Err(twin));
        }
        if self.contexts.stack(here.frame).count() >= MAX_DEPTH {
            return Err(TooLarge::Depth);
        }
        let id = self.contexts.push(frame);
        self.owners.insert(id, here.function);
        Ok(Ok(id))
    }

    fn pop(&mut self, here: Start, token: Token, mut mark: impl FnMut(Mark)) -> End {
        let stack: Vec<_> = self.contexts.stack(here.frame).collect();
        for (id, frame) in stack {
            if frame.token == token {
                let joins = self.function(here).reconvergence == Reconvergence::TokenStack;
                let entry = if joins { Entry::Resume(id) } else { Entry::Plain };
                let function = self.owners[&id];
                return self.goto(Start { frame: frame.parent, function, instruction: frame.resume, entry });
            }
            mark(Mark::Leave(Region::Token(id)));
        }
        if token == Token::Return {
            return End::Exit;
        }
        self.lose(here, "pops a token that was never pushed")
    }

    fn call(
        &mut self,
        id: BlockId,
        here: Start,
        callee: &Callee,
        mut mark: impl FnMut(Mark),
    ) -> Result<End, TooLarge> {
        let callees = match callee {
            Callee::Indirect { targets, .. } => {
                self.learnt.0.get(&(self.function(here).name.clone(), here.instruction)).unwrap_or(targets)
            }
            direct => std::slice::from_ref(direct),
        };
        let entry = |callee: &Callee| match callee {
            Callee::Local(target) => Some((here.function, target.0)),
            Callee::Named(name) => self.program.by_name.get(&**name).map(|&function| (function, 0)),
            Callee::Indirect { .. } | Callee::Unresolved => None,
        };
        let has_code =
            |&(function, _): &(usize, u32)| !self.program.module.functions[function].instructions.is_empty();
        let entries: Vec<_> = callees.iter().filter_map(entry).filter(has_code).collect();
        match self.push(here, Token::Return, here.instruction + 1)? {
            Ok(frame) if !entries.is_empty() => {
                if self.function(here).reconvergence == Reconvergence::TokenStack {
                    mark(Mark::Open(Region::Token(frame)));
                }
                let start =
                    |(function, instruction)| Start { frame, function, instruction, entry: Entry::Plain };
                Ok(self.switch(entries.into_iter().map(start).collect()))
            }
            _ if matches!(callees, [Callee::Named(name)] if &**name == ASSERTION_FAILURE) => Ok(End::Trap),
            _ => {
                self.opaque_calls.push(Point { block: id, instruction: here.instruction });
                Ok(self.goto(here.at(here.instruction + 1)))
            }
        }
    }

    /// An indirect branch with no stated targets. Straight after PRET it is a call, and comes back.
    fn lost_branch(&mut self, id: BlockId, here: Start, mark: impl FnMut(Mark)) -> End {
        let top = self.contexts.stack(here.frame).next();
        if top.is_some_and(|(_, frame)| {
            frame.token == Token::Return && frame.resume.abs_diff(here.instruction) <= 2
        }) {
            self.opaque_calls.push(Point { block: id, instruction: here.instruction });
            return self.pop(here, Token::Return, mark);
        }
        self.lose(
            here,
            "jumps to targets that the listing does not state; check the cubin or nvdisasm's output",
        )
    }

    fn lose(&mut self, here: Start, why: &str) -> End {
        let function = self.function(here);
        let instruction = &function.instructions[here.instruction as usize];
        self.problems
            .push(format!("`{}` at {:#x} in {} {why}", instruction.text, instruction.address, function.name));
        End::Trap
    }

    /// Renumbers the blocks in reverse post-order and derives the graph's structure.
    fn finish(self, blocks: Vec<Block<'m>>) -> Cfg<'m> {
        let mut graph = DiGraph::<(), ()>::new();
        let nodes: Vec<_> = blocks.iter().map(|_| graph.add_node(())).collect();
        for (block, &node) in blocks.iter().zip(&nodes) {
            graph.extend_with_edges(block.end.successors().map(|next| (node, nodes[next.index()])));
        }
        let mut number = vec![BlockId::ENTRY; blocks.len()];
        let post_order = DfsPostOrder::new(&graph, NodeIndex::new(0)).iter(&graph);
        for (node, position) in post_order.zip((0..blocks.len() as u32).rev()) {
            number[node.index()] = BlockId(position);
        }
        let mut numbered: Vec<_> = number.iter().zip(blocks).collect();
        numbered.sort_by_key(|(id, _)| **id);
        let mut blocks: Vec<_> = numbered.into_iter().map(|(_, block)| block).collect();
        let renumber = |id: &mut BlockId| *id = number[id.index()];
        for from in 0..blocks.len() {
            match &mut blocks[from].end {
                End::Next(next) => renumber(next),
                End::Fork { taken, skipped } => [taken, skipped].into_iter().for_each(renumber),
                End::Switch(targets) => targets.iter_mut().for_each(renumber),
                End::Exit | End::Trap => {}
            }
            for next in blocks[from].end.clone().successors() {
                blocks[next.index()].predecessors.push(BlockId(from as u32));
            }
        }
        let mut opaque_calls = self.opaque_calls;
        opaque_calls.iter_mut().for_each(|point| renumber(&mut point.block));
        opaque_calls.sort();
        let (dominance, loops) = (Dominance::new(&blocks), Loops::new(&blocks));
        let mut cfg = Cfg {
            ancestors: vec![Default::default(); blocks.len()],
            blocks,
            contexts: self.contexts,
            dominance,
            loops,
            opaque_calls,
            problems: self.problems,
        };
        if matches!(cfg[BlockId::ENTRY].function.reconvergence, Reconvergence::PostDominator { .. }) {
            cfg.mark_post_dominators();
        }
        cfg
    }
}
