//! Writes the keys of `detail`. `Details` reads them, and says what each means.

use crate::domain::{
    approval::Requirement,
    digest::Digest,
    event::{Event, Kind, Row, SUBJECT, Seq},
    json::{self, Json},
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
    BaselineHash(&'a str),
    BaselineDocument(&'a str),
    DecidedByBaseline,
    HoldRequirements(&'a [Requirement]),
    StopName(&'a str),
    StopScope(&'a BTreeMap<String, String>),
    MessageId(&'a str),
    Traceparent(&'a str),
    TokenId(&'a str),
    TokenEntry(&'a serde_json::Value),
    SentAddresses(&'a serde_json::Value),
    AddressDigests(&'a serde_json::Value),
    OriginQuestions(&'a str),
}

impl Event {
    /// A draft of an event about `decision`. It repeats who proposed what, so that a filter finds both events.
    #[doc(hidden)]
    pub fn about(decision: &Event, kind: Kind, now: Time) -> Self {
        let mut draft = Self::draft(decision.tenant.clone(), kind.name(), now);
        draft.refer_to(decision);
        draft
    }

    /// Makes this draft one about `decision`.
    pub(crate) fn refer_to(&mut self, decision: &Event) {
        for column in SUBJECT {
            self.set(column, decision.cell(column)).expect("a cell fits its own column");
        }
        self.r#ref = Some(decision.id.clone());
        self.note(Note::AboutSeq(decision.seq));
    }

    /// Takes the baseline's version out of a draft that no policy of ours decides.
    pub(crate) fn remove_baseline_hash(&mut self) {
        self.take_detail("baseline_hash");
    }

    /// Takes out the digests of a withheld message's addresses, as JSON. They are for the chainer, and are not recorded.
    pub(crate) fn take_sent_addresses(&mut self) -> Option<String> {
        self.take_detail("sent_addresses")
    }

    /// Takes out what the rules ask about a withheld proposal's addresses. That too is only for the chainer.
    pub(crate) fn take_origin_questions(&mut self) -> Option<String> {
        let questions = self.take_detail("origin_questions")?;
        Some(Json(&questions).plain().into_owned())
    }

    /// Removes a key of `detail`, and gives the JSON of its value.
    fn take_detail(&mut self, key: &str) -> Option<String> {
        let detail = Json(self.detail.as_deref()?);
        let value = detail.get(key)?.0.to_owned();
        let mut rest = String::new();
        json::write_object(&mut rest, detail.entries().filter(|(other, _)| other != key), |value, out| {
            out.push_str(value.0)
        });
        self.detail = Some(rest).filter(|rest| rest != "{}");
        Some(value)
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
            Note::BaselineHash(hash) => self.put_detail("baseline_hash", hash),
            Note::BaselineDocument(document) => self.put_detail("baseline", document),
            Note::DecidedByBaseline => self.put_detail("decided_by", "baseline"),
            Note::HoldRequirements(requirements) => self.put_detail("requirements", requirements),
            Note::StopName(name) => self.put_detail("stop", name),
            Note::StopScope(scope) => self.put_detail("match", scope),
            Note::MessageId(id) => self.put_detail("message_id", id),
            Note::Traceparent(context) => self.put_detail("traceparent", context),
            Note::SentAddresses(listed) => self.put_detail("sent_addresses", listed),
            Note::AddressDigests(listed) => self.put_detail("addresses", listed),
            Note::OriginQuestions(questions) => self.put_detail("origin_questions", questions),
            Note::TokenId(id) => self.put_detail("token_id", id),
            Note::TokenEntry(entry) => self.put_detail("token", entry),
        }
    }
}
