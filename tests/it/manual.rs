//! The rules' pages: `docs/rules` is what `explain` prints, and each example is what its page says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::support::{Cuda, Project, assert_document, document, items, text};

/// Each rule's name and summary.
fn rules(project: &Project) -> Vec<(String, String)> {
    let list = project.warplock("explain").exits(0).stdout;
    let rows = list.lines().map(|line| line.split_once(' ').unwrap());
    rows.map(|(name, summary)| (name.to_owned(), summary.trim().to_owned())).collect()
}

#[test]
fn the_docs_hold_each_page_as_it_is_printed() {
    let project = Project::new(Cuda::None);
    let mut index =
        "# Rules\n\n`warplock explain RULE` prints a rule's page.\n\n| rule | reports |\n|---|---|\n"
            .to_owned();
    let mut files = BTreeSet::from(["README.md".to_owned()]);
    for (rule, summary) in rules(&project) {
        let page = project.warplock(&format!("explain {rule}")).exits(0).stdout;
        assert_document(&format!("rules/{rule}.md"), &page);
        index += &format!("| [`{rule}`]({rule}.md) | {summary} |\n");
        files.insert(format!("{rule}.md"));
    }
    assert_document("rules/README.md", &index);
    let present = fs::read_dir(document("rules")).unwrap();
    assert_eq!(files, present.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect());
}

#[test]
fn a_rule_is_found_as_people_type_it() {
    let project = Project::new(Cuda::None);
    project.warplock("explain Divergent_Lock").exits(0).prints("# divergent-lock\n");
    project.warplock("explain divergnet-lock").exits(2).tells("did you mean `divergent-lock`?");
    project.warplock("explain missing.cu").exits(2).tells("missing.cu: cannot read it");
}

#[test]
fn each_first_example_gets_its_rule_and_each_second_is_clean() {
    let project = Project::new(Cuda::V12);
    let mut by_target = BTreeMap::<String, Vec<(String, [String; 2])>>::new();
    for (rule, _) in rules(&project) {
        let page = project.warplock(&format!("explain {rule}")).exits(0).stdout;
        let target = page.split_once("Reported with `--arch ").unwrap().1.split('`').next().unwrap();
        let examples: Vec<_> = page.split("```").skip(1).step_by(2).collect();
        let files = [0, 1].map(|number| {
            let file = format!("{rule}-{number}.cu");
            project.write(&file, examples[number].split_once('\n').unwrap().1);
            file
        });
        by_target.entry(target.to_owned()).or_default().push((rule, files));
    }
    let mut failures = Vec::new();
    for (target, pages) in by_target {
        let files: Vec<_> = pages.iter().flat_map(|(_, files)| files.clone()).collect();
        let run = project.check(&format!("--arch {target} {}", files.join(" ")));
        failures.extend(run.inputs().into_iter().filter(|input| !input.ends_with(" analyzed")));
        let report = run.json();
        let of = |file: &str| -> Vec<_> {
            let found = items(&report["findings"]).iter().filter(|finding| finding["input"] == file);
            found.map(|finding| (text(&finding["rule"]), text(&finding["severity"]))).collect()
        };
        for (rule, [faulty, fixed]) in pages {
            if of(&faulty).iter().all(|&(found, _)| found != rule) {
                failures.push(format!("the faulty example of {rule} gets {:?}", of(&faulty)));
            }
            if of(&fixed).iter().any(|&(found, severity)| found == rule || severity != "note") {
                failures.push(format!("the fixed example of {rule} gets {:?}", of(&fixed)));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
