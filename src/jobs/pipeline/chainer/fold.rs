//! How an event changes its tenant's state.
//!
//! The state is a function of the events alone. Live work, restoring a snapshot and rebuilding from the trail all use
//! `fold`, so they cannot disagree.

use crate::domain::{
    Result,
    approval::{Ballot, Grant},
    decision::{count_recorded, observe_recorded, origins::Digester},
    digest::Key,
    event::{Event, Kind, Row},
    message::Decision,
    policy::baseline,
    proposal::message::{MessageKind, retry_key},
    stop,
    view::Details,
};
use crate::encoding::chain::{self, Tip};
use crate::jobs::PolicyCache;
use crate::storage::log::{Head, IdempotencyRecord, StateStore, TenantStore};

/// Takes a linked event into all of the tenant's state except the counters.
pub(super) fn fold(tenant_store: &mut dyn TenantStore, event: &Event) -> Result<()> {
    let kind = Row::kind(event);
    let head = tenant_store.head();
    head.tip = Tip::of(event);
    if let Some(kind) = kind
        && kind.keeps_time()
    {
        head.clock = head.clock.max(event.at);
        update_standing_grants(head, kind, event);
    }
    match kind {
        Some(Kind::PolicyActivated) => {
            head.policy = baseline::recorded_name(event);
            head.own_policy = !event.is_inherited();
        }
        Some(Kind::Decided | Kind::Escalation) => {
            remember_answer(tenant_store, event, Decision::of)?;
            open_hold(tenant_store, event)?;
        }
        Some(Kind::Granted | Kind::Denied | Kind::Expired | Kind::Released) => {
            update_hold(tenant_store, event)?;
            add_release_to_answer(tenant_store, event)?;
        }
        _ => {}
    }
    match MessageKind::of(event) {
        Some(MessageKind::Release) => remember_answer(tenant_store, event, Decision::of_release)?,
        Some(_) => remember_answer(tenant_store, event, |event| Some(Decision::place_of(event)))?,
        None if stop::is_change(event) => update_stops(tenant_store, event)?,
        None => {}
    }
    Ok(())
}

/// Takes in an event that was recorded after a snapshot, with its counters. It gives false, and changes nothing, unless
/// the event is the next of its chain.
///
/// It has no key, so the chainer takes the origins that it leaves for unknown.
pub fn fold_recorded(state_store: &mut dyn StateStore, compiled: &PolicyCache, event: &Event) -> Result<bool> {
    fold_with(state_store, compiled, event, Digester::PLAIN)
}

/// As `fold_recorded`, with the digester that the chainer uses for addresses.
pub(super) fn fold_with(
    state_store: &mut dyn StateStore,
    compiled: &PolicyCache,
    event: &Event,
    digester: Digester,
) -> Result<bool> {
    let head = state_store.tenant_store(&event.tenant)?.head();
    let Some(hash) = head.policy.clone() else {
        return Ok(false);
    };
    if chain::check_place(event, head.tip).is_err() {
        return Ok(false);
    }
    let policy = compiled.stored(state_store, &hash)?;
    let tenant_store = state_store.tenant_store(&event.tenant)?;
    count_recorded(&policy.trackers, event, tenant_store)?;
    observe_recorded(&policy.trackers, event, || digester, tenant_store)?;
    fold(tenant_store, event)?;
    Ok(true)
}

/// Drops the standing grants that have expired or that the event withdraws, and adds the one that it makes.
fn update_standing_grants(head: &mut Head, kind: Kind, event: &Event) {
    let withdrawn = if kind == Kind::Denied { event.r#ref.as_ref() } else { None };
    head.grants.retain(|grant| grant.expires_at > event.at && Some(&grant.id) != withdrawn);
    if let Some(grant) = Grant::made_by(event) {
        head.grants.push(grant);
    }
}

fn update_stops(tenant_store: &mut dyn TenantStore, change: &Event) -> Result<()> {
    let mut stops = tenant_store.stops()?.to_vec();
    stop::follow(&mut stops, change);
    tenant_store.set_stops(stops)
}

/// Remembers the answer to a request under its id, for retries.
fn remember_answer(
    tenant_store: &mut dyn TenantStore,
    event: &Event,
    answer: fn(&Event) -> Option<Decision>,
) -> Result<()> {
    if let Some(key) = retry_key(event)
        && let Some(request_hash) = &event.request_hash
        && let Ok(request_hash) = request_hash.parse()
        && let Some(decision) = answer(event)
    {
        tenant_store.remember(key, IdempotencyRecord { request_hash, decision })?;
    }
    Ok(())
}

fn open_hold(tenant_store: &mut dyn TenantStore, decision: &Event) -> Result<()> {
    // Ingested events describe the past, so they open no hold.
    if let Some(ballot) = Ballot::opened_by(decision)
        && !decision.is_history()
    {
        tenant_store.put_ballot(ballot)?;
    }
    Ok(())
}

/// Applies a vote, an expiry or a release to the hold that it refers to.
fn update_hold(tenant_store: &mut dyn TenantStore, event: &Event) -> Result<()> {
    if let Some(hold_id) = &event.r#ref
        && let Some(mut ballot) = tenant_store.ballot(hold_id)?
    {
        ballot.follow(event);
        tenant_store.put_ballot(ballot)?;
    }
    Ok(())
}

/// A release by standing grants is part of the first answer, so a retry must be told of it too.
fn add_release_to_answer(tenant_store: &mut dyn TenantStore, event: &Event) -> Result<()> {
    let Some(id) = &event.request_id else {
        return Ok(());
    };
    if event.standing_grants().is_none() {
        return Ok(());
    }
    let key = Key::of(id);
    if let Some(mut first) = tenant_store.recall(key)? {
        first.decision.released = Some(event.id.clone());
        tenant_store.remember(key, first)?;
    }
    Ok(())
}
