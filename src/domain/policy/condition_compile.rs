//! Builds tests from the nodes of a document.

use super::{
    condition::{Comparison, Literals, Operator, Scope, Test, TextOperator, TextTest},
    field::{self, Field, Reader},
    glob::Glob,
    node::{Checked, Entry, Node, SourceLocation, Value},
    place,
    shell::Pattern,
};
use crate::domain::{
    decision::{Score, Truth},
    event::{Column, Row},
    text,
};
use aho_corasick::AhoCorasick;
use regex::{Regex, RegexBuilder};
use std::collections::{BTreeMap, BTreeSet};

pub const MATCH_KEYS: &[&str] =
    &["action", "agent", "tenant", "target", "environment", "project", "model", "on_behalf_of"];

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
    "all",
    "any",
    "field",
    "list",
];

/// Lists are expanded where they are used, so their total is bounded apart from the file's size.
const OPERAND_BYTES_MAX: usize = 16 << 20;
const REGEX_CHARS_MAX: usize = 1024;
const REGEXES_MAX: usize = 1000;
const SMALL_REGEX_BYTES: usize = 256 << 10;
const LARGE_REGEX_BYTES: usize = 4 << 20;
const LARGE_REGEXES_MAX: usize = 16;

#[derive(Default)]
pub(super) struct Compiler<'a> {
    pub lists: Option<&'a Node>,
    /// What the scope under way reads.
    pub fields: Vec<Field>,
    pub lists_used: BTreeSet<&'a str>,
    /// The folded words of each `contains` on a field, by the test as it is written.
    pub words: BTreeMap<String, Vec<String>>,
    /// A filter may read what the model said. The policy language has no such field.
    reads_model_output: bool,
    last_words: Vec<String>,
    operand_bytes: usize,
    regexes: usize,
    large_regexes: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(lists: Option<&'a Node>) -> Self {
        Self { lists, ..Self::default() }
    }

    /// Reads `match`, `when` and `unless` of `node`. The caller adds further fields and then takes them all.
    pub fn scope(&mut self, node: &'a Node) -> Checked<Scope> {
        self.fields.clear();
        self.lists_used.clear();
        let mut scope = Scope { actions: None, parts: Vec::new(), fields: Vec::new() };
        if let Some(keys) = node.get("match") {
            for entry in keys.keys("`match`", MATCH_KEYS)?.entries("a map")? {
                let (literals, fields) = self.operands(&entry.node)?;
                if !fields.is_empty() {
                    return Err(entry.spot.problem("`match` takes globs; to compare two fields, use `when`"));
                }
                let globs = literals.iter().map(|glob| glob.text().map(Glob::new)).collect::<Checked<_>>()?;
                if entry.key == "action" {
                    scope.actions = Some(globs);
                } else {
                    let test = Box::new(Test::Text(TextTest::Glob(globs)));
                    scope
                        .parts
                        .push(("match", Test::Field(self.field(&entry.key, entry.spot)?, test, entry.node.json())));
                }
            }
        }
        for part in ["when", "unless"] {
            if let Some(condition) = node.get(part) {
                if part == "unless" && condition.entries("a map from field to test")?.is_empty() {
                    return Err(condition
                        .spot
                        .problem("an empty `unless` would excuse every action; add a test or remove it"));
                }
                scope.parts.push((part, self.condition(condition)?));
            }
        }
        Ok(scope)
    }

    pub fn field(&mut self, name: &str, spot: SourceLocation) -> Checked<Field> {
        if let Some(known) = self.fields.iter().find(|field| field.name == name) {
            return Ok(known.clone());
        }
        if self.fields.len() == 1000 {
            return Err(spot.problem("one rule may read at most 1,000 fields; split it"));
        }
        let index = self.fields.len() as u32;
        let field = if self.reads_model_output && name == Column::ModelOutput.name() {
            Field { name: name.to_owned(), column: Some(Column::ModelOutput), path: Vec::new(), index }
        } else {
            Field { index, ..Field::parse(name).map_err(|why| spot.problem(why))? }
        };
        self.fields.push(field.clone());
        Ok(field)
    }

    fn condition(&mut self, node: &'a Node) -> Checked<Test> {
        let entries = node.entries("a map from field to test, as in `args.amount: {gt: 100}`")?;
        let tests = entries.into_iter().map(|entry| match &*entry.key {
            "all" | "any" | "not" => self.logic(entry, Self::condition),
            names => self.first_of(names, entry),
        });
        Ok(all(tests.collect::<Checked<_>>()?))
    }

    /// A test on a field, or on the first one present of `a or b or c`.
    fn first_of(&mut self, names: &str, entry: &'a Entry) -> Checked<Test> {
        let (name, rest) = names.split_once(" or ").map_or((names, None), |(name, rest)| (name, Some(rest)));
        let field = self.field(name, entry.spot)?;
        let test = self.test(&entry.node)?;
        if matches!(test, Test::Text(TextTest::Contains(_))) {
            self.words.insert(entry.node.json(), std::mem::take(&mut self.last_words));
        }
        let test = Test::Field(field.clone(), Box::new(test), entry.node.json());
        let Some(rest) = rest else { return Ok(test) };
        if rest.matches(" or ").count() > 8 {
            return Err(entry.spot.problem("`or` joins at most 10 fields; use `any` for more"));
        }
        let exists = |wanted: bool| {
            Test::Field(field.clone(), Box::new(Test::Exists(wanted)), format!("{{\"exists\":{wanted}}}"))
        };
        Ok(Test::Any(vec![
            Test::All(vec![exists(true), test]),
            Test::All(vec![exists(false), self.first_of(rest, entry)?]),
        ]))
    }

    fn logic(&mut self, entry: &'a Entry, inner: fn(&mut Self, &'a Node) -> Checked<Test>) -> Checked<Test> {
        if entry.key == "not" {
            return Ok(Test::Not(Box::new(inner(self, &entry.node)?)));
        }
        let Value::List(items) = &entry.node.value else {
            return Err(entry.node.expected(&format!("a list after `{}`", entry.key)));
        };
        let tests = items.iter().map(|item| inner(self, item)).collect::<Checked<_>>()?;
        Ok(if entry.key == "all" { Test::All(tests) } else { Test::Any(tests) })
    }

    fn test(&mut self, node: &'a Node) -> Checked<Test> {
        match &node.value {
            Value::List(_) => self.operator(Operator::In, node),
            Value::Map(_) if node.get("list").is_some() => self.operator(Operator::In, node),
            Value::Map(entries) if entries.is_empty() => {
                Err(node.spot.problem("this test is empty; add an operator, as in `{exists: true}`"))
            }
            Value::Map(_) if node.get("field").is_none() => {
                Ok(all(node.entries("a test")?.into_iter().map(|entry| self.entry(entry)).collect::<Checked<_>>()?))
            }
            _ => self.operator(Operator::Eq, node),
        }
    }

    fn entry(&mut self, entry: &'a Entry) -> Checked<Test> {
        let node = &entry.node;
        let mut inner = |wrap: fn(Box<Test>) -> Test| Ok(wrap(Box::new(self.test(node)?)));
        match &*entry.key {
            "length" => inner(Test::Length),
            "some" => inner(Test::Some),
            "every" => inner(Test::Every),
            "links" => inner(Test::Links),
            "anywhere" => inner(Test::Anywhere),
            "trimmed" => inner(Test::Trimmed),
            "all" | "any" | "not" => self.logic(entry, Self::test),
            "exists" => Ok(Test::Exists(node.flag()?)),
            "eq" => self.operator(Operator::Eq, node),
            "in" => self.operator(Operator::In, node),
            "mentions" => {
                node.keys("`mentions`", &["words", "at_least"])?;
                let (words, fields) = self.operands(node.need("words", "[wire, transfer]")?)?;
                if !fields.is_empty() {
                    return Err(node.spot.problem("`mentions` takes words or a list, not a field"));
                }
                let words = words
                    .iter()
                    .map(|word| Ok(text::fold(word.text()?).into_owned()))
                    .collect::<Checked<BTreeSet<_>>>()?;
                let least = node.get("at_least").map_or(Ok(1), |least| least.whole(1, 1_000_000))?;
                Ok(Test::Mentions(words.into_iter().collect(), least as usize))
            }
            name => match (name.strip_prefix('.'), Comparison::named(name), TextOperator::named(name)) {
                (Some(path), ..) => Ok(Test::Member(field::split(path), Box::new(self.test(node)?))),
                (_, Some(comparison), _) => self.operator(Operator::Compare(comparison), node),
                (.., Some(operator)) => self.operator(Operator::Text(operator), node),
                _ if name.starts_with(|c: char| c.is_ascii_digit()) => {
                    Err(entry.spot.problem("write a number with no thousands separator, as in 1500"))
                }
                _ => Err(entry.spot.problem(text::unknown("operator", name, OPERATORS))),
            },
        }
    }

    /// The plain values and the fields that an operand stands for.
    fn operands(&mut self, node: &'a Node) -> Checked<(Vec<&'a Node>, Vec<Field>)> {
        let (mut literals, mut fields) = (Vec::new(), Vec::new());
        for item in node.items() {
            match &item.value {
                Value::Map(entries) if entries.len() == 1 && entries[0].key == "field" => {
                    fields.push(self.field(entries[0].node.text()?, entries[0].node.spot)?);
                }
                Value::Map(entries) if entries.len() == 1 && entries[0].key == "list" => {
                    literals.extend(self.list(&entries[0].node)?)
                }
                Value::Map(_) | Value::List(_) => {
                    return Err(item.expected("a value, `{field: NAME}` or `{list: NAME}`"));
                }
                Value::Null => {
                    return Err(item
                        .spot
                        .problem("a value is missing here; to test for null, write `{exists: false}`"));
                }
                _ => literals.push(item),
            }
            if literals.len() > OPERAND_BYTES_MAX / 16 {
                break;
            }
        }
        self.operand_bytes += literals
            .iter()
            .map(|literal| {
                16 + if let Value::Text(text) | Value::Number(text) = &literal.value { text.len() } else { 0 }
            })
            .sum::<usize>();
        if self.operand_bytes > OPERAND_BYTES_MAX {
            return Err(node.spot.problem(
                "with its lists expanded the policy passes the limit of 16 MiB; use long lists in fewer rules",
            ));
        }
        Ok((literals, fields))
    }

    fn list(&mut self, name: &'a Node) -> Checked<&'a [Node]> {
        let wanted = name.text()?;
        self.lists_used.insert(wanted);
        match self.lists.and_then(|lists| lists.get(wanted)) {
            Some(list) => Ok(list.items()),
            None => {
                let entries = self.lists.map_or(Ok(Vec::new()), |lists| lists.entries("a map"))?;
                let known: Vec<_> = entries.iter().map(|entry| &*entry.key).collect();
                Err(name.spot.problem(text::unknown("entry of `lists`", wanted, &known)))
            }
        }
    }

    fn operator(&mut self, operator: Operator, node: &'a Node) -> Checked<Test> {
        let single = !matches!(node.value, Value::List(_)) && node.get("list").is_none();
        let (literals, fields) = self.operands(node)?;
        let plain = match operator {
            Operator::Eq if !single => {
                return Err(node.spot.problem("`eq` takes one value; for any of several, use `in`"));
            }
            Operator::Compare(_) if !single => return Err(node.expected("one number")),
            _ if literals.is_empty() && !fields.is_empty() => None,
            Operator::Eq | Operator::In => {
                let mut set = Literals::default();
                for literal in literals {
                    match &literal.value {
                        Value::Bool(flag) => set.flags.insert(*flag),
                        Value::Number(digits) => set.numbers.insert(digits.clone()),
                        _ => set.texts.insert(literal.text()?.to_owned()),
                    };
                }
                Some(Test::In(set))
            }
            Operator::Compare(comparison) => match &node.value {
                Value::Number(digits) => Some(Test::Compare(comparison, digits.clone())),
                _ => return Err(node.expected("a number with no quotes or separators, such as 1000 or 12.5")),
            },
            Operator::Text(operator) => {
                let texts = literals.iter().map(|literal| literal.text()).collect::<Checked<Vec<_>>>()?;
                Some(Test::Text(self.text_test(operator, &texts).map_err(|why| node.spot.problem(why))?))
            }
        };
        if let Operator::Text(TextOperator::Under) = operator {
            self.field("context.cwd", node.spot)?;
        }
        let mut tests: Vec<_> =
            plain.into_iter().chain(fields.into_iter().map(|field| Test::Against(operator, field))).collect();
        Ok(if tests.len() == 1 { tests.remove(0) } else { Test::Any(tests) })
    }

    fn text_test(&mut self, operator: TextOperator, texts: &[&str]) -> Result<TextTest, String> {
        let each = texts.iter().copied();
        Ok(match operator {
            TextOperator::Glob => TextTest::Glob(each.map(Glob::new).collect()),
            TextOperator::Host => TextTest::Host(each.map(place::host_glob).collect::<Result<_, _>>()?),
            TextOperator::Contains => {
                self.last_words = each.map(|word| text::fold(word).into_owned()).collect();
                TextTest::Contains(AhoCorasick::new(&self.last_words).map_err(|error| error.to_string())?)
            }
            TextOperator::Regex => TextTest::Regex(each.map(|pattern| self.regex(pattern)).collect::<Result<_, _>>()?),
            TextOperator::Under => {
                let cwd = self.field("context.cwd", SourceLocation::default()).map_err(|problem| problem.message)?;
                TextTest::Under(each.map(str::to_owned).collect(), cwd)
            }
            TextOperator::Runs => TextTest::Runs(each.map(Pattern::parse).collect::<Result<_, _>>()?),
            TextOperator::OnlyRuns => TextTest::OnlyRuns(each.map(Pattern::parse).collect::<Result<_, _>>()?),
        })
    }

    fn regex(&mut self, pattern: &str) -> Result<Regex, String> {
        self.regexes += 1;
        if pattern.chars().count() > REGEX_CHARS_MAX || self.regexes > REGEXES_MAX {
            return Err("the limit is 1,000 regexes of 1,024 characters each; use `contains` or `glob` for plain text"
                .to_owned());
        }
        let build = |bytes| RegexBuilder::new(pattern).size_limit(bytes).nest_limit(32).build();
        let mut built = build(SMALL_REGEX_BYTES);
        if matches!(built, Err(regex::Error::CompiledTooBig(_))) && self.large_regexes < LARGE_REGEXES_MAX {
            self.large_regexes += 1;
            built = build(LARGE_REGEX_BYTES);
        }
        built.map_err(|error| match error {
            regex::Error::CompiledTooBig(_) => format!(
                "the regex {} is past the size limit; lower its repeat counts, or write [a-z0-9_] for \\w",
                text::quote(pattern)
            ),
            error => {
                let error = error.to_string();
                format!(
                    "invalid regex {}: {}",
                    text::quote(pattern),
                    error.lines().last().unwrap_or_default().trim_start_matches("error: ")
                )
            }
        })
    }
}

fn all(mut tests: Vec<Test>) -> Test {
    if tests.len() == 1 { tests.remove(0) } else { Test::All(tests) }
}

impl TextTest {
    /// For operands that come from a field. Whoever sends them gets a tighter budget than the policy's author.
    pub(super) fn at_run_time(operator: TextOperator, texts: &[&str], field: u32) -> Option<Self> {
        let mut compiler =
            Compiler { regexes: REGEXES_MAX - 16, large_regexes: LARGE_REGEXES_MAX, ..Compiler::default() };
        match compiler.text_test(operator, texts).ok()? {
            Self::Under(folders, cwd) => Some(Self::Under(folders, Field { index: field, ..cwd })),
            test => Some(test),
        }
    }
}

/// A condition on its own, to choose events by.
pub struct Filter {
    test: Test,
    pub fields: Vec<Field>,
}

impl Filter {
    pub fn compile(node: &Node) -> Checked<Self> {
        let mut compiler = Compiler { reads_model_output: true, ..Compiler::default() };
        Ok(Self { test: compiler.condition(node)?, fields: compiler.fields })
    }

    /// Whether the event certainly passes. `risk.score` is the recorded one.
    pub fn takes(&self, row: &dyn Row) -> bool {
        let score = Score::exactly(row.int(Column::RiskScore).unwrap_or(0) as u32);
        self.test.on_action(&Reader::new(row, score, false)) == Truth::TRUE
    }
}
