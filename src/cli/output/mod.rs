//! Everything that the command prints. Results go to standard output; progress and diagnostics to standard error.

mod file;
mod progress;
mod prompt;
mod stderr;
mod stdout;
mod style;
mod table;

pub use file::{write_text, write_to};
pub use progress::Bar;
pub use prompt::{confirm, is_interactive};
pub use stderr::{error, note, print_diagnostic, warning};
pub use stdout::{flush, is_closed, print_json, print_line, print_result};
pub use style::{Style, paint, paint_outcome, strip_styles};
pub(super) use table::{Rows, row, table};
