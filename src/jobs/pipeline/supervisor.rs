//! Ends a service in which a long-lived thread has panicked, so that whatever runs it starts a sound one.

use crate::domain::Result;
use crate::storage::{Shutdown, threads};
use std::time::Duration;

const CHECK_EVERY: Duration = Duration::from_millis(100);
/// How long the other threads get to finish their work after a panic.
const GRACE: Duration = Duration::from_secs(10);

/// Runs `service`, which must return soon after `shutdown` is requested. After a panic the result is an error.
pub(crate) fn supervise(shutdown: &Shutdown, service: impl FnOnce() -> Result<()>) -> Result<()> {
    let ended = Shutdown::default();
    let watcher = {
        let (shutdown, ended) = (shutdown.clone(), ended.clone());
        std::thread::spawn(move || watch(&shutdown, &ended))
    };
    let result = service();
    ended.request();
    drop(watcher.join());
    threads::check_alive().and(result)
}

fn watch(shutdown: &Shutdown, ended: &Shutdown) {
    while ended.pause(CHECK_EVERY) {
        let Err(error) = threads::check_alive() else { continue };
        tracing::error!("{error}");
        shutdown.request();
        if ended.pause(GRACE) {
            std::process::exit(1);
        }
    }
}
