//! GPU architectures, and the pairs of them that code is built for.

use std::fmt;
use std::str::FromStr;

/// An architecture number such as 90, with its `a` or `f` suffix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Arch {
    pub number: u16,
    pub suffix: Option<char>,
}

/// `sm_90`, or `compute_60:sm_90` for code of one virtual architecture built for another real one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Target {
    pub real: Arch,
    pub virtual_arch: Arch,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a target; write one like sm_90 or compute_60:sm_90")]
pub struct InvalidTarget(String);

impl Arch {
    /// Stands for the cards in use today.
    pub const CURRENT: Arch = Arch::new(90);

    pub const fn new(number: u16) -> Arch {
        Arch { number, suffix: None }
    }

    /// Reads `90` or `90a`.
    pub fn parse(text: &str) -> Option<Arch> {
        let digits = text.strip_suffix(['a', 'f']).unwrap_or(text);
        let number = digits.parse().ok().filter(|number| (10..1000).contains(number))?;
        Some(Arch { number, suffix: text[digits.len()..].chars().next() })
    }

    /// Its arch-specific form, such as `90a`, if it is the plain form of one that has such.
    pub fn specific(self) -> Option<Arch> {
        (self.suffix.is_none() && self.number >= 90).then_some(Arch { suffix: Some('a'), ..self })
    }

    /// Whether a `card` loads a cubin of this architecture.
    pub fn runs_on(self, card: Arch) -> bool {
        let same_family = self.number / 10 == card.number / 10 && self.suffix != Some('a');
        self.number == card.number || same_family && self.number < card.number
    }

    /// Whether a driver can build PTX of this architecture for a `card`.
    pub fn builds_for(self, card: Arch) -> bool {
        if self.suffix.is_some() { self.runs_on(card) } else { self.number <= card.number }
    }
}

impl Target {
    /// Whether its code is scheduled as before Volta, on whichever card.
    pub fn has_old_scheduling(self) -> bool {
        self.virtual_arch.number < 70
    }
}

impl From<Arch> for Target {
    fn from(arch: Arch) -> Target {
        Target { real: arch, virtual_arch: arch }
    }
}

impl FromStr for Target {
    type Err = InvalidTarget;

    fn from_str(text: &str) -> Result<Target, InvalidTarget> {
        let lower = text.trim().to_ascii_lowercase();
        let arch = |part: &str, prefix| Arch::parse(part.strip_prefix(prefix)?);
        let target = match lower.split_once(':') {
            None => arch(&lower, "sm_").map(Target::from),
            Some((first, second)) => arch(first, "compute_")
                .zip(arch(second, "sm_"))
                .map(|(virtual_arch, real)| Target { real, virtual_arch }),
        };
        target.ok_or_else(|| InvalidTarget(text.to_owned()))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.number)?;
        self.suffix.map_or(Ok(()), |suffix| write!(f, "{suffix}"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.virtual_arch != self.real {
            write!(f, "compute_{}:", self.virtual_arch)?;
        }
        write!(f, "sm_{}", self.real)
    }
}
