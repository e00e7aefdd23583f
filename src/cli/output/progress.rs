//! The progress bar that long jobs report to.

use crate::domain::Result;
use crate::jobs::Progress;
use crate::storage::trail::Trail;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io::{self, IsTerminal};

/// A progress bar on standard error, if that is a terminal. It clears itself when dropped.
#[derive(Clone)]
pub struct Bar {
    inner: ProgressBar,
}

impl Bar {
    pub fn new(stage: &str, total: Option<u64>) -> Self {
        let bar = Self { inner: ProgressBar::no_length().with_finish(ProgressFinish::AndClear) };
        bar.begin(stage, total);
        bar
    }

    /// A bar over all the events of a trail. Counting them takes reads, so that is done only if the bar will show.
    pub fn for_trail(stage: &str, trail: &Trail) -> Self {
        let total = if io::stderr().is_terminal() { count_events(trail).ok() } else { None };
        Self::new(stage, total)
    }

    /// Hides the bar while `work` prints.
    pub fn suspend<T>(&self, work: impl FnOnce() -> T) -> T {
        self.inner.suspend(work)
    }

    pub fn clear(&self) {
        self.inner.finish_and_clear();
    }
}

fn count_events(trail: &Trail) -> Result<u64> {
    let mut count = 0;
    for tenant in trail.tenants()? {
        count += trail.length(&tenant)? as u64;
    }
    Ok(count)
}

impl Progress for Bar {
    fn begin(&self, stage: &str, total: Option<u64>) {
        let template =
            if total.is_some() { "{msg} {wide_bar} {percent}% ({eta} left)" } else { "{msg} {spinner} {human_pos}" };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        self.inner.set_style(style);
        self.inner.set_length(total.unwrap_or(0));
        self.inner.reset();
        self.inner.set_message(stage.to_owned());
    }

    fn advance(&self, steps: u64) -> Result<()> {
        self.inner.inc(steps);
        Ok(())
    }
}
