//! The result of a verification, as the JSON output shows it.

use crate::domain::{Tenant, digest::Digest, event::Seq, time::Time};
use crate::encoding::chain::Fault;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Debug, Default, Serialize)]
pub struct Verification {
    /// Whether no chain has a break.
    pub intact: bool,
    /// How many events passed their checks.
    pub events: u64,
    /// How many events lack an input. If the trail is intact, each has a record of its erasure.
    pub erased: u64,
    pub chains: Vec<ChainState>,
    /// The first fault of each chain that has one.
    pub breaks: Vec<Break>,
    /// The key that a bundle carries, if the bundle was checked against no other key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub self_signed_by: Option<String>,
}

/// The last event of a chain that passed its checks.
#[derive(Debug, Serialize)]
pub struct ChainState {
    pub tenant: Tenant,
    pub seq: Seq,
    pub hash: Digest,
    /// How many events a given checkpoint vouches for. Later events could have been cut off unnoticed.
    pub proven: u64,
}

/// The first fault of a chain.
#[derive(Clone, Debug, Serialize)]
pub struct Break {
    pub tenant: Tenant,
    pub seq: Seq,
    /// The hash that is stored on the event at `seq`, if there is such an event.
    pub hash: Option<String>,
    pub cause: Fault,
    pub detail: String,
}

/// A verification, with what else its reader should know.
#[derive(Debug, Serialize)]
pub(crate) struct Findings {
    #[serde(flatten)]
    pub chains: Verification,
    /// Set only for a bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<BundleRange>,
    /// The chains whose newest checkpoint in the archive is not signed by a trusted key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub untrusted_checkpoints: Vec<Tenant>,
    /// For each chain, how many events at its start an incremental check took on the word of a checkpoint.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub not_read: BTreeMap<Tenant, Seq>,
}

/// What a bundle says that it covers.
#[derive(Debug, Serialize)]
pub(crate) struct BundleRange {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub tenant: Option<Tenant>,
    pub made_at: Option<Time>,
    /// False for a bundle in the older format, whose range is not signed and so could have been edited by anyone.
    pub signed: bool,
    /// Whether the events on each side of the range show that no decision in the range is left out.
    pub complete: bool,
}
