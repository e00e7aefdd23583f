//! Long-lived threads. A service cannot do its work without any one of them, so a panic in one must end the process.

use super::{Shutdown, metrics};
use crate::domain::{Error, Result};
use std::{
    sync::OnceLock,
    thread::{self, Builder, JoinHandle, Scope, ScopedJoinHandle},
    time::Duration,
};

/// The name of the first such thread that panicked.
static PANICKED: OnceLock<String> = OnceLock::new();

/// Notes a panic that unwinds past it. A scope waits for its threads before it passes a panic on, so code that owns
/// endless threads holds one of these inside the scope.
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

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    Builder::new().name(name.to_owned()).spawn(|| guarded(work)).expect("the system can start threads")
}

pub(crate) fn spawn_in<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    Builder::new().name(name.to_owned()).spawn_scoped(scope, || guarded(work)).expect("the system can start threads")
}

/// Runs `work` until it is asked to stop, starting it again after a failure.
pub fn keep_running(what: &str, shutdown: &Shutdown, mut work: impl FnMut() -> Result<()>) {
    while let Err(error) = work() {
        tracing::warn!("{what} starts again after a failure: {error}");
        metrics::restarted(what);
        if !shutdown.pause(Duration::from_secs(1)) {
            return;
        }
    }
}
