//! Which lanes of a warp run next, under either scheduler.
//!
//! The lanes are split into paths, and the last path runs. Before Volta the list is the token
//! stack, so nothing can overtake its top. From Volta on, any path that is ready can move up.

use super::program::Pc;
use super::{BranchOrder, Lanes};
use crate::ir::{ConvergenceBarrier, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    Ready,
    /// Ready, and no convergence barrier waits for it.
    Yielded,
    /// Parked until the paths above it are gone.
    Token(Token),
    Convergence(ConvergenceBarrier),
    /// `anywhere` lets it meet lanes at other such instructions with the same mask.
    WarpSync {
        mask: Lanes,
        anywhere: bool,
    },
    /// A named barrier, or from 16 on that of the cluster or of a warpgroup.
    Barrier(u8),
}

/// `pc` is the instruction that the lanes wait at; for a token, where they resume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    pub pc: Pc,
    pub lanes: Lanes,
    pub wait: Wait,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Flow {
    pub paths: Vec<Path>,
    pub live: Lanes,
    /// The convergence barriers that have members, oldest first. A callee may use its caller's
    /// barrier again, so a lane's is the newest that it is a member of.
    pub barriers: Vec<(ConvergenceBarrier, Lanes)>,
    pub uses_tokens: bool,
    /// The calls that lanes are inside, outermost first.
    calls: Vec<(Pc, Lanes)>,
}

impl Path {
    pub fn is_ready(&self) -> bool {
        matches!(self.wait, Wait::Ready | Wait::Yielded)
    }
}

impl Flow {
    pub fn new(lanes: Lanes, uses_tokens: bool) -> Flow {
        let paths = vec![Path { pc: 0, lanes, wait: Wait::Ready }];
        Flow { paths, live: lanes, barriers: Vec::new(), uses_tokens, calls: Vec::new() }
    }

    pub fn running(&self) -> Option<Path> {
        self.paths.last().copied().filter(Path::is_ready)
    }

    fn top(&mut self) -> &mut Path {
        self.paths.last_mut().expect("only a running path executes instructions")
    }

    pub fn jump(&mut self, pc: Pc) {
        self.top().pc = pc;
    }

    /// Takes `lanes` out of the running path; the others go on to the next instruction.
    fn detach(&mut self, lanes: Lanes) -> Pc {
        let top = self.top();
        top.lanes -= lanes;
        top.pc += 1;
        top.pc - 1
    }

    /// Sends each group of the running lanes to its target.
    pub fn branch(&mut self, groups: &[(Pc, Lanes)], order: BranchOrder) {
        self.detach(groups.iter().map(|&(_, lanes)| lanes).collect());
        let first = self.paths.len() - 1;
        self.paths.extend(groups.iter().map(|&(pc, lanes)| Path { pc, lanes, wait: Wait::Ready }));
        let sides = &mut self.paths[first..];
        if matches!(order, BranchOrder::More | BranchOrder::Fewer) {
            sides.sort_by_key(|path| path.lanes.count());
        }
        if matches!(order, BranchOrder::FallThrough | BranchOrder::Fewer) {
            sides.reverse();
        }
        self.settle();
    }

    pub fn push_token(&mut self, kind: Token, resume: Pc) {
        self.paths
            .insert(self.paths.len() - 1, Path { pc: resume, lanes: Lanes::NONE, wait: Wait::Token(kind) });
    }

    /// Parks `lanes` at the newest token of the kind, if there is one.
    pub fn park(&mut self, kind: Token, lanes: Lanes) -> Option<()> {
        self.paths.iter_mut().rfind(|path| path.wait == Wait::Token(kind))?.lanes |= lanes;
        self.detach(lanes);
        self.settle();
        Some(())
    }

    /// Notes that `lanes` are about to leave the call at `site`. Returns how many calls are open.
    pub fn enter_call(&mut self, site: Pc, lanes: Lanes) -> usize {
        if self.uses_tokens {
            self.push_token(Token::Return, site + 1);
        } else {
            self.calls.push((site, lanes));
        }
        self.paths.len() + self.calls.len()
    }

    /// Returns from the innermost call of each of `lanes`. Outside any call, they exit.
    pub fn leave_call(&mut self, lanes: Lanes, order: BranchOrder) {
        if self.uses_tokens {
            return self.park(Token::Return, lanes).unwrap_or_else(|| self.exit(lanes));
        }
        let (mut left, mut groups) = (lanes, Vec::<(Pc, Lanes)>::new());
        for (site, callers) in self.calls.iter_mut().rev() {
            let returning = *callers & left;
            *callers -= returning;
            left -= returning;
            match groups.iter_mut().find(|(pc, _)| *pc == *site + 1) {
                Some((_, group)) => *group |= returning,
                None => groups.extend((!returning.is_empty()).then_some((*site + 1, returning))),
            }
        }
        self.calls.retain(|(_, callers)| !callers.is_empty());
        self.live -= left;
        self.top().lanes -= left;
        self.branch(&groups, order);
    }

    /// The calls that `lane` is inside, innermost first.
    pub fn call_sites(&self, lane: usize) -> Vec<Pc> {
        let position = self.paths.iter().position(|path| path.lanes.has(lane)).unwrap_or(0);
        let tokens = self.paths[..position].iter().filter(|path| path.wait == Wait::Token(Token::Return));
        let calls = self.calls.iter().filter(|(_, callers)| callers.has(lane));
        tokens.map(|token| token.pc.saturating_sub(1)).chain(calls.map(|&(site, _)| site)).rev().collect()
    }

    pub fn exit(&mut self, lanes: Lanes) {
        self.live -= lanes;
        self.detach(lanes);
        self.settle();
    }

    /// Makes each group of the running lanes wait at this instruction.
    pub fn block(&mut self, groups: impl IntoIterator<Item = (Wait, Lanes)>) {
        let Some(mut rest) = self.paths.pop() else { return };
        for (wait, lanes) in groups {
            // The token stack cannot leave part of a path behind.
            let lanes = if self.uses_tokens { rest.lanes } else { lanes };
            rest.lanes -= lanes;
            self.paths.push(Path { pc: rest.pc, lanes, wait });
        }
        self.paths.push(Path { pc: rest.pc + 1, ..rest });
    }

    /// Sends the running path to the back of the queue.
    pub fn give_way(&mut self) {
        self.top().pc += 1;
        if self.paths.len() > 1 && !self.uses_tokens {
            self.top().wait = Wait::Yielded;
            self.paths.rotate_right(1);
            self.settle();
        }
    }

    pub fn lanes_where(&self, test: impl Fn(&Path) -> bool) -> Lanes {
        self.paths.iter().filter(|path| test(path)).map(|path| path.lanes).collect()
    }

    /// Lets the waiting paths that pass `test` go on, together where they are at one instruction.
    pub fn release(&mut self, test: impl Fn(&Path) -> bool) {
        let mut released: Vec<Path> = Vec::new();
        self.paths.retain(|path| {
            if !test(path) {
                return true;
            }
            match released.iter_mut().find(|other| other.pc == path.pc + 1) {
                Some(other) => other.lanes |= path.lanes,
                None => released.push(Path { pc: path.pc + 1, lanes: path.lanes, wait: Wait::Ready }),
            }
            false
        });
        // A path that is running is not interrupted. On a token stack none was: the one that waited is on top.
        let running = !self.uses_tokens
            && self.paths.last().is_some_and(|top| top.wait == Wait::Ready && !top.lanes.is_empty());
        let position = self.paths.len() - usize::from(running);
        self.paths.splice(position..position, released);
    }

    fn membership(&self, barrier: ConvergenceBarrier, lanes: Lanes) -> Option<usize> {
        self.barriers.iter().rposition(|&(name, members)| name == barrier && !(members & lanes).is_empty())
    }

    /// Takes each of `lanes` out of its barrier of that name.
    pub fn leave(&mut self, barrier: ConvergenceBarrier, mut lanes: Lanes) {
        while let Some(index) = self.membership(barrier, lanes) {
            let members = &mut self.barriers[index].1;
            (*members, lanes) = (*members - lanes, lanes - *members);
        }
    }

    /// The lanes that `path` still waits for at a convergence barrier or a warp sync.
    pub fn awaited(&self, path: &Path) -> Lanes {
        match path.wait {
            Wait::Convergence(barrier) => {
                let members =
                    self.membership(barrier, path.lanes).map_or(Lanes::NONE, |index| self.barriers[index].1);
                let is_here = |other: &Path| other.wait == path.wait && other.pc == path.pc;
                // Lanes that wait at a sync give way as yielding ones do.
                let gives_way = |other: &Path| {
                    matches!(other.wait, Wait::Yielded | Wait::WarpSync { .. } | Wait::Barrier(_))
                };
                (members & self.live) - self.lanes_where(|other| is_here(other) || gives_way(other))
            }
            Wait::WarpSync { mask, anywhere } => {
                let meets = |other: &Path| match other.wait {
                    Wait::WarpSync { .. } => other.pc == path.pc || anywhere && other.wait == path.wait,
                    _ => false,
                };
                (mask & self.live) - self.lanes_where(meets)
            }
            _ => Lanes::NONE,
        }
    }

    /// Opens the convergence barriers that are complete, and puts a ready path on top if it may.
    pub fn settle(&mut self) {
        if self.uses_tokens {
            self.paths.retain(|path| !path.lanes.is_empty() || matches!(path.wait, Wait::Token(_)));
            while self.paths.pop_if(|top| top.lanes.is_empty()).is_some() {}
            if let Some(top @ Path { wait: Wait::Token(_), .. }) = self.paths.last_mut() {
                top.wait = Wait::Ready;
            }
            return;
        }
        let is_complete = |flow: &Flow, path: &Path| {
            matches!(path.wait, Wait::Convergence(_)) && flow.awaited(path).is_empty()
        };
        while let Some(&Path { wait: wait @ Wait::Convergence(barrier), pc, lanes }) =
            self.paths.iter().find(|path| is_complete(self, path))
        {
            let members = self.membership(barrier, lanes).map_or(lanes, |index| self.barriers[index].1);
            let goes = |path: &Path| path.wait == wait && path.pc == pc && !(path.lanes & members).is_empty();
            self.leave(barrier, self.lanes_where(goes));
            self.release(goes);
        }
        self.paths.retain(|path| !path.lanes.is_empty());
        self.barriers.retain(|&(_, members)| !(members & self.live).is_empty());
        if let Some(position) = self.paths.iter().rposition(Path::is_ready) {
            let next = self.paths.remove(position);
            // Lanes that yielded at one instruction resume together.
            let joins =
                |path: &Path| next.wait == Wait::Yielded && path.wait == Wait::Yielded && path.pc == next.pc;
            let lanes = next.lanes | self.lanes_where(joins);
            self.paths.retain(|path| !joins(path));
            self.paths.push(Path { pc: next.pc, lanes, wait: Wait::Ready });
        }
    }
}
