//! Loads, stores, atomics and fences. Ordering becomes the fences that ptxas puts around them.

use super::layout::Home;
use super::operands::Slot;
use super::value::*;
use super::{Lowering, Parts};
use crate::frontend::ptx::operand::Operand;
use crate::frontend::ptx::syntax::{Class, StateSpace, Type};
use crate::ir::Expr::{self, Const};
use crate::ir::{
    Access, AtomicOp, Bank, Coherence, Format, FunctionKind, Half, Op, Output, Reg, Scope, Sign, Space,
    Special, Width,
};

const SCOPES: [(&str, Scope); 5] = [
    ("cta", Scope::Block),
    ("cluster", Scope::Cluster),
    ("gpu", Scope::Device),
    ("gl", Scope::Device),
    ("sys", Scope::System),
];

impl Parts<'_, '_> {
    fn state_space(&self) -> Option<StateSpace> {
        self.modifiers.iter().find_map(|word| StateSpace::parse(word))
    }

    /// The type of an element, and how many the access moves.
    fn elements(&self) -> Option<(Type, u32)> {
        Some((self.source_type()?, self.pick(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)))
    }

    fn scope(&self) -> Scope {
        self.pick(&SCOPES).unwrap_or(Scope::Device)
    }

    fn coherence(&self) -> Coherence {
        let has_any = |modifiers: &[&str]| modifiers.iter().any(|modifier| self.has(modifier));
        if has_any(&["volatile", "mmio", "wt"]) {
            Coherence::Strong(Scope::System)
        } else if self.has("nc") || self.mnemonic == "ldu" || self.state_space() == Some(StateSpace::Constant)
        {
            Coherence::ReadOnly
        } else if matches!(self.mnemonic, "atom" | "red")
            || has_any(&["relaxed", "acquire", "release", "cg", "cv"])
        {
            Coherence::Strong(self.scope())
        } else {
            Coherence::Plain
        }
    }

    /// `ops` with the fence that a release needs before it, and an acquire after.
    fn ordered(&self, ops: Vec<Op>) -> Vec<Op> {
        let (scope, both) = (self.scope(), self.has("acq_rel"));
        let before = (both || self.has("release")).then_some(Op::Fence { scope, invalidates_cache: false });
        let after = ((both || self.has("acquire")) && scope > Scope::Block).then_some(Op::InvalidateCache);
        before.into_iter().chain(ops).chain(after).collect()
    }
}

pub fn fence(parts: &Parts) -> Option<Vec<Op>> {
    // These order another proxy, mbarriers or shared memory alone.
    let is_restricted =
        |word: &&str| ["proxy", "mbarrier_init", "sync_restrict"].iter().any(|it| word.starts_with(it));
    let nothing = Op::Compute(Vec::new());
    if parts.modifiers.iter().any(is_restricted) {
        return Some(vec![nothing]);
    }
    let scope = parts.pick(&SCOPES)?;
    let invalidates_cache = scope > Scope::Block && !parts.has("release");
    Some(vec![match (parts.has("acquire"), invalidates_cache) {
        (false, _) => Op::Fence { scope, invalidates_cache },
        (true, true) => Op::InvalidateCache,
        (true, false) => nothing,
    }])
}

fn width(of: Type, count: u32) -> Width {
    let sign = if count == 1 { of.sign() } else { Sign::Unsigned };
    match of.bytes() * count {
        1 => Width::Byte(sign),
        2 => Width::Short(sign),
        bytes => Width::Words((bytes / 4) as u8),
    }
}

/// The base and the offset of `[base+offset]`.
pub fn address<'a>(operand: &Operand<'a>) -> Option<(Operand<'a>, i64)> {
    match operand {
        Operand::Address(parts) => match *parts.as_slice() {
            [Operand::Name(name, offset)] => Some((Operand::Name(name, 0), offset)),
            [Operand::Integer(address)] => Some((Operand::Integer(address), 0)),
            _ => None,
        },
        _ => None,
    }
}

impl<'a> Lowering<'_, 'a> {
    pub fn access(&mut self, parts: &Parts<'_, 'a>, operand: &Operand<'a>) -> Option<Access> {
        let ((base, offset), (of, count)) = (address(operand)?, parts.elements()?);
        let space = match (parts.state_space(), base.name().and_then(|name| self.scopes.home(name))) {
            (Some(StateSpace::Shared), _) | (_, Some(Home::Shared(_))) => Space::Shared,
            (Some(StateSpace::Local | StateSpace::Parameter), _) | (_, Some(Home::Local(_))) => Space::Local,
            (Some(_), _) | (_, Some(_)) => Space::Global,
            (None, None) => Space::Generic,
        };
        let base = Wide::of(self.read_raw(&base, Type::U64)?);
        let (Wide { low, high }, offset) = match i32::try_from(offset) {
            Ok(offset) => (base, offset),
            Err(_) => (base.add(Wide::constant(offset as u64)), 0),
        };
        let high = matches!(space, Space::Global | Space::Generic).then_some(high);
        Some(Access { space, low, high, offset, width: width(of, count), coherence: parts.coherence() })
    }

    /// The registers of the `.param` variable that an access names, and the first bit that it touches.
    fn parameter_registers(
        &mut self,
        parts: &Parts<'_, 'a>,
        operand: &Operand<'a>,
    ) -> Option<(Vec<Reg>, u32)> {
        let (base, offset) =
            address(operand).filter(|_| parts.state_space() == Some(StateSpace::Parameter))?;
        let binding = self.scopes.binding(base.name()?)?;
        let in_registers = binding.declaration.space == StateSpace::Parameter && binding.home.is_none();
        in_registers.then(|| (self.storage(binding), 8 * u32::from(offset as u16)))
    }

    pub fn load(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        let ([result, source, ..], (of, count)) = (parts.operands, parts.elements()?) else { return None };
        if let Some((registers, bit)) = self.parameter_registers(parts, source) {
            let words: Words = registers.into_iter().map(Expr::Reg).collect();
            return Some(vec![self.scatter(result, of, &words, bit)?]);
        }
        if parts.state_space() == Some(StateSpace::Parameter) && self.routine.kind == FunctionKind::Kernel {
            let (base, offset) = address(source)?;
            let (start, offset) = (self.word(&base)?, offset as u32);
            // A parameter narrower than a word need not begin at one.
            let skew = if let Const(start) = start { start.wrapping_add(offset) % 4 } else { 0 };
            let word = |index: u32| start.clone() + Const(offset.wrapping_sub(skew).wrapping_add(4 * index));
            let words =
                (0..(of.bytes() * count).div_ceil(4)).map(|i| Expr::Bank(Bank::Parameters, word(i).into()));
            return Some(vec![self.scatter(result, of, &words.collect::<Words>(), 8 * skew)?]);
        }
        let access = self.access(parts, source)?;
        let (outputs, fix_up) = self.receive(result, of, count)?;
        Some(parts.ordered([Op::Load { outputs, access }].into_iter().chain(fix_up).collect()))
    }

    /// Gives each member of `result` its element of `words`, the first of which starts at `bit`.
    fn scatter(&mut self, result: &Operand<'a>, of: Type, words: &[Expr], bit: u32) -> Option<Op> {
        let members = (0..).zip(result.members());
        let assignments =
            members.map(|(i, member)| self.assignments(member, of, field(words, bit + i * of.bits, of)?));
        Some(Op::Compute(assignments.collect::<Option<Vec<_>>>()?.concat()))
    }

    /// Where the words from memory go, and what then unpacks or extends them if they do not fit as they are.
    fn receive(&mut self, result: &Operand<'a>, of: Type, count: u32) -> Option<(Vec<Output>, Option<Op>)> {
        let outputs = result.members().iter().map(|member| self.outputs(member, of));
        let outputs = outputs.collect::<Option<Vec<_>>>()?.concat();
        let words = (of.bytes() * count).div_ceil(4) as usize;
        if outputs.len() == words {
            return Some((outputs, None));
        }
        let staged: Vec<Reg> = (0..words).map(|word| self.registers.get(Slot::Result(word), false)).collect();
        let fix_up =
            self.scatter(result, of, &staged.iter().copied().map(Expr::Reg).collect::<Words>(), 0)?;
        Some((staged.into_iter().map(Some).collect(), Some(fix_up)))
    }

    /// The words that a store or an atomic sends to memory.
    fn gather(&mut self, source: &Operand<'a>, of: Type, count: u32) -> Option<Words> {
        match source {
            Operand::List(members) if members.len() == count as usize => {
                let of = if of.bits < 32 { Type::unsigned(of.bits) } else { of };
                // A sink leaves its part undefined.
                let member =
                    |it: &Operand<'a>| if it.name() == Some("_") { Operand::Integer(0) } else { it.clone() };
                Some(pack(self.read_each(&members.iter().map(member).collect::<Vec<_>>(), of)?, of.bits))
            }
            _ => self.read_raw(source, Type { bits: of.bits * count, ..of }),
        }
    }

    pub fn store(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        let ([target, source, ..], (of, count)) = (parts.operands, parts.elements()?) else { return None };
        let mut words = self.gather(source, of, count)?;
        let Some((registers, bit)) = self.parameter_registers(parts, target) else {
            return Some(parts.ordered(vec![Op::Store { access: self.access(parts, target)?, words }]));
        };
        let registers = registers.get(bit as usize / 32..)?.get(..words.len())?;
        if of.bits * count < 32 {
            let mask = low_bits(Const(of.bits * count)).shift_left(bit % 32);
            let kept = Expr::Reg(registers[0]) & (!mask.clone());
            words[0] = kept | (words[0].clone().shift_left(bit % 32) & mask);
        }
        Some(vec![Op::Compute(registers.iter().copied().zip(words).collect())])
    }

    pub fn atomic(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        let (of, count) = parts.elements()?;
        let (result, rest) = parts.operands.split_at_checked(usize::from(parts.mnemonic == "atom"))?;
        let op = atomic_op(parts, of, count)?;
        let (target, compare, operand) = match (op, rest) {
            (AtomicOp::CompareSwap, [target, old, new, ..]) => (target, self.read(old, of)?, new),
            (AtomicOp::CompareSwap, _) => return None,
            (_, [target, operand, ..]) => (target, Vec::new(), operand),
            _ => return None,
        };
        let (access, operand) = (self.access(parts, target)?, self.gather(operand, of, count)?);
        let (outputs, fix_up) = match result.first() {
            Some(result) => self.receive(result, of, count)?,
            None => (Vec::new(), None),
        };
        Some(parts.ordered(
            [Op::Atomic { op, outputs, access, operand, compare }].into_iter().chain(fix_up).collect(),
        ))
    }

    /// `cvta` and `isspacep`. Global addresses are generic as they stand.
    pub fn convert_address(&mut self, parts: &Parts<'_, 'a>) -> Option<Op> {
        let ([result, source], space) = (parts.operands, parts.state_space()?) else { return None };
        let Wide { low, high } = Wide::of(self.read_raw(source, Type::U64)?);
        let is_in = |window: fn(Half) -> Special| high.clone().equals(Expr::Special(window(Half::High)));
        let window: Option<fn(Half) -> Special> = match space {
            StateSpace::Shared => Some(Special::SharedWindow),
            StateSpace::Local => Some(Special::LocalWindow),
            StateSpace::Parameter if self.routine.kind == FunctionKind::Device => Some(Special::LocalWindow),
            StateSpace::Parameter => return Some(self.opaque(parts)),
            _ => None,
        };
        let words = match (parts.mnemonic, window) {
            ("isspacep", Some(window)) => vec![is_in(window)],
            ("isspacep", None) if space == StateSpace::Constant => vec![Expr::FALSE],
            ("isspacep", None) => {
                vec![(is_in(Special::SharedWindow) | is_in(Special::LocalWindow)).negated()]
            }
            (_, Some(window)) if parts.has("to") => vec![(low - Expr::Special(window(Half::Low)))],
            (_, Some(window)) => {
                vec![(low + Expr::Special(window(Half::Low))), Expr::Special(window(Half::High))]
            }
            (_, None) => vec![low, high],
        };
        self.assign(result, Type::U64, words)
    }
}

fn atomic_op(parts: &Parts, of: Type, count: u32) -> Option<AtomicOp> {
    let op = parts.pick(&[
        ("add", AtomicOp::Add),
        ("min", AtomicOp::Min(of.sign())),
        ("max", AtomicOp::Max(of.sign())),
        ("inc", AtomicOp::Increment),
        ("dec", AtomicOp::Decrement),
        ("and", AtomicOp::And),
        ("or", AtomicOp::Or),
        ("xor", AtomicOp::Xor),
        ("exch", AtomicOp::Exchange),
        ("cas", AtomicOp::CompareSwap),
    ])?;
    Some(match (of.class, op) {
        (Class::Float(Format::F32 | Format::F64), AtomicOp::Add) if count == 1 => AtomicOp::FloatAdd,
        (Class::Float(_) | Class::Packed, _) => AtomicOp::OtherFloat,
        _ => op,
    })
}
