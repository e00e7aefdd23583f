//! The position of a record in the files of an ingest.

/// Where a record stood: the number of its file, and then the number of its line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line(pub u32, pub u64);
