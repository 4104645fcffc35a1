//! Confirms a wrong result: blocks that run at once must leave what they leave one after another.
//!
//! That holds only if the order of the blocks makes no difference, so both orders are run first.

use super::Untried;
use super::on_gpu::Bench;
use super::search::FULL_EFFORT;
use super::trial::{Case, Trial, TrialEnd};
use crate::check::{Confirmation, ConfirmationOutcome};
use crate::launch::{BufferIndex, Dim3, Engine, Launch, Outcome, Setup};
use crate::rules::Symptom;
use crate::search::guess::Guess;
use crate::sim::{self, BlockOrder, Ending};

pub const CONTENDING_BLOCKS: Dim3 = Dim3::linear(8);
const REPEATS: u64 = 10;

/// The contents of each buffer.
type Memory = Vec<Vec<u8>>;

impl Case<'_> {
    /// With no bench, the contended run is simulated too.
    pub fn compare_with_serial(&self, mut bench: Option<&mut Bench>) -> Result<Confirmation, Untried> {
        let engine = if bench.is_some() { Engine::Gpu } else { Engine::Sim };
        let (launch, serial) = self.serial_result()?;
        let comparable = self.comparable_words(bench.as_deref_mut(), &launch)?;
        let place =
            bench.as_ref().map_or(String::new(), |bench| format!(" on {}", self.card_and_build(bench)));
        for seed in 0..REPEATS {
            let contended = self.result(bench.as_deref_mut(), &launch, seed)?;
            let values = |&(buffer, offset): &(usize, usize)| {
                let [got, wanted] = [&contended, &serial].map(|memory| word(&memory[buffer], offset));
                (got != wanted).then_some((buffer, offset, got, wanted))
            };
            if let Some((buffer, offset, got, wanted)) = comparable.iter().find_map(values) {
                let setup = self.subject.set_up(&launch)?;
                let (name, shape) = (setup.name_of(BufferIndex(buffer)), launch.shape);
                let detail = format!(
                    "{shape}{place} left {got} in byte {offset} of {name}. Simulated one block after another, \
                     in either order, they leave {wanted}."
                );
                return Ok(Confirmation::new(engine, ConfirmationOutcome::Confirmed, detail));
            }
        }
        let tried =
            format!("{REPEATS} runs of {}{place} left what the blocks leave one after another", launch.shape);
        Ok(Confirmation::not_reproduced(engine, &tried))
    }

    fn serial_result(&self) -> Result<(Launch, Memory), Untried> {
        if self.spot.symptom() != Symptom::LostUpdate {
            return Err(Untried::WithinWarp);
        }
        let is_enough =
            |trial: &Trial| matches!(trial.end, TrialEnd::Finished) && !trial.reached.contains(&false);
        let first = Guess::first(&self.subject.kernel().attributes);
        let trial = self.tidied(&self.search(first, self.native_order(), FULL_EFFORT, is_enough)?.best)?;
        if !is_enough(&trial) {
            return Err(Untried::NoLaunch);
        }
        let [rising, falling] = [BlockOrder::Rising, BlockOrder::Falling].map(|block_order| {
            self.simulated(
                &trial.probe.launch,
                &trial.probe.setup,
                sim::Options { block_order, ..Default::default() },
            )
        });
        match rising.filter(|rising| Some(rising) == falling.as_ref()) {
            Some(memory) => Ok((trial.probe.launch.clone(), memory)),
            None => Err(Untried::OrderMatters),
        }
    }

    /// As buffer and offset, the words of each buffer that a lone block leaves alike here and in the
    /// simulator. That leaves out addresses, clock readings and approximate arithmetic.
    fn comparable_words(
        &self,
        bench: Option<&mut Bench>,
        launch: &Launch,
    ) -> Result<Vec<(usize, usize)>, Untried> {
        let mut alone = launch.clone();
        alone.shape.grid = Dim3::linear(1);
        let (here, simulated) = (self.result(bench, &alone, 1)?, self.result(None, &alone, 0)?);
        let buffers = (0..here.len()).filter(|&buffer| here[buffer] == simulated[buffer]);
        Ok(buffers
            .flat_map(|buffer| (0..here[buffer].len()).step_by(4).map(move |offset| (buffer, offset)))
            .collect())
    }

    fn result(&self, bench: Option<&mut Bench>, launch: &Launch, seed: u64) -> Result<Memory, Untried> {
        let memory = match bench {
            Some(bench) => {
                let run = self.run_on(bench, &self.subject, launch, |job| {
                    job.dumps = (0..job.setup.buffers.len()).map(BufferIndex).collect();
                })?;
                (run.outcome == Outcome::Finished).then_some(run.dumps)
            }
            None => {
                let setup = self.subject.set_up(launch)?;
                self.simulated(launch, &setup, sim::Options { seed, ..Default::default() })
            }
        };
        memory.ok_or(Untried::NoResult(launch.shape))
    }

    fn simulated(&self, launch: &Launch, setup: &Setup, options: sim::Options) -> Option<Memory> {
        let run = self.simulate(&self.subject, launch.shape, setup, options);
        let buffers = (0..setup.buffers.len()).map(|buffer| run.buffer(BufferIndex(buffer)));
        buffers.collect::<Option<_>>().filter(|_| matches!(run.ending, Ending::Finished))
    }
}

fn word(bytes: &[u8], offset: usize) -> i32 {
    bytes[offset..].iter().take(4).rfold(0, |word, &byte| word << 8 | i32::from(byte))
}
