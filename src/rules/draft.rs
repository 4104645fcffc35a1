//! A finding as a rule writes it, in terms of points.

use super::{Effect, Finding, Label, Miscount, Role, Rule, Severity};
use crate::analysis::{Flow, Parting};
use crate::cfg::Point;
use crate::ir::FunctionKind;

pub(super) struct Draft {
    pub severity: Severity,
    effect: Effect,
    message: String,
    help: &'static str,
    labels: Vec<(Role, Point, String)>,
    miscount: Option<Miscount>,
}

impl Severity {
    pub(super) fn error_if(is_certain: bool) -> Severity {
        if is_certain { Severity::Error } else { Severity::Warning }
    }
}

impl Draft {
    pub fn hang(severity: Severity, message: impl Into<String>, help: &'static str) -> Draft {
        Draft {
            severity,
            effect: Effect::Hang,
            message: message.into(),
            help,
            labels: Vec::new(),
            miscount: None,
        }
    }

    pub fn wrong_result(severity: Severity, message: impl Into<String>, help: &'static str) -> Draft {
        Draft::hang(severity, message, help).with_effect(Effect::WrongResult)
    }

    pub fn with_effect(self, effect: Effect) -> Draft {
        Draft { effect, ..self }
    }

    pub fn with_miscount(self, miscount: Miscount) -> Draft {
        Draft { miscount: Some(miscount), ..self }
    }

    /// The first label is the place of the finding.
    pub fn label(mut self, role: Role, point: impl Into<Option<Point>>, message: impl Into<String>) -> Draft {
        self.labels.extend(point.into().map(|point| (role, point, message.into())));
        self
    }

    /// Labels where `who` is parked, or else where it is left behind.
    pub fn parting(self, parting: Parting, who: &str) -> Draft {
        match parting.parked {
            Some(join) => self.label(
                Role::Reconverge,
                join,
                format!("{who} is parked here until the spinning lanes arrive"),
            ),
            None => self.label(
                Role::Branch,
                parting.branch,
                format!("the warp splits here, and {who} runs only if its side is picked first"),
            ),
        }
    }

    pub fn finish(self, rule: Rule, flow: &Flow) -> Finding {
        let label = |(role, point, message): (Role, Point, String)| {
            let instruction = flow.cfg.instruction(point);

            Label {
                role,
                message,
                function: flow.cfg[point.block].function.name.clone(),
                address: instruction.address,
                instruction: instruction.text.clone(),
                text_line: instruction.text_line,
                source: flow.cfg.source(point),
            }
        };
        let Draft { mut severity, effect, mut message, help, labels, miscount } = self;
        if flow.root().kind == FunctionKind::Device {
            severity = severity.min(Severity::Warning);
            message += " (assuming that all lanes call this function with the same arguments)";
        }
        let labels = labels.into_iter().map(label).collect();
        Finding {
            rule,
            severity,
            effect,
            kernel: flow.root().name.clone(),
            message,
            help: help.to_owned(),
            labels,
            miscount,
            shown_by: None,
        }
    }
}
