//! Code that the preprocessor keeps only for an arch-specific target, such as `sm_90a`.
//!
//! Such a source builds for the plain target too, but without the code that it was written for.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{paths, text};
use crate::ir::Arch;
use crate::toolkit::{Flags, Pass, Source, ToolError, Toolkit};

/// The macros that tell such a target, with its number where one is given.
static GUARD: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"__CUDA_ARCH_FEAT_SM([0-9]+)_ALL|NV_HAS_FEATURE_SM_([0-9]+)[af]|__CUDA_ARCH_(?:FAMILY_)?SPECIFIC__(?:[ )]*[=>]= *([0-9]+)0)?";
    Regex::new(pattern).expect("the pattern is valid")
});

#[derive(Default)]
pub struct Guarded {
    /// The targets to build as well.
    pub wanted: Vec<Arch>,
    /// The plain current target would only repeat a slow build, or hold stubs.
    pub replaces_current: bool,
    left_out: Vec<Arch>,
}

impl Guarded {
    pub fn note(&self) -> Option<String> {
        let names: Vec<_> = self.left_out.iter().map(|arch| format!("sm_{arch}")).collect();
        let note = format!("its headers also have code for {}, which only --arch selects", names.join(", "));
        (!names.is_empty()).then_some(note)
    }
}

/// The targets that the source with this `text`, or one of the user's headers, asks the preprocessor about.
pub fn find(toolkit: &Toolkit, flags: &Flags, source: Source, text: &str) -> Result<Guarded, ToolError> {
    let mut files = BTreeSet::new();
    if may_include_own_headers(text, flags) {
        // If this fails then so will the build, which says why.
        let read = toolkit.dependencies(source, Pass::Device(Arch::CURRENT), flags);
        files = read.unwrap_or_default().files;
    }
    let mut archs = guards_in(text);
    for header in paths::users_own(&files) {
        archs.extend(guards_in(&text::read(&header).unwrap_or_default()));
    }
    if archs.is_empty() {
        return Ok(Guarded::default());
    }
    let known = toolkit.archs()?;
    archs.retain(|arch| known.iter().any(|known| known.number == arch.number));
    if !paths::hold_a_library(&files) {
        return Ok(Guarded { wanted: archs.into_iter().collect(), ..Guarded::default() });
    }
    // A library has code for every card, and the source picks some by naming them: `Sm100`, `sm_100`.
    let words = text.to_ascii_lowercase().replace('_', "");
    let is_named = |arch: &Arch| words.contains(&format!("sm{}", arch.number));
    let names_any = archs.iter().any(is_named);
    let is_wanted =
        |arch: &Arch| if names_any { is_named(arch) } else { arch.number == Arch::CURRENT.number };
    let (wanted, left_out): (Vec<_>, _) = archs.into_iter().partition(is_wanted);
    Ok(Guarded { replaces_current: !wanted.is_empty(), wanted, left_out })
}

fn may_include_own_headers(text: &str, flags: &Flags) -> bool {
    let directives = text.lines().filter_map(|line| line.trim_start().strip_prefix('#'));
    let mut names = directives.filter_map(|directive| directive.trim_start().strip_prefix("include"));
    flags.adds_headers() || names.any(|name| !name.trim_start().starts_with('<'))
}

fn guards_in(text: &str) -> BTreeSet<Arch> {
    let arch = |found: regex::Captures| match found.iter().skip(1).flatten().next() {
        Some(number) => Arch::parse(number.as_str())?.specific(),
        None => Arch::CURRENT.specific(),
    };
    GUARD.captures_iter(text).filter_map(arch).collect()
}
