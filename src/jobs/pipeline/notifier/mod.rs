//! The notifier: reads the trail and tells people of holds and escalations. It delivers at least once.

mod message;

use crate::domain::{
    Context, Error, ErrorKind, Result, Tenant,
    decision::Route,
    digest::Digest,
    event::{Column, Event, Kind, Row, Seq},
    time::{Span, Time},
    view::Details,
};
use crate::jobs::{Stores, decide::approvals::Approvals, query::follow::Follower};
use crate::storage::{
    Shutdown, files, now,
    post::{Mailer, Webhook},
    threads::keep_running,
    trail::{Query, Trail},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::{Duration, Instant},
};

/// The most items in one digest. A longer one is sent in parts.
const DIGEST_ITEMS_MAX: usize = 200;
/// Slack cuts a message off at 40,000 characters.
const SLACK_BYTES_MAX: usize = 39_000;
const PAUSE_MAX: Duration = Duration::from_secs(60);

pub struct Notifier {
    pub mailer: Option<Mailer>,
    /// Each address, and the approver or category that it is for. One with none gets what no other address does.
    pub recipients: Vec<(Option<String>, String)>,
    pub webhook: Option<Webhook>,
    pub slack: bool,
    pub digest_every: Span,
    /// Where the console is, for links.
    pub console: Option<String>,
}

/// How far each destination has been served. They fail apart, so they advance apart.
#[derive(Default, Serialize, Deserialize)]
struct Cursors(BTreeMap<String, Cursor>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cursor {
    seqs: BTreeMap<Tenant, Seq>,
    /// When the last digest went out.
    sent: Option<Time>,
}

#[derive(Debug, Default, Serialize)]
pub struct Round {
    pub sent: u64,
    pub expired: usize,
    pub failures: Vec<String>,
}

const WEBHOOK: &str = "webhook";

fn route(row: &impl Row) -> Option<Route> {
    Route::named(row.text(Column::Route)?).filter(|_| row.enforced() && !row.is_history())
}

impl Notifier {
    /// Delivers until asked to stop, backing off while a destination fails.
    pub fn run(&self, stores: &Stores, shutdown: &Shutdown) {
        keep_running("the notifier", shutdown, || {
            let (mut follower, mut due, mut pause) = (Follower::start(stores)?, Instant::now(), Duration::ZERO);
            while !shutdown.requested() {
                let is_urgent = follower.poll()?.iter().any(|event| route(event) == Some(Route::Immediate));
                if Instant::now() >= due || is_urgent {
                    let round = self.deliver(stores, false)?;
                    round.failures.iter().for_each(|failure| tracing::warn!("will try again: {failure}"));
                    pause = if round.failures.is_empty() {
                        Duration::ZERO
                    } else {
                        (2 * pause).clamp(Duration::from_millis(500), PAUSE_MAX)
                    };
                    let routine = Duration::from_millis(self.digest_every.0 as u64 / 4)
                        .clamp(Duration::from_millis(200), Duration::from_secs(15));
                    due = Instant::now() + if pause.is_zero() { routine } else { pause };
                }
            }
            Ok(())
        });
    }

    /// Sends all that is due; with `flush`, the digests too, whatever the schedule.
    pub fn deliver(&self, stores: &Stores, flush: bool) -> Result<Round> {
        let path = stores.settings.data.join("notifier.json");
        let _alone = files::lock(&path.with_extension("lock"))?;
        let stored = files::read_if_there(&path)?
            .map(|text| serde_json::from_str(&text).or_damaged(path.display()))
            .transpose()?;
        let trail = stores.trail()?;
        let mut delivery = Delivery {
            notifier: self,
            trail: &trail,
            cursors: stored.unwrap_or_default(),
            path,
            round: Round::default(),
        };
        let addresses: BTreeSet<_> =
            self.recipients.iter().filter(|_| self.mailer.is_some()).map(|(_, address)| &**address).collect();
        for destination in addresses.into_iter().chain(self.webhook.as_ref().map(|_| WEBHOOK)) {
            if let Err(error) = Route::ALL.iter().try_for_each(|route| delivery.serve(destination, *route, flush)) {
                delivery.round.failures.push(error.to_string());
            }
        }
        match Approvals::new(&stores).notice_expiries(&trail) {
            Ok(expired) => delivery.round.expired = expired,
            Err(error) => delivery.round.failures.push(format!("expiries are not recorded: {error}")),
        }
        Ok(delivery.round)
    }

    fn is_for(&self, destination: &str, event: &impl Row) -> bool {
        let names = |name: &str| {
            event
                .list(Column::Approvers)
                .into_iter()
                .chain(event.text(Column::Category))
                .any(|other| other.eq_ignore_ascii_case(name))
        };
        let is_claimed = self.recipients.iter().any(|(name, _)| name.as_deref().is_some_and(names));
        let gets = |(name, address): &(Option<String>, String)| {
            address == destination && name.as_deref().map_or(!is_claimed, names)
        };
        destination == WEBHOOK || self.recipients.iter().any(gets)
    }

    fn send(&self, destination: &str, route: Route, events: &[Event]) -> Result<()> {
        // It depends on nothing but the content, so a repeat after a crash can be recognised.
        let id = format!(
            "msg_{:.32}",
            Digest::of([destination].into_iter().chain(events.iter().map(|event| &*event.hash)).collect::<String>())
        );
        let (subject, text) = (message::subject(route, events), message::text(events, self.console.as_deref()));
        match (&self.mailer, &self.webhook) {
            (_, Some(webhook)) if destination == WEBHOOK && self.slack => {
                let body = message::slack(&subject, &text);
                if body.len() > SLACK_BYTES_MAX && events.len() > 1 {
                    return Err(Error::refused("the message is too long for Slack"));
                }
                webhook.send(&id, body)
            }
            (_, Some(webhook)) if destination == WEBHOOK => webhook.send(&id, message::json(route, events)),
            (Some(mailer), _) => mailer.send(destination, &id, &subject, &text),
            _ => Ok(()),
        }
    }
}

struct Delivery<'a> {
    notifier: &'a Notifier,
    trail: &'a Trail,
    cursors: Cursors,
    path: PathBuf,
    round: Round,
}

impl Delivery<'_> {
    fn save(&mut self, name: &str, cursor: &Cursor) -> Result<()> {
        let old = self.cursors.0.insert(name.to_owned(), cursor.clone());
        if old.is_none_or(|old| old.seqs != cursor.seqs || old.sent != cursor.sent) {
            files::write_secret(
                &self.path,
                &serde_json::to_vec(&self.cursors).or_failed("cannot write the notifier's place")?,
                true,
            )?;
        }
        Ok(())
    }

    fn serve(&mut self, destination: &str, wanted: Route, flush: bool) -> Result<()> {
        let name = format!("{wanted} {destination}");
        let mut cursor = self.cursors.0.get(&name).cloned().unwrap_or_default();
        if wanted == Route::Digest
            && !flush
            && now() < cursor.sent.get_or_insert_with(now).plus(self.notifier.digest_every.0)
        {
            return self.save(&name, &cursor);
        }
        for tenant in self.trail.tenants()? {
            match self.serve_tenant(destination, wanted, &tenant, &name, &mut cursor) {
                // One damaged chain must not keep the others' approvers waiting.
                Err(error) if error.kind() == ErrorKind::Damaged => self.round.failures.push(error.to_string()),
                served => served?,
            }
        }
        cursor.sent = (wanted == Route::Digest).then(now);
        self.save(&name, &cursor)
    }

    fn serve_tenant(
        &mut self,
        destination: &str,
        wanted: Route,
        tenant: &Tenant,
        name: &str,
        cursor: &mut Cursor,
    ) -> Result<()> {
        let columns =
            [Column::Kind, Column::Route, Column::Enforced, Column::Detail, Column::Approvers, Column::Category];
        let first = cursor.seqs.get(tenant).map_or(1, |seq| seq + 1);
        let last = self.trail.length(tenant)?;
        let mut seqs = Vec::new();
        let mut closed = BTreeSet::new();
        self.trail.rows(tenant, &Query::of(&columns).seqs(first, last), |row| {
            if route(row) == Some(wanted) && self.notifier.is_for(destination, row) {
                seqs.push(row.seq());
            }
            // Nobody needs to act on a hold that is closed already.
            if matches!(row.kind(), Some(Kind::Released | Kind::Denied)) {
                closed.extend(row.about_seq());
            }
            Ok(true)
        })?;
        seqs.retain(|seq| !closed.contains(seq));
        for part in seqs.chunks(if wanted == Route::Digest { DIGEST_ITEMS_MAX } else { 1 }) {
            let events = self.trail.events(tenant, part)?;
            // The messages still to send, the next one last.
            let mut waiting = vec![&events[..]];
            while let Some(events @ [.., newest]) = waiting.pop() {
                match self.notifier.send(destination, wanted, events) {
                    Ok(()) => self.round.sent += 1,
                    Err(error) if error.kind() != ErrorKind::Refused => return Err(error),
                    Err(_) if events.len() > 1 => {
                        let (earlier, later) = events.split_at(events.len() / 2);
                        waiting.extend([later, earlier]);
                        continue;
                    }
                    // Sending it again would get the same answer, and hold up every later message.
                    Err(error) => tracing::error!(%tenant, event = newest.id, "a notification is skipped: {error}"),
                }
                cursor.seqs.insert(tenant.clone(), newest.seq);
                self.save(name, cursor)?;
            }
        }
        cursor.seqs.insert(tenant.clone(), last.max(first - 1));
        Ok(())
    }
}
