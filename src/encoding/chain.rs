//! `link`, and the check that undoes it. The chainer, the archiver and the verifier share these.

use super::{
    batch::Batch,
    event_json::{canonical_writer, write_canonical},
};
use crate::domain::{
    Tenant,
    digest::Digest,
    event::{Column, Event, INPUTS, Row, Seq},
    named_enum,
};
use serde::{Deserialize, Serialize};

/// The last event of a chain. The default is that of an empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tip {
    pub seq: Seq,
    pub hash: Digest,
}

impl Tip {
    pub fn of(event: &impl Row) -> Self {
        Self { seq: event.seq(), hash: event.text(Column::Hash).and_then(|hash| hash.parse().ok()).unwrap_or_default() }
    }
}

named_enum! {
    Fault, "fault" {
        /// The event's fields do not give its hash.
        Content = "content-mismatch",
        /// An input does not give its hash.
        Payload = "payload-mismatch",
        /// An input is gone, and no erasure is recorded for it.
        PayloadMissing = "payload-missing",
        Link = "prev-hash-mismatch",
        /// The event is not where it should be: removed, repeated or moved.
        Sequence = "sequence-gap",
        Unreadable = "unreadable",
        Checkpoint = "checkpoint-mismatch",
        Truncated = "truncated",
    }
}

/// Gives a draft its place after `tip`.
pub fn link(event: &mut Event, tip: Tip) {
    event.seq = tip.seq + 1;
    event.prev_hash = tip.hash.to_string();
    let id = Digest::of(format!("{}\n{}\n{}", event.tenant, event.seq, event.prev_hash));
    event.id = format!("evt_{id:.24}");
    event.hash = hash(event, &mut String::with_capacity(1024)).to_string();
}

fn hash(event: &impl Row, scratch: &mut String) -> Digest {
    scratch.clear();
    write_canonical(event, scratch);
    hash_after(event, scratch)
}

/// `scratch` holds the event's canonical form.
fn hash_after(event: &impl Row, scratch: &mut String) -> Digest {
    scratch.push_str(event.text(Column::PrevHash).unwrap_or_default());
    Digest::of(scratch)
}

/// Checks all that an event can show by itself. An input may be absent, since it may have been erased.
pub fn check(event: &impl Row, tenant: &Tenant, scratch: &mut String) -> Result<Digest, Fault> {
    check_against(hash(event, scratch), event, tenant)
}

/// `check` for each row.
pub fn check_batch<'a>(batch: &'a Batch, tenant: &'a Tenant) -> impl Iterator<Item = Result<Digest, Fault>> {
    let (mut write, mut scratch) = (canonical_writer(batch), String::new());
    batch.rows().map(move |row| {
        scratch.clear();
        write(&row, &mut scratch);
        check_against(hash_after(&row, &mut scratch), &row, tenant)
    })
}

fn check_against(hash: Digest, event: &impl Row, tenant: &Tenant) -> Result<Digest, Fault> {
    if !hash.is(event.text(Column::Hash).unwrap_or_default()) || event.text(Column::Tenant) != Some(tenant.as_str()) {
        return Err(Fault::Content);
    }
    let differs = |(input, hash): &(Column, Column)| {
        event.text(*input).is_some_and(|bytes| !Digest::of(bytes).is(event.text(*hash).unwrap_or_default()))
    };
    if INPUTS.iter().any(differs) { Err(Fault::Payload) } else { Ok(hash) }
}

/// Checks that an event comes next after `tip`.
pub fn check_place(event: &impl Row, tip: Tip) -> Result<(), Fault> {
    if event.seq() != tip.seq + 1 {
        return Err(Fault::Sequence);
    }
    if tip.hash.is(event.text(Column::PrevHash).unwrap_or_default()) { Ok(()) } else { Err(Fault::Link) }
}
