//! Reads single keys of `detail`.
//!
//! A scan that fetches only some columns uses these methods, because it cannot fill a whole `EventView`.

use crate::domain::{
    approval::Requirement,
    event::{Kind, Row, Seq},
    json::Json,
};
use std::{borrow::Cow, collections::BTreeMap};

/// The items of a JSON list, as text.
fn texts(list: Json) -> Vec<String> {
    list.items().map(|item| item.plain().into_owned()).collect()
}

/// The members of a JSON object, as text.
fn text_map(object: Json) -> BTreeMap<String, String> {
    object.entries().map(|(key, value)| (key.into_owned(), value.plain().into_owned())).collect()
}

/// Reads a pair `[first, last]`, and gives the part of that range that lies before `end`, if any.
fn range_before(pair: Json, end: Seq) -> Option<(Seq, Seq)> {
    let first = pair.get("0")?.integer()?;
    let last = pair.get("1")?.integer()?;
    let last = last.min(end - 1);
    (first <= last).then_some((first, last))
}

/// One method for each key of `detail`. Every `Row` has them.
pub(crate) trait Details: Row {
    /// Whether `ingest` loaded the event. Such an event describes the past, so no agent is waiting for an answer.
    fn is_history(&self) -> bool {
        self.flag("history")
    }

    /// Whether the agent asked for attention at once.
    fn is_urgent(&self) -> bool {
        self.flag("urgent")
    }

    /// The `seq` of the event in `ref`.
    fn about_seq(&self) -> Option<Seq> {
        self.detail().get("seq")?.integer()
    }

    /// The groups of the person in `actor`.
    fn actor_groups(&self) -> Vec<String> {
        self.detail().get("groups").map(texts).unwrap_or_default()
    }

    /// Where the name in `actor` came from.
    fn actor_identified_by(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("identified_by")
    }

    /// Whether an activation makes its tenant follow the default policy.
    fn is_inherited(&self) -> bool {
        self.flag("inherited")
    }

    /// Whether an activation was made by a rollback.
    fn is_rollback(&self) -> bool {
        self.flag("rollback")
    }

    /// The activated policy as canonical JSON, which is the text that its hash covers.
    fn policy_document(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("document")
    }

    /// The policy's YAML, as its author wrote it.
    fn policy_source(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("source")
    }

    /// The hash of the policy that an activation replaced.
    fn previous_policy(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("previous")
    }

    /// The start of the hash that the author of a policy change believed to be in force.
    fn expected_policy(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("expected")
    }

    /// The version of the baseline that was in force, or that the event activates.
    fn baseline_hash(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("baseline_hash")
    }

    /// The baseline as canonical JSON, in an event that brings a new version into its chain.
    fn baseline_document(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("baseline")
    }

    /// Whether a rule of the baseline decided. A tenant's rule could have a name that looks like one.
    fn is_decided_by_baseline(&self) -> bool {
        self.detail().text_at("decided_by").as_deref() == Some("baseline")
    }

    /// What each of the two policies needs, if the baseline and the tenant's policy both hold an action.
    fn hold_requirements(&self) -> Vec<Requirement> {
        let Some(list) = self.detail().get("requirements") else { return Vec::new() };
        let read = |item: Json| Requirement {
            approvers: item.get("approvers").map(texts).unwrap_or_default(),
            // Nobody can meet a quorum that cannot be read.
            quorum: item.get("quorum").and_then(Json::integer).unwrap_or(i64::MAX),
        };
        list.items().map(read).collect()
    }

    /// The name of the stop that blocked a decision, or that the event starts or ends.
    fn stop_name(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("stop")
    }

    /// A stop's glob for each field.
    fn stop_scope(&self) -> BTreeMap<String, String> {
        self.detail().get("match").map(text_map).unwrap_or_default()
    }

    /// The `id` of the message that asked for a release. The event's `request_id` is that of the held proposal.
    fn message_id(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("message_id")
    }

    /// The W3C trace context that came with the request.
    fn traceparent(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("traceparent")
    }

    /// The id of the token that the event makes or revokes.
    fn token_id(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("token_id")
    }

    /// The hash of a new token's secret and the token's terms, as JSON.
    fn token_entry(&self) -> Option<&str> {
        self.detail().get("token").map(|entry| entry.0)
    }

    /// The keyed digests of a withheld message's addresses, as JSON.
    fn address_digests(&self) -> Option<&str> {
        self.detail().get("addresses").map(|listed| listed.0)
    }

    /// The same in a draft, before the chainer has tied them to the session.
    fn sent_addresses(&self) -> Option<&str> {
        self.detail().get("sent_addresses").map(|listed| listed.0)
    }

    /// A standing grant's glob for each field. Any other event gives `None`.
    fn grant_scope(&self) -> Option<BTreeMap<String, String>> {
        if self.kind() != Some(Kind::Granted) {
            return None;
        }
        self.detail().get("scope").map(text_map)
    }

    /// Whether a withdrawal was made with an administrator's token.
    fn is_by_admin(&self) -> bool {
        self.flag("admin")
    }

    /// The ids of the standing grants under which an action was released, or `None` if people voted on the action.
    fn standing_grants(&self) -> Option<Vec<String>> {
        self.detail().get("grants").map(texts)
    }

    /// The people whose votes let an action be released.
    fn approved_by(&self) -> Vec<String> {
        self.detail().get("approved_by").map(texts).unwrap_or_default()
    }

    /// The digest of a release's caller and idempotency key.
    fn idempotency_digest(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("idempotency")
    }

    /// How an action went according to its receipt, such as `ok`.
    fn receipt_status(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("status")
    }

    /// The outcome that the caller reported for a session, or for a decision that was made elsewhere.
    fn stated_outcome(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("outcome")
    }

    /// The inclusive ranges of `seq` that an erasure names. Any other event names none.
    ///
    /// An erasure applies only to earlier events, so each range is cut off before the erasure's own `seq`.
    fn erased_ranges(&self) -> Vec<(Seq, Seq)> {
        if self.kind() != Some(Kind::Erased) {
            return Vec::new();
        }
        let Some(pairs) = self.detail().get("seqs") else {
            return Vec::new();
        };
        pairs.items().filter_map(|pair| range_before(pair, self.seq())).collect()
    }

    /// The `seq` up to which no event has inputs left, if this is an erasure that retention made.
    fn retention_through(&self) -> Option<Seq> {
        if self.kind() != Some(Kind::Erased) {
            return None;
        }
        self.detail().get("retention_through")?.integer()
    }
}

impl<R: Row + ?Sized> Details for R {}
