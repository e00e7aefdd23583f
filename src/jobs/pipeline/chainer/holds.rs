//! The steps that act on a hold: a vote, an expiry notice and a release. Standing grants are checked here too.

use super::{
    messages::exit_if_unresolved,
    step::{EarlyExit, Step, StepResult},
};
use crate::domain::{
    Result,
    approval::{Ballot, Grant, HoldChange, Person},
    decision::{self, Finding, Outcome, Verdict, Without},
    event::{Event, Kind, Row},
    message::{Answer, Decision},
    text::quote,
    view::Note,
};
use crate::storage::log::HOLD_GRACE;

impl Step<'_> {
    /// Records a vote, an expiry notice, a standing grant or its withdrawal, if the chain's state allows it.
    pub fn review(&mut self, mut draft: Event) -> StepResult<Answer> {
        self.set_time(&mut draft)?;
        self.check_review(&draft)?;
        let before = self.ballot_named_by(&draft)?;
        self.activate_default_if_changed(&draft)?;
        self.link(&mut draft)?;
        if let Some(before) = before {
            self.report_change(&before, &draft);
        }
        Ok(self.append(draft)?)
    }

    /// Reports a vote or an expiry that has changed the status of its hold.
    fn report_change(&mut self, before: &Ballot, event: &Event) {
        let mut after = before.clone();
        after.follow(event);
        let status = after.status(event.at);
        if after.hold.closed.is_some() || status != before.status(event.at) {
            self.state_store.report_hold(HoldChange::new(before, status, event));
        }
    }

    fn check_review(&mut self, draft: &Event) -> StepResult<()> {
        let standing_grant = self.standing_grant_named_by(draft)?;
        match Row::kind(draft) {
            // A grant that refers to no hold is a new standing grant.
            Some(Kind::Granted) if draft.r#ref.is_none() => Ok(()),
            Some(Kind::Denied) if let Some(grant) = &standing_grant => {
                grant.check_withdrawal(draft).map_err(EarlyExit::refused)
            }
            Some(kind @ (Kind::Granted | Kind::Denied)) => {
                let ballot = self.open_hold(draft)?;
                let voter = Person::who_signed(draft);
                let grants = kind == Kind::Granted;
                ballot.check_vote(&voter, grants, draft.at).map_err(EarlyExit::refused)
            }
            Some(Kind::Expired) if self.open_hold(draft)?.hold.expires_at <= draft.at => Ok(()),
            _ => Err(EarlyExit::refused("the approval has not expired yet")),
        }
    }

    /// Lets an approved action go ahead, if the draft presents the approved proposal and the policy still permits it.
    pub fn release(&mut self, mut draft: Event, finding: Option<Finding>) -> StepResult<Answer> {
        exit_if_unresolved(&draft)?;
        self.exit_if_duplicate(&draft)?;
        self.set_time(&mut draft)?;
        if let Some(stop) = self.stop_covering(&draft)? {
            return Err(EarlyExit::refused(format!("{}. An approval stands until it expires", stop.describe_block())));
        }
        let ballot = self.open_hold(&draft)?;
        ballot.check_release(draft.at).map_err(EarlyExit::refused)?;
        let hold = &ballot.hold;
        if !self.is_same_request(&hold.request_hash, &draft) {
            return Err(EarlyExit::refused(format!(
                "this is not the proposal that {} approved; present it unchanged. The approval still stands",
                hold.id
            )));
        }
        let finding = self.current_finding(&mut draft, finding)?;
        self.activate_default_if_changed(&draft)?;
        let finding = self.with_origins(finding, &draft)?;
        self.check_not_blocked(&draft, &finding, &ballot)?;
        self.policy.name_in(&mut draft);
        draft.note(Note::ApprovedBy(&hold.granted_by));
        self.count_and_link_release(&mut draft, &finding)?;
        let decision = Decision::of_release(&draft);
        Ok(Answer { decision, ..self.append(draft)? })
    }

    /// Refuses a release if the policy in force would block its action now. It counts nothing.
    fn check_not_blocked(&mut self, release: &Event, finding: &Finding, ballot: &Ballot) -> StepResult<()> {
        let hold = &ballot.hold;
        let policy = &self.policy;
        let counters = self.state_store.tenant_store(&release.tenant)?;
        // The attempt that opened the hold must not count against its own release.
        let mut other_actions = Without { tally: counters, policy, finding, held_at: hold.at };
        let truths = decision::resolve(policy, finding, release.at, &mut other_actions)?;
        let live_truths = truths.iter().map(|(rule, truth)| (*rule, truth.live()));
        let verdict = Verdict::combine(policy, live_truths);
        // A tenant could otherwise hold many actions while a limit of the baseline has room, and approve them all itself.
        if let Some(required) = verdict.baseline_requirement(policy)
            && !ballot.implies(&required)
        {
            return Err(EarlyExit::refused(
                "the baseline would now hold this action for other approvers than it had; the agent must propose it again",
            ));
        }
        if verdict.outcome != Outcome::Block || !verdict.is_enforced(policy) {
            return Ok(());
        }
        let by = match verdict.rule {
            Some(rule) => format!("the rule {}", quote(&policy.rule(rule).id)),
            None => "its default".to_owned(),
        };
        Err(EarlyExit::refused(format!(
            "the policy now in force would block this action, by {by}. The approval stands until {}",
            hold.expires_at
        )))
    }

    /// The hold that the draft refers to. The draft is refused if there is none.
    fn open_hold(&mut self, draft: &Event) -> StepResult<Ballot> {
        let id = draft.r#ref.as_deref().unwrap_or_default();
        match self.ballot_named_by(draft)? {
            // A store forgets lapsed holds when it likes. Applying the grace here gives one answer on every store.
            Some(ballot) if draft.at < ballot.hold.expires_at.plus(HOLD_GRACE) => Ok(ballot),
            _ => Err(EarlyExit::refused(format!(
                "{} is no open approval: it was released, denied or has expired",
                quote(id)
            ))),
        }
    }

    fn ballot_named_by(&mut self, draft: &Event) -> Result<Option<Ballot>> {
        let Some(id) = &draft.r#ref else { return Ok(None) };
        self.state_store.tenant_store(&draft.tenant)?.ballot(id)
    }

    /// The standing grant that the draft refers to, if it refers to one.
    fn standing_grant_named_by(&mut self, draft: &Event) -> Result<Option<Grant>> {
        let grants = &self.state_store.tenant_store(&draft.tenant)?.head().grants;
        let named = grants.iter().find(|grant| Some(&grant.id) == draft.r#ref.as_ref());
        Ok(named.cloned())
    }
}
