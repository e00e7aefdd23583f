//! State as a function of the events. Going live, restoring and rebuilding all use these folds.

use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    approval::{Grant, Hold},
    decision::{Outcome, count_recorded},
    digest::Key,
    event::{Column, Event, INPUTS, Kind, Row},
    message::Decision,
    time::Time,
    view::Details,
};
use crate::encoding::chain::{self, Tip};
use crate::jobs::{PolicyCache, integrity::checkpoints, query::backfill::Backfill};
use crate::storage::{
    log::{IdempotencyRecord, RETRY_HORIZON, RETRY_MILLIS, StateStore, TenantStore, memory::MemoryStateStore},
    trail::{Query, Trail},
};
use std::collections::BTreeMap;

/// Takes a linked event into everything but the counters.
pub(super) fn fold(tenant_store: &mut dyn TenantStore, event: &Event) -> Result<()> {
    let (kind, head) = (Row::kind(event), tenant_store.head());
    head.tip = Tip::of(event);
    if kind.is_some_and(Kind::keeps_time) {
        head.clock = head.clock.max(event.at);
        let withdrawn = event.r#ref.as_ref().filter(|_| kind == Some(Kind::Denied));
        head.grants.retain(|grant| grant.expires_at > event.at && Some(&grant.id) != withdrawn);
        head.grants.extend(Grant::made_by(event));
    }
    let id = event.request_id.as_ref().map(Key::of);
    match kind {
        Some(Kind::PolicyActivated) => {
            (head.policy, head.own_policy) = (event.policy_hash.clone(), !event.is_inherited())
        }
        Some(Kind::Decided | Kind::Escalation) => {
            let request_hash = event.request_hash.as_deref().and_then(|hash| hash.parse().ok());
            if let (Some(id), Some(request_hash), Some(decision)) = (id, request_hash, Decision::of(event)) {
                tenant_store.remember(id, IdempotencyRecord { request_hash, decision })?;
            }
            // History is not waiting for anyone.
            if let Some(hold) = Hold::opened_by(event).filter(|_| !event.is_history()) {
                tenant_store.put_hold(hold)?;
            }
        }
        Some(Kind::Granted | Kind::Denied | Kind::Expired | Kind::Released) => {
            if let Some(mut hold) = event.r#ref.as_deref().map(|id| tenant_store.hold(id)).transpose()?.flatten() {
                hold.follow(event);
                tenant_store.put_hold(hold)?;
            }
            // A standing grant's release is part of the first answer.
            if let Some(id) = id.filter(|_| event.standing_grants().is_some())
                && let Some(mut first) = tenant_store.recall(id)?
            {
                first.decision.released = Some(event.id.clone());
                tenant_store.remember(id, first)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Takes in an event of a snapshot's tail, counters too. Gives false unless it is the next of its chain.
pub fn fold_recorded(state_store: &mut dyn StateStore, compiled: &PolicyCache, event: &Event) -> Result<bool> {
    let head = state_store.tenant_store(&event.tenant)?.head();
    let Some(hash) = head.policy.clone().filter(|_| chain::check_place(event, head.tip).is_ok()) else {
        return Ok(false);
    };
    let policy = compiled.stored(state_store, &hash)?;
    let tenant_store = state_store.tenant_store(&event.tenant)?;
    count_recorded(&policy.trackers, event, tenant_store)?;
    fold(tenant_store, event).map(|()| true)
}

/// Fills an empty ledger from the trail alone, as after the loss of a cluster or a data folder.
pub fn rebuild(state_store: &mut dyn StateStore, trail: &Trail, compiled: &PolicyCache) -> Result<()> {
    rebuild_default(state_store, trail)?;
    own_chains(state_store, trail)?
        .iter()
        .try_for_each(|(tenant, signed)| rebuild_chain(state_store, trail, compiled, tenant, *signed))
}

/// `rebuild`, halting a damaged chain alone. Given a ledger that is not empty, it tries the halted chains again.
pub(super) fn rebuild_apart(
    state_store: &mut MemoryStateStore,
    trail: &Trail,
    compiled: &PolicyCache,
    is_empty: bool,
) -> Result<()> {
    if is_empty {
        rebuild_default(state_store, trail)?;
    }
    let mut chains = own_chains(state_store, trail)?;
    chains.retain(|tenant, _| is_empty || state_store.halted().contains_key(tenant));
    for (tenant, signed) in chains {
        match rebuild_chain(state_store, trail, compiled, &tenant, signed) {
            Err(error) if error.kind() != ErrorKind::Damaged || tenant.is_defaults() => return Err(error),
            ended => state_store.rebuilt(&tenant, ended.err()),
        }
    }
    Ok(())
}

/// The ledger's chains, each with how many of its events are under a checkpoint.
fn own_chains(state_store: &dyn StateStore, trail: &Trail) -> Result<BTreeMap<Tenant, u64>> {
    // The names are enough, so a checkpoint that has become unreadable still counts.
    let names = checkpoints::names(&trail.archive, None)?;
    let signed = names.into_iter().map(|(tenant, names)| (tenant, names.last().map_or(0, |(size, _)| *size)));
    let mut chains: BTreeMap<_, _> = trail.tenants()?.into_iter().map(|tenant| (tenant, 0)).collect();
    chains.extend(signed);
    chains.retain(|tenant, _| state_store.owns(tenant));
    Ok(chains)
}

fn rebuild_default(state_store: &mut dyn StateStore, trail: &Trail) -> Result<()> {
    let tenant = Tenant::defaults();
    if let last @ 1.. = trail.length(&tenant)?
        && let Some(hash) = trail.event(&tenant, last)?.policy_hash
    {
        state_store.put_document(&hash, &trail.policy(&hash)?)?;
        state_store.set_default_policy(&hash)?;
    }
    Ok(())
}

fn rebuild_chain(
    state_store: &mut dyn StateStore,
    trail: &Trail,
    compiled: &PolicyCache,
    tenant: &Tenant,
    signed: u64,
) -> Result<()> {
    tracing::info!(%tenant, "rebuilding the chainer's state from the trail");
    let (tenant_store, last) = (state_store.tenant_store(tenant)?, trail.length(tenant)?);
    // Going on from a chain that has lost its end would give its last numbers to other events.
    if signed > last as u64 {
        return Err(Error::damaged(format!(
            "events #{} to #{signed} of {tenant} are under a checkpoint but missing from the archive; restore their files before going on",
            last + 1
        )));
    }
    let mut clock = Time::default();
    trail.rows(tenant, &Query::of(&[Column::Kind, Column::At]).seqs((last - RETRY_HORIZON).max(1), last), |row| {
        if row.kind().is_some_and(Kind::keeps_time) {
            clock = row.at();
        }
        Ok(true)
    })?;
    // Only the newest ids and the events about approvals leave more than a tip and a clock behind.
    let matters = |row: &dyn Row| {
        row.seq() > last - RETRY_HORIZON
            || row.at() >= clock.minus(RETRY_MILLIS)
            || row.kind() != Some(Kind::Decided)
            || row.outcome() == Some(Outcome::RequireApproval)
    };
    let columns: Vec<_> =
        Column::ALL.iter().copied().filter(|column| INPUTS.iter().all(|(input, _)| input != column)).collect();
    trail.rows(tenant, &Query::of(&columns), |row| {
        match matters(row) {
            true => fold(tenant_store, &Event::from_row(row)?)?,
            false => tenant_store.head().clock = row.at(),
        }
        Ok(true)
    })?;
    let head = tenant_store.head().clone();
    let Some(hash) = &head.policy else { return Ok(()) };
    let policy = compiled.of(&trail.policy(hash)?)?;
    let backfill =
        Backfill { tenant: tenant.clone(), trackers: policy.trackers.clone(), clock: head.clock, last: head.tip.seq };
    let backfilled = backfill.run(trail)?;
    state_store.put_document(hash, &policy.document)?;
    state_store.tenant_store(tenant)?.retrack(&[], &backfilled)
}
