//! Reads single keys of `detail`. A scan that fetches only some columns uses these, since it cannot fill a whole view.

use crate::domain::{
    event::{Kind, Row, Seq},
    json::Json,
};
use std::{borrow::Cow, collections::BTreeMap};

fn texts(list: Json) -> Vec<String> {
    list.items().map(|item| item.plain().into_owned()).collect()
}

pub(crate) trait Details: Row {
    /// Whether `ingest` loaded it, so that nobody waits for it.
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

    /// Whether an activation takes over the default policy.
    fn is_inherited(&self) -> bool {
        self.flag("inherited")
    }

    fn is_rollback(&self) -> bool {
        self.flag("rollback")
    }

    fn policy_document(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("document")
    }

    /// The policy's YAML, as its author wrote it.
    fn policy_source(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("source")
    }

    fn previous_policy(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("previous")
    }

    /// The start of the hash that the author of a policy change believed to be in force.
    fn expected_policy(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("expected")
    }

    /// A standing grant's glob for each field. `None` for any other event.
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

    /// The ids of the standing grants under which an action was released. `None` if people approved it one by one.
    fn standing_grants(&self) -> Option<Vec<String>> {
        self.detail().get("grants").map(texts)
    }

    fn approved_by(&self) -> Vec<String> {
        self.detail().get("approved_by").map(texts).unwrap_or_default()
    }

    /// The digest of a release's caller and idempotency key.
    fn idempotency_digest(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("idempotency")
    }

    fn receipt_status(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("status")
    }

    /// What the caller said of a session's end, or of a decision made elsewhere.
    fn stated_outcome(&self) -> Option<Cow<'_, str>> {
        self.detail().text_at("outcome")
    }

    /// The inclusive ranges that an erasure names, as far as they lie before it. Any other event names none.
    fn erased_ranges(&self) -> Vec<(Seq, Seq)> {
        if self.kind() != Some(Kind::Erased) {
            return Vec::new();
        }
        let range = |pair: Json| {
            let first = pair.get("0")?.integer()?;
            let last = pair.get("1")?.integer()?.min(self.seq() - 1);
            (first <= last).then_some((first, last))
        };
        self.detail().get("seqs").into_iter().flat_map(Json::items).filter_map(range).collect()
    }

    /// The `seq` up to which retention has left no inputs, if this erasure records that.
    fn retention_through(&self) -> Option<Seq> {
        if self.kind() != Some(Kind::Erased) {
            return None;
        }
        self.detail().get("retention_through")?.integer()
    }
}

impl<R: Row + ?Sized> Details for R {}
