//! What all steps share: appending an event to a chain, and bringing a policy into force.
//!
//! A step answers one submission. `decide.rs` and `holds.rs` build the longer steps from the methods here.

use super::fold::fold;
use crate::domain::{
    Error, Result, Tenant,
    decision::{
        self, ENGINE, Finding, MemoryCounterStore,
        origins::{self, Digester, Questions},
    },
    digest::{Digest, Key, RequestKey},
    event::{Event, Kind},
    message::{Answer, Status},
    policy::{Policy, baseline},
    submission,
    view::Note,
};
use crate::encoding::chain;
use crate::storage::log::StateStore;
use std::sync::Arc;

/// All that is needed to answer one submission.
pub(super) struct Step<'a> {
    pub key: &'a RequestKey,
    pub state_store: &'a mut dyn StateStore,
    /// The policy that governs this submission. The chain may not have activated it yet.
    pub policy: Arc<Policy>,
    /// What the chain's past adds to the limits that are new in `policy`.
    pub backfilled: &'a MemoryCounterStore,
    /// Whether the writer wants the whole event back with the answer.
    pub wants_event: bool,
}

/// A finding whose rules may still ask where some addresses came from.
pub(super) struct OpenFinding {
    finding: Finding,
    /// The addresses are sealed, and not yet tied to the session.
    questions: Option<Questions>,
}

/// Why a step ends before it has appended its event.
pub(super) enum EarlyExit {
    /// The submission has its answer, and the transaction goes on.
    Answered(Box<Answer>),
    /// The state store failed, and the transaction must be abandoned.
    Failed(Error),
}

pub(super) type StepResult<T> = Result<T, EarlyExit>;

impl EarlyExit {
    pub fn declined(status: Status, why: impl ToString) -> Self {
        Self::Answered(Box::new(Answer::declined(status, why)))
    }

    pub fn refused(why: impl ToString) -> Self {
        Self::declined(Status::Refused, why)
    }
}

/// A bare `?` abandons the transaction. An error that should only refuse the submission must go through `refused`.
impl From<Error> for EarlyExit {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The answer of a step, whether it came early or at the end.
pub(super) fn final_answer(result: StepResult<Answer>) -> Result<Answer> {
    match result {
        Ok(answer) => Ok(answer),
        Err(EarlyExit::Answered(answer)) => Ok(*answer),
        Err(EarlyExit::Failed(error)) => Err(error),
    }
}

/// Whose policy an activation brings into force.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PolicyOwner {
    /// The policy is the chain's own.
    Tenant,
    /// The chain inherits the default policy.
    Default,
}

impl Step<'_> {
    /// Appends a draft that needs no decision.
    pub fn record(&mut self, draft: Event) -> Result<Answer> {
        self.activate_default_if_changed(&draft)?;
        self.link_and_append(draft)
    }

    /// Appends a draft that may carry inputs. Its writer masked them under the policy that it knew, which may be older.
    pub fn record_masked(&mut self, mut draft: Event) -> Result<Answer> {
        if self.policy.record.withholds() {
            submission::withhold(&self.policy, &mut draft, self.key);
        }
        origins::bind_sent_addresses(&mut draft, || Digester::keyed(*self.key));
        self.record(draft)
    }

    /// Brings this step's policy into force for the draft's tenant, and appends the draft as the record of that.
    pub fn activate(&mut self, mut draft: Event, owner: PolicyOwner) -> Result<Answer> {
        let policy = &self.policy;
        for part in policy.each_part() {
            self.state_store.put_document(&part.hash, &part.document)?;
        }
        let tenant_store = self.state_store.tenant_store(&draft.tenant)?;
        let tracker_ids: Vec<_> = policy.trackers.iter().map(|tracker| tracker.id).collect();
        tenant_store.retrack(&tracker_ids, self.backfilled)?;
        let previous = tenant_store.head().policy.as_deref().map(baseline::split_name);
        if let Some((previous_hash, _)) = previous {
            draft.note(Note::PreviousPolicy(previous_hash));
        }
        // An export of this chain alone must be enough to replay it, so the chain gets each baseline's document once.
        if let Some(baseline) = policy.baseline()
            && previous.and_then(|(_, baseline_hash)| baseline_hash) != Some(&baseline.hash)
        {
            draft.note(Note::BaselineDocument(&baseline.document));
        }
        if owner == PolicyOwner::Default {
            draft.note(Note::Inherited);
        }
        draft.note(Note::PolicyDocument(&policy.document));
        policy.name_in(&mut draft);
        draft.engine = Some(ENGINE);
        self.link_and_append(draft)
    }

    /// Makes this step's policy the default. On Kafka every partition does so, but only the one that holds the chain
    /// `_default` appends the event.
    pub fn set_default(&mut self, mut draft: Event) -> Result<Answer> {
        self.state_store.put_document(&self.policy.hash, &self.policy.document)?;
        self.state_store.set_default_policy(&self.policy.hash)?;
        draft.tenant = Tenant::defaults();
        if !self.state_store.owns(&draft.tenant) {
            return Ok(Answer::recorded(None));
        }
        self.activate(draft, PolicyOwner::Tenant)
    }

    /// Activates the default policy just before the event `next`, if the tenant follows the default and it has changed.
    /// A change of the baseline enters every tenant's chain in the same way.
    pub fn activate_default_if_changed(&mut self, next: &Event) -> Result<()> {
        let head = self.state_store.tenant_store(&next.tenant)?.head();
        if head.policy.as_ref() == Some(&self.policy.hash) {
            return Ok(());
        }
        let owner = if head.own_policy { PolicyOwner::Tenant } else { PolicyOwner::Default };
        let mut activation = Event::draft(next.tenant.clone(), Kind::PolicyActivated.name(), next.recorded_at);
        activation.at = next.at;
        self.activate(activation, owner)?;
        Ok(())
    }

    /// Sets the time at which a live draft counts. It is the writer's time, but never before the chain's clock, so that
    /// neither an agent's own clock nor a writer's clock that steps back can move a limit's window.
    pub fn set_time(&mut self, draft: &mut Event) -> Result<()> {
        let chain_clock = self.state_store.tenant_store(&draft.tenant)?.head().clock;
        draft.at = draft.recorded_at.max(chain_clock);
        Ok(())
    }

    /// Whether the draft presents the request whose hash was `recorded`.
    pub fn is_same_request(&self, recorded: &Digest, draft: &Event) -> bool {
        let presented = draft.request_hash.as_deref().and_then(|hash| hash.parse().ok());
        presented.is_some_and(|presented| self.key.same_request(recorded, &presented))
    }

    /// The finding under the policy in force.
    ///
    /// The writer's finding is used if it was made under this policy. Otherwise the draft is evaluated again, and ends
    /// up with the masks of both versions.
    pub fn current_finding(&self, draft: &mut Event, writers_finding: Option<Finding>) -> StepResult<OpenFinding> {
        let is_current = self.policy.is_named_in(&*draft) && draft.engine == Some(ENGINE);
        let sent_questions = draft.take_origin_questions();
        if let Some(finding) = writers_finding
            && is_current
            && finding.fits(&self.policy)
        {
            let questions = match sent_questions.and_then(|json| serde_json::from_str(&json).ok()) {
                Some(sealed) => Some(sealed),
                None => self.sealed_questions(&finding, draft),
            };
            return Ok(OpenFinding { finding, questions });
        }
        let finding = decision::evaluate(&self.policy, draft);
        // Sending it again helps only if the writer has inputs. Imported history may never have had any.
        let had_inputs = draft.payload_hash.is_some() || draft.context_hash.is_some();
        if finding.is_partial() && draft.withheld.is_some() && had_inputs {
            let why =
                "the policy changed, and the new one reads a value that the old one withheld; send the request again";
            return Err(EarlyExit::declined(Status::Retry, why));
        }
        let questions = self.sealed_questions(&finding, draft);
        submission::withhold(&self.policy, draft, self.key);
        // The release of a hold is counted by the engine that it names.
        draft.engine = Some(ENGINE);
        Ok(OpenFinding { finding, questions })
    }

    fn sealed_questions(&self, finding: &Finding, draft: &Event) -> Option<Questions> {
        let candidate = false;
        let questions = Questions::of(&self.policy, finding, draft, candidate)?;
        let digester = Digester::keyed(*self.key);
        Some(questions.map(|address| digester.seal(&address)))
    }

    /// Completes a finding with the origins of the draft's session. The policy must have been activated.
    pub fn with_origins(
        &mut self,
        OpenFinding { mut finding, questions }: OpenFinding,
        draft: &Event,
    ) -> Result<Finding> {
        if let Some((questions, session)) = questions.zip(draft.session.as_ref()) {
            let digester = Digester::keyed(*self.key);
            let origins = self.state_store.tenant_store(&draft.tenant)?.origins(Key::of(session))?;
            questions.map(|sealed| digester.bind(sealed, draft)).answer(&mut finding, origins, &digester, draft.at);
        }
        Ok(finding)
    }

    /// Gives an event its `seq`, `id` and `hash`, and folds it into the tenant's state. The caller must then append it.
    pub fn link(&mut self, event: &mut Event) -> Result<()> {
        let tenant_store = self.state_store.tenant_store(&event.tenant)?;
        chain::link(event, tenant_store.head().tip);
        decision::observe_recorded(&self.policy.trackers, event, || Digester::keyed(*self.key), tenant_store)?;
        fold(tenant_store, event)
    }

    /// Counts a released action against the limits at the time of its release, and links the release.
    pub fn count_and_link_release(&mut self, release: &mut Event, finding: &Finding) -> Result<()> {
        let counters = self.state_store.tenant_store(&release.tenant)?;
        // The attempt was counted by its outcome when it was held. What is new is only that it goes ahead.
        let outcome = None;
        let goes_ahead = true;
        decision::count(&self.policy.trackers, &finding.counts, release.at, outcome, goes_ahead, counters)?;
        self.link(release)
    }

    /// Appends a linked event, and gives the answer that says so.
    pub fn append(&mut self, event: Event) -> Result<Answer> {
        let copy = self.copy_for_answer(&event);
        self.state_store.append(event)?;
        Ok(Answer::recorded(copy))
    }

    /// A copy of the event, if the writer wants one.
    pub fn copy_for_answer(&self, event: &Event) -> Option<Event> {
        if self.wants_event { Some(event.clone()) } else { None }
    }

    pub fn link_and_append(&mut self, mut event: Event) -> Result<Answer> {
        self.link(&mut event)?;
        self.append(event)
    }
}
