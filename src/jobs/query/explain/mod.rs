//! Explains a decision: makes it again rule by rule, and gathers the events that followed from it.

mod conditions;
mod explanation;
mod history;
mod limits;
mod origins;
mod reasoning;

pub use explanation::{Check, Earlier, Explanation, Reasoning, Risk, RuleTrace};

use super::{approvals::Approval, audit};
use crate::domain::{
    ErrorKind, Result,
    decision::Cause,
    event::{Column, Event, INPUTS, Kind, Row, Seq, SeqRanges},
    policy::{
        Policy, TeamDecision,
        baseline::recorded_name,
        engine::{ENGINE, engine_of},
    },
    stop,
    view::Details,
};
use crate::encoding::{chain::Fault, event_json};
use crate::jobs::PolicyCache;
use crate::storage::{
    now,
    trail::{Query, Trail, tampered},
};
use reasoning::decide_again;
use std::collections::BTreeMap;

/// Explains an event. For an event that refers to a decision, such as a receipt, it explains that decision.
pub fn explain(trail: &Trail, event: Event, candidate: Option<&Policy>) -> Result<Explanation> {
    let decision = audit::decision_of(trail, event)?;
    check_absent_inputs(trail, &decision)?;
    let is_decision = Row::kind(&decision).is_some_and(Kind::is_decision);

    let mut recorded = None;
    let mut agrees = None;
    let mut team_decision = None;
    let compiled = PolicyCache::default();
    let mut baseline = None;
    if is_decision && let Some(name) = recorded_name(&decision) {
        let policy = compiled.recorded(trail, &name)?;
        baseline = policy.baseline().cloned();
        let reasoning = decide_again(trail, &policy, &decision, engine_of(&decision))?;
        // A stop overrules the policy, so the reasoning only shows what would have been decided without it.
        if reasoning.approximation.is_none() && !stop::was_stopped(&decision) {
            agrees = Some(decision.outcome == Some(reasoning.outcome));
        }
        recorded = Some(reasoning);
        team_decision = cited_team_decision(&policy, &decision).cloned();
    }

    let referring = audit::about(trail, &decision)?;
    let approval = match Approval::of(decision.clone(), &referring) {
        Ok(approval) => Some(approval.hold.status(now())),
        Err(_) => None,
    };
    let later = with_standing_grants(trail, &decision, referring)?;

    let candidate = match candidate {
        // A candidate is shown under the baseline that the decision had.
        Some(policy) if is_decision && baseline.is_some() => {
            let joined = compiled.under(compiled.of(&policy.document)?, baseline.as_ref());
            Some(decide_again(trail, &joined, &decision, ENGINE)?)
        }
        Some(policy) if is_decision => Some(decide_again(trail, policy, &decision, ENGINE)?),
        _ => None,
    };

    Ok(Explanation {
        event: event_json::raw(&decision),
        recorded,
        agrees,
        candidate,
        lacking: lacking_inputs(&decision),
        team_decision,
        approval,
        related: later.iter().map(event_json::raw).collect(),
        later,
        decision,
    })
}

/// Fails if one of the event's inputs is gone and the chain records no erasure of it. Without this check, an input that
/// someone deleted from the archive would be shown as erased.
fn check_absent_inputs(trail: &Trail, event: &Event) -> Result<()> {
    let lacks_input = INPUTS.iter().any(|(input, hash)| event.lacks(*input, *hash));
    // An extract cannot be checked, since an erasure may lie past its end.
    let is_extract = trail.starts.contains_key(&event.tenant);
    if !lacks_input || is_extract {
        return Ok(());
    }
    let Some(erasure_seq) = find_erasure(trail, event)? else {
        return Err(tampered(&event.tenant, event.seq, Fault::PayloadMissing));
    };
    // Reading the erasure whole checks its hashes.
    trail.event(&event.tenant, erasure_seq)?;
    Ok(())
}

/// The `seq` of the first event that records the erasure of this one.
fn find_erasure(trail: &Trail, event: &Event) -> Result<Option<Seq>> {
    let query = Query::of(&[Column::Kind, Column::Detail]).seqs(event.seq + 1, Seq::MAX);
    let mut found = None;
    trail.rows(&event.tenant, &query, |row| {
        if SeqRanges::erased_by(row).contains(event.seq) {
            found = Some(row.seq());
            return Ok(false);
        }
        Ok(true)
    })?;
    Ok(found)
}

/// The team decision that the deciding rule cites.
fn cited_team_decision<'a>(policy: &'a Policy, decision: &Event) -> Option<&'a TeamDecision> {
    let rule_id = decision.rule.as_ref()?;
    let rule = policy.rules.iter().find(|rule| rule.id == *rule_id)?;
    let cited_id = rule.decision.as_ref()?;
    policy.decisions.iter().find(|team_decision| team_decision.id == *cited_id)
}

/// Puts the standing grants that `events` name in front of those events.
fn with_standing_grants(trail: &Trail, decision: &Event, mut events: Vec<Event>) -> Result<Vec<Event>> {
    let grant_ids: Vec<String> = events.iter().filter_map(Details::standing_grants).flatten().collect();
    for id in grant_ids.iter().rev() {
        match audit::find_one(trail, Some(&decision.tenant), id) {
            Ok(grant) => events.insert(0, grant),
            // An extract may begin after the grant.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(events)
}

/// The path of each value that was withheld or erased, with the cause.
fn lacking_inputs(decision: &Event) -> BTreeMap<String, String> {
    let mut lacking = decision.withheld.clone().unwrap_or_default();
    for (input, hash) in INPUTS {
        if decision.lacks(input, hash) {
            lacking.insert(input.to_string(), Cause::Erased.to_string());
        }
    }
    lacking
}
