//! `check --fix`, `--diff` and `--unsafe-fixes`.

use clap::Args;

use super::{Outcome, print, tell};
use crate::check::{Checker, Configs, Fixed, InputReport, faults};
use crate::fix::{self, Fixer};
use crate::report::{self, Format, counted};
use crate::rules::{Safety, Severity};

#[derive(Args)]
#[group(id = "fixes")]
#[command(next_help_heading = "Fixes")]
pub struct Options {
    /// Repair the findings for which a rebuild proves an edit
    #[arg(long, conflicts_with = "write_baseline")]
    fix: bool,
    /// Also try the edits that guess what you meant
    #[arg(long)]
    unsafe_fixes: bool,
    /// Change nothing, and print what --fix would; in JSON and SARIF, give each finding its fix
    #[arg(long)]
    diff: bool,
}

/// What is left to do for the caller.
pub enum Done {
    /// To report the findings.
    Nothing,
    /// To check the files again.
    Wrote(Vec<Fixed>),
    /// The diff stands for the report.
    PrintedDiff,
}

impl Options {
    pub fn apply(
        &self,
        inputs: &mut [InputReport],
        checker: &Checker,
        configs: &Configs,
        format: Format,
    ) -> Outcome<Done> {
        if !(self.fix || self.diff || self.unsafe_fixes) {
            return Ok(Done::Nothing);
        }
        let safety = if self.unsafe_fixes { Safety::Unsafe } else { Safety::Safe };
        let fixer = Fixer::new(checker, safety, inputs, configs.clone());
        let shows_a_diff = self.diff && matches!(format, Format::Human | Format::Concise);
        if !shows_a_diff && (self.diff || !self.fix) {
            for ((input, position), fix) in fixer.offers(|_, _| true) {
                inputs[input].findings[position].fix = Some(fix);
            }
            return Ok(Done::Nothing);
        }
        let (fixed, patches) = fixer.repair_all();
        if shows_a_diff {
            fixed.iter().for_each(|fixed| tell(&format!("would fix: {}", report::describe_fixed(fixed))));
            tell(&format!(
                "{} for {}.",
                counted(fixed.len(), "edit"),
                counted(grave_faults(inputs).count(), "finding")
            ));
            self.tell_of_guesses(inputs);
            print(&patches.iter().map(|patch| patch.unified()).collect::<String>())?;
            return Ok(Done::PrintedDiff);
        }
        fix::write(&patches)?;
        Ok(if fixed.is_empty() { Done::Nothing } else { Done::Wrote(fixed) })
    }

    /// For the findings that `--fix` has left.
    pub fn tell_of_the_rest(&self, inputs: &[InputReport]) {
        if self.fix && !self.diff {
            let tried = grave_faults(inputs)
                .flatten()
                .filter(|&safety| safety == Safety::Safe || self.unsafe_fixes)
                .count();
            if tried > 0 {
                tell(&format!(
                    "note: for {}, no edit was found that a rebuild proves",
                    counted(tried, "finding")
                ));
            }
            self.tell_of_guesses(inputs);
        }
    }

    fn tell_of_guesses(&self, inputs: &[InputReport]) {
        let guesses = grave_faults(inputs)
            .filter(|&safety| safety == Some(Safety::Unsafe) && !self.unsafe_fixes)
            .count();
        if guesses > 0 {
            tell(&format!("note: --unsafe-fixes would guess at a repair of {}", counted(guesses, "finding")));
        }
    }
}

/// For each error and warning, how safe its rule's repair is.
fn grave_faults(inputs: &[InputReport]) -> impl Iterator<Item = Option<Safety>> {
    let grave = faults(inputs).into_iter().filter(|fault| fault.severity() > Severity::Note);
    grave.map(|fault| fault.lead().finding.rule.repair().map(|repair| repair.safety))
}
