//! Rebuilds the chainer's state from the trail alone, as after the loss of a cluster or of a data folder.

use super::{controls::is_change_of_baseline, fold::fold};
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    decision::{Outcome, origins::Digester},
    event::{Column, Event, INPUTS, Kind, Row, Seq},
    stop,
    time::Time,
    view::Details,
};
use crate::jobs::{PolicyCache, integrity::checkpoints, query::backfill::Backfill};
use crate::storage::{
    log::{Controls, RETRY_HORIZON, RETRY_MILLIS, StateStore, TenantStore, memory::MemoryStateStore},
    trail::{Query, Trail},
};
use std::collections::BTreeMap;

/// An activation holds its whole policy, so few are read together.
const DEFAULT_EVENTS_AT_ONCE: usize = 128;

/// Which chains to rebuild.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RebuildScope {
    /// The state store is empty.
    Everything,
    /// The state store was restored from a snapshot, in which some chains are halted.
    HaltedChains,
}

/// Fills an empty state store from the trail. It fails if any chain is damaged.
///
/// It has no key, so the chainer takes the origins that it leaves for unknown.
pub fn rebuild(state_store: &mut dyn StateStore, trail: &Trail, compiled: &PolicyCache) -> Result<()> {
    rebuild_with(state_store, trail, compiled, &|| Ok(Digester::PLAIN))
}

/// Gives the digester for addresses. It is called only if a policy reads origins.
pub(crate) type OpenDigester<'a> = &'a dyn Fn() -> Result<Digester>;

/// As `rebuild`, with the digester that the chainer uses.
pub(crate) fn rebuild_with(
    state_store: &mut dyn StateStore,
    trail: &Trail,
    compiled: &PolicyCache,
    digester: OpenDigester,
) -> Result<()> {
    rebuild_shared_state(state_store, trail)?;
    for (tenant, signed_length) in owned_chains(state_store, trail)? {
        rebuild_chain(state_store, trail, compiled, digester, &tenant, signed_length)?;
    }
    Ok(())
}

/// As `rebuild`, but a damaged chain is marked as halted and the others go on. Only damage to the chain `_default` is
/// an error, since other tenants follow its policy.
pub(super) fn rebuild_or_halt(
    state_store: &mut MemoryStateStore,
    trail: &Trail,
    compiled: &PolicyCache,
    digester: OpenDigester,
    scope: RebuildScope,
) -> Result<()> {
    if scope == RebuildScope::Everything {
        rebuild_shared_state(state_store, trail)?;
    }
    let mut chains = owned_chains(state_store, trail)?;
    if scope == RebuildScope::HaltedChains {
        chains.retain(|tenant, _| state_store.halted().contains_key(tenant));
    }
    for (tenant, signed_length) in chains {
        let damage = match rebuild_chain(state_store, trail, compiled, digester, &tenant, signed_length) {
            Ok(()) => None,
            Err(error) if error.kind() == ErrorKind::Damaged && !tenant.is_defaults() => Some(error),
            Err(error) => return Err(error),
        };
        state_store.rebuilt(&tenant, damage);
    }
    Ok(())
}

/// The chains that belong in this state store, each with how many of its events are under a checkpoint.
fn owned_chains(state_store: &dyn StateStore, trail: &Trail) -> Result<BTreeMap<Tenant, u64>> {
    // A checkpoint's name gives its size, so one that has become unreadable still counts.
    let checkpoint_names = checkpoints::names(&trail.archive, None)?;
    let mut chains: BTreeMap<_, _> = trail.tenants()?.into_iter().map(|tenant| (tenant, 0)).collect();
    for (tenant, names) in checkpoint_names {
        let signed_length = names.last().map_or(0, |(size, _)| *size);
        chains.insert(tenant, signed_length);
    }
    chains.retain(|tenant, _| state_store.owns(tenant));
    Ok(chains)
}

/// Takes the default policy, the baseline and the stops for all tenants from the chain `_default`.
fn rebuild_shared_state(state_store: &mut dyn StateStore, trail: &Trail) -> Result<()> {
    let mut default_policy = None;
    let mut controls = Controls::default();
    each_default_event(trail, |mut event| {
        if Row::kind(&event) == Some(Kind::PolicyActivated) {
            default_policy = event.policy_hash;
        } else if is_change_of_baseline(&event) {
            controls.baseline = event.baseline_hash().map(String::from);
        } else if stop::is_change(&event) {
            // A partition takes such a stop before its event has an id.
            event.id.clear();
            stop::follow(&mut controls.stops, &event);
        }
    })?;
    for hash in default_policy.iter().chain(&controls.baseline) {
        state_store.put_document(hash, &trail.policy(hash)?)?;
    }
    if let Some(hash) = default_policy {
        state_store.set_default_policy(&hash)?;
    }
    if controls != Controls::default() {
        state_store.set_controls(controls)?;
    }
    Ok(())
}

/// Gives the events of the chain `_default` in order, each checked against its hashes.
pub(super) fn each_default_event(trail: &Trail, mut each: impl FnMut(Event)) -> Result<()> {
    let tenant = Tenant::defaults();
    let seqs: Vec<Seq> = (1..=trail.length(&tenant)?).collect();
    for some in seqs.chunks(DEFAULT_EVENTS_AT_ONCE) {
        trail.events(&tenant, some)?.into_iter().for_each(&mut each);
    }
    Ok(())
}

fn rebuild_chain(
    state_store: &mut dyn StateStore,
    trail: &Trail,
    compiled: &PolicyCache,
    digester: OpenDigester,
    tenant: &Tenant,
    signed_length: u64,
) -> Result<()> {
    tracing::info!(%tenant, "rebuilding the chainer's state from the trail");
    let tenant_store = state_store.tenant_store(tenant)?;
    let last = trail.length_found(tenant)?;
    // Going on from a chain that has lost its end would give its last numbers to other events. Folding the chain fails
    // in the same way if it is the manifest that promises more.
    if signed_length > last as u64 {
        return Err(Error::damaged(format!(
            "events #{} to #{signed_length} of {tenant} are under a checkpoint but missing from the archive; restore their files before going on",
            last + 1
        )));
    }
    fold_chain(tenant_store, trail, tenant, last)?;

    // Folding leaves the counters out. They are counted for the policy in force alone.
    let head = tenant_store.head().clone();
    let Some(hash) = &head.policy else {
        return Ok(());
    };
    let policy = compiled.recorded(trail, hash)?;
    let backfill =
        Backfill { tenant: tenant.clone(), trackers: policy.trackers.clone(), clock: head.clock, last: head.tip.seq };
    let counters = backfill.run_after(0, trail, if policy.reads_origins() { digester()? } else { Digester::PLAIN })?;
    for part in policy.each_part() {
        state_store.put_document(&part.hash, &part.document)?;
    }
    state_store.tenant_store(tenant)?.retrack(&[], &counters)
}

/// Folds a chain whose last event is `last`.
fn fold_chain(tenant_store: &mut dyn TenantStore, trail: &Trail, tenant: &Tenant, last: Seq) -> Result<()> {
    let final_clock = final_clock(trail, tenant, last)?;
    // A decision that is past the retry horizon and opened no hold leaves only its time behind.
    let needs_folding = |row: &dyn Row| {
        row.seq() > last - RETRY_HORIZON
            || row.at() >= final_clock.minus(RETRY_MILLIS)
            || row.kind() != Some(Kind::Decided)
            || row.outcome() == Some(Outcome::RequireApproval)
    };
    trail.rows(tenant, &Query::of(&envelope_columns()), |row| {
        if needs_folding(row) {
            fold(tenant_store, &Event::from_row(row)?)?;
        } else {
            tenant_store.head().clock = row.at();
        }
        Ok(true)
    })?;
    Ok(())
}

/// The chain's clock after its last event, judged from the events within the retry horizon.
fn final_clock(trail: &Trail, tenant: &Tenant, last: Seq) -> Result<Time> {
    let first = (last - RETRY_HORIZON).max(1);
    let query = Query::of(&[Column::Kind, Column::At]).seqs(first, last);
    let mut clock = Time::default();
    trail.rows(tenant, &query, |row| {
        if row.kind().is_some_and(Kind::keeps_time) {
            clock = row.at();
        }
        Ok(true)
    })?;
    Ok(clock)
}

/// Every column but the inputs, which are large and which `fold` does not read.
fn envelope_columns() -> Vec<Column> {
    let is_input = |column: &Column| INPUTS.iter().any(|(input, _)| input == column);
    Column::ALL.iter().copied().filter(|column| !is_input(column)).collect()
}
