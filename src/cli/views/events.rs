//! Events and decisions as text, in a line or two each.

use crate::cli::output::{self, paint_outcome, row};
use crate::domain::{
    decision::Outcome,
    digest::Digest,
    event::{Event, Kind, LaterKind, Row},
    message::Decision,
    policy,
    text::clip,
    view::Details,
};

pub(super) fn clip_or_dash(text: Option<&str>, chars_max: usize) -> String {
    clip(text.unwrap_or("-"), chars_max)
}

/// A decision's outcome, or the kind of any other event.
fn outcome_or_kind(event: &Event) -> String {
    let Some(outcome) = event.outcome else { return clip(&event.kind, 40) };
    let mut text = paint_outcome(outcome);
    if event.enforced == Some(false) && outcome > Outcome::Warn {
        text += " (not enforced)";
    }
    text
}

/// A decision in one line, such as `block  shell.exec  no-force-push: Agents do not rewrite history.`
pub fn verdict(event: &Event) -> String {
    if event.outcome.is_none() {
        return outcome_or_kind(event);
    }
    let action = clip_or_dash(event.action.as_deref(), 80);
    format!("{}  {action}  {}", outcome_or_kind(event), clip(&cause(event), 300))
}

/// Why a decision has its outcome.
fn cause(event: &Event) -> String {
    if let Some(rule) = &event.rule {
        if event.undetermined.as_ref().is_some_and(|rules| rules.contains(rule)) {
            return format!("{rule} could not be decided, and doubt never loosens");
        }
        return match &event.reason {
            Some(reason) => format!("{rule}: {reason}"),
            None => rule.clone(),
        };
    }
    if Row::kind(event) == Some(Kind::Escalation)
        && let Some(route) = &event.route
    {
        return format!("routed to {route}");
    }
    let has_no_policy = event.policy_hash.as_deref().is_some_and(|hash| Digest::of(policy::EMPTY).is(hash));
    if has_no_policy {
        "no policy is applied, so everything is blocked; see `precedent init`".to_owned()
    } else {
        "no rule fired, so the default applies".to_owned()
    }
}

/// A decision that was just recorded, and what the caller can do next.
pub fn decision(event: &Event, decision: &Decision) -> String {
    let mut text = format!("{}\nRecorded as {} (#{} of {}).", verdict(event), event.id, event.seq, event.tenant);
    if let Some(release) = &decision.released {
        text += &format!("\nA standing grant covers it, so it may go ahead ({release}).");
    } else if decision.enforced
        && let Some(expiry) = event.expires_at
    {
        text += &format!("\nTo approve it before {expiry}: precedent approvals grant {}", event.id);
    }
    text
}

/// An earlier decision that answers a retry of the same proposal.
pub fn retried_decision(event: &Event) -> String {
    format!(
        "{}\nThis is a retry, so it gets the first answer again; `precedent explain {}` shows what came of it.",
        verdict(event),
        event.id
    )
}

pub fn table(events: &[Event]) -> String {
    let mut rows = vec![row!["TIME", "EVENT", "TENANT", "WHO", "ACTION", "OUTCOME", "RULE OR SUBJECT"]];
    rows.extend(events.iter().map(cells));
    output::table(0, &rows)
}

/// An event's row in `table`.
pub fn cells(event: &Event) -> Vec<String> {
    let who = event.actor.as_deref().or(event.agent.as_deref());
    row![
        event.at,
        clip(&event.id, 28),
        event.tenant,
        clip_or_dash(who, 28),
        clip_or_dash(event.action.as_deref(), 40),
        outcome_or_kind(event),
        clip_or_dash(rule_or_subject(event).as_deref(), 60)
    ]
}

/// The rule that decided, or else the one field that says most about the event.
fn rule_or_subject(event: &Event) -> Option<String> {
    if event.rule.is_some() {
        return event.rule.clone();
    }
    if Row::kind(event) == Some(Kind::PolicyActivated)
        && let Some(hash) = &event.policy_hash
    {
        return Some(format!("{hash:.12}"));
    }
    if LaterKind::of(event) == Some(LaterKind::BaselineActivated) {
        return event.baseline_hash().map(|hash| format!("{hash:.12}"));
    }
    if let Some(id) = event.token_id() {
        return Some(id.into_owned());
    }
    let reason = if event.outcome.is_none() { event.reason.as_ref() } else { None };
    event.r#ref.as_ref().or(event.route.as_ref()).or(reason).cloned()
}
