//! Tells from their text that one condition holds whenever another does. Where it cannot tell, it says no.

use crate::domain::{
    decimal::Decimal,
    json::{self, Json, Shape},
};

/// A part of a document with each `{list: NAME}` replaced by that list's items.
pub(super) fn with_lists(value: Json, lists: Json) -> String {
    let mut out = String::new();
    write_with_lists(value, lists, &mut out);
    out
}

fn named_list<'a>(value: Json, lists: Json<'a>) -> Option<Json<'a>> {
    lists.get(&value.get("list")?.plain())
}

fn write_with_lists(value: Json, lists: Json, out: &mut String) {
    match value.shape() {
        Shape::Object if let Some(list) = named_list(value, lists) => out.push_str(list.0),
        Shape::Object => json::write_object(out, value.entries(), |member, out| write_with_lists(member, lists, out)),
        Shape::List => {
            let items = value.items().flat_map(|item| named_list(item, lists).map_or(vec![item], each));
            json::write_list(out, items, |item, out| write_with_lists(item, lists, out));
        }
        _ => out.push_str(value.0),
    }
}

/// The items of a list. Any other value stands for a list of one.
pub(super) fn each(value: Json<'_>) -> Vec<Json<'_>> {
    if value.shape() == Shape::List { value.items().collect() } else { vec![value] }
}

/// Whether `wide` holds whenever `narrow` does. A map demands all of its entries, and a list any of its values.
pub(super) fn implies(narrow: Json, wide: Json) -> bool {
    match (narrow.shape(), wide.shape()) {
        _ if narrow == wide => true,
        (Shape::Object, Shape::Object) => {
            wide.entries().all(|(key, wide)| narrow.get(&key).is_some_and(|narrow| entry_implies(&key, narrow, wide)))
        }
        (Shape::Object, _) | (_, Shape::Object) => false,
        _ => {
            let allowed: std::collections::BTreeSet<_> = each(wide).into_iter().map(|value| value.0).collect();
            each(narrow).iter().all(|value| allowed.contains(value.0))
        }
    }
}

fn entry_implies(key: &str, narrow: Json, wide: Json) -> bool {
    let order = || Some(Decimal::parse(&narrow.plain())?.compare(&Decimal::parse(&wide.plain())?));
    match key {
        _ if narrow == wide => true,
        "gt" | "gte" => order().is_some_and(|order| order.is_ge()),
        "lt" | "lte" => order().is_some_and(|order| order.is_le()),
        "not" => implies(wide, narrow),
        "any" => each(narrow).into_iter().all(|narrow| each(wide).into_iter().any(|wide| implies(narrow, wide))),
        "all" => each(wide).into_iter().all(|wide| each(narrow).into_iter().any(|narrow| implies(narrow, wide))),
        "mentions" => false,
        _ => implies(narrow, wide),
    }
}
