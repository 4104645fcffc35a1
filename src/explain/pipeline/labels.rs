//! Short names for barriers. An optimised binary has none, so the lines that use one supply it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::roles::block_of;
use crate::explain::listing::Quotes;
use crate::search::pipeline::Name;
use crate::sim::{Act, Barrier, Run};

pub struct Labels(BTreeMap<Barrier, String>);

impl Labels {
    pub fn new(run: &Run, names: &[Name], quotes: &Quotes) -> Labels {
        // ptxas gives a row of initialisations the line of the first, so those count last.
        let mut votes = BTreeMap::<Barrier, BTreeMap<String, (u32, u32)>>::new();
        let mut seen = BTreeSet::new();
        for event in run.sync.events.iter().filter(|event| event.act != Act::Complete) {
            let Some(barrier) = event.barrier.filter(|&it| seen.insert((it, event.instruction()))) else {
                continue;
            };
            let lines = quotes.of(&run.place(event).source);
            for variable in lines.into_iter().flat_map(|quote| addresses_taken(&quotes.lines[quote].text)) {
                let (uses, inits) = votes.entry(barrier).or_default().entry(variable).or_default();
                *if event.act == Act::Init { inits } else { uses } += 1;
            }
        }
        let label = |name: &Name| {
            let written = votes.get(&name.barrier).and_then(|votes| {
                let most = votes.values().max()?;
                let mut winners = votes.iter().filter(|(_, count)| *count == most);
                Some(winners.next().filter(|_| winners.next().is_none())?.0.as_str())
            });
            Some((name.barrier, label(name, written)?))
        };
        let mut labels: BTreeMap<_, _> = names.iter().filter_map(label).collect();
        let mut uses = BTreeMap::<_, u32>::new();
        labels
            .iter()
            .for_each(|(&barrier, label)| *uses.entry((block_of(barrier), label.clone())).or_default() += 1);
        labels.retain(|&barrier, label| uses[&(block_of(barrier), label.clone())] == 1);
        Labels(labels)
    }

    /// Those that have no name go by their part in a stage.
    pub fn add_stage(&mut self, number: usize, full: Barrier, empty: Barrier) {
        for (barrier, part) in [(full, "full"), (empty, "empty")] {
            self.0.entry(barrier).or_insert_with(|| format!("stage {number}'s {part} barrier"));
        }
    }

    pub fn of(&self, barrier: Barrier) -> String {
        match (self.0.get(&barrier), barrier) {
            (Some(label), _) => label.clone(),
            (_, Barrier::Memory(at)) => format!("the mbarrier at byte {}", at.address),
            _ => "a barrier".to_owned(),
        }
    }
}

/// The variables whose address a line passes on, as in `wait(&shared.full[stage])`.
fn addresses_taken(line: &str) -> Vec<String> {
    static ARGUMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[(,]\s*&\s*(?:\w+(?:\.|->))*(\w+)\s*[\[,)]").expect("valid"));
    ARGUMENT.captures_iter(line).map(|found| found[1].to_owned()).collect()
}

fn label(name: &Name, written: Option<&str>) -> Option<String> {
    Some(match (name.barrier, name.stage) {
        (Barrier::Memory(_), _) if name.variable.is_some() => name.variable.clone()?,
        (Barrier::Memory(_), Some((stage, _))) => format!("{}[{stage}]", written?),
        (Barrier::Memory(_), None) => written?.to_owned(),
        (Barrier::Named { id: 0, .. }, _) => "the block's barrier".to_owned(),
        (Barrier::Named { id: 16.., .. }, _) => "the warpgroup's fence".to_owned(),
        (Barrier::Named { id, .. }, _) => format!("barrier {id}"),
        (Barrier::Cluster { .. }, _) => "the cluster's barrier".to_owned(),
        (Barrier::Registers { .. }, _) => "the block's registers".to_owned(),
        (Barrier::TensorMemory { .. }, _) => "tensor memory".to_owned(),
    })
}
