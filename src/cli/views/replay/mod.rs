//! A replay's report in each of its forms: for the terminal, and as a file of rows, Markdown or HTML.

mod charts;
mod file;
mod markdown;
mod notes;
mod page;
mod summary;
mod terminal;

pub use file::{FileFormat, FileWriter};
pub(super) use notes::notes;
pub use notes::weakened_rules;
pub(super) use summary::verdict;
pub use terminal::{report, side_by_side, timeline};
