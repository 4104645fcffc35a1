//! Call and token stacks, interned so that one number names a whole stack.

use rustc_hash::FxHashMap;

use crate::ir::{Function, Instruction, Token};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameId(u32);

impl FrameId {
    pub const ROOT: FrameId = FrameId(0);
}

#[derive(Clone, Copy)]
pub struct Frame<'m> {
    pub parent: FrameId,
    pub token: Token,
    /// Where lanes go on when the frame is popped.
    pub function: &'m Function,
    pub resume: u32,
}

#[derive(Default)]
pub struct Contexts<'m> {
    frames: Vec<Frame<'m>>,
    known: FxHashMap<(FrameId, Token, *const Function, u32), FrameId>,
}

impl<'m> Contexts<'m> {
    pub fn push(&mut self, frame: Frame<'m>) -> FrameId {
        *self.known.entry((frame.parent, frame.token, frame.function, frame.resume)).or_insert_with(|| {
            self.frames.push(frame);
            FrameId(self.frames.len() as u32)
        })
    }

    /// The frames from `top` down.
    pub fn stack(&self, top: FrameId) -> impl Iterator<Item = (FrameId, Frame<'m>)> + '_ {
        let frame = |id: FrameId| Some((id, self.frames[id.0.checked_sub(1)? as usize]));
        std::iter::successors(frame(top), move |(_, above)| frame(above.parent))
    }

    /// The frame on the stack that does the same as `frame`: a recursion, or a token pushed again
    /// by a loop that never pops it.
    pub fn twin(&self, frame: &Frame<'m>) -> Option<FrameId> {
        let same = |other: &Frame| {
            (other.token, other.resume) == (frame.token, frame.resume)
                && std::ptr::eq(other.function, frame.function)
        };
        self.stack(frame.parent).find(|(_, other)| same(other)).map(|(id, _)| id)
    }

    pub fn calls(&self, top: FrameId) -> impl Iterator<Item = &'m Instruction> + '_ {
        let returns = self.stack(top).filter(|(_, frame)| frame.token == Token::Return);
        returns
            .filter_map(|(_, frame)| frame.function.instructions.get(frame.resume.checked_sub(1)? as usize))
    }
}
