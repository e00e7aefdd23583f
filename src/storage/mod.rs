//! The only code that talks to a broker, a database, an object store or the file system.

pub mod archive;
pub(crate) mod clock;
pub mod files;
pub mod foreign;
pub mod input;
pub mod keys;
pub mod log;
pub mod metrics;
#[cfg(any(feature = "kafka", feature = "server"))]
#[cfg_attr(not(all(feature = "kafka", feature = "server")), allow(dead_code))]
pub(crate) mod pool;
#[cfg(feature = "server")]
pub mod post;
pub(crate) mod progress;
mod shutdown;
pub mod sort;
pub(crate) mod temporary;
pub(crate) mod threads;
pub mod trail;

pub use crate::compat::types::storage::*;
pub use shutdown::Shutdown;

use crate::domain::time::Time;
use std::{
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};
use tokio::runtime::Runtime;

/// The time by the system's clock.
pub fn now() -> Time {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Time(since_epoch.as_millis() as i64)
}

/// The runtime that the asynchronous libraries need. Jobs are plain threads that block on it.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("the system can start threads"));
    &RUNTIME
}

/// Locks a mutex, even if another thread panicked while holding it. That is safe because the data behind these locks is
/// consistent between any two statements.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
