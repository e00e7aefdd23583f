//! The first step of a replay: evaluates one batch of rows, and sums up every decision that needs no state.
//!
//! This is replay's hot loop. It runs on every core, on batches in any order.

use super::{
    chain_replay::{ChainReplay, Lines},
    field_coverage::{FieldCoverage, WatchedField},
    groups::EarlierChanges,
    origins,
    pending::{Pending, PendingRow, Role, uses_counters},
    policy_set::PolicySet,
    sums::{Sums, TimeRange},
};
use crate::domain::{
    Error, Result, Tenant,
    decision::{
        self, Count, ENGINE, Finding, MemoryCounterStore, Outcome,
        origins::{Digester, Questions},
    },
    event::{Column, INPUTS, Kind, LaterKind, Row},
    policy::{Plan, Policy, columns::plan_columns, engine::engine_of, tracker::Tracker},
};
use crate::encoding::batch::{Batch, BatchRow};
use crate::jobs::query::selection::Selection;
use crate::storage::trail::Trail;
use std::{iter, sync::Arc};

/// Evaluates batches of one chain for one comparison.
#[derive(Clone, Copy)]
pub(super) struct BatchEvaluator<'a> {
    pub trail: &'a Trail,
    pub tenant: &'a Tenant,
    pub selection: &'a Selection,
    pub set: &'a PolicySet,
    pub field_coverage: &'a FieldCoverage,
    pub earlier_changes: &'a EarlierChanges,
    /// Whether every selected row is left for the ordered step.
    pub every_line: bool,
    /// Whether changed and not replayed decisions are left for the ordered step, which makes their lines.
    pub wants_lines: bool,
    /// Whether the batch has the inputs that the rules read.
    pub has_inputs: bool,
}

/// Why a batch was not evaluated.
pub(super) enum Interruption {
    /// Some decision must be evaluated, or may become an example in the report.
    NeedsInputs,
    Failed(Error),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The result of the first step for one batch.
#[derive(Default)]
pub(super) struct Evaluated {
    /// The decisions that needed no state.
    pub sums: Sums,
    /// The rows that are left for the ordered step.
    pub pending: Vec<PendingRow>,
}

/// What one policy does with every action of one name.
pub(super) struct ActionPlan {
    plan: Plan,
    /// The fields that the plan reads, and that no record has had so far.
    pub unseen_fields: Vec<Arc<WatchedField>>,
    /// Whether no rule and no tracker applies, so that the action gets the default outcome.
    pub is_idle: bool,
    /// Whether evaluating the action reads one of its inputs, or may leave a row for the ordered step.
    needs_inputs: bool,
}

/// A tracker, with its index in the policy set.
struct IndexedTracker<'a> {
    index: u32,
    tracker: &'a Tracker,
}

impl<'a> BatchEvaluator<'a> {
    pub fn evaluate(&self, batch: &Batch) -> Result<Evaluated, Interruption> {
        match &self.set.reference {
            Some(reference) => self.evaluate_with_reference(reference, batch),
            None => self.evaluate_alone(batch),
        }
    }

    /// Evaluates every row under both policies, and judges at once the decisions that need no state under either.
    fn evaluate_with_reference(&self, reference: &PolicySet, batch: &Batch) -> Result<Evaluated, Interruption> {
        // Neither side may sum up a decision alone, since that would compare it with the record.
        let candidate_side = BatchEvaluator { every_line: true, ..*self };
        let under_candidate = candidate_side.evaluate_alone(batch)?;
        // The report names the candidate's unknown fields only, so the reference's coverage is thrown away.
        let unreported_coverage = FieldCoverage::default();
        let reference_side = BatchEvaluator { set: reference, field_coverage: &unreported_coverage, ..candidate_side };
        let under_reference = reference_side.evaluate_alone(batch)?;
        let rows = pair_by_row(batch.len(), under_candidate.pending, under_reference.pending);

        let mut evaluated = Evaluated { sums: under_candidate.sums, pending: Vec::new() };
        let mut stateless = ChainReplay::new(self.tenant, self.set, Lines::None);
        for (index, pending) in rows.into_iter().enumerate() {
            let Some(pending) = pending else { continue };
            if pending.needs_order() || self.wants_lines || self.every_line {
                evaluated.pending.push(PendingRow { index, pending });
            } else {
                stateless.settle(&batch.row(index), &pending)?;
            }
        }
        evaluated.sums.merge(stateless.sums);
        Ok(evaluated)
    }

    /// Evaluates every row under this set's own policies, whatever its reference is.
    fn evaluate_alone(&self, batch: &Batch) -> Result<Evaluated, Interruption> {
        let Self { selection, set, every_line, .. } = *self;
        let is_narrow = selection.is_narrow();
        let reads_origins = set.reads_origins();
        let has_trackers = set.trackers.len() > usize::from(reads_origins);
        // Within the range, limits follow the candidate's outcomes, so even unselected actions are decided again.
        let decides_unselected = has_trackers && !set.is_recorded;

        // Each memo computes its answer once for each distinct value of a column.
        let mut kinds = batch.memo(Column::Kind, |kind| Kind::named(kind.unwrap_or_default()));
        let mut outcomes = batch.memo(Column::Outcome, |outcome| Outcome::named(outcome?));
        let mut versions = batch.memo(Column::PolicyHash, |hash| self.version_with_hash(hash));
        let has_baselines = set.is_recorded && set.policies.iter().any(|policy| policy.baseline().is_some());
        let mut trackers = batch.memo(Column::Action, |action| self.trackers_of(action));
        // Each version gets its memo of plans when its first decision is met.
        let mut plans_by_version: Vec<_> = set.policies.iter().map(|_| None).collect();

        // Giving up now saves the work that would be done twice.
        if !self.has_inputs && set.reuse.is_none() && self.has_action_that_needs_inputs(batch) {
            return Err(Interruption::NeedsInputs);
        }
        let mut recorded_findings = set.reuse.as_ref().map(|reuse| reuse.findings(self.trail, batch));

        let mut evaluated = Evaluated::default();
        let mut no_counters = MemoryCounterStore::default();
        let is_summed = self.sum_idle_decisions(batch, recorded_findings.as_mut(), &mut evaluated.sums);
        for (index, row) in batch.rows().enumerate() {
            if is_summed.get(index) == Some(&true) {
                continue;
            }
            let at = row.at();
            if selection.until.is_some_and(|until| at >= until) {
                continue;
            }
            let in_range = selection.in_range(at);
            let selected = in_range && (!is_narrow || selection.takes(&row));
            let Some(kind) = *kinds.get(&row) else {
                if selected && LaterKind::of(&row).is_none() {
                    evaluated.sums.add_unsupported_kind(&row);
                } else if selected && every_line {
                    let pending = Pending::new(Role::Context, Finding::default(), selected);
                    evaluated.pending.push(PendingRow { index, pending });
                }
                continue;
            };

            let mut finding = Finding::default();
            let mut questions = None;
            let is_decided_again = kind.is_decision() && (selected || (in_range && decides_unselected));
            if !is_decided_again {
                let counts_as_recorded = matches!(kind, Kind::Decided | Kind::Released);
                if counts_as_recorded && has_trackers && !trackers.get(&row).is_empty() {
                    self.need_inputs()?;
                    finding.counts = recorded_counts(trackers.get(&row), &row);
                }
                if !finding.counts.is_empty() || (selected && every_line) {
                    let role = if counts_as_recorded { Role::Count } else { Role::Context };
                    evaluated.pending.push(PendingRow { index, pending: Pending::new(role, finding, selected) });
                }
                continue;
            }

            let recorded_version = if has_baselines {
                set.policies.iter().position(|policy| policy.is_named_in(&row))
            } else {
                *versions.get(&row)
            };
            let version = if set.is_recorded { recorded_version } else { Some(0) };
            // No rule applies to an escalation, so its finding stays empty.
            if kind == Kind::Decided {
                if let Some(version) = version {
                    let policy = &*set.policies[version];
                    let plans = plans_by_version[version]
                        .get_or_insert_with(|| batch.memo(Column::Action, move |action| self.plan(policy, action)));
                    let ActionPlan { plan, unseen_fields, is_idle, needs_inputs } = plans.get(&row);
                    let default = policy.default_outcome();
                    let keeps_default = *is_idle && default <= Outcome::Warn && *outcomes.get(&row) == Some(default);
                    if !keeps_default && (selected || !plan.trackers.is_empty()) {
                        if let Some(recorded) = recorded_findings.as_mut().and_then(|findings| findings.get(&row)) {
                            finding = recorded;
                        } else {
                            if *needs_inputs {
                                self.need_inputs()?;
                            }
                            let is_candidate = recorded_version.is_none();
                            let engine = if set.is_recorded { engine_of(&row) } else { ENGINE };
                            finding = decision::evaluate_as(engine, policy, plan, &row, is_candidate);
                            if reads_origins {
                                questions = Questions::of(policy, &finding, &row, is_candidate);
                            }
                        }
                        if !unseen_fields.is_empty() {
                            self.need_inputs()?;
                            self.field_coverage.look_for(unseen_fields, &row);
                        }
                    }
                }
                if set.is_recorded && has_trackers {
                    finding.counts = recorded_counts(trackers.get(&row), &row);
                }
            } else {
                self.need_inputs()?;
            }

            if selected {
                evaluated.sums.add_times(TimeRange { first: at, last: at });
                if let Some(outcome) = self.outcome_by_default(kind, version, &finding)
                    && *outcomes.get(&row) == Some(outcome)
                {
                    evaluated.sums.add_unchanged(outcome, 1);
                    continue;
                }
                if self.sum_if_stateless(&row, version, &finding, &mut no_counters, &mut evaluated.sums)? {
                    continue;
                }
            } else if finding.counts.is_empty() {
                continue;
            }
            let mut pending = Pending::new(Role::Decide(version), finding, selected);
            pending.origins.questions =
                questions.map(|questions| Box::new(questions.map(|address| Digester::PLAIN.seal(&address))));
            evaluated.pending.push(PendingRow { index, pending });
        }
        if reads_origins {
            evaluated.pending = origins::add_observations(batch, evaluated.pending);
        }
        Ok(evaluated)
    }

    fn need_inputs(&self) -> Result<(), Interruption> {
        if self.has_inputs { Ok(()) } else { Err(Interruption::NeedsInputs) }
    }

    fn has_action_that_needs_inputs(&self, batch: &Batch) -> bool {
        let reads_inputs =
            |action: &str| self.set.policies.iter().any(|policy| reads_inputs(policy, &policy.plan(action)));
        batch.distinct(Column::Action).any(reads_inputs)
    }

    fn version_with_hash(&self, hash: Option<&str>) -> Option<usize> {
        self.set.policies.iter().position(|policy| Some(&*policy.hash) == hash)
    }

    /// The set's trackers that may count an action of this name.
    fn trackers_of(&self, action: Option<&str>) -> Vec<IndexedTracker<'a>> {
        let action = action.unwrap_or_default();
        let mut found = Vec::new();
        for (index, tracker) in (0..).zip(&self.set.trackers) {
            if tracker.scope.takes(action) {
                found.push(IndexedTracker { index, tracker });
            }
        }
        found
    }

    pub fn plan(&self, policy: &Policy, action: Option<&str>) -> ActionPlan {
        let mut plan = policy.plan(action.unwrap_or_default());
        if self.set.is_recorded {
            // A recorded version's own trackers are among those of the set, which are counted instead.
            plan.trackers.clear();
        }
        let is_idle = plan.rules.is_empty() && plan.trackers.is_empty();
        let unseen_fields = self.field_coverage.watch(policy, &plan, action);
        let is_summed_at_once = self.set.trackers.is_empty() && !self.every_line && !self.wants_lines;
        let needs_inputs = !is_summed_at_once || reads_inputs(policy, &plan);
        ActionPlan { plan, unseen_fields, is_idle, needs_inputs }
    }

    /// The version's default outcome, if the decision gets it and needs neither a judgement nor a line. A default
    /// that holds or blocks does not qualify, because its enforcement, quorum or route may have changed.
    #[inline]
    fn outcome_by_default(&self, kind: Kind, version: Option<usize>, finding: &Finding) -> Option<Outcome> {
        let nothing_applies = finding.hits.is_empty() && finding.counts.is_empty();
        if !nothing_applies || kind != Kind::Decided || self.every_line {
            return None;
        }
        let default = self.set.policies[version?].default_outcome();
        (default <= Outcome::Warn).then_some(default)
    }

    /// Judges a selected decision and adds it to the sums. Gives false, and adds nothing, if the ordered step must see
    /// the decision: because it uses counters, or because it gets a line.
    #[inline]
    fn sum_if_stateless(
        &self,
        row: &BatchRow,
        version: Option<usize>,
        finding: &Finding,
        no_counters: &mut MemoryCounterStore,
        sums: &mut Sums,
    ) -> Result<bool, Interruption> {
        if self.every_line || uses_counters(finding) {
            return Ok(false);
        }
        let judgement = self.set.judge(row, None, version, finding, no_counters)?;
        if self.wants_lines && judgement.is_notable() {
            return Ok(false);
        }
        let groups_before = sums.groups.started();
        sums.add(self.tenant, row, &judgement);
        let starts_group = sums.groups.started() > groups_before;
        // An example shows its decision's `args`.
        if starts_group && !self.has_inputs && !self.earlier_changes.have_examples_for_last(&sums.groups) {
            return Err(Interruption::NeedsInputs);
        }
        Ok(true)
    }
}

fn reads_inputs(policy: &Policy, plan: &Plan) -> bool {
    plan_columns(policy, plan).any(|column| INPUTS.iter().any(|(input, _)| *input == column))
}

/// What the row adds to each of these trackers, as it really happened.
#[inline]
fn recorded_counts(trackers: &[IndexedTracker], row: &BatchRow) -> Vec<Count> {
    let is_candidate = false;
    let mut counts = Vec::new();
    for IndexedTracker { index, tracker } in trackers {
        if let Some(share) = tracker.share(row, is_candidate) {
            counts.push(Count { tracker: *index, share });
        }
    }
    counts
}

/// Joins the two sides' work into one entry for each row of the batch. A row that neither side needs has `None`.
fn pair_by_row(row_count: usize, candidate: Vec<PendingRow>, reference: Vec<PendingRow>) -> Vec<Option<Pending>> {
    let mut rows: Vec<Option<Pending>> = iter::repeat_with(|| None).take(row_count).collect();
    for PendingRow { index, pending } in candidate {
        rows[index] = Some(pending);
    }
    for PendingRow { index, pending } in reference {
        let paired = rows[index].get_or_insert_with(Pending::nothing);
        paired.reference = Some(Box::new(pending));
    }
    rows
}
