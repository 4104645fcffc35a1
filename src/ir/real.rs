//! Finite numbers held precisely enough to be rounded once, to any floating-point format.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    F16,
    BF16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

/// `significand × 2^exponent`. Where bits were lost, the lowest is set, far below any format's last place.
#[derive(Clone, Copy)]
pub(super) struct Real {
    negative: bool,
    significand: u128,
    exponent: i32,
}

impl Format {
    pub fn bits(self) -> u32 {
        match self {
            Format::F16 | Format::BF16 => 16,
            Format::F32 => 32,
            Format::F64 => 64,
        }
    }

    fn fraction_bits(self) -> u32 {
        match self {
            Format::F16 => 10,
            Format::BF16 => 7,
            Format::F32 => 23,
            Format::F64 => 52,
        }
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The one that the hardware gives.
    pub fn nan(self) -> u64 {
        self.sign_bit() - 1
    }

    pub fn infinity(self) -> u64 {
        self.nan() >> self.fraction_bits() << self.fraction_bits()
    }

    pub fn least_normal(self) -> u64 {
        1 << self.fraction_bits()
    }

    /// The exponent of the least subnormal number.
    fn least_exponent(self) -> i32 {
        1 - (self.infinity() >> (self.fraction_bits() + 1)) as i32 - self.fraction_bits() as i32
    }

    pub(super) fn decode(self, bits: u64) -> f64 {
        let (magnitude, negative) = (bits & self.nan(), bits & self.sign_bit() != 0);
        match self {
            Format::F64 => f64::from_bits(bits),
            Format::F32 => f32::from_bits(bits as u32).into(),
            _ if magnitude > self.infinity() => f64::NAN,
            _ if magnitude == self.infinity() => f64::INFINITY * if negative { -1.0 } else { 1.0 },
            _ => f64::from_bits(Real::decode(self, bits).round(Format::F64, Rounding::Nearest)),
        }
    }

    /// The bits of the nearest value.
    pub fn encode(self, value: f64) -> u64 {
        match Real::of(value) {
            Some(real) => real.round(self, Rounding::Nearest),
            None if value.is_nan() => self.nan(),
            None => self.infinity() | if value < 0.0 { self.sign_bit() } else { 0 },
        }
    }
}

impl From<i128> for Real {
    fn from(value: i128) -> Real {
        Real { negative: value < 0, significand: value.unsigned_abs(), exponent: 0 }
    }
}

impl Real {
    pub fn of(value: f64) -> Option<Real> {
        value.is_finite().then(|| Real::decode(Format::F64, value.to_bits()))
    }

    fn decode(format: Format, bits: u64) -> Real {
        let magnitude = bits & format.nan();
        let scale = (magnitude >> format.fraction_bits()).saturating_sub(1);
        Real {
            negative: bits & format.sign_bit() != 0,
            significand: (magnitude - (scale << format.fraction_bits())).into(),
            exponent: format.least_exponent() + scale as i32,
        }
    }

    /// The exponent of the highest bit.
    fn order(self) -> i32 {
        self.significand.checked_ilog2().map_or(i32::MIN / 2, |top| self.exponent + top as i32)
    }

    /// The same number in units of `2^exponent`, in which it must fit.
    fn at(self, exponent: i32) -> Real {
        let (old, distance) = (self.significand, self.exponent.abs_diff(exponent));
        let kept = old.unbounded_shr(distance);
        let significand = match exponent <= self.exponent {
            true => old.unbounded_shl(distance),
            false => kept | u128::from(kept.unbounded_shl(distance) != old),
        };
        Real { significand, exponent, ..self }
    }

    pub fn times(self, other: Real) -> Real {
        Real {
            negative: self.negative != other.negative,
            significand: self.significand * other.significand,
            exponent: self.exponent + other.exponent,
        }
    }

    /// The rounding decides only the sign of a zero.
    pub fn plus(self, other: Real, rounding: Rounding) -> Real {
        let exponent = self.order().max(other.order()) - 125;
        let signed = |term: Real| term.at(exponent).significand as i128 * if term.negative { -1 } else { 1 };
        let sum = signed(self) + signed(other);
        let negative = match sum {
            0 if self.negative == other.negative => self.negative,
            0 => rounding == Rounding::Down,
            _ => sum < 0,
        };
        Real { negative, significand: sum.unsigned_abs(), exponent }
    }

    pub fn over(self, divisor: Real) -> Option<Real> {
        let dividend = self.at(self.order() - 125);
        let quotient = dividend.significand.checked_div(divisor.significand)?;
        Some(Real {
            negative: self.negative != divisor.negative,
            significand: quotient | u128::from(quotient * divisor.significand != dividend.significand),
            exponent: dividend.exponent - divisor.exponent,
        })
    }

    pub fn square_root(self) -> Option<Real> {
        let square = self.at((self.order() - 125) & !1);
        let root = square.significand.isqrt();
        let significand = root | u128::from(root * root != square.significand);
        (!self.negative).then_some(Real { significand, exponent: square.exponent / 2, ..self })
    }

    /// Its magnitude as a whole number of `2^unit`.
    fn steps(self, unit: i32, rounding: Rounding) -> u64 {
        let quarters = self.at(unit - 2).significand as u64;
        let nudge = match rounding {
            Rounding::Nearest => 1 + (quarters >> 2 & 1),
            _ if self.truncates(rounding) => 0,
            _ => 3,
        };
        (quarters + nudge) >> 2
    }

    fn truncates(self, rounding: Rounding) -> bool {
        rounding == Rounding::Zero || rounding == if self.negative { Rounding::Up } else { Rounding::Down }
    }

    /// Whether it is below the normal numbers, once rounded to their precision.
    pub fn is_tiny(self, format: Format, rounding: Rounding) -> bool {
        let unit = self.order() - format.fraction_bits() as i32;
        let carry = self.steps(unit, rounding) >> (format.fraction_bits() + 1);
        unit + (carry as i32) < format.least_exponent()
    }

    pub fn round(self, format: Format, rounding: Rounding) -> u64 {
        let unit = (self.order() - format.fraction_bits() as i32).max(format.least_exponent());
        // The leading bit, and a carry out of the fraction, add to the exponent field.
        let scale = ((unit - format.least_exponent()) as u128) << format.fraction_bits();
        let most = format.infinity() - u64::from(self.truncates(rounding));
        let magnitude = (scale + u128::from(self.steps(unit, rounding))).min(most.into()) as u64;
        magnitude | if self.negative { format.sign_bit() } else { 0 }
    }
}
