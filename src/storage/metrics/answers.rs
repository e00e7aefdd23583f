//! Counts the chainer's answers to proposals, once the transaction that holds them has committed.

use super::registry::{METRICS, labels, seconds_between};
use crate::domain::{
    Tenant,
    decision::Outcome,
    message::{Answer, Intent, Status, Submission},
    time::Time,
};
use crate::storage::{lock, now};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

/// Any caller can name a new tenant, so the tenants past this many share one label.
const TENANTS_MAX: usize = 1000;
const OTHER_TENANTS_LABEL: &str = "_others";

/// The tenants that have a label of their own.
static LABELLED_TENANTS: Mutex<BTreeSet<Tenant>> = Mutex::new(BTreeSet::new());

/// What is kept of a proposal until its answer is known.
pub struct Asked {
    tenant: Tenant,
    /// When the proposal was evaluated. It is `None` unless the proposal is live, since only then is a caller waiting
    /// for a decision.
    evaluated_at: Option<Time>,
}

impl Asked {
    /// Returns `None` if the submission is not a proposal.
    pub fn of(submission: &Submission) -> Option<Self> {
        let evaluated_at = match submission.intent {
            Intent::Decide => Some(submission.draft.recorded_at),
            Intent::Ingest | Intent::Refuse => None,
            _ => return None,
        };
        Some(Self { tenant: submission.draft.tenant.clone(), evaluated_at })
    }
}

/// Answers that are counted together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AnswerGroup {
    tenant: Tenant,
    status: Status,
    /// Set only for a new decision. The answer to a retry repeats a decision that was counted before.
    outcome: Option<Outcome>,
}

/// The answers of one transaction. They reach the metrics only when `committed` is called.
#[derive(Default)]
pub struct Answered {
    counts: BTreeMap<AnswerGroup, u64>,
    /// When each live proposal that got a new decision was evaluated.
    evaluation_times: Vec<Time>,
}

impl Answered {
    pub fn add(&mut self, asked: Option<Asked>, answer: &Answer) {
        let Some(Asked { tenant, evaluated_at }) = asked else { return };
        let mut outcome = None;
        if answer.status == Status::Decided
            && let Some(decision) = &answer.decision
        {
            outcome = Some(decision.outcome);
            if let Some(time) = evaluated_at {
                self.evaluation_times.push(time);
            }
        }
        let group = AnswerGroup { tenant, status: answer.status, outcome };
        *self.counts.entry(group).or_default() += 1;
    }

    pub fn committed(self) {
        let committed_at = now();
        for (group, count) in &self.counts {
            count_answers(group, *count);
        }
        let decision_seconds = &METRICS.decision_seconds;
        for evaluated_at in self.evaluation_times {
            decision_seconds.observe(seconds_between(evaluated_at, committed_at));
        }
    }
}

fn count_answers(group: &AnswerGroup, count: u64) {
    let tenant = tenant_label(&group.tenant);
    METRICS.answers.get_or_create(&labels([("status", &group.status)])).inc_by(count);

    // Adding 0 creates the tenant's series, so that its first reject shows as an increase.
    let rejects = if group.status == Status::Refused { count } else { 0 };
    METRICS.rejects.get_or_create(&labels([("tenant", &tenant)])).inc_by(rejects);

    if let Some(outcome) = group.outcome {
        METRICS.decisions.get_or_create(&labels([("tenant", &tenant), ("outcome", &outcome)])).inc_by(count);
    }
}

pub(super) fn tenant_label(tenant: &Tenant) -> &str {
    let mut labelled = lock(&LABELLED_TENANTS);
    if labelled.len() < TENANTS_MAX {
        labelled.insert(tenant.clone());
    }
    if labelled.contains(tenant) { tenant.as_str() } else { OTHER_TENANTS_LABEL }
}
