//! A first pass over the history, which reads no inputs.

use crate::domain::{
    Result, Tenant,
    decision::Outcome,
    digest::Digest,
    event::{Column, Kind, Row, Seq},
    policy::EMPTY,
    time::Time,
    view::Details,
};
use crate::jobs::query::selection::Selection;
use crate::storage::trail::{Query, Trail};
use std::collections::{BTreeMap, BTreeSet};

/// Once this many times are kept, every other one is dropped.
const TIMES_MAX: usize = 1 << 20;

const COLUMNS: [Column; 7] =
    [Column::Kind, Column::At, Column::Outcome, Column::Enforced, Column::Rule, Column::PolicyHash, Column::Detail];

pub(super) struct Survey {
    pub tenants: Vec<Tenant>,
    /// The decisions that were blocked or denied.
    left_out: BTreeMap<Tenant, BTreeSet<Seq>>,
    /// The time from which the last fifth of the calls came.
    pub last_fifth: Option<Time>,
}

impl Survey {
    pub fn take(trail: &Trail, selection: &Selection) -> Result<Self> {
        let mut tenants = selection.tenants(trail)?;
        tenants.retain(|tenant| !tenant.is_defaults());
        let no_policy = Digest::of(EMPTY).to_string();
        let mut left_out = BTreeMap::new();
        let mut times = Times { kept: Vec::new(), seen: 0, stride: 1 };
        for tenant in &tenants {
            let mut seqs = BTreeSet::new();
            // A denial may come after the selected times.
            let query = Query { until: Time(i64::MAX), ..selection.query(&COLUMNS) };
            trail.rows(tenant, &query, |row| {
                match row.kind() {
                    Some(Kind::Denied) => seqs.extend(row.about_seq()),
                    Some(Kind::Decided) if !selection.takes(row) => {}
                    Some(Kind::Decided) if was_blocked(row, &no_policy) => seqs.extend([row.seq()]),
                    Some(Kind::Decided) => times.add(row.at()),
                    _ => {}
                }
                Ok(true)
            })?;
            left_out.insert(tenant.clone(), seqs);
        }
        times.kept.sort_unstable();
        let last_fifth = times.kept.get(times.kept.len() * 4 / 5).copied();
        Ok(Self { tenants, left_out, last_fifth })
    }

    pub fn is_left_out(&self, tenant: &Tenant, seq: Seq) -> bool {
        self.left_out.get(tenant).is_some_and(|seqs| seqs.contains(&seq))
    }
}

/// A rule's block counts even if it was only observed. A block that says nothing of the call does not: one by an
/// observing policy's default, or of history that was loaded before there was any policy.
fn was_blocked(decision: &impl Row, no_policy: &str) -> bool {
    let lacked_policy = decision.is_history() && decision.text(Column::PolicyHash) == Some(no_policy);
    let is_by_default = decision.text(Column::Rule).is_none() && (!decision.enforced() || lacked_policy);
    decision.outcome() == Some(Outcome::Block) && !is_by_default
}

/// An even sample of the calls' times.
struct Times {
    kept: Vec<Time>,
    seen: u64,
    stride: u64,
}

impl Times {
    fn add(&mut self, at: Time) {
        if self.seen.is_multiple_of(self.stride) {
            self.kept.push(at);
        }
        self.seen += 1;
        if self.kept.len() == TIMES_MAX {
            self.kept = self.kept.iter().copied().step_by(2).collect();
            self.stride *= 2;
        }
    }
}
