//! Warp-specialised kernels over a ring of mbarriers, each made from a protocol that is sound or off by one.

use super::kernel::{Dice, Family, Kernel};
use super::protocol::Action::{self, Arrive, ArriveAndExpect, Copy, Expect, Wait};
use super::protocol::Ring::{Empty, Full};
use super::protocol::{Protocol, Role, Step};

pub const PRELUDE: &str = r#"#define AT(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define INIT(bar, count) asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::AT(bar), "r"(count) : "memory")
#define ARRIVE(bar) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::AT(bar) : "memory")
#define EXPECT(bar, bytes) asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::AT(bar), "r"(bytes) : "memory")
#define ARRIVE_AND_EXPECT(bar, bytes) \
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::AT(bar), "r"(bytes) : "memory")
#define COPY(bar, bytes) \
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" \
                 ::AT(tile), "l"(__cvta_generic_to_global(data)), "r"(bytes), AT(bar) : "memory")
#define WAIT(bar, parity) \
    for (int done = 0; !done;) \
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }" \
                     : "=r"(done) : AT(bar), "r"(parity) : "memory")
"#;

pub fn kernel(dice: Dice) -> (Kernel, Protocol) {
    let mut protocol = sound(&dice);
    if dice.slips(1) {
        spoil(&dice, &mut protocol);
    }
    let Protocol { stages, counts: [full, empty], trips, ref roles } = protocol;
    let trips = trips.map_or("n".to_owned(), |trips| trips.to_string());
    let mut body = format!(
        "__shared__ wide full[{stages}], empty[{stages}];\n__shared__ __align__(128) int tile[64];\n\
         int warp = threadIdx.x / 32, lane = threadIdx.x % 32;\n\
         if (threadIdx.x == 0) for (int s = 0; s < {stages}; ++s) {{ INIT(full + s, {full}); INIT(empty + s, {empty}); }}\n\
         asm volatile(\"fence.proxy.async;\" ::: \"memory\");\n__syncthreads();\n"
    );
    for (warp, role) in roles.iter().enumerate() {
        let steps: Vec<_> = role.steps.iter().map(|step| statement(step, stages)).collect();
        let (extra, draining) = (role.extra_trips, role.draining_trips);
        body += &format!(
            "if (warp == {warp}) {{\nint i = 0;\nfor (; i < {trips} + {extra}; ++i) {{\n{}}}\n\
             for (int end = i + {draining}; i < end; ++i) {{ {} }}\n}}\n",
            steps.concat(),
            steps[0].trim_end()
        );
    }
    body += "__syncthreads();\nout[threadIdx.x] = tile[lane];\n";
    (Kernel::new(Family::Pipelines, dice, "", Some(32 * roles.len() as u32), &body), protocol)
}

fn sound(dice: &Dice) -> Protocol {
    let (stages, producers, consumers) =
        (dice.pick(&[1, 2, 2, 3]), dice.pick(&[1, 1, 2]), dice.pick(&[1, 2]));
    let step = |action, ring| Step { action, ring, ahead: 0, skipped_trip: None };
    let filling: &[Action] = dice.pick(&[
        &[Arrive { each_lane: false }][..],
        &[Arrive { each_lane: true }],
        &[ArriveAndExpect(64), Copy(64)],
        &[ArriveAndExpect(96), Copy(64), Copy(32)],
        &[Copy(64), ArriveAndExpect(64)],
        &[Expect(64), Copy(64), Arrive { each_lane: false }],
    ]);
    let release = Arrive { each_lane: dice.one_in(3) };
    let arrivals = |action| if action == (Arrive { each_lane: true }) { 32 } else { 1 };
    let mut producer = Role {
        steps: vec![step(Wait { period: stages, flipped: true }, Empty)],
        extra_trips: 0,
        draining_trips: dice.pick(&[0, stages]),
    };
    producer.steps.extend(filling.iter().map(|&action| step(action, Full)));
    let steps = vec![step(Wait { period: stages, flipped: false }, Full), step(release, Empty)];
    let mut roles =
        [vec![producer; producers], vec![Role { steps, extra_trips: 0, draining_trips: 0 }; consumers]]
            .concat();
    roles.rotate_left(dice.pick(&[0, producers]));
    Protocol {
        stages,
        counts: [producers as i32 * arrivals(filling[0]), consumers as i32 * arrivals(release)],
        trips: dice.one_in(2).then(|| dice.pick(&[1, 2, 4, 7])),
        roles,
    }
}

/// One small change, which need not make it hang.
fn spoil(dice: &Dice, protocol: &mut Protocol) {
    let (by, which) = (dice.pick(&[-1, 1]), dice.below(protocol.roles.len()));
    let role = &mut protocol.roles[which];
    let at = dice.below(role.steps.len());
    match (dice.below(8), &mut role.steps[at]) {
        (0, _) => {
            let count = &mut protocol.counts[dice.below(2)];
            *count = if *count == 1 { 2 } else { *count + by };
        }
        (1, _) => role.extra_trips = by,
        (2, step) => step.skipped_trip = Some(dice.pick(&[0, 1, 3, 6])),
        (3, step) => step.ahead = 1,
        (4, _) => role.steps.rotate_left(1),
        (5, _) => _ = role.steps.remove(at),
        (_, step) => match &mut step.action {
            Wait { period, .. } if by > 0 => *period = dice.pick(&[1, *period + 1, 1000]),
            Wait { flipped: choice, .. } | Arrive { each_lane: choice } => *choice = !*choice,
            Expect(bytes) | ArriveAndExpect(bytes) | Copy(bytes) => *bytes += 16 * by,
        },
    }
}

fn statement(step: &Step, stages: i32) -> String {
    let bar =
        format!("{} + (i + {}) % {stages}", if step.ring == Full { "full" } else { "empty" }, step.ahead);
    let action = match step.action {
        Wait { period, flipped } => format!("WAIT({bar}, i / {period} % 2 ^ {});", u8::from(flipped)),
        Arrive { each_lane: true } => format!("ARRIVE({bar});"),
        Arrive { each_lane: false } => format!("if (lane == 0) ARRIVE({bar});"),
        Expect(bytes) => format!("if (lane == 0) EXPECT({bar}, {bytes});"),
        ArriveAndExpect(bytes) => format!("if (lane == 0) ARRIVE_AND_EXPECT({bar}, {bytes});"),
        Copy(bytes) => format!("if (lane == 0) COPY({bar}, {bytes});"),
    };
    let guard = step.skipped_trip.map_or(String::new(), |trip| format!("if (i != {trip}) "));
    format!("{guard}{{ {action} }} __syncwarp();\n")
}
