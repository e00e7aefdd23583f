//! Events, a line each.

use crate::cli::output::{self, row};
use crate::domain::{
    decision::Outcome,
    event::{Event, Kind, Row},
    message::Decision,
    text::clip,
};

fn shown(text: &Option<String>, most: usize) -> String {
    clip(text.as_deref().unwrap_or("-"), most)
}

fn outcome(event: &Event) -> String {
    let is_moot = event.enforced == Some(false) && event.outcome > Some(Outcome::Warn);
    event.outcome.map_or_else(|| clip(&event.kind, 40), output::outcome) + if is_moot { " (not enforced)" } else { "" }
}

/// `block  shell.exec  no-force-push: Agents do not rewrite history.`
pub fn verdict(event: &Event) -> String {
    let why = match (&event.rule, &event.route) {
        (Some(rule), _) if event.undetermined.iter().flatten().any(|other| other == rule) => {
            format!("{rule} could not be decided, and doubt never loosens")
        }
        (Some(rule), _) => event.reason.as_ref().map_or(rule.clone(), |reason| format!("{rule}: {reason}")),
        (None, Some(route)) if Row::kind(event) == Some(Kind::Escalation) => format!("routed to {route}"),
        (None, _)
            if event
                .policy_hash
                .as_deref()
                .is_some_and(|hash| crate::domain::digest::Digest::of(crate::domain::policy::EMPTY).is(hash)) =>
        {
            "no policy is applied, so everything is blocked; see `precedent init`".to_owned()
        }
        (None, _) => "no rule fired, so the default applies".to_owned(),
    };
    format!("{}  {}  {}", outcome(event), shown(&event.action, 80), clip(&why, 300))
}

pub fn decision(event: &Event, decision: &Decision) -> String {
    let next = match (&decision.released, event.expires_at) {
        (Some(release), _) => format!("\nA standing grant covers it, so it may go ahead ({release})."),
        (None, Some(expiry)) if decision.enforced => {
            format!("\nTo approve it before {expiry}: precedent approvals grant {}", event.id)
        }
        _ => String::new(),
    };
    format!("{}\nRecorded as {} (#{} of {}).{next}", verdict(event), event.id, event.seq, event.tenant)
}

pub fn cells(event: &Event) -> Vec<String> {
    let hash = event
        .policy_hash
        .as_ref()
        .filter(|_| Row::kind(event) == Some(Kind::PolicyActivated))
        .map(|hash| hash.chars().take(12).collect());
    let note = event
        .rule
        .clone()
        .or(hash)
        .or(event.r#ref.clone())
        .or(event.route.clone())
        .or(event.reason.clone().filter(|_| event.outcome.is_none()));
    let who = if event.actor.is_some() { &event.actor } else { &event.agent };
    row![
        event.at,
        clip(&event.id, 28),
        event.tenant,
        shown(who, 28),
        shown(&event.action, 40),
        outcome(event),
        shown(&note, 60)
    ]
}

pub fn table(events: &[Event]) -> String {
    let rows: Vec<_> = [row!["TIME", "EVENT", "TENANT", "WHO", "ACTION", "OUTCOME", "RULE OR SUBJECT"]]
        .into_iter()
        .chain(events.iter().map(cells))
        .collect();
    output::table(0, &rows)
}
