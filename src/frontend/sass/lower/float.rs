//! Floating-point arithmetic and conversions.

use super::bits::part;
use super::line::Line;
use crate::frontend::arithmetic::{self, Finish, compare_floats, joined};
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::operand::{Kind, Operand};
use crate::ir::{Expr, Float, FloatOp, Format, Function, Op, Prim, Relation, Rounding, Sign, Special};

const FORMATS: [(&str, Format); 4] =
    [("F16", Format::F16), ("BF16", Format::BF16), ("F32", Format::F32), ("F64", Format::F64)];

fn with_marks(mut word: Expr, operand: Operand, sign_bit: u32) -> Expr {
    if operand.absolute {
        word = word & !sign_bit;
    }
    if operand.negated { word ^ sign_bit } else { word }
}

/// The words of the next operand, with its marks applied.
pub fn argument(line: &mut Line, format: Format) -> Option<Vec<Expr>> {
    let operand = line.operand()?;
    let mut words = match (operand.kind, format) {
        (Kind::Decimal(value), Format::F64) => {
            vec![Expr::Const(value.to_bits() as u32), Expr::Const((value.to_bits() >> 32) as u32)]
        }
        (Kind::Decimal(value), Format::F32) => vec![Expr::Const((value as f32).to_bits())],
        (Kind::Decimal(value), _) => vec![Expr::Const(format.encode(value) as u32)],
        // Early disassemblers print the top 20 bits.
        (Kind::Integer(top), _) if line.before(Generation::Maxwell) && !line.name.ends_with("32I") => {
            let word = Expr::Const((top as u32) << 12);
            if format == Format::F64 { vec![Expr::ZERO, word] } else { vec![word] }
        }
        (_, Format::F64) => vec![line.raw(operand, 0)?, line.raw(operand, 1)?],
        (_, Format::F32) => vec![line.raw(operand, 0)?],
        _ => vec![part(line, operand, Sign::Unsigned, 16)?],
    };
    let sign_bit = if matches!(format, Format::F16 | Format::BF16) { 1 << 15 } else { 1 << 31 };
    let top = words.pop()?;
    words.push(with_marks(top, operand, sign_bit));
    Some(words)
}

fn single(line: &mut Line) -> Option<Expr> {
    argument(line, Format::F32)?.pop()
}

/// The words of `op` under the instruction's rounding, flushing and saturation.
fn apply(line: &Line, op: FloatOp, format: Format, arguments: Vec<Expr>) -> Vec<Expr> {
    use Rounding::*;
    const ROUNDINGS: [(&str, Rounding); 8] = [
        ("RN", Nearest),
        ("RZ", Zero),
        ("RM", Down),
        ("RP", Up),
        ("ROUND", Nearest),
        ("TRUNC", Zero),
        ("FLOOR", Down),
        ("CEIL", Up),
    ];
    let rounding = ROUNDINGS.iter().find(|(name, _)| line.has(name)).map_or(Nearest, |entry| entry.1);
    let finish =
        Finish { saturates: line.has("SAT"), rectifies: line.has("RELU"), keeps_nan: line.has("NAN") };
    arithmetic::float(
        Float { rounding, flush: line.has("FTZ"), ..Float::new(op, format) },
        finish,
        &arguments,
    )
}

/// The operation that an opcode such as DFMA names, and its number of operands.
fn operation(name: &str) -> (FloatOp, usize) {
    match name.trim_start_matches('U').get(1..4) {
        Some("ADD") => (FloatOp::Add, 2),
        Some("MUL") => (FloatOp::Mul, 2),
        _ => (FloatOp::Fma, 3),
    }
}

fn format_of(line: &Line) -> Format {
    if line.name.starts_with('D') { Format::F64 } else { Format::F32 }
}

/// FADD, FMUL, FFMA and their double forms.
pub fn arithmetic(line: &mut Line) -> Option<()> {
    const SCALES: [(&str, f32); 6] =
        [("M2", 2.0), ("M4", 4.0), ("M8", 8.0), ("D2", 0.5), ("D4", 0.25), ("D8", 0.125)];
    let ((op, count), format, output) = (operation(line.name), format_of(line), line.output()?);
    let mut arguments = (0..count).map(|_| argument(line, format)).collect::<Option<Vec<_>>>()?.concat();
    if let Some(scale) = line.pick(&SCALES) {
        let multiply = Prim::Float(Float::new(FloatOp::Mul, format));
        arguments[0] = Expr::fold(multiply, [arguments[0].clone(), scale.to_bits().into()]);
    }
    line.set_words(output, apply(line, op, format, arguments))
}

/// The least of two floats if `least` holds, else the greatest.
fn extreme_of(line: &Line, format: Format, arguments: Vec<Expr>, least: &Expr) -> Vec<Expr> {
    let [min, max] = [FloatOp::Min, FloatOp::Max].map(|op| apply(line, op, format, arguments.clone()));
    min.into_iter().zip(max).map(|(min, max)| Expr::select(least.clone(), min, max)).collect()
}

/// FMNMX, FMNMX3 and DMNMX.
pub fn extreme(line: &mut Line) -> Option<()> {
    let (format, output, count) =
        (format_of(line), line.output()?, if line.name.ends_with('3') { 3 } else { 2 });
    let arguments = (0..count).map(|_| argument(line, format)).collect::<Option<Vec<_>>>()?;
    let least = line.predicate()?;
    let words = arguments.into_iter().reduce(|a, b| extreme_of(line, format, [a, b].concat(), &least))?;
    line.set_words(output, words)
}

/// An immediate that is printed as `QNAN`, without its bits. They matter where it is half of a double.
fn nan_at(address: u32) -> Expr {
    Expr::Special(Special::Other(3 << 30 | address))
}

/// Gives each such immediate its bits, from the function's machine code.
pub fn restore_nans(function: &mut Function, code: &[u8]) {
    let is_select = |op: &Op| matches!(op, Op::Compute(writes) if matches!(writes[..], [(_, Expr::Apply(Prim::Select, _) | Expr::Special(_))]));
    for instruction in
        function.instructions.iter_mut().filter(|it| is_select(&it.op) && it.text.contains("NAN"))
    {
        let address = instruction.address;
        let immediate = code.get(address as usize + 4..).and_then(<[u8]>::first_chunk);
        let (Op::Compute(writes), Some(&bits)) = (instruction.op_mut(), immediate) else { continue };
        for (_, value) in writes {
            let choices = match value {
                Expr::Apply(Prim::Select, arguments) => &mut arguments[..],
                only => std::slice::from_mut(only),
            };
            let nans = choices.iter_mut().filter(|it| **it == nan_at(address));
            nans.for_each(|nan| *nan = u32::from_le_bytes(bits).into());
        }
    }
}

/// FSEL, and FCMP, which compares a third operand with zero.
pub fn select(line: &mut Line) -> Option<()> {
    let choice = |line: &mut Line| match line.peek()? {
        Kind::Decimal(value) if value.is_nan() => line.operand().map(|_| nan_at(line.place().0)),
        _ => single(line),
    };
    let (flush, output, a, b) = (line.has("FTZ"), line.output()?, choice(line)?, choice(line)?);
    // The disassembler leaves GT out.
    let condition = match line.take(Relation::parse).or(Relation::parse("GT")).filter(|_| line.name == "FCMP")
    {
        Some(relation) => compare_floats(Format::F32, relation, flush, vec![single(line)?, Expr::ZERO]),
        None => line.predicate()?,
    };
    line.set(output, Expr::select(condition, a, b))
}

/// FCHK: whether a division needs its slow path. That path is right for all operands, so the
/// answer errs towards it.
pub fn check_division(line: &mut Line) -> Option<()> {
    line.ignore(&["DIVIDE"]);
    let (output, a, b) = (line.predicate_output()?, single(line)?, single(line)?);
    let ordinary = |value: Expr| (value.field(Sign::Unsigned, 23, 8) - 80).less(Sign::Unsigned, 96);
    line.set(output, ordinary(a).both(ordinary(b)).negated())
}

/// RRO prepares an argument for MUFU, which here takes it as it is.
pub fn reduce_range(line: &mut Line) -> Option<()> {
    line.ignore(&["SINCOS", "EX2"]);
    let (output, value) = (line.output()?, single(line)?);
    line.set(output, value)
}

/// MUFU.
pub fn function(line: &mut Line) -> Option<()> {
    use FloatOp::*;
    const FUNCTIONS: [(&str, FloatOp); 8] = [
        ("RCP", Reciprocal),
        ("RSQ", ReciprocalSqrt),
        ("SQRT", Sqrt),
        ("EX2", Exp2),
        ("LG2", Log2),
        ("SIN", Sin),
        ("COS", Cos),
        ("TANH", Tanh),
    ];
    let output = line.output()?;
    if let Some(op) = line.pick(&[("RCP64H", Reciprocal), ("RSQ64H", ReciprocalSqrt)]) {
        let high = match line.peek()? {
            Kind::Decimal(_) => argument(line, Format::F64)?.pop()?,
            _ => single(line)?,
        };
        return line.set(output, apply(line, op, Format::F64, vec![Expr::ZERO, high]).pop()?);
    }
    let (op, mut value) = (line.pick(&FUNCTIONS)?, single(line)?);
    // From Volta on, angles are in turns.
    if matches!(op, Sin | Cos) && !line.before(Generation::Volta) {
        value = Expr::fold(
            Prim::Float(Float::new(Mul, Format::F32)),
            [value, std::f32::consts::TAU.to_bits().into()],
        );
    }
    line.set_words(output, apply(line, op, Format::F32, vec![value]))
}

/// I2F.
pub fn from_integer(line: &mut Line) -> Option<()> {
    let format = line.pick(&FORMATS).unwrap_or(Format::F32);
    let ((sign, bits), output) = (line.integer_type().unwrap_or((Sign::Signed, 32)), line.output()?);
    let source = line.operand()?;
    let words = if bits == 64 {
        if source.negated || source.absolute {
            line.give_up();
        }
        vec![line.raw(source, 0)?, line.raw(source, 1)?]
    } else {
        let value = if bits == 32 { line.integer(source)? } else { part(line, source, sign, bits.into())? };
        // The magnitude of the least integer has no sign to extend.
        vec![value.clone(), value.extension(if source.absolute { Sign::Unsigned } else { sign })]
    };
    line.set_words(output, apply(line, FloatOp::FromInteger(sign), format, words))
}

/// F2I.
pub fn to_integer(line: &mut Line) -> Option<()> {
    line.ignore(&["NTZ"]);
    let format = line.pick(&FORMATS).unwrap_or(Format::F32);
    let ((sign, bits), output) = (line.integer_type().unwrap_or((Sign::Signed, 32)), line.output()?);
    let value = argument(line, format)?;
    line.set_words(output, apply(line, FloatOp::ToInteger(sign, bits), format, value))
}

/// F2IP: two singles into the low bytes of a word, the first above the second, below half of a third operand.
pub fn pack_integers(line: &mut Line) -> Option<()> {
    line.ignore(&["F32", "NTZ"]);
    let ((sign, bits), output) = (line.integer_type()?, line.output()?);
    let mut narrow = || {
        let arguments = vec![single(line)?];
        apply(line, FloatOp::ToInteger(sign, bits), Format::F32, arguments).pop()
    };
    let words = [narrow()?, narrow()?, super::packed::rest(line)?];
    line.set(output, arithmetic::pack_saturated(words, sign, bits.min(16).into()))
}

/// F2F and FRND.
pub fn convert(line: &mut Line) -> Option<()> {
    let to = line.pick(&FORMATS).unwrap_or(Format::F32);
    let from = line.pick(&FORMATS).unwrap_or(to);
    let rounds = line.name.ends_with("FRND")
        || from == to
            && line.modifiers.iter().any(|name| matches!(*name, "ROUND" | "TRUNC" | "FLOOR" | "CEIL"));
    line.ignore(&["PASS"]);
    let (output, value) = (line.output()?, argument(line, from)?);
    line.set_words(
        output,
        apply(line, if rounds { FloatOp::Round } else { FloatOp::Convert(from) }, to, value),
    )
}

/// F2FP: two singles into one word, the first in its high half.
pub fn pack(line: &mut Line) -> Option<()> {
    let format = line.pick(&FORMATS[..2]).unwrap_or(Format::F16);
    line.ignore(&["F32", "PACK_AB"]);
    if line.remaining() < 3 {
        line.give_up();
    }
    let output = line.output()?;
    let mut narrow = || {
        single(line).and_then(|value| apply(line, FloatOp::Convert(Format::F32), format, vec![value]).pop())
    };
    let (high, low) = (narrow()?, narrow().unwrap_or(Expr::ZERO));
    line.set(output, high.shift_left(16) | low)
}

/// The low and high halves of the next operand. An immediate is two numbers, high first.
fn halves(line: &mut Line, format: Format) -> Option<[Expr; 2]> {
    if let Some(Kind::Decimal(_)) = line.peek() {
        let high = argument(line, format)?.pop()?;
        return Some([argument(line, format)?.pop()?, high]);
    }
    let operand = line.operand()?;
    let mut word = line.raw(operand, 0)?;
    // A single stands for both halves. Before Volta every constant is one.
    if operand.suffix == "F32" || matches!(operand.kind, Kind::Constant(..)) && line.before(Generation::Volta)
    {
        let truncation =
            Float { rounding: Rounding::Zero, ..Float::new(FloatOp::Convert(Format::F32), format) };
        word = Expr::fold(Prim::Float(truncation), [word]) * 0x1_0001;
    }
    let word = with_marks(word, operand, 0x8000_8000);
    let starts = match operand.suffix {
        "H0_H0" => [0, 0],
        "H1_H1" => [16, 16],
        "" | "H1_H0" | "F32" => [0, 16],
        _ => {
            line.give_up();
            [0, 16]
        }
    };
    Some(starts.map(|start| word.clone().field(Sign::Unsigned, start, 16)))
}

pub fn packed_format(line: &Line) -> Format {
    if line.has("BF16_V2") { Format::BF16 } else { Format::F16 }
}

/// HADD2, HMUL2 and HFMA2, which the compiler also uses to load constants and to widen.
pub fn packed_arithmetic(line: &mut Line) -> Option<()> {
    line.ignore(&["MMA"]);
    let ((op, count), format, output) = (operation(line.name), packed_format(line), line.output()?);
    let arguments = (0..count).map(|_| halves(line, format)).collect::<Option<Vec<_>>>()?;
    let half =
        |index: usize| apply(line, op, format, arguments.iter().map(|pair| pair[index].clone()).collect());
    let value = if line.has("F32") {
        apply(line, FloatOp::Convert(format), Format::F32, half(0)).pop()?
    } else {
        half(1).pop()?.shift_left(16) | half(0).pop()?
    };
    line.set(output, value)
}

/// HMNMX2, and VHMNMX, which has three operands.
pub fn packed_extreme(line: &mut Line) -> Option<()> {
    let (format, output, count) =
        (packed_format(line), line.output()?, if line.name == "VHMNMX" { 3 } else { 2 });
    let operands = (0..count).map(|_| halves(line, format)).collect::<Option<Vec<_>>>()?;
    let least = line.predicate()?;
    let half = |at: usize| {
        let floats = operands.iter().map(|halves| vec![halves[at].clone()]);
        floats.reduce(|a, b| extreme_of(line, format, [a, b].concat(), &least)).unwrap_or_default()
    };
    let value = joined([0, 1].into_iter().flat_map(half), 16);
    line.set(output, value)
}

/// The verdicts of HSETP2 or HSET2 on the low and the high halves, and the predicate to combine them with.
pub fn packed_test(line: &mut Line) -> Option<([Expr; 2], Expr)> {
    let (format, relation, flush) = (packed_format(line), line.take(Relation::parse)?, line.has("FTZ"));
    let (a, b) = (halves(line, format)?, halves(line, format)?);
    let verdict =
        |half: usize| compare_floats(format, relation, flush, vec![a[half].clone(), b[half].clone()]);
    Some(([0, 1].map(verdict), line.predicate()?))
}
