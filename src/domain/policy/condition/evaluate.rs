//! Runs a compiled condition on an action. Replay spends much of its time here.

use super::{
    derived::Derived,
    folders::Folders,
    formula::{Formula, Logic},
    links,
    list_indexes::ListIndexes,
    other_field,
    source::Source,
    text_operators::TextTest,
    tree::{Operator, Scope, Test, UNLESS},
};
use crate::domain::{
    json::{self, Json},
    policy::{
        field::{Field, Reader, Value},
        gaps,
        origin::{Origin, OriginSet},
        truth::{Cause, Truth},
    },
    text::is_invisible,
};
use std::ops::BitOr;

impl Scope {
    /// Whether `match.action` takes this action name.
    pub fn takes(&self, action: &str) -> bool {
        self.actions.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(action)))
    }

    /// Tests everything but `match.action`.
    pub fn test(&self, reader: &Reader) -> Truth {
        self.run(reader)
    }

    /// As `test`, with the origins of addresses left open.
    pub(crate) fn formula(&self, reader: &Reader) -> Formula<String> {
        self.run(reader)
    }

    #[inline]
    fn run<L: Logic>(&self, reader: &Reader) -> L {
        L::all(self.parts.iter().map(|(part, test)| {
            let result: L = test.on(&Value::Absent, Source::ROOT, reader, &mut ListIndexes::default());
            if *part == UNLESS { !result } else { result }
        }))
    }
}

impl Test {
    /// Tests an action against a whole condition, which names the fields that it reads.
    pub fn on_action(&self, reader: &Reader) -> Truth {
        self.on(&Value::Absent, Source::ROOT, reader, &mut ListIndexes::default())
    }

    /// Tests the current value, which may be absent or hidden.
    fn on<'a, 't, L: Logic>(
        &'t self,
        value: &Value<'a>,
        source: Source,
        reader: &'a Reader<'a>,
        lists: &mut ListIndexes<'t>,
    ) -> L {
        match self {
            Self::All(tests) => L::all(tests.iter().map(|test| test.on(value, source, reader, lists))),
            Self::Any(tests) => L::any(tests.iter().map(|test| test.on(value, source, reader, lists))),
            Self::Not(test) => !test.on::<L>(value, source, reader, lists),
            Self::Field(field, test, _written) if Derived::of(field).is_none() => {
                test.on(&reader.look_up(field), Source::of(field), reader, lists)
            }
            Self::Member(path, test) => test.on(&reader.follow(value.clone(), path), source, reader, lists),
            Self::Exists(wanted) => L::from(match value {
                Value::Hidden { cause, present: false } => source.unknown(*cause),
                Value::Absent => Truth::from(!*wanted),
                _ if value.is_ambiguous() => Truth::UNDETERMINED,
                _ => Truth::from(*wanted),
            }),
            _ => match source.truth_if_unavailable(value, reader) {
                Some(truth) => truth.into(),
                None => self.on_present(value, source, reader, lists),
            },
        }
    }

    /// Tests a value that is neither absent nor hidden. Parts of it may still be masked.
    fn on_present<'a, 't, L: Logic>(
        &'t self,
        value: &Value<'a>,
        source: Source,
        reader: &'a Reader<'a>,
        lists: &mut ListIndexes<'t>,
    ) -> L {
        if source.has_gaps(value)
            && let Some(truth) = self.on_gaps(value, source, reader)
        {
            return truth.into();
        }
        match self {
            Self::In(literals) => Truth::from(literals.contains(value)).into(),
            Self::Compare(comparison, operand) => Truth::from(comparison.on(value, Some(operand))).into(),
            Self::Text(test) => test.on_value(value, source, reader, lists).into(),
            Self::Against(operator, field) => other_field::test(*operator, value, source, field, reader).into(),
            Self::Length(test) => {
                let Some(length) = length_of(value, reader) else { return Truth::UNDETERMINED.into() };
                test.on(&Value::Text(length.to_string().into()), source, reader, lists)
            }
            Self::Some(test) => L::any(reader.items(value).iter().map(|item| test.on(item, source, reader, lists))),
            Self::Every(test) => L::all(reader.items(value).iter().map(|item| test.on(item, source, reader, lists))),
            Self::Links(test) => {
                let Some(text) = value.as_text() else { return Truth::UNDETERMINED.into() };
                let list = links_as_json(text);
                test.on(&Value::Other(Json(&list)), source, reader, lists)
            }
            Self::Trimmed(test) => {
                let Some(text) = value.as_text() else { return Truth::UNDETERMINED.into() };
                let visible = text.replace(is_invisible, "");
                test.on(&Value::Text(visible.trim().into()), source, reader, lists)
            }
            Self::Anywhere(test) => {
                L::any(leaves_of(value, reader).iter().map(|leaf| test.on(leaf, source, reader, lists)))
            }
            Self::Mentions(words, at_least) => {
                lists.test_mentions(words, *at_least, &leaves_of(value, reader), source).into()
            }
            Self::Field(field, test, _written) => test.on_derived(field, value, source, reader, lists),
            // `on` handles these itself. They are listed so that a new variant fails to compile until it has an arm.
            Self::All(_) | Self::Any(_) | Self::Not(_) | Self::Member(..) | Self::Exists(_) => {
                self.on(value, source, reader, lists)
            }
        }
    }

    /// Runs this test on what the operator that `field` names makes of the value.
    fn on_derived<'a, 't, L: Logic>(
        &'t self,
        field: &Field,
        value: &Value<'a>,
        source: Source,
        reader: &'a Reader<'a>,
        lists: &mut ListIndexes<'t>,
    ) -> L {
        let operator = Derived::of(field).unwrap_or(Derived::Origin);
        if let (Derived::Origin, Self::In(wanted), Some(address)) = (operator, self, value.as_text()) {
            let origins = wanted.texts.iter().filter_map(|name| Origin::named(name)).map(OriginSet::of);
            return L::origin(address, origins.fold(OriginSet::default(), BitOr::bitor), reader);
        }
        let list = match operator.list(field, value, source, reader) {
            Ok(list) => list,
            Err(truth) => return truth.into(),
        };
        let items = Value::of(Json(&list.json));
        if operator.gives_paths() {
            let truth: Truth = self.on(&items, source.with_gaps(), reader, lists);
            return L::from(match list.lack {
                Some(lack) if truth == Truth::UNDETERMINED => Folders::of(reader, field.index).truth_without(lack),
                _ => truth,
            });
        }
        if !list.is_incomplete {
            return self.on(&items, source, reader, lists);
        }
        let of_masked_items = L::from(source.unknown(Cause::Masked));
        match self {
            Self::Some(_) => L::any([self.on(&items, source, reader, lists), of_masked_items].into_iter()),
            Self::Every(_) => L::all([self.on(&items, source, reader, lists), of_masked_items].into_iter()),
            _ => of_masked_items,
        }
    }

    /// Tests a path that has gaps, or a list of paths with one. Gives `None` if the usual code is right for it.
    fn on_gaps(&self, value: &Value, source: Source, reader: &Reader) -> Option<Truth> {
        let truth = match (self, value.as_text()) {
            (Self::Some(_) | Self::Every(_) | Self::Anywhere(_) | Self::Against(Operator::Text(_), _), _) => {
                return None;
            }
            (Self::In(literals), Some(path)) => {
                Truth::any(literals.texts.iter().map(|wanted| gaps::equals(path, wanted).into()))
            }
            (Self::Text(test), Some(path)) => test.on_text(path, source, reader),
            _ => Truth::UNDETERMINED,
        };
        Some(truth)
    }
}

impl TextTest {
    #[inline]
    fn on_value<'t>(&'t self, value: &Value, source: Source, reader: &Reader, lists: &mut ListIndexes<'t>) -> Truth {
        let Some(text) = value.as_text() else { return self.on_other(value, source, reader) };
        let Some(regexes) = self.deferred_regexes() else { return lists.test_text(self, text, reader) };
        // A regex that does not compile stops the decision in `resolve`. Where an action is only counted, an
        // unknown result leaves a doubt in the total, while an undetermined one would leave the action out.
        let if_invalid = source.unknown(Cause::NotStored);
        Truth::any(regexes.map(|regex| regex.is_match(text).map_or(if_invalid, Truth::from)))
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
