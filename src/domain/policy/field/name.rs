//! Parses the name of a field into a column and a path.

use crate::domain::{event::Column, text};
use std::mem;

/// The one field that is computed rather than read from a column.
pub(crate) const RISK_SCORE: &str = "risk.score";

/// The fields other than `args` and `context`. None of them takes a path.
const SIMPLE_FIELDS: &[&str] =
    &["action", "agent", "tenant", "target", "environment", "project", "model", "on_behalf_of", "session", RISK_SCORE];

/// How much of a misspelt name an error message repeats.
const SUGGESTION_CHARS_MAX: usize = 80;

#[derive(Clone, Debug)]
pub struct Field {
    /// The name as it was written.
    pub name: String,
    /// The column that holds the field. It is `None` for `risk.score`.
    pub column: Option<Column>,
    /// The keys that lead to the field inside `args` or `context`.
    pub path: Vec<String>,
    /// The field's index in `Scope::fields`.
    pub index: u32,
}

impl Field {
    /// Parses a name. The field's `index` is left at 0, and an error is a message for the policy's author.
    pub fn parse(name: &str) -> Result<Self, String> {
        let mut path = split(name);
        let root = path.remove(0);
        let column = if name == RISK_SCORE {
            None
        } else if root == "args" {
            Some(Column::Args)
        } else if root == "context" {
            Some(Column::Context)
        } else if SIMPLE_FIELDS.contains(&name) {
            Column::named(name)
        } else {
            return Err(format!("unknown field {}; {}", text::quote(name), suggest_field(name, &root, &path)));
        };
        if path.iter().any(String::is_empty) {
            return Err(format!("the field {} has an empty part; remove the extra dot", text::quote(name)));
        }
        Ok(Self { name: name.to_owned(), column, path, index: 0 })
    }

    /// Whether the field is in `args` or `context`, and so can be withheld.
    pub fn is_input(&self) -> bool {
        matches!(self.column, Some(Column::Args | Column::Context))
    }

    #[inline]
    pub(crate) fn is_in_context(&self) -> bool {
        self.column == Some(Column::Context)
    }

    #[inline]
    pub(crate) fn is_risk_score(&self) -> bool {
        self.column.is_none()
    }
}

/// Suggests what the unknown field `name` may mean. `root` is the name's first part, and `path` is the rest.
fn suggest_field(name: &str, root: &str, path: &[String]) -> String {
    if !path.is_empty()
        && let Some(input) = text::nearest(root, ["args", "context"])
    {
        let path = text::clip(&path.join("."), SUGGESTION_CHARS_MAX);
        return format!("did you mean `{input}.{path}`?");
    }
    let clipped = text::clip(name, SUGGESTION_CHARS_MAX);
    match text::nearest(name, SIMPLE_FIELDS.iter().copied()) {
        Some(near) => format!("did you mean `{near}`, or `args.{clipped}`?"),
        None => format!("did you mean `args.{clipped}`? Fields are args.…, context.…, {}", SIMPLE_FIELDS.join(", ")),
    }
}

/// Splits a path at its dots, into one part or more. `\.` is a dot within a key.
pub fn split(path: &str) -> Vec<String> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut chars = path.chars();
    while let Some(c) = chars.next() {
        match c {
            '.' => parts.push(mem::take(&mut part)),
            '\\' => part.push(chars.next().unwrap_or(c)),
            _ => part.push(c),
        }
    }
    parts.push(part);
    parts
}

/// Appends a key to a path, with the escapes that [`split`] undoes.
pub fn join(path: &str, key: &str) -> String {
    let escaped = key.replace('\\', "\\\\").replace('.', "\\.");
    format!("{path}.{escaped}")
}
