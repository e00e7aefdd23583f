//! The chainer: it gives each submission its answer, and appends the events to the tenant's chain.
//!
//! **A proposal gets its outcome in `Step::decide`, in `decide.rs`.** The code reads no clock of its own while it does
//! so. A successor, or a predecessor that does not know that it was replaced, therefore computes the same bytes.
//!
//! | File | Job |
//! |---|---|
//! | `dispatch` | `Chainer`: finds the policy for a submission, and chooses the step by its intent |
//! | `checks` | Declines a submission whose writer has a wrong clock, or expects another policy |
//! | `step` | What all steps share: appending an event, and activating a policy |
//! | `decide` | The step that decides a proposal |
//! | `holds` | The steps that grant, deny, expire and release a hold |
//! | `messages` | The step that records a prompt, a receipt or the end of a session |
//! | `controls` | The steps that start and end a stop, and change the baseline |
//! | `fold`, `rebuild` | The state that events leave behind, and how it is recovered from the trail |
//! | `queue`, `embedded` | Runs the chainer inside SQLite transactions |
//! | `service`, `worker`, `recover`, `parked` | Runs the chainer on Kafka |
//! | `recent`, `lookups` | Find the decision that a message names, on Kafka |
//!
//! A step writes only to a `StateStore`, and nothing in it is durable until the caller commits. The events and the
//! state commit together, and only then does an answer leave. A crash before the commit leaves nothing behind. A crash
//! after it leaves a recorded decision, which a retry with the same id gets again.

mod checks;
mod controls;
mod decide;
mod dispatch;
pub(crate) mod embedded;
mod fold;
mod holds;
#[cfg(feature = "kafka")]
mod lookups;
mod messages;
#[cfg(feature = "kafka")]
mod parked;
mod queue;
mod rebuild;
#[cfg(feature = "kafka")]
mod recent;
#[cfg(feature = "kafka")]
mod recover;
#[cfg(feature = "kafka")]
pub mod service;
mod step;
#[cfg(feature = "kafka")]
mod worker;

pub use decide::conflict;
pub use dispatch::Chainer;
pub use fold::fold_recorded;
pub(crate) use queue::Front;
pub use rebuild::rebuild;
pub(crate) use rebuild::rebuild_with;
