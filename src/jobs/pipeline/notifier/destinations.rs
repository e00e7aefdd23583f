//! Where notifications go: which destination gets an event, and how a message is sent there.

use super::message;
use crate::domain::{
    Error, Result,
    decision::Route,
    digest::Digest,
    event::{Column, Event, Row},
    time::Span,
    view::Details,
};
use crate::storage::post::{Mailer, Webhook};
use std::collections::BTreeSet;

/// A destination is a mail address, or this word for the webhook.
const WEBHOOK: &str = "webhook";
/// Slack cuts a message off at 40,000 characters.
const SLACK_BYTES_MAX: usize = 39_000;

/// The notifier's settings. `run` and `deliver` do its work.
pub struct Notifier {
    pub mailer: Option<Mailer>,
    /// Pairs of an approver or a category, and the address that gets its events. An address with neither gets the
    /// events that no other address does.
    pub recipients: Vec<(Option<String>, String)>,
    pub webhook: Option<Webhook>,
    /// Whether the webhook gets Slack's format in place of the events as JSON.
    pub slack: bool,
    pub digest_every: Span,
    /// Where the console is, for links.
    pub console: Option<String>,
}

/// How people are to hear of an event. Nobody hears of history, or of what a policy only observes.
pub(super) fn route_of(row: &impl Row) -> Option<Route> {
    let route = Route::named(row.text(Column::Route)?)?;
    if !row.enforced() || row.is_history() {
        return None;
    }
    Some(route)
}

impl Notifier {
    /// Each mail address once, and then the webhook.
    pub(super) fn destinations(&self) -> Vec<&str> {
        let mut destinations = Vec::new();
        if self.mailer.is_some() {
            let addresses: BTreeSet<_> = self.recipients.iter().map(|(_, address)| address.as_str()).collect();
            destinations.extend(addresses);
        }
        if self.webhook.is_some() {
            destinations.push(WEBHOOK);
        }
        destinations
    }

    /// Whether a destination gets an event. The webhook gets them all.
    pub(super) fn is_for(&self, destination: &str, event: &impl Row) -> bool {
        if destination == WEBHOOK {
            return true;
        }
        let is_claimed =
            self.recipients.iter().any(|(name, _)| name.as_deref().is_some_and(|name| concerns(event, name)));
        let mut own_entries = self.recipients.iter().filter(|(_, address)| address == destination);
        own_entries.any(|(name, _)| match name {
            Some(name) => concerns(event, name),
            None => !is_claimed,
        })
    }

    /// Sends one message. An error of the kind `Refused` means that sending the same message again would not help.
    pub(super) fn send(&self, destination: &str, route: Route, events: &[Event]) -> Result<()> {
        let id = message_id(destination, events);
        let subject = message::subject(route, events);
        let text = message::text(events, self.console.as_deref());
        if destination == WEBHOOK
            && let Some(webhook) = &self.webhook
        {
            if !self.slack {
                return webhook.send(&id, message::json(route, events));
            }
            let body = message::slack(&subject, &text);
            if body.len() > SLACK_BYTES_MAX && events.len() > 1 {
                return Err(Error::refused("the message is too long for Slack"));
            }
            return webhook.send(&id, body);
        }
        if let Some(mailer) = &self.mailer {
            mailer.send(destination, &id, &subject, &text)?;
        }
        Ok(())
    }
}

/// Whether `name` is one of the event's approvers, or its category.
fn concerns(event: &impl Row, name: &str) -> bool {
    let is_name = |other: &str| other.eq_ignore_ascii_case(name);
    event.list(Column::Approvers).into_iter().any(is_name) || event.text(Column::Category).is_some_and(is_name)
}

/// The id depends only on the destination and the events, so that a receiver can recognise a repeat after a crash.
fn message_id(destination: &str, events: &[Event]) -> String {
    let mut content = destination.to_owned();
    for event in events {
        content.push_str(&event.hash);
    }
    format!("msg_{:.32}", Digest::of(content))
}
