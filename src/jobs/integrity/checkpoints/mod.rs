//! Checkpoints: signing them, keeping them in the archive, and proving that an event is covered by one.

mod links;
mod proofs;
mod signing;
mod stored;

pub use links::hashes;
pub use proofs::{prove, proven_event};
pub(crate) use signing::{can_sign, signing_key};
pub use signing::{publish, publish_once_reached, sign};
pub use stored::archived;
pub(crate) use stored::{Stored, names, newest_stored};
