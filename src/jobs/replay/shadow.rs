//! A candidate in shadow: a replay that goes on with the trail as it grows. Like any replay, it only reads.

use super::{
    assessment::Assessment,
    candidate::{Candidate, Reference},
    chain_replay::{ChainReplay, ChainState, Lines},
    line::Line,
    pending::PendingRow,
    policy_set::PolicySet,
    report_builder::{ReportBuilder, assess_all},
    run::{ChainScan, Replay},
    scan_query::{open_query, scan_query},
};
use crate::domain::{
    Result, Tenant,
    event::{Kind, Row, Seq},
};
use crate::jobs::{
    Progress, Stores,
    query::{follow::Follower, selection::Selection},
};
use crate::storage::{metrics, trail::Trail};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem, slice,
};

pub(crate) struct Shadow<'a> {
    stores: &'a Stores,
    selection: &'a Selection,
    candidate: Candidate,
    reference: &'a Reference<'a>,
    /// It only says which chains have grown. Their events are read from the trail, so none is missed.
    follower: Follower<'a>,
    chains: BTreeMap<Tenant, ShadowedChain>,
    builder: ReportBuilder,
}

struct ShadowedChain {
    /// The counters belong to these policies.
    set: PolicySet,
    state: ChainState,
    replayed_through: Seq,
}

impl ShadowedChain {
    fn under(set: PolicySet) -> Self {
        Self { set, state: ChainState::default(), replayed_through: 0 }
    }
}

impl<'a> Shadow<'a> {
    /// Replays the selected history, and gives its report. The limits go on from there.
    pub fn start(
        stores: &'a Stores,
        selection: &'a Selection,
        candidate: Candidate,
        reference: &'a Reference<'a>,
        progress: &dyn Progress,
    ) -> Result<(Self, Assessment)> {
        let follower = Follower::start(stores)?;
        let builder = ReportBuilder::new(&candidate);
        let mut shadow = Self { stores, selection, candidate, reference, follower, chains: BTreeMap::new(), builder };
        let trail = stores.trail()?;
        for tenant in (Replay { trail: &trail, selection, every_line: false, progress }).tenants()? {
            shadow.catch_up(&trail, &tenant, trail.length(&tenant)?, progress, None)?;
        }
        let history = shadow.take_report();
        Ok((shadow, history))
    }

    /// Replays what was recorded since the last call, and gives `sink` each decision that changed or was not replayed.
    /// If there is nothing, it pauses briefly.
    pub fn advance(&mut self, sink: &mut dyn FnMut(Line) -> Result<()>) -> Result<()> {
        let mut grown = BTreeSet::new();
        let mut reactivated = BTreeSet::new();
        for event in self.follower.poll()? {
            let is_selected = self.selection.tenant.as_ref().is_none_or(|tenant| *tenant == event.tenant);
            let is_new = self.chains.get(&event.tenant).is_none_or(|chain| chain.replayed_through < event.seq);
            if is_selected && is_new && !event.tenant.is_defaults() {
                if Row::kind(&event) == Some(Kind::PolicyActivated) {
                    reactivated.insert(event.tenant.clone());
                }
                grown.insert(event.tenant);
            }
        }
        for tenant in grown {
            let trail = self.stores.trail_with_defaults(Some(&tenant))?;
            if reactivated.contains(&tenant) {
                self.reload_policies(&trail, &tenant)?;
            }
            let decisions_before = self.builder.sums.decision_count();
            let mut count_and_pass_on = |line: Line| {
                metrics::shadow_changed(&tenant, line.change.map_or("not_replayed", |change| change.name()));
                sink(line)
            };
            self.catch_up(&trail, &tenant, trail.length(&tenant)?, &(), Some(&mut count_and_pass_on))?;
            metrics::shadowed(&tenant, self.builder.sums.decision_count() - decisions_before);
        }
        Ok(())
    }

    /// The report on what was replayed since the last one.
    pub fn take_report(&mut self) -> Assessment {
        let mut builder = mem::replace(&mut self.builder, ReportBuilder::new(&self.candidate));
        for chain in self.chains.values() {
            builder.add_policies(&chain.set);
        }
        assess_all(vec![builder], 1).remove(0)
    }

    /// A candidate is tried beside the baseline or the policy in force. If that has changed, the chain's history is
    /// replayed again without a report, to fill the new counters.
    fn reload_policies(&mut self, trail: &Trail, tenant: &Tenant) -> Result<()> {
        let set = self.load_policies(trail, tenant)?;
        let Some(chain) = self.chains.get_mut(tenant) else { return Ok(()) };
        if set.versions().eq(chain.set.versions()) {
            return Ok(());
        }
        let outdated = mem::replace(chain, ShadowedChain::under(set));
        let builder = mem::replace(&mut self.builder, ReportBuilder::new(&self.candidate));
        let result = self.catch_up(trail, tenant, outdated.replayed_through, &(), None);
        self.builder = builder;
        result
    }

    fn load_policies(&self, trail: &Trail, tenant: &Tenant) -> Result<PolicySet> {
        let replay = Replay { trail, selection: self.selection, every_line: false, progress: &() };
        Ok(replay.policy_loader(slice::from_ref(&self.candidate), self.reference).load(tenant)?.remove(0))
    }

    /// Replays a chain up to the event `last`.
    fn catch_up(
        &mut self,
        trail: &Trail,
        tenant: &Tenant,
        last: Seq,
        progress: &dyn Progress,
        mut sink: Option<&mut dyn FnMut(Line) -> Result<()>>,
    ) -> Result<()> {
        let replay = Replay { trail, selection: self.selection, every_line: false, progress };
        if !self.chains.contains_key(tenant) {
            let set = self.load_policies(trail, tenant)?;
            self.chains.insert(tenant.clone(), ShadowedChain::under(set));
        }
        let chain = self.chains.get_mut(tenant).expect("it was just added");
        let policy_sets = slice::from_ref(&chain.set);
        let query = match chain.replayed_through {
            0 => scan_query(trail, tenant, self.selection, policy_sets)?,
            _ => open_query(self.selection, policy_sets),
        };
        let query = query.seqs(chain.replayed_through + 1, last);
        let wants_lines = sink.is_some();
        let mut chain_replay =
            ChainReplay::new(tenant, &chain.set, if wants_lines { Lines::Notable } else { Lines::None });
        chain_replay.resume(mem::take(&mut chain.state));
        let scan = ChainScan { tenant, policy_sets, query, wants_lines };
        replay.scan_chain(scan, slice::from_mut(&mut self.builder), |_, batch, rows| {
            for PendingRow { index, pending } in rows {
                if let Some(line) = chain_replay.settle(&batch.row(*index), pending)?
                    && let Some(sink) = &mut sink
                {
                    sink(line)?;
                }
            }
            Ok(())
        })?;
        chain.state = chain_replay.suspend();
        chain.replayed_through = chain.replayed_through.max(last);
        self.builder.sums.merge(chain_replay.sums);
        Ok(())
    }
}
