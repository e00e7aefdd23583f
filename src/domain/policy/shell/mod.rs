//! Finds the commands in a shell line, for the operators `runs` and `only_runs`.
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
pub(super) use pattern::PatternSet;
