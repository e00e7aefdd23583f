//! The questions that REST and MCP both answer, each within the caller's tenant.

use crate::domain::{Error, Result, Tenant, event::Column, text, time::Time};
use crate::encoding::event_json;
use crate::jobs::{
    Stores,
    policies::{self, PolicyFile},
    query::{audit, explain, selection::Selection},
    replay::{self, Candidate},
};
use crate::storage::{now, trail::Trail};
use serde::Serialize;
use serde_json::{json, value::RawValue};
use std::{collections::BTreeMap, sync::Arc};

/// A question's arguments, by name.
pub type Arguments = BTreeMap<String, String>;

pub const FILTERS: [&str; 11] =
    ["tenant", "since", "until", "session", "agent", "project", "action", "kind", "outcome", "rule", "where"];
const PAGE_MAX: usize = 1000;

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::failed(format!("cannot write JSON: {error}")))
}

/// `bound` is the only tenant that the caller may see. Naming another is as if it did not exist.
pub fn selection(arguments: &Arguments, bound: Option<&Tenant>) -> Result<Selection> {
    let given = |name: &str| arguments.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let (named, time) = (given("tenant").map(str::parse::<Tenant>).transpose()?, |name| {
        given(name).map(|text| Time::parse_bound(text, now())).transpose()
    });
    if let Some((named, _)) = named.as_ref().zip(bound).filter(|(named, bound)| named != bound) {
        return Err(Error::not_found(format!("there is no tenant `{named}` for this token")));
    }
    let selection = Selection {
        tenant: bound.cloned().or(named),
        is_confined: bound.is_some(),
        since: time("since")?,
        until: time("until")?,
        session: given("session").map(str::to_owned),
        outcome: given("outcome").map(str::parse).transpose()?,
        rule: given("rule").map(str::to_owned),
        filter: given("where").map(policies::filter).transpose()?.map(Arc::new),
        ..Selection::default()
    };
    Ok([Column::Agent, Column::Project, Column::Action, Column::Kind]
        .into_iter()
        .fold(selection, |selection, column| selection.matching(column, given(column.name()))))
}

/// The trail, for a question about one event of the selection's tenant.
pub fn trail_with(stores: &Stores, selection: &Selection, name: &str) -> Result<Trail> {
    let trail = stores.trail_of(selection.tenant.as_ref())?;
    if selection.tenants(&trail)?.is_empty() {
        Err(Error::not_found(format!("no event has the id or hash {}", text::quote(name))))
    } else {
        Ok(trail)
    }
}

fn limit(arguments: &Arguments) -> Result<usize> {
    let limit = arguments
        .get("limit")
        .map_or(Some(50), |limit| limit.parse().ok())
        .filter(|limit| (1..=PAGE_MAX).contains(limit));
    limit.ok_or_else(|| Error::input(format!("`limit` must be a whole number from 1 to {PAGE_MAX}")))
}

/// A cursor is the place of the last item of a page: `<milliseconds>/<tenant>/<the rest>`.
fn cursor<T: std::str::FromStr>(arguments: &Arguments) -> Result<Option<(Time, Tenant, T)>> {
    let read = |text: &String| {
        let mut parts = text.splitn(3, '/');
        Some((Time(parts.next()?.parse().ok()?), parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    };
    arguments
        .get("cursor")
        .map(|text| read(text).ok_or_else(|| Error::input("`cursor` must be a page's `next_cursor`")))
        .transpose()
}

pub fn events(stores: &Stores, arguments: &Arguments, bound: Option<&Tenant>) -> Result<String> {
    #[derive(Serialize)]
    struct Page {
        events: Vec<Box<RawValue>>,
        remaining: u64,
        next_cursor: Option<String>,
    }
    let (selection, before, limit) = (selection(arguments, bound)?, cursor(arguments)?, limit(arguments)?);
    let (events, count) =
        audit::newest(&stores.trail_of(selection.tenant.as_ref())?, &selection, before.as_ref(), limit)?;
    let remaining = count - events.len() as u64;
    let next_cursor =
        events.last().filter(|_| remaining > 0).map(|last| format!("{}/{}/{}", last.at.0, last.tenant, last.seq));
    to_json(&Page { events: events.iter().map(event_json::raw).collect(), remaining, next_cursor })
}

pub fn sessions(stores: &Stores, arguments: &Arguments, bound: Option<&Tenant>) -> Result<String> {
    let (selection, before, limit) = (selection(arguments, bound)?, cursor::<String>(arguments)?, limit(arguments)?);
    let mut sessions = audit::sessions(&stores.trail_of(selection.tenant.as_ref())?, &selection)?;
    sessions.retain(|session| {
        before
            .as_ref()
            .is_none_or(|(at, tenant, id)| (&session.last_at, &session.tenant, &session.session_id) < (at, tenant, id))
    });
    let next_cursor = sessions
        .get(limit - 1)
        .filter(|_| sessions.len() > limit)
        .map(|last| format!("{}/{}/{}", last.last_at.0, last.tenant, last.session_id));
    sessions.truncate(limit);
    to_json(&json!({"sessions": sessions, "next_cursor": next_cursor}))
}

pub fn explain(stores: &Stores, selection: &Selection, name: &str, candidate: Option<&PolicyFile>) -> Result<String> {
    let trail = trail_with(stores, selection, name)?;
    let event = audit::find_one(&trail, selection.tenant.as_ref(), name)?;
    to_json(&explain::explain(&trail, event, candidate.map(|file| &*file.policy))?)
}

/// A candidate's text must be there, and within a door's limit, which is in characters.
pub fn check_length(yml: &str, most: usize) -> Result<()> {
    if (1..=most).contains(&yml.chars().count()) {
        Ok(())
    } else {
        Err(Error::input(format!("`yml` must hold 1 to {most} characters")))
    }
}

pub fn replay_session(stores: &Stores, selection: Selection, session: &str, candidate: Candidate) -> Result<String> {
    let selection = Selection { session: Some(session.to_owned()), ..selection };
    let replayed = replay::session(&stores.trail_of(selection.tenant.as_ref())?, &selection, candidate)?;
    let (report, decisions) =
        replayed.ok_or_else(|| Error::not_found(format!("there is no session {}", text::quote(session))))?;
    to_json(&json!({
        "session_id": session, "policy_hash": report.policy_hash, "decisions": decisions,
        "changed_count": report.changed_count, "unsupported_kinds": report.unsupported_kinds,
    }))
}
