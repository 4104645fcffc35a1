//! A ring of mbarriers as the PTX manual describes it, and a search through every order of its events. It shares
//! nothing with warplock.

use std::collections::HashSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ring {
    Full,
    Empty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// For the phase whose parity is that of `trip / period`, or the other one.
    Wait {
        period: i32,
        flipped: bool,
    },
    /// By one lane, or by each.
    Arrive {
        each_lane: bool,
    },
    Expect(i32),
    ArriveAndExpect(i32),
    /// Its bytes are counted at some later time.
    Copy(i32),
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub action: Action,
    pub ring: Ring,
    /// The stage is `(trip + ahead) % stages`.
    pub ahead: i32,
    pub skipped_trip: Option<i32>,
}

/// What one warp does.
#[derive(Clone, Debug)]
pub struct Role {
    pub steps: Vec<Step>,
    pub extra_trips: i32,
    /// Further trips in which it only takes its first step, as a producer does to see the ring drained.
    pub draining_trips: i32,
}

#[derive(Clone, Debug)]
pub struct Protocol {
    pub stages: i32,
    /// The arrivals that a barrier of each ring expects.
    pub counts: [i32; 2],
    /// None if the argument `n` gives them.
    pub trips: Option<i32>,
    pub roles: Vec<Role>,
}

/// The worst that some order of events leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Ends,
    /// A barrier gets an arrival that it has no room for, after which the manual promises nothing.
    Undefined,
    Hangs,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Barrier {
    count: i32,
    pending: i32,
    bytes: i32,
    is_odd: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    /// How many events of its own each warp has behind it.
    done: Vec<usize>,
    barriers: Vec<Barrier>,
    /// The barrier and the bytes of each copy in flight, sorted.
    copies: Vec<(usize, i32)>,
}

impl Barrier {
    /// None if the phase has no room for the arrivals, which a card takes as one.
    fn update(mut self, arrivals: i32, bytes: i32) -> Option<Barrier> {
        self.bytes += bytes;
        self.pending = Some(self.pending - arrivals).filter(|&left| left >= 0)?;
        if self.pending == 0 && self.bytes == 0 {
            (self.pending, self.is_odd) = (self.count, !self.is_odd);
        }
        Some(self)
    }
}

impl Protocol {
    /// Each step that `role` takes, with its trip and the number of its barrier.
    fn events(&self, role: &Role, n: i32) -> Vec<(Action, i32, usize)> {
        let trips = (self.trips.unwrap_or(n) + role.extra_trips).max(0);
        let of_trip = |trip| {
            let steps = role.steps.iter().take(if trip < trips { usize::MAX } else { 1 });
            steps.filter(move |step| step.skipped_trip != Some(trip)).map(move |step| {
                (
                    step.action,
                    trip,
                    (step.ring as i32 * self.stages + (trip + step.ahead) % self.stages) as usize,
                )
            })
        };
        (0..trips + role.draining_trips).flat_map(of_trip).collect()
    }

    /// For a block of `threads`, and the argument `n`.
    pub fn fate(&self, threads: u32, n: i32) -> Fate {
        let roles = self.roles.iter().take(threads.div_ceil(32) as usize);
        let warps: Vec<_> = roles.map(|role| self.events(role, n)).collect();
        let ring =
            |count| vec![Barrier { count, pending: count, bytes: 0, is_odd: false }; self.stages as usize];
        let start = State {
            done: vec![0; warps.len()],
            barriers: self.counts.map(ring).concat(),
            copies: Vec::new(),
        };
        let (mut seen, mut open, mut fate) = (HashSet::from([start.clone()]), vec![start], Fate::Ends);
        while let Some(state) = open.pop() {
            let mut successors: Vec<_> = (0..state.copies.len()).map(|copy| state.landed(copy)).collect();
            let next_events = warps.iter().zip(&state.done).map(|(events, &done)| events.get(done));
            let mut is_over = true;
            for (warp, &(action, trip, at)) in
                next_events.enumerate().filter_map(|(warp, it)| Some((warp, it?)))
            {
                is_over = false;
                if !state.blocks(action, trip, at) {
                    successors.push(state.after(
                        warp,
                        action,
                        at,
                        (threads as i32 - 32 * warp as i32).min(32),
                    ));
                }
            }
            if successors.is_empty() && !is_over {
                return Fate::Hangs;
            }
            if successors.contains(&None) {
                fate = Fate::Undefined;
            }
            open.extend(successors.into_iter().flatten().filter(|next| seen.insert(next.clone())));
        }
        fate
    }
}

impl State {
    /// A wait lasts while the current phase is the one that it names.
    fn blocks(&self, action: Action, trip: i32, at: usize) -> bool {
        matches!(action, Action::Wait { period, flipped } if self.barriers[at].is_odd == (trip / period % 2 == 1) ^ flipped)
    }

    fn landed(&self, copy: usize) -> Option<State> {
        let mut next = self.clone();
        let (at, bytes) = next.copies.remove(copy);
        next.barriers[at] = next.barriers[at].update(0, -bytes)?;
        Some(next)
    }

    fn after(&self, warp: usize, action: Action, at: usize, lanes: i32) -> Option<State> {
        let mut next = self.clone();
        next.done[warp] += 1;
        let (arrivals, bytes) = match action {
            Action::Wait { .. } => (0, 0),
            Action::Arrive { each_lane } => (if each_lane { lanes } else { 1 }, 0),
            Action::Expect(bytes) => (0, bytes),
            Action::ArriveAndExpect(bytes) => (1, bytes),
            Action::Copy(bytes) => {
                next.copies.push((at, bytes));
                next.copies.sort_unstable();
                (0, 0)
            }
        };
        next.barriers[at] = next.barriers[at].update(arrivals, bytes)?;
        Some(next)
    }
}

#[test]
fn the_search_finds_a_hang_that_only_one_order_has() {
    let role = |actions: &[(Action, Ring)]| Role {
        steps: actions
            .iter()
            .map(|&(action, ring)| Step { action, ring, ahead: 0, skipped_trip: None })
            .collect(),
        extra_trips: 0,
        draining_trips: 0,
    };
    let (wait, arrive) = (|flipped| Action::Wait { period: 1, flipped }, Action::Arrive { each_lane: false });
    let consumer = role(&[(wait(false), Ring::Full), (arrive, Ring::Empty)]);
    let fate = |producer: &[_], full| {
        let roles = vec![role(producer), consumer.clone()];
        Protocol { stages: 1, counts: [full, 1], trips: None, roles }.fate(64, 2)
    };
    let careful = [
        (wait(true), Ring::Empty),
        (Action::ArriveAndExpect(16), Ring::Full),
        (Action::Copy(16), Ring::Full),
    ];
    assert_eq!(fate(&careful, 1), Fate::Ends);
    assert_eq!(fate(&careful, 2), Fate::Hangs);
    // With nothing to hold it back, the producer may complete two phases before the consumer looks.
    assert_eq!(fate(&[(arrive, Ring::Full)], 1), Fate::Hangs);
}
