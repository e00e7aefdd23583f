//! Why did this happen? One decision made again, rule by rule, with all that came of it.

use super::{approvals::Approval, audit, backfill::Backfill};
use crate::domain::{
    ErrorKind, Result,
    approval::ApprovalStatus,
    decimal::Amount,
    decision::{self, Alternatives, Cause, CounterStore, Finding, MemoryCounterStore, Outcome, Tri, Truth},
    digest::Key,
    event::{Column, Event, INPUTS, Kind, Row, Seq, SeqRanges},
    json::Json,
    policy::{Policy, Rule, TeamDecision, condition::Test, field::Reader, node::Node, tracker::Addend},
    text::clip,
    time::Time,
    view::Details,
};
use crate::encoding::{chain::Fault, event_json, yaml};
use crate::storage::{
    now,
    trail::{Query, Trail, tampered},
};
use serde::Serialize;
use serde_json::value::RawValue;
use std::collections::{BTreeMap, VecDeque};

/// The latest earlier actions that are listed for a limit or a mark.
const EARLIER_MAX: usize = 20;

#[derive(Serialize)]
pub struct Explanation {
    #[serde(skip)]
    pub decision: Event,
    #[serde(skip)]
    pub later: Vec<Event>,
    pub event: Box<RawValue>,
    /// Under the version that was in force. `None` for an event that no policy of ours decided.
    pub recorded: Option<Reasoning>,
    /// Whether deciding again gives the recorded outcome. `None` if that cannot be told.
    pub agrees: Option<bool>,
    /// Under the policy that was asked for.
    pub candidate: Option<Reasoning>,
    /// What is lacking from the record, and why.
    pub lacking: BTreeMap<String, String>,
    pub team_decision: Option<TeamDecision>,
    pub approval: Option<ApprovalStatus>,
    /// Approvals, releases, receipts, and the standing grants that a release names.
    pub related: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
pub struct Reasoning {
    pub policy_hash: String,
    /// With something lacking, the outcome that the gate would give in doubt.
    pub outcome: Outcome,
    pub rule: Option<String>,
    pub reason: Option<String>,
    pub route: Option<String>,
    pub signals: Vec<String>,
    /// Why the outcome cannot be told exactly.
    pub approximation: Option<String>,
    pub risk: Risk,
    pub rules: Vec<RuleTrace>,
}

#[derive(Serialize)]
pub struct Risk {
    pub score: u32,
    pub keywords: BTreeMap<String, u32>,
    pub threshold: Option<u32>,
}

#[derive(Serialize)]
pub struct RuleTrace {
    pub id: String,
    pub outcome: Outcome,
    pub advisory: bool,
    /// `matched`, `not_matched` or `undetermined`.
    pub status: &'static str,
    /// The conditions that settled it.
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub condition: String,
    pub value: String,
    pub holds: Tri,
    /// For a limit or a mark: the latest actions that it counted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Earlier>,
}

#[derive(Clone, Serialize)]
pub struct Earlier {
    pub id: String,
    pub seq: Seq,
    pub at: Time,
    pub action: String,
    pub amount: Amount,
    pub unreadable: Option<Cause>,
}

/// Explains an event; for one that is about a decision, that decision.
pub fn explain(trail: &Trail, event: Event, candidate: Option<&Policy>) -> Result<Explanation> {
    let decision = audit::decision_of(trail, event)?;
    check_absent_inputs(trail, &decision)?;
    let is_decision = Row::kind(&decision).is_some_and(Kind::is_decision);
    let policy = decision
        .policy_hash
        .as_deref()
        .filter(|_| is_decision)
        .map(|hash| Policy::from_document(&trail.policy(hash)?))
        .transpose()?;
    let recorded = policy.as_ref().map(|policy| reason(trail, policy, &decision)).transpose()?;
    let mut later = audit::about(trail, &decision)?;
    let grants: Vec<String> = later.iter().filter_map(Details::standing_grants).flatten().collect();
    let approval = Approval::of(decision.clone(), &later).ok().map(|approval| approval.hold.status(now()));
    for id in grants.iter().rev() {
        match audit::find_one(trail, Some(&decision.tenant), id) {
            Ok(grant) => later.insert(0, grant),
            // An extract may begin after the grant.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    let mut lacking = decision.withheld.clone().unwrap_or_default();
    lacking.extend(
        INPUTS
            .iter()
            .filter(|(input, hash)| decision.lacks(*input, *hash))
            .map(|(input, _)| (input.to_string(), Cause::Erased.to_string())),
    );
    let cited = policy.as_ref().and_then(|policy| {
        let id = policy.rules.iter().find(|rule| Some(&rule.id) == decision.rule.as_ref())?.decision.as_ref()?;
        policy.decisions.iter().find(|cited| cited.id == *id).cloned()
    });
    Ok(Explanation {
        event: event_json::raw(&decision),
        agrees: recorded
            .as_ref()
            .filter(|recorded| recorded.approximation.is_none())
            .map(|recorded| Some(recorded.outcome) == decision.outcome),
        recorded,
        candidate: candidate.filter(|_| is_decision).map(|policy| reason(trail, policy, &decision)).transpose()?,
        lacking,
        team_decision: cited,
        approval,
        related: later.iter().map(event_json::raw).collect(),
        later,
        decision,
    })
}

/// An input that is gone is shown as erased only if the chain records its erasure.
fn check_absent_inputs(trail: &Trail, event: &Event) -> Result<()> {
    // An extract's erasures may lie past its end.
    if !INPUTS.iter().any(|(input, hash)| event.lacks(*input, *hash)) || trail.starts.contains_key(&event.tenant) {
        return Ok(());
    }
    let later = Query::of(&[Column::Kind, Column::Detail]).seqs(event.seq + 1, Seq::MAX);
    let mut erasure = None;
    trail.rows(&event.tenant, &later, |row| {
        erasure = SeqRanges::erased_by(row).contains(event.seq).then(|| row.seq());
        Ok(erasure.is_none())
    })?;
    match erasure {
        Some(seq) => trail.event(&event.tenant, seq).map(drop),
        None => Err(tampered(&event.tenant, event.seq, Fault::PayloadMissing)),
    }
}

/// What the trackers held just before the decision, and the latest actions under the keys that it looks at.
struct Counted {
    counters: MemoryCounterStore,
    earlier: BTreeMap<(u32, Key), VecDeque<Earlier>>,
}

fn count(trail: &Trail, policy: &Policy, decision: &Event, finding: &Finding) -> Result<Counted> {
    let mut counted = Counted { counters: MemoryCounterStore::default(), earlier: BTreeMap::new() };
    for (rule, hit) in finding.hits.iter().map(|hit| (policy.rule(hit.rule), hit)) {
        let keys =
            [rule.after.zip(hit.session), rule.limit.map(|limit| limit.tracker).zip(hit.probe.map(|probe| probe.key))];
        counted.earlier.extend(keys.into_iter().flatten().map(|key| (key, VecDeque::new())));
    }
    let mut trackers: Vec<_> = counted.earlier.keys().map(|(tracker, _)| policy.tracker(*tracker).clone()).collect();
    trackers.dedup_by_key(|tracker| tracker.id);
    if trackers.is_empty() {
        return Ok(counted);
    }
    let backfill = Backfill { tenant: decision.tenant.clone(), trackers, clock: decision.at, last: decision.seq - 1 };
    let mut query = backfill.query();
    query.columns.push(Column::Id);
    trail.rows(&decision.tenant, &query, |row| {
        for (tracker, share) in decision::recorded_shares(&backfill.trackers, row) {
            counted.counters.add(tracker, share.key, row.at(), share.into())?;
            let is_own = |(index, key): &(u32, Key)| {
                policy.tracker(*index).id == tracker.id && (*key == share.key || share.key == Key::ANY)
            };
            for (_, list) in counted
                .earlier
                .iter_mut()
                .filter(|(key, _)| is_own(key) && row.at() > decision.at.minus(tracker.window.0))
            {
                let text = |column| row.text(column).unwrap_or_default().to_owned();
                list.push_back(Earlier {
                    id: text(Column::Id),
                    seq: row.seq(),
                    at: row.at(),
                    action: text(Column::Action),
                    amount: share.amount,
                    unreadable: share.doubt,
                });
                list.drain(..list.len().saturating_sub(EARLIER_MAX));
            }
        }
        Ok(true)
    })?;
    // The actions that are listed are evidence too, and fetching them checks them.
    let listed = counted.earlier.values().flatten().map(|earlier| (decision.tenant.clone(), earlier.seq));
    audit::fetch(trail, listed)?;
    Ok(counted)
}

fn reason(trail: &Trail, policy: &Policy, decision: &Event) -> Result<Reasoning> {
    let is_candidate = decision.policy_hash.as_ref() != Some(&policy.hash);
    let finding = decision::evaluate_planned(
        policy,
        &policy.plan(decision.action.as_deref().unwrap_or_default()),
        decision,
        is_candidate,
    );
    let mut counted = count(trail, policy, decision, &finding)?;
    let truths = decision::resolve(policy, &finding, decision.at, &mut counted.counters)?;
    let (verdict, approximation) = match Alternatives::of(policy, &truths, decision.rule.as_deref()) {
        Alternatives::Agree(verdict) => (verdict, None),
        Alternatives::Differ { rule, cause, field } => {
            let rule = policy.rule(rule);
            let field = rule.scope.fields.get(field as usize).map_or("an earlier action", |field| &field.name);
            let in_doubt = decision::Verdict::combine(policy, truths.iter().map(|(rule, truth)| (*rule, truth.live())));
            (in_doubt, Some(format!("the rule {} needs {field}, which is {cause}", rule.id)))
        }
    };
    let mut decided = Event { rule: None, route: None, ..decision.clone() };
    verdict.record(policy, finding.score, &mut decided);
    let (reader, mut rules) = (Reader::new(decision, finding.score, is_candidate), Vec::new());
    for (rule, index) in policy.rules.iter().zip(0..).filter(|_| Row::kind(decision) == Some(Kind::Decided)) {
        let truth = truths.iter().find(|(other, _)| *other == index).map_or(Tri::False, |(_, truth)| truth.live());
        let mut checks = checks(rule, &reader, decision.at);
        if checks.iter().all(|check| check.holds != Tri::False) {
            checks.extend(stateful_checks(policy, rule, &reader, decision.at, &mut counted)?);
        }
        checks.retain(|check| check.holds == truth);
        let status = ["not_matched", "undetermined", "matched"][truth as usize];
        rules.push(RuleTrace { id: rule.id.clone(), outcome: rule.outcome, advisory: rule.observe, status, checks });
    }
    let keywords = policy.risk.find(decision).0.into_iter().map(|index| policy.risk.keywords[index].clone()).collect();
    Ok(Reasoning {
        policy_hash: policy.hash.clone(),
        outcome: decided.outcome.unwrap_or(verdict.outcome),
        rule: decided.rule,
        reason: decided.reason,
        route: decided.route,
        signals: decided.signals.unwrap_or_default(),
        approximation,
        risk: Risk { score: finding.score.least, keywords, threshold: policy.risk.threshold },
        rules,
    })
}

fn check(condition: String, value: String, holds: impl Into<Tri>) -> Check {
    Check { condition: clip(&condition, 300), value: clip(&value, 300), holds: holds.into(), earlier: Vec::new() }
}

/// Each condition that needs no state, with whether it is in favour of the rule firing.
fn checks(rule: &Rule, reader: &Reader, at: Time) -> Vec<Check> {
    let (mut found, action) = (Vec::new(), reader.row.text(Column::Action).unwrap_or_default());
    if let Some(globs) = &rule.scope.actions {
        found.push(check(
            format!("match action: {}", globs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
            action.to_owned(),
            rule.scope.takes(action),
        ));
        if !rule.scope.takes(action) {
            return found;
        }
    }
    for (part, test) in &rule.scope.parts {
        settling(test, part, *part == "unless", reader, &mut found);
    }
    if !rule.during.is_empty() {
        found.push(check("during".to_owned(), at.to_string(), rule.during.iter().any(|window| window.holds(at))));
    }
    found
}

/// The tests on fields that give a test its value.
fn settling(test: &Test, part: &str, negated: bool, reader: &Reader, found: &mut Vec<Check>) {
    let truth = test.on_action(reader).live();
    match test {
        Test::All(tests) | Test::Any(tests) => {
            tests
                .iter()
                .filter(|test| test.on_action(reader).live() == truth)
                .for_each(|test| settling(test, part, negated, reader, found));
        }
        Test::Not(test) => settling(test, &format!("{part} not"), !negated, reader, found),
        Test::Field(field, _, written) => {
            let condition = format!("{part} {}: {}", field.name, yaml::flow(&Node::from_json(Json(written))));
            let value = reader.read(field).describe();
            found.push(check(
                condition,
                if field.column.is_none() { value.replace('"', "") } else { value },
                if negated { !truth } else { truth },
            ));
        }
        _ => {}
    }
}

fn stateful_checks(
    policy: &Policy,
    rule: &Rule,
    reader: &Reader,
    at: Time,
    counted: &mut Counted,
) -> Result<Vec<Check>> {
    let mut found = Vec::new();
    for (index, max) in rule
        .after
        .map(|marks| (marks, None))
        .into_iter()
        .chain(rule.limit.map(|limit| (limit.tracker, Some(limit.max))))
    {
        let tracker = policy.tracker(index);
        let per: Vec<_> =
            tracker.per.iter().map(|field| format!(" for {} {}", field.name, reader.read(field).describe())).collect();
        let condition = match max {
            Some(max) => format!(
                "limit: {} above {max} in {}{}",
                tracker.sum.as_ref().map_or("count".to_owned(), |sum| format!("sum of {}", sum.name)),
                tracker.window,
                per.concat()
            ),
            None => format!("after: an earlier action within {}{}", tracker.window, per.concat()),
        };
        found.push(match (tracker.addend(reader), tracker.key(reader)) {
            _ if tracker.is_mark && reader.row.text(Column::Session).is_none() => {
                check(condition, "no session".to_owned(), false)
            }
            (Addend::Absent, _) => check(condition, "no amount".to_owned(), false),
            (Addend::Invalid, _) => check(condition, "the amount is negative or no number".to_owned(), None),
            (Addend::Known(own), Err(_)) if max.is_some_and(|max| own > max) => {
                check(condition, format!("{own} alone"), true)
            }
            (Addend::Hidden(cause, _), _) | (_, Err((cause, _))) => check(condition, format!("({cause})"), None),
            (Addend::Known(own), Ok(key)) => {
                let before = counted.counters.total(tracker, key, at)?;
                let (above, mut value) = match max {
                    Some(max) => (
                        before.amount + own > max,
                        format!("{} earlier + {own} now = {}", before.amount, before.amount + own),
                    ),
                    None => (before.amount > Amount::ZERO, format!("{} found", before.amount)),
                };
                value.extend(before.doubt().map(|cause| format!(", and some that are {cause}")));
                let holds = if above || before.doubt().is_none() { Truth::from(above) } else { Truth::UNDETERMINED };
                Check {
                    earlier: counted.earlier.get(&(index, key)).cloned().unwrap_or_default().into(),
                    ..check(condition, value, holds.live())
                }
            }
        });
    }
    Ok(found)
}
