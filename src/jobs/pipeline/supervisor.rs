//! Ends a service in which a long-lived thread has panicked, so that whatever runs the service starts a sound one.

use crate::domain::Result;
use crate::storage::{Shutdown, threads};
use std::{process, thread, time::Duration};

const CHECK_EVERY: Duration = Duration::from_millis(100);
/// How long the other threads get to finish their work after a panic.
const GRACE: Duration = Duration::from_secs(10);

/// Runs `service`, which must return soon after `shutdown` is requested. After a panic the result is an error.
pub(crate) fn supervise(shutdown: &Shutdown, service: impl FnOnce() -> Result<()>) -> Result<()> {
    let service_ended = Shutdown::default();
    let watcher = {
        let shutdown = shutdown.clone();
        let service_ended = service_ended.clone();
        thread::spawn(move || watch_for_panic(&shutdown, &service_ended))
    };
    let result = service();
    service_ended.request();
    // The watcher has no result of its own to give.
    let _ = watcher.join();
    threads::check_alive()?;
    result
}

/// After a panic, asks the service to stop, and ends the process if the service does not stop in time.
fn watch_for_panic(shutdown: &Shutdown, service_ended: &Shutdown) {
    while service_ended.pause(CHECK_EVERY) {
        if let Err(error) = threads::check_alive() {
            tracing::error!("{error}");
            shutdown.request();
            let is_still_running = service_ended.pause(GRACE);
            if is_still_running {
                process::exit(1);
            }
        }
    }
}
