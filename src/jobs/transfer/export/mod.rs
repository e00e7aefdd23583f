//! Writes events out: as one stream, as a folder that later runs add to, or as a bundle that stands on its own.

mod bundle;
mod coverage;
mod delta;
mod delta_schema;
mod errors;
mod format;
mod incremental;
mod lake;
mod scrub;
mod stream;

pub use bundle::bundle;
pub(crate) use bundle::bundle_for;
pub use format::Format;
pub use incremental::to_lake;
pub use lake::read_lake;
pub use stream::to_stream;
