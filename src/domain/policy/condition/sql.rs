//! Reads SQL into its statements, for the `sql` operator.
//!
//! A proposal does not say which database it is for, and databases disagree about where a string or a comment ends. So
//! the text is read in several dialects, and the statements of all those readings count.

use crate::domain::panics;
use serde::Serialize;
use sqlparser::{
    ast::{ObjectName, Query, SetExpr, Statement, Visit, Visitor},
    dialect::{Dialect, GenericDialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect},
    parser::Parser,
    tokenizer::{Token, TokenWithSpan, Tokenizer},
};
use std::{collections::BTreeSet, fmt::Write, ops::ControlFlow};

const BYTES_MAX: usize = 1 << 20;
/// The most words and operators in one statement. Each can make the syntax tree one level deeper.
const WORDS_MAX: usize = 5000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Summary {
    kind: String,
    tables: BTreeSet<String>,
    r#where: bool,
}

/// The statements, or `None` if the text cannot be read with certainty.
pub(super) fn parse(text: &str) -> Option<Vec<Summary>> {
    // MySQL and MariaDB run what stands in such a comment.
    if text.len() > BYTES_MAX || text.contains("/*!") || text.contains("/*M!") {
        return None;
    }
    panics::catch_expected(|| read_in_each_dialect(text)).ok()?
}

fn read_in_each_dialect(text: &str) -> Option<Vec<Summary>> {
    let dialects: [&dyn Dialect; 5] =
        [&PostgreSqlDialect {}, &MySqlDialect {}, &SQLiteDialect {}, &MsSqlDialect {}, &GenericDialect];
    let mut summaries: Option<Vec<Summary>> = None;
    let mut read_tokens = Vec::new();
    let mut most_read = 0;
    let mut most_unread = 0;
    for dialect in dialects {
        let mut tokens = Vec::new();
        let is_tokenized = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens).is_ok();
        if is_tokenized && read_tokens.contains(&tokens) {
            continue;
        }
        let count = count_statements(&tokens)?;
        let parsed = Parser::new(dialect).with_tokens_with_locations(tokens.clone()).parse_statements();
        // The parser stops without an error at a stray `END`.
        let Some(statements) = parsed.ok().filter(|statements| is_tokenized && statements.len() >= count) else {
            most_unread = most_unread.max(count);
            continue;
        };
        most_read = most_read.max(count);
        read_tokens.push(tokens);
        let found = summarize(&statements);
        let known: BTreeSet<_> = summaries.iter().flatten().cloned().collect();
        summaries.get_or_insert_default().extend(found.into_iter().filter(|summary| !known.contains(summary)));
    }
    // A dialect that sees more statements, and fails on one, may be that of a database which runs the others.
    if most_unread > most_read { None } else { summaries }
}

/// Gives `None` if a statement is too long to be parsed safely.
fn count_statements(tokens: &[TokenWithSpan]) -> Option<usize> {
    let is_value = |token: &Token| {
        matches!(
            token,
            Token::Number(..)
                | Token::SingleQuotedString(_)
                | Token::Comma
                | Token::LParen
                | Token::RParen
                | Token::Whitespace(_)
        )
    };
    let mut count = 0;
    for statement in tokens.split(|token| token.token == Token::SemiColon) {
        let words = statement.iter().filter(|token| !is_value(&token.token)).count();
        if words > WORDS_MAX {
            return None;
        }
        count += usize::from(words > 0);
    }
    Some(count)
}

fn summarize(statements: &[Statement]) -> Vec<Summary> {
    let mut lister = Lister::default();
    for statement in statements {
        let _ = statement.visit(&mut lister);
    }
    lister.summaries
}

/// Lists each statement, and those nested in it that would run.
#[derive(Default)]
struct Lister {
    summaries: Vec<Summary>,
    /// How many enclosing statements only explain what is inside them.
    explaining: usize,
}

impl Visitor for Lister {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        if self.explaining == 0 {
            self.summaries.extend(summary_of(statement));
        }
        self.explaining += usize::from(only_explains(statement));
        ControlFlow::Continue(())
    }

    fn post_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        self.explaining -= usize::from(only_explains(statement));
        ControlFlow::Continue(())
    }
}

fn only_explains(statement: &Statement) -> bool {
    let Statement::Explain { analyze, options, .. } = statement else { return false };
    let is_analyze = |name: &str| name.eq_ignore_ascii_case("analyze") || name.eq_ignore_ascii_case("analyse");
    !analyze && !options.iter().flatten().any(|option| is_analyze(&option.name.value))
}

/// Gives `None` for a `WITH` in front of a change. That change is a statement of its own, and is listed in its turn.
fn summary_of(statement: &Statement) -> Option<Summary> {
    let has_where = match statement {
        Statement::Query(query) => {
            let r#where = has_where(&query.body)?;
            return Some(Summary { kind: "select".to_owned(), tables: tables_of_query(query), r#where });
        }
        Statement::Delete(delete) => delete.selection.is_some(),
        Statement::Update(update) => update.selection.is_some(),
        _ => false,
    };
    let mut tables = tables_in(statement);
    if let Statement::Drop { names, .. } = statement {
        tables.extend(names.iter().map(name_of));
    }
    // Writing stops at the end of the first word.
    let mut kind = FirstWord::default();
    let _ = write!(kind, "{statement}");
    Some(Summary { kind: kind.0.to_lowercase(), tables, r#where: has_where })
}

/// Whether every `SELECT` of a query has a `WHERE`. It is `None` if the query is a change.
fn has_where(mut body: &SetExpr) -> Option<bool> {
    let mut all_have = true;
    loop {
        match body {
            SetExpr::SetOperation { left, right, .. } => {
                all_have &= has_where(right) == Some(true);
                body = left;
            }
            SetExpr::Query(inner) => body = &inner.body,
            SetExpr::Select(select) => return Some(all_have && select.selection.is_some()),
            SetExpr::Values(_) | SetExpr::Table(_) => return Some(false),
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => return None,
        }
    }
}

/// The tables of a query. A name that its `WITH` has defined is no table from there on.
fn tables_of_query(query: &Query) -> BTreeSet<String> {
    let mut tables = tables_in(query);
    let Some(with) = &query.with else { return tables };
    let mut used_before_defined = BTreeSet::new();
    for definition in &with.cte_tables {
        let name = definition.alias.name.value.to_lowercase();
        used_before_defined.extend(tables_in(&definition.query));
        if with.recursive || !used_before_defined.contains(&name) {
            tables.remove(&name);
        }
    }
    tables
}

fn tables_in(node: &impl Visit) -> BTreeSet<String> {
    let mut tables = BTreeSet::new();
    let _ = sqlparser::ast::visit_relations(node, |name| {
        tables.insert(name_of(name));
        ControlFlow::<()>::Continue(())
    });
    tables
}

/// A name in lower case and without quotes, with its schema if it was written with one.
fn name_of(name: &ObjectName) -> String {
    let parts: Vec<_> = name
        .0
        .iter()
        .map(|part| part.as_ident().map_or_else(|| part.to_string(), |ident| ident.value.clone()))
        .collect();
    parts.join(".").to_lowercase()
}

#[derive(Default)]
struct FirstWord(String);

impl Write for FirstWord {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        let word = text.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        self.0.push_str(word);
        if word.len() < text.len() { Err(std::fmt::Error) } else { Ok(()) }
    }
}
