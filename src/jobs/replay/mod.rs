//! Replay: recorded decisions under another policy, and what would change. It only reads.

mod judge;
mod lane;
mod report;
pub mod shards;
mod sums;
mod survey;

pub use judge::{Change, Line};
pub use report::{ApprovalLoad, Example, Group, Report, RuleCount};

use super::{Progress, policies, selection::Selection};
use crate::domain::{
    Result, Tenant,
    event::{Column, Row},
    policy::{Policy, condition::Scope, tracker::Tracker},
};
use crate::encoding::batch::Batch;
use crate::storage::trail::{Flow, Query, Trail};
use lane::{Evaluated, Lane, Pass, Rules};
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

fn scope_columns(scope: &Scope) -> impl Iterator<Item = Column> {
    scope.fields.iter().flat_map(|field| field.column.map_or(vec![Column::Args, Column::Target], |column| vec![column]))
}

/// The columns that counting events into these trackers reads.
pub fn columns_of(trackers: &[Arc<Tracker>]) -> Vec<Column> {
    let own = trackers.iter().flat_map(|tracker| scope_columns(&tracker.scope));
    own.chain([Column::Kind, Column::At, Column::Action, Column::Outcome, Column::Enforced, Column::Withheld]).collect()
}

impl Replay<'_> {
    /// Replays every candidate in one pass over the trail.
    pub fn run(&self, candidates: &[Candidate], mut sink: Option<Sink>) -> Result<Vec<Report>> {
        let (compiled, mut reports) =
            (policies::Compiled::default(), candidates.iter().map(Builder::new).collect::<Vec<_>>());
        let wants_lines = sink.is_some();
        for tenant in &self.tenants()? {
            let rules = candidates
                .iter()
                .map(|candidate| self.rules(candidate, tenant, &compiled))
                .collect::<Result<Vec<_>>>()?;
            let mut lanes: Vec<_> = rules.iter().map(|rules| Lane::new(tenant, rules, self.every_line)).collect();
            self.pass(tenant, &rules, self.query(&rules), wants_lines, &mut reports, |candidate, batch, pending| {
                for (row, pending) in pending {
                    let line = lanes[candidate].settle(&batch.row(*row), pending, wants_lines)?;
                    line.zip(sink.as_mut()).map_or(Ok(()), |(line, sink)| sink(candidate, line))?;
                }
                Ok(())
            })?;
            reports.iter_mut().zip(lanes).for_each(|(report, lane)| report.sums.merge(lane.sums));
        }
        Ok(reports.into_iter().map(Builder::finish).collect())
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
        mut rest: impl FnMut(usize, &Batch, &[(usize, lane::Pending)]) -> Result<()>,
    ) -> Flow {
        if self.trail.whole_after.get(tenant).is_some_and(|start| query.since < *start) {
            let window = rules.iter().flat_map(|rules| &rules.trackers).map(|tracker| tracker.window).max();
            return Err(crate::domain::Error::input(format!(
                "the candidate counts earlier actions of {tenant} than this bundle holds; make it again with --lookback {}",
                window.map_or("7d".to_owned(), |window| window.to_string())
            )));
        }
        query.columns.extend(SHOWN.iter().filter(|_| wants_lines));
        reports.iter_mut().zip(rules).for_each(|(report, rules)| report.begin(rules));
        let surveys: Vec<_> = reports.iter().map(|report| report.survey.clone()).collect();
        let evaluate = |batch: &Batch| {
            let each = |(rules, survey): (&Rules, &Arc<_>)| {
                rules.evaluate(batch, &Pass { replay: self, tenant, survey, wants_lines })
            };
            rules.iter().zip(&surveys).map(each).collect::<Result<Vec<_>>>()
        };
        self.trail.scan(tenant, &query, evaluate, |batch, evaluated| {
            for (candidate, Evaluated { sums, pending }) in evaluated?.into_iter().enumerate() {
                reports[candidate].sums.merge(sums);
                rest(candidate, batch, &pending)?;
            }
            self.progress.advance(batch.len() as u64).map(|()| true)
        })
    }

    fn rules(&self, candidate: &Candidate, tenant: &Tenant, compiled: &policies::Compiled) -> Result<Rules> {
        Ok(match candidate {
            Candidate::Policy(policy) => Rules::candidate(policy.clone()),
            Candidate::Current => Rules::candidate(policies::current(self.trail, tenant, compiled)?),
            Candidate::Recorded => {
                let (mut hashes, query) = (BTreeSet::new(), self.selection.query(&[]));
                let distinct = |batch: &Batch| {
                    let mut found = BTreeSet::new();
                    let mut note = batch.memo(Column::PolicyHash, |hash| found.extend(hash.map(str::to_owned)));
                    batch.rows().for_each(|row| *note.get(&row));
                    found
                };
                self.trail.scan(
                    tenant,
                    &Query { columns: vec![Column::PolicyHash], ..query },
                    distinct,
                    |_, found| {
                        hashes.extend(found);
                        Ok(true)
                    },
                )?;
                Rules::recorded(
                    hashes.iter().map(|hash| compiled.of(&self.trail.policy(hash)?)).collect::<Result<_>>()?,
                )
            }
        })
    }

    fn query(&self, all: &[Rules]) -> Query {
        let mut query = self.selection.query(&JUDGED);
        for policy in all.iter().flat_map(|rules| &rules.policies) {
            query.columns.extend(
                policy.rules.iter().flat_map(|rule| scope_columns(&rule.scope)).chain(columns_of(&policy.trackers)),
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
    Ok((!lines.is_empty() || !report.unsupported_kinds.is_empty()).then_some((report, lines)))
}

fn owned(row: &impl Row, column: Column) -> Option<String> {
    row.text(column).map(str::to_owned)
}
