//! The gate for callers in this process: it evaluates a proposal, submits it, and gives the recorded answer.
//!
//! The outcome itself is given by the chainer, in `pipeline/chainer/decide.rs`.

use crate::domain::{
    Error, Result, Tenant,
    digest::RequestKey,
    event::{Event, Kind, Row},
    message::{Answer, Status, Submission},
    policy::Policy,
    proposal::{ParseOptions, Proposal},
    submission,
};
use crate::jobs::{PolicyCache, Stores, policies::Policies};
use crate::storage::{archive::Archive, log::EventLog, now, trail::Trail};
use std::{
    collections::{BTreeMap, btree_map::Entry},
    convert::identity,
    slice,
    sync::Arc,
};

/// How often a request is sent in all, while the chainer tells it to retry, as it does when the policy has changed.
const TRIES_MAX: usize = 4;

/// Decides proposals, and records each decision before it answers.
///
/// A gate is cheap to clone, and may be shared between threads. See the [crate's example](crate).
#[derive(Clone)]
pub struct Gate {
    pub(super) log: Arc<dyn EventLog>,
    archive: Archive,
    compiled: Arc<PolicyCache>,
    pub(super) refuses_unknown_tenants: bool,
}

impl Gate {
    #[doc(hidden)]
    pub fn new(stores: &Stores) -> Self {
        Self {
            log: stores.event_log.clone(),
            archive: stores.archive.clone(),
            compiled: stores.compiled.clone(),
            refuses_unknown_tenants: stores.settings.refuse_unknown_tenants,
        }
    }

    /// Everything that is recorded up to now.
    pub fn trail(&self) -> Result<Trail> {
        Trail::of_log(&*self.log, &self.archive, None)
    }

    /// A trail in which other tenants than `tenant` may lack their newest events. It is quicker to open.
    pub(crate) fn trail_of(&self, tenant: &Tenant) -> Result<Trail> {
        Trail::of_log(&*self.log, &self.archive, Some(tenant))
    }

    /// The policy in force for a tenant, as far as this process knows. A change that another process has just made may
    /// not show yet, though it governs the next decision.
    pub fn policy(&self, tenant: &Tenant) -> Result<Arc<Policy>> {
        let document = self.log.active_policy(tenant)?;
        self.compiled.of_shared(document)
    }

    /// As `policy`, joined with the baseline if there is one.
    pub(crate) fn joined_policy(&self, tenant: &Tenant) -> Result<Arc<Policy>> {
        let policy = self.policy_deferring_regexes(tenant)?;
        policy.compile_regexes()?;
        Ok(policy)
    }

    /// As `joined_policy`, but each regex is compiled when it is first needed.
    pub(super) fn policy_deferring_regexes(&self, tenant: &Tenant) -> Result<Arc<Policy>> {
        let compile = |document| self.compiled.shared_deferring_regexes(document);
        let own = compile(self.log.active_policy(tenant)?)?;
        let baseline = self.log.active_baseline()?.map(compile).transpose()?;
        Ok(self.compiled.under(own, baseline.as_ref()))
    }

    /// Changes the policies that this gate decides by.
    pub(crate) fn policies(&self) -> Policies {
        Policies::on(self.log.clone(), self.refuses_unknown_tenants)
    }

    /// Opens the log for writing, which the first write does too.
    #[doc(hidden)]
    pub fn prepare(&self) -> Result<()> {
        self.log.prepare()
    }

    /// The key that seals the request hashes of masked proposals.
    #[doc(hidden)]
    pub fn request_key(&self) -> Result<RequestKey> {
        self.log.request_key()
    }

    /// Gives each submission's answer, once its event is durable.
    #[doc(hidden)]
    pub fn submit(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.log.submit(batch)
    }

    /// As `submit`, for one submission.
    #[doc(hidden)]
    pub fn submit_one(&self, submission: Submission) -> Result<Answer> {
        let mut answers = self.submit(vec![submission])?;
        Ok(answers.remove(0))
    }

    /// Decides one proposal. The answer has a decision and its event, also for a retry.
    #[doc(hidden)]
    pub fn decide(&self, proposal: Proposal) -> Result<Answer> {
        let answer = self.decide_all(slice::from_ref(&proposal))?.remove(0);
        self.completed(&proposal.0, answer)
    }

    /// Decides live proposals in order.
    #[doc(hidden)]
    pub fn decide_all(&self, proposals: &[Proposal]) -> Result<Vec<Answer>> {
        self.submit_fresh(proposals, identity)
    }

    /// As `submit`, but it waits for no backfill. The caller sends again those that are told to retry.
    pub(super) fn submit_without_waiting(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.log.submit_without_waiting(batch)
    }

    /// Evaluates proposals, lets `adjust` finish each submission, and submits them. Those that are told to retry are
    /// evaluated again, under the newest policy.
    #[doc(hidden)]
    pub fn submit_fresh(&self, items: &[Proposal], adjust: impl Fn(Submission) -> Submission) -> Result<Vec<Answer>> {
        let batch = self.evaluate(items.iter(), &adjust)?;
        let mut answers = self.submit(batch)?;
        for _ in 1..TRIES_MAX {
            let to_retry: Vec<_> = (0..items.len()).filter(|index| answers[*index].status == Status::Retry).collect();
            if to_retry.is_empty() {
                break;
            }
            self.log.refresh_policies()?;
            let proposals = to_retry.iter().map(|index| &items[*index]);
            let batch = self.evaluate(proposals, &adjust)?;
            let new_answers = self.submit(batch)?;
            for (index, answer) in to_retry.into_iter().zip(new_answers) {
                answers[index] = answer;
            }
        }
        Ok(answers)
    }

    /// Does the evaluator's work: it tests the rules that need no state, and masks the inputs.
    pub(super) fn evaluate<'a>(
        &self,
        proposals: impl Iterator<Item = &'a Proposal>,
        adjust: impl Fn(Submission) -> Submission,
    ) -> Result<Vec<Submission>> {
        self.prepare()?;
        let key = self.request_key()?;
        let mut policies = BTreeMap::new();
        let mut submissions = Vec::new();
        for proposal in proposals {
            let tenant = &proposal.0.tenant;
            let policy = match policies.entry(tenant.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.policy_deferring_regexes(tenant)?),
            };
            submissions.push(self.evaluate_under(policy, proposal, &key)?);
        }
        Ok(submissions.into_iter().map(adjust).collect())
    }

    /// Evaluates one proposal. It does not touch the log.
    pub(super) fn evaluate_under(&self, policy: &Policy, proposal: &Proposal, key: &RequestKey) -> Result<Submission> {
        let mut submission = submission::prepare(policy, proposal.clone(), key, now());
        // The chainer may be in another process, which would not learn that a regex failed here.
        policy.check_regexes()?;
        submission.known_tenant_only = self.refuses_unknown_tenants;
        Ok(submission)
    }

    /// Parses a live request. An invalid one is recorded as refused, if it is known whose it is.
    #[doc(hidden)]
    pub fn admit(&self, bytes: &[u8], parse_options: &ParseOptions) -> Result<Proposal> {
        Proposal::parse(bytes, parse_options)
            .inspect_err(|cause| self.record_refusal(bytes, parse_options.tenant.as_ref(), cause))
    }

    /// As `admit`, for a proposal or any other message.
    pub(crate) fn admit_message(&self, bytes: &[u8], parse_options: &ParseOptions) -> Result<Proposal> {
        Proposal::parse_message(bytes, parse_options)
            .inspect_err(|cause| self.record_refusal(bytes, parse_options.tenant.as_ref(), cause))
    }

    /// A failure to record is only logged, since the caller must hear why its request is invalid.
    pub(crate) fn record_refusal(&self, bytes: &[u8], bound_tenant: Option<&Tenant>, cause: &Error) {
        let mut refusal = submission::refusal(bytes, bound_tenant, cause, now());
        let has_no_tenant = refusal.draft.tenant.is_defaults();
        if has_no_tenant {
            return;
        }
        refusal.known_tenant_only = self.refuses_unknown_tenants;
        if let Err(error) = self.submit_one(refusal) {
            tracing::warn!("the refusal is not recorded: {error}");
        }
    }

    /// Turns a refusal into an error, and fetches the event of a retry.
    #[doc(hidden)]
    pub fn completed(&self, draft: &Event, mut answer: Answer) -> Result<Answer> {
        // A release that is refused is a valid request, which the state of its hold forbids.
        if answer.status == Status::Refused
            && Row::kind(draft) != Some(Kind::Released)
            && let Some(why) = &answer.error
        {
            return Err(Error::input(why));
        }
        // The chainer remembers the place of a retry's first event, but not the whole event.
        let seq = match (&answer.decision, &answer.event) {
            (Some(decision), None) => Some(decision.seq),
            (None, Some(place)) if answer.status == Status::Duplicate => Some(place.seq),
            _ => None,
        };
        if let Some(seq) = seq {
            let trail = self.trail_of(&draft.tenant)?;
            answer.event = Some(trail.event(&draft.tenant, seq)?);
        }
        answer.accepted()
    }
}
