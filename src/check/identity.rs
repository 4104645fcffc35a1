//! What a finding is known by from run to run: nothing that moves, so no line number, address or target.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::names::declared_parameters;
use super::{InputReport, Reported};
use crate::input::{paths, template_name, text};
use crate::ir::SourceLine;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// From the project's root: the source file, or else the input.
    pub file: String,
    /// A name, so that a baseline outlives a rule.
    pub rule: String,
    /// Without parameters or template arguments.
    pub kernel: String,
    /// The kernel's parameter types, which tell overloads apart. A baseline need not state them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<String>,
    /// The line of the finding and the calls that lead to it, without spaces and comments.
    pub code: Vec<String>,
    /// Tells apart places that agree in all else.
    pub occurrence: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub key: Key,
    /// Its number among the findings of the same code in its own build of its kernel, from 1.
    pub ordinal: u32,
    is_overloaded: bool,
}

impl Identity {
    pub fn fingerprint(&self) -> String {
        let parameters = self.key.parameters.clone().filter(|_| self.is_overloaded);
        let key = Key { parameters, ..self.key.clone() };
        blake3::hash(&serde_json::to_vec(&key).expect("plain data")).to_hex()[..32].to_owned()
    }
}

impl Reported {
    /// The line of the finding and the calls that lead to it; none in a listing, whose lines all move.
    pub(super) fn source_lines(&self) -> &[SourceLine] {
        if self.is_in_assembly { &[] } else { &self.primary().source }
    }
}

/// Gives each finding its identity.
pub fn identify(inputs: &mut [InputReport], root: &Path) {
    let mut code = Code::default();
    for input in inputs {
        let mut ordinals = BTreeMap::new();
        let mut places: BTreeMap<Key, BTreeSet<Vec<SourceLine>>> = BTreeMap::new();
        let mut overloads: BTreeMap<String, BTreeSet<_>> = BTreeMap::new();
        for found in &mut input.findings {
            let (source, kernel) = (found.source_lines(), &found.finding.kernel);
            let file = source.first().map_or(&*input.unit.path, |place| (*place.file).as_ref());
            let key = Key {
                file: paths::from_root(file, root),
                rule: found.finding.rule.to_string(),
                kernel: template_name(kernel),
                parameters: Some(declared_parameters(kernel)),
                code: source.iter().map(|place| code.at(place)).collect(),
                occurrence: 0,
            };
            places.entry(key.clone()).or_default().insert(source.to_vec());
            overloads.entry(key.kernel.clone()).or_default().insert(key.parameters.clone());
            let ordinal = ordinals.entry((key.clone(), kernel.clone(), found.target)).or_insert(0);
            *ordinal += 1;
            found.identity = Identity { key, ordinal: *ordinal, is_overloaded: false };
        }
        for found in &mut input.findings {
            let source = found.source_lines().to_vec();
            let Identity { key, ordinal, is_overloaded } = &mut found.identity;
            *is_overloaded = overloads[&key.kernel].len() > 1;
            key.occurrence =
                if source.is_empty() { *ordinal } else { places[key].range(..=source).count() as u32 };
        }
    }
}

/// The lines of the files read so far.
#[derive(Default)]
struct Code(BTreeMap<Arc<str>, Vec<String>>);

impl Code {
    fn at(&mut self, place: &SourceLine) -> String {
        let lines = self.0.entry(place.file.clone()).or_insert_with(|| {
            text::read((*place.file).as_ref()).unwrap_or_default().lines().map(str::to_owned).collect()
        });
        lines.get((place.line as usize).saturating_sub(1)).map(|line| bare_code(line)).unwrap_or_default()
    }
}

fn bare_code(line: &str) -> String {
    let mut pieces = line.split("//").next().unwrap_or_default().split("/*");
    let before = pieces.next();
    let after = pieces.filter_map(|piece| piece.split_once("*/")).map(|(_, code)| code);
    before.into_iter().chain(after).flat_map(str::split_whitespace).collect()
}
