//! Gives a statement its meaning. `table` says which function lowers each opcode.

mod add;
mod bits;
mod compare;
mod control;
mod float;
mod line;
mod memory;
mod moves;
mod opaque;
mod packed;
mod pipeline;
mod table;
mod warp;

use std::sync::Arc;

use smallvec::smallvec;

use super::generation::Generation;
use super::listing::{FunctionText, Lowered, Statement};
use super::operand::{self, Operand};
use crate::ir::{Expr, Instruction, Meaning, Op, Token};
pub use float::restore_nans;
use line::Line;
use table::Rule;

/// What lowering needs to know of the function around a statement.
pub struct Context<'a> {
    text: &'a FunctionText<'a>,
    generation: Generation,
    /// Whether anything reads more of the condition code than its carry.
    reads_flags: bool,
}

impl<'a> Context<'a> {
    pub fn new(text: &'a FunctionText<'a>, generation: Generation) -> Context<'a> {
        let reads = |statement: &Statement| {
            let text = statement.text.to_ascii_uppercase();
            text.contains("CC.")
                || text.contains("CSET")
                || (text.contains("ISET") || text.contains("LOP")) && text.replace(".XOR", "").contains(".X")
        };
        Context {
            text,
            generation,
            reads_flags: generation < Generation::Volta && text.statements.iter().any(reads),
        }
    }
}

pub fn is_opcode(mnemonic: &str) -> bool {
    table::rule(&mnemonic.to_ascii_uppercase()).is_some()
}

/// Appends at least one instruction, with byte addresses for targets. `None` if it is malformed.
pub fn statement(
    statement: &Statement,
    context: &Context,
    buffer: &mut String,
    instructions: &mut Vec<Instruction>,
) -> Option<()> {
    let Statement { address, line: text_line, ref source, .. } = *statement;
    let place = |meaning| Instruction { address, text_line, source: source.clone(), meaning };
    if let Some(meanings) = statement.lowered.and_then(Lowered::get) {
        instructions.extend(meanings.iter().cloned().map(place));
        return Some(());
    }
    let (body, annotation) = match memchr::memchr(b'*', statement.text.as_bytes()) {
        Some(_) => statement.text.split_once("(*").unwrap_or((statement.text, "")),
        None => (statement.text, ""),
    };
    operand::normalize(body, buffer);
    let mut line = Line::new(statement.address, annotation, context);
    let understood = read(buffer, &mut line).and_then(|()| lower(&mut line));
    if understood.is_none() {
        line.ops = smallvec![(Expr::TRUE, opaque::unknown(&line))];
    }
    let text: Arc<str> = body.trim_end().into();
    let first = instructions.len();
    for (condition, op) in line.ops.drain(..) {
        let (guard, op) = match line.guard.clone().both(condition) {
            Expr::Const(0) => (None, Op::Compute(Vec::new())),
            Expr::Const(_) => (None, op),
            guard => (Some(guard), op),
        };
        instructions.push(place(Arc::new(Meaning { guard, op, text: text.clone() })));
    }
    if let Some(lowered) = statement.lowered.filter(|_| understood.is_some() && !line.depends_on_place()) {
        lowered.get_or_init(|| instructions[first..].iter().map(|it| it.meaning.clone()).collect());
    }
    understood
}

fn read<'a>(text: &'a str, line: &mut Line<'a>) -> Option<()> {
    // Newer disassemblers append scheduling hints such as `&wr=0x2 ?trans1`.
    let mut words = operand::split(text, *b", ").take_while(|word| !word.starts_with(['&', '?']));
    let mut opcode = words.next()?;
    if let Some(guard) = opcode.strip_prefix('@') {
        line.guard = line::predicate(Operand::parse(guard)?)?;
        opcode = words.next()?;
    }
    let mut parts = opcode.split(['.']);
    line.name = parts.next()?;
    parts.for_each(|modifier| line.modifiers.push(modifier));

    for word in words {
        match (word, line.operands.last_mut()) {
            // As in `+INF .NEG`.
            (".NEG", Some(last)) => last.negated = true,
            _ => line.operands.push(Operand::parse(word)?),
        }
    }
    line.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_').then_some(())
}

fn lower(line: &mut Line) -> Option<()> {
    let joins = line.generation() < Generation::Maxwell && line.has("S");
    match table::rule(line.name) {
        None => line.emit(opaque::unknown(line))?,
        Some(Rule::Nothing) => line.finish_compute(true),
        Some(Rule::Effect(rule)) => rule(line)?,
        Some(Rule::Compute(rule)) => {
            rule(line)?;
            line.finish_compute(line.is_exact());
        }
    }
    if joins { line.emit(Op::PopToken(Token::Sync)) } else { Some(()) }
}
