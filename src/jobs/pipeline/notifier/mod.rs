//! The notifier: it reads the trail, and tells people of holds and escalations. It delivers at least once.

mod cursors;
mod delivery;
mod destinations;
mod message;
mod service;

pub use delivery::Round;
pub use destinations::Notifier;
