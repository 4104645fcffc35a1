//! Launches and schedules for the simulator.

pub mod pipeline;
