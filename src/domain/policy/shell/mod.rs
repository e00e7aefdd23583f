//! Finds the commands in a shell line as engine 1 does, so that its decisions replay as they were made. **Nothing here
//! may change how a line reads.** Engine 2 reads lines in `bash`, and uses the patterns and the wrappers from here.
//!
//! `parser` parses the line, and `collector` traverses the syntax tree to build a [`Line`]. On the way, `expansion`
//! reads each word, and `wrappers` finds the commands behind programs such as `sudo`. `pattern` then compares the
//! line's commands with a policy's operands.
//!
//! Nothing is run. Where the text does not show what a shell would do, the result is undetermined.

mod collector;
mod expansion;
mod line;
mod parser;
mod pattern;
mod wrappers;

pub use line::Line;
pub use pattern::Pattern;
pub(super) use {
    collector::has_misread_continuation,
    expansion::unescape_backquoted,
    line::{Command, Stdin, Word, opaque},
    pattern::PatternSet,
    wrappers::{Inner, may_be_stream, run_by},
};
