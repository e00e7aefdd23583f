//! One borrowed struct for each kind of event.

use super::details::Details;
use crate::domain::{
    Error, Result,
    decision::Outcome,
    event::{Column, Event, Kind, Row, Seq},
    time::Time,
};
use std::{borrow::Cow, collections::BTreeMap};

/// An event by its kind, with the fields that this kind always has.
///
/// ```
/// # use precedent::{EventView, Gate, Proposal, Tenant};
/// # let folder = tempfile::tempdir()?;
/// # let gate = Gate::embedded(folder.path())?;
/// let decision = gate.check(&Proposal::from_json(r#"{"agent": "mailer", "action": "mail.send"}"#)?)?;
/// let event = gate.trail()?.event(&Tenant::default(), decision.seq)?;
/// let EventView::Decision(view) = event.view()? else { panic!("it is a decision") };
/// assert_eq!(view.agent, "mailer");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum EventView<'a> {
    /// An action that was put to the rules.
    Decision(DecisionView<'a>),
    /// An agent's request for a person's attention.
    Escalation(EscalationView<'a>),
    /// A request that was invalid.
    Refusal(RefusalView<'a>),
    /// A policy version taking force.
    Activation(ActivationView<'a>),
    /// One person's approval or denial of a held action, or the withdrawal of a standing grant.
    Vote(VoteView<'a>),
    /// One person's approval of all matching actions for a time.
    StandingGrant(StandingGrantView<'a>),
    /// A notice that nobody decided on a held action in time.
    Expiry(ExpiryView<'a>),
    /// A held action going ahead.
    Release(ReleaseView<'a>),
    /// A record that an action ran.
    Receipt(ReceiptView<'a>),
    /// The removal of inputs from earlier events.
    Erasure(ErasureView<'a>),
    /// How a session finished.
    SessionEnd(SessionEndView<'a>),
    /// A decision made elsewhere, or a kind that this version does not know.
    Other(OtherView<'a>),
}

/// An action that was put to the rules.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DecisionView<'a> {
    /// The agent that proposed the action.
    pub agent: &'a str,
    /// What the agent wanted to do.
    pub action: &'a str,
    /// What the policy said.
    pub outcome: Outcome,
    /// False if the policy only observed, so that the action went ahead whatever the outcome.
    pub enforced: bool,
    /// The rule that decided. It is `None` if the policy's default did.
    pub rule: Option<&'a str>,
    /// The version of the policy that decided. It is `None` if another tool did.
    pub policy_hash: Option<&'a str>,
    /// Whether the decision is imported history, rather than the answer to a live request.
    pub is_history: bool,
}

/// An agent's request for a person's attention.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EscalationView<'a> {
    /// The agent that asked.
    pub agent: &'a str,
    /// What the request is about.
    pub category: Option<&'a str>,
    /// How people hear of the request. It is `None` if another tool recorded the escalation.
    pub route: Option<&'a str>,
    /// Whether the agent asked for attention at once.
    pub is_urgent: bool,
}

/// A request that was invalid.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RefusalView<'a> {
    /// The request's id, if that could be read.
    pub request_id: Option<&'a str>,
    /// What was wrong with the request.
    pub cause: &'a str,
}

/// A policy version taking force.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ActivationView<'a> {
    /// The version that took force.
    pub policy_hash: &'a str,
    /// The version that was in force before.
    pub previous: Option<Cow<'a, str>>,
    /// Who made the change. It is `None` if the tenant followed a change of the default policy.
    pub actor: Option<&'a str>,
    /// Whether the tenant follows the default policy.
    pub is_inherited: bool,
    /// Whether the change was a rollback.
    pub is_rollback: bool,
}

/// One person's approval or denial of a held action, or the withdrawal of a standing grant.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct VoteView<'a> {
    /// The id of the decision, or of the grant.
    pub about: &'a str,
    /// Who voted.
    pub actor: &'a str,
    /// False for a denial or a withdrawal.
    pub approves: bool,
}

/// One person's approval of all matching actions for a time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StandingGrantView<'a> {
    /// Who gave the grant.
    pub actor: &'a str,
    /// The glob that each of these fields of an action must match.
    pub scope: BTreeMap<String, String>,
    /// When the grant expires.
    pub expires_at: Time,
}

/// A notice that nobody decided on a held action in time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ExpiryView<'a> {
    /// The id of the decision.
    pub about: &'a str,
}

/// A held action going ahead.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ReleaseView<'a> {
    /// The id of the decision.
    pub about: &'a str,
    /// The people who voted for this action.
    pub approved_by: Vec<String>,
    /// The ids of the standing grants that covered the action.
    pub standing_grants: Vec<String>,
}

/// A record that an action ran.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ReceiptView<'a> {
    /// The id of the decision.
    pub about: &'a str,
    /// How the action went according to the caller, such as `ok`.
    pub status: Cow<'a, str>,
}

/// The removal of inputs from earlier events.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ErasureView<'a> {
    /// Why the inputs were removed.
    pub reason: &'a str,
    /// The events, as inclusive ranges of `seq`.
    pub ranges: Vec<(Seq, Seq)>,
}

/// How a session finished.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SessionEndView<'a> {
    /// The session's name.
    pub session: &'a str,
    /// The outcome that the caller reported.
    pub outcome: Cow<'a, str>,
    /// Whether the session was handed to a person.
    pub was_escalated: bool,
}

/// A decision made elsewhere, or a kind that this version does not know.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OtherView<'a> {
    /// The name of the kind.
    pub kind: &'a str,
}

impl Event {
    /// A typed view of the event, by its kind. Fails if the event lacks a field that its kind requires.
    pub fn view(&self) -> Result<EventView<'_>> {
        EventView::of(self)
    }
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Error::damaged(format!("the event lacks its `{name}`; run `precedent audit verify`")))
}

impl<'a> EventView<'a> {
    /// The view of a row. All of its columns must have been read.
    pub(crate) fn of(row: &'a impl Row) -> Result<Self> {
        let required_text = |column: Column| required(row.text(column), column.name());
        let Some(kind) = row.kind() else { return Ok(Self::Other(OtherView { kind: required_text(Column::Kind)? })) };
        Ok(match kind {
            Kind::Decided => Self::Decision(DecisionView {
                agent: required_text(Column::Agent)?,
                action: required_text(Column::Action)?,
                outcome: required(row.outcome(), "outcome")?,
                enforced: row.enforced(),
                rule: row.text(Column::Rule),
                policy_hash: row.text(Column::PolicyHash),
                is_history: row.is_history(),
            }),
            Kind::Escalation => Self::Escalation(EscalationView {
                agent: required_text(Column::Agent)?,
                category: row.text(Column::Category),
                route: row.text(Column::Route),
                is_urgent: row.is_urgent(),
            }),
            Kind::Refused => Self::Refusal(RefusalView {
                request_id: row.text(Column::RequestId),
                cause: required_text(Column::Reason)?,
            }),
            Kind::PolicyActivated => Self::Activation(ActivationView {
                policy_hash: required_text(Column::PolicyHash)?,
                previous: row.previous_policy(),
                actor: row.text(Column::Actor),
                is_inherited: row.is_inherited(),
                is_rollback: row.is_rollback(),
            }),
            Kind::Granted if row.text(Column::Ref).is_none() => Self::StandingGrant(StandingGrantView {
                actor: required_text(Column::Actor)?,
                scope: required(row.grant_scope(), "scope")?,
                expires_at: required(row.time(Column::ExpiresAt), "expires_at")?,
            }),
            Kind::Granted | Kind::Denied => Self::Vote(VoteView {
                about: required_text(Column::Ref)?,
                actor: required_text(Column::Actor)?,
                approves: kind == Kind::Granted,
            }),
            Kind::Expired => Self::Expiry(ExpiryView { about: required_text(Column::Ref)? }),
            Kind::Released => Self::Release(ReleaseView {
                about: required_text(Column::Ref)?,
                approved_by: row.approved_by(),
                standing_grants: row.standing_grants().unwrap_or_default(),
            }),
            Kind::Receipt => Self::Receipt(ReceiptView {
                about: required_text(Column::Ref)?,
                status: required(row.receipt_status(), "status")?,
            }),
            Kind::Erased => {
                Self::Erasure(ErasureView { reason: required_text(Column::Reason)?, ranges: row.erased_ranges() })
            }
            Kind::SessionEnded | Kind::SessionEscalated => Self::SessionEnd(SessionEndView {
                session: required_text(Column::Session)?,
                outcome: required(row.stated_outcome(), "outcome")?,
                was_escalated: kind == Kind::SessionEscalated,
            }),
        })
    }
}
