//! The first line of a bundle. docs/audit.md describes it.

use super::{chain::Tip, checkpoint::Checkpoint};
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::Digest,
    event::check_format,
    json::{self, Json},
    merkle::Tree,
    time::Time,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A bundle's first line.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Header {
    #[serde(flatten)]
    pub manifest: Manifest,
    /// `None` in a bundle from before ranges were signed.
    pub coverage: Option<Coverage>,
}

impl Header {
    /// Reads a header, and checks that it is the one that its checkpoints name. Their signatures are for the caller.
    pub(crate) fn parse(line: &[u8]) -> Result<Self> {
        // This comes first, since it says so if the format is a newer one.
        Manifest::parse(line)?;
        let header: Self = serde_json::from_slice(line).or_damaged("the bundle's manifest is unreadable")?;
        let expected = header.coverage.is_some().then(|| header.digest()).transpose()?;
        let mut is_sealed = !header.manifest.chains.is_empty();
        for chain in &header.manifest.chains {
            is_sealed &= Checkpoint::parse_all(&chain.checkpoint)?[0].bundle_digest() == expected;
        }
        if !is_sealed {
            return Err(Error::damaged(
                "the bundle's header is not the one that was signed: its range or another part was changed; get the bundle again",
            ));
        }
        Ok(header)
    }

    /// SHA-256 of the header as JSON with sorted keys, less each chain's `checkpoint`.
    pub(crate) fn digest(&self) -> Result<Digest> {
        let mut value = serde_json::to_value(self).or_failed("cannot write the bundle's header")?;
        for chain in value["chains"].as_array_mut().into_iter().flatten().filter_map(|chain| chain.as_object_mut()) {
            chain.remove("checkpoint");
        }
        let mut sorted = String::new();
        Json(&json::compact(&value.to_string())?).write_sorted(&mut sorted);
        Ok(Digest::of(sorted))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The format's version.
    pub bundle: i64,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub public_key: String,
    pub chains: Vec<BundledChain>,
    /// Documents by hash.
    pub policies: BTreeMap<String, String>,
}

/// The part of one chain that a bundle holds.
#[derive(Serialize, Deserialize)]
pub struct BundledChain {
    pub tenant: Tenant,
    /// The event before the first, and the tree up to it.
    pub before: Tip,
    pub tree: Tree,
    /// Set if actions were left out: none of them is later than this.
    pub whole_after: Option<Time>,
    /// Signs the tree up to the last event.
    pub checkpoint: String,
    /// Proofs of later erasures that explain absent inputs.
    pub erasures: Vec<String>,
}

impl Manifest {
    pub fn parse(line: &[u8]) -> Result<Self> {
        let manifest: Self = serde_json::from_slice(line).or_damaged("the bundle's manifest is unreadable")?;
        check_format(manifest.bundle).map(|()| manifest)
    }

    pub fn check_policies(&self) -> Result<()> {
        match self.policies.iter().find(|(hash, document)| !Digest::of(document).is(hash)) {
            Some((hash, _)) => {
                Err(Error::damaged(format!("the bundle's policy {} was changed", crate::domain::text::quote(hash))))
            }
            None => Ok(()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Coverage {
    pub made_at: Time,
    /// The one tenant that was asked for; `None` for all.
    pub tenant: Option<Tenant>,
    pub chains: Vec<Outline>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Outline {
    pub tenant: Tenant,
    /// The hash of the policy that governed the tenant when the bundle was made.
    pub in_force: String,
    /// The chain before the bundle's events; the whole of it, if the bundle has none.
    pub before: Vec<Part>,
    pub after: Vec<Part>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Part {
    /// The number of leaves, and their root.
    Subtree(u64, Digest),
    /// An event's line without its inputs.
    Envelope(String),
}
