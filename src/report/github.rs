//! `--format github`: workflow commands, which GitHub Actions shows as annotations.

use super::{Style, advice, headline, printable, summary};
use crate::check::{InputReport, KernelNames, faults};
use crate::input::paths;
use crate::rules::Severity;

pub fn render(inputs: &[InputReport], style: Style) -> String {
    let (faults, names) = (faults(inputs), KernelNames::among(inputs));
    let mut text = String::new();
    for fault in faults.iter().filter(|fault| style.shows(fault)) {
        let level = match fault.severity() {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "notice",
        };
        let (finding, (file, line)) = (&fault.lead().finding, style.place_of(fault));
        // GitHub annotates ten of a level. The others are only in the log, which shows no properties.
        let body =
            format!("{file}:{line}: {}\n\n{}", headline(fault, &names), advice(fault.input(), finding));
        text += &format!(
            "::{level} file={},line={line},title=warplock ({})::{}\n",
            property(&file),
            finding.rule,
            data(&body)
        );
    }
    for input in inputs.iter().filter(|input| !input.problems.is_empty()) {
        let file = paths::from_root(&input.unit.path, style.root);
        text += &format!(
            "::error file={},title=warplock could not check all of this::{}\n",
            property(&file),
            data(&format!("{file}: {}", input.problems.join("\n")))
        );
    }
    text + &summary(inputs, &faults, style)
}

fn data(text: &str) -> String {
    printable(text).replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_name_cannot_end_the_command() {
        assert_eq!(super::property("a,line=1::%\n::error"), "a%2Cline=1%3A%3A%25%0A%3A%3Aerror");
    }
}
