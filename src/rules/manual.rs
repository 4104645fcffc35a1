//! A rule's manual page, from which both `docs/rules` and `warplock explain RULE` are made.

use super::{Rule, Safety};

pub(super) struct Page {
    /// One line, without a full stop.
    pub summary: &'static str,
    pub what: &'static str,
    pub why: &'static str,
    /// The target for which the first example is reported and the second is not.
    pub target: &'static str,
    pub faulty: &'static str,
    pub fix: &'static str,
    pub fixed: &'static str,
}

impl Rule {
    pub fn summary(self) -> &'static str {
        self.definition().page.summary
    }

    /// What it reports, in a paragraph.
    pub fn description(self) -> &'static str {
        self.definition().page.what
    }

    /// As Markdown.
    pub fn page(self) -> String {
        let Page { summary, what, why, target, faulty, fix, fixed } = self.definition().page;
        let (faulty, fixed) = (faulty.trim(), fixed.trim());
        let repair = self.repair().map_or(String::new(), |repair| {
            let options = if repair.safety == Safety::Safe { "--fix" } else { "--fix --unsafe-fixes" };
            let ways: Vec<_> = repair.ways.iter().map(|way| way.summary).collect();
            format!("\n`check {options}` tries to {}.\n", ways.join(", or to "))
        });
        format!(
            "# {self}\n\n{summary}.\n\n## What it reports\n\n{what}\n\n## Why it matters\n\n{why}\n\n\
             ## Example\n\nReported with `--arch {target}`:\n\n```cuda\n{faulty}\n```\n\n\
             ## Fix\n\n{fix}\n\n```cuda\n{fixed}\n```\n{repair}"
        )
    }
}
