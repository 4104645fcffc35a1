//! How a simulated run ended, for people and as JSON.

use std::cell::LazyCell;
use std::path::Path;

use serde_json::{Value, json};

use super::counted;
use crate::check::library::Libraries;
use crate::input::{demangle, paths};
use crate::ir::SourceLine;
use crate::sim::{Ending, Group, Mbarrier, Place, PolledWord, Witness};

/// Longer lists are cut in the text; JSON has them whole.
const SHOWN: usize = 8;

/// The innermost line that is in no library, as seen from the kernel's own file.
fn source(place: &Place) -> Option<&SourceLine> {
    let kernel = place.source.last()?;
    let libraries = LazyCell::new(|| Libraries::around(Path::new(&*kernel.file)));
    let is_own = |frame: &&SourceLine| {
        let file = Path::new(&*frame.file);
        frame.line > 0
            && (frame.file == kernel.file || !paths::is_system_header(file) && !libraries.hold(file))
    };
    place.source.iter().find(is_own).or(Some(kernel))
}

fn position(place: &Place) -> String {
    let line = source(place)
        .map(|SourceLine { file, line }| format!("{}:{line}, ", paths::shown(Path::new(&**file))));
    format!("{}{:#06x}", line.unwrap_or_default(), place.address)
}

fn who(place: &Place) -> String {
    format!("{} of {}", place.lanes, place.warp)
}

pub fn text(ending: &Ending) -> String {
    match ending {
        Ending::Finished | Ending::OutOfBudget => String::new(),
        Ending::Fault(incident) | Ending::Unsupported(incident) => {
            let place = &incident.place;
            format!("  {} at {}: {}\n", who(place), position(place), place.text)
        }
        Ending::Hang(witness) => hang(witness),
    }
}

fn hang(witness: &Witness) -> String {
    let mut text = section("Where the lanes are", warps(witness));
    if witness.unstarted_blocks > 0 {
        text += &format!(
            "  {} cannot start until others finish\n",
            counted(witness.unstarted_blocks as usize, "more block")
        );
    }
    text += &section("What they wait for", witness.words.iter().map(word).collect());
    if !witness.trace.is_empty() {
        text += "\nHow it came to this:\n";
        text.extend(
            witness
                .trace
                .iter()
                .map(|(place, what)| format!("  {} {what} ({})\n", who(place), position(place))),
        );
    }
    text
}

fn section(title: &str, entries: Vec<String>) -> String {
    let shown: String = entries.iter().take(SHOWN).map(|entry| format!("  {entry}\n")).collect();
    match entries.len() {
        0 => String::new(),
        1..=SHOWN => format!("\n{title}:\n{shown}"),
        count => format!("\n{title}:\n{shown}  and {} more; --format json has them all\n", count - SHOWN),
    }
}

/// One entry for all the warps that are in the same state.
fn warps(witness: &Witness) -> Vec<String> {
    let mut entries: Vec<(String, &Place, usize)> = Vec::new();
    for groups in witness.groups.chunk_by(|a, b| a.place.warp == b.place.warp) {
        let line = |Group { place, state }: &Group| {
            format!("\n    {}: {state}\n      {}: {}", place.lanes, position(place), place.text)
        };
        let mut body: String = groups.iter().take(SHOWN).map(line).collect();
        if groups.len() > SHOWN {
            body += &format!("\n    and {}", counted(groups.len() - SHOWN, "more group"));
        }
        match entries.iter().take(SHOWN).position(|(other, ..)| *other == body) {
            Some(index) => entries[index].2 += 1,
            None => entries.push((body, &groups[0].place, 0)),
        }
    }
    let entry = |(body, place, others): (String, &Place, usize)| match others {
        0 => format!("{}{body}", place.warp),
        _ => format!("{}, and {} like it{body}", place.warp, counted(others, "more warp")),
    };
    entries.into_iter().map(entry).collect()
}

fn word(word: &PolledWord) -> String {
    if let Some(Mbarrier { expected, pending, bytes, .. }) = word.mbarrier {
        let lacks = format!("lacks {pending} of {expected} arrivals");
        return match bytes {
            0 => format!("the mbarrier at {} {lacks}", word.location),
            ..0 => format!("the mbarrier at {} {lacks}, and has {} bytes too many", word.location, -bytes),
            _ => format!("the mbarrier at {} {lacks}, and {bytes} bytes", word.location),
        };
    }
    let mut text = format!("{} is {}", word.location, word.value as i32);
    if let Some(stale) = word.stale_value {
        text += &format!(", but a stale line in the L1 cache still says {}", stale as i32);
    }
    match &word.writer {
        Some(place) if word.is_held => {
            format!("{text}: a lock held by {}, taken at {}", who(place), position(place))
        }
        Some(place) => format!("{text}; last written by {} at {}", who(place), position(place)),
        None => text,
    }
}

/// A place, with the keys of `more`.
fn place_json(place: &Place, more: Value) -> Value {
    let line = source(place);
    let mut object = json!({
        "block": place.warp.block,
        "warp": place.warp.warp,
        "lanes": place.lanes,
        "function": demangle(&place.function),
        "address": place.address,
        "instruction": place.text,
        "file": line.map(|line| paths::shown(Path::new(&*line.file))),
        "line": line.map(|line| line.line),
    });
    for (key, value) in more.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

/// `null` where there is nothing to show.
pub fn json(ending: &Ending) -> Value {
    match ending {
        Ending::Finished | Ending::OutOfBudget => Value::Null,
        Ending::Fault(incident) | Ending::Unsupported(incident) => {
            place_json(&incident.place, json!({ "reason": incident.reason, "accessed": incident.address }))
        }
        Ending::Hang(witness) => {
            let word = |word: &PolledWord| {
                json!({
                    "location": word.location,
                    "value": word.value,
                    "stale_value": word.stale_value,
                    "held": word.is_held,
                    "mbarrier": word.mbarrier,
                    "writer": word.writer.as_ref().map(|place| place_json(place, Value::Null)),
                })
            };
            json!({
                "proof": if witness.spins { "cycle" } else { "nothing-can-run" },
                "groups": witness.groups.iter().map(|group| place_json(&group.place, json!(group.state))).collect::<Value>(),
                "words": witness.words.iter().map(word).collect::<Value>(),
                "trace": witness.trace.iter().map(|(place, what)| place_json(place, json!({ "event": what }))).collect::<Value>(),
                "unstarted_blocks": witness.unstarted_blocks,
            })
        }
    }
}
