//! What an auditor relies on: checkpoints, verification, erasure and the review of a period.

pub mod checkpoints;
pub mod erase;
pub mod period;
pub mod verify;
