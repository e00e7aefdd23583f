//! The queries behind `precedent audit`: pages of events, counts, sessions, and finding an event by name.

mod counts;
mod events;
mod lookup;
mod sessions;

pub use counts::{ValueCount, by_hour, count_by};
pub(crate) use events::each_or_fault;
pub use events::{PageCursor, each, fetch, newest};
pub use lookup::{about, decision_of, find_decision, find_one, locate};
pub use sessions::{Session, is_session_of_others, sessions};
