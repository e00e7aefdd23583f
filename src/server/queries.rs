//! The queries that REST and MCP both answer, each within the caller's tenant.
//!
//! Throughout, `own_tenant` is the only tenant that the caller may see, or `None` if it may see them all.

use super::raw_json::to_json;
use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Seq},
    text,
    time::Time,
};
use crate::encoding::event_json;
use crate::jobs::{
    Stores,
    policies::{self, PolicyFile},
    query::{approvals::Listing, audit, explain, selection::Selection},
    replay::{self, Candidate},
};
use crate::storage::{now, trail::Trail};
use serde::Serialize;
use serde_json::json;
use std::{collections::BTreeMap, fmt::Display, str::FromStr, sync::Arc};

/// A query's arguments, by name.
pub type Arguments = BTreeMap<String, String>;

/// The arguments that `selection` reads.
pub const FILTERS: [&str; 11] =
    ["tenant", "since", "until", "session", "agent", "project", "action", "kind", "outcome", "rule", "where"];

const PAGE_DEFAULT: usize = 50;
pub const PAGE_MAX: usize = 1000;

/// Reads the filters among the arguments. A tenant that the caller may not see is reported as not existing.
pub fn selection(arguments: &Arguments, own_tenant: Option<&Tenant>) -> Result<Selection> {
    let named_tenant = filter(arguments, "tenant").map(Tenant::from_str).transpose()?;
    if let Some(named) = &named_tenant
        && own_tenant.is_some_and(|own| own != named)
    {
        return Err(Error::not_found(format!("there is no tenant `{named}` for this token")));
    }
    let mut selection = Selection {
        tenant: own_tenant.cloned().or(named_tenant),
        is_confined: own_tenant.is_some(),
        since: time_filter(arguments, "since")?,
        until: time_filter(arguments, "until")?,
        session: filter(arguments, "session").map(str::to_owned),
        outcome: filter(arguments, "outcome").map(str::parse).transpose()?,
        rule: filter(arguments, "rule").map(str::to_owned),
        ..Selection::default()
    };
    if let Some(condition) = filter(arguments, "where") {
        selection.filter = Some(Arc::new(policies::filter(condition)?));
    }
    for column in [Column::Agent, Column::Project, Column::Action, Column::Kind] {
        selection = selection.matching(column, filter(arguments, column.name()));
    }
    Ok(selection)
}

/// A filter's value. An empty value counts as none.
fn filter<'a>(arguments: &'a Arguments, name: &str) -> Option<&'a str> {
    arguments.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

fn time_filter(arguments: &Arguments, name: &str) -> Result<Option<Time>> {
    filter(arguments, name).map(|text| Time::parse_bound(text, now())).transpose()
}

/// The trail in which to look for the event `name`. If the selection has no chain, the event is reported as not found.
pub fn trail_for_event(stores: &Stores, selection: &Selection, name: &str) -> Result<Trail> {
    let trail = stores.trail_of(selection.tenant.as_ref())?;
    if selection.tenants(&trail)?.is_empty() {
        return Err(Error::not_found(format!("no event has the id or hash {}", text::quote(name))));
    }
    Ok(trail)
}

pub(super) fn page_size(arguments: &Arguments) -> Result<usize> {
    let Some(limit) = arguments.get("limit") else { return Ok(PAGE_DEFAULT) };
    match limit.parse() {
        Ok(size @ 1..=PAGE_MAX) => Ok(size),
        _ => Err(Error::input(format!("`limit` must be a whole number from 1 to {PAGE_MAX}"))),
    }
}

/// The sort key of the last item of a page. Its text is `<milliseconds>/<tenant>/<id>`.
struct Cursor<Id> {
    at: Time,
    tenant: Tenant,
    /// An event's `seq`, or a session's id.
    id: Id,
}

impl<Id: FromStr> Cursor<Id> {
    fn from_arguments(arguments: &Arguments) -> Result<Option<Self>> {
        let Some(text) = arguments.get("cursor") else { return Ok(None) };
        let cursor = Self::parse(text).ok_or_else(|| Error::input("`cursor` must be a page's `next_cursor`"))?;
        Ok(Some(cursor))
    }

    fn parse(text: &str) -> Option<Self> {
        let (millis, rest) = text.split_once('/')?;
        let (tenant, id) = rest.split_once('/')?;
        Some(Self { at: Time(millis.parse().ok()?), tenant: tenant.parse().ok()?, id: id.parse().ok()? })
    }
}

fn cursor_text(at: Time, tenant: &Tenant, id: impl Display) -> String {
    format!("{}/{tenant}/{id}", at.0)
}

#[derive(Serialize)]
struct EventPage {
    events: Vec<event_json::Embedded>,
    remaining: u64,
    next_cursor: Option<String>,
}

/// One page of events as JSON, newest first.
pub fn events(stores: &Stores, arguments: &Arguments, own_tenant: Option<&Tenant>) -> Result<String> {
    let selection = selection(arguments, own_tenant)?;
    let cursor = Cursor::<Seq>::from_arguments(arguments)?;
    let page_size = page_size(arguments)?;
    let before = cursor.map(|cursor| (cursor.at, cursor.tenant, cursor.id));
    let trail = stores.trail_of(selection.tenant.as_ref())?;
    let (events, count) = audit::newest(&trail, &selection, before.as_ref(), page_size)?;
    let remaining = count - events.len() as u64;
    let next_cursor = match events.last() {
        Some(last) if remaining > 0 => Some(cursor_text(last.at, &last.tenant, last.seq)),
        _ => None,
    };
    let events = events.iter().map(event_json::embedded).collect();
    to_json(&EventPage { events, remaining, next_cursor })
}

/// One page of sessions as JSON, the most recently active first.
pub fn sessions(stores: &Stores, arguments: &Arguments, own_tenant: Option<&Tenant>) -> Result<String> {
    let selection = selection(arguments, own_tenant)?;
    let cursor = Cursor::<String>::from_arguments(arguments)?;
    let page_size = page_size(arguments)?;
    let trail = stores.trail_of(selection.tenant.as_ref())?;
    let cursor = cursor.map(|cursor| (cursor.at, cursor.tenant, cursor.id));
    let mut sessions = audit::page_of_sessions(&trail, &selection, cursor.as_ref(), page_size + 1)?;
    let has_more = sessions.len() > page_size;
    sessions.truncate(page_size);
    let next_cursor = match sessions.last() {
        Some(last) if has_more => Some(cursor_text(last.last_at, &last.tenant, &last.session_id)),
        _ => None,
    };
    to_json(&json!({"sessions": sessions, "next_cursor": next_cursor}))
}

/// The approvals and standing grants as JSON. With no `limit` and no `cursor`, the list is whole.
pub(crate) fn approvals(
    stores: &Stores,
    arguments: &Arguments,
    own_tenant: Option<&Tenant>,
    includes_closed: bool,
) -> Result<String> {
    #[derive(Serialize)]
    struct Page {
        #[serde(flatten)]
        listing: Listing,
        next_cursor: Option<String>,
    }

    let selection = selection(arguments, own_tenant)?;
    let cursor = Cursor::<Seq>::from_arguments(arguments)?.map(|cursor| (cursor.at, cursor.tenant, cursor.id));
    let page_size = page_size(arguments)?;
    let trail = stores.trail_of(selection.tenant.as_ref())?;
    if cursor.is_none() && !arguments.contains_key("limit") {
        return to_json(&Listing::of(&trail, &selection, includes_closed)?);
    }
    let mut listing = Listing::page(&trail, &selection, includes_closed, cursor.as_ref(), page_size + 1)?;
    let has_more = listing.approvals.len() > page_size;
    listing.approvals.truncate(page_size);
    let next_cursor = match listing.approvals.last() {
        Some(last) if has_more => Some(cursor_text(last.decision.at, &last.decision.tenant, last.decision.seq)),
        _ => None,
    };
    to_json(&Page { listing, next_cursor })
}

/// The explanation of one event as JSON, under the recorded policy and under `candidate` if there is one.
pub fn explain(stores: &Stores, selection: &Selection, name: &str, candidate: Option<&PolicyFile>) -> Result<String> {
    let trail = trail_for_event(stores, selection, name)?;
    let event = audit::find_one_for_request(&trail, selection.tenant.as_ref(), name)?;
    let candidate = candidate.map(|file| &*file.policy);
    let explanation = explain::explain(&trail, event, candidate)?;
    to_json(&explanation)
}

/// Refuses a candidate policy that is empty, or has more than `most` characters.
pub fn check_length(yml: &str, most: usize) -> Result<()> {
    let length = yml.chars().count();
    if length == 0 || length > most {
        return Err(Error::input(format!("`yml` must hold 1 to {most} characters")));
    }
    Ok(())
}

/// One session's decisions as JSON, each beside what the candidate would have decided.
pub fn replay_session(stores: &Stores, selection: Selection, session: &str, candidate: Candidate) -> Result<String> {
    let selection = Selection { session: Some(session.to_owned()), ..selection };
    let trail = stores.trail_with_defaults(selection.tenant.as_ref())?;
    let Some((report, decisions)) = replay::session(&trail, &selection, candidate)? else {
        return Err(Error::not_found(format!("there is no session {}", text::quote(session))));
    };
    let mut answer = json!({
        "session_id": session,
        "policy_hash": report.policy_hash,
        "decisions": decisions,
        "changed_count": report.changed_count,
        "unsupported_kinds": report.unsupported_kinds,
    });
    // Each warning is given only if there is one.
    if report.not_replayed.count > 0 {
        answer["not_replayed"] = json!(report.not_replayed);
    }
    if !report.unknown_fields.is_empty() {
        answer["unknown_fields"] = json!(report.unknown_fields);
    }
    if report.changed_by_missing_default > 0 {
        answer["changed_by_missing_default"] = json!(report.changed_by_missing_default);
    }
    to_json(&answer)
}
