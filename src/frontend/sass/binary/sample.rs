//! Makes up words that the table covers, to hold its every line against the disassembler.

use fastrand::Rng;

use super::table::{Field, Notation, OPCODE, Piece, Register, Table, Template, Test};

/// A word that one random way through the rule of `opcode` asks for. It may fail the tests on that way.
pub fn sample(table: &Table, arch: u16, opcode: usize, rng: &mut Rng) -> u128 {
    let guard = if rng.u8(..4) == 0 { rng.u128(..16) } else { 7 };
    let word = OPCODE.write(guard << 12, opcode as u64);
    let mut sampler = Sampler { table, arch, rng, word, chosen: 0, is_uniform: false };
    sampler.any_of(&table.rules[opcode]);
    sampler.word
}

struct Sampler<'a> {
    table: &'a Table<'a>,
    arch: u16,
    rng: &'a mut Rng,
    word: u128,
    chosen: u128,
    is_uniform: bool,
}

impl Sampler<'_> {
    fn any_of(&mut self, alternatives: &[Template]) -> Option<()> {
        let before = (self.word, self.chosen, self.is_uniform);
        let first = self.rng.usize(..alternatives.len().max(1));
        alternatives.iter().cycle().skip(first).take(alternatives.len()).find_map(|template| {
            (self.word, self.chosen, self.is_uniform) = before;
            self.template(template)
        })
    }

    fn template(&mut self, template: &Template) -> Option<()> {
        template.iter().try_for_each(|piece| match piece {
            Piece::Text(_) => Some(()),
            Piece::Rule(rule) => self.any_of(&self.table.rules[*rule]),
            Piece::FirstOf(alternatives) => self.any_of(alternatives),
            Piece::Choice(field, choices) => {
                let covered = |&value: &usize| !matches!(choices[value][..], [Piece::Test(Test::Never)]);
                let value = self.rng.choice((0..choices.len()).filter(covered).collect::<Vec<_>>())?;
                let value = self.choose(field, value as u64);
                self.template(choices.get(value as usize)?)
            }
            Piece::Register(register) => {
                let (field, constant) = self.field_of(*register);
                // Wide operands are aligned.
                let values =
                    [constant, self.rng.u64(..constant), self.rng.u64(..6) * 8, self.rng.u64(..6) * 8];
                self.choose_among(&field, &values)
            }
            Piece::Number(field, Notation::Target { .. }) => {
                let offset = self.rng.i64(-2..100) << self.rng.u32(2..12);
                self.choose_among(field, &[offset as u64])
            }
            Piece::Number(field, _) | Piece::Test(Test::Ignored(field)) => {
                let (any, bit) = (self.rng.u64(..), 1 << self.rng.u32(..field.width()));
                self.choose_among(field, &[0, 1, bit, u64::MAX, any, any, any << 16])
            }
            Piece::Uniform => {
                self.is_uniform = true;
                Some(())
            }
            Piece::Test(Test::Is(field, value)) => (self.choose(field, *value) == *value).then_some(()),
            Piece::Test(Test::Constant(register)) => {
                let (field, constant) = self.field_of(*register);
                (self.choose(&field, constant) == constant).then_some(())
            }
            Piece::Test(Test::OneBitSet(field)) => {
                let bit = 1 << self.rng.u32(..field.width());
                self.choose_among(field, &[bit])
            }
            Piece::Test(Test::IsNot(..)) => Some(()),
            Piece::Test(Test::Architecture(range)) => range.contains(&self.arch).then_some(()),
            Piece::Test(Test::Never | Test::Relocated) => None,
        })
    }

    fn field_of(&self, register: Register) -> (Field, u64) {
        register.field(register.is_uniform || self.is_uniform, self.arch)
    }

    fn choose_among(&mut self, field: &Field, values: &[u64]) -> Option<()> {
        let value = *self.rng.choice(values)?;
        self.choose(field, value);
        Some(())
    }

    /// Gives the field's value, since bits that were chosen before stay as they are.
    fn choose(&mut self, field: &Field, value: u64) -> u64 {
        self.word = self.word & self.chosen | field.write(self.word, value) & !self.chosen;
        self.chosen |= field.mask;
        field.read(self.word)
    }
}
