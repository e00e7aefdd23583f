//! What a notification says. It never holds an input, since a message that was sent cannot be erased.

use crate::domain::{
    decision::Route,
    event::Event,
    text::{clip, counted},
};
use crate::encoding::event_json;

/// A longer field is cut off.
const FIELD_CHARS_MAX: usize = 200;

pub(super) fn subject(route: Route, events: &[Event]) -> String {
    let first = &events[0];
    match route {
        Route::Immediate => format!("[precedent] {}", headline(first)),
        Route::Digest => format!("[precedent] Digest for {}: {}", first.tenant, counted(events.len() as u64, "item")),
    }
}

/// The body for people: a paragraph for each event.
pub(super) fn text(events: &[Event], console: Option<&str>) -> String {
    let paragraphs: Vec<_> = events.iter().map(|event| paragraph(event, console)).collect();
    paragraphs.join("\n")
}

/// The body for a webhook: the route, and the envelope of each event.
pub(super) fn json(route: Route, events: &[Event]) -> String {
    let envelopes: Vec<_> = events.iter().map(envelope_json).collect();
    format!("{{\"route\":\"{route}\",\"events\":[{}]}}", envelopes.join(","))
}

/// The body for Slack, which reads `<…>` as links and mentions. Those characters are escaped, and its markup is off.
pub(super) fn slack(subject: &str, text: &str) -> String {
    let escaped = format!("{subject}\n{text}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    serde_json::json!({"text": escaped, "mrkdwn": false, "unfurl_links": false}).to_string()
}

fn paragraph(event: &Event, console: Option<&str>) -> String {
    let id = &event.id;
    let mut lines = vec![headline(event), format!("  Tenant {}, at {}, event {id}", event.tenant, event.at)];
    let optional_fields =
        [("Target", &event.target), ("Rule", &event.rule), ("Reason", &event.reason), ("Session", &event.session)];
    for (name, value) in optional_fields {
        if value.is_some() {
            lines.push(format!("  {name}: {}", shown(value)));
        }
    }
    match console {
        Some(url) => lines.push(format!("  Details: {}/#/events/{id}", url.trim_end_matches('/'))),
        None => lines.push(format!("  Details: precedent explain {id}")),
    }
    if let Some(expiry) = event.expires_at {
        lines.push(format!("  Decide before {expiry}: precedent approvals grant {id} (or deny)"));
    }
    lines.join("\n") + "\n"
}

fn headline(event: &Event) -> String {
    let is_hold = event.expires_at.is_some();
    if is_hold {
        format!("Approval needed: {} by {}", shown(&event.action), shown(&event.agent))
    } else {
        format!("Escalation ({}) by {}", shown(&event.category), shown(&event.agent))
    }
}

fn shown(field: &Option<String>) -> String {
    clip(field.as_deref().unwrap_or("-"), FIELD_CHARS_MAX)
}

fn envelope_json(event: &Event) -> String {
    let mut envelope = event.clone();
    envelope.drop_inputs();
    event_json::line(&envelope)
}
