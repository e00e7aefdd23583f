//! All that an auditor asks of a period.

use super::verify::{self, Anchors, Verification};
use crate::domain::{
    Result, Tenant,
    decision::{Cause, Outcome},
    event::{Cell, Column, INPUTS, Kind, Row},
    time::Time,
    view::Details,
};
use crate::jobs::{
    Progress,
    policies::{self, Version},
    query::selection::Selection,
    replay::{Candidate, Replay, Report},
};
use crate::storage::{keys::Keys, now, trail::Trail};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The most events that a list names. The counts are always whole.
pub const LISTED_MAX: usize = 500;

#[derive(Serialize)]
pub struct Period {
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub made_at: Time,
    /// The changes in the period, and the last one of each chain before it.
    pub versions: Vec<Version>,
    /// How many decisions each version made.
    pub decided_by: BTreeMap<String, u64>,
    pub outcomes: BTreeMap<Tenant, BTreeMap<Outcome, u64>>,
    pub kinds: BTreeMap<String, u64>,
    pub human_decisions: Vec<Entry>,
    pub incomplete_counts: BTreeMap<String, u64>,
    pub incomplete: Vec<Entry>,
    pub chain: Verification,
    /// Every decision under its own version; `None` if the trail is too damaged to replay.
    pub replay: Option<Report>,
}

#[derive(Serialize)]
pub struct Entry {
    pub id: String,
    pub tenant: Tenant,
    pub at: Time,
    pub action: String,
    pub what: String,
}

pub fn review(trail: &Trail, keys: &Keys, selection: &Selection, progress: &dyn Progress) -> Result<Period> {
    let chain = verify::trail(
        trail,
        selection.tenant.as_ref(),
        &Anchors { checkpoints: Vec::new(), keys: keys.trusted()? },
        progress,
    )?;
    // A broken chain is the report's main finding, so what cannot be read past the break must not stop it.
    let tolerated = |result: Result<()>| result.or_else(|error| if chain.intact { Err(error) } else { Ok(()) });
    let (mut versions, mut replay) = (Vec::new(), None);
    tolerated(policies::changes(trail, selection.tenant.as_ref()).map(|all| versions = all))?;
    let is_replaced = |version: &Version| {
        versions
            .iter()
            .any(|later| later.tenant == version.tenant && later.seq > version.seq && Some(later.at) <= selection.since)
    };
    tolerated(
        Replay { trail, selection, every_line: false, progress }
            .run(&[Candidate::Recorded], None)
            .map(|mut reports| replay = reports.pop()),
    )?;
    let (mut decided_by, mut outcomes, mut kinds, mut incomplete_counts) =
        <(BTreeMap<_, u64>, BTreeMap<_, BTreeMap<_, u64>>, BTreeMap<_, u64>, BTreeMap<_, u64>)>::default();
    let (mut human_decisions, mut incomplete) = (Vec::new(), Vec::new());
    for tenant in selection.tenants(trail)? {
        tolerated(
            trail
                .rows(&tenant, &selection.query(Column::ALL), |row| {
                    if !selection.takes(row) {
                        return Ok(true);
                    }
                    let text = |column| row.text(column).unwrap_or_default().to_owned();
                    let entry = |what: String| Entry {
                        id: text(Column::Id),
                        tenant: tenant.clone(),
                        at: row.at(),
                        action: text(Column::Action),
                        what,
                    };
                    *kinds.entry(text(Column::Kind)).or_default() += 1;
                    match (row.kind(), row.outcome()) {
                        (Some(Kind::Decided | Kind::Escalation), Some(outcome)) => {
                            *outcomes.entry(tenant.clone()).or_default().entry(outcome).or_default() += 1;
                            *decided_by
                                .entry(row.text(Column::PolicyHash).unwrap_or("imported").to_owned())
                                .or_default() += 1;
                        }
                        (Some(kind @ (Kind::Granted | Kind::Denied | Kind::Erased)), _)
                            if human_decisions.len() < LISTED_MAX =>
                        {
                            let about =
                                row.text(Column::Ref).or(row.text(Column::Reason)).unwrap_or("a standing grant");
                            human_decisions.push(entry(format!(
                                "{kind} by {} ({}): {about}",
                                text(Column::Actor),
                                row.actor_identified_by().unwrap_or_default()
                            )));
                        }
                        _ => {}
                    }
                    let withheld = if let Cell::Map(paths) = row.cell(Column::Withheld) { paths } else { Vec::new() };
                    let gaps: Vec<_> = withheld
                        .into_iter()
                        .chain(
                            INPUTS
                                .iter()
                                .filter(|(input, hash)| row.lacks(*input, *hash))
                                .map(|(input, _)| (input.name(), Cause::Erased.name())),
                        )
                        .collect();
                    gaps.iter()
                        .map(|(_, cause)| *cause)
                        .collect::<BTreeSet<_>>()
                        .into_iter()
                        .for_each(|cause| *incomplete_counts.entry(cause.to_owned()).or_default() += 1);
                    if !gaps.is_empty() && incomplete.len() < LISTED_MAX {
                        incomplete.push(entry(
                            gaps.iter().map(|(path, cause)| format!("{path} {cause}")).collect::<Vec<_>>().join(", "),
                        ));
                    }
                    Ok(true)
                })
                .map(drop),
        )?;
    }
    let in_period = |version: &&Version| {
        (!is_replaced(version) && selection.until.is_none_or(|until| version.at < until))
            || decided_by.contains_key(&version.policy_hash)
    };
    let versions = versions.iter().filter(in_period).cloned().collect();
    Ok(Period {
        since: selection.since,
        until: selection.until,
        made_at: now(),
        versions,
        decided_by,
        outcomes,
        kinds,
        human_decisions,
        incomplete_counts,
        incomplete,
        chain,
        replay,
    })
}
