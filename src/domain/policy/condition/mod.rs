//! Tests on an action, and their three-valued meaning.

use super::{
    field::{Field, Reader, Value},
    glob::Glob,
    place,
    shell::Pattern,
};
use crate::domain::{
    decimal::Decimal,
    decision::{Cause, Tri, Truth},
    event::Column,
    json::{self, Json, Shape},
    text::{fold, is_invisible},
};
use aho_corasick::AhoCorasick;
use regex::Regex;
use std::{cmp::Ordering, collections::BTreeSet};

/// `match`, `when` and `unless`: all that can be told from the action alone.
pub struct Scope {
    /// `match.action`, which the policy's index tests. `None` takes every action.
    pub actions: Option<Vec<Glob>>,
    /// The other keys of `match`, then `when`, then `unless`, each with its name.
    pub parts: Vec<(&'static str, Test)>,
    /// Every field that the tests, or the limit over them, read.
    pub fields: Vec<Field>,
}

impl Scope {
    pub fn takes(&self, action: &str) -> bool {
        self.actions.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(action)))
    }

    /// The truth of everything but `actions`.
    pub fn test(&self, reader: &Reader) -> Truth {
        Truth::all(self.parts.iter().map(|(part, test)| {
            let truth = test.on_action(reader);
            if *part == "unless" { !truth } else { truth }
        }))
    }
}

pub enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    /// Reads a field. The text is the test as written, for explanations.
    Field(Field, Box<Test>, String),
    /// `.name` of the value at hand.
    Member(Vec<String>, Box<Test>),
    Exists(bool),
    In(Literals),
    Compare(Comparison, String),
    Text(TextTest),
    /// An operator whose operand is another field.
    Against(Operator, Field),
    Length(Box<Test>),
    Some(Box<Test>),
    Every(Box<Test>),
    Links(Box<Test>),
    Anywhere(Box<Test>),
    /// The text without invisible characters, and without blanks at its ends.
    Trimmed(Box<Test>),
    /// At least so many of the folded words stand in the value's text.
    Mentions(Vec<String>, usize),
}

#[derive(Default)]
pub struct Literals {
    pub texts: BTreeSet<String>,
    /// In `Decimal`'s one form.
    pub numbers: BTreeSet<String>,
    pub flags: BTreeSet<bool>,
}

crate::domain::named_enum! {
    Comparison, "operator" { Above = "gt", AtLeast = "gte", Below = "lt", AtMost = "lte" }
}

crate::domain::named_enum! {
    TextOperator, "operator" {
        Glob = "glob", Contains = "contains", Regex = "regex", Host = "host", Under = "under", Runs = "runs", OnlyRuns = "only_runs",
    }
}

#[derive(Clone, Copy)]
pub enum Operator {
    Eq,
    In,
    Compare(Comparison),
    Text(TextOperator),
}

pub enum TextTest {
    Glob(Vec<Glob>),
    Contains(AhoCorasick),
    Regex(Vec<Regex>),
    Host(Vec<Glob>),
    /// The folders, and `context.cwd`.
    Under(Vec<String>, Field),
    Runs(Vec<Pattern>),
    OnlyRuns(Vec<Pattern>),
}

/// The field that a value came from.
#[derive(Clone, Copy)]
struct Source {
    field: u32,
    in_context: bool,
}

impl Source {
    fn of(field: &Field) -> Self {
        Self { field: field.index, in_context: field.column == Some(Column::Context) }
    }

    /// The truth of any test on a value that is not there to be tested.
    fn lacking(self, value: &Value, reader: &Reader) -> Option<Truth> {
        match value {
            Value::Hidden { cause, .. } => Some(Truth::unknown(*cause, self.field)),
            Value::Absent if !self.in_context => Some(Truth::FALSE),
            Value::Absent if reader.candidate => Some(Truth::unknown(Cause::Missing, self.field)),
            Value::Absent => Some(Truth::UNDETERMINED),
            _ => None,
        }
    }
}

impl Test {
    pub fn on_action(&self, reader: &Reader) -> Truth {
        self.on(&Value::Absent, Source { field: 0, in_context: false }, reader)
    }

    fn on<'a>(&self, value: &Value<'a>, source: Source, reader: &Reader<'a>) -> Truth {
        match self {
            Self::All(tests) => Truth::all(tests.iter().map(|test| test.on(value, source, reader))),
            Self::Any(tests) => Truth::any(tests.iter().map(|test| test.on(value, source, reader))),
            Self::Not(test) => !test.on(value, source, reader),
            Self::Field(field, test, _) => test.on(&reader.read(field), Source::of(field), reader),
            Self::Member(path, test) => test.on(&reader.descend(value.clone(), path), source, reader),
            Self::Exists(wanted) => match value {
                Value::Hidden { cause, present: false } => Truth::unknown(*cause, source.field),
                _ => (matches!(value, Value::Absent) != *wanted).into(),
            },
            _ => source.lacking(value, reader).unwrap_or_else(|| self.on_present(value, source, reader)),
        }
    }

    fn on_present<'a>(&self, value: &Value<'a>, source: Source, reader: &Reader<'a>) -> Truth {
        let text = if let Value::Text(text) = value { Some(&**text) } else { None };
        match self {
            Self::In(literals) => literals.hold(value).into(),
            Self::Compare(comparison, operand) => comparison.on(value, Some(operand)).into(),
            Self::Text(test) => text.map_or(Truth::UNDETERMINED, |text| test.on(text, reader)),
            Self::Against(_, field) if !reader.spend(field, value) => Truth::UNDETERMINED,
            Self::Against(operator, field) => against(*operator, value, source, field, reader),
            Self::Length(test) => {
                match text.map(|text| text.chars().count()).or_else(|| Some(reader.children(value)?.len())) {
                    Some(length) => test.on(&Value::Text(length.to_string().into()), source, reader),
                    None => Truth::UNDETERMINED,
                }
            }
            Self::Some(test) => Truth::any(reader.items(value).iter().map(|item| test.on(item, source, reader))),
            Self::Every(test) => Truth::all(reader.items(value).iter().map(|item| test.on(item, source, reader))),
            Self::Links(test) => text.map_or(Truth::UNDETERMINED, |text| {
                let mut list = String::new();
                json::write_list(&mut list, place::links(text), |link, out| json::write_text(out, link));
                test.on(&Value::Other(Json(&list)), source, reader)
            }),
            Self::Trimmed(test) => text.map_or(Truth::UNDETERMINED, |text| {
                test.on(&Value::Text(text.replace(is_invisible, "").trim().to_owned().into()), source, reader)
            }),
            Self::Anywhere(test) => {
                Truth::any(texts_in(value, reader).iter().map(|leaf| test.on(leaf, source, reader)))
            }
            Self::Mentions(words, least) => {
                let leaves = texts_in(value, reader);
                let texts: Vec<_> = leaves.iter().filter_map(|leaf| Some(fold(leaf.digits()?))).collect();
                let found = words.iter().filter(|word| texts.iter().any(|text| has_word(text, word))).count();
                match found >= *least || texts.len() == leaves.len() {
                    true => (found >= *least).into(),
                    false => Truth::unknown(Cause::Masked, source.field),
                }
            }
            Self::All(_) | Self::Any(_) | Self::Not(_) | Self::Field(..) | Self::Member(..) | Self::Exists(_) => {
                self.on(value, source, reader)
            }
        }
    }
}

/// Every scalar inside a value as text, and what is hidden there.
fn texts_in<'a>(value: &Value<'a>, reader: &Reader<'a>) -> Vec<Value<'a>> {
    let (mut open, mut found) = (vec![value.clone()], Vec::new());
    while let Some(value) = open.pop() {
        match (reader.children(&value), value) {
            (Some(children), _) => open.extend(children),
            (None, Value::Absent) => {}
            (None, Value::Other(json)) => found.push(Value::Text(json.0.into())),
            (None, value) => found.push(value),
        }
    }
    found
}

fn has_word(text: &str, word: &str) -> bool {
    let joins = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(word).any(|(at, _)| !text[..at].ends_with(joins) && !text[at + word.len()..].starts_with(joins))
}

impl Literals {
    fn hold(&self, value: &Value) -> Tri {
        let number = value.digits().filter(|_| !self.numbers.is_empty()).and_then(Decimal::parse);
        let text = if let Value::Text(text) = value { Some(&**text) } else { None };
        let flag = if let Value::Other(json) = value { json.0.parse::<bool>().ok() } else { None };
        let among = |none: bool, found: Option<bool>| if none { Tri::False } else { found.into() };
        among(self.texts.is_empty(), text.map(|text| self.texts.contains(text)))
            .max(among(self.numbers.is_empty(), number.map(|number| self.numbers.contains(&number.to_string()))))
            .max(among(self.flags.is_empty(), flag.map(|flag| self.flags.contains(&flag))))
    }
}

impl Comparison {
    fn on(self, value: &Value, operand: Option<&str>) -> Tri {
        // Whole numbers in their usual form are most of what is compared.
        let whole = |text: &str| text.parse::<u64>().ok().filter(|_| text == "0" || !text.starts_with(['0', '+']));
        if let Some((value, operand)) = value.digits().and_then(whole).zip(operand.and_then(whole)) {
            return self.accepts(value.cmp(&operand)).into();
        }
        let numbers = value.digits().and_then(Decimal::parse).zip(operand.and_then(Decimal::parse));
        numbers.map(|(value, operand)| self.accepts(value.compare(&operand))).into()
    }

    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Above => order.is_gt(),
            Self::AtLeast => order.is_ge(),
            Self::Below => order.is_lt(),
            Self::AtMost => order.is_le(),
        }
    }
}

fn against<'a>(operator: Operator, value: &Value<'a>, source: Source, field: &Field, reader: &Reader<'a>) -> Truth {
    let (operand, from) = (reader.read(field), Source::of(field));
    if let Some(truth) = from.lacking(&operand, reader) {
        return truth;
    }
    let equal = |other: &Value<'a>| {
        from.lacking(other, reader).unwrap_or_else(|| match (value, other) {
            (Value::Partly(..), _) => Truth::unknown(Cause::Masked, source.field),
            (_, Value::Partly(..)) => Truth::unknown(Cause::Masked, from.field),
            (Value::Text(a), Value::Text(b)) => (a == b).into(),
            (Value::Other(a), Value::Other(b)) if a.shape() == b.shape() && a.shape() != Shape::Number => {
                let (mut left, mut right) = (String::new(), String::new());
                a.write_by_value(&mut left);
                b.write_by_value(&mut right);
                (left == right).into()
            }
            _ => Comparison::AtLeast.on(value, other.digits()).min(Comparison::AtMost.on(value, other.digits())).into(),
        })
    };
    match (operator, value) {
        (Operator::Eq, _) => equal(&operand),
        (Operator::In, _) => Truth::any(reader.items(&operand).iter().map(equal)),
        (Operator::Compare(comparison), _) => comparison.on(value, operand.digits()).into(),
        (Operator::Text(operator), Value::Text(text)) => {
            let items = reader.items(&operand);
            let texts: Vec<_> = items
                .iter()
                .filter_map(|item| if let Value::Text(text) = item { Some(&**text) } else { None })
                .collect();
            let known = TextTest::at_run_time(operator, &texts, field.index)
                .map_or(Truth::UNDETERMINED, |test| test.on(text, reader));
            let others = items.iter().filter(|item| !matches!(item, Value::Text(_)));
            Truth::any(others.map(|item| from.lacking(item, reader).unwrap_or(Truth::UNDETERMINED)).chain([known]))
        }
        (Operator::Text(_), _) => Truth::UNDETERMINED,
    }
}

impl TextTest {
    fn on(&self, text: &str, reader: &Reader) -> Truth {
        let any_glob = |globs: &[Glob], text: &str| {
            let text = fold(text);
            globs.iter().any(|glob| glob.matches_folded(&text))
        };
        match self {
            Self::Glob(globs) => any_glob(globs, text).into(),
            Self::Contains(words) => words.is_match(&*fold(text)).into(),
            Self::Regex(patterns) => patterns.iter().any(|pattern| pattern.is_match(text)).into(),
            Self::Host(globs) => Tri::from(place::host(text).map(|host| any_glob(globs, &host))).into(),
            Self::Runs(patterns) => reader.shell(text).runs(patterns).into(),
            Self::OnlyRuns(patterns) => reader.shell(text).only_runs(patterns).into(),
            Self::Under(folders, field) => {
                let cwd = reader.read(field);
                let start = if let Value::Text(start) = &cwd { Some(&**start) } else { None };
                Truth::any(folders.iter().map(|folder| match place::is_under(text, folder, start) {
                    Some(inside) => inside.into(),
                    None => Source::of(field).lacking(&cwd, reader).unwrap_or(Truth::UNDETERMINED),
                }))
            }
        }
    }
}
