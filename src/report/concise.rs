//! `--format concise`: a line for each fault, as compilers write them.

use super::{Style, headline, name_of, printable, summary};
use crate::check::{InputReport, KernelNames, faults};

pub fn render(inputs: &[InputReport], style: Style) -> String {
    let (faults, names) = (faults(inputs), KernelNames::among(inputs));
    let mut text = String::new();
    for fault in faults.iter().filter(|fault| style.shows(fault)) {
        let place = fault
            .lead()
            .place()
            .map_or(fault.input().unit.name(), |place| format!("{}:{}", place.file, place.line));
        let line = format!(
            "{place}: {}[{}]: {}",
            name_of(fault.severity()),
            fault.lead().finding.rule,
            headline(fault, &names)
        );
        text += &(printable(&line).replace('\n', " ") + "\n");
    }
    text + &summary(inputs, &faults, style)
}
