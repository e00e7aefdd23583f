//! Asking for a decision, and recording what follows from it: approvals, releases and receipts.
//!
//! A proposal takes this path:
//!
//! 1. `Gate::decide_all` takes it from a command or a program. In a server, `Batcher` collects many callers' proposals
//!    for `Gate::decide_without_waiting`, and uses `decide_all` only for those that must be sent again.
//! 2. `domain::submission::prepare` tests the rules that need no state, and masks the inputs.
//! 3. The `EventLog` hands the result to the chainer, in this process or over Kafka.
//! 4. `Step::decide`, in `pipeline/chainer/decide.rs`, applies the limits, gives the outcome and appends the event.
//! 5. The answer comes back once the event is durable.

pub mod approvals;
pub mod batcher;
pub(crate) mod fair_pool;
pub mod gate;
mod quick_policies;
pub mod receipts;
pub(crate) mod release;
#[cfg(feature = "server")]
pub(crate) mod status;
