//! One candidate over one chain: `Rules::evaluate` runs on every core, `ChainReplay::settle` in the chain's order.

use super::{
    Replay,
    baseline::{Rebased, reported},
    field_coverage::FieldCoverage,
    judge::{Judgement, Line},
    sums::Sums,
};
use crate::domain::{
    Result, Tenant,
    decision::{self, Count, Finding, MemoryCounterStore, Outcome},
    event::{Column, Kind, Row, Seq},
    policy::{Policy, tracker::Tracker},
    time::Time,
    view::Details,
};
use crate::encoding::batch::Batch;
use serde::{Deserialize, Serialize};
use std::{collections::HashSet, sync::Arc};

pub(super) struct Rules {
    /// The candidate alone, or each version that was recorded in the range.
    pub policies: Vec<Arc<Policy>>,
    /// The trackers of all of them, so that a version that comes into force finds its counts ready.
    pub trackers: Vec<Arc<Tracker>>,
    pub is_recorded: bool,
    /// The policy that a candidate is compared with, if not the record.
    pub against: Option<Arc<Policy>>,
    /// Decides under `against`. It is left out where that policy made every recorded decision.
    pub baseline: Option<Box<Rules>>,
}

/// One candidate's part in a pass over one chain.
pub(super) struct Pass<'a> {
    pub replay: &'a Replay<'a>,
    pub tenant: &'a Tenant,
    pub field_coverage: &'a FieldCoverage,
    /// Someone wants a line for each decision that changes.
    pub wants_lines: bool,
}

/// A batch, with all that needs no order summed up already.
#[derive(Default)]
pub(super) struct Evaluated {
    pub sums: Sums,
    /// What is left for the ordered pass, each with its row.
    pub pending: Vec<(usize, Pending)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pending {
    role: Role,
    finding: Finding,
    selected: bool,
    /// The same row's work under the baseline.
    baseline: Option<Box<Pending>>,
}

impl Pending {
    fn is_stateless(&self) -> bool {
        self.finding.counts.is_empty()
            && self.finding.hits.iter().all(|hit| hit.session.is_none() && hit.probe.is_none())
    }
}

#[derive(Serialize, Deserialize)]
enum Role {
    /// A decision to make again under this policy; `None` if no version of ours made it.
    Decide(Option<usize>),
    /// It counts as it really happened.
    Count,
    Context,
}

impl Rules {
    pub fn candidate(policy: Arc<Policy>) -> Self {
        Self {
            trackers: policy.trackers.clone(),
            policies: vec![policy],
            is_recorded: false,
            against: None,
            baseline: None,
        }
    }

    pub fn compared(policy: Arc<Policy>, against: Arc<Policy>) -> Self {
        let baseline = Some(Box::new(Self::candidate(against.clone())));
        Self { against: Some(against), baseline, ..Self::candidate(policy) }
    }

    /// These rules, and their baseline's.
    pub fn and_baseline(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.baseline.as_deref())
    }

    pub fn recorded(policies: Vec<Arc<Policy>>) -> Self {
        let mut seen = HashSet::new();
        let trackers = policies
            .iter()
            .flat_map(|policy| &policy.trackers)
            .filter(|tracker| seen.insert(tracker.id))
            .cloned()
            .collect();
        Self { policies, trackers, is_recorded: true, against: None, baseline: None }
    }

    pub fn evaluate(&self, batch: &Batch, pass: &Pass) -> Result<Evaluated> {
        match &self.baseline {
            Some(baseline) => self.evaluate_against(baseline, batch, pass),
            None => self.evaluate_alone(batch, pass),
        }
    }

    /// Evaluates every row under both policies, and judges at once the decisions that need no state under either.
    fn evaluate_against(&self, baseline: &Rules, batch: &Batch, pass: &Pass) -> Result<Evaluated> {
        let every_row = Replay { every_line: true, ..*pass.replay };
        let own = self.evaluate_alone(batch, &Pass { replay: &every_row, ..*pass })?;
        let other = baseline
            .evaluate_alone(batch, &Pass { replay: &every_row, field_coverage: &FieldCoverage::default(), ..*pass })?;
        let mut rows: Vec<Option<Pending>> = std::iter::repeat_with(|| None).take(batch.len()).collect();
        for (index, pending) in own.pending {
            rows[index] = Some(pending);
        }
        for (index, other) in other.pending {
            let idle = || Pending { role: Role::Context, finding: Finding::default(), selected: false, baseline: None };
            rows[index].get_or_insert_with(idle).baseline = Some(Box::new(other));
        }
        let mut out = Evaluated { sums: own.sums, pending: Vec::new() };
        let mut stateless = ChainReplay::new(pass.tenant, self, false);
        for (index, pending) in rows.into_iter().enumerate() {
            let Some(pending) = pending else { continue };
            let needs_order =
                !pending.is_stateless() || pending.baseline.as_ref().is_some_and(|other| !other.is_stateless());
            if needs_order || pass.wants_lines || pass.replay.every_line {
                out.pending.push((index, pending));
            } else {
                stateless.settle(&batch.row(index), &pending, false)?;
            }
        }
        out.sums.merge(stateless.sums);
        Ok(out)
    }

    fn evaluate_alone(
        &self,
        batch: &Batch,
        &Pass { replay, tenant, field_coverage, wants_lines }: &Pass,
    ) -> Result<Evaluated> {
        let (selection, mut out, mut stateless) =
            (replay.selection, Evaluated::default(), MemoryCounterStore::default());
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
            (field_coverage.unseen(policy, &plan, action), plan, is_idle)
        };
        let mut plans: Vec<_> = self.policies.iter().map(|_| None).collect();
        let summed = self.sum_untouched(batch, replay, &mut out.sums, |version, action| {
            let is_counted =
                self.is_recorded && self.trackers.iter().any(|tracker| tracker.scope.takes(action.unwrap_or_default()));
            !is_counted && plan(version, action).2
        });
        for (index, row) in batch.rows().enumerate().filter(|(index, _)| summed.get(*index) != Some(&true)) {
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
                            field_coverage.look(unseen, &row);
                        }
                    }
                    if self.is_recorded && kind == Some(Kind::Decided) && !self.trackers.is_empty() {
                        finding.counts = shares();
                    }
                    if selected {
                        out.sums.times =
                            Some(out.sums.times.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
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
                            out.sums.outcomes[outcome as usize][outcome as usize] += 1;
                            continue;
                        }
                        _ if !selected && finding.counts.is_empty() => continue,
                        _ if replay.every_line
                            || !finding.counts.is_empty()
                            || finding.hits.iter().any(|hit| hit.session.is_some() || hit.probe.is_some()) => {}
                        _ => {
                            let judgement = self.judge(&row, version, &finding, &mut stateless)?;
                            if !(wants_lines && judgement.is_notable()) {
                                out.sums.add(tenant, &row, &judgement);
                                continue;
                            }
                        }
                    }
                    (Role::Decide(version), finding)
                }
                Some(Kind::Decided | Kind::Released) => (
                    Role::Count,
                    Finding {
                        counts: if self.trackers.is_empty() { Vec::new() } else { shares() },
                        ..Finding::default()
                    },
                ),
                None => {
                    out.sums.unsupported.extend(
                        row.text(Column::Kind)
                            .filter(|kind| selected && !out.sums.unsupported.contains(*kind))
                            .map(str::to_owned),
                    );
                    continue;
                }
                Some(_) => (Role::Context, Finding::default()),
            };
            if matches!(role, Role::Decide(_)) || !finding.counts.is_empty() || (selected && replay.every_line) {
                out.pending.push((index, Pending { role, finding, selected, baseline: None }));
            }
        }
        Ok(out)
    }

    /// Most decisions are of actions that no rule names, and stay as they were. This counts them column by column, and
    /// says which rows they are.
    fn sum_untouched(
        &self,
        batch: &Batch,
        replay: &Replay,
        sums: &mut Sums,
        is_idle: impl Fn(&Policy, Option<&str>) -> bool,
    ) -> Vec<bool> {
        let ([policy], Some(times)) = (&self.policies[..], batch.times()) else { return Vec::new() };
        let outcome = policy.default_outcome();
        if replay.every_line || replay.selection.is_narrow() || outcome > Outcome::Warn {
            return Vec::new();
        }
        let mut flags: Vec<_> = times.iter().map(|at| replay.selection.in_range(Time(*at))).collect();
        batch.sift(&mut flags, Column::Kind, |kind| kind == Some(Kind::Decided.name()));
        batch.sift(&mut flags, Column::Outcome, |recorded| recorded == Some(outcome.name()));
        if self.is_recorded {
            batch.sift(&mut flags, Column::PolicyHash, |hash| hash == Some(&policy.hash));
        }
        batch.sift(&mut flags, Column::Action, |action| is_idle(policy, action));
        let (mut count, mut first, mut last) = (0, i64::MAX, i64::MIN);
        for (flag, at) in flags.iter().zip(times) {
            count += u64::from(*flag);
            (first, last) =
                (first.min(if *flag { *at } else { i64::MAX }), last.max(if *flag { *at } else { i64::MIN }));
        }
        sums.outcomes[outcome as usize][outcome as usize] += count;
        sums.times = (count > 0).then_some((Time(first), Time(last)));
        flags
    }

    fn judge(
        &self,
        row: &impl Row,
        version: Option<usize>,
        finding: &Finding,
        counters: &mut MemoryCounterStore,
    ) -> Result<Judgement<'_>> {
        Judgement::of(row, version.map(|version| &*self.policies[version]), finding, self.is_recorded, counters)
    }
}

pub(super) struct ChainReplay<'a> {
    tenant: &'a Tenant,
    rules: &'a Rules,
    every_line: bool,
    pub sums: Sums,
    counters: MemoryCounterStore,
    /// Recorded holds that the candidate does not hold. They have counted, or never will, so their releases must not.
    settled_otherwise: HashSet<Seq>,
    baseline: Option<Box<ChainReplay<'a>>>,
}

impl<'a> ChainReplay<'a> {
    pub fn new(tenant: &'a Tenant, rules: &'a Rules, every_line: bool) -> Self {
        let (sums, counters, settled_otherwise) = Default::default();
        let baseline = rules.baseline.as_deref().map(|rules| Box::new(Self::new(tenant, rules, false)));
        Self { tenant, rules, every_line, sums, counters, settled_otherwise, baseline }
    }

    /// Takes the chain's next pending row, and gives its line if one is wanted and it has one.
    pub fn settle(&mut self, row: &impl Row, pending: &Pending, wants_lines: bool) -> Result<Option<Line>> {
        let baseline = match self.baseline.as_mut().zip(pending.baseline.as_deref()) {
            Some((chain_replay, pending)) => chain_replay.decide(row, row, pending)?,
            None => None,
        };
        let before = Rebased { row, baseline: baseline.as_ref() };
        let judgement = self.decide(row, &before, pending)?.map(|own| reported(own, baseline.as_ref()));
        if !pending.selected {
            return Ok(None);
        }
        if let Some(judgement) = &judgement {
            self.sums.add(self.tenant, &before, judgement);
        }
        let has_line = self.every_line || judgement.as_ref().is_some_and(Judgement::is_notable);
        Ok((wants_lines && has_line).then(|| Line::new(self.tenant, &before, judgement.as_ref())))
    }

    /// Judges a decision against `before`, and counts the row by the result.
    fn decide(&mut self, row: &impl Row, before: &impl Row, pending: &Pending) -> Result<Option<Judgement<'a>>> {
        let judgement = match pending.role {
            Role::Decide(version) => Some(self.rules.judge(before, version, &pending.finding, &mut self.counters)?),
            Role::Count | Role::Context => None,
        };
        if !pending.finding.counts.is_empty() {
            let verdict = if self.rules.is_recorded { None } else { judgement.as_ref().and_then(Judgement::outcome) };
            self.count(row, &pending.finding.counts, verdict)?;
        }
        Ok(judgement)
    }

    /// Counts an action once: by the candidate's outcome and whether that is enforced, or else as recorded.
    fn count(&mut self, row: &impl Row, counts: &[Count], verdict: Option<(Outcome, bool)>) -> Result<()> {
        let recorded = row.outcome().map(|outcome| (outcome, row.enforced()));
        let held = Some((Outcome::RequireApproval, true));
        if row.kind() == Some(Kind::Released) {
            let decision = row.about_seq().unwrap_or(0);
            let goes_ahead = !self.settled_otherwise.remove(&decision);
            return decision::count(&self.rules.trackers, counts, row.at(), None, goes_ahead, &mut self.counters);
        }
        if recorded == held && verdict.is_some() && verdict != held && !row.is_history() {
            self.settled_otherwise.insert(row.seq());
        }
        let Some((outcome, enforced)) = verdict.or(recorded) else { return Ok(()) };
        decision::count(
            &self.rules.trackers,
            counts,
            row.at(),
            Some(outcome),
            outcome.goes_ahead(enforced),
            &mut self.counters,
        )
    }
}
