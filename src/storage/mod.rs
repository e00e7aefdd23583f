//! The only code that talks to a broker, a database, an object store or the file system.

pub mod archive;
pub(crate) mod clock;
pub mod files;
pub mod foreign;
pub mod input;
pub mod keys;
pub mod log;
pub mod metrics;
#[cfg(feature = "server")]
pub mod post;
pub mod sort;
pub(crate) mod temporary;
pub(crate) mod threads;
pub mod trail;

pub use crate::compat::types::storage::*;

use crate::domain::time::Time;
use std::{
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

pub fn now() -> Time {
    Time(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64))
}

/// The runtime behind the asynchronous libraries. Jobs are plain threads that block on it.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().expect("the system can start threads"));
    &RUNTIME
}

/// Locks, even after a panic elsewhere: what these locks guard is whole between statements.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks a job to wind down.
#[derive(Clone, Default)]
pub struct Shutdown(Arc<AtomicBool>);

impl Shutdown {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Sleeps, unless asked to stop. Gives whether to carry on.
    pub fn pause(&self, length: Duration) -> bool {
        let end = Instant::now() + length;
        while !self.requested() && Instant::now() < end {
            std::thread::sleep(end.saturating_duration_since(Instant::now()).min(Duration::from_millis(25)));
        }
        !self.requested()
    }
}
