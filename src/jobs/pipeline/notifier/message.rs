//! What a notification says. It never holds an input, since a sent message cannot be erased.

use crate::domain::{
    decision::Route,
    event::Event,
    text::{clip, counted},
};
use crate::encoding::event_json;

fn shown(text: &Option<String>) -> String {
    clip(text.as_deref().unwrap_or("-"), 200)
}

fn headline(event: &Event) -> String {
    match event.expires_at {
        Some(_) => format!("Approval needed: {} by {}", shown(&event.action), shown(&event.agent)),
        None => format!("Escalation ({}) by {}", shown(&event.category), shown(&event.agent)),
    }
}

pub(super) fn subject(route: Route, events: &[Event]) -> String {
    match route {
        Route::Immediate => format!("[precedent] {}", headline(&events[0])),
        Route::Digest => {
            format!("[precedent] Digest for {}: {}", events[0].tenant, counted(events.len() as u64, "item"))
        }
    }
}

pub(super) fn text(events: &[Event], console: Option<&str>) -> String {
    let item = |event: &Event| {
        let mut lines =
            vec![headline(event), format!("  Tenant {}, at {}, event {}", event.tenant, event.at, event.id)];
        let optional =
            [("Target", &event.target), ("Rule", &event.rule), ("Reason", &event.reason), ("Session", &event.session)];
        lines.extend(
            optional.iter().filter(|(_, text)| text.is_some()).map(|(name, text)| format!("  {name}: {}", shown(text))),
        );
        lines.push(console.map_or(format!("  Details: precedent explain {}", event.id), |url| {
            format!("  Details: {}/#/events/{}", url.trim_end_matches('/'), event.id)
        }));
        lines.extend(
            event
                .expires_at
                .map(|expiry| format!("  Decide before {expiry}: precedent approvals grant {} (or deny)", event.id)),
        );
        lines.join("\n") + "\n"
    };
    events.iter().map(item).collect::<Vec<_>>().join("\n")
}

pub(super) fn json(route: Route, events: &[Event]) -> String {
    let envelope = |event: &Event| {
        let mut envelope = event.clone();
        envelope.drop_inputs();
        event_json::line(&envelope)
    };
    format!("{{\"route\":\"{route}\",\"events\":[{}]}}", events.iter().map(envelope).collect::<Vec<_>>().join(","))
}

/// Slack reads `<…>` as links and mentions, so those characters are escaped and its markup is off.
pub(super) fn slack(subject: &str, text: &str) -> String {
    let escaped = format!("{subject}\n{text}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    serde_json::json!({"text": escaped, "mrkdwn": false, "unfurl_links": false}).to_string()
}
