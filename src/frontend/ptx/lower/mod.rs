//! Statements to instructions.
//!
//! A value of 64 bits is two registers. One of fewer than 32 has unspecified upper bits, which each
//! reader extends by its own type.

mod control;
mod float;
mod integer;
mod layout;
mod memory;
mod operands;
mod pipeline;
mod special;
mod sync;
mod value;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::operand::Operand;
use super::syntax::{self, File, Position, Routine, Statement, Type};
use crate::ir::{
    Attributes, Expr, Function, InstrIndex, Instruction, Meaning, Module, Op, Reconvergence, Reg, SourceLine,
};
use layout::Layout;
use operands::{Registers, Scopes};

/// The first architecture with independent thread scheduling.
const VOLTA: u16 = 70;
/// Beyond this, a chain of `inlined_at` keeps only its two ends.
const MAX_INLINING: usize = 64;

/// Instructions that take no part in control or synchronisation, and whose results are not modelled.
const OPAQUE: &str = "alloca applypriority brkpt createpolicy discard fabric \
    fns getctarank griddepcontrol istypep ldmatrix mapa mma movmatrix multimem pmevent prefetch prefetchu \
    vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 \
    stackrestore stacksave stmatrix suld suq sured sust tensormap tex tld4 txq vabsdiff \
    vshl vshr vsub vsub2 vsub4 wgmma wmma";

pub fn module(file: &File) -> Module {
    let layout = Layout::new(file);
    let mut registers = Registers::default();
    let functions =
        file.routines.iter().map(|routine| Lowering::new(file, &layout, routine, &mut registers).run());
    Module {
        target: file.arch.map(Into::into),
        functions: functions.collect(),
        variables: layout::variables(file),
        problems: file.problems.clone(),
        ..Module::default()
    }
}

/// An instruction's opcode taken apart, and its operands.
struct Parts<'s, 'a> {
    mnemonic: &'a str,
    modifiers: Vec<&'a str>,
    /// Those modifiers that are types.
    types: Vec<Type>,
    operands: &'s [Operand<'a>],
}

impl<'s, 'a> Parts<'s, 'a> {
    fn of(instruction: &'s syntax::Instruction<'a>) -> Option<Parts<'s, 'a>> {
        let mut words = instruction.opcode.split('.');
        let (mnemonic, modifiers): (_, Vec<_>) = (words.next()?, words.collect());
        let types = modifiers.iter().filter_map(|word| Type::parse(word)).collect();
        Some(Parts { mnemonic, modifiers, types, operands: instruction.operands.as_deref()? })
    }

    fn has(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    /// The meaning of the first modifier that `table` lists.
    fn pick<T: Copy>(&self, table: &[(&str, T)]) -> Option<T> {
        self.modifiers
            .iter()
            .find_map(|word| table.iter().find(|(name, _)| name == word))
            .map(|entry| entry.1)
    }

    /// The type of the operation; of its source, where there are two.
    fn source_type(&self) -> Option<Type> {
        self.types.last().copied()
    }
}

/// The state of one function. Each `Option` that its methods return is none for an instruction
/// that is malformed or not known.
struct Lowering<'s, 'a> {
    file: &'s File<'a>,
    layout: &'s Layout<'a>,
    routine: &'s Routine<'a>,
    registers: &'s mut Registers,
    scopes: Scopes<'s, 'a>,
    /// By the number of its statement, the instruction that a label stands before.
    labels: FxHashMap<u32, InstrIndex>,
    chains: FxHashMap<Position, Arc<[SourceLine]>>,
    source: Option<Arc<[SourceLine]>>,
    next_address: u32,
    instructions: Vec<Instruction>,
    problems: Vec<String>,
}

impl<'s, 'a> Lowering<'s, 'a> {
    fn new(
        file: &'s File<'a>,
        layout: &'s Layout<'a>,
        routine: &'s Routine<'a>,
        registers: &'s mut Registers,
    ) -> Self {
        Lowering {
            file,
            layout,
            routine,
            scopes: Scopes::new(routine, layout, registers),
            registers,
            labels: FxHashMap::default(),
            chains: FxHashMap::default(),
            source: None,
            next_address: 0,
            instructions: Vec::new(),
            problems: Vec::new(),
        }
    }

    fn run(mut self) -> Function {
        let routine = self.routine;
        let prologue = self.prologue();
        self.emit(prologue, None, &routine.name.into(), routine.first_line);
        for (number, statement) in routine.body.iter().enumerate() {
            match statement {
                Statement::Open => self.scopes.open(number),
                Statement::Close => self.scopes.close(),
                Statement::Label(_) => _ = self.labels.insert(number as u32, self.next_index()),
                Statement::Declare(variable) => self.scopes.declare(variable, number, self.registers),
                Statement::Targets(..) | Statement::Prototype(..) => {}
                Statement::Location { at, inlined_at } => self.locate(*at, *inlined_at),
                Statement::Instruction(instruction) => self.instruction(instruction),
            }
        }
        self.close_body();
        self.resolve_labels();
        Function {
            name: routine.name.into(),
            kind: routine.kind,
            reconvergence: Reconvergence::PostDominator { yields: self.yields() },
            instructions: self.instructions,
            attributes: Attributes {
                parameters: layout::kernel_parameters(routine),
                max_threads: routine.max_threads,
                block_shape: routine.block_shape,
                cluster_shape: routine.cluster_shape,
                static_shared_bytes: Some(self.layout.static_shared_bytes),
                ..Attributes::default()
            },
            problems: self.problems,
        }
    }

    fn yields(&self) -> bool {
        self.file.arch.is_some_and(|arch| arch.number >= VOLTA)
    }

    fn next_index(&self) -> InstrIndex {
        InstrIndex(self.instructions.len() as u32)
    }

    fn locate(&mut self, at: Position, inlined_at: Option<Position>) {
        let line_of = |position: Position| {
            let file = self.file.sources.get(&position.file).filter(|_| position.line > 0)?;
            Some(SourceLine { file: file.clone(), line: position.line })
        };
        // A caller is named by its position alone; its own callers are those of its latest `.loc`.
        let callers = inlined_at.map_or_else(Vec::new, |caller| match self.chains.get(&caller) {
            Some(chain) => chain[chain.len().saturating_sub(MAX_INLINING)..].to_vec(),
            None => line_of(caller).into_iter().collect(),
        });
        let chain: Arc<[SourceLine]> = line_of(at).into_iter().chain(callers).collect();
        if !chain.is_empty() {
            self.source = Some(chain.clone());
        }
        self.chains.insert(at, chain);
    }

    fn instruction(&mut self, instruction: &syntax::Instruction<'a>) {
        let guard = instruction.guard.as_ref().map(|guard| self.predicate(guard));
        let parts = Parts::of(instruction).filter(|_| guard != Some(None));
        let ops = parts.as_ref().and_then(|parts| self.operation(parts)).unwrap_or_else(|| {
            let outputs = parts.map_or_else(Vec::new, |parts| self.written(&parts));
            vec![Op::Unknown { mnemonic: instruction.opcode.into(), outputs }]
        });
        self.emit(ops, guard.flatten(), &instruction.text, instruction.line);
        self.next_address += 1;
    }

    fn operation(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        match parts.mnemonic {
            "st" | "red" if parts.has("async") || parts.has("bulk") => self.asynchronous(parts),
            "cp" | "setmaxnreg" | "tcgen05" | "clusterlaunchcontrol" => self.asynchronous(parts),
            "ld" | "ldu" => self.load(parts),
            "st" => self.store(parts),
            "atom" | "red" => self.atomic(parts),
            "membar" | "fence" => memory::fence(parts),
            "cvta" | "isspacep" => self.convert_address(parts).map(|op| vec![op]),
            "bar" | "barrier" => self.barrier(parts),
            "wgmma" if parts.has("fence") => Some(vec![Op::WarpgroupSync]),
            "mbarrier" => self.mbarrier(parts),
            "vote" | "activemask" | "shfl" | "match" | "redux" | "elect" => self.collective(parts),
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "nanosleep" => self.control(parts),
            _ if OPAQUE.split(' ').any(|name| name == parts.mnemonic) => Some(vec![self.opaque(parts)]),
            _ => self.arithmetic(parts).map(|op| vec![op]),
        }
    }

    fn opaque(&mut self, parts: &Parts<'_, 'a>) -> Op {
        let read =
            parts.operands.iter().enumerate().filter(|(index, operand)| *index > 0 || !is_written(operand));
        let inputs = read.flat_map(|(_, operand)| self.registers_in(operand)).map(Expr::Reg).collect();
        Op::Opaque { outputs: self.written(parts), inputs }
    }

    /// PTX puts an instruction's results in its first operand.
    fn written(&mut self, parts: &Parts<'_, 'a>) -> Vec<Reg> {
        let first = parts.operands.first().filter(|operand| is_written(operand));
        first.map_or_else(Vec::new, |operand| self.registers_in(operand))
    }

    fn emit(&mut self, ops: Vec<Op>, guard: Option<Expr>, text: &Arc<str>, text_line: u32) {
        self.instructions.extend(ops.into_iter().map(|op| Instruction {
            address: self.next_address,
            meaning: Arc::new(Meaning { guard: guard.clone(), op, text: text.clone() }),
            text_line,
            source: self.source.clone(),
        }));
    }
}

fn is_written(first_operand: &Operand) -> bool {
    !matches!(first_operand, Operand::Address(_))
}
