//! The archiver: it copies events from the log to Parquet files. Any number may run at once, since all of them write
//! the same rows.
//!
//! On both logs the writes come in this order, and each may be repeated:
//!
//! | Write | A crash just after it leaves |
//! |---|---|
//! | 1. Carry out the erasures that the new events record | Their events in the log, so they are carried out again |
//! | 2. Store the policies that they activate | A policy document that no archived event names yet |
//! | 3. Create the event files | The events in both the archive and the log. The next run compares and skips them |
//! | 4. Commit the manifest | The same, with a promise that the archive has the events |
//! | 5. Sign a checkpoint, and let the log forget the events | The events in the archive alone, as is intended |
//!
//! Kafka's worker signs before it moves its offset. `Archiver` trims the log first, so a crash between the two leaves
//! events that only the chain's next checkpoint covers.
//!
//! | File | Job |
//! |---|---|
//! | `append` | Writes 1 to 4, for one chain |
//! | `on_demand` | `Archiver`: archives all that the log holds, once |
//! | `on_sqlite`, `on_kafka`, `worker` | The service on each log |
//! | `passing` | Archives a folder that has no service, behind its writers |
//! | `service` | The service's settings, and its upkeep of the archive |
//! | `index` | Builds and repairs a chain's index |
//! | `merge` | Merges a day's small files |
//! | `erasure` | Removes erased inputs from the files |

mod append;
mod erasure;
pub(crate) mod index;
pub mod merge;
mod on_demand;
#[cfg(feature = "kafka")]
pub(crate) mod on_kafka;
pub(crate) mod on_sqlite;
pub(crate) mod passing;
pub mod service;
#[cfg(feature = "kafka")]
pub mod worker;

pub use append::{FILE_BYTES_MAX, append};
pub use on_demand::Archiver;
