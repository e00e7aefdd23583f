//! The steps that act on a hold: a vote, an expiry notice and a release. Standing grants are checked here too.

use super::step::{EarlyExit, Step, StepResult};
use crate::domain::{
    Result,
    approval::{Grant, Hold, Person},
    decision::{self, Finding, Outcome, Verdict, Without},
    event::{Event, Kind, Row},
    message::Answer,
    text::quote,
    view::Note,
};
use crate::storage::log::HOLD_GRACE;

impl Step<'_> {
    /// Records a vote, an expiry notice, a standing grant or its withdrawal, if the chain's state allows it.
    pub fn review(&mut self, mut draft: Event) -> StepResult<Answer> {
        self.set_time(&mut draft)?;
        self.check_review(&draft)?;
        Ok(self.record(draft)?)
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
                let hold = self.open_hold(draft)?;
                let voter = Person::who_signed(draft);
                let grants = kind == Kind::Granted;
                hold.check_vote(&voter, grants, draft.at).map_err(EarlyExit::refused)
            }
            Some(Kind::Expired) if self.open_hold(draft)?.expires_at <= draft.at => Ok(()),
            _ => Err(EarlyExit::refused("the approval has not expired yet")),
        }
    }

    /// Lets an approved action go ahead, if the draft presents the approved proposal and the policy still permits it.
    pub fn release(&mut self, mut draft: Event, finding: Option<Finding>) -> StepResult<Answer> {
        self.set_time(&mut draft)?;
        let hold = self.open_hold(&draft)?;
        hold.check_release(draft.at).map_err(EarlyExit::refused)?;
        if !self.is_same_request(&hold.request_hash, &draft) {
            return Err(EarlyExit::refused(format!(
                "this is not the proposal that {} approved; present it unchanged. The approval still stands",
                hold.id
            )));
        }
        let finding = self.current_finding(&mut draft, finding)?;
        self.activate_default_if_changed(&draft)?;
        self.check_not_blocked(&draft, &finding, &hold)?;

        draft.policy_hash = Some(self.policy.hash.clone());
        draft.note(Note::ApprovedBy(&hold.granted_by));
        self.count_and_link_release(&mut draft, &finding)?;
        Ok(self.append(draft)?)
    }

    /// Refuses a release if the policy in force would block its action now. It counts nothing.
    fn check_not_blocked(&mut self, release: &Event, finding: &Finding, hold: &Hold) -> StepResult<()> {
        let policy = &self.policy;
        let counters = self.state_store.tenant_store(&release.tenant)?;
        // The attempt that opened the hold must not count against its own release.
        let mut other_actions = Without { tally: counters, policy, finding, held_at: hold.at };
        let truths = decision::resolve(policy, finding, release.at, &mut other_actions)?;
        let live_truths = truths.iter().map(|(rule, truth)| (*rule, truth.live()));
        let verdict = Verdict::combine(policy, live_truths);
        if verdict.outcome != Outcome::Block || !policy.enforced {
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
    fn open_hold(&mut self, draft: &Event) -> StepResult<Hold> {
        let id = draft.r#ref.as_deref().unwrap_or_default();
        match self.state_store.tenant_store(&draft.tenant)?.hold(id)? {
            // A store forgets lapsed holds when it likes. Applying the grace here gives one answer on every store.
            Some(hold) if draft.at < hold.expires_at.plus(HOLD_GRACE) => Ok(hold),
            _ => Err(EarlyExit::refused(format!(
                "{} is no open approval: it was released, denied or has expired",
                quote(id)
            ))),
        }
    }

    /// The standing grant that the draft refers to, if it refers to one.
    fn standing_grant_named_by(&mut self, draft: &Event) -> Result<Option<Grant>> {
        let grants = &self.state_store.tenant_store(&draft.tenant)?.head().grants;
        let named = grants.iter().find(|grant| Some(&grant.id) == draft.r#ref.as_ref());
        Ok(named.cloned())
    }
}
