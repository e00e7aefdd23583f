//! The header of a bundle, which is its first line. docs/event-format.md specifies it.

use super::{chain::Tip, checkpoint::Checkpoint};
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::Digest,
    event::check_format,
    json::{self, Json},
    merkle::Tree,
    text,
    time::Time,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// A bundle's first line.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Header {
    #[serde(flatten)]
    pub manifest: Manifest,
    /// This is `None` in an older bundle, whose header is not signed.
    pub coverage: Option<Coverage>,
}

impl Header {
    /// Reads a header, and checks that its checkpoints name this very header. The caller must check their signatures.
    pub(crate) fn parse(line: &[u8]) -> Result<Self> {
        // The manifest is read first, so that a newer format is reported as such rather than as unreadable.
        Manifest::parse(line)?;
        let header: Self = serde_json::from_slice(line).or_damaged("the bundle's manifest is unreadable")?;
        if !header.matches_its_checkpoints()? {
            return Err(Error::damaged(
                "the bundle's header is not the one that was signed: its range or another part was changed; get the bundle again",
            ));
        }
        Ok(header)
    }

    /// Whether there is a checkpoint, and each has this header's digest in its origin. If the header has no `coverage`,
    /// no origin may have a digest. Otherwise a signed header could be made to pass for an unsigned one.
    fn matches_its_checkpoints(&self) -> Result<bool> {
        let expected = if self.coverage.is_some() { Some(self.digest()?) } else { None };
        let mut all_match = !self.manifest.chains.is_empty();
        for chain in &self.manifest.chains {
            let checkpoints = Checkpoint::parse_all(&chain.checkpoint)?;
            if checkpoints[0].bundle_digest() != expected {
                all_match = false;
            }
        }
        Ok(all_match)
    }

    /// The SHA-256 of the header as JSON with sorted keys. The checkpoints are left out, as they hold this digest.
    pub(crate) fn digest(&self) -> Result<Digest> {
        let mut header = serde_json::to_value(self).or_failed("cannot write the bundle's header")?;
        if let Value::Array(chains) = &mut header["chains"] {
            for chain in chains.iter_mut().filter_map(Value::as_object_mut) {
                chain.remove("checkpoint");
            }
        }
        let stored = json::compact(&header.to_string())?;
        let mut sorted = String::new();
        Json(&stored).write_sorted(&mut sorted);
        Ok(Digest::of(sorted))
    }
}

/// The part of the header that every bundle has.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the format.
    pub bundle: i64,
    /// The start of the time range, or `None` if it has none.
    pub since: Option<Time>,
    /// The end of the time range, or `None` if it has none.
    pub until: Option<Time>,
    /// The key that signed the checkpoints.
    pub public_key: String,
    pub chains: Vec<BundledChain>,
    /// The policy documents, by their hashes.
    pub policies: BTreeMap<String, String>,
}

/// The part of one chain that a bundle holds.
#[derive(Serialize, Deserialize)]
pub struct BundledChain {
    pub tenant: Tenant,
    /// The event just before the bundle's first.
    pub before: Tip,
    /// The Merkle tree up to and including `before`.
    pub tree: Tree,
    /// If earlier decisions were left out, the time of the last of them.
    pub whole_after: Option<Time>,
    /// A signed checkpoint of the chain up to the bundle's last event.
    pub checkpoint: String,
    /// Proofs of later erasures, which explain why inputs are absent.
    pub erasures: Vec<String>,
}

impl Manifest {
    /// Reads the manifest from a bundle's first line, and refuses a newer format.
    pub fn parse(line: &[u8]) -> Result<Self> {
        let manifest: Self = serde_json::from_slice(line).or_damaged("the bundle's manifest is unreadable")?;
        check_format(manifest.bundle)?;
        Ok(manifest)
    }

    /// Checks that each policy document has the hash that it is listed under.
    pub fn check_policies(&self) -> Result<()> {
        for (hash, document) in &self.policies {
            if !Digest::of(document).is(hash) {
                return Err(Error::damaged(format!("the bundle's policy {} was changed", text::quote(hash))));
            }
        }
        Ok(())
    }
}

/// The evidence that a bundle leaves out no decision of its time range.
#[derive(Serialize, Deserialize)]
pub(crate) struct Coverage {
    pub made_at: Time,
    /// The one tenant that the bundle was made for, or `None` if it was made for all.
    pub tenant: Option<Tenant>,
    pub chains: Vec<Outline>,
}

/// A summary of those events of a chain that the bundle does not hold.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outline {
    pub tenant: Tenant,
    /// The hash of the tenant's policy at the time when the bundle was made.
    pub in_force: String,
    /// The chain before the bundle's events. If the bundle has none of its events, this is the whole chain.
    pub before: Vec<Part>,
    /// The chain after the bundle's events.
    pub after: Vec<Part>,
}

/// One or more consecutive events in an outline.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Part {
    /// A Merkle subtree, as its number of leaves and its root. It is stored as a list of those two.
    Subtree(u64, Digest),
    /// One event's line, without its inputs.
    Envelope(String),
}
