//! The holds of recent days, kept up to date in memory, so that an inbox can be counted, filtered and paged often.
//!
//! The first look at a chain reads the parts that its index points to. Each later look reads only the new events.

use super::{approvals::APPROVAL_COLUMNS, selection::Selection};
use crate::domain::{
    ErrorKind, Result, Tenant,
    approval::{ApprovalStatus, Ballot, Grant, Person},
    event::{Column, Kind, Row, Seq},
    policy::glob::Glob,
    time::{DAY, Time},
    view::Details,
};
use crate::storage::{
    lock,
    trail::{Query, Trail},
};
use serde::Serialize;
use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

/// A hold is kept for this long after it has closed.
const CLOSED_KEPT_FOR: i64 = 7 * DAY;
/// A chain keeps this many closed holds at most. Its open ones are bounded by the chainer's own cap.
const CLOSED_MAX: usize = 10_000;

#[derive(Default)]
pub(crate) struct Inbox {
    chains: Mutex<HashMap<Tenant, Arc<Mutex<ChainHolds>>>>,
}

#[derive(Default)]
struct ChainHolds {
    /// The last event that has been taken in.
    seen: Seq,
    /// By the id of the decision.
    holds: HashMap<String, Entry>,
    grants: BTreeMap<String, Grant>,
}

struct Entry {
    ballot: Ballot,
    agent: String,
    action: String,
    /// When a denial or a release closed it.
    closed_at: Option<Time>,
    reviews: Vec<Seq>,
}

/// Which holds to list.
pub(crate) struct Wanted<'a> {
    /// Only its tenants are used.
    pub selection: &'a Selection,
    /// The reader, if they may vote.
    pub voter: Option<&'a Person>,
    pub is_closed: bool,
    pub only_mine: bool,
    pub agent: Option<Glob>,
    pub action: Option<Glob>,
    pub rule: Option<Glob>,
}

/// Open holds come with the reader's own first, and the oldest first among those. Closed ones come newest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub is_for_others: bool,
    /// The time in milliseconds, negated for a closed hold.
    pub rank: i64,
    pub tenant: Tenant,
    pub seq: Seq,
    /// The `seq` of each of its votes, and of its release.
    pub reviews: Vec<Seq>,
}

#[derive(Default, Serialize)]
pub(crate) struct Counts {
    /// The holds that wait for a vote or for their release.
    pub open: u64,
    /// Those that the reader can approve.
    pub mine: u64,
    /// Changes whenever a hold or a standing grant does.
    pub revision: u32,
}

#[derive(Serialize)]
pub(crate) struct TenantsGrant {
    tenant: Tenant,
    #[serde(flatten)]
    grant: Grant,
}

#[derive(Default)]
pub(crate) struct Contents {
    pub counts: Counts,
    /// The wanted holds, in order.
    pub positions: Vec<Position>,
    pub grants: Vec<TenantsGrant>,
    /// The tenants whose holds are missing, since their chains cannot be read.
    pub damaged: Vec<Tenant>,
}

impl Inbox {
    pub fn look(&self, trail: &Trail, wanted: &Wanted, now: Time) -> Result<Contents> {
        let mut contents = Contents::default();
        for tenant in wanted.selection.tenants(trail)? {
            let chain = lock(&self.chains).entry(tenant.clone()).or_default().clone();
            let mut chain = lock(&chain);
            match chain.catch_up(trail, &tenant, now) {
                Ok(()) => chain.add_to(&mut contents, &tenant, wanted, now),
                Err(error) if error.kind() == ErrorKind::Damaged => contents.damaged.push(tenant),
                Err(error) => return Err(error),
            }
        }
        contents.positions.sort_unstable();
        Ok(contents)
    }
}

impl ChainHolds {
    fn catch_up(&mut self, trail: &Trail, tenant: &Tenant, now: Time) -> Result<()> {
        let horizon = now.minus(CLOSED_KEPT_FOR);
        let length = match trail.tail.tips.get(tenant) {
            Some(tip) => tip.seq,
            None => trail.length(tenant)?,
        };
        if length > self.seen {
            let mut query = Query::of(&APPROVAL_COLUMNS);
            query.columns.extend([Column::Action, Column::Rule]);
            let parts = if self.seen == 0 { trail.parts_with_approvals(tenant, horizon)?.0 } else { vec![(1, length)] };
            for (first, last) in parts {
                trail.rows(tenant, &query.clone().seqs(first.max(self.seen + 1), last.min(length)), |row| {
                    self.follow(row);
                    Ok(true)
                })?;
                self.forget_old(now);
            }
            self.seen = length;
        }
        Ok(())
    }

    fn follow(&mut self, event: &impl Row) {
        self.seen = event.seq();
        if let Some(id) = event.text(Column::Ref) {
            if event.kind() == Some(Kind::Denied) {
                self.grants.remove(id);
            }
            if let Some(entry) = self.holds.get_mut(id) {
                entry.ballot.follow(event);
                let is_closing = matches!(event.kind(), Some(Kind::Denied | Kind::Released));
                if is_closing || event.kind() == Some(Kind::Granted) {
                    entry.reviews.push(event.seq());
                }
                entry.closed_at = entry.closed_at.or(is_closing.then(|| event.at()));
            }
        } else if event.time(Column::ExpiresAt).is_some() && !event.is_history() {
            self.grants.extend(Grant::made_by(event).map(|grant| (grant.id.clone(), grant)));
            if let Some(ballot) = Ballot::opened_by(event) {
                let [agent, action] =
                    [Column::Agent, Column::Action].map(|column| event.text(column).unwrap_or_default().to_owned());
                self.holds.insert(
                    ballot.hold.id.clone(),
                    Entry { ballot, agent, action, closed_at: None, reviews: Vec::new() },
                );
            }
        }
    }

    fn forget_old(&mut self, now: Time) {
        let mut ends: Vec<_> = self.holds.values().map(Entry::end).filter(|end| *end <= now).collect();
        ends.sort_unstable_by(|a, b| b.cmp(a));
        let horizon = now.minus(CLOSED_KEPT_FOR).max(ends.get(CLOSED_MAX).copied().unwrap_or_default());
        self.holds.retain(|_id, entry| entry.end() > horizon);
        self.grants.retain(|_id, grant| grant.expires_at > now);
    }

    fn add_to(&self, contents: &mut Contents, tenant: &Tenant, wanted: &Wanted, now: Time) {
        let counts = &mut contents.counts;
        for entry in self.holds.values() {
            let hold = &entry.ballot.hold;
            let status = entry.ballot.status(now);
            let is_open = matches!(status, ApprovalStatus::Pending | ApprovalStatus::Approved);
            let grants = true;
            let is_mine = status == ApprovalStatus::Pending
                && wanted.voter.is_some_and(|voter| entry.ballot.check_vote(voter, grants, now).is_ok());
            counts.open += u64::from(is_open);
            counts.mine += u64::from(is_mine);
            // Each step of a hold's life adds to the sum: its start, each vote, and its end.
            let steps = 1 + hold.granted_by.len() + usize::from(!is_open);
            counts.revision = counts.revision.wrapping_add((hold.seq as u32).wrapping_mul(steps as u32));
            if is_open != wanted.is_closed && (is_mine || !wanted.only_mine) && entry.matches(wanted) {
                let rank = if is_open { hold.at.0 } else { -entry.end().0 };
                contents.positions.push(Position {
                    is_for_others: !is_mine,
                    rank,
                    tenant: tenant.clone(),
                    seq: hold.seq,
                    reviews: entry.reviews.clone(),
                });
            }
        }
        for grant in self.grants.values().filter(|grant| grant.expires_at > now) {
            counts.revision = counts.revision.wrapping_add(grant.expires_at.0 as u32);
            contents.grants.push(TenantsGrant { tenant: tenant.clone(), grant: grant.clone() });
        }
    }
}

impl Entry {
    /// When the hold closed, or will expire.
    fn end(&self) -> Time {
        self.closed_at.unwrap_or(self.ballot.hold.expires_at)
    }

    fn matches(&self, wanted: &Wanted) -> bool {
        let rule = self.ballot.rule.as_deref().unwrap_or_default();
        let tests = [(&wanted.agent, &*self.agent), (&wanted.action, &self.action), (&wanted.rule, rule)];
        tests.into_iter().all(|(glob, value)| glob.as_ref().is_none_or(|glob| glob.matches(value)))
    }
}
