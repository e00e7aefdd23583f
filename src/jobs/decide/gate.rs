//! The gate for callers in this process: a proposal in, a recorded answer out.

use crate::domain::{
    Error, Result, Tenant,
    digest::RequestKey,
    event::Event,
    message::{Answer, Status, Submission},
    policy::Policy,
    proposal::{ParseOptions, Proposal},
    submission,
};
use crate::jobs::{PolicyCache, Stores, policies::Policies};
use crate::storage::{archive::Archive, log::EventLog, now, trail::Trail};
use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

/// How often a request is sent again because the policy changed under it.
const TRIES_MAX: usize = 4;

/// Decides proposals, and records each decision before it answers.
///
/// A gate is cheap to clone, and may be shared between threads. See the [crate's example](crate).
#[derive(Clone)]
pub struct Gate {
    log: Arc<dyn EventLog>,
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

    /// A trail in which only `tenant` is sure to be whole.
    pub(crate) fn trail_of(&self, tenant: &Tenant) -> Result<Trail> {
        Trail::of_log(&*self.log, &self.archive, Some(tenant))
    }

    /// The policy that the tenant's next proposal is likely to be decided under.
    pub fn policy(&self, tenant: &Tenant) -> Result<Arc<Policy>> {
        self.compiled.of_shared(self.log.active_policy(tenant)?)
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

    #[doc(hidden)]
    pub fn request_key(&self) -> Result<RequestKey> {
        self.log.request_key()
    }

    /// Gives each submission's answer, once its event is durable.
    #[doc(hidden)]
    pub fn submit(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        self.log.submit(batch)
    }

    #[doc(hidden)]
    pub fn submit_one(&self, submission: Submission) -> Result<Answer> {
        Ok(self.submit(vec![submission])?.remove(0))
    }

    /// Evaluates proposals, lets `adjust` finish each submission, and submits them. Those that are told to retry are
    /// evaluated anew.
    #[doc(hidden)]
    pub fn submit_fresh(&self, items: &[Proposal], adjust: impl Fn(Submission) -> Submission) -> Result<Vec<Answer>> {
        let evaluate = |chosen: &mut dyn Iterator<Item = &Proposal>| {
            Ok::<_, Error>(self.evaluate(chosen)?.into_iter().map(&adjust).collect())
        };
        let mut answers = self.submit(evaluate(&mut items.iter())?)?;
        for _ in 1..TRIES_MAX {
            let again: Vec<_> = (0..items.len()).filter(|index| answers[*index].status == Status::Retry).collect();
            if again.is_empty() {
                break;
            }
            self.log.refresh_policies()?;
            let batch = evaluate(&mut again.iter().map(|index| &items[*index]))?;
            again.into_iter().zip(self.submit(batch)?).for_each(|(index, answer)| answers[index] = answer);
        }
        Ok(answers)
    }

    fn evaluate<'a>(&self, proposals: impl Iterator<Item = &'a Proposal>) -> Result<Vec<Submission>> {
        self.prepare()?;
        let key = self.request_key()?;
        let mut policies = BTreeMap::new();
        let mut submissions = Vec::new();
        for proposal in proposals {
            let policy = match policies.entry(proposal.0.tenant.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.policy(&proposal.0.tenant)?),
            };
            let submission = submission::prepare(policy, proposal.clone(), &key, now());
            submissions.push(Submission { known_tenant_only: self.refuses_unknown_tenants, ..submission });
        }
        Ok(submissions)
    }

    /// One try at `decide_all` that waits for no backfill. The caller sends again those that are told to retry.
    pub(super) fn decide_without_waiting(&self, proposals: &[Proposal]) -> Result<Vec<Answer>> {
        self.log.submit_without_waiting(self.evaluate(proposals.iter())?)
    }

    /// Decides live proposals in order.
    #[doc(hidden)]
    pub fn decide_all(&self, proposals: &[Proposal]) -> Result<Vec<Answer>> {
        self.submit_fresh(proposals, |submission| submission)
    }

    /// Reads a live request. One that is invalid is recorded as refused, if its tenant can be told.
    #[doc(hidden)]
    pub fn admit(&self, bytes: &[u8], parse_options: &ParseOptions) -> Result<Proposal> {
        Proposal::parse(bytes, parse_options).inspect_err(|cause| {
            let refusal = submission::refusal(bytes, parse_options.tenant.as_ref(), cause, now());
            if !refusal.draft.tenant.is_defaults() {
                let refusal = Submission { known_tenant_only: self.refuses_unknown_tenants, ..refusal };
                drop(
                    self.submit_one(refusal)
                        .inspect_err(|error| tracing::warn!("the refusal is not recorded: {error}")),
                );
            }
        })
    }

    /// Decides one proposal. The answer has a decision and its event, also for a retry.
    #[doc(hidden)]
    pub fn decide(&self, proposal: Proposal) -> Result<Answer> {
        let answer = self.decide_all(std::slice::from_ref(&proposal))?.remove(0);
        self.completed(&proposal.0, answer)
    }

    /// Turns a refusal into an error, and fetches the event of a retry.
    #[doc(hidden)]
    pub fn completed(&self, draft: &Event, mut answer: Answer) -> Result<Answer> {
        match (&answer.decision, &answer.event, &answer.error) {
            (_, _, Some(why)) if answer.status == Status::Refused => return Err(Error::input(why)),
            (Some(first), None, _) => {
                answer.event = Some(self.trail_of(&draft.tenant)?.event(&draft.tenant, first.seq)?)
            }
            _ => {}
        }
        answer.accepted()
    }
}
