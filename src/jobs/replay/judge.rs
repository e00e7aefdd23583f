//! Compares one recorded decision with the verdict that a policy gives it.

use super::report::Change;
use crate::domain::{
    Result,
    approval::Requirement,
    decision::{self, Alternatives, Cause, CounterStore, Finding, Outcome, Route, Terms, Truth, Verdict},
    event::{Cell, Column, Kind, Row},
    policy::{Policy, Rule, engine::engine_of},
    stop,
    view::Details,
};
use std::cmp::Ordering;

/// The field that holds an escalation's category.
const CATEGORY_FIELD: &str = "args.category";

pub(super) enum Judgement<'a> {
    Compared(Comparison<'a>),
    /// The record does not hold enough to tell the outcome.
    NotReplayed {
        cause: Cause,
        /// The rule that the outcome depends on.
        rule: Option<&'a str>,
        /// The field that this rule lacked.
        field: Option<&'a str>,
        /// The rules that may have fired.
        undecided: Vec<&'a str>,
    },
}

/// A decision that was made again, beside what it was before.
pub(super) struct Comparison<'a> {
    pub policy: &'a Policy,
    pub before: Outcome,
    pub verdict: Verdict,
    /// Whether the new verdict is enforced.
    pub enforced: bool,
    /// Set for a hold.
    pub terms: Option<Terms<'a>>,
    /// What each policy needs, if the baseline and the tenant's policy both hold the action.
    pub requirements: Vec<Requirement>,
    /// Whether a stop blocked the action. No policy changes that.
    pub is_stopped: bool,
    /// Set for a hold or an escalation.
    pub routing: Option<Routing>,
    pub change: Option<Change>,
    /// The rules that may or may not have fired, though the outcome is the same either way.
    pub undecided: Vec<&'a str>,
}

/// How people hear of a hold or an escalation, and why.
#[derive(Clone, Copy)]
pub(super) struct Routing {
    pub route: Route,
    pub reason: &'static str,
}

/// An outcome, and whether it is enforced.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Effect {
    pub outcome: Outcome,
    pub enforced: bool,
}

/// The words for the two sides of a comparison: outcomes, or routes for an escalation.
pub(super) struct Sides<'r> {
    pub before: &'r str,
    pub after: &'static str,
}

impl<'a> Judgement<'a> {
    /// Judges a row under `policy`, which is `None` if another tool made the decision. `is_own_version` says that
    /// `policy` is the version that the row was recorded with.
    ///
    /// `requirements_before` replaces the requirements that the row has recorded.
    pub fn of(
        row: &impl Row,
        requirements_before: Option<&[Requirement]>,
        policy: Option<&'a Policy>,
        finding: &Finding,
        is_own_version: bool,
        counters: &mut dyn CounterStore,
    ) -> Result<Self> {
        let Some(policy) = policy else { return Ok(Self::imported()) };
        let Some(before) = row.outcome() else { return Ok(Self::imported()) };
        if before == Outcome::Block && stop::was_stopped(row) {
            return Ok(Self::stopped(policy, finding));
        }
        let is_escalation = row.kind() == Some(Kind::Escalation);
        if is_escalation && route_needs_masked_category(row, policy) {
            return Ok(Self::NotReplayed {
                cause: Cause::Masked,
                rule: Some("escalate.always"),
                field: Some(CATEGORY_FIELD),
                undecided: Vec::new(),
            });
        }

        let truths = decision::resolve(policy, finding, row.at(), counters)?;
        let rule_id = |(rule, _): &(u32, Truth)| &*policy.rule(*rule).id;
        let verdict = match Alternatives::of(policy, &truths, row.text(Column::Rule)) {
            Alternatives::Agree(verdict) if is_escalation => Verdict { outcome: Outcome::Allow, ..verdict },
            Alternatives::Agree(verdict) => verdict,
            Alternatives::Differ { rule, cause, field } => {
                let rule = policy.rule(rule);
                let undecided = truths.iter().map(rule_id).collect();
                return Ok(Self::NotReplayed {
                    cause,
                    rule: Some(&rule.id),
                    field: field_name(rule, field),
                    undecided,
                });
            }
        };

        let terms = if verdict.outcome == Outcome::RequireApproval { Some(verdict.terms(policy)) } else { None };
        let routing = if is_escalation {
            Some(Routing::of(policy, row.text(Column::Category), row))
        } else {
            terms.as_ref().map(|terms| Routing::of(policy, terms.category, row))
        };
        let undecided = truths.iter().filter(|(_, truth)| truth.cause.is_some()).map(rule_id).collect();
        let enforced = verdict.is_enforced(policy);
        let requirements = verdict.requirements(policy);
        let mut comparison = Comparison {
            policy,
            before,
            verdict,
            enforced,
            terms,
            requirements,
            is_stopped: false,
            routing,
            change: None,
            undecided,
        };
        comparison.change = comparison.change_from(row, requirements_before);
        // One policy's hold can hide whether the other's rule fired, which changes the terms and not the outcome.
        if is_own_version
            && comparison.change.is_some()
            && policy.baseline().is_some()
            && let Some((rule, truth)) = truths.iter().find(|(_, truth)| truth.cause.is_some())
            && let Some(cause) = truth.cause
            && before == comparison.verdict.outcome
        {
            let rule = policy.rule(*rule);
            let field = field_name(rule, truth.field);
            return Ok(Self::NotReplayed { cause, rule: Some(&rule.id), field, undecided: comparison.undecided });
        }
        // A later engine may rightly have decided otherwise, so its difference is not reported as a change.
        if is_own_version && comparison.change.is_some() && row.int(Column::Engine) != Some(engine_of(row)) {
            let undecided = truths.iter().map(rule_id).collect();
            return Ok(Self::NotReplayed { cause: Cause::Engine, rule: None, field: None, undecided });
        }
        Ok(Self::Compared(comparison))
    }

    fn stopped(policy: &'a Policy, finding: &Finding) -> Self {
        Self::Compared(Comparison {
            policy,
            before: Outcome::Block,
            verdict: Verdict::blocked(),
            enforced: true,
            terms: None,
            requirements: Vec::new(),
            is_stopped: true,
            routing: None,
            change: None,
            undecided: finding.hits.iter().map(|hit| &*policy.rule(hit.rule).id).collect(),
        })
    }

    fn imported() -> Self {
        Self::NotReplayed { cause: Cause::Imported, rule: None, field: None, undecided: Vec::new() }
    }

    /// The rules of which this judgement does not tell whether they fired.
    pub fn undecided(&self) -> &[&'a str] {
        match self {
            Self::Compared(comparison) => &comparison.undecided,
            Self::NotReplayed { undecided, .. } => undecided,
        }
    }

    /// The effect of the new verdict. `None` if the decision was not replayed.
    pub fn effect(&self) -> Option<Effect> {
        match self {
            Self::Compared(Comparison { verdict, enforced, .. }) => {
                Some(Effect { outcome: verdict.outcome, enforced: *enforced })
            }
            Self::NotReplayed { .. } => None,
        }
    }

    /// Whether the decision changed, or was not replayed.
    pub fn is_notable(&self) -> bool {
        match self {
            Self::Compared(comparison) => comparison.change.is_some(),
            Self::NotReplayed { .. } => true,
        }
    }
}

/// Whether this policy's route for an escalation depends on a category that was masked in the record.
fn route_needs_masked_category(row: &impl Row, policy: &Policy) -> bool {
    let is_masked = row.text(Column::Category).is_none()
        && matches!(row.cell(Column::Withheld), Cell::Map(paths) if paths.contains(&(CATEGORY_FIELD, "masked")));
    is_masked && !policy.is_named_in(row) && !policy.escalate_always.is_empty() && !row.is_urgent()
}

/// The name of the rule's field at this index, as a report shows it.
fn field_name(rule: &Rule, index: u32) -> Option<&str> {
    if index == Truth::EARLIER {
        return Some("(an earlier action)");
    }
    rule.field_name(index)
}

impl Routing {
    fn of(policy: &Policy, category: Option<&str>, row: &impl Row) -> Self {
        let (route, reason) = decision::routing(policy, category, row.is_urgent());
        Self { route, reason }
    }
}

impl Comparison<'_> {
    /// The id of the rule that decides now. `None` if the default does.
    pub fn rule(&self) -> Option<&str> {
        if self.is_stopped {
            return Some(stop::RULE);
        }
        self.verdict.rule.map(|rule| &*self.policy.rule(rule).id)
    }

    /// The routing of an escalation. `None` for every other decision, a hold included.
    pub fn escalation_routing(&self) -> Option<Routing> {
        if self.terms.is_some() { None } else { self.routing }
    }

    fn change_from(&self, row: &impl Row, requirements_before: Option<&[Requirement]>) -> Option<Change> {
        let after = self.verdict.outcome;
        let went_ahead = self.before.goes_ahead(row.enforced());
        let goes_ahead = after.goes_ahead(self.enforced);
        let recorded_requirements =
            if self.terms.is_some() && requirements_before.is_none() { row.hold_requirements() } else { Vec::new() };
        let requirements_before = requirements_before.unwrap_or(&recorded_requirements);
        let quorum = self.compare_quorum(row, requirements_before);
        if after < self.before || (goes_ahead && !went_ahead) || quorum == Some(Ordering::Less) {
            Some(Change::Loosened)
        } else if after > self.before || (went_ahead && !goes_ahead) || quorum == Some(Ordering::Greater) {
            Some(Change::Tightened)
        } else if self.is_rerouted(row) || self.requirements != requirements_before {
            Some(Change::Rerouted)
        } else {
            None
        }
    }

    /// How the new quorum compares with the recorded one. `None` unless both sides are holds with a quorum.
    ///
    /// Where the highest quorums are equal, the votes that both policies ask for together decide.
    fn compare_quorum(&self, row: &impl Row, requirements_before: &[Requirement]) -> Option<Ordering> {
        let terms = self.terms.as_ref()?;
        if self.before != self.verdict.outcome {
            return None;
        }
        let recorded = row.int(Column::Quorum)?;
        let votes = |requirements: &[Requirement], quorum: i64| {
            requirements.iter().map(|requirement| requirement.quorum).fold(0, i64::saturating_add).max(quorum)
        };
        let by_all_votes = votes(&self.requirements, terms.quorum).cmp(&votes(requirements_before, recorded));
        Some(terms.quorum.cmp(&recorded).then(by_all_votes))
    }

    /// Whether the route or the approvers differ from the recorded ones.
    fn is_rerouted(&self, row: &impl Row) -> bool {
        let Some(routing) = self.routing else { return false };
        // History from another tool has no route to compare with.
        let Some(recorded_route) = row.text(Column::Route) else { return false };
        if routing.route.name() != recorded_route {
            return true;
        }
        let Some(terms) = &self.terms else { return false };
        let recorded = row.list(Column::Approvers);
        recorded.len() != terms.approvers.len() || recorded.iter().any(|approver| !terms.approvers.contains(approver))
    }

    pub fn sides<'r>(&self, row: &'r impl Row) -> Sides<'r> {
        match self.escalation_routing() {
            Some(routing) => Sides { before: row.text(Column::Route).unwrap_or_default(), after: routing.route.name() },
            None => Sides { before: self.before.name(), after: self.verdict.outcome.name() },
        }
    }

    /// Describes the part of a change that its two sides do not show: enforcement, or the terms of a hold.
    pub fn nuance(&self, row: &impl Row) -> Option<String> {
        if self.change.is_none() || self.escalation_routing().is_some() {
            return None;
        }
        let after = self.verdict.outcome;
        let either_stops = self.before >= Outcome::RequireApproval || after >= Outcome::RequireApproval;
        if row.enforced() != self.enforced && either_stops {
            let enforcement = if self.enforced { "now enforced" } else { "not enforced" };
            return Some(enforcement.to_owned());
        }
        if self.before != after {
            return None;
        }
        let terms = self.terms.as_ref()?;
        let route = self.routing?.route;
        let approvers = if terms.approvers.is_empty() { "anyone".to_owned() } else { terms.approvers.join(", ") };
        Some(format!("now {} of {approvers}, by {route}", terms.quorum))
    }
}
