//! The archive: Parquet files of events, and the policies that decided them, in a folder or a bucket.
//!
//! [`Store`] holds named objects and knows nothing of their meaning. [`Archive`] knows which object holds what, and
//! [`OpenFile`] reads one file of events.

mod bucket;
mod cache;
#[cfg_attr(not(feature = "cloud"), path = "no_cloud.rs")]
mod cloud;
mod decoder;
mod erasures;
mod event_file;
mod fetched;
mod file;
mod folder;
mod footer;
mod layout;
mod manifests;
mod object;
mod policies;
mod runs;
mod store;

pub use event_file::EventFile;
pub use file::OpenFile;
pub use layout::Archive;
pub(crate) use layout::TRIES_MAX;
pub use object::Object;
pub use store::Store;
