//! The risk score of one action, as a value. `risk` computes it.

use super::truth::Cause;
use serde::{Deserialize, Serialize};

/// A risk score from 0 to 100. If the record is incomplete, it is only a lower bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Score {
    /// The score of the values that could be read.
    pub least: u32,
    /// Why the real score may be higher, if it may.
    pub doubt: Option<Cause>,
}

impl Score {
    pub fn exactly(least: u32) -> Self {
        Self { least, doubt: None }
    }
}
