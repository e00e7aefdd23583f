//! Errors, warnings and notes on standard error.

use crate::domain::text::visible;
use std::{
    fmt::Display,
    io::{self, Write},
};

pub fn error(message: impl Display) {
    print_diagnostic("error", message);
}

pub fn warning(message: impl Display) {
    print_diagnostic("warning", message);
}

pub fn note(message: impl Display) {
    print_diagnostic("note", message);
}

/// Prints `label: message`. The message may quote a user's text, so its control characters are spelled out.
pub fn print_diagnostic(label: &str, message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(visible).collect();
    // A failure to write to standard error has nowhere to be reported.
    drop(writeln!(io::stderr(), "{label}: {}", lines.join("\n")));
}
