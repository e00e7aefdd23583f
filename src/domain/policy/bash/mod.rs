//! Reads a Bash line as engine 2 does: what it would run, and which files it names. `shell` is engine 1's reader.
//!
//! | Job | Modules |
//! |---|---|
//! | Parse, and follow the line from statement to statement | `parser`, `statements`, `walker`, `state` |
//! | Expand a word | `words`, `fields` |
//! | Take in one command, and those that it runs in turn | `commands`, `launchers` |
//! | Tell a program's options from its operands | `programs`, `subcommands`, `arguments` |
//! | Answer `runs` and `only_runs`, or `paths` and `writes` | `matching`, `files` |
//!
//! Nothing is run. What the text does not show is a [gap](super::gaps), and a test that depends on a gap is
//! undetermined. **A change that makes a line read differently needs a new engine version.**

mod arguments;
mod commands;
mod fields;
mod files;
mod launchers;
mod matching;
mod parser;
mod programs;
mod script;
mod state;
mod statements;
mod subcommands;
mod walker;
mod words;

pub(super) use script::Script;
