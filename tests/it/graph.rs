//! The control-flow graph of every fixture, against the one that nvdisasm draws.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use rayon::prelude::*;

use crate::fixtures::files;
use crate::support::{Cuda, Project, Run, fixture};

/// An instruction, by its code section and address.
type Place = (String, u32);

#[derive(Default)]
struct Graph {
    texts: BTreeMap<Place, String>,
    successors: BTreeMap<Place, BTreeSet<Place>>,
}

impl Graph {
    /// From named blocks of `ADDRESS TEXT` lines in a section, and edges between their names.
    fn new(blocks: &BTreeMap<&str, (&str, Vec<String>)>, edges: &[(&str, &str)]) -> Graph {
        let mut graph = Graph::default();
        let mut places = BTreeMap::<&str, Vec<Place>>::new();
        for (name, (section, lines)) in blocks {
            for (address, text) in lines.iter().filter_map(|line| line.split_once("  ")) {
                let Ok(address) = u32::from_str_radix(address.trim_end_matches(':'), 16) else { continue };
                graph.texts.insert((section.to_string(), address), text.trim().to_owned());
                places.entry(name).or_default().push((section.to_string(), address));
            }
        }
        let inside = places.values().flat_map(|block| block.iter().zip(&block[1..]));
        let between = edges.iter().map(|(from, to)| (places[from].last().unwrap(), &places[to][0]));
        for (from, to) in inside.chain(between) {
            graph.successors.entry(from.clone()).or_default().insert(to.clone());
        }
        graph
    }

    fn ours(dot: &str) -> Graph {
        let (mut blocks, mut edges) = (BTreeMap::new(), Vec::new());
        for line in dot.lines().map(str::trim) {
            if let Some((name, rest)) = line.split_once(" [tooltip=\"") {
                let (section, label) = rest.split_once("\", label=\"").unwrap();
                blocks.insert(name, (section, label.split("\\l").map(str::to_owned).collect()));
            } else if let Some((from, to)) = line.split_once(" -> ") {
                edges.push((from, to.split(' ').next().unwrap()));
            }
        }
        Graph::new(&blocks, &edges)
    }

    fn nvdisasms(dot: &str) -> Graph {
        fn quoted(text: &str) -> &str {
            text.split('"').nth(1).unwrap()
        }
        let (mut blocks, mut edges, mut name, mut section) = (BTreeMap::new(), Vec::new(), "", "");
        for line in dot.lines() {
            if let Some(label) = line.strip_prefix("[label=\"") {
                let heading = label.split_once("\\l.text.").or(label.split_once("<entry>.text."));
                section = heading.map_or(section, |it| it.1.split(':').next().unwrap());
                let without_port = |line: &str| match line.strip_prefix(['|', '{']) {
                    Some(ported) => ported
                        .rsplit_once("<exit")
                        .map_or(ported, |it| it.1)
                        .split_once('>')
                        .map_or("", |it| it.1)
                        .to_owned(),
                    None => line.to_owned(),
                };
                blocks.insert(
                    name,
                    (section, label.split("\\l").map(|it| without_port(it).replace('\\', "")).collect()),
                );
            } else if let Some((from, to)) = line.split_once(" -> ") {
                edges.push((quoted(from), quoted(to)));
            } else if line.starts_with('"') {
                name = quoted(line);
            }
        }
        Graph::new(&blocks, &edges)
    }

    fn after(&self, place: &Place) -> BTreeSet<Place> {
        self.successors.get(place).cloned().unwrap_or_default()
    }
}

/// nvdisasm steps over a call and stops at a return, where we follow both, and it goes on after a trap. Of the
/// two versions of the code after BRA.DIV or BRA.CONV, we follow one.
fn differences(ours: &Graph, theirs: &Graph) -> Vec<String> {
    let differs = |(place, text): (&Place, &String)| {
        let (own, other) = (ours.after(place), theirs.after(place));
        let mnemonic = text.split([' ', '.']).find(|word| !word.starts_with(['@', '{']) && !word.is_empty());
        let agrees = match mnemonic.unwrap() {
            "CALL" | "CAL" | "JCAL" => {
                // A failed assertion, which is called through a register, does not return.
                let asserts = text.contains("__assertfail") || text.contains("ABS.NOINC R");
                own.iter().all(|next| theirs.texts.contains_key(next)) && (asserts || !own.is_empty())
            }
            "RET" => own.is_superset(&other),
            "BPT" => own.is_subset(&other),
            "BRA" if text.contains("BRA.DIV") || text.contains("BRA.CONV") => {
                !own.is_empty() && own.is_subset(&other)
            }
            _ => own == other,
        };
        (!agrees || !theirs.texts.contains_key(place))
            .then(|| format!("`{text}` at {place:x?} leads to {own:x?}, but for nvdisasm to {other:x?}"))
    };
    ours.texts.iter().filter_map(differs).collect()
}

/// The flags of the fixture's first build for `target`, if it has one that yields a kernel to check.
fn flags_for(source: &str, target: &str) -> Option<Vec<String>> {
    let builds = source.lines().filter_map(|line| line.strip_prefix("// expect")?.split_once(": "));
    let mut usable = builds.filter(|(build, verdict)| {
        build.split([' ', ',']).any(|word| word == target)
            && !build.contains("cuda13")
            && !verdict.contains("partial")
    });
    let words = usable.next()?.0.split(' ');
    Some(words.filter(|word| word.starts_with('-')).map(str::to_owned).collect())
}

/// How many instructions were compared, and where they differ.
fn compare(file: &str, target: &str, flags: &[String]) -> (usize, Vec<String>) {
    let project = Project::new(Cuda::V12);
    project.write("warplock.cuh", project.warplock("header").stdout);
    let mut nvcc = Cuda::V12.tool("nvcc");
    Run::of(
        project.enter(&mut nvcc).args(["-I.", "-cubin", "-o", "k.cubin", "-arch", target, file]).args(flags),
    )
    .exits(0);
    let theirs = Graph::nvdisasms(&project.tool("nvdisasm", "-bbcfg -poff -novliw k.cubin"));
    if theirs.texts.is_empty() {
        return (0, Vec::new());
    }
    let ours = Graph::ours(&project.warplock("explain k.cubin --dot").exits(0).stdout);
    let located = differences(&ours, &theirs).into_iter().map(|it| format!("{file} [{target}]: {it}"));
    (ours.texts.len(), located.collect())
}

#[test]
fn every_fixture_has_the_graph_that_nvdisasm_draws() {
    let mut builds = Vec::new();
    for file in files(&fixture("")).into_iter().filter(|file| file.ends_with(".cu")) {
        let source = fs::read_to_string(&file).unwrap();
        for target in ["sm_60", "sm_90"] {
            builds.extend(flags_for(&source, target).map(|flags| (file.clone(), target, flags)));
        }
    }
    let (sizes, failures): (Vec<_>, Vec<_>) =
        builds.par_iter().map(|(file, target, flags)| compare(file, target, flags)).unzip();
    let (compared, failures) = (sizes.iter().sum::<usize>(), failures.concat());
    println!("compared {compared} instructions in {} builds", builds.len());
    assert!(compared > 10 * builds.len().max(1), "only {compared} instructions were compared");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
