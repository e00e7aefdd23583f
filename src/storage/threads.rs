//! Runs long-lived threads. A service needs every one of them, so a panic in any one must end the process.

use super::{Shutdown, metrics, runtime};
use crate::domain::{Error, Result};
use std::{
    panic::resume_unwind,
    sync::OnceLock,
    thread::{self, Builder, JoinHandle, Scope, ScopedJoinHandle},
    time::Duration,
};

/// How long `keep_running` waits after a failure.
const RESTART_DELAY: Duration = Duration::from_secs(1);

const LOW_PRIORITY_NICENESS: i32 = 10;

/// The name of the first long-lived thread that panicked.
static PANICKED: OnceLock<String> = OnceLock::new();

/// Records a panic that unwinds past it, so that `check_alive` fails.
///
/// A thread scope waits for its threads before it passes a panic on, and an endless thread would make it wait for ever.
/// So code that starts endless threads in a scope holds one of these guards inside that scope.
pub(crate) struct PanicGuard;

impl Drop for PanicGuard {
    fn drop(&mut self) {
        if thread::panicking() {
            PANICKED.get_or_init(|| thread::current().name().unwrap_or("unnamed").to_owned());
        }
    }
}

/// Fails once a long-lived thread has panicked.
pub(crate) fn check_alive() -> Result<()> {
    match PANICKED.get() {
        Some(name) => Err(Error::failed(format!(
            "an internal fault ended the thread `{name}`, so this process ends; start it again, and please report it"
        ))),
        None => Ok(()),
    }
}

fn guarded<T>(work: impl FnOnce() -> T) -> T {
    let _guard = PanicGuard;
    work()
}

/// Starts a long-lived thread, whose panic `check_alive` will report.
pub(crate) fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let builder = Builder::new().name(name.to_owned());
    builder.spawn(|| guarded(work)).expect("the system can start threads")
}

/// `spawn` for a thread in a scope.
pub(crate) fn spawn_in<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    let builder = Builder::new().name(name.to_owned());
    builder.spawn_scoped(scope, || guarded(work)).expect("the system can start threads")
}

/// How some work competes for the cores with the threads that answer agents.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Priority {
    Normal,
    /// On Linux, the work gets about a tenth of a core that another thread also wants. It must hold no lock that an
    /// answer waits for.
    Low,
}

impl Priority {
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        if self == Self::Normal || !cfg!(target_os = "linux") {
            return work();
        }
        // New threads inherit a priority, so the runtime's must be there first.
        runtime();
        // A thread may lower its priority but never raise it again, so the work gets a thread of its own.
        let lowered = || {
            // If this is refused, the work merely runs at the usual priority.
            let _ = rustix::process::nice(LOW_PRIORITY_NICENESS);
            work()
        };
        thread::scope(|scope| spawn_in(scope, "background", lowered).join())
            .unwrap_or_else(|cause| resume_unwind(cause))
    }
}

/// Runs `work` again after each failure, until it succeeds or a shutdown is requested. `what` names the worker in the
/// log and in the metrics.
pub fn keep_running(what: &str, shutdown: &Shutdown, mut work: impl FnMut() -> Result<()>) {
    while let Err(error) = work() {
        tracing::warn!("{what} starts again after a failure: {error}");
        metrics::restarted(what);
        if !shutdown.pause(RESTART_DELAY) {
            return;
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn low_priority_work_leaves_its_callers_priority_alone() {
        let niceness = || rustix::process::getpriority_process(None).unwrap();
        let before = niceness();
        assert_eq!(Priority::Low.run(niceness), (before + LOW_PRIORITY_NICENESS).min(19));
        assert_eq!(Priority::Normal.run(niceness), before);
    }
}
