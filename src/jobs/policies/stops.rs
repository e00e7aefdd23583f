//! Starts, lists and ends stops. None of this reads the archive.

use crate::domain::{
    Error, Result, Tenant,
    approval::Person,
    event::{Event, LaterKind},
    message::{Intent, Submission},
    stop::{self, Stop},
    text::quote,
    time::Span,
    view::Note,
};
use crate::jobs::Stores;
use crate::storage::{keys, log::EventLog, now};
use std::collections::BTreeMap;

/// What a person asks a new stop to cover.
pub(crate) struct StopOrder {
    /// `None` covers all tenants, and those that come later too.
    pub tenant: Option<Tenant>,
    pub scope: BTreeMap<String, String>,
    pub reason: String,
    /// `None` lasts until the stop is ended.
    pub span: Option<Span>,
}

pub(crate) struct Stops<'a> {
    pub stores: &'a Stores,
}

impl Stops<'_> {
    /// Starts a stop, and gives its event once every chainer that it concerns enforces it.
    pub fn start(&self, order: StopOrder, by: &Person) -> Result<Event> {
        stop::check_terms(&order.scope, &order.reason)?;
        if order.span.is_some_and(|Span(millis)| millis <= 0) {
            return Err(Error::input("a stop must last some time; give a span such as 30m, or none"));
        }
        if let Some(tenant) = order.tenant.as_ref().filter(|tenant| !stop::admits_tenant(&order.scope, tenant)) {
            return Err(Error::input(format!(
                "this stop is within `{tenant}` but matches another `tenant`, so it would stop nothing; name the tenant once"
            )));
        }
        let name = format!("stop_{:.24}", keys::random()?);
        let mut draft = draft_in(order.tenant, LaterKind::StopStarted, &name);
        draft.request_id = Some(name);
        draft.reason = Some(order.reason);
        draft.expires_at = order.span.map(|Span(millis)| draft.at.plus(millis));
        draft.note(Note::StopScope(&order.scope));
        self.submit(draft, by)
    }

    /// Ends a stop, and gives the event that records that.
    pub fn end(&self, stop: &Stop, reason: Option<String>, by: &Person) -> Result<Event> {
        if let Some(reason) = &reason {
            stop::check_reason(reason)?;
        }
        let mut draft = draft_in(stop.tenant.clone(), LaterKind::StopEnded, &stop.name);
        draft.r#ref = Some(stop.id.clone());
        draft.reason = reason;
        self.submit(draft, by)
    }

    /// The stops in force, oldest first. With a tenant, these are its own and those that cover all tenants.
    pub fn list(&self, tenant: Option<&Tenant>) -> Result<Vec<Stop>> {
        let mut stops = not_ended(&*self.stores.event_log, tenant)?;
        let now = now();
        stops.retain(|stop| stop.is_in_force(now) && tenant.is_none_or(|tenant| stop.concerns(tenant)));
        stops.sort_by_key(|stop| stop.started_at);
        Ok(stops)
    }

    /// The stop with this event id or name, among those that bind the tenant.
    pub fn find(&self, id: &str, tenant: Option<&Tenant>) -> Result<Stop> {
        let found =
            not_ended(&*self.stores.event_log, tenant)?.into_iter().find(|stop| stop.id == id || stop.name == id);
        found.ok_or_else(|| {
            Error::not_found(format!("no stop in force has the id {}; `precedent stop --list` shows them", quote(id)))
        })
    }

    /// The intents are those of a change of policy. A chainer of release 0.1 finds no policy in the draft, and so
    /// refuses it. It would record any other intent, and seem to have stopped something.
    fn submit(&self, mut draft: Event, by: &Person) -> Result<Event> {
        by.sign(&mut draft);
        let intent = if draft.tenant.is_defaults() { Intent::SetDefault } else { Intent::Activate };
        let mut submission = Submission::new(intent, draft);
        submission.known_tenant_only = intent == Intent::Activate && self.stores.settings.refuse_unknown_tenants;
        self.stores.event_log.submit(vec![submission])?.remove(0).into_event()
    }
}

/// The stop that would block this action now. Only an answer that does not come from the chainer needs to ask.
pub(crate) fn covering(log: &dyn EventLog, action: &Event) -> Result<Option<Stop>> {
    let draft = Event { recorded_at: now(), ..action.clone() };
    Ok(not_ended(log, Some(&draft.tenant))?.into_iter().find(|stop| stop.covers(&draft)))
}

fn not_ended(log: &dyn EventLog, tenant: Option<&Tenant>) -> Result<Vec<Stop>> {
    let mut stops = log.stops(tenant)?;
    if tenant.is_some() {
        stops.extend(log.stops(Some(&Tenant::defaults()))?);
    }
    Ok(stops)
}

fn draft_in(tenant: Option<Tenant>, kind: LaterKind, name: &str) -> Event {
    let mut draft = Event::draft(tenant.unwrap_or_else(Tenant::defaults), kind.name(), now());
    draft.note(Note::StopName(name));
    draft
}
