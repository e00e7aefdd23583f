//! Helpers that build the parts of a translated policy.

use serde_json::{Map, Value, json};

/// What `?` means in a glob.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum QuestionMark {
    Literal,
    AnyCharacter,
}

/// A condition that holds if all of these do. They are written as one map, unless two of them share a key.
pub(super) fn all_of(conditions: &[Value]) -> Value {
    let mut merged = Map::new();
    for (key, test) in conditions.iter().filter_map(Value::as_object).flatten() {
        if merged.contains_key(key) {
            return json!({"all": conditions});
        }
        merged.insert(key.clone(), test.clone());
    }
    merged.into()
}

/// Removes the members of a map that are null, an empty map or an empty list.
pub(super) fn without_empty(mut map: Value) -> Value {
    if let Some(members) = map.as_object_mut() {
        members.retain(|_, value| !is_empty(value));
    }
    map
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(members) => members.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

/// A regex that matches the same whole strings as the glob.
pub(super) fn glob_regex(glob: &str, question_mark: QuestionMark) -> String {
    let mut regex = "^".to_owned();
    for character in glob.chars() {
        match character {
            '*' => regex.push_str(".*"),
            '?' if question_mark == QuestionMark::AnyCharacter => regex.push('.'),
            _ => regex.push_str(&regex::escape(&character.to_string())),
        }
    }
    regex.push('$');
    regex
}
