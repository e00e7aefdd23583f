//! Fields of an action, and reading them from a record that may be incomplete.

use super::shell::Line;
use crate::domain::{
    decision::{Cause, Score},
    digest::Key,
    event::{Cell, Column, Row},
    json::{Json, Shape},
    text,
};
use std::{
    borrow::Cow,
    cell::{OnceCell, RefCell},
    rc::Rc,
};

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    /// `None` for `risk.score`.
    pub column: Option<Column>,
    pub path: Vec<String>,
    /// Its place among the fields of its scope.
    pub index: u32,
}

const NAMED: &[&str] = &[
    "action",
    "agent",
    "tenant",
    "target",
    "environment",
    "project",
    "model",
    "on_behalf_of",
    "session",
    "risk.score",
];

impl Field {
    pub fn parse(name: &str) -> Result<Self, String> {
        let mut path = split(name);
        let column = match path.remove(0).as_str() {
            _ if name == "risk.score" => None,
            "args" => Some(Column::Args),
            "context" => Some(Column::Context),
            _ if NAMED.contains(&name) => Column::named(name),
            root => {
                let fix = match text::nearest(root, ["args", "context"]).filter(|_| !path.is_empty()) {
                    Some(near) => format!("did you mean `{near}.{}`?", text::clip(&path.join("."), 80)),
                    None => match text::nearest(name, NAMED.iter().copied()) {
                        Some(near) => format!("did you mean `{near}`, or `args.{}`?", text::clip(name, 80)),
                        None => format!(
                            "did you mean `args.{}`? Fields are args.…, context.…, {}",
                            text::clip(name, 80),
                            NAMED.join(", ")
                        ),
                    },
                };
                return Err(format!("unknown field {}; {fix}", text::quote(name)));
            }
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
}

/// Splits a path at its dots. `\.` is a dot within a key.
pub fn split(path: &str) -> Vec<String> {
    let (mut parts, mut part, mut chars) = (Vec::new(), String::new(), path.chars());
    while let Some(c) = chars.next() {
        match c {
            '.' => parts.push(std::mem::take(&mut part)),
            '\\' => part.push(chars.next().unwrap_or(c)),
            _ => part.push(c),
        }
    }
    parts.push(part);
    parts
}

pub fn join(path: &str, key: &str) -> String {
    format!("{path}.{}", key.replace('\\', "\\\\").replace('.', "\\."))
}

/// What reading a field gave.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// Absent or null.
    Absent,
    /// Withheld or erased. A masked value is known to have been there.
    Hidden {
        cause: Cause,
        present: bool,
    },
    Text(Cow<'a, str>),
    /// A number, a boolean, a list or an object.
    Other(Json<'a>),
    /// A list or an object with something masked inside, and its path.
    Partly(Json<'a>, String),
}

impl<'a> Value<'a> {
    pub fn of(json: Json<'a>) -> Self {
        match json.shape() {
            Shape::Null => Self::Absent,
            Shape::Text => Self::Text(json.plain()),
            _ => Self::Other(json),
        }
    }

    /// The text of a number, or of text that may be one.
    pub fn digits(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text.trim()),
            Self::Other(json) => Some(json.0),
            _ => None,
        }
    }

    /// A form that is the same for equal values, or why there is none.
    pub fn write_key(&self, out: &mut String) -> Result<(), Cause> {
        match self {
            Self::Absent => out.push_str("null"),
            Self::Hidden { cause, .. } => return Err(*cause),
            Self::Partly(..) => return Err(Cause::Masked),
            Self::Text(text) => match crate::domain::decimal::Decimal::parse(text.trim()) {
                Some(number) => out.push_str(&number.to_string()),
                None => crate::domain::json::write_text(out, text),
            },
            Self::Other(json) => json.write_by_value(out),
        }
        Ok(())
    }

    /// For people.
    pub fn describe(&self) -> String {
        match self {
            Self::Absent => "absent".to_owned(),
            Self::Hidden { cause, .. } => format!("({cause})"),
            Self::Text(text) => crate::domain::json::quoted(text),
            Self::Other(json) | Self::Partly(json, _) => json.0.to_owned(),
        }
    }
}

/// One action as the rules see it.
pub struct Reader<'a> {
    pub row: &'a dyn Row,
    pub score: Score,
    /// Absent context is unknown, not undetermined: the policy is a candidate, which the caller could not know of.
    pub candidate: bool,
    /// The last shell line that was parsed, since many rules tend to read one.
    shell: RefCell<Option<(String, Rc<Line>)>>,
    /// The bytes gone over so far to compare one field with another.
    compared: core::cell::Cell<usize>,
    /// `args` folded, if that changes it.
    folded: OnceCell<Option<String>>,
    /// The last tracker whose key was worked out, and the key. A rule asks for it, and then its tracker.
    pub(super) last_key: core::cell::Cell<Option<(Key, Key)>>,
}

impl<'a> Reader<'a> {
    pub fn new(row: &'a dyn Row, score: Score, candidate: bool) -> Self {
        Self {
            row,
            score,
            candidate,
            shell: RefCell::new(None),
            compared: 0.into(),
            folded: OnceCell::new(),
            last_key: None.into(),
        }
    }

    pub(super) fn folded_args(&self) -> &str {
        let args = self.row.text(Column::Args).unwrap_or_default();
        self.folded
            .get_or_init(|| if let Cow::Owned(folded) = text::fold(args) { Some(folded) } else { None })
            .as_deref()
            .unwrap_or(args)
    }

    /// Whether one more comparison with `operand` is affordable. Both sides are the agent's, and may be long lists.
    pub fn spend(&self, operand: &Field, value: &Value) -> bool {
        let operand = operand.column.and_then(|column| self.row.text(column)).map_or(0, str::len);
        self.compared.set(self.compared.get() + operand + value.digits().map_or(0, str::len));
        self.compared.get() <= 16 << 20
    }

    pub fn read(&self, field: &Field) -> Value<'a> {
        match field.column {
            None => match self.score.doubt {
                Some(cause) => Value::Hidden { cause, present: true },
                None => Value::Text(self.score.least.to_string().into()),
            },
            Some(column @ (Column::Args | Column::Context)) => self.descend(self.input(column), &field.path),
            Some(column) => self.row.text(column).map_or(Value::Absent, |text| Value::Text(text.into())),
        }
    }

    /// The whole of `args` or `context`.
    pub fn input(&self, column: Column) -> Value<'a> {
        let withheld = self.withheld();
        let hash = if column == Column::Args { Column::PayloadHash } else { Column::ContextHash };
        match self.row.text(column) {
            Some(text) if withheld.is_empty() => Value::Other(Json(text)),
            Some(text) => self.placed(Json(text), column.name().to_owned()),
            None if withheld.contains(&(column.name(), Cause::NotStored.name())) => {
                Value::Hidden { cause: Cause::NotStored, present: false }
            }
            None if self.row.text(hash).is_some() => Value::Hidden { cause: Cause::Erased, present: false },
            None => Value::Absent,
        }
    }

    fn withheld(&self) -> Vec<(&'a str, &'a str)> {
        if let Cell::Map(paths) = self.row.cell(Column::Withheld) { paths } else { Vec::new() }
    }

    /// The marker in the text proves nothing, since an agent can send one; `withheld` does.
    fn placed(&self, json: Json<'a>, path: String) -> Value<'a> {
        let withheld = self.withheld();
        let below = |other: &str| other.strip_prefix(&path).is_some_and(|rest| rest.starts_with('.'));
        if withheld.iter().any(|(other, _)| *other == path) {
            Value::Hidden { cause: Cause::Masked, present: true }
        } else if withheld.iter().any(|(other, _)| below(other)) {
            Value::Partly(json, path)
        } else {
            Value::of(json)
        }
    }

    pub fn descend(&self, from: Value<'a>, path: &[String]) -> Value<'a> {
        path.iter().fold(from, |value, key| match value {
            Value::Other(json) => json.get(key).map_or(Value::Absent, Value::of),
            Value::Partly(json, path) => {
                json.get(key).map_or(Value::Absent, |child| self.placed(child, join(&path, key)))
            }
            Value::Hidden { cause, .. } => Value::Hidden { cause, present: false },
            Value::Absent | Value::Text(_) => Value::Absent,
        })
    }

    /// The items of a list, or the members of an object; `None` for other values.
    pub fn children(&self, value: &Value<'a>) -> Option<Vec<Value<'a>>> {
        let (json, path) = match value {
            Value::Other(json) => (*json, None),
            Value::Partly(json, path) => (*json, Some(path)),
            _ => return None,
        };
        let child = |key: &dyn ToString, child| match path {
            Some(path) => self.placed(child, join(path, &key.to_string())),
            None => Value::of(child),
        };
        match json.shape() {
            Shape::List => Some(json.items().enumerate().map(|(index, item)| child(&index, item)).collect()),
            Shape::Object => Some(json.entries().map(|(key, member)| child(&key, member)).collect()),
            _ => None,
        }
    }

    /// The items of a list; a lone value is a list of one.
    pub fn items(&self, value: &Value<'a>) -> Vec<Value<'a>> {
        match value {
            Value::Other(json) | Value::Partly(json, _) if json.shape() == Shape::List => {
                self.children(value).unwrap_or_default()
            }
            _ => vec![value.clone()],
        }
    }

    pub fn shell(&self, text: &str) -> Rc<Line> {
        let mut last = self.shell.borrow_mut();
        match &*last {
            Some((seen, line)) if seen == text => line.clone(),
            _ => last.insert((text.to_owned(), Rc::new(Line::parse(text)))).1.clone(),
        }
    }
}
