//! Compiles the `match`, `when` and `unless` of a document into tests.
//!
//! The grammar has three levels, and `ConditionCompiler` has a method for each:
//!
//! | Level | Is | Example |
//! |---|---|---|
//! | condition | a map from field to test | `{args.amount: {gt: 5, lt: 9}}` |
//! | test | a map from operator to operand, or a bare operand | `{gt: 5, lt: 9}` |
//! | operator | one entry of a test | `gt: 5` |

use super::{
    comparison::{Comparison, Literals},
    derived::Derived,
    text_operators::{CWD_FIELD, TextOperator, TextTest, TextTestBuilder},
    tree::{MATCH, Operator, Scope, Test, UNLESS, WHEN},
};
use crate::domain::{
    policy::{
        field::{self, Field, FieldTable},
        glob::Glob,
        node::{Checked, Entry, Node, SourceLocation, Value},
        origin::Origin,
        regexes::Regexes,
    },
    text,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

/// The keys that `match` may have.
pub const MATCH_KEYS: &[&str] =
    &["action", "agent", "tenant", "target", "environment", "project", "model", "on_behalf_of"];

/// The keys that a test may have, apart from `.name`. The error for an unknown operator suggests one of these.
pub const OPERATORS: &[&str] = &[
    "eq",
    "in",
    "gt",
    "gte",
    "lt",
    "lte",
    "glob",
    "contains",
    "regex",
    "exists",
    "length",
    "some",
    "every",
    "not",
    "links",
    "host",
    "under",
    "runs",
    "only_runs",
    "anywhere",
    "trimmed",
    "mentions",
    "path",
    "paths",
    "writes",
    "mailboxes",
    "sql",
    "addresses",
    "origin",
    "all",
    "any",
    "field",
    "list",
];

/// A named list is expanded wherever it is used, so the operands need a limit apart from that on the file's size.
const OPERAND_BYTES_MAX: usize = 16 << 20;
/// What each operand counts towards `OPERAND_BYTES_MAX`, on top of its text.
const OPERAND_OVERHEAD_BYTES: usize = 16;
/// How many fields `a or b or c` may join.
const JOINED_FIELDS_MAX: usize = 10;
const FIELD_JOINER: &str = " or ";
const MENTIONS_AT_LEAST_MAX: i64 = 1_000_000;

/// The folded words of each `contains` that applies directly to a field, by the JSON text of the test.
pub(crate) type ContainsWords = BTreeMap<String, Vec<String>>;

/// Compiles the conditions of one policy, one scope at a time.
#[derive(Default)]
pub(crate) struct ConditionCompiler<'a> {
    /// The policy's `lists`, by name.
    lists: BTreeMap<&'a str, &'a Node>,
    /// The fields that the current scope reads.
    fields: FieldTable,
    /// The names of the lists that the current scope uses.
    lists_used: BTreeSet<&'a str>,
    contains_words: ContainsWords,
    text_tests: TextTestBuilder,
    /// The size of all the policy's operands so far.
    operand_bytes: usize,
    /// What the test at hand is given, as far as `origin` needs to know.
    subject: Subject,
    /// Where the current scope first uses `origin`.
    pub origin_location: Option<SourceLocation>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Subject {
    #[default]
    Other,
    /// The list that `addresses` gives.
    Addresses,
    Address,
}

/// The operands of one operator, with named lists expanded.
#[derive(Default)]
struct Operands<'a> {
    literals: Vec<&'a Node>,
    /// The fields that are named by `{field: NAME}`.
    fields: Vec<Field>,
}

impl<'a> ConditionCompiler<'a> {
    pub fn new(lists: Option<&'a Node>, regexes: Regexes) -> Self {
        let text_tests = TextTestBuilder { regexes, ..TextTestBuilder::default() };
        let mut compiler = Self { text_tests, ..Self::default() };
        if let Some(Value::Map(entries)) = lists.map(|lists| &lists.value) {
            for entry in entries {
                compiler.lists.entry(&entry.key).or_insert(&entry.node);
            }
        }
        compiler
    }

    pub(super) fn for_filter() -> Self {
        Self { fields: FieldTable::with_model_output(), ..Self::default() }
    }

    /// Starts a new scope, and compiles the `match`, `when` and `unless` of `node` into it.
    ///
    /// The scope's `fields` is left empty, because a limit may still add to them. The caller fills it from
    /// `take_fields`.
    pub fn scope(&mut self, node: &'a Node) -> Checked<Scope> {
        self.fields.clear();
        self.lists_used.clear();
        self.origin_location = None;
        let mut scope = Scope { actions: None, parts: Vec::new(), fields: Vec::new() };
        if let Some(keys) = node.get(MATCH) {
            self.add_match(keys, &mut scope)?;
        }
        if let Some(when) = node.get(WHEN) {
            scope.parts.push((WHEN, self.condition(when)?));
        }
        if let Some(unless) = node.get(UNLESS) {
            if unless.entries("a map from field to test")?.is_empty() {
                return Err(unless
                    .spot
                    .problem("an empty `unless` would excuse every action; add a test or remove it"));
            }
            scope.parts.push((UNLESS, self.condition(unless)?));
        }
        Ok(scope)
    }

    /// Parses a field's name, and adds the field to the current scope.
    pub fn field(&mut self, name: &str, location: SourceLocation) -> Checked<Field> {
        self.fields.get_or_add(name).map_err(|message| location.problem(message))
    }

    /// Removes and returns the fields of the current scope.
    pub fn take_fields(&mut self) -> Vec<Field> {
        self.fields.take()
    }

    /// The lists that the current scope uses, in the order of their names.
    pub fn lists_used(&self) -> impl Iterator<Item = Option<&'a Node>> {
        self.lists_used.iter().map(|name| self.lists.get(name).copied())
    }

    pub fn contains_words(&self) -> &ContainsWords {
        &self.contains_words
    }

    pub fn into_regexes(self) -> Regexes {
        self.text_tests.regexes
    }

    fn add_match(&mut self, node: &'a Node, scope: &mut Scope) -> Checked<()> {
        node.keys("`match`", MATCH_KEYS)?;
        for entry in node.entries("a map")? {
            let operands = self.operands(&entry.node)?;
            if !operands.fields.is_empty() {
                return Err(entry.spot.problem("`match` takes globs; to compare two fields, use `when`"));
            }
            let patterns = texts_of(&operands.literals)?;
            let globs = patterns.into_iter().map(Glob::new).collect();
            if entry.key == "action" {
                scope.actions = Some(globs);
            } else {
                let field = self.field(&entry.key, entry.spot)?;
                let test = Test::Text(TextTest::Glob(globs));
                scope.parts.push((MATCH, Test::Field(field, Box::new(test), entry.node.json())));
            }
        }
        Ok(())
    }

    /// Compiles a map from field to test.
    pub(super) fn condition(&mut self, node: &'a Node) -> Checked<Test> {
        let mut tests = Vec::new();
        for entry in node.entries("a map from field to test, as in `args.amount: {gt: 100}`")? {
            let test = match entry.key.as_str() {
                "all" | "any" | "not" => self.logical(entry, Self::condition)?,
                names => self.field_test(names, entry)?,
            };
            tests.push(test);
        }
        Ok(combine(tests, Test::All))
    }

    /// Compiles the test in `entry` for one field, or for the first field that is present of `a or b or c`.
    fn field_test(&mut self, names: &str, entry: &'a Entry) -> Checked<Test> {
        let Some((name, other_names)) = names.split_once(FIELD_JOINER) else {
            let field = self.field(names, entry.spot)?;
            return self.test_on(field, &entry.node);
        };
        let field = self.field(name, entry.spot)?;
        let on_field = self.test_on(field.clone(), &entry.node)?;
        let joined_fields = 1 + other_names.split(FIELD_JOINER).count();
        if joined_fields > JOINED_FIELDS_MAX {
            return Err(entry.spot.problem("`or` joins at most 10 fields; use `any` for more"));
        }
        let on_other_fields = self.field_test(other_names, entry)?;
        let present = Test::Field(field.clone(), Box::new(Test::Exists(true)), r#"{"exists":true}"#.to_owned());
        let absent = Test::Field(field, Box::new(Test::Exists(false)), r#"{"exists":false}"#.to_owned());
        let if_present = Test::All(vec![present, on_field]);
        let if_absent = Test::All(vec![absent, on_other_fields]);
        Ok(Test::Any(vec![if_present, if_absent]))
    }

    /// Compiles the test in `node`, and applies it to `field`.
    fn test_on(&mut self, field: Field, node: &'a Node) -> Checked<Test> {
        let test = self.test(node)?;
        let written = node.json();
        if let Test::Text(TextTest::Contains(_)) = test {
            let words = mem::take(&mut self.text_tests.last_contains_words);
            self.contains_words.insert(written.clone(), words);
        }
        Ok(Test::Field(field, Box::new(test), written))
    }

    /// Compiles `all`, `any` or `not`. They can combine conditions or tests, so `compile_part` says which.
    fn logical(&mut self, entry: &'a Entry, compile_part: fn(&mut Self, &'a Node) -> Checked<Test>) -> Checked<Test> {
        if entry.key == "not" {
            let negated = compile_part(self, &entry.node)?;
            return Ok(Test::Not(Box::new(negated)));
        }
        let Value::List(items) = &entry.node.value else {
            return Err(entry.node.expected(&format!("a list after `{}`", entry.key)));
        };
        let mut parts = Vec::new();
        for item in items {
            parts.push(compile_part(self, item)?);
        }
        Ok(if entry.key == "all" { Test::All(parts) } else { Test::Any(parts) })
    }

    /// Compiles a map from operator to operand. A bare list is short for `in`, and a bare value for `eq`.
    fn test(&mut self, node: &'a Node) -> Checked<Test> {
        if is_list(node) {
            return self.with_operands(Operator::In, node);
        }
        let is_single_operand = !matches!(node.value, Value::Map(_)) || node.get("field").is_some();
        if is_single_operand {
            return self.with_operands(Operator::Eq, node);
        }
        let entries = node.entries("a test")?;
        if entries.is_empty() {
            return Err(node.spot.problem("this test is empty; add an operator, as in `{exists: true}`"));
        }
        let mut tests = Vec::new();
        for entry in entries {
            tests.push(self.operator(entry)?);
        }
        Ok(combine(tests, Test::All))
    }

    /// Compiles one operator. Every operator's name is looked up here.
    fn operator(&mut self, entry: &'a Entry) -> Checked<Test> {
        let operand = &entry.node;
        match entry.key.as_str() {
            "eq" => self.with_operands(Operator::Eq, operand),
            "in" => self.with_operands(Operator::In, operand),
            "origin" => self.origin(entry),
            name if let Some(operator) = Derived::named(name) => self.derived(operator, operand),
            "some" if self.subject == Subject::Addresses => self.test_of(Subject::Address, operand).map(Test::Some),
            "every" if self.subject == Subject::Addresses => self.test_of(Subject::Address, operand).map(Test::Every),
            "exists" => operand.flag().map(Test::Exists),
            "mentions" => self.mentions(operand),
            "length" => self.inner_test(operand).map(Test::Length),
            "some" => self.inner_test(operand).map(Test::Some),
            "every" => self.inner_test(operand).map(Test::Every),
            "links" => self.inner_test(operand).map(Test::Links),
            "anywhere" => self.inner_test(operand).map(Test::Anywhere),
            "trimmed" => self.inner_test(operand).map(Test::Trimmed),
            "all" | "any" | "not" => self.logical(entry, Self::test),
            name if let Some(comparison) = Comparison::named(name) => {
                self.with_operands(Operator::Compare(comparison), operand)
            }
            name if let Some(operator) = TextOperator::named(name) => {
                self.with_operands(Operator::Text(operator), operand)
            }
            name if let Some(path) = name.strip_prefix('.') => {
                let test = self.inner_test(operand)?;
                Ok(Test::Member(field::split(path), test))
            }
            // YAML reads `{gt: 1,500}` as the two entries `gt: 1` and `500`.
            name if name.starts_with(|c: char| c.is_ascii_digit()) => {
                Err(entry.spot.problem("write a number with no thousands separator, as in 1500"))
            }
            name => Err(entry.spot.problem(text::unknown("operator", name, OPERATORS))),
        }
    }

    fn inner_test(&mut self, node: &'a Node) -> Checked<Box<Test>> {
        self.test_of(Subject::Other, node)
    }

    fn test_of(&mut self, subject: Subject, node: &'a Node) -> Checked<Box<Test>> {
        let outer = mem::replace(&mut self.subject, subject);
        let test = self.test(node);
        self.subject = outer;
        test.map(Box::new)
    }

    /// Compiles an operator that makes a list for its inner test.
    fn derived(&mut self, operator: Derived, node: &'a Node) -> Checked<Test> {
        let reads_cwd = operator.gives_paths();
        let cwd_index = if reads_cwd { self.field(CWD_FIELD, node.spot)?.index } else { 0 };
        let subject = if operator == Derived::Addresses { Subject::Addresses } else { Subject::Other };
        let origin_before = self.origin_location.take();
        let test = self.test_of(subject, node)?;
        if reads_cwd && let Some(location) = self.origin_location {
            return Err(location.problem(format!(
                "`origin` cannot stand inside `{operator}`; test the `addresses` of the line itself"
            )));
        }
        self.origin_location = origin_before.or(self.origin_location);
        Ok(Test::Field(operator.field(cwd_index), test, node.json()))
    }

    fn origin(&mut self, entry: &'a Entry) -> Checked<Test> {
        if self.subject != Subject::Address {
            return Err(entry.spot.problem(
                "`origin` is valid only for an item of `addresses`, as in `args: {addresses: {some: {origin: text}}}`",
            ));
        }
        let operands = self.operands(&entry.node)?;
        if operands.literals.is_empty() || !operands.fields.is_empty() {
            return Err(entry.node.expected("`prompt`, `field`, `text` or `none`, or a list of those"));
        }
        for literal in &operands.literals {
            literal.parse::<Origin>()?;
        }
        self.origin_location.get_or_insert(entry.spot);
        let wanted = Test::In(literal_set(&operands.literals)?);
        Ok(Test::Field(Derived::Origin.field(0), Box::new(wanted), entry.node.json()))
    }

    fn mentions(&mut self, node: &'a Node) -> Checked<Test> {
        node.keys("`mentions`", &["words", "at_least"])?;
        let words_node = node.need("words", "[wire, transfer]")?;
        let operands = self.operands(words_node)?;
        if !operands.fields.is_empty() {
            return Err(node.spot.problem("`mentions` takes words or a list, not a field"));
        }
        let words = texts_of(&operands.literals)?;
        let distinct_words: BTreeSet<_> = words.into_iter().map(|word| text::fold(word).into_owned()).collect();
        let at_least = match node.get("at_least") {
            Some(at_least) => at_least.whole(1, MENTIONS_AT_LEAST_MAX)?,
            None => 1,
        };
        Ok(Test::Mentions(distinct_words.into_iter().collect(), at_least as usize))
    }

    /// Compiles an operator that takes operands. The literals make one test and each field another, and the value
    /// must pass any one of them.
    fn with_operands(&mut self, operator: Operator, node: &'a Node) -> Checked<Test> {
        let operands = self.operands(node)?;
        match operator {
            Operator::Eq if is_list(node) => {
                return Err(node.spot.problem("`eq` takes one value; for any of several, use `in`"));
            }
            Operator::Compare(_) if is_list(node) => return Err(node.expected("one number")),
            _ => {}
        }
        let mut alternatives = Vec::new();
        let has_only_fields = operands.literals.is_empty() && !operands.fields.is_empty();
        if !has_only_fields {
            alternatives.push(self.with_literals(operator, &operands.literals, node)?);
        }
        if let Operator::Text(TextOperator::Under) = operator {
            // The scope must list the working folder even if every operand is a field.
            self.field(CWD_FIELD, node.spot)?;
        }
        for field in operands.fields {
            alternatives.push(Test::Against(operator, field));
        }
        Ok(combine(alternatives, Test::Any))
    }

    /// Compiles an operator for the `literals` among the operands in `node`.
    fn with_literals(&mut self, operator: Operator, literals: &[&Node], node: &Node) -> Checked<Test> {
        match operator {
            Operator::Eq | Operator::In => literal_set(literals).map(Test::In),
            Operator::Compare(comparison) => match &node.value {
                Value::Number(digits) => Ok(Test::Compare(comparison, digits.clone())),
                _ => Err(node.expected("a number with no quotes or separators, such as 1000 or 12.5")),
            },
            Operator::Text(operator) => {
                let texts = texts_of(literals)?;
                match self.text_tests.build(operator, &texts, &mut self.fields) {
                    Ok(test) => Ok(Test::Text(test)),
                    Err(message) => Err(node.spot.problem(message)),
                }
            }
        }
    }

    /// Reads one operand or a list of them, and counts their size towards the policy's limit.
    fn operands(&mut self, node: &'a Node) -> Checked<Operands<'a>> {
        let mut operands = Operands::default();
        for item in node.items() {
            self.add_operand(item, &mut operands)?;
            // This many are certain to fail the check below, so expanding more lists would only waste memory.
            if operands.literals.len() > OPERAND_BYTES_MAX / OPERAND_OVERHEAD_BYTES {
                break;
            }
        }
        self.operand_bytes += operands.literals.iter().copied().map(operand_size).sum::<usize>();
        if self.operand_bytes > OPERAND_BYTES_MAX {
            let message =
                "with its lists expanded the policy passes the limit of 16 MiB; use long lists in fewer rules";
            return Err(node.spot.problem(message));
        }
        Ok(operands)
    }

    fn add_operand(&mut self, item: &'a Node, operands: &mut Operands<'a>) -> Checked<()> {
        if let Some(name) = sole_entry(item, "field") {
            let field = self.field(name.text()?, name.spot)?;
            operands.fields.push(field);
            return Ok(());
        }
        if let Some(name) = sole_entry(item, "list") {
            let items = self.named_list(name)?;
            operands.literals.extend(items);
            return Ok(());
        }
        match item.value {
            Value::Map(_) | Value::List(_) => Err(item.expected("a value, `{field: NAME}` or `{list: NAME}`")),
            Value::Null => Err(item.spot.problem("a value is missing here; to test for null, write `{exists: false}`")),
            Value::Bool(_) | Value::Number(_) | Value::Text(_) => {
                operands.literals.push(item);
                Ok(())
            }
        }
    }

    /// The items of the entry of `lists` that `name_node` names.
    fn named_list(&mut self, name_node: &'a Node) -> Checked<&'a [Node]> {
        let name = name_node.text()?;
        self.lists_used.insert(name);
        if let Some(list) = self.lists.get(name) {
            return Ok(list.items());
        }
        let known_names: Vec<_> = self.lists.keys().copied().collect();
        Err(name_node.spot.problem(text::unknown("entry of `lists`", name, &known_names)))
    }
}

/// Whether the node is a list, either written out or as `{list: NAME}`.
fn is_list(node: &Node) -> bool {
    matches!(node.value, Value::List(_)) || node.get("list").is_some()
}

/// The value under `key`, if the node is a map with that key and no other.
fn sole_entry<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    let Value::Map(entries) = &node.value else { return None };
    match entries.as_slice() {
        [entry] if entry.key == key => Some(&entry.node),
        _ => None,
    }
}

fn operand_size(literal: &Node) -> usize {
    match &literal.value {
        Value::Text(text) | Value::Number(text) => OPERAND_OVERHEAD_BYTES + text.len(),
        _ => OPERAND_OVERHEAD_BYTES,
    }
}

fn texts_of<'a>(literals: &[&'a Node]) -> Checked<Vec<&'a str>> {
    literals.iter().map(|literal| literal.text()).collect()
}

fn literal_set(literals: &[&Node]) -> Checked<Literals> {
    let mut set = Literals::default();
    for literal in literals {
        match &literal.value {
            Value::Bool(flag) => set.flags.insert(*flag),
            Value::Number(digits) => set.numbers.insert(digits.clone()),
            _ => set.texts.insert(literal.text()?.to_owned()),
        };
    }
    Ok(set)
}

/// Wraps the tests in `Test::All` or `Test::Any`, unless there is exactly one.
fn combine(mut tests: Vec<Test>, wrap: fn(Vec<Test>) -> Test) -> Test {
    if tests.len() == 1 { tests.remove(0) } else { wrap(tests) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_lists_every_comparison_and_text_operator() {
        for name in Comparison::NAMES.iter().chain(TextOperator::NAMES) {
            assert!(OPERATORS.contains(name), "add `{name}` to OPERATORS");
        }
    }
}
