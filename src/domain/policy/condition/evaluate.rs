//! Runs a compiled condition on an action. Replay spends much of its time here.

use super::{
    links,
    list_indexes::ListIndexes,
    other_field,
    source::Source,
    tree::{Scope, Test, UNLESS},
};
use crate::domain::{
    json::{self, Json},
    policy::{
        field::{Reader, Value},
        truth::{Cause, Truth},
    },
    text::is_invisible,
};

impl Scope {
    /// Whether `match.action` takes this action name.
    pub fn takes(&self, action: &str) -> bool {
        self.actions.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(action)))
    }

    /// Tests everything but `match.action`.
    pub fn test(&self, reader: &Reader) -> Truth {
        Truth::all(self.parts.iter().map(|(part, test)| {
            let truth = test.on_action(reader);
            if *part == UNLESS { !truth } else { truth }
        }))
    }
}

impl Test {
    /// Tests an action against a whole condition, which names the fields that it reads.
    pub fn on_action(&self, reader: &Reader) -> Truth {
        self.on(&Value::Absent, Source::ROOT, reader, &mut ListIndexes::default())
    }

    /// Tests the current value, which may be absent or hidden.
    fn on<'a, 't>(
        &'t self,
        value: &Value<'a>,
        source: Source,
        reader: &Reader<'a>,
        lists: &mut ListIndexes<'t>,
    ) -> Truth {
        match self {
            Self::All(tests) => Truth::all(tests.iter().map(|test| test.on(value, source, reader, lists))),
            Self::Any(tests) => Truth::any(tests.iter().map(|test| test.on(value, source, reader, lists))),
            Self::Not(test) => !test.on(value, source, reader, lists),
            Self::Field(field, test, _written) => {
                let field_value = reader.read(field);
                test.on(&field_value, Source::of(field), reader, lists)
            }
            Self::Member(path, test) => {
                let member = reader.descend(value.clone(), path);
                test.on(&member, source, reader, lists)
            }
            Self::Exists(wanted) => match value {
                Value::Hidden { cause, present: false } => source.unknown(*cause),
                Value::Absent => Truth::from(!*wanted),
                _ => Truth::from(*wanted),
            },
            _ => match source.truth_if_unavailable(value, reader) {
                Some(truth) => truth,
                None => self.on_present(value, source, reader, lists),
            },
        }
    }

    /// Tests a value that is neither absent nor hidden. Parts of it may still be masked.
    fn on_present<'a, 't>(
        &'t self,
        value: &Value<'a>,
        source: Source,
        reader: &Reader<'a>,
        lists: &mut ListIndexes<'t>,
    ) -> Truth {
        match self {
            Self::In(literals) => literals.contains(value).into(),
            Self::Compare(comparison, operand) => comparison.on(value, Some(operand)).into(),
            Self::Text(test) => {
                let Some(text) = value.as_text() else { return Truth::UNDETERMINED };
                let Some(regexes) = test.deferred_regexes() else { return lists.test_text(test, text, reader) };
                // A regex that does not compile stops the decision in `resolve`. Where an action is only counted, an
                // unknown result leaves a doubt in the total, while an undetermined one would leave the action out.
                let if_invalid = source.unknown(Cause::NotStored);
                Truth::any(regexes.map(|regex| regex.is_match(text).map_or(if_invalid, Truth::from)))
            }
            Self::Against(operator, field) => other_field::test(*operator, value, source, field, reader),
            Self::Length(test) => {
                let Some(length) = length_of(value, reader) else { return Truth::UNDETERMINED };
                test.on(&Value::Text(length.to_string().into()), source, reader, lists)
            }
            Self::Some(test) => {
                let items = reader.items(value);
                Truth::any(items.iter().map(|item| test.on(item, source, reader, lists)))
            }
            Self::Every(test) => {
                let items = reader.items(value);
                Truth::all(items.iter().map(|item| test.on(item, source, reader, lists)))
            }
            Self::Links(test) => {
                let Some(text) = value.as_text() else { return Truth::UNDETERMINED };
                let list = links_as_json(text);
                test.on(&Value::Other(Json(&list)), source, reader, lists)
            }
            Self::Trimmed(test) => {
                let Some(text) = value.as_text() else { return Truth::UNDETERMINED };
                let visible = text.replace(is_invisible, "");
                test.on(&Value::Text(visible.trim().into()), source, reader, lists)
            }
            Self::Anywhere(test) => {
                let leaves = leaves_of(value, reader);
                Truth::any(leaves.iter().map(|leaf| test.on(leaf, source, reader, lists)))
            }
            Self::Mentions(words, at_least) => {
                let leaves = leaves_of(value, reader);
                lists.test_mentions(words, *at_least, &leaves, source)
            }
            // `on` handles these itself. They are listed so that a new variant fails to compile until it has an arm.
            Self::All(_) | Self::Any(_) | Self::Not(_) | Self::Field(..) | Self::Member(..) | Self::Exists(_) => {
                self.on(value, source, reader, lists)
            }
        }
    }
}

/// The number of characters in a text, of items in a list, or of keys in an object.
fn length_of<'a>(value: &Value<'a>, reader: &Reader<'a>) -> Option<usize> {
    match value.as_text() {
        Some(text) => Some(text.chars().count()),
        None => reader.children(value).map(|children| children.len()),
    }
}

fn links_as_json(text: &str) -> String {
    let mut list = String::new();
    json::write_list(&mut list, links::find(text), |link, out| json::write_text(out, link));
    list
}

/// Every scalar inside a value, as text, and every hidden value inside it. Nulls are left out.
fn leaves_of<'a>(value: &Value<'a>, reader: &Reader<'a>) -> Vec<Value<'a>> {
    let mut pending = vec![value.clone()];
    let mut leaves = Vec::new();
    while let Some(value) = pending.pop() {
        if let Some(children) = reader.children(&value) {
            pending.extend(children);
            continue;
        }
        match value {
            Value::Absent => {}
            Value::Other(json) => leaves.push(Value::Text(json.0.into())),
            leaf => leaves.push(leaf),
        }
    }
    leaves
}
