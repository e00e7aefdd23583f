//! Reads the one proposal that a command is given.

use crate::domain::{Error, Result, proposal};
use crate::storage::input::Input;
use std::path::Path;

/// A proposal of the greatest size may still be followed by CR LF.
const LINE_ENDING_BYTES: usize = 2;

/// Returns the bytes of a file, or of standard input for `-`, without the white space around them.
pub fn read_proposal(path: &Path) -> Result<Vec<u8>> {
    let mut input = Input::open(path)?;
    let bytes = input.bytes(proposal::BYTES_MAX + LINE_ENDING_BYTES)?.ok_or_else(proposal::too_large)?;
    let trimmed = bytes.trim_ascii();
    if trimmed.is_empty() {
        return Err(Error::input(format!(
            "{} is empty; give one proposal, such as {{\"agent\": \"a\", \"action\": \"mail.send\"}}",
            input.name
        )));
    }
    Ok(trimmed.to_vec())
}
