//! The lines that say how far each kernel is known to end.

use std::collections::BTreeMap;

use super::{counted, printable};
use crate::check::InputReport;
use crate::input::template_name;
use crate::rules::{KernelVerdict, Verdict};

/// Kernels that are named with their reasons.
const NAMED: usize = 3;

/// Each kernel once, with the worst of its targets' verdicts.
fn worst(inputs: &[InputReport]) -> Vec<(&InputReport, &KernelVerdict)> {
    let mut worst = BTreeMap::new();
    for (position, input) in inputs.iter().enumerate() {
        for (_, kernel) in input.verdicts() {
            let known = worst.entry((position, &kernel.symbol)).or_insert((input, kernel));
            if kernel.verdict() < known.1.verdict() {
                known.1 = kernel;
            }
        }
    }
    worst.into_values().collect()
}

/// The counts, and the first kernels that are `unknown` or short of what is `required`.
pub fn summary(inputs: &[InputReport], required: Option<Verdict>) -> String {
    let kernels = worst(inputs);
    if kernels.is_empty() {
        return String::new();
    }
    let is_short = |verdict| {
        verdict == Verdict::Unknown || verdict == Verdict::Checked && required == Some(Verdict::Proved)
    };
    let mut short: Vec<_> = kernels.iter().filter(|(_, kernel)| is_short(kernel.verdict())).collect();
    short.sort_by_key(|(_, kernel)| kernel.verdict());
    let mut text = String::new();
    for (input, kernel) in short.iter().take(NAMED) {
        let Some(site) = kernel.worst() else { continue };
        let place = site.source.first().map_or_else(
            || format!("{:#x} in {}", site.address, input.unit.name()),
            |it| format!("{}:{}", it.file, it.line),
        );
        text += &printable(&format!(
            "{}: {} at {place}: {}\n",
            site.verdict,
            template_name(&kernel.symbol),
            site.reason
        ));
    }
    if short.len() > NAMED {
        text += &format!("… and {} more, which `--format json` lists\n", short.len() - NAMED);
    }
    let count = |verdict| {
        format!("{} {verdict}", kernels.iter().filter(|(_, kernel)| kernel.verdict() == verdict).count())
    };
    let counts = [Verdict::Proved, Verdict::Checked, Verdict::Unknown, Verdict::Faulty].map(count);
    text + &format!("{}: {}.\n", counted(kernels.len(), "kernel"), counts.join(", "))
}
