//! Replay: recorded decisions under another policy, and what would change. It only reads.

mod assessment;
mod baseline;
mod chain_replay;
mod field_coverage;
mod judge;
mod preview;
mod report;
pub mod shards;
mod sums;

pub use crate::compat::types::jobs_replay::*;
pub(crate) use assessment::Assessment;
pub use judge::{Change, Line};
pub(crate) use preview::PolicyChange;
pub use report::{ApprovalLoad, Example, Group, Report, RuleCount};

use super::{
    PolicyCache, Progress, policies,
    query::{audit, selection::Selection},
};
use crate::domain::{
    Result, Tenant,
    event::{Column, Row},
    policy::{
        Policy,
        columns::{self, scope_columns},
        tracker::Tracker,
    },
};
use crate::encoding::batch::Batch;
use crate::storage::trail::{Flow, Query, Trail};
use chain_replay::{ChainReplay, Evaluated, Pass, Rules};
use report::Builder;
use std::{collections::BTreeSet, sync::Arc};

#[derive(Clone)]
pub enum Candidate {
    /// Each decision under the version that it was recorded with.
    Recorded,
    /// Each tenant under the policy that is in force for it now.
    Current,
    Policy(Arc<Policy>),
}

/// What is "before" in a comparison.
#[derive(Clone)]
pub(crate) enum Against {
    Record,
    Policy(Arc<Policy>),
    /// Each tenant's policy in force.
    Current,
    /// The record, and in a second comparison the policy in force.
    RecordAndCurrent,
}

/// What candidates are compared with.
pub(crate) struct Baseline<'a> {
    pub against: Against,
    /// Gives a tenant's policy in force, where the replayed trail is not the one that knows it.
    pub in_force: Option<&'a InForce<'a>>,
}

pub(crate) type InForce<'a> = dyn Fn(&Tenant) -> Result<Arc<Policy>> + 'a;

impl Baseline<'_> {
    pub(crate) const RECORD: Self = Self { against: Against::Record, in_force: None };
}

/// One assessment for each of the first `candidates` builders. Any further ones compare the same with the policy in force.
fn assessments(builders: Vec<Builder>, candidates: usize) -> Vec<Assessment> {
    let mut all: Vec<_> = builders.into_iter().map(Builder::assess).collect();
    let mut against_current = all.split_off(candidates).into_iter();
    let join = |first: Assessment| match against_current.next() {
        Some(second) => first.and_against_current(second),
        None => first,
    };
    all.into_iter().map(join).collect()
}

/// Hears of each line, with the index of its candidate.
pub type Sink<'a> = &'a mut dyn FnMut(usize, Line) -> Result<()>;

pub struct Replay<'a> {
    pub trail: &'a Trail,
    pub selection: &'a Selection,
    /// Give the sink every event of the selection, not only the changed and not replayed decisions.
    pub every_line: bool,
    pub progress: &'a dyn Progress,
}

/// What judging a decision reads, whatever the policy.
const JUDGED: [Column; 14] = {
    use Column::*;
    [Kind, At, Action, Agent, Outcome, Enforced, Rule, Route, Category, Quorum, Approvers, PolicyHash, Detail, Withheld]
};

/// What a line shows besides.
const SHOWN: [Column; 6] = [Column::Id, Column::RequestId, Column::Session, Column::Target, Column::Actor, Column::Ref];

impl Replay<'_> {
    /// Replays every candidate in one pass over the trail.
    pub fn run(&self, candidates: &[Candidate], sink: Option<Sink>) -> Result<Vec<Report>> {
        let assessed = self.assess(candidates, &Baseline::RECORD, sink)?;
        Ok(assessed.into_iter().map(|assessment| assessment.report).collect())
    }

    /// `run`, against a baseline. The sink hears only of each candidate's first comparison.
    pub(crate) fn assess(
        &self,
        candidates: &[Candidate],
        baseline: &Baseline,
        mut sink: Option<Sink>,
    ) -> Result<Vec<Assessment>> {
        let compiled = PolicyCache::default();
        let comparisons = if matches!(baseline.against, Against::RecordAndCurrent) { 2 } else { 1 };
        let mut reports: Vec<_> = (0..comparisons).flat_map(|_| candidates).map(Builder::new).collect();
        let wants_lines = sink.is_some();
        let tenants = self.tenants()?;
        // With no history at all, the rules that a candidate weakens can still be named.
        if tenants.is_empty() && !matches!(baseline.against, Against::Record | Against::RecordAndCurrent) {
            let rules = self.all_rules(candidates, baseline, &Tenant::defaults(), &compiled)?;
            reports.iter_mut().zip(&rules).for_each(|(report, rules)| report.begin(rules));
        }
        for tenant in &tenants {
            let rules = self.all_rules(candidates, baseline, tenant, &compiled)?;
            let mut chain_replays: Vec<_> =
                rules.iter().map(|rules| ChainReplay::new(tenant, rules, self.every_line)).collect();
            self.pass(tenant, &rules, self.query(&rules), wants_lines, &mut reports, |candidate, batch, pending| {
                for (row, pending) in pending {
                    let is_heard = wants_lines && candidate < candidates.len();
                    let line = chain_replays[candidate].settle(&batch.row(*row), pending, is_heard)?;
                    line.zip(sink.as_mut()).map_or(Ok(()), |(line, sink)| sink(candidate, line))?;
                }
                Ok(())
            })?;
            reports
                .iter_mut()
                .zip(chain_replays)
                .for_each(|(report, chain_replay)| report.sums.merge(chain_replay.sums));
        }
        Ok(assessments(reports, candidates.len()))
    }

    /// The rules of each comparison: every candidate's first, then every candidate's second.
    fn all_rules(
        &self,
        candidates: &[Candidate],
        baseline: &Baseline,
        tenant: &Tenant,
        compiled: &PolicyCache,
    ) -> Result<Vec<Rules>> {
        let in_force = || match baseline.in_force {
            Some(in_force) => in_force(tenant),
            None => policies::current(self.trail, tenant, compiled),
        };
        let baselines = match &baseline.against {
            Against::Record => vec![None],
            Against::Policy(policy) => vec![Some(policy.clone())],
            Against::Current => vec![Some(in_force()?)],
            Against::RecordAndCurrent => vec![None, Some(in_force()?)],
        };
        let mut all = Vec::new();
        for against in &baselines {
            for candidate in candidates {
                let policy = match candidate {
                    Candidate::Policy(policy) => policy.clone(),
                    Candidate::Current => in_force()?,
                    Candidate::Recorded => {
                        all.push(self.recorded_rules(tenant, compiled)?);
                        continue;
                    }
                };
                all.push(match against {
                    Some(against) => Rules::compared(policy, against.clone()),
                    None => Rules::candidate(policy),
                });
            }
        }
        Ok(all)
    }

    fn tenants(&self) -> Result<Vec<Tenant>> {
        Ok(self.selection.tenants(self.trail)?.into_iter().filter(|tenant| !tenant.is_defaults()).collect())
    }

    /// Evaluates a stretch of a chain on every core. What needs no order goes into the reports; `rest` gets the
    /// remainder in the chain's order, with the index of its candidate.
    fn pass(
        &self,
        tenant: &Tenant,
        rules: &[Rules],
        mut query: Query,
        wants_lines: bool,
        reports: &mut [Builder],
        mut rest: impl FnMut(usize, &Batch, &[(usize, chain_replay::Pending)]) -> Result<()>,
    ) -> Flow {
        if self.trail.whole_after.get(tenant).is_some_and(|start| query.since < *start) {
            let window = rules
                .iter()
                .flat_map(Rules::and_baseline)
                .flat_map(|rules| &rules.trackers)
                .map(|tracker| tracker.window)
                .max();
            return Err(crate::domain::Error::input(format!(
                "the candidate counts earlier actions of {tenant} than this bundle holds; make it again with --lookback {}",
                window.map_or("7d".to_owned(), |window| window.to_string())
            )));
        }
        query.columns.extend(SHOWN.iter().filter(|_| wants_lines));
        reports.iter_mut().zip(rules).for_each(|(report, rules)| report.begin(rules));
        let field_coverages: Vec<_> = reports.iter().map(|report| report.field_coverage.clone()).collect();
        let evaluate = |batch: &Batch| {
            let each = |(rules, field_coverage): (&Rules, &Arc<_>)| {
                rules.evaluate(batch, &Pass { replay: self, tenant, field_coverage, wants_lines })
            };
            rules.iter().zip(&field_coverages).map(each).collect::<Result<Vec<_>>>()
        };
        self.trail.scan(tenant, &query, evaluate, |batch, evaluated| {
            for (candidate, Evaluated { sums, pending }) in evaluated?.into_iter().enumerate() {
                reports[candidate].sums.merge(sums);
                rest(candidate, batch, &pending)?;
            }
            self.progress.advance(batch.len() as u64).map(|()| true)
        })
    }

    /// Every version that is recorded in the range.
    fn recorded_rules(&self, tenant: &Tenant, compiled: &PolicyCache) -> Result<Rules> {
        let query = Query { columns: vec![Column::PolicyHash], ..self.selection.query(&[]) };
        let distinct = |batch: &Batch| {
            let mut found = BTreeSet::new();
            let mut note = batch.memo(Column::PolicyHash, |hash| found.extend(hash.map(str::to_owned)));
            batch.rows().for_each(|row| *note.get(&row));
            found
        };
        let mut hashes = BTreeSet::new();
        self.trail.scan(tenant, &query, distinct, |_, found| {
            hashes.extend(found);
            Ok(true)
        })?;
        let policies = hashes.iter().map(|hash| compiled.of(&self.trail.policy(hash)?));
        Ok(Rules::recorded(policies.collect::<Result<_>>()?))
    }

    fn query(&self, all: &[Rules]) -> Query {
        let all: Vec<_> = all.iter().flat_map(Rules::and_baseline).collect();
        let mut query = self.selection.query(&JUDGED);
        for policy in all.iter().flat_map(|rules| &rules.policies) {
            query.columns.extend(
                policy
                    .rules
                    .iter()
                    .flat_map(|rule| scope_columns(&rule.scope))
                    .chain(columns::columns_of(&policy.trackers)),
            );
            query
                .columns
                .extend([Column::Args, Column::Target].into_iter().filter(|_| !policy.risk.keywords.is_empty()));
        }
        query.columns.extend(all.iter().any(|rules| rules.is_recorded).then_some(Column::Engine));
        query.columns.sort();
        query.columns.dedup();
        let trackers = || all.iter().flat_map(|rules| &rules.trackers);
        // Filters choose what is reported, never what is counted. Only counts kept by session can do without the rest.
        let by_session = |tracker: &Arc<Tracker>| {
            tracker.is_mark
                || (tracker.per.iter().any(|field| field.column == Some(Column::Session)) && !self.session_is_number())
        };
        query.probe.take_if(|_| !trackers().all(by_session));
        Query { since: query.since.minus(trackers().map(|tracker| tracker.window.0).max().unwrap_or(0)), ..query }
    }

    /// `per` reads such a name as a number, which other spellings share.
    fn session_is_number(&self) -> bool {
        self.selection
            .session
            .as_deref()
            .is_some_and(|session| crate::domain::decimal::Decimal::parse(session.trim()).is_some())
    }
}

/// Replays one session and gives every line of it. `None` if there is no such session.
pub fn session(trail: &Trail, selection: &Selection, candidate: Candidate) -> Result<Option<(Report, Vec<Line>)>> {
    let mut lines = Vec::new();
    let mut keep = |_, line| {
        lines.push(line);
        Ok(())
    };
    let report =
        Replay { trail, selection, every_line: true, progress: &() }.run(&[candidate], Some(&mut keep))?.remove(0);
    check_lines(trail, &lines)?;
    Ok((!lines.is_empty() || !report.unsupported_kinds.is_empty()).then_some((report, lines)))
}

/// A session's timeline shows each event as evidence, so each must pass its hashes. Fetching them checks that.
pub(crate) fn check_lines(trail: &Trail, lines: &[Line]) -> Result<()> {
    audit::fetch(trail, lines.iter().map(|line| (line.tenant.clone(), line.seq))).map(drop)
}

fn owned(row: &impl Row, column: Column) -> Option<String> {
    row.text(column).map(str::to_owned)
}
