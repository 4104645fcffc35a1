//! Short names for barriers. An optimised binary has none, so the line that sets one up supplies it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::roles::block_of;
use crate::explain::listing::Quotes;
use crate::search::pipeline::Name;
use crate::sim::Barrier;

pub fn of(names: &[Name], quotes: &Quotes) -> BTreeMap<Barrier, String> {
    let mut labels: BTreeMap<_, _> = names.iter().map(|name| (name.barrier, label(name, quotes))).collect();
    let mut uses = BTreeMap::<_, u32>::new();
    labels
        .iter()
        .for_each(|(&barrier, label)| *uses.entry((block_of(barrier), label.clone())).or_default() += 1);
    for (&barrier, label) in &mut labels {
        if let Barrier::Memory(at) = barrier
            && uses[&(at.block, label.clone())] > 1
        {
            *label = format!("mbarrier at byte {}", at.address);
        }
    }
    labels
}

fn label(name: &Name, quotes: &Quotes) -> String {
    static ADDRESS_TAKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\(\s*&\s*(?:\w+(?:\.|->))*(\w+)\s*[\[,)]").expect("valid"));
    let at = match name.barrier {
        Barrier::Memory(at) => at,
        Barrier::Named { id: 0, .. } => return "the block's barrier".to_owned(),
        Barrier::Named { id: 16.., .. } => return "the warpgroup's fence".to_owned(),
        Barrier::Named { id, .. } => return format!("barrier {id}"),
        Barrier::Cluster { .. } => return "the cluster's barrier".to_owned(),
        Barrier::Registers { .. } => return "the block's registers".to_owned(),
        Barrier::TensorMemory { .. } => return "tensor memory".to_owned(),
    };
    let lines = name.init.iter().flat_map(|init| quotes.of(&init.source)).map(|quote| &quotes.lines[quote]);
    let lines: Vec<_> = lines.collect();
    let written = lines.iter().rev().find_map(|line| {
        let mut found = ADDRESS_TAKEN.captures_iter(&line.text);
        Some(found.next().filter(|_| found.next().is_none())?[1].to_owned())
    });
    match (name.variable.clone(), written, name.stage) {
        (Some(variable), ..) => variable,
        (_, Some(array), Some((stage, _))) => format!("{array}[{stage}]"),
        (_, Some(variable), None) => variable,
        _ => format!("mbarrier at byte {}", at.address),
    }
}
