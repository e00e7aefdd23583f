//! What each kind of submission does to the chain.

use super::{Chainer, fold};
use crate::domain::{
    Error, Result, Tenant,
    approval::{Grant, Hold, Person},
    decision::{self, ENGINE, Finding, MemoryCounterStore, Outcome, Verdict, Without},
    digest::{Digest, Key},
    event::{Column, Event, Kind, Row},
    message::{Answer, Decision, Status},
    policy::Policy,
    submission,
    text::quote,
    view::Note,
};
use crate::encoding::chain;
use crate::storage::log::{HOLD_GRACE, IdempotencyRecord, StateStore, is_past_retry_horizon};
use std::sync::Arc;

/// An answer that ends a step early.
type Stopped<T> = std::result::Result<T, Box<Answer>>;

fn refuse<T>(why: impl ToString) -> Stopped<T> {
    Err(Box::new(Answer::declined(Status::Refused, why)))
}

macro_rules! or_answer {
    ($step:expr) => {
        match $step {
            Ok(value) => value,
            Err(answer) => return Ok(*answer),
        }
    };
}

pub(super) struct Step<'a> {
    pub chainer: &'a Chainer<'a>,
    pub state_store: &'a mut dyn StateStore,
    pub policy: Arc<Policy>,
    pub backfilled: &'a MemoryCounterStore,
    pub wants_event: bool,
}

impl Step<'_> {
    /// Links a draft and folds it into the state.
    fn link(&mut self, event: &mut Event) -> Result<()> {
        let tenant_store = self.state_store.tenant_store(&event.tenant)?;
        chain::link(event, tenant_store.head().tip);
        fold::fold(tenant_store, event)
    }

    /// Gives the event back if the caller wants it.
    fn append(&mut self, mut event: Event) -> Result<Option<Event>> {
        self.link(&mut event)?;
        let copy = self.wants_event.then(|| event.clone());
        self.state_store.append(event).map(|()| copy)
    }

    pub fn record(&mut self, draft: Event) -> Result<Answer> {
        self.catch_up(&draft)?;
        self.append(draft).map(Answer::recorded)
    }

    /// Records a draft that may carry inputs. Its sender masked them under the policy that it knew, which may be older.
    pub fn record_masked(&mut self, mut draft: Event) -> Result<Answer> {
        if self.policy.record.withholds() {
            submission::withhold(&self.policy, &mut draft, &self.chainer.key);
        }
        self.record(draft)
    }

    pub fn activate(&mut self, mut draft: Event, own: bool) -> Result<Option<Event>> {
        let policy = self.policy.clone();
        self.state_store.put_document(&policy.hash, &policy.document)?;
        let tenant_store = self.state_store.tenant_store(&draft.tenant)?;
        tenant_store.retrack(&policy.trackers.iter().map(|tracker| tracker.id).collect::<Vec<_>>(), self.backfilled)?;
        if let Some(previous) = &tenant_store.head().policy {
            draft.note(Note::PreviousPolicy(previous));
        }
        if !own {
            draft.note(Note::Inherited);
        }
        draft.note(Note::PolicyDocument(&policy.document));
        (draft.policy_hash, draft.engine) = (Some(policy.hash.clone()), Some(ENGINE));
        self.append(draft)
    }

    pub fn set_default(&mut self, draft: Event) -> Result<Answer> {
        self.state_store.put_document(&self.policy.hash, &self.policy.document)?;
        self.state_store.set_default_policy(&self.policy.hash)?;
        let draft = Event { tenant: Tenant::defaults(), ..draft };
        Ok(Answer::recorded(if self.state_store.owns(&draft.tenant) { self.activate(draft, true)? } else { None }))
    }

    /// Activates the default policy just before `next`, if the tenant follows it and it has changed.
    fn catch_up(&mut self, next: &Event) -> Result<()> {
        if self.state_store.tenant_store(&next.tenant)?.head().policy.as_ref() != Some(&self.policy.hash) {
            let draft = Event::draft(next.tenant.clone(), Kind::PolicyActivated.name(), next.recorded_at);
            self.activate(Event { at: next.at, ..draft }, false)?;
        }
        Ok(())
    }

    /// An agent cannot move a window by its own clock, nor can ours by stepping back.
    fn stamp(&mut self, draft: &mut Event) -> Result<()> {
        draft.at = draft.recorded_at.max(self.state_store.tenant_store(&draft.tenant)?.head().clock);
        Ok(())
    }

    fn is_same_request(&self, recorded: &Digest, draft: &Event) -> bool {
        let presented = draft.request_hash.as_deref().and_then(|hash| hash.parse().ok());
        presented.is_some_and(|presented| self.chainer.key.same_request(recorded, &presented))
    }

    fn first_answer(&mut self, draft: &Event) -> Result<Stopped<()>> {
        let (Some(id), tenant_store) = (&draft.request_id, self.state_store.tenant_store(&draft.tenant)?) else {
            return Ok(Ok(()));
        };
        let first = tenant_store.recall(Key::of(id))?;
        let is_remembered = |first: &IdempotencyRecord| {
            !is_past_retry_horizon(first.decision.seq, first.decision.at, tenant_store.head())
        };
        let Some(first) = first.filter(is_remembered) else {
            if tenant_store.has_room_for_id() {
                return Ok(Ok(()));
            }
            let why = "this tenant has sent more ids in the last minutes than can be remembered; send the request again later";
            return Ok(Err(Box::new(Answer::declined(Status::Retry, why))));
        };
        Ok(Err(Box::new(match self.is_same_request(&first.request_hash, draft) {
            true => Answer { status: Status::Duplicate, decision: Some(first.decision), error: None, event: None },
            false => Answer::declined(Status::Conflict, conflict(id, &first.decision.event_id)),
        })))
    }

    /// The finding under the policy in force. One made under another version is made again, with both versions' masks.
    fn current_finding(&self, draft: &mut Event, finding: Option<Finding>) -> Stopped<Finding> {
        let is_current = draft.policy_hash.as_ref() == Some(&self.policy.hash) && draft.engine == Some(ENGINE);
        if let Some(finding) = finding.filter(|finding| is_current && finding.fits(&self.policy)) {
            return Ok(finding);
        }
        let finding = decision::evaluate(&self.policy, draft);
        // History that never had its inputs gains nothing by being sent again.
        if finding.is_partial()
            && draft.withheld.is_some()
            && (draft.payload_hash.is_some() || draft.context_hash.is_some())
        {
            let why =
                "the policy changed, and the new one reads a value that the old one withheld; send the request again";
            return Err(Box::new(Answer::declined(Status::Retry, why)));
        }
        submission::withhold(&self.policy, draft, &self.chainer.key);
        Ok(finding)
    }

    pub fn decide(&mut self, mut draft: Event, finding: Option<Finding>, is_history: bool) -> Result<Answer> {
        or_answer!(self.first_answer(&draft)?);
        let clock = self.state_store.tenant_store(&draft.tenant)?.head().clock;
        if !is_history {
            self.stamp(&mut draft)?;
        } else if draft.at < clock {
            return Ok(Answer::declined(
                Status::Refused,
                format!(
                    "its time, {}, is before the clock of the tenant `{}`, {clock}; history must come in order, so load it under another tenant or --data",
                    draft.at, draft.tenant
                ),
            ));
        }
        let finding = or_answer!(self.current_finding(&mut draft, finding));
        self.catch_up(&draft)?;
        let (policy, tenant_store) = (&self.policy, self.state_store.tenant_store(&draft.tenant)?);
        if is_history && draft.outcome.is_some() {
            (draft.policy_hash, draft.engine) = (None, None);
            decision::count_recorded(&policy.trackers, &draft, tenant_store)?;
        } else {
            decision::settle(policy, &finding, draft.at, tenant_store)?.record(policy, finding.score, &mut draft);
        }
        self.link(&mut draft)?;
        let (mut decision, event) = (Decision::of(&draft), self.wants_event.then(|| draft.clone()));
        let release = if is_history { None } else { self.standing_release(&draft)? };
        self.state_store.append(draft)?;
        if let (Some(mut release), Some(decision)) = (release, &mut decision) {
            self.let_go(&mut release, &finding)?;
            decision.released = Some(release.id.clone());
            self.state_store.append(release)?;
        }
        Ok(Answer { status: Status::Decided, decision, error: None, event })
    }

    /// The release of a held action that standing grants cover.
    fn standing_release(&mut self, decision: &Event) -> Result<Option<Event>> {
        let Some(hold) = Hold::opened_by(decision) else { return Ok(None) };
        let Some(grants) =
            Grant::covering(&self.state_store.tenant_store(&decision.tenant)?.head().grants, &hold, decision)
        else {
            return Ok(None);
        };
        let mut release = Event { at: decision.at, ..Event::about(decision, Kind::Released, decision.recorded_at) };
        use Column::{
            Args, Context, ContextHash, Engine, ModelOutput, ModelOutputHash, PayloadHash, PolicyHash, RequestHash,
            RequestId, Withheld,
        };
        for column in [
            RequestId,
            PolicyHash,
            Engine,
            Withheld,
            RequestHash,
            PayloadHash,
            ContextHash,
            ModelOutputHash,
            Args,
            Context,
            ModelOutput,
        ] {
            release.set(column, decision.cell(column))?;
        }
        let ids: Vec<_> = grants.iter().map(|grant| grant.id.as_str()).collect();
        release.note(Note::StandingGrants(&ids));
        Ok(Some(release))
    }

    /// Links a release, and counts its action now.
    fn let_go(&mut self, release: &mut Event, finding: &Finding) -> Result<()> {
        decision::count(
            &self.policy.trackers,
            &finding.counts,
            release.at,
            None,
            true,
            self.state_store.tenant_store(&release.tenant)?,
        )?;
        self.link(release)
    }

    fn open_hold(&mut self, draft: &Event) -> Result<Stopped<Hold>> {
        let id = draft.r#ref.as_deref().unwrap_or_default();
        let hold = self
            .state_store
            .tenant_store(&draft.tenant)?
            .hold(id)?
            .filter(|hold| draft.at < hold.expires_at.plus(HOLD_GRACE));
        Ok(hold.map_or_else(
            || refuse(format!("{} is no open approval: it was released, denied or has expired", quote(id))),
            Ok,
        ))
    }

    pub fn review(&mut self, mut draft: Event) -> Result<Answer> {
        self.stamp(&mut draft)?;
        let grants = &self.state_store.tenant_store(&draft.tenant)?.head().grants;
        let withdrawn = grants.iter().find(|grant| Some(&grant.id) == draft.r#ref.as_ref()).cloned();
        let checked = match Row::kind(&draft) {
            Some(Kind::Granted) if draft.r#ref.is_none() => Ok(()),
            Some(Kind::Denied) if let Some(grant) = &withdrawn => grant.check_withdrawal(&draft),
            Some(kind @ (Kind::Granted | Kind::Denied)) => or_answer!(self.open_hold(&draft)?).check_vote(
                &Person::who_signed(&draft),
                kind == Kind::Granted,
                draft.at,
            ),
            Some(Kind::Expired) if or_answer!(self.open_hold(&draft)?).expires_at <= draft.at => Ok(()),
            _ => Err(Error::failed("the approval has not expired yet")),
        };
        or_answer!(checked.or_else(refuse));
        self.record(draft)
    }

    pub fn release(&mut self, mut draft: Event, finding: Option<Finding>) -> Result<Answer> {
        self.stamp(&mut draft)?;
        let hold = or_answer!(self.open_hold(&draft)?);
        or_answer!(hold.check_release(draft.at).or_else(refuse));
        if !self.is_same_request(&hold.request_hash, &draft) {
            return Ok(Answer::declined(
                Status::Refused,
                format!(
                    "this is not the proposal that {} approved; present it unchanged. The approval still stands",
                    hold.id
                ),
            ));
        }
        let finding = or_answer!(self.current_finding(&mut draft, finding));
        self.catch_up(&draft)?;
        let others = &mut Without {
            tally: self.state_store.tenant_store(&draft.tenant)?,
            policy: &self.policy,
            finding: &finding,
            held_at: hold.at,
        };
        let truths = decision::resolve(&self.policy, &finding, draft.at, others)?;
        let verdict = Verdict::combine(&self.policy, truths.iter().map(|(rule, truth)| (*rule, truth.live())));
        if verdict.outcome == Outcome::Block && self.policy.enforced {
            let by = verdict
                .rule
                .map_or("its default".to_owned(), |rule| format!("the rule {}", quote(&self.policy.rule(rule).id)));
            return Ok(Answer::declined(
                Status::Refused,
                format!(
                    "the policy now in force would block this action, by {by}. The approval stands until {}",
                    hold.expires_at
                ),
            ));
        }
        draft.policy_hash = Some(self.policy.hash.clone());
        draft.note(Note::ApprovedBy(&hold.granted_by));
        self.let_go(&mut draft, &finding)?;
        let copy = self.wants_event.then(|| draft.clone());
        self.state_store.append(draft).map(|()| Answer::recorded(copy))
    }
}

pub fn conflict(id: &str, earlier: &str) -> String {
    format!("conflict: the id {} was used for other content, in {earlier}; give a new request a new id", quote(id))
}
