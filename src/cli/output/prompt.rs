//! Asks the person at the terminal to confirm a change.

use super::stdout::flush;
use crate::domain::{Context, Error, Result};
use std::io::{self, IsTerminal, Write};

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks the question, and fails unless the answer is yes.
pub fn confirm(question: &str) -> Result<()> {
    flush()?;
    drop(write!(io::stderr(), "{question} [y/N] "));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).or_failed("cannot read the answer")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("nothing was changed")),
    }
}
