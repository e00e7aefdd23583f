//! One candidate over one chain: `Rules::evaluate` runs on every core, `Lane::settle` in the chain's order.

use super::{
    Replay,
    judge::{Judgement, Line},
    report::Builder,
    survey::Survey,
};
use crate::domain::{
    Result, Tenant,
    decision::{self, Count, Finding, MemoryTally, Outcome},
    event::{Column, Kind, Row, Seq},
    policy::{Policy, tracker::Tracker},
    time::Time,
};
use crate::encoding::batch::{Batch, BatchRow};
use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

pub(super) struct Rules {
    /// The candidate alone, or each version that was recorded in the range.
    pub policies: Vec<Arc<Policy>>,
    /// The trackers of all of them, so that a version that comes into force finds its counts ready.
    pub trackers: Vec<Arc<Tracker>>,
    pub is_recorded: bool,
}

/// What is left of a batch for the ordered pass.
#[derive(Default)]
pub(super) struct Evaluated {
    pending: Vec<Pending>,
    /// Decisions that no rule touches and that stay as they were, by outcome.
    quiet: [u64; 4],
    times: Option<(Time, Time)>,
    unsupported: BTreeSet<String>,
}

struct Pending {
    row: usize,
    role: Role,
    finding: Finding,
    selected: bool,
}

enum Role {
    /// A decision to make again under this policy; `None` if no version of ours made it.
    Decide(Option<usize>),
    /// It counts as it really happened.
    Count,
    Context,
}

impl Rules {
    pub fn candidate(policy: Arc<Policy>) -> Self {
        Self { trackers: policy.trackers.clone(), policies: vec![policy], is_recorded: false }
    }

    pub fn recorded(policies: Vec<Arc<Policy>>) -> Self {
        let mut seen = HashSet::new();
        let trackers = policies
            .iter()
            .flat_map(|policy| &policy.trackers)
            .filter(|tracker| seen.insert(tracker.id))
            .cloned()
            .collect();
        Self { policies, trackers, is_recorded: true }
    }

    pub fn evaluate(&self, batch: &Batch, replay: &Replay, survey: &Survey) -> Evaluated {
        let (selection, mut out) = (replay.selection, Evaluated::default());
        let is_narrow = selection.is_narrow();
        let mut kinds = batch.memo(Column::Kind, |kind| Kind::named(kind.unwrap_or_default()));
        let mut outcomes = batch.memo(Column::Outcome, |outcome| Outcome::named(outcome?));
        let mut versions =
            batch.memo(Column::PolicyHash, |hash| self.policies.iter().position(|policy| Some(&*policy.hash) == hash));
        let mut trackers = batch.memo(Column::Action, |action| {
            (0..)
                .zip(&self.trackers)
                .filter(|(_, tracker)| tracker.scope.takes(action.unwrap_or_default()))
                .collect::<Vec<_>>()
        });
        let plan = |policy: &Policy, action: Option<&str>| {
            let mut plan = policy.plan(action.unwrap_or_default());
            // A recorded version's own trackers are among the lane's, which are counted instead.
            plan.trackers.retain(|_| !self.is_recorded);
            let is_idle = plan.rules.is_empty() && plan.trackers.is_empty();
            (survey.unseen(policy, &plan, action), plan, is_idle)
        };
        let mut plans: Vec<_> = self.policies.iter().map(|_| None).collect();
        for (index, row) in batch.rows().enumerate() {
            let (kind, at) = (*kinds.get(&row), row.at());
            let in_range = selection.in_range(at);
            let selected = in_range && (!is_narrow || selection.takes(&row));
            let mut shares = || {
                trackers
                    .get(&row)
                    .iter()
                    .filter_map(|(tracker, own)| Some(Count { tracker: *tracker, share: own.share(&row, false)? }))
                    .collect::<Vec<_>>()
            };
            let (role, finding) = match kind {
                _ if selection.until.is_some_and(|until| at >= until) => continue,
                Some(Kind::Decided | Kind::Escalation)
                    if selected || (in_range && !self.is_recorded && !self.trackers.is_empty()) =>
                {
                    let own = *versions.get(&row);
                    let version = if self.is_recorded { own } else { Some(0) };
                    let mut finding = Finding::default();
                    if let Some(version) = version.filter(|_| kind == Some(Kind::Decided)) {
                        let policy = &*self.policies[version];
                        let (unseen, plan, is_idle) = plans[version]
                            .get_or_insert_with(|| batch.memo(Column::Action, move |action| plan(policy, action)))
                            .get(&row);
                        if !is_idle && (selected || !plan.trackers.is_empty()) {
                            finding = decision::evaluate_planned(policy, plan, &row, own.is_none());
                            survey.look(unseen, &row);
                        }
                    }
                    if self.is_recorded && kind == Some(Kind::Decided) && !self.trackers.is_empty() {
                        finding.counts = shares();
                    }
                    if selected {
                        out.times = Some((out.times.map_or(at, |(first, _)| first), at));
                    }
                    let default = version.map(|version| self.policies[version].default_outcome());
                    let is_quiet = finding.hits.is_empty()
                        && finding.counts.is_empty()
                        && kind == Some(Kind::Decided)
                        && !replay.every_line;
                    match default.filter(|default| {
                        is_quiet && *default <= Outcome::Warn && *outcomes.get(&row) == Some(*default)
                    }) {
                        Some(outcome) if selected => {
                            out.quiet[outcome as usize] += 1;
                            continue;
                        }
                        _ if !selected && finding.counts.is_empty() => continue,
                        _ => (Role::Decide(version), finding),
                    }
                }
                Some(Kind::Decided | Kind::Released) => (
                    Role::Count,
                    Finding {
                        counts: if self.trackers.is_empty() { Vec::new() } else { shares() },
                        ..Finding::default()
                    },
                ),
                None => {
                    out.unsupported.extend(
                        row.text(Column::Kind)
                            .filter(|kind| selected && !out.unsupported.contains(*kind))
                            .map(str::to_owned),
                    );
                    continue;
                }
                Some(_) => (Role::Context, Finding::default()),
            };
            if matches!(role, Role::Decide(_)) || !finding.counts.is_empty() || (selected && replay.every_line) {
                out.pending.push(Pending { row: index, role, finding, selected });
            }
        }
        out
    }
}

pub(super) struct Lane<'a> {
    tenant: &'a Tenant,
    rules: &'a Rules,
    report: &'a mut Builder,
    tally: MemoryTally,
    /// Recorded holds that the candidate does not hold. They have counted, or never will, so their releases must not.
    settled_otherwise: HashSet<Seq>,
}

impl<'a> Lane<'a> {
    pub fn new(tenant: &'a Tenant, rules: &'a Rules, report: &'a mut Builder) -> Self {
        report.begin(rules);
        Self { tenant, rules, report, tally: MemoryTally::default(), settled_otherwise: HashSet::new() }
    }

    pub fn settle(
        &mut self,
        batch: &Batch,
        evaluated: Evaluated,
        every_line: bool,
        mut sink: Option<&mut dyn FnMut(Line) -> Result<()>>,
    ) -> Result<()> {
        self.report.add_quiet(evaluated.quiet, evaluated.times, evaluated.unsupported);
        for Pending { row, role, finding, selected } in evaluated.pending {
            let row = batch.row(row);
            let judgement = match role {
                Role::Decide(version) => {
                    let policy = version.map(|version| &*self.rules.policies[version]);
                    Some(Judgement::of(&row, policy, &finding, self.rules.is_recorded, &mut self.tally)?)
                }
                Role::Count | Role::Context => None,
            };
            if !finding.counts.is_empty() {
                self.count(
                    &row,
                    &finding.counts,
                    judgement.as_ref().and_then(Judgement::outcome).filter(|_| !self.rules.is_recorded),
                )?;
            }
            if let Some(judgement) = judgement.as_ref().filter(|_| selected) {
                self.report.add(self.tenant, &row, judgement);
            }
            if let Some(sink) = sink
                .as_mut()
                .filter(|_| selected && (every_line || judgement.as_ref().is_some_and(Judgement::is_notable)))
            {
                sink(Line::new(self.tenant, &row, judgement.as_ref()))?;
            }
        }
        Ok(())
    }

    /// Counts an action once: by the candidate's outcome and whether that is enforced, or else as recorded.
    fn count(&mut self, row: &BatchRow, counts: &[Count], verdict: Option<(Outcome, bool)>) -> Result<()> {
        let recorded = row.outcome().map(|outcome| (outcome, row.enforced()));
        let held = Some((Outcome::RequireApproval, true));
        if row.kind() == Some(Kind::Released) {
            let decision = row.detail().get("seq").and_then(|seq| seq.integer()).unwrap_or(0);
            let goes_ahead = !self.settled_otherwise.remove(&decision);
            return decision::count(&self.rules.trackers, counts, row.at(), None, goes_ahead, &mut self.tally);
        }
        if recorded == held && verdict.is_some() && verdict != held && !row.flag("history") {
            self.settled_otherwise.insert(row.seq());
        }
        let Some((outcome, enforced)) = verdict.or(recorded) else { return Ok(()) };
        decision::count(
            &self.rules.trackers,
            counts,
            row.at(),
            Some(outcome),
            outcome.goes_ahead(enforced),
            &mut self.tally,
        )
    }
}
