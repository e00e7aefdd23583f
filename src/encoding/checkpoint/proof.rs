//! Reads and writes the proof that one event is in a signed chain.

use super::note::{Checkpoint, digest_from_base64};
use crate::domain::{Error, Result, digest::Digest};
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use std::fmt;

const FIRST_LINE: &str = "c2sp.org/tlog-proof@v1";

/// An inclusion proof, with the checkpoint that it leads to.
pub struct Proof {
    /// The event without its inputs, as JSON. It must not be trusted until its hash has been recomputed.
    pub extra: Vec<u8>,
    /// The index of the event's leaf, counted from 0.
    pub index: u64,
    /// The hashes that lead from the leaf to the root.
    pub path: Vec<Digest>,
    pub checkpoint: Checkpoint,
}

impl fmt::Display for Proof {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "{FIRST_LINE}")?;
        writeln!(out, "extra {}", BASE64.encode(&self.extra))?;
        writeln!(out, "index {}", self.index)?;
        for hash in &self.path {
            writeln!(out, "{}", BASE64.encode(hash.0))?;
        }
        write!(out, "\n{}", self.checkpoint.note)
    }
}

impl Proof {
    /// Whether the text starts as a proof does.
    pub fn is_one(text: &str) -> bool {
        text.trim_start().starts_with(FIRST_LINE)
    }

    /// Reads a proof. Leading whitespace, trailing spaces and Windows line endings are ignored.
    pub fn parse(text: &str) -> Result<Self> {
        let mut trimmed = String::new();
        for line in text.trim_start().lines() {
            trimmed.push_str(line.trim_end());
            trimmed.push('\n');
        }
        Self::parse_trimmed(&trimmed)
            .ok_or_else(|| Error::input("this is no whole proof; `precedent audit prove ID` writes one"))
    }

    fn parse_trimmed(text: &str) -> Option<Self> {
        let after_first_line = text.strip_prefix(FIRST_LINE)?.strip_prefix('\n')?;
        let (head, note) = after_first_line.split_once("\n\n")?;
        let mut lines = head.lines();
        let extra = lines.next()?.strip_prefix("extra ")?;
        let index = lines.next()?.strip_prefix("index ")?;
        let path = lines.map(digest_from_base64).collect::<Option<_>>()?;
        let mut checkpoints = Checkpoint::parse_all(note).ok()?;
        Some(Self {
            extra: BASE64.decode(extra).ok()?,
            index: index.parse().ok()?,
            path,
            checkpoint: checkpoints.pop()?,
        })
    }
}
