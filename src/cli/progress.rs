//! The progress bar, which draws only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::check::{Progress, Unit};
use crate::report::printable;

/// Clears itself when dropped.
pub fn bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:30} {pos}/{len} builds  {wide_msg}").expect("a valid template");
    ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear)
}

impl Progress for ProgressBar {
    fn planned(&self, builds: usize) {
        self.inc_length(builds as u64);
    }

    fn finished(&self, unit: &Unit) {
        self.set_message(printable(&unit.name()));
        self.inc(1);
    }
}
