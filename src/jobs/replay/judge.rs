//! Compares one recorded decision with what a policy makes of it.

use super::owned;
use crate::domain::{
    Result, Tenant,
    decision::{self, Alternatives, Cause, CounterStore, ENGINE, Finding, Outcome, Route, Terms, Truth, Verdict},
    event::{Cell, Column, Kind, Row, Seq},
    named_enum,
    policy::Policy,
    time::Time,
    view::Details,
};
use serde::Serialize;

named_enum! {
    /// In the order in which people should hear of them.
    Change, "change" { Loosened = "loosened", Tightened = "tightened", Rerouted = "rerouted" }
}

pub(super) enum Judgement<'a> {
    Compared(Comparison<'a>),
    NotReplayed { cause: Cause, rule: Option<&'a str>, field: Option<&'a str>, undecided: Vec<&'a str> },
}

pub(super) struct Comparison<'a> {
    pub policy: &'a Policy,
    pub before: Outcome,
    pub verdict: Verdict,
    pub enforced: bool,
    /// Set for a hold.
    pub terms: Option<Terms<'a>>,
    /// Set for a hold or an escalation, with the reason.
    pub route: Option<(Route, &'static str)>,
    pub change: Option<Change>,
    /// The rules that may or may not have fired, though the outcome is the same either way.
    pub undecided: Vec<&'a str>,
}

impl<'a> Judgement<'a> {
    pub fn of(
        row: &impl Row,
        policy: Option<&'a Policy>,
        finding: &Finding,
        is_own_version: bool,
        counters: &mut dyn CounterStore,
    ) -> Result<Self> {
        let (Some(policy), Some(before)) = (policy, row.outcome()) else {
            return Ok(Self::NotReplayed { cause: Cause::Imported, rule: None, field: None, undecided: Vec::new() });
        };
        let is_escalation = row.kind() == Some(Kind::Escalation);
        let is_hidden = is_escalation
            && row.text(Column::Category).is_none()
            && matches!(row.cell(Column::Withheld), Cell::Map(paths) if paths.contains(&("args.category", "masked")));
        if is_hidden
            && row.text(Column::PolicyHash) != Some(&policy.hash)
            && !policy.escalate_always.is_empty()
            && !row.is_urgent()
        {
            return Ok(Self::NotReplayed {
                cause: Cause::Masked,
                rule: Some("escalate.always"),
                field: Some("args.category"),
                undecided: Vec::new(),
            });
        }
        let truths = decision::resolve(policy, finding, row.at(), counters)?;
        let id = |(rule, _): &(u32, Truth)| &*policy.rule(*rule).id;
        let reached = || truths.iter().map(id).collect();
        let verdict = match Alternatives::of(policy, &truths, row.text(Column::Rule)) {
            Alternatives::Agree(verdict) if is_escalation => Verdict { outcome: Outcome::Allow, ..verdict },
            Alternatives::Agree(verdict) => verdict,
            Alternatives::Differ { rule, cause, field } => {
                let rule = policy.rule(rule);
                let field = if field == Truth::EARLIER {
                    Some("(an earlier action)")
                } else {
                    rule.scope.fields.get(field as usize).map(|field| &*field.name)
                };
                return Ok(Self::NotReplayed { cause, rule: Some(&rule.id), field, undecided: reached() });
            }
        };
        let terms = (verdict.outcome == Outcome::RequireApproval).then(|| verdict.terms(policy));
        let category =
            if is_escalation { Some(row.text(Column::Category)) } else { terms.as_ref().map(|terms| terms.category) };
        let route = category.map(|category| decision::routing(policy, category, row.is_urgent()));
        let undecided = truths.iter().filter(|(_, truth)| truth.cause.is_some()).map(id).collect();
        let mut comparison =
            Comparison { policy, before, verdict, enforced: policy.enforced, terms, route, change: None, undecided };
        comparison.change = comparison.change_from(row);
        if is_own_version && comparison.change.is_some() && row.int(Column::Engine) != Some(ENGINE) {
            return Ok(Self::NotReplayed { cause: Cause::Engine, rule: None, field: None, undecided: reached() });
        }
        Ok(Self::Compared(comparison))
    }

    /// The rules of which this judgement does not tell whether they fired.
    pub fn undecided(&self) -> &[&'a str] {
        match self {
            Self::Compared(comparison) => &comparison.undecided,
            Self::NotReplayed { undecided, .. } => undecided,
        }
    }

    /// The new outcome, and whether it is enforced.
    pub fn outcome(&self) -> Option<(Outcome, bool)> {
        if let Self::Compared(comparison) = self {
            Some((comparison.verdict.outcome, comparison.enforced))
        } else {
            None
        }
    }

    pub fn is_notable(&self) -> bool {
        !matches!(self, Self::Compared(Comparison { change: None, .. }))
    }
}

impl Comparison<'_> {
    pub fn rule(&self) -> Option<&str> {
        self.verdict.rule.map(|rule| &*self.policy.rule(rule).id)
    }

    fn change_from(&self, row: &impl Row) -> Option<Change> {
        let (before, after) = (self.before, self.verdict.outcome);
        let (went, goes) = (before.goes_ahead(row.enforced()), after.goes_ahead(self.enforced));
        let quorums = self
            .terms
            .as_ref()
            .filter(|_| before == after)
            .and_then(|terms| Some(terms.quorum.cmp(&row.int(Column::Quorum)?)));
        if after < before || (goes && !went) || quorums.is_some_and(|order| order.is_lt()) {
            return Some(Change::Loosened);
        }
        if after > before || (went && !goes) || quorums.is_some_and(|order| order.is_gt()) {
            return Some(Change::Tightened);
        }
        // History from another tool has no route to compare with.
        let ((route, _), recorded) = self.route.zip(row.text(Column::Route))?;
        let other_approvers = self.terms.as_ref().is_some_and(|terms| {
            let recorded = row.list(Column::Approvers);
            recorded.len() != terms.approvers.len()
                || recorded.iter().any(|approver| !terms.approvers.contains(approver))
        });
        (route.name() != recorded || other_approvers).then_some(Change::Rerouted)
    }

    /// How the two sides read: outcomes, or routes for an escalation.
    pub fn sides<'r>(&self, row: &'r impl Row) -> (&'r str, &'static str) {
        match self.route.filter(|_| self.terms.is_none()) {
            Some((route, _)) => (row.text(Column::Route).unwrap_or_default(), route.name()),
            None => (self.before.name(), self.verdict.outcome.name()),
        }
    }

    /// What differs when the outcome does not say it all.
    pub fn nuance(&self, row: &impl Row) -> Option<String> {
        let stops = |outcome: Outcome| outcome >= Outcome::RequireApproval;
        if self.change.is_none() || (self.route.is_some() && self.terms.is_none()) {
            None
        } else if row.enforced() != self.enforced && (stops(self.before) || stops(self.verdict.outcome)) {
            Some(if self.enforced { "now enforced" } else { "not enforced" }.to_owned())
        } else {
            let (terms, (route, _)) =
                self.terms.as_ref().zip(self.route).filter(|_| self.before == self.verdict.outcome)?;
            let approvers = if terms.approvers.is_empty() { "anyone".to_owned() } else { terms.approvers.join(", ") };
            Some(format!("now {} of {approvers}, by {route}", terms.quorum))
        }
    }
}

/// One event of a replay, as every door shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub audit_event_id: String,
    pub request_id: Option<String>,
    pub tenant: Tenant,
    pub seq: Seq,
    pub at: Time,
    pub kind: String,
    pub agent: Option<String>,
    pub session: Option<String>,
    pub action: Option<String>,
    pub target: Option<String>,
    pub category: Option<String>,
    pub original: Option<String>,
    /// `None` if it was not replayed.
    pub replayed: Option<String>,
    pub changed: bool,
    pub change: Option<Change>,
    pub original_rule: Option<String>,
    /// The rule that decides now, or that could not be decided.
    pub rule: Option<String>,
    pub not_replayed: Option<Cause>,
    /// The field that the rule lacked.
    pub field: Option<String>,
    pub detail: String,
}

impl Line {
    /// With no judgement, the event is context, which comes back as it was.
    pub(super) fn new(tenant: &Tenant, row: &impl Row, judgement: Option<&Judgement>) -> Self {
        let kind = row.text(Column::Kind).unwrap_or_default();
        let word = row.stated_outcome().or_else(|| row.receipt_status());
        let original =
            owned(row, Column::Outcome).or(word.map(Into::into)).or_else(|| Some(kind.rsplit('.').next()?.to_owned()));
        let mut line = Self {
            audit_event_id: owned(row, Column::Id).unwrap_or_default(),
            request_id: owned(row, Column::RequestId),
            tenant: tenant.clone(),
            seq: row.seq(),
            at: row.at(),
            kind: kind.to_owned(),
            agent: owned(row, Column::Agent),
            session: owned(row, Column::Session),
            action: owned(row, Column::Action),
            target: owned(row, Column::Target),
            category: owned(row, Column::Category),
            replayed: original.clone(),
            original,
            changed: false,
            change: None,
            original_rule: owned(row, Column::Rule),
            rule: None,
            not_replayed: None,
            field: None,
            detail: row.text(Column::Actor).map_or("context, kept as recorded".to_owned(), |actor| {
                format!("by {actor}; context, kept as recorded")
            }),
        };
        match judgement {
            None => {}
            Some(Judgement::NotReplayed { cause, rule, field, .. }) => {
                (line.replayed, line.not_replayed) = (None, Some(*cause));
                (line.rule, line.field) = (rule.map(str::to_owned), field.map(str::to_owned));
                line.detail = match rule.zip(*field) {
                    Some((rule, field)) => format!("not replayed: the rule {rule} needs {field}, which is {cause}"),
                    None if *cause == Cause::Imported => {
                        "not replayed: imported, so no version of ours decided it".to_owned()
                    }
                    None => "not replayed: it was decided by another engine version".to_owned(),
                };
            }
            Some(Judgement::Compared(comparison)) => {
                let (original, replayed) = comparison.sides(row);
                (line.original, line.replayed) = (Some(original.to_owned()), Some(replayed.to_owned()));
                (line.changed, line.change, line.rule) =
                    (comparison.change.is_some(), comparison.change, comparison.rule().map(str::to_owned));
                let reason = comparison.verdict.rule.and_then(|rule| comparison.policy.rule(rule).reason.as_deref());
                let why = comparison
                    .route
                    .filter(|_| comparison.terms.is_none())
                    .map(|(_, why)| why)
                    .or(reason)
                    .or(comparison.rule())
                    .unwrap_or("no_rule_fired");
                line.detail = comparison.nuance(row).map_or(why.to_owned(), |nuance| format!("{why} ({nuance})"));
            }
        }
        line
    }
}
