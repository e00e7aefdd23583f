//! Reads single keys of `detail`.
//!
//! A scan that fetches only some columns uses these methods, because it cannot fill a whole `EventView`.

use crate::domain::{
    event::{Kind, Row, Seq},
    json::Json,
};
use std::{borrow::Cow, collections::BTreeMap};

/// The items of a JSON list, as text.
fn texts(list: Json) -> Vec<String> {
    list.items().map(|item| item.plain().into_owned()).collect()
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

    /// A standing grant's glob for each field. Any other event gives `None`.
    fn grant_scope(&self) -> Option<BTreeMap<String, String>> {
        if self.kind() != Some(Kind::Granted) {
            return None;
        }
        let entries = self.detail().get("scope")?.entries();
        Some(entries.map(|(field, glob)| (field.into_owned(), glob.plain().into_owned())).collect())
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
