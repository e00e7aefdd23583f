//! Writes the keys of `detail`. `Details` reads them, and says what each means.

use crate::domain::{
    digest::Digest,
    event::{Event, Kind, Row, SUBJECT, Seq},
    time::Time,
};
use std::collections::BTreeMap;

/// One fact to store in a draft's `detail`.
pub(crate) enum Note<'a> {
    History,
    Urgent,
    AboutSeq(Seq),
    Actor { groups: &'a [String], identified_by: &'a str },
    Inherited,
    Rollback,
    PolicyDocument(&'a str),
    PolicySource(&'a str),
    PreviousPolicy(&'a str),
    ExpectedPolicy(&'a str),
    GrantScope(&'a BTreeMap<String, String>),
    ByAdmin,
    StandingGrants(&'a [&'a str]),
    ApprovedBy(&'a [String]),
    IdempotencyDigest(Digest),
    ReceiptStatus(&'a str),
    StatedOutcome(&'a str),
    ErasedRanges(&'a [(Seq, Seq)]),
    RetentionThrough(Seq),
}

impl Event {
    /// A draft of an event about `decision`. It repeats who proposed what, so that a filter finds both events.
    #[doc(hidden)]
    pub fn about(decision: &Event, kind: Kind, now: Time) -> Self {
        let mut draft = Self::draft(decision.tenant.clone(), kind.name(), now);
        for column in SUBJECT {
            draft.set(column, decision.cell(column)).expect("a cell fits its own column");
        }
        draft.r#ref = Some(decision.id.clone());
        draft.note(Note::AboutSeq(decision.seq));
        draft
    }

    /// Stores one fact in `detail`.
    pub(crate) fn note(&mut self, note: Note) {
        match note {
            Note::History => self.put_detail("history", true),
            Note::Urgent => self.put_detail("urgent", true),
            Note::AboutSeq(seq) => self.put_detail("seq", seq),
            Note::Actor { groups, identified_by } => {
                self.put_detail("groups", groups);
                self.put_detail("identified_by", identified_by);
            }
            Note::Inherited => self.put_detail("inherited", true),
            Note::Rollback => self.put_detail("rollback", true),
            Note::PolicyDocument(document) => self.put_detail("document", document),
            Note::PolicySource(source) => self.put_detail("source", source),
            Note::PreviousPolicy(hash) => self.put_detail("previous", hash),
            Note::ExpectedPolicy(prefix) => self.put_detail("expected", prefix),
            Note::GrantScope(scope) => self.put_detail("scope", scope),
            Note::ByAdmin => self.put_detail("admin", true),
            Note::StandingGrants(ids) => self.put_detail("grants", ids),
            Note::ApprovedBy(names) => self.put_detail("approved_by", names),
            Note::IdempotencyDigest(digest) => self.put_detail("idempotency", digest),
            Note::ReceiptStatus(status) => self.put_detail("status", status),
            Note::StatedOutcome(outcome) => self.put_detail("outcome", outcome),
            Note::ErasedRanges(ranges) => {
                let count: Seq = ranges.iter().map(|(first, last)| last - first + 1).sum();
                self.put_detail("count", count);
                self.put_detail("seqs", ranges);
            }
            Note::RetentionThrough(seq) => self.put_detail("retention_through", seq),
        }
    }
}
