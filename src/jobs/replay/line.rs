//! One event of a replay, in the form that the CLI, REST and MCP show.

use super::{
    judge::{Comparison, Judgement},
    report::Change,
};
use crate::domain::{
    Result, Tenant,
    decision::Cause,
    event::{Column, Row, Seq},
    time::Time,
    view::Details,
};
use serde::Serialize;

/// Receives each line, with the index of its candidate.
pub type Sink<'a> = &'a mut dyn FnMut(usize, Line) -> Result<()>;

/// One recorded event, beside what the replay made of it.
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
    /// The outcome before; the route, for an escalation; a short status, for an event that is no decision.
    pub original: Option<String>,
    /// The same after the replay. `None` if the decision was not replayed.
    pub replayed: Option<String>,
    pub changed: bool,
    pub change: Option<Change>,
    pub original_rule: Option<String>,
    /// The rule that decides now, or that could not be decided.
    pub rule: Option<String>,
    /// Why the decision was not replayed.
    pub not_replayed: Option<Cause>,
    /// The field that the rule lacked.
    pub field: Option<String>,
    /// An explanation for people.
    pub detail: String,
}

impl Line {
    /// An event with no judgement is context, and is shown as it was recorded.
    pub(super) fn new(tenant: &Tenant, row: &impl Row, judgement: Option<&Judgement>) -> Self {
        let mut line = Self::as_recorded(tenant, row);
        match judgement {
            None => {}
            Some(Judgement::NotReplayed { cause, rule, field, .. }) => line.set_not_replayed(*cause, *rule, *field),
            Some(Judgement::Compared(comparison)) => line.set_comparison(row, comparison),
        }
        line
    }

    fn as_recorded(tenant: &Tenant, row: &impl Row) -> Self {
        let text = |column| row.text(column).map(str::to_owned);
        let kind = row.text(Column::Kind).unwrap_or_default();
        let original = recorded_status(row, kind);
        let detail = match row.text(Column::Actor) {
            Some(actor) => format!("by {actor}; context, kept as recorded"),
            None => "context, kept as recorded".to_owned(),
        };
        Self {
            audit_event_id: text(Column::Id).unwrap_or_default(),
            request_id: text(Column::RequestId),
            tenant: tenant.clone(),
            seq: row.seq(),
            at: row.at(),
            kind: kind.to_owned(),
            agent: text(Column::Agent),
            session: text(Column::Session),
            action: text(Column::Action),
            target: text(Column::Target),
            category: text(Column::Category),
            replayed: original.clone(),
            original,
            changed: false,
            change: None,
            original_rule: text(Column::Rule),
            rule: None,
            not_replayed: None,
            field: None,
            detail,
        }
    }

    fn set_not_replayed(&mut self, cause: Cause, rule: Option<&str>, field: Option<&str>) {
        self.replayed = None;
        self.not_replayed = Some(cause);
        self.rule = rule.map(str::to_owned);
        self.field = field.map(str::to_owned);
        self.detail = match rule.zip(field) {
            Some((rule, field)) => format!("not replayed: the rule {rule} needs {field}, which is {cause}"),
            None if cause == Cause::Imported => "not replayed: imported, so no version of ours decided it".to_owned(),
            None => "not replayed: it was decided by another engine version".to_owned(),
        };
    }

    fn set_comparison(&mut self, row: &impl Row, comparison: &Comparison) {
        let sides = comparison.sides(row);
        self.original = Some(sides.before.to_owned());
        self.replayed = Some(sides.after.to_owned());
        self.changed = comparison.change.is_some();
        self.change = comparison.change;
        self.rule = comparison.rule().map(str::to_owned);
        let reason = new_reason(comparison);
        self.detail = match comparison.nuance(row) {
            Some(nuance) => format!("{reason} ({nuance})"),
            None => reason.to_owned(),
        };
    }
}

/// One word for what an event recorded: its outcome, else its status, else the last part of its kind.
fn recorded_status(row: &impl Row, kind: &str) -> Option<String> {
    if let Some(outcome) = row.text(Column::Outcome) {
        return Some(outcome.to_owned());
    }
    if let Some(status) = row.stated_outcome().or_else(|| row.receipt_status()) {
        return Some(status.into());
    }
    kind.rsplit('.').next().map(str::to_owned)
}

/// Why the decision comes out as it does now.
fn new_reason<'a>(comparison: &'a Comparison) -> &'a str {
    if let Some(routing) = comparison.escalation_routing() {
        return routing.reason;
    }
    if comparison.is_stopped {
        return "a stop was in force, and no policy lifts one";
    }
    if comparison.verdict.undetermined_rule().is_some() {
        return "the rule is undetermined: something that it needs could not be read";
    }
    let Some(index) = comparison.verdict.rule else { return "no_rule_fired" };
    let rule = comparison.policy.rule(index);
    rule.reason.as_deref().unwrap_or(&rule.id)
}
