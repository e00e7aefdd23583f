//! What became of each rule's holds. A rule whose holds are always approved only costs people time.

use super::selection::Selection;
use crate::domain::{
    Result, Tenant,
    approval::{ApprovalStatus, Ballot},
    event::{Column, Kind, Row, Seq},
    time::{SECOND, Time},
    view::Details,
};
use crate::storage::{now, trail::Trail};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};

/// Fewer answers than this show no habit.
const ALWAYS_ANSWERS_MIN: u64 = 10;

/// The holds of one rule in one tenant.
#[derive(Default, Serialize)]
pub(crate) struct RuleHolds {
    pub tenant: Tenant,
    /// `None` for a policy's default.
    pub rule: Option<String>,
    pub holds: u64,
    /// The holds that met their quorum, by votes or by standing grants, whether or not they were released.
    pub granted: u64,
    pub denied: u64,
    pub expired: u64,
    pub pending: u64,
    /// Each share is of the holds that are no longer pending. It is `None` if there are none.
    pub granted_share: Option<f64>,
    pub denied_share: Option<f64>,
    pub expired_share: Option<f64>,
    /// From a hold to the vote that granted or denied it.
    pub median_wait_seconds: Option<f64>,
    /// Whether many holds were granted, and none was denied.
    pub always_granted: bool,
    #[serde(skip)]
    waits_millis: Vec<i64>,
}

/// The selected holds, by rule, with the rule that has most first. Ingested holds wait for nobody, and are left out.
pub(crate) fn by_rule(trail: &Trail, selection: &Selection) -> Result<Vec<RuleHolds>> {
    let mut all = Vec::new();
    for tenant in selection.tenants(trail)? {
        let mut chain = ChainHolds::default();
        chain.scan(trail, &tenant, selection)?;
        all.extend(chain.finish(&tenant));
    }
    all.sort_by_key(|rule| std::cmp::Reverse(rule.holds));
    Ok(all)
}

#[derive(Default)]
struct ChainHolds {
    /// The holds that have had no answer yet, by the id of their decision.
    open: HashMap<String, Ballot>,
    rules: BTreeMap<Option<String>, RuleHolds>,
}

impl ChainHolds {
    fn scan(&mut self, trail: &Trail, tenant: &Tenant, selection: &Selection) -> Result<()> {
        let mut query = selection.query(&super::approvals::APPROVAL_COLUMNS);
        query.columns.push(Column::Rule);
        let mut last_in_range: Seq = 0;
        trail.rows(tenant, &query, |row| {
            last_in_range = row.seq();
            self.add(row, selection);
            Ok(true)
        })?;
        // A hold near the end of the range may be answered after it.
        let Some(last_expiry) = self.open.values().map(|ballot| ballot.hold.expires_at).max() else { return Ok(()) };
        if selection.until.is_some() {
            query.until = last_expiry;
            trail.rows(tenant, &query.seqs(last_in_range + 1, Seq::MAX), |row| {
                self.add(row, selection);
                Ok(!self.open.is_empty())
            })?;
        }
        Ok(())
    }

    fn add(&mut self, row: &impl Row, selection: &Selection) {
        if let Some(ballot) = Ballot::opened_by(row) {
            if selection.takes(row) && !row.is_history() {
                self.rules.entry(ballot.rule.clone()).or_default().holds += 1;
                self.open.insert(ballot.hold.id.clone(), ballot);
            }
            return;
        }
        let Some(id) = row.text(Column::Ref) else { return };
        let Some(ballot) = self.open.get_mut(id) else { return };
        ballot.follow(row);
        let counts = self.rules.entry(ballot.rule.clone()).or_default();
        match ballot.status(ballot.hold.at) {
            ApprovalStatus::Pending => return,
            ApprovalStatus::Approved | ApprovalStatus::Released => counts.granted += 1,
            ApprovalStatus::Denied => counts.denied += 1,
            ApprovalStatus::Expired => counts.expired += 1,
        }
        if matches!(row.kind(), Some(Kind::Granted | Kind::Denied)) {
            let Time(held_at) = ballot.hold.at;
            counts.waits_millis.push(row.at().0 - held_at);
        }
        self.open.remove(id);
    }

    fn finish(mut self, tenant: &Tenant) -> impl Iterator<Item = RuleHolds> {
        let now = now();
        for ballot in self.open.into_values() {
            let has_expired = ballot.status(now) == ApprovalStatus::Expired;
            let counts = self.rules.entry(ballot.rule).or_default();
            if has_expired {
                counts.expired += 1;
            } else {
                counts.pending += 1;
            }
        }
        self.rules.into_iter().map(|(rule, counts)| RuleHolds { tenant: tenant.clone(), rule, ..counts }.with_shares())
    }
}

impl RuleHolds {
    fn with_shares(mut self) -> Self {
        let settled = self.granted + self.denied + self.expired;
        let share = |count: u64| (settled > 0).then(|| count as f64 / settled as f64);
        self.granted_share = share(self.granted);
        self.denied_share = share(self.denied);
        self.expired_share = share(self.expired);
        self.median_wait_seconds = median(&mut self.waits_millis).map(|millis| millis / SECOND as f64);
        self.always_granted = self.granted >= ALWAYS_ANSWERS_MIN && self.denied == 0;
        self
    }
}

fn median(values: &mut [i64]) -> Option<f64> {
    values.sort_unstable();
    let upper = *values.get(values.len() / 2)?;
    let lower = values[(values.len() - 1) / 2];
    Some((lower + upper) as f64 / 2.0)
}
