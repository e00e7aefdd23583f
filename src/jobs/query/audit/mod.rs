//! The queries behind `precedent audit`: pages of events, counts, sessions, and finding an event by name.

mod counts;
mod events;
mod lookup;
#[cfg(feature = "server")]
mod search;
mod sessions;
mod window;

pub use counts::{ValueCount, by_hour, count_by};
pub(crate) use events::each_or_fault;
pub use events::{PageCursor, each, fetch, newest};
pub use lookup::{about, decision_of, find_decision, find_one, locate};
pub(crate) use lookup::{find_one_for_request, named_decision};
#[cfg(feature = "server")]
pub(crate) use search::search;
pub(crate) use sessions::page_of_sessions;
pub use sessions::{Session, is_session_of_others, sessions};
