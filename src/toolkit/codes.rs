//! What `-arch`, `-code` and `-gencode` put into a program, and which of it a card would run.

use crate::ir::{Arch, Target};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCode {
    #[error("`{0}` is not an architecture; write one like sm_90")]
    Arch(String),
    #[error("cannot read -gencode {0}")]
    Gencode(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Codes {
    cubins: Vec<Target>,
    ptx: Vec<Arch>,
    wildcard: Option<Wildcard>,
}

/// A value of `-arch` that only a toolkit or a card can spell out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Wildcard {
    All,
    AllMajor,
    /// The card that the project is built on need not be in this machine, so the defaults stand in.
    Native,
}

impl Codes {
    pub fn exactly(targets: &[Target]) -> Codes {
        Codes { cubins: targets.to_vec(), ..Codes::default() }
    }

    /// What `-arch=sm_N` ships.
    pub fn with_ptx(arch: Arch) -> Codes {
        Codes { cubins: vec![arch.into()], ptx: vec![arch], wildcard: None }
    }

    pub fn is_empty(&self) -> bool {
        *self == Codes::default()
    }

    pub fn add_gencode(&mut self, value: &str) -> Result<(), InvalidCode> {
        let unquoted = value.replace(['"', '\'', '\\', '[', ']', ' '], "");
        let arch_first = || unquoted.strip_prefix("arch=")?.split_once(",code=");
        let code_first =
            || unquoted.strip_prefix("code=")?.split_once(",arch=").map(|(code, arch)| (arch, code));
        let (arch, code) =
            arch_first().or_else(code_first).ok_or_else(|| InvalidCode::Gencode(value.to_owned()))?;
        self.add(arch, Some(code))
    }

    pub fn add(&mut self, arch: &str, code: Option<&str>) -> Result<(), InvalidCode> {
        match arch {
            "all" => self.wildcard = Some(Wildcard::All),
            "all-major" => self.wildcard = Some(Wildcard::AllMajor),
            "native" => self.wildcard = Some(Wildcard::Native),
            _ => {
                let virtual_arch = parse_arch(arch)?;
                let (ptx, cubins): (Vec<_>, Vec<_>) =
                    code.unwrap_or(arch).split(',').partition(|code| code.contains("compute_"));
                for cubin in cubins {
                    self.cubins.push(Target { real: parse_arch(cubin)?, virtual_arch });
                }
                self.ptx.extend((code.is_none() || !ptx.is_empty()).then_some(virtual_arch));
            }
        }
        Ok(())
    }

    /// Each cubin, and each PTX as a driver would build it, given the `cards` that the toolkit knows.
    pub fn targets(&self, cards: &[Arch]) -> Vec<Target> {
        let is_meant = |card: &&Arch| match self.wildcard {
            Some(Wildcard::All) => true,
            Some(Wildcard::AllMajor) => card.number.is_multiple_of(10) || cards.first() == Some(card),
            Some(Wildcard::Native) | None => false,
        };
        let mut targets = self.cubins.clone();
        targets.extend(cards.iter().filter(is_meant).map(|&card| Target::from(card)));
        targets.extend(self.ptx.iter().filter_map(|&ptx| self.built_by_driver(ptx, cards)));
        targets.sort();
        targets.dedup();
        targets
    }

    /// A driver builds PTX only for a card that no cubin fits, and then the newest that it can. PTX from
    /// before Volta keeps its scheduling on any card, so each is tried, a current one first.
    fn built_by_driver(&self, ptx: Arch, cards: &[Arch]) -> Option<Target> {
        let builds_it = |card: &Arch| {
            let is_newer = |other: &Arch| other.number > ptx.number && other.builds_for(*card);
            !self.cubins.iter().any(|cubin| cubin.real.runs_on(*card)) && !self.ptx.iter().any(is_newer)
        };
        let (older, newer) = cards.split_at(cards.partition_point(|card| *card < Arch::CURRENT));
        let candidates = match Target::from(ptx).has_old_scheduling() {
            true => [&[Arch::CURRENT], newer, older].concat(),
            false => vec![ptx],
        };
        let card = candidates.into_iter().filter(|&card| ptx.builds_for(card)).find(builds_it)?;
        Some(Target { real: card, virtual_arch: ptx })
    }
}

fn parse_arch(name: &str) -> Result<Arch, InvalidCode> {
    let number =
        name.trim_matches(['"', '[', ']']).split_once('_').and_then(|(_, number)| Arch::parse(number));
    number.ok_or_else(|| InvalidCode::Arch(name.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_ptx_counts_only_on_a_card_that_would_build_it() {
        for (gencodes, expected) in [
            ("60,code=compute_60", "compute_60:sm_90"),
            ("60,code=compute_60 90,code=sm_90", "sm_90 compute_60:sm_100"),
            ("60,code=compute_60 90,code=[sm_90,compute_90]", "compute_60:sm_80 sm_90"),
            ("60,code=compute_60 80,code=compute_80", "sm_80"),
        ] {
            let mut codes = Codes::default();
            gencodes.split(' ').for_each(|it| codes.add_gencode(&format!("arch=compute_{it}")).unwrap());
            let targets = codes.targets(&[80, 90, 100].map(Arch::new));
            assert_eq!(targets.iter().map(Target::to_string).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
