//! Tells from the JSON of two conditions whether one holds whenever the other does.
//!
//! The answer is conservative: where the text does not show the implication, the answer is no.

use crate::domain::{
    decimal::Decimal,
    json::{self, Json, Shape},
};
use std::{cmp::Ordering, collections::BTreeSet};

/// Whether `wide` holds whenever `narrow` does. Named lists must have been expanded with `expand_lists`.
pub(super) fn implies(narrow: Json, wide: Json) -> bool {
    if narrow == wide {
        return true;
    }
    match (narrow.shape(), wide.shape()) {
        // A map requires all of its entries, so `narrow` must imply each entry of `wide`.
        (Shape::Object, Shape::Object) => wide.entries().all(|(key, wide_value)| match narrow.get(&key) {
            Some(narrow_value) => entry_implies(&key, narrow_value, wide_value),
            None => false,
        }),
        (Shape::Object, _) | (_, Shape::Object) => false,
        // A list accepts any of its values, so `wide` must have each value of `narrow`.
        _ => {
            let accepted: BTreeSet<_> = items_or_self(wide).into_iter().map(|value| value.0).collect();
            items_or_self(narrow).iter().all(|value| accepted.contains(value.0))
        }
    }
}

/// Whether `key: narrow` implies `key: wide`. The key is a field or an operator.
fn entry_implies(key: &str, narrow: Json, wide: Json) -> bool {
    if narrow == wide {
        return true;
    }
    match key {
        "gt" | "gte" => compare_bounds(narrow, wide).is_some_and(Ordering::is_ge),
        "lt" | "lte" => compare_bounds(narrow, wide).is_some_and(Ordering::is_le),
        "not" => implies(wide, narrow),
        "any" => {
            let wide_parts = items_or_self(wide);
            items_or_self(narrow).into_iter().all(|part| wide_parts.iter().any(|&wide_part| implies(part, wide_part)))
        }
        "all" => {
            let narrow_parts = items_or_self(narrow);
            items_or_self(wide).into_iter().all(|wide_part| narrow_parts.iter().any(|&part| implies(part, wide_part)))
        }
        // The operand is a map of settings rather than a test, so it cannot be compared entry by entry.
        "mentions" => false,
        // Every other key accepts more values if its list of operands is longer, or its inner test is wider.
        _ => implies(narrow, wide),
    }
}

fn compare_bounds(left: Json, right: Json) -> Option<Ordering> {
    let left_text = left.plain();
    let right_text = right.plain();
    let left = Decimal::parse(&left_text)?;
    let right = Decimal::parse(&right_text)?;
    Some(left.compare(&right))
}

/// The items of a list. Any other value counts as a list of one.
pub(super) fn items_or_self(value: Json<'_>) -> Vec<Json<'_>> {
    if value.shape() == Shape::List { value.items().collect() } else { vec![value] }
}

/// The JSON text of `value`, with each `{list: NAME}` replaced by the items of that entry of `lists`.
pub(super) fn expand_lists(value: Json, lists: Json) -> String {
    let mut out = String::new();
    write_expanded(value, lists, &mut out);
    out
}

fn write_expanded(value: Json, lists: Json, out: &mut String) {
    match value.shape() {
        Shape::Object => match named_list(value, lists) {
            Some(list) => out.push_str(list.0),
            None => json::write_object(out, value.entries(), |member, out| write_expanded(member, lists, out)),
        },
        Shape::List => {
            let mut items = Vec::new();
            for item in value.items() {
                match named_list(item, lists) {
                    Some(list) => items.extend(items_or_self(list)),
                    None => items.push(item),
                }
            }
            json::write_list(out, items, |item, out| write_expanded(item, lists, out));
        }
        _ => out.push_str(value.0),
    }
}

/// The list that `value` names, if it is `{list: NAME}`.
fn named_list<'a>(value: Json, lists: Json<'a>) -> Option<Json<'a>> {
    let name = value.get("list")?.plain();
    lists.get(&name)
}
