//! Decides a proposal. Every recorded decision is made by `Step::decide`, on either log and for every kind of caller.
//!
//! The writer has already tested the rules that need no state, and sends the result as a `Finding`. This step adds what
//! only the chain knows: earlier answers, the time, the counters of limits, and standing grants.

use super::step::{EarlyExit, Step, StepResult};
use crate::domain::{
    Result,
    approval::{ApprovalStatus, Ballot, Grant, HoldChange},
    decision::{self, Finding, Outcome, Verdict},
    event::{Column, Event, Kind, Row},
    message::{Answer, Decision, Status},
    proposal::message::{MessageKind, retry_key, senders_id},
    text::quote,
    view::{Details, Note},
};
use crate::storage::log::{IdempotencyRecord, is_past_retry_horizon};

/// What a standing grant's release copies from the decision, since no caller presents the proposal again.
const COPIED_TO_RELEASE: [Column; 10] = [
    Column::RequestId,
    Column::Engine,
    Column::Withheld,
    Column::RequestHash,
    Column::PayloadHash,
    Column::ContextHash,
    Column::ModelOutputHash,
    Column::Args,
    Column::Context,
    Column::ModelOutput,
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    /// An agent waits for the answer, and the proposal is decided at the present time.
    Live,
    /// The proposal is ingested from the past, and is decided at its own time.
    History,
}

impl Step<'_> {
    /// Gives a proposal its outcome, counts it against the limits, and appends the decision.
    pub fn decide(&mut self, mut draft: Event, finding: Option<Finding>, traffic: Traffic) -> StepResult<Answer> {
        self.exit_if_duplicate(&draft)?;
        match traffic {
            Traffic::Live => self.set_time(&mut draft)?,
            Traffic::History => self.check_history_order(&draft)?,
        }
        self.exit_if_out_of_room(&draft)?;
        let finding = self.current_finding(&mut draft, finding)?;
        self.activate_default_if_changed(&draft)?;
        let finding = self.with_origins(finding, &draft)?;

        // A stop is about what runs now. History has happened, and an escalation runs nothing.
        let can_be_stopped = traffic == Traffic::Live && Row::kind(&draft) == Some(Kind::Decided);
        let stop = if can_be_stopped { self.stop_covering(&draft)? } else { None };
        let counters = self.state_store.tenant_store(&draft.tenant)?;
        if traffic == Traffic::History && draft.outcome.is_some() {
            // Another system made this decision, so it keeps its outcome and names no policy of ours.
            draft.policy_hash = None;
            draft.engine = None;
            draft.remove_baseline_hash();
            decision::count_recorded(&self.policy.trackers, &draft, counters)?;
        } else if let Some(stop) = stop {
            let goes_ahead = false;
            decision::count(
                &self.policy.trackers,
                &finding.counts,
                draft.at,
                Some(Outcome::Block),
                goes_ahead,
                counters,
            )?;
            Verdict::blocked().record(&self.policy, finding.score, &mut draft);
            stop.record(&mut draft);
        } else {
            let verdict = decision::settle(&self.policy, &finding, draft.at, counters)?;
            verdict.record(&self.policy, finding.score, &mut draft);
        }

        self.link(&mut draft)?;
        let mut decision = Decision::of(&draft);
        let event = self.copy_for_answer(&draft);
        let release = match traffic {
            Traffic::Live => self.report_hold_and_apply_grants(&draft)?,
            Traffic::History => None,
        };
        self.state_store.append(draft)?;

        if let Some(mut release) = release
            && let Some(decision) = &mut decision
        {
            self.count_and_link_release(&mut release, &finding)?;
            decision.released = Some(release.id.clone());
            self.state_store.append(release)?;
        }
        Ok(Answer { status: Status::Decided, decision, error: None, event })
    }

    /// Ends the step if the draft's id was answered before, or if there is no room to remember one more id.
    pub fn exit_if_duplicate(&mut self, draft: &Event) -> StepResult<()> {
        let tenant_store = self.state_store.tenant_store(&draft.tenant)?;
        let Some(key) = retry_key(draft) else {
            return Ok(());
        };
        // A store forgets old ids when it likes. Applying the horizon here makes the answer the same on every store.
        if let Some(first) = tenant_store.recall(key)?
            && !is_past_retry_horizon(first.decision.seq, first.decision.at, tenant_store.head())
        {
            let answer = self.answer_to_retry(first, draft)?;
            return Err(EarlyExit::Answered(Box::new(answer)));
        }
        if !tenant_store.has_room_for_id() {
            let why = "this tenant has sent more ids in the last minutes than can be remembered; send the request again later";
            return Err(EarlyExit::declined(Status::Retry, why));
        }
        Ok(())
    }

    /// Ends the step if the tenant's state may not grow.
    pub fn exit_if_out_of_room(&mut self, draft: &Event) -> StepResult<()> {
        if self.state_store.make_room(&draft.tenant, &self.policy, draft.at) {
            return Ok(());
        }
        let why = "the chainer has no room for more of this tenant's counters, sessions, holds and ids, so nothing may go ahead; send the request again later. The operator can raise --state-memory";
        Err(EarlyExit::declined(Status::Retry, why))
    }

    /// The first decision again, or a conflict if the id now comes with other content.
    fn answer_to_retry(&mut self, first: IdempotencyRecord, draft: &Event) -> Result<Answer> {
        let IdempotencyRecord { request_hash, decision } = first;
        let kind = MessageKind::of(draft);
        let is_for_other_hold = kind == Some(MessageKind::Release) && draft.r#ref.as_ref() != Some(&decision.event_id);
        if is_for_other_hold || !self.is_same_request(&request_hash, draft) {
            let id = senders_id(draft).unwrap_or_default();
            let earlier = match (kind, &decision.released) {
                (Some(MessageKind::Release), Some(release)) => release,
                _ => &decision.event_id,
            };
            return Ok(Answer::declined(Status::Conflict, conflict(&id, earlier)));
        }
        if kind.is_some_and(|kind| kind != MessageKind::Release) {
            // Only its place is remembered of such a message. The writer reads the event from the trail.
            let place = Event { tenant: draft.tenant.clone(), seq: decision.seq, ..Event::default() };
            return Ok(Answer {
                status: Status::Duplicate,
                decision: None,
                error: None,
                event: self.copy_for_answer(&place),
            });
        }
        // The caller may never have heard the first answer, so repeating it could start an action during a stop.
        let would_start_action =
            decision.goes_ahead() && Row::kind(draft) != Some(Kind::Escalation) && !draft.is_history();
        if would_start_action && let Some(stop) = self.stop_covering(draft)? {
            let why = format!("{}; send it again once the stop has ended", stop.describe_block());
            return Ok(Answer::declined(Status::Retry, why));
        }
        Ok(Answer { status: Status::Duplicate, decision: Some(decision), error: None, event: None })
    }

    /// Refuses a record of history that is older than the chain's clock.
    pub fn check_history_order(&mut self, draft: &Event) -> StepResult<()> {
        let clock = self.state_store.tenant_store(&draft.tenant)?.head().clock;
        if draft.at < clock {
            return Err(EarlyExit::refused(format!(
                "its time, {}, is before the clock of the tenant `{}`, {clock}; history must come in order, so load it under another tenant or --data",
                draft.at, draft.tenant
            )));
        }
        Ok(())
    }

    /// Reports the hold that a decision opens, if any. Gives the draft of its release if standing grants cover it.
    fn report_hold_and_apply_grants(&mut self, decision: &Event) -> Result<Option<Event>> {
        let Some(ballot) = Ballot::opened_by(decision) else {
            return Ok(None);
        };
        self.state_store.report_hold(HoldChange::new(&ballot, ApprovalStatus::Pending, decision));
        let head = self.state_store.tenant_store(&decision.tenant)?.head();
        let mut grant_ids = Vec::new();
        for hold in ballot.parts() {
            let Some(grants) = Grant::covering(&head.grants, hold, decision) else {
                return Ok(None);
            };
            let further = grants.iter().map(|grant| grant.id.as_str()).filter(|id| !grant_ids.contains(id));
            grant_ids.extend(Vec::from_iter(further));
        }
        let mut release = Event::about(decision, Kind::Released, decision.recorded_at);
        release.at = decision.at;
        for column in COPIED_TO_RELEASE {
            release.set(column, decision.cell(column))?;
        }
        release.note(Note::StandingGrants(&grant_ids));
        self.policy.name_in(&mut release);
        self.state_store.report_hold(HoldChange::new(&ballot, ApprovalStatus::Approved, decision));
        Ok(Some(release))
    }
}

/// The message for a request id that was used for other content. `earlier` says where.
pub fn conflict(id: &str, earlier: &str) -> String {
    format!("conflict: the id {} was used for other content, in {earlier}; give a new request a new id", quote(id))
}
