//! Runs long-lived threads. A service needs every one of them, so a panic in any one must end the process.

use super::{Shutdown, metrics};
use crate::domain::{Error, Result};
use std::{
    sync::OnceLock,
    thread::{self, Builder, JoinHandle, Scope, ScopedJoinHandle},
    time::Duration,
};

/// How long `keep_running` waits after a failure.
const RESTART_DELAY: Duration = Duration::from_secs(1);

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
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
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
