//! Turns SIGINT and SIGTERM into an orderly shutdown of a service.

use crate::storage::{Shutdown, runtime};
use tokio::signal::unix::{SignalKind, signal};

/// Returns a shutdown that the first SIGINT or SIGTERM requests. A second such signal ends the process.
pub fn shutdown_on_signal() -> Shutdown {
    let shutdown = Shutdown::default();
    // Tokio registers a signal handler only from inside a runtime.
    let _in_runtime = runtime().enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let Ok(mut signals) = signal(kind) else { continue };
        let shutdown = shutdown.clone();
        runtime().spawn(async move {
            signals.recv().await;
            shutdown.request();
            signals.recv().await;
            tracing::warn!("a second signal: exiting at once");
            std::process::exit(1);
        });
    }
    shutdown
}
