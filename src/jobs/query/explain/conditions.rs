//! Explains the conditions of a rule that need no state: `match`, `when`, `unless` and `during`.

use super::explanation::Check;
use crate::domain::{
    decision::Tri,
    event::Column,
    json::Json,
    policy::{Rule, condition::Test, field::Reader, node::Node},
    time::Time,
};
use crate::encoding::yaml;

/// A check for each such condition. If the rule is not for this action at all, that is the only check.
pub(super) fn stateless_checks(rule: &Rule, reader: &Reader, at: Time) -> Vec<Check> {
    let mut checks = Vec::new();
    if let Some(globs) = &rule.scope.actions {
        let action = reader.row.text(Column::Action).unwrap_or_default();
        let patterns: Vec<String> = globs.iter().map(ToString::to_string).collect();
        let condition = format!("match action: {}", patterns.join(", "));
        let is_for_action = rule.scope.takes(action);
        checks.push(Check::new(&condition, action, Tri::from(is_for_action)));
        if !is_for_action {
            return checks;
        }
    }
    for (part, test) in &rule.scope.parts {
        let nesting = Nesting { label: (*part).to_owned(), is_negated: *part == "unless" };
        add_deciding_checks(test, &nesting, reader, &mut checks);
    }
    if !rule.during.is_empty() {
        let is_during = rule.during.iter().any(|window| window.holds(at));
        checks.push(Check::new("during", &at.to_string(), Tri::from(is_during)));
    }
    checks
}

/// Where a test stands in its rule.
struct Nesting {
    /// The words that lead to the test, such as `when` or `unless not`.
    label: String,
    /// Whether a true test counts against the rule matching.
    is_negated: bool,
}

impl Nesting {
    fn under_not(&self) -> Self {
        Self { label: format!("{} not", self.label), is_negated: !self.is_negated }
    }
}

/// Adds a check for each test of a field that gives `test` its truth.
fn add_deciding_checks(test: &Test, nesting: &Nesting, reader: &Reader, checks: &mut Vec<Check>) {
    let truth = test.on_action(reader).live();
    match test {
        Test::All(tests) | Test::Any(tests) => {
            // A group takes its truth from the members that have the same truth.
            for member in tests {
                if member.on_action(reader).live() == truth {
                    add_deciding_checks(member, nesting, reader, checks);
                }
            }
        }
        Test::Not(inner) => add_deciding_checks(inner, &nesting.under_not(), reader, checks),
        Test::Field(field, _, written) => {
            let as_yaml = yaml::flow(&Node::from_json(Json(written)));
            let condition = format!("{} {}: {as_yaml}", nesting.label, field.name);
            let mut value = reader.look_up(field).describe();
            // The only field without a column is the risk score, which is a number and so is shown without quotes.
            if field.column.is_none() {
                value = value.replace('"', "");
            }
            let holds = if nesting.is_negated { !truth } else { truth };
            checks.push(Check::new(&condition, &value, holds));
        }
        _ => {}
    }
}
