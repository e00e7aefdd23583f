//! Runs an operator whose operand is another field of the action, as in `{gt: {field: context.limit}}`.

use super::{
    comparison::compare_numbers,
    source::Source,
    text_operators::{TextOperator, TextTest},
    tree::Operator,
};
use crate::domain::{
    json::{Json, Shape},
    policy::{
        field::{Field, Reader, Value},
        truth::{Cause, Truth},
    },
};

/// Tests `value`, which came from `source` and is present, against the value of `operand_field`.
pub(super) fn test<'a>(
    operator: Operator,
    value: &Value<'a>,
    source: Source,
    operand_field: &Field,
    reader: &'a Reader<'a>,
) -> Truth {
    if !reader.spend(operand_field, value) {
        return Truth::UNDETERMINED;
    }
    let operand = reader.look_up(operand_field);
    let operand_source = Source::of(operand_field);
    if let Some(truth) = operand_source.truth_if_unavailable(&operand, reader) {
        return truth;
    }
    match operator {
        Operator::Eq => are_equal(value, source, &operand, operand_source),
        Operator::In => {
            let items = reader.items(&operand);
            Truth::any(items.iter().map(|item| match operand_source.truth_if_unavailable(item, reader) {
                Some(truth) => truth,
                None => are_equal(value, source, item, operand_source),
            }))
        }
        Operator::Compare(comparison) => comparison.on(value, operand.digits()).into(),
        Operator::Text(operator) => {
            let takes_list =
                matches!(operator, TextOperator::Runs | TextOperator::OnlyRuns) && !reader.is_first_engine();
            if value.as_text().is_none() && !takes_list {
                return Truth::UNDETERMINED;
            }
            let items = reader.items(&operand);
            test_text(operator, value, source, &items, operand_field, reader)
        }
    }
}

/// Compares two values that are both present.
fn are_equal(left: &Value, left_source: Source, right: &Value, right_source: Source) -> Truth {
    match (left, right) {
        (Value::Partly(..), _) => left_source.unknown(Cause::Masked),
        (_, Value::Partly(..)) => right_source.unknown(Cause::Masked),
        (Value::Text(left), Value::Text(right)) => Truth::from(left == right),
        (Value::Other(left), Value::Other(right)) if left.shape() == right.shape() && left.shape() != Shape::Number => {
            Truth::from(canonical_text(*left) == canonical_text(*right))
        }
        _ => are_equal_numbers(left, right),
    }
}

fn canonical_text(json: Json) -> String {
    let mut out = String::new();
    json.write_by_value(&mut out);
    out
}

/// The result is undetermined unless each value is a number, or text that spells one.
fn are_equal_numbers(left: &Value, right: &Value) -> Truth {
    if let Some(left) = left.digits()
        && let Some(right) = right.digits()
        && let Some(order) = compare_numbers(left, right)
    {
        return Truth::from(order.is_eq());
    }
    Truth::UNDETERMINED
}

/// Compiles the items of the operand that are text, and tests `value` against them. An item that is hidden, or is not
/// text, might have matched too, so it can keep the result from being false.
fn test_text(
    operator: TextOperator,
    value: &Value,
    source: Source,
    items: &[Value],
    operand_field: &Field,
    reader: &Reader,
) -> Truth {
    let operands: Vec<_> = items.iter().filter_map(Value::as_text).collect();
    let against_texts = match TextTest::at_run_time(operator, &operands, operand_field) {
        Some(test) if let Some(text) = value.as_text() => test.on_text(text, source, reader),
        Some(test) => test.on_other(value, source, reader),
        None => Truth::UNDETERMINED,
    };
    let operand_source = Source::of(operand_field);
    let other_items = items.iter().filter(|item| item.as_text().is_none());
    let against_others = other_items.map(|item| operand_source.truth_of_unusable(item, reader));
    Truth::any(against_others.chain([against_texts]))
}
