//! One round of the notifier: it sends every destination what is new since its cursor.

use super::{
    cursors::{Cursor, CursorFile},
    destinations::{Notifier, route_of},
};
use crate::domain::{
    ErrorKind, Result, Tenant,
    decision::Route,
    event::{Column, Event, Kind, Row, Seq},
    view::Details,
};
use crate::jobs::{Stores, decide::approvals::Approvals};
use crate::storage::{
    files, now,
    trail::{Query, Trail},
};
use serde::Serialize;
use std::collections::BTreeSet;

/// The most items in one digest. A longer digest is sent in parts.
const DIGEST_ITEMS_MAX: usize = 200;

/// The columns that tell whether a destination gets an event.
const ROUTING_COLUMNS: [Column; 6] =
    [Column::Kind, Column::Route, Column::Enforced, Column::Detail, Column::Approvers, Column::Category];

/// What one round did.
#[derive(Debug, Default, Serialize)]
pub struct Round {
    /// How many messages were sent.
    pub sent: u64,
    /// How many holds were recorded as expired.
    pub expired: usize,
    /// What the next round will try again.
    pub failures: Vec<String>,
}

impl Notifier {
    /// Sends all that is due, and records the expiry of lapsed holds. With `flush`, it sends the digests whatever their
    /// schedule.
    pub fn deliver(&self, stores: &Stores, flush: bool) -> Result<Round> {
        let path = stores.settings.data.join("notifier.json");
        let _lock = files::lock(&path.with_extension("lock"))?;
        let cursors = CursorFile::load(path)?;
        let trail = stores.trail()?;
        let mut delivery =
            Delivery { notifier: self, trail: &trail, flushes_digests: flush, cursors, round: Round::default() };
        for destination in self.destinations() {
            if let Err(error) = delivery.serve_destination(destination) {
                delivery.round.failures.push(error.to_string());
            }
        }
        let mut round = delivery.round;
        match Approvals::new(stores).notice_expiries(&trail) {
            Ok(expired) => round.expired = expired,
            Err(error) => round.failures.push(format!("expiries are not recorded: {error}")),
        }
        Ok(round)
    }
}

/// A round that is under way.
struct Delivery<'a> {
    notifier: &'a Notifier,
    trail: &'a Trail,
    flushes_digests: bool,
    cursors: CursorFile,
    round: Round,
}

/// The events of one route on their way to one destination.
struct Channel<'a> {
    destination: &'a str,
    route: Route,
    /// The name under which the cursor is stored.
    name: String,
    cursor: Cursor,
}

impl Delivery<'_> {
    fn serve_destination(&mut self, destination: &str) -> Result<()> {
        for &route in Route::ALL {
            let name = format!("{route} {destination}");
            let cursor = self.cursors.get(&name);
            self.serve_channel(Channel { destination, route, name, cursor })?;
        }
        Ok(())
    }

    fn serve_channel(&mut self, mut channel: Channel) -> Result<()> {
        let is_digest = channel.route == Route::Digest;
        if is_digest && !self.flushes_digests {
            let current_time = now();
            // A new destination's first period starts now, and is saved so that a restart does not start it again.
            let last_sent = *channel.cursor.sent.get_or_insert_with(now);
            if current_time < last_sent.plus(self.notifier.digest_every.0) {
                return self.cursors.save(&channel.name, &channel.cursor);
            }
        }
        for tenant in self.trail.tenants()? {
            match self.serve_tenant(&mut channel, &tenant) {
                Ok(()) => {}
                // One damaged chain must not keep the approvers of the others waiting.
                Err(error) if error.kind() == ErrorKind::Damaged => self.round.failures.push(error.to_string()),
                Err(error) => return Err(error),
            }
        }
        channel.cursor.sent = if is_digest { Some(now()) } else { None };
        self.cursors.save(&channel.name, &channel.cursor)
    }

    fn serve_tenant(&mut self, channel: &mut Channel, tenant: &Tenant) -> Result<()> {
        let served_through = channel.cursor.seqs.get(tenant).copied().unwrap_or(0);
        let last = self.trail.length(tenant)?;
        let seqs = self.find_unsent(channel, tenant, served_through + 1, last)?;
        let events_per_message = if channel.route == Route::Digest { DIGEST_ITEMS_MAX } else { 1 };
        for part in seqs.chunks(events_per_message) {
            let events = self.trail.events(tenant, part)?;
            self.send_or_split(channel, tenant, &events)?;
        }
        channel.cursor.seqs.insert(tenant.clone(), last.max(served_through));
        Ok(())
    }

    /// The events from `first` to `last` that belong on the channel.
    fn find_unsent(&self, channel: &Channel, tenant: &Tenant, first: Seq, last: Seq) -> Result<Vec<Seq>> {
        let mut seqs = Vec::new();
        let mut closed_holds = BTreeSet::new();
        self.trail.rows(tenant, &Query::of(&ROUTING_COLUMNS).seqs(first, last), |row| {
            if route_of(row) == Some(channel.route) && self.notifier.is_for(channel.destination, row) {
                seqs.push(row.seq());
            }
            if matches!(row.kind(), Some(Kind::Released | Kind::Denied))
                && let Some(hold_seq) = row.about_seq()
            {
                closed_holds.insert(hold_seq);
            }
            Ok(true)
        })?;
        // Nobody needs to act on a hold that is closed already.
        seqs.retain(|seq| !closed_holds.contains(seq));
        Ok(seqs)
    }

    /// Sends events as one message. If the destination refuses that, it sends each half of them in the same way.
    fn send_or_split(&mut self, channel: &mut Channel, tenant: &Tenant, events: &[Event]) -> Result<()> {
        let Some(newest) = events.last() else {
            return Ok(());
        };
        match self.notifier.send(channel.destination, channel.route, events) {
            Ok(()) => self.round.sent += 1,
            Err(error) if error.kind() != ErrorKind::Refused => return Err(error),
            Err(_) if events.len() > 1 => {
                let (earlier, later) = events.split_at(events.len() / 2);
                self.send_or_split(channel, tenant, earlier)?;
                return self.send_or_split(channel, tenant, later);
            }
            // Sending this event again would get the same answer, and hold up every later message.
            Err(error) => tracing::error!(%tenant, event = newest.id, "a notification is skipped: {error}"),
        }
        // The cursor moves only after the message has gone. A crash between the two sends the message again.
        channel.cursor.seqs.insert(tenant.clone(), newest.seq);
        self.cursors.save(&channel.name, &channel.cursor)
    }
}
