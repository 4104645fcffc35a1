//! Turns a misspelt name into a suggestion.

/// Adds the nearest name to serde's "unknown field `a`, expected one of `b`, `c`", or its like for a variant.
pub fn improve(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(wrong) = quoted.next().filter(|_| message.starts_with("unknown ")) else {
        return message.to_owned();
    };
    let known: Vec<_> = quoted.collect();
    let likeness = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), name);
    let nearest =
        known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.8);
    match nearest {
        Some(name) => format!("`{wrong}` is unknown; did you mean `{name}`?"),
        None => format!("`{wrong}` is unknown; it could be one of {}", known.join(", ")),
    }
}
