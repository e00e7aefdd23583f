//! Takes a decision's finding from its record, where the candidate has the very rules for its action that decided it.

use crate::domain::{
    decision::{ENGINE, Finding, Hit, Truth},
    event::{Cell, Column, INPUTS, Row},
    policy::{Plan, Policy, baseline, likeness::Fingerprint},
    stop,
};
use crate::encoding::batch::{Batch, BatchRow, Memo};
use crate::jobs::PolicyCache;
use crate::storage::{lock, trail::Trail};
use std::{
    collections::BTreeMap,
    ptr,
    sync::{Arc, Mutex},
};

/// The columns that say what a decision's rules found.
pub(super) const COLUMNS: [Column; 4] = [Column::Engine, Column::Matched, Column::Signals, Column::Undetermined];
/// The recorded versions are forgotten once there are this many.
const VERSIONS_MAX: usize = 64;

/// One candidate, and the recorded versions that it has been compared with. All cores share it.
pub(super) struct Reuse {
    candidate: Version,
    /// By name. A version that cannot be loaded is `None`, and its decisions are evaluated.
    recorded: Mutex<BTreeMap<String, Option<Arc<Version>>>>,
}

struct Version {
    policy: Arc<Policy>,
    fingerprint: Fingerprint,
}

/// For each action, the candidate's plan if the recorded version has the same one.
type SharedPlans<'a> = Memo<Option<Plan>, Box<dyn FnMut(Option<&str>) -> Option<Plan> + 'a>>;

/// Reads the findings of one batch.
pub(super) struct RecordedFindings<'a> {
    reuse: &'a Reuse,
    trail: &'a Trail,
    batch: &'a Batch,
    may_lack_inputs: bool,
    /// The version hash and the `detail` of the last row. Most rows have those of the row before.
    last_texts: (Option<&'a str>, Option<&'a str>),
    last_name: Option<String>,
    plans: Option<SharedPlans<'a>>,
}

impl Version {
    fn new(policy: Arc<Policy>) -> Self {
        Self { fingerprint: Fingerprint::of(&policy), policy }
    }
}

impl Reuse {
    pub fn new(candidate: Arc<Policy>) -> Self {
        Self { candidate: Version::new(candidate), recorded: Mutex::default() }
    }

    pub fn findings<'a>(&'a self, trail: &'a Trail, batch: &'a Batch) -> RecordedFindings<'a> {
        RecordedFindings {
            reuse: self,
            trail,
            batch,
            may_lack_inputs: INPUTS.iter().any(|(_, hash)| batch.has(*hash)),
            last_texts: (None, None),
            last_name: None,
            plans: None,
        }
    }

    /// As `RecordedFindings::get`, for one decision whose inputs are not erased.
    pub fn finding(&self, trail: &Trail, row: &impl Row) -> Option<Finding> {
        let recorded = self.version(trail, &baseline::recorded_name(row)?)?;
        let plan = self.shared_plan(&recorded, row.text(Column::Action).unwrap_or_default())?;
        self.finding_under(&plan, row)
    }

    /// `plan` is the one that the candidate shares with the version that decided the row.
    #[inline]
    fn finding_under(&self, plan: &Plan, row: &impl Row) -> Option<Finding> {
        let is_whole = matches!(row.cell(Column::Withheld), Cell::Null);
        if !is_whole || row.int(Column::Engine) != Some(ENGINE) || !row.list(Column::Undetermined).is_empty() {
            return None;
        }
        // A stop records no rules.
        if stop::was_stopped(row) {
            return None;
        }

        let matched = row.list(Column::Matched);
        let signals = row.list(Column::Signals);
        let mut finding = Finding::default();
        for &rule in &plan.rules {
            let id = self.candidate.policy.rule(rule).id.as_str();
            if matched.contains(&id) || signals.contains(&id) {
                finding.hits.push(Hit { rule, truth: Truth::TRUE, session: None, probe: None });
            }
        }
        (finding.hits.len() == matched.len() + signals.len()).then_some(finding)
    }

    fn version(&self, trail: &Trail, name: &str) -> Option<Arc<Version>> {
        let mut recorded = lock(&self.recorded);
        if recorded.len() == VERSIONS_MAX {
            recorded.clear();
        }
        let load = || {
            let policy = PolicyCache::default().named(name, |hash| trail.policy(hash)).ok()?;
            Some(Arc::new(Version::new(policy)))
        };
        recorded.entry(name.to_owned()).or_insert_with(load).clone()
    }

    fn shared_plan(&self, recorded: &Version, action: &str) -> Option<Plan> {
        let plan = self.candidate.policy.plan(action);
        let recorded_plan = recorded.policy.plan(action);
        self.candidate.fingerprint.decides_like(&plan, &recorded.fingerprint, &recorded_plan).then_some(plan)
    }
}

impl<'a> RecordedFindings<'a> {
    /// What evaluating the decision under the candidate would find, or `None` if the record does not prove that.
    #[inline]
    pub fn get(&mut self, row: &BatchRow<'a>) -> Option<Finding> {
        self.follow_version(row);
        let plan = self.plans.as_mut()?.get(row).as_ref()?;
        let lacks_inputs = self.may_lack_inputs && INPUTS.iter().any(|(input, hash)| row.lacks(*input, *hash));
        if lacks_inputs { None } else { self.reuse.finding_under(plan, row) }
    }

    /// Leaves a flag set only where `get` would give a finding with no hits. No flagged row may be a block.
    ///
    /// It works column by column, and so only for the rows that have the same version as the first flagged one.
    pub fn sift_unfired(&mut self, flags: &mut [bool]) {
        let batch = self.batch;
        let Some(first) = flags.iter().position(|flag| *flag) else { return };
        self.follow_version(&batch.row(first));
        let (policy_hash, detail) = self.last_texts;
        let plans = match &mut self.plans {
            Some(plans) if !self.may_lack_inputs => plans,
            _ => return flags.fill(false),
        };

        batch.sift_number(flags, Column::Engine, ENGINE);
        for column in [Column::Matched, Column::Signals, Column::Undetermined, Column::Withheld] {
            batch.sift_empty(flags, column);
        }
        batch.sift(flags, Column::PolicyHash, |other| other == policy_hash);
        for (flag, row) in flags.iter_mut().zip(batch.rows()) {
            *flag = *flag && plans.get(&row).is_some() && is_same(row.lasting_text(Column::Detail), detail);
        }
    }

    /// Makes `plans` those of the version that this row was recorded with.
    #[inline]
    fn follow_version(&mut self, row: &BatchRow<'a>) {
        let texts = (row.lasting_text(Column::PolicyHash), row.lasting_text(Column::Detail));
        if is_same(texts.0, self.last_texts.0) && is_same(texts.1, self.last_texts.1) {
            return;
        }
        self.last_texts = texts;
        let name = baseline::recorded_name(row);
        if name == self.last_name {
            return;
        }
        let reuse = self.reuse;
        let recorded = name.as_ref().and_then(|name| reuse.version(self.trail, name));
        self.plans = recorded.map(|recorded| -> SharedPlans<'a> {
            let shared_plan = move |action: Option<&str>| reuse.shared_plan(&recorded, action.unwrap_or_default());
            self.batch.memo(Column::Action, Box::new(shared_plan))
        });
        self.last_name = name;
    }
}

/// Equal values of one column mostly lie at one address, which spares comparing their bytes.
#[inline]
fn is_same(text: Option<&str>, other: Option<&str>) -> bool {
    text.zip(other).is_some_and(|(text, other)| ptr::eq(text, other)) || text == other
}
