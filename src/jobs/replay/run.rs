//! Runs a replay on one machine, a few chains at a time.

use super::{
    assessment::Assessment,
    candidate::{Against, Candidate, Reference},
    chain_replay::{ChainReplay, Lines},
    evaluate::{BatchEvaluator, Evaluated, Interruption},
    field_coverage::FieldCoverage,
    groups::EarlierChanges,
    line::Sink,
    pending::PendingRow,
    policy_loader::PolicyLoader,
    policy_set::{PolicySet, all_trackers},
    report::Report,
    report_builder::{ReportBuilder, assess_all},
    scan_query::{LINE_COLUMNS, deferred_columns, scan_query},
    sums::Sums,
};
use crate::domain::{
    Error, Result, Tenant,
    event::Row,
    tally::AlikeEvents,
    time::{DAY, Time},
};
use crate::encoding::batch::Batch;
use crate::jobs::{PolicyCache, Progress, query::selection::Selection};
use crate::storage::trail::{Deferral, MapTallies, Query, Sharers, Trail, cores, parallel::in_order};
use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// A second chain uses the cores while the first is being opened, or settles its counters.
const LOCAL_CHAINS_AT_ONCE: usize = 2;
/// In a bucket, a chain waits for about ten requests in a row before its first rows come.
const REMOTE_CHAINS_AT_ONCE: usize = 8;

/// Decides recorded proposals again under another policy, and reports what would change. It writes nothing.
pub struct Replay<'a> {
    /// The history to replay.
    pub trail: &'a Trail,
    /// The events to report on. Limits still count the actions that it leaves out.
    pub selection: &'a Selection,
    /// Whether the sink gets every selected event. Otherwise it gets only changed and not replayed decisions.
    #[doc(hidden)]
    pub every_line: bool,
    #[doc(hidden)]
    pub progress: &'a dyn Progress,
}

/// A scan of one chain, or of a stretch of it.
pub(super) struct ChainScan<'a> {
    pub tenant: &'a Tenant,
    /// One set for each comparison.
    pub policy_sets: &'a [PolicySet],
    pub query: Query,
    /// Whether lines will be made of the rows, which takes more columns.
    pub wants_lines: bool,
}

/// What the chains of one replay have in common.
struct Shared {
    /// One for each comparison.
    coverages: Vec<Arc<FieldCoverage>>,
    scans: Sharers,
    /// Set once a chain's error is the replay's result, so that the other chains end early.
    has_failed: AtomicBool,
}

/// Both lists have one entry for each comparison.
struct ReplayedChain {
    policy_sets: Vec<PolicySet>,
    sums: Vec<Sums>,
}

impl Shared {
    fn of(builders: &[ReportBuilder]) -> Self {
        let coverages = builders.iter().map(|builder| builder.field_coverage.clone()).collect();
        Self { coverages, scans: Sharers::default(), has_failed: AtomicBool::new(false) }
    }
}

impl Replay<'_> {
    /// Compares every candidate with the record, in one pass over the trail.
    #[doc(hidden)]
    pub fn run(&self, candidates: &[Candidate], sink: Option<Sink>) -> Result<Vec<Report>> {
        let assessments = self.assess(candidates, &Reference::RECORD, sink)?;
        Ok(assessments.into_iter().map(|assessment| assessment.report).collect())
    }

    /// Compares every candidate with a reference. The sink gets the lines of each candidate's first comparison only.
    pub(crate) fn assess(
        &self,
        candidates: &[Candidate],
        reference: &Reference,
        sink: Option<Sink>,
    ) -> Result<Vec<Assessment>> {
        let selection = self.narrowed_to_session(candidates, reference)?;
        Replay { selection: &selection, ..*self }.assess_range(candidates, reference, sink)
    }

    /// The selection, with its range cut down to a selected session's own time, as far as that changes no result.
    ///
    /// A limit that spans sessions needs every event in the range. Later events never matter. Earlier ones do under a
    /// candidate, since what it would have allowed then decides what a limit has left. Under the recorded versions,
    /// the record already says what was allowed.
    fn narrowed_to_session(&self, candidates: &[Candidate], reference: &Reference) -> Result<Selection> {
        let mut selection = self.selection.clone();
        if selection.session.is_none() {
            return Ok(selection);
        }
        let mut earliest = Time::END;
        let mut latest = None;
        for tenant in self.tenants()? {
            self.trail.rows(&tenant, &selection.query(&[]), |row| {
                if selection.takes(row) {
                    earliest = earliest.min(row.at());
                    latest = latest.max(Some(row.at()));
                }
                Ok(true)
            })?;
        }
        let Some(latest) = latest else { return Ok(selection) };
        selection.until = Some(latest.plus(1));
        let replays_the_record = candidates.iter().all(|candidate| matches!(candidate, Candidate::Recorded));
        if replays_the_record && matches!(reference.against, Against::Record) {
            selection.since = Some(earliest);
        }
        Ok(selection)
    }

    fn assess_range(
        &self,
        candidates: &[Candidate],
        reference: &Reference,
        mut sink: Option<Sink>,
    ) -> Result<Vec<Assessment>> {
        let loader = self.policy_loader(candidates, reference);
        let mut builders: Vec<_> = candidates.iter().map(ReportBuilder::new).collect();
        if reference.compares_twice() {
            builders.extend(candidates.iter().map(ReportBuilder::new));
        }

        let tenants = self.tenants()?;
        // Even with no history, a comparison of two policies can name the rules that the candidate weakens.
        if tenants.is_empty() && !reference.includes_record() {
            let policy_sets = loader.load(&Tenant::defaults())?;
            for (builder, set) in builders.iter_mut().zip(&policy_sets) {
                builder.add_policies(set);
            }
        }
        let shared = Shared::of(&builders);
        let mut add = |chain: Result<ReplayedChain>| {
            let ReplayedChain { policy_sets, sums } = chain.inspect_err(|_| shared.has_failed.store(true, Relaxed))?;
            for ((builder, set), sums) in builders.iter_mut().zip(&policy_sets).zip(sums) {
                builder.add_policies(set);
                builder.sums.merge(sums);
            }
            Ok(true)
        };
        if sink.is_some() {
            // Lines must come in the trail's order.
            for tenant in &tenants {
                add(self.replay_chain(tenant, &loader, &shared, &mut sink))?;
            }
        } else {
            let is_remote = self.trail.archive.store.is_remote();
            let chains_at_once = if is_remote { REMOTE_CHAINS_AT_ONCE } else { LOCAL_CHAINS_AT_ONCE.min(cores()) };
            let replay = |tenant: &Tenant| self.replay_chain(tenant, &loader, &shared, &mut None);
            in_order(&tenants, chains_at_once, replay, |_, chain| add(chain))?;
        }
        Ok(assess_all(builders, candidates.len()))
    }

    pub(super) fn policy_loader<'a>(
        &'a self,
        candidates: &'a [Candidate],
        reference: &'a Reference<'a>,
    ) -> PolicyLoader<'a> {
        PolicyLoader {
            trail: self.trail,
            selection: self.selection,
            candidates,
            reference,
            cache: PolicyCache::default(),
            current_baseline: OnceLock::new(),
        }
    }

    /// The selected tenants. The default policy's chain is left out, since it holds no decisions.
    pub(super) fn tenants(&self) -> Result<Vec<Tenant>> {
        let mut tenants = self.selection.tenants(self.trail)?;
        tenants.retain(|tenant| !tenant.is_defaults());
        Ok(tenants)
    }

    /// Runs both steps over one chain.
    fn replay_chain(
        &self,
        tenant: &Tenant,
        loader: &PolicyLoader,
        shared: &Shared,
        sink: &mut Option<Sink>,
    ) -> Result<ReplayedChain> {
        let policy_sets = loader.load(tenant)?;
        let wants_lines = sink.is_some();
        let mut chain_replays = Vec::with_capacity(policy_sets.len());
        for (comparison, set) in policy_sets.iter().enumerate() {
            let lines = if !wants_lines || comparison >= loader.candidates.len() {
                Lines::None
            } else if self.every_line {
                Lines::All
            } else {
                Lines::Notable
            };
            chain_replays.push(ChainReplay::new(tenant, set, lines));
        }

        let query = scan_query(self.trail, tenant, self.selection, &policy_sets)?;
        let scan = ChainScan { tenant, policy_sets: &policy_sets, query, wants_lines };
        // These stay apart from the second step's sums, whose rows must come in the chain's order.
        let mut sums: Vec<_> = policy_sets.iter().map(|_| Sums::default()).collect();
        self.evaluate_chain(scan, shared, |comparison, batch, evaluated| {
            sums[comparison].merge(evaluated.sums);
            for PendingRow { index, pending } in &evaluated.pending {
                if let Some(line) = chain_replays[comparison].settle(&batch.row(*index), pending)?
                    && let Some(sink) = sink
                {
                    sink(comparison, line)?;
                }
            }
            Ok(())
        })?;

        for (sums, chain_replay) in sums.iter_mut().zip(chain_replays) {
            sums.merge(chain_replay.sums);
        }
        Ok(ReplayedChain { policy_sets, sums })
    }

    /// Runs the first step, on every core. Decisions that need no state go into the builders. `on_pending` gets the
    /// other rows in the chain's order, with the index of their comparison.
    pub(super) fn scan_chain(
        &self,
        scan: ChainScan,
        builders: &mut [ReportBuilder],
        mut on_pending: impl FnMut(usize, &Batch, &[PendingRow]) -> Result<()>,
    ) -> Result<()> {
        for (builder, set) in builders.iter_mut().zip(scan.policy_sets) {
            builder.add_policies(set);
        }
        self.evaluate_chain(scan, &Shared::of(builders), |comparison, batch, evaluated| {
            builders[comparison].sums.merge(evaluated.sums);
            on_pending(comparison, batch, &evaluated.pending)
        })
    }

    /// Evaluates batches on every core. `take` gets them in the chain's order, with the index of their comparison.
    fn evaluate_chain(
        &self,
        mut scan: ChainScan,
        shared: &Shared,
        mut take: impl FnMut(usize, &Batch, Evaluated) -> Result<()>,
    ) -> Result<()> {
        self.check_lookback(&scan)?;
        if scan.wants_lines {
            scan.query.columns.extend(LINE_COLUMNS);
        }
        let earlier_changes: Vec<_> = scan.policy_sets.iter().map(|_| EarlierChanges::default()).collect();
        let evaluators = self.evaluators(&scan, &shared.coverages, &earlier_changes);
        let sum_tallies = |tallies: &[AlikeEvents]| {
            let sums = evaluators.iter().map(|evaluator| evaluator.sum_tallies(tallies));
            let evaluated: Option<Vec<_>> =
                sums.map(|sums| Some(Evaluated { sums: sums?, pending: Vec::new() })).collect();
            evaluated.map(Ok)
        };
        let can_use_tallies = evaluators.iter().all(BatchEvaluator::can_use_tallies);
        let map_tallies = can_use_tallies.then_some(&sum_tallies as &MapTallies<_>);
        let evaluate = |batch: &Batch, has_inputs| match evaluate_batch(&evaluators, batch, has_inputs) {
            Ok(evaluated) => Some(Ok(evaluated)),
            Err(Interruption::Failed(error)) => Some(Err(error)),
            Err(Interruption::NeedsInputs) => None,
        };
        let with_inputs = |batch: &Batch| evaluate(batch, true).expect("a batch with inputs needs no more");
        let columns = deferred_columns(self.trail, self.selection, scan.policy_sets);
        let deferral = Deferral {
            map_tallies,
            columns: &columns,
            map_without: &|batch| evaluate(batch, false),
            sharers: &shared.scans,
        };
        self.trail.scan_deferring(scan.tenant, &scan.query, deferral, with_inputs, |batch, evaluated| {
            for (comparison, evaluated) in evaluated?.into_iter().enumerate() {
                earlier_changes[comparison].add(&evaluated.sums.groups);
                take(comparison, batch, evaluated)?;
            }
            self.progress.advance(batch.len() as u64)?;
            Ok(!shared.has_failed.load(Relaxed))
        })?;
        Ok(())
    }

    /// One evaluator for each comparison.
    fn evaluators<'a>(
        &'a self,
        scan: &ChainScan<'a>,
        coverages: &'a [Arc<FieldCoverage>],
        earlier_changes: &'a [EarlierChanges],
    ) -> Vec<BatchEvaluator<'a>> {
        let evaluator = |comparison: usize| BatchEvaluator {
            trail: self.trail,
            has_inputs: true,
            tenant: scan.tenant,
            selection: self.selection,
            set: &scan.policy_sets[comparison],
            field_coverage: &coverages[comparison],
            earlier_changes: &earlier_changes[comparison],
            every_line: self.every_line,
            wants_lines: scan.wants_lines,
        };
        (0..scan.policy_sets.len()).map(evaluator).collect()
    }

    /// Refuses a bundle that lacks earlier actions which a limit would count, since the totals would be too low.
    fn check_lookback(&self, scan: &ChainScan) -> Result<()> {
        let tenant = scan.tenant;
        let lacks_actions = self.trail.whole_after.get(tenant).is_some_and(|start| scan.query.since < *start);
        if !lacks_actions {
            return Ok(());
        }
        let lookback = match all_trackers(scan.policy_sets).map(|tracker| tracker.window).max() {
            Some(_) if scan.policy_sets.iter().any(PolicySet::reads_origins) => {
                let days = (self.selection.since.unwrap_or_default().0 - scan.query.since.0.max(0)) / DAY + 2;
                format!("{days}d")
            }
            Some(window) => window.to_string(),
            None => "7d".to_owned(),
        };
        Err(Error::input(format!(
            "the candidate counts earlier actions of {tenant} than this bundle holds; make it again with --lookback {lookback}"
        )))
    }
}

fn evaluate_batch(
    evaluators: &[BatchEvaluator],
    batch: &Batch,
    has_inputs: bool,
) -> Result<Vec<Evaluated>, Interruption> {
    evaluators.iter().map(|evaluator| BatchEvaluator { has_inputs, ..*evaluator }.evaluate(batch)).collect()
}
