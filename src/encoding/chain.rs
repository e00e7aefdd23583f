//! Links events into a hash chain, and checks those links.
//!
//! The chainer, the archiver and the verifier all use these functions, so they cannot disagree about a hash.

use super::{
    batch::{Batch, BatchRow},
    event_json::{canonical_forms_writer, write_canonical},
};
use crate::domain::{
    Tenant,
    digest::Digest,
    event::{Column, Event, INPUTS, Row, Seq},
    named_enum,
};
use serde::{Deserialize, Serialize};

/// How many hex digits of a digest go into an event's id.
const ID_HEX_DIGITS: usize = 24;
/// Enough for the canonical form of most events.
const CANONICAL_CAPACITY: usize = 1024;
/// How many events of a batch are hashed side by side. Their canonical forms stay in the processor's cache.
const EVENTS_AT_ONCE: usize = 256;

/// The `seq` and hash of a chain's last event. `Tip::default()` is the tip of an empty chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tip {
    pub seq: Seq,
    pub hash: Digest,
}

impl Tip {
    /// The tip of a chain that ends with this event. A hash that cannot be read counts as all zeros.
    pub fn of(event: &impl Row) -> Self {
        let hash = event.text(Column::Hash).and_then(|hex| hex.parse().ok());
        Self { seq: event.seq(), hash: hash.unwrap_or_default() }
    }
}

named_enum! {
    /// What verification found to be wrong with a chain.
    Fault, "fault" {
        /// The event's fields do not give its hash, or it belongs to another tenant.
        Content = "content-mismatch",
        /// An input does not give its hash.
        Payload = "payload-mismatch",
        /// An input is gone, and no erasure is recorded for it.
        PayloadMissing = "payload-missing",
        /// The event's `prev_hash` is not the hash of the event before it.
        Link = "prev-hash-mismatch",
        /// The event is not where it should be: it was removed, repeated or moved.
        Sequence = "sequence-gap",
        /// The stored events cannot be read.
        Unreadable = "unreadable",
        /// The chain does not agree with a checkpoint.
        Checkpoint = "checkpoint-mismatch",
        /// The chain is shorter than it is known to have been.
        Truncated = "truncated",
    }
}

/// Makes a draft the next event after `tip`, by setting its `seq`, `prev_hash`, `id` and `hash`.
pub fn link(event: &mut Event, tip: Tip) {
    event.seq = tip.seq + 1;
    event.prev_hash = tip.hash.to_string();
    let id_digest = Digest::of(format!("{}\n{}\n{}", event.tenant, event.seq, event.prev_hash));
    event.id = format!("evt_{id_digest:.ID_HEX_DIGITS$}");
    let mut scratch = String::with_capacity(CANONICAL_CAPACITY);
    event.hash = compute_hash(event, &mut scratch).to_string();
}

fn compute_hash(event: &impl Row, scratch: &mut String) -> Digest {
    scratch.clear();
    write_canonical(event, scratch);
    scratch.push_str(event.text(Column::PrevHash).unwrap_or_default());
    Digest::of(scratch)
}

/// Checks an event by itself: its hash, its tenant, and the hashes of its inputs. Gives the event's hash.
///
/// An absent input passes, because it may have been erased. `scratch` is a buffer to reuse from call to call.
pub fn check(event: &impl Row, tenant: &Tenant, scratch: &mut String) -> Result<Digest, Fault> {
    let computed = compute_hash(event, scratch);
    check_content(computed, event, tenant, |input| Digest::of(input))
}

/// The result of `check` for each row of a batch.
pub fn check_batch<'a>(batch: &'a Batch, tenant: &'a Tenant) -> impl Iterator<Item = Result<Digest, Fault>> {
    let mut write_forms = canonical_forms_writer(batch);
    let mut forms = vec![String::new(); EVENTS_AT_ONCE];
    let mut rows = batch.rows();
    (0..batch.len().div_ceil(EVENTS_AT_ONCE)).flat_map(move |_| {
        let rows: Vec<BatchRow> = rows.by_ref().take(EVENTS_AT_ONCE).collect();
        let forms = &mut forms[..rows.len()];
        write_forms(&rows, forms);
        for (row, form) in rows.iter().zip(forms.iter_mut()) {
            form.push_str(row.text(Column::PrevHash).unwrap_or_default());
        }
        let messages: Vec<&[u8]> = forms.iter().map(String::as_bytes).collect();
        check_contents(&Digest::of_each(&messages), &rows, tenant)
    })
}

/// `check_content` for several events, whose inputs are hashed side by side.
fn check_contents(computed: &[Digest], rows: &[BatchRow], tenant: &Tenant) -> Vec<Result<Digest, Fault>> {
    let mut inputs = Vec::new();
    let mut first_inputs = Vec::with_capacity(rows.len());
    for row in rows {
        first_inputs.push(inputs.len());
        inputs.extend(INPUTS.iter().filter_map(|(input, _)| row.text(*input)).map(str::as_bytes));
    }
    let input_digests = Digest::of_each(&inputs);

    let mut results = Vec::with_capacity(rows.len());
    for ((row, computed), first_input) in rows.iter().zip(computed).zip(first_inputs) {
        let mut digests = input_digests[first_input..].iter();
        let next_digest = |_: &str| *digests.next().expect("each input was hashed");
        results.push(check_content(*computed, row, tenant, next_digest));
    }
    results
}

/// `digest_of` is called for the event's inputs in the order of `INPUTS`.
fn check_content(
    computed: Digest,
    event: &impl Row,
    tenant: &Tenant,
    mut digest_of: impl FnMut(&str) -> Digest,
) -> Result<Digest, Fault> {
    let recorded = event.text(Column::Hash).unwrap_or_default();
    if !computed.is(recorded) || event.text(Column::Tenant) != Some(tenant.as_str()) {
        return Err(Fault::Content);
    }
    for (input_column, hash_column) in INPUTS {
        let Some(input) = event.text(input_column) else { continue };
        let input_hash = event.text(hash_column).unwrap_or_default();
        if !digest_of(input).is(input_hash) {
            return Err(Fault::Payload);
        }
    }
    Ok(computed)
}

/// Checks that an event comes next after `tip`.
pub fn check_place(event: &impl Row, tip: Tip) -> Result<(), Fault> {
    if event.seq() != tip.seq + 1 {
        return Err(Fault::Sequence);
    }
    let prev_hash = event.text(Column::PrevHash).unwrap_or_default();
    if !tip.hash.is(prev_hash) {
        return Err(Fault::Link);
    }
    Ok(())
}
