//! The registers and the tensor memory that the warps of a block share out.

use super::Lanes;
use super::execute::{Executor, Stop};
use super::log::{Act, Barrier};
use super::mbarrier::Mbarrier;
use super::value::Value;
use crate::ir::{Output, PoolOp};

/// Tensor memory has 512 columns, in units of 32.
const COLUMN_UNITS: u32 = 16;

impl Executor<'_, '_> {
    pub fn pool(&mut self, op: &PoolOp, lanes: Lanes) -> Result<(), Stop> {
        let (operand, block) = (self.known(op.operand(), lanes)?[lanes.first()], self.warp.id.block);
        match *op {
            PoolOp::TakeRegisters { granted, .. } | PoolOp::TakeColumns { granted, .. } if self.is_shy() => {
                self.write(granted, &Value::ZERO, lanes);
                self.count_miss();
            }
            PoolOp::ReturnRegisters { .. } => {
                self.return_registers(operand, lanes);
                self.count_sync();
            }
            PoolOp::TakeRegisters { granted, .. } => {
                // Where the code does not say how many it starts with, there are always enough.
                let held = self.warp.held_registers.unwrap_or(operand);
                let (wanted, spare) = (operand.saturating_sub(held), self.common.spare_registers);
                if wanted <= spare {
                    self.common.spare_registers -= wanted;
                    self.warp.held_registers = self.warp.held_registers.map(|held| held + wanted);
                }
                self.answer(
                    Barrier::Registers { block },
                    wanted,
                    wanted.saturating_sub(spare),
                    granted,
                    lanes,
                );
            }
            PoolOp::TakeColumns { is_paired, granted, first, .. } => {
                let units = operand.clamp(1, COLUMN_UNITS);
                let mask = |start: u32| ((1 << units) - 1) << start;
                let mut starts = (0..=COLUMN_UNITS - units).step_by(units as usize);
                let start = starts.find(|&start| self.common.taken_columns & mask(start) == 0);
                if let Some(start) = start {
                    self.common.taken_columns |= mask(start);
                    let peer = self.common.rank ^ 1;
                    if is_paired && u64::from(peer) < self.program.cluster.count() {
                        self.common_of(self.program.block_at_rank(block, peer)).taken_columns |= mask(start);
                    }
                    self.write(first, &Value::splat(start), lanes);
                }
                let lacking = if start.is_some() { 0 } else { 32 * units };
                self.answer(Barrier::TensorMemory { block }, 32 * units, lacking, granted, lanes);
            }
            PoolOp::ReturnColumns { .. } => {
                let arrivals = 32 * (self.common.taken_columns & !operand).count_ones();
                self.common.taken_columns &= operand;
                self.common.changes += 1;
                self.log(lanes, Barrier::TensorMemory { block }, Act::Arrive { arrivals, bytes: 0 }, None);
                self.count_sync();
            }
        }
        Ok(())
    }

    /// The warp goes down to `count` registers a thread. One that exits returns none.
    fn return_registers(&mut self, count: u32, lanes: Lanes) {
        let Some(held) = self.warp.held_registers.filter(|&held| held > count) else { return };
        self.warp.held_registers = Some(count);
        self.common.spare_registers += held - count;
        self.common.changes += 1;
        let block = self.warp.id.block;
        self.log(lanes, Barrier::Registers { block }, Act::Arrive { arrivals: held - count, bytes: 0 }, None);
    }

    fn answer(&mut self, pool: Barrier, wanted: u32, lacking: u32, granted: Output, lanes: Lanes) {
        let act = if lacking == 0 { Act::Pass { parity: None } } else { Act::Miss { parity: None } };
        self.log(
            lanes,
            pool,
            act,
            Some(Mbarrier { expected: wanted, pending: lacking, ..Mbarrier::default() }),
        );
        self.write(granted, &Value::splat((lacking == 0).into()), lanes);
        if lacking == 0 { self.count_sync() } else { self.count_miss() }
    }
}
