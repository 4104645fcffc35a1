//! Decides which builds of an input are checked.

use std::collections::BTreeSet;

use super::assemble::ptx_arch;
use super::cubin::Cubin;
use super::fatbin::{Entry, EntryKind, Fatbin};
use super::{Builder, Content, Input, InputError, specific};
use crate::ir::{Arch, Target};
use crate::toolkit::{Origin, Toolkit};

/// Stands for the cards before independent thread scheduling.
const OLD: Arch = Arch::new(60);

/// One build of an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recipe {
    /// Compile the source, or assemble the PTX.
    Build(Target),
    /// Compile the source for this target, or for the oldest newer one that has all its instructions.
    BuildFrom(Target),
    /// The input as it is; of a listing, the parts for these targets, or all if there are none.
    Read(Vec<Target>),
    /// An image in a fatbin. PTX is assembled for the target, as a driver would.
    Extract(Entry, Target),
}

impl Recipe {
    pub fn runs_nvcc(&self) -> bool {
        match self {
            Recipe::Build(_) | Recipe::BuildFrom(_) => true,
            Recipe::Extract(entry, _) => entry.kind == EntryKind::Ptx,
            Recipe::Read(_) => false,
        }
    }

    pub fn target(&self) -> Option<Target> {
        match self {
            Recipe::Build(target) | Recipe::BuildFrom(target) | Recipe::Extract(_, target) => Some(*target),
            Recipe::Read(_) => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub recipes: Vec<Recipe>,
    /// Nobody named the targets, and the input has none of its own.
    pub is_default: bool,
    pub notes: Vec<String>,
    /// Code that no recipe covers.
    pub problems: Vec<String>,
}

impl Plan {
    /// The size of the images that it takes out of fatbins.
    pub fn packed_code_bytes(&self) -> u64 {
        let size = |recipe: &Recipe| if let Recipe::Extract(entry, _) = recipe { entry.size } else { 0 };
        self.recipes.iter().map(size).fold(0, u64::saturating_add)
    }
}

impl Builder<'_> {
    /// The builds of `input` that these flags come to.
    pub fn plan(&self, input: &Input) -> Result<Plan, InputError> {
        let mut named = self.flags.targets(self.toolkit)?;
        let (Content::Source { text, .. }, Some(toolkit)) = (&input.content, self.toolkit) else {
            return input.plan(&named, self.toolkit);
        };
        let implied = self.flags.implied_targets(toolkit)?;
        if named.is_empty() && self.flags.origin == Origin::Build {
            named.clone_from(&implied);
        }
        let mut plan = input.plan(&named, self.toolkit)?;
        let mut further = implied;
        if plan.is_default {
            let guarded = specific::find(toolkit, self.flags, input.source(), text)?;
            if guarded.replaces_current {
                plan.recipes.retain(|recipe| !matches!(recipe, Recipe::BuildFrom(_)));
            }
            plan.notes.extend(guarded.note());
            further.extend(guarded.wanted.into_iter().map(Target::from));
        }
        for target in further {
            if !plan.recipes.iter().any(|recipe| recipe.target() == Some(target)) {
                plan.recipes.push(Recipe::Build(target));
            }
        }
        Ok(plan)
    }
}

impl Input {
    /// The builds for the `named` targets, or for the defaults if there are none.
    pub fn plan(&self, named: &[Target], toolkit: Option<&Toolkit>) -> Result<Plan, InputError> {
        let of = |recipes| Plan { recipes, ..Plan::default() };
        let build = |targets: &[Target]| of(targets.iter().copied().map(Recipe::Build).collect());
        match (&self.content, toolkit) {
            (Content::Listing(_), _) => Ok(of(vec![Recipe::Read(named.to_vec())])),
            (Content::Ptx(_), None) => {
                let note = "analysed as PTX, since no toolkit was found to assemble it".to_owned();
                Ok(Plan { notes: vec![note], ..of(vec![Recipe::Read(Vec::new())]) })
            }
            (Content::Source { .. }, None) => Err(InputError::NoToolkit),
            (Content::Source { .. }, Some(toolkit)) if named.is_empty() => {
                let old = Target {
                    real: if toolkit.supports(OLD)? { OLD } else { Arch::CURRENT },
                    virtual_arch: OLD,
                };
                Ok(Plan {
                    is_default: true,
                    ..of(vec![Recipe::Build(old), Recipe::BuildFrom(Arch::CURRENT.into())])
                })
            }
            (Content::Source { .. }, _) => Ok(build(named)),
            (Content::Ptx(text), Some(toolkit)) => {
                let targets = ptx_targets(ptx_arch(text).unwrap_or(Arch::CURRENT), named, toolkit)?;
                Ok(Plan { is_default: named.is_empty(), ..build(&targets) })
            }
            (Content::Cubin(bytes), _) => {
                let own = Cubin::parse(bytes)?.target();
                if !named.is_empty() && !named.iter().any(|target| own.real.runs_on(target.real)) {
                    return Err(no_image(named, [own]));
                }
                Ok(of(vec![Recipe::Read(Vec::new())]))
            }
            (Content::Container { fatbins, .. }, _) => plan_container(fatbins, named, toolkit),
        }
    }
}

fn ptx_targets(own: Arch, named: &[Target], toolkit: &Toolkit) -> Result<Vec<Target>, InputError> {
    let on =
        |real: Arch| if real.number == own.number { own.into() } else { Target { real, virtual_arch: own } };
    if !named.is_empty() {
        let states_virtual = |target: &Target| target.virtual_arch != target.real;
        return Ok(named
            .iter()
            .map(|target| if states_virtual(target) { *target } else { on(target.real) })
            .collect());
    }
    let has_current = own.number < Arch::CURRENT.number && own.suffix.is_none();
    let has_own = !has_current || toolkit.supports(own)?;
    Ok([has_own.then(|| on(own)), has_current.then(|| on(Arch::CURRENT))].into_iter().flatten().collect())
}

pub(super) fn no_image(named: &[Target], held: impl IntoIterator<Item = impl ToString>) -> InputError {
    let wanted: Vec<_> = named.iter().map(Target::to_string).collect();
    let held: Vec<_> = held.into_iter().map(|name| name.to_string()).collect();
    InputError::NoImage { wanted: wanted.join(" or "), held: held.join(", ") }
}

fn plan_container(
    fatbins: &[Fatbin],
    named: &[Target],
    toolkit: Option<&Toolkit>,
) -> Result<Plan, InputError> {
    let mut plan = Plan::default();
    let mut unmatched: BTreeSet<_> = named.iter().collect();
    for fatbin in fatbins {
        let cards = || toolkit.map_or(Ok(&[Arch::CURRENT][..]), Toolkit::archs);
        let mut recipes = if named.is_empty() { fatbin.everything(cards()?) } else { Vec::new() };
        for target in named {
            if let Some(recipe) = fatbin.loaded_by(*target) {
                unmatched.remove(target);
                recipes.extend(Some(recipe).filter(|recipe| !recipes.contains(recipe)));
            }
        }
        if !fatbin.0.is_empty() && fatbin.0.iter().all(|entry| entry.kind == EntryKind::Other) {
            plan.problems
                .push("some of its code is not yet optimised (-dlto); check the linked program".to_owned());
        }
        plan.recipes.extend(recipes);
    }
    if !unmatched.is_empty() && plan.problems.is_empty() {
        let entries = fatbins.iter().flat_map(|fatbin| &fatbin.0);
        let held: BTreeSet<_> = entries.map(|entry| (entry.kind == EntryKind::Ptx, entry.arch)).collect();
        let held =
            held.iter().map(|(is_ptx, arch)| format!("{}_{arch}", if *is_ptx { "compute" } else { "sm" }));
        let error = no_image(&unmatched.into_iter().copied().collect::<Vec<_>>(), held);
        if plan.recipes.is_empty() {
            return Err(error);
        }
        plan.notes.push(error.to_string());
    }
    Ok(plan)
}

impl Fatbin {
    fn of_kind(&self, kind: EntryKind) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.kind == kind)
    }

    /// What the driver picks on a card: a cubin that fits, or else the newest PTX that it can build.
    fn loaded_by(&self, target: Target) -> Option<Recipe> {
        let card = target.real;
        let cubins = self.of_kind(EntryKind::Cubin).filter(|entry| entry.arch.runs_on(card));
        let cubin = cubins.max_by_key(|entry| (entry.arch == card, entry.arch));
        let is_asked_for = |entry: &Entry| target.virtual_arch != card && entry.arch == target.virtual_arch;
        let ptx = self.of_kind(EntryKind::Ptx).filter(|entry| entry.arch.builds_for(card));
        match (cubin, ptx.max_by_key(|entry| (is_asked_for(entry), entry.arch))) {
            (_, Some(ptx)) if cubin.is_none() || is_asked_for(ptx) => {
                let real = if ptx.arch.number == card.number { ptx.arch } else { card };
                Some(Recipe::Extract(ptx.clone(), Target { real, virtual_arch: ptx.arch }))
            }
            _ => cubin.map(|cubin| Recipe::Extract(cubin.clone(), cubin.arch.into())),
        }
    }

    /// Every cubin, and each PTX as built for one card that would use it, a current one if possible.
    fn everything(&self, cards: &[Arch]) -> Vec<Recipe> {
        let cubins =
            self.of_kind(EntryKind::Cubin).map(|entry| Recipe::Extract(entry.clone(), entry.arch.into()));
        let (older, current): (Vec<Arch>, Vec<Arch>) =
            cards.iter().partition(|card| card.number < Arch::CURRENT.number);
        let built = self.of_kind(EntryKind::Ptx).filter_map(|ptx| {
            let mut loaded = current.iter().chain(&older).filter_map(|&card| self.loaded_by(card.into()));
            let used = loaded.find(|recipe| matches!(recipe, Recipe::Extract(entry, _) if entry == ptx));
            // PTX that is too new for the toolkit must not go unmentioned.
            let has_cubin = self.of_kind(EntryKind::Cubin).next().is_some();
            used.or_else(|| (!has_cubin).then(|| Recipe::Extract(ptx.clone(), ptx.arch.into())))
        });
        cubins.chain(built).collect()
    }
}
