//! Many kernels built and checked as one, and each one's runs in the simulator.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::support::{Cuda, Project, items, text};

/// The form of a kernel's name, by which its code is known in a listing.
pub fn name(number: u64) -> String {
    format!("kernel{number:07}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Finished,
    /// A trap or a wild access, which ends the launch.
    Fault,
    Inconclusive,
    Hang,
}

pub struct Module {
    project: Project,
    report: Value,
    listing: String,
}

impl Module {
    pub fn build(source: &str, flags: &str) -> Module {
        let project = Project::new(Cuda::V12);
        project.write("kernels.cu", source);
        project.tool("nvcc", &format!("-w -cubin {flags} kernels.cu -o kernels.cubin"));
        let report = project.check("--no-cache kernels.cubin").json();
        assert_eq!(report["inputs"][0]["status"], "analyzed", "{}\n{flags}\n{source}", report["inputs"]);
        Module { listing: project.tool("nvdisasm", "-c kernels.cubin"), project, report }
    }

    /// The kernel's entry in the report.
    pub fn verdict(&self, name: &str) -> &Value {
        let entry = items(&self.report["kernels"]).iter().find(|entry| entry["symbol"] == name);
        entry.unwrap_or_else(|| panic!("the report has no verdict on {name}"))
    }

    /// The errors and warnings that predict a hang.
    pub fn findings(&self, name: &str) -> Vec<&Value> {
        let counts = |it: &&Value| it["symbol"] == name && it["effect"] == "hang" && it["severity"] != "note";
        items(&self.report["findings"]).iter().filter(counts).collect()
    }

    /// `options` are a launch and a schedule. A listing of the one kernel spares each run the disassembler.
    pub fn run(&self, name: &str, options: &str) -> Outcome {
        let file = format!("{name}.sass");
        if !self.project.path(&file).exists() {
            self.project.write(&file, self.listing_of(name));
        }
        let line = format!("run {file} --kernel {name} --on sim --timeout 0.1 --format json {options}");
        match text(&self.project.warplock_with(Cuda::None, &line).json()["outcome"]) {
            "finished" => Outcome::Finished,
            "fault" => Outcome::Fault,
            "hang" => Outcome::Hang,
            _ => Outcome::Inconclusive,
        }
    }

    fn listing_of(&self, name: &str) -> String {
        const SECTION: &str = "//--------------------- ";
        static OWNER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\S*(kernel\d{7})").unwrap());
        let is_needed = |section: &&str| OWNER.captures(section).is_none_or(|owner| owner[1] == *name);
        self.listing.split(SECTION).filter(is_needed).collect::<Vec<_>>().join(SECTION)
    }
}
