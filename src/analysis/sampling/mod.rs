//! Values and control evaluated for the threads of a few launches. It names the lanes in a finding, and
//! proves nothing.

mod arrival;
mod per_lane;
mod scenario;
mod warp;

pub use arrival::Arrival;
pub use per_lane::Basis;
pub use scenario::{Samples, Scenario};
pub use warp::Warp;
