//! Tells from the JSON of two conditions whether one holds whenever the other does.
//!
//! The answer is conservative: where the text does not show the implication, the answer is no.

use crate::domain::{
    decimal::Decimal,
    digest::Key,
    json::{self, Json, Shape},
};
use std::{
    borrow::Cow,
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

/// The members of an object, by key.
pub(super) type Members<'a> = BTreeMap<Cow<'a, str>, Json<'a>>;

/// A place in a condition, as the digest of the keys that lead to it, and the JSON of one value there.
pub(super) type Operand<'a> = (Key, &'a str);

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

/// Whether `key: narrow` implies `key: wide`. The key is a field or an operator. `add_operands` lists the same keys.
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

/// Adds the operands at each place of `condition` to `places`. `path` names the condition itself.
///
/// If one condition implies another, it has each of the other's places, and only operands that the other has there. An
/// index relies on that, so the keys that `entry_implies` has an arm for count as a place with one blank operand.
pub(super) fn add_operands<'a>(path: &str, condition: Json<'a>, places: &mut Vec<Vec<Operand<'a>>>) {
    if condition.shape() != Shape::Object {
        let place = Key::of(path);
        places.push(items_or_self(condition).into_iter().map(|value| (place, value.0)).collect());
        return;
    }
    for (key, member) in condition.entries() {
        let path = format!("{path}/{key}");
        match &*key {
            "gt" | "gte" | "lt" | "lte" | "not" | "any" | "all" => places.push(vec![(Key::of(path), "")]),
            "mentions" => places.push(vec![(Key::of(path), member.0)]),
            _ => add_operands(&path, member, places),
        }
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

/// The members of an object, for many look-ups. As with `Json::get`, the first of a repeated key counts.
pub(super) fn members_of(object: Option<Json<'_>>) -> Members<'_> {
    let mut members = Members::new();
    for (key, member) in object.into_iter().flat_map(Json::entries) {
        members.entry(key).or_insert(member);
    }
    members
}

/// The JSON text of `value`, with each `{list: NAME}` replaced by the items of that entry of `lists`.
pub(super) fn expand_lists(value: Json, lists: &Members) -> String {
    let mut out = String::new();
    write_expanded(value, lists, &mut out);
    out
}

fn write_expanded(value: Json, lists: &Members, out: &mut String) {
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
fn named_list<'a>(value: Json, lists: &Members<'a>) -> Option<Json<'a>> {
    let name = value.get("list")?.plain();
    lists.get(&*name).copied()
}
