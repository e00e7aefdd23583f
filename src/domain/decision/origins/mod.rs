//! Where the addresses of a session came from, for the `origin` operator.
//!
//! | File | Job |
//! |---|---|
//! | `digester` | Turns an address into the digest by which it is kept |
//! | `observation` | What one event says: that its session is active, and which addresses a prompt or a result had |
//! | `session` | One session's origins, which follow from its observations in the chain's order |
//! | `store` | All the sessions of a tenant, in memory |
//! | `questions` | What an action's rules ask of the session, and the finding that the answers give |
//!
//! The chainer and a replay use the same code. The chainer's digests are keyed, and it knows the addresses of a withheld
//! message from the digests that the message's event holds. A replay has no key, so to it those are unknown.

mod digester;
mod observation;
mod questions;
mod session;
mod store;

pub(crate) use digester::Digester;
pub use observation::Observation;
pub(crate) use observation::{bind_sent_addresses, send_addresses};
pub(crate) use questions::Questions;
pub use session::SessionOrigins;
pub(crate) use session::{IDLE_MAX, KEPT_FOR};
pub(crate) use store::OriginStore;
