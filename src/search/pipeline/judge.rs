//! What the runs of one shape amount to.

use std::collections::{BTreeMap, BTreeSet};

use super::account::{Account, Cause};
use super::climb::{Climb, Stalled};
use super::inputs::Knob;
use super::order;
use super::survey::Visits;
use super::trial::{Feat, RUN_EFFORT, Subject, Trial};
use super::{Condition, Obstacle, Stall};
use crate::ir::{InstrIndex, Space};
use crate::launch::Launch;
use crate::sim::{Act, Barrier, Ending, Hold, Interleaving, Options, Run, SyncEvent, WarpId};

const MAX_REPLAYS: usize = 24;
const MAX_PEEKS: usize = 4;
const SHARED_GRAIN: u64 = 1 << 10;

pub enum Judgement {
    Sound { launches: Vec<Launch>, executed: Visits, feats: BTreeSet<Feat> },
    Stalled(Box<Stall>),
}

/// Each warp's arrivals in each phase of each barrier. Schedules that agree on this ran one protocol.
fn protocol(run: &Run) -> BTreeMap<(WarpId, Barrier, u32), u32> {
    let mut arrivals = BTreeMap::new();
    for event in &run.sync.events {
        if let (&Act::Arrive { arrivals: count, .. }, Some(barrier)) = (&event.act, event.barrier) {
            *arrivals.entry((event.warp(), barrier, event.phase)).or_default() += count;
        }
    }
    arrivals
}

impl<'m> Subject<'m> {
    pub fn judge(&self, mut climb: Climb<'m>) -> Result<Judgement, Obstacle> {
        let mut doubt = None;
        let mut stalls = std::mem::take(&mut climb.stalls);
        // A stall after some trips has more to say than one before the first.
        stalls.sort_by_cached_key(|it| {
            Account::new(&self.kernel.attributes, &it.trial.run).is_none_or(|it| it.signals.is_empty())
        });
        for stalled in stalls {
            match self.weigh(stalled, &climb) {
                Ok(Some(stall)) => return Ok(Judgement::Stalled(stall)),
                Ok(None) => {}
                Err(obstacle) => _ = doubt.get_or_insert(obstacle),
            }
        }
        let Some(best) = climb.best() else {
            return Err(doubt.or(climb.obstacle).unwrap_or(Obstacle::Budget));
        };
        // The furthest run, and those that add to it.
        let (mut chosen, mut feats) = (vec![best], best.feats.clone());
        for trial in climb.finished.iter().rev() {
            if !trial.feats.is_subset(&feats) {
                feats.extend(&trial.feats);
                chosen.push(trial);
            }
        }
        let mut executed = Visits::new();
        for trial in &chosen {
            match self.under_every_schedule(trial, &mut executed) {
                Ok(Some(stall)) => return Ok(Judgement::Stalled(stall)),
                Ok(None) => {}
                Err(obstacle) => _ = doubt.get_or_insert(obstacle),
            }
        }
        match doubt {
            Some(obstacle) => Err(obstacle),
            None if !self.is_deep(&feats) => Err(Obstacle::TooFewTrips),
            None => {
                let launches = chosen.iter().map(|trial| self.tidy_launch(trial)).collect();
                Ok(Judgement::Sound { launches, executed, feats })
            }
        }
    }

    /// A stall is the kernel's own only if it does not rest on what was made up. None lets it pass.
    fn weigh(
        &self,
        Stalled { trial, parent }: Stalled<'m>,
        climb: &Climb<'m>,
    ) -> Result<Option<Box<Stall>>, Obstacle> {
        let is_deep = !climb.finished.is_empty() && self.is_deep(&climb.feats);
        let twins = || climb.finished.iter().filter(|other| other.inputs.words == trial.inputs.words);
        if trial.inputs.fill != 0 && twins().any(|other| other.inputs.fill == 0 && self.is_deep(&other.feats))
        {
            return Ok(None);
        }
        let Some(mut stall) = self.stall(&trial)? else { return Ok(None) };
        let (account, numbers) = (&stall.account, trial.inputs.words.len());
        let made_up = || Obstacle::MadeUpLaunch(Box::new(stall.launch.clone()));
        // If the role that stops short does just what it did before, its trips come from another number.
        let signals = |run: &Run| {
            let is_theirs =
                |event: &&SyncEvent| account.signals.iter().any(|it| it.warps.contains(&event.warp()));
            let events = run.sync.events.iter().filter(is_theirs);
            events
                .filter(|event| {
                    matches!(event.act, Act::Arrive { .. } | Act::Start | Act::Pass { parity: Some(_) })
                })
                .map(|event| (event.warp(), event.barrier, event.phase))
                .collect::<BTreeSet<_>>()
                .len()
        };
        let is_one_sided = matches!(account.cause, Cause::Trips { .. })
            && numbers > 1
            && parent.is_some_and(|parent| signals(&trial.run) <= signals(&climb.finished[parent].run));
        if is_one_sided || self.is_count_made_up(&trial, account)? {
            return Err(made_up());
        }
        stall.condition = if twins().any(|other| other.inputs == trial.inputs) {
            Some(Condition::Grid)
        } else if !is_deep || !trial.feats.is_subset(&climb.feats) {
            None
        } else if twins().any(|other| other.inputs.fill != trial.inputs.fill) {
            // With no work at all, a kernel may never be launched.
            if numbers > 0 && account.signals.is_empty() {
                return Err(made_up());
            }
            Some(Condition::Memory)
        } else if numbers <= 1 && !matches!(account.cause, Cause::Bytes { .. }) {
            Some(Condition::Arguments)
        } else {
            return Err(made_up());
        };
        Ok(Some(stall))
    }

    /// Whether other numbers among the arguments give the barrier another count.
    fn is_count_made_up(&self, trial: &Trial<'m>, account: &Account) -> Result<bool, Obstacle> {
        let Some(name) = account.barrier.as_ref().filter(|_| !trial.inputs.words.is_empty()) else {
            return Ok(false);
        };
        let count = |run: &Run| {
            run.sync
                .events
                .iter()
                .filter(|event| event.barrier == Some(name.barrier))
                .find_map(|event| Some(event.state?.expected))
        };
        let value = trial.inputs.words.values().fold(0, |most, &word| word.max(most)) + 64;
        let other = self.attempt(
            trial.shape,
            trial.inputs.with(Knob::AllWords, value),
            self.options(RUN_EFFORT / 8),
        )?;
        Ok(count(&trial.run).zip(count(&other.run)).is_some_and(|(own, other)| own != other))
    }

    /// Runs the whole kernel too. None if that traps, since the launch then breaks a precondition.
    fn stall(&self, trial: &Trial<'m>) -> Result<Option<Box<Stall>>, Obstacle> {
        if let Ending::Hang(witness) = &trial.run.ending
            && let Some(word) =
                witness.words.iter().find(|word| word.at.space == Space::Global && word.writer.is_none())
        {
            return Err(Obstacle::WaitsForMemory(word.location.clone()));
        }
        let mut launch = self.launch(trial.shape, &trial.inputs);
        let budget = (20 * trial.run.instructions).clamp(RUN_EFFORT / 2, RUN_EFFORT * 2);
        let whole = self.simulate(None, &launch, Options { budget, logs_reads: true, ..trial.options })?;
        let (mut hold, mut is_reproduced) = (trial.options.hold, whole.sync.refusal.is_some());
        match &whole.ending {
            Ending::Hang(_) => is_reproduced = true,
            Ending::Fault(incident) if incident.address.is_none() && !is_reproduced => return Ok(None),
            // What the slice leaves out takes time, and so may order what it does not.
            Ending::Finished => {
                let doubts = order::doubts(&whole.sync.events);
                let mut holds =
                    doubts.iter().flat_map(|doubt| doubt.holds(&whole.sync.events)).take(MAX_REPLAYS);
                let stalls = |&hold: &Hold| {
                    let replay =
                        self.simulate(None, &launch, Options { budget, hold: Some(hold), ..trial.options });
                    replay
                        .is_ok_and(|run| matches!(run.ending, Ending::Hang(_)) || run.sync.refusal.is_some())
                };
                (hold, is_reproduced) = (Some(holds.find(stalls).ok_or(Obstacle::Timing)?), true);
            }
            _ => {}
        }
        if is_reproduced {
            self.trim_shared(&mut launch, &whole);
        }
        let account = Account::new(&self.kernel.attributes, &trial.run).ok_or(Obstacle::Timing)?;
        let options = Options { hold, ..trial.options };
        Ok(Some(Box::new(Stall { launch, options, condition: None, is_reproduced, account })))
    }

    /// Cuts made-up dynamic shared memory down to what the `whole` kernel was seen to use.
    fn trim_shared(&self, launch: &mut Launch, whole: &Run) {
        if self.stated.options.shared.is_none() && !self.survey.has_tensor_copies {
            let own = self.kernel.attributes.static_shared_bytes.unwrap_or(0).into();
            let needed = whole.reads.shared_end.saturating_sub(own).next_multiple_of(SHARED_GRAIN);
            launch.shape.shared_bytes = launch.shape.shared_bytes.min(needed as u32);
        }
    }

    fn tidy_launch(&self, trial: &Trial) -> Launch {
        let mut launch = self.launch(trial.shape, &trial.inputs);
        let options = Options { budget: RUN_EFFORT / 4, logs_reads: true, logs_sync: false, ..trial.options };
        let whole =
            (!self.survey.has_tensor_copies).then(|| self.simulate(None, &launch, options).ok()).flatten();
        whole
            .iter()
            .filter(|whole| matches!(whole.ending, Ending::Finished))
            .for_each(|whole| self.trim_shared(&mut launch, whole));
        launch
    }

    /// Makes sure that the run stands for every schedule, or finds one that stalls.
    fn under_every_schedule(
        &self,
        trial: &Trial<'m>,
        executed: &mut Visits,
    ) -> Result<Option<Box<Stall>>, Obstacle> {
        let (run, events) = (&trial.run, &trial.run.sync.events);
        if run.sync.is_cut_short {
            return Err(Obstacle::Budget);
        }
        let base = Options { budget: 4 * run.instructions + RUN_EFFORT, ..trial.options };
        let replay = |options| self.attempt(trial.shape, trial.inputs.clone(), options);
        let doubts = order::doubts(events);
        let mut holds: Vec<Hold> = doubts.iter().flat_map(|doubt| doubt.holds(events)).collect();
        holds.dedup();
        holds.truncate(MAX_REPLAYS);
        holds.extend(order::failed_peeks(events).into_iter().take(MAX_PEEKS));
        holds.extend((!doubts.is_empty()).then_some(Hold::Completions));
        // A clock does not tell the lanes of a warp apart, so their other order is run as well.
        let reversed = Options {
            branch_order: Some(run.branch_order.opposite()),
            interleaving: Interleaving::Coarse,
            ..base
        };
        let held = holds
            .into_iter()
            .take_while(|_| !self.is_spent())
            .map(|hold| Options { hold: Some(hold), ..base });
        let (mut is_steady, expected) = (true, protocol(run));
        self.note_executed(run, executed);
        for options in held.chain([reversed]) {
            let other = replay(options)?;
            if other.has_stalled()
                && let Some(mut stall) = self.stall(&other)?
            {
                stall.condition = Some(Condition::Timing);
                return Ok(Some(stall));
            }
            is_steady &= other.has_finished() && protocol(&other.run) == expected;
        }
        if let Some(doubt) = doubts.first() {
            return Err(Obstacle::Unordered { hazard: doubt.hazard, place: run.place(&events[doubt.late]) });
        }
        // The answer of a test that does not wait must not matter.
        if events.iter().any(|event| {
            !matches!(event.barrier, None | Some(Barrier::Named { .. } | Barrier::Cluster { .. }))
        }) {
            let shy = replay(Options { fails_first_tests: true, ..base })?;
            is_steady &= shy.has_finished() && protocol(&shy.run) == expected;
            self.note_executed(&shy.run, executed);
        }
        if is_steady { Ok(None) } else { Err(Obstacle::Timing) }
    }

    fn note_executed(&self, run: &Run, executed: &mut Visits) {
        for function in run.functions() {
            let all = (0..function.instructions.len() as u32).map(InstrIndex);
            for index in
                all.filter(|&index| run.reached(&function.name, index) || run.skipped(&function.name, index))
            {
                *executed.entry((function.name.clone(), index)).or_default() |=
                    run.reached(&function.name, index);
            }
        }
    }
}
