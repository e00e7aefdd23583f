//! Reads fields from one action, whose record may be incomplete.

use super::{
    name::{Field, join},
    value::Value,
};
use crate::domain::{
    digest::Key,
    event::{self, Column, Row},
    json::{Json, Shape},
    policy::{
        bash::Script,
        encoded::{self, Encoded},
        engine::{ENGINE, FIRST_ENGINE},
        origin::Provenance,
        score::Score,
        shell::Line,
        truth::Cause,
    },
    text,
};
use elsa::FrozenBTreeMap;
use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

/// How many bytes the comparisons between two fields may scan for one action.
const COMPARED_BYTES_MAX: usize = 16 << 20;

/// How often the rules may ask for an origin for one action. The questions travel in one record.
const OPEN_ORIGINS_MAX: usize = 20_000;

/// One action as the rules see it. It also caches the work that several rules would otherwise repeat.
pub struct Reader<'a> {
    pub row: &'a dyn Row,
    /// The value of `risk.score`.
    pub score: Score,
    /// The policy is a candidate in a replay. The caller could not know what context it needs, so a test on absent
    /// context is unknown rather than undetermined.
    pub candidate: bool,
    /// The last shell line that was parsed. Many rules tend to read the same one.
    last_shell_line: RefCell<Option<ParsedLine>>,
    /// The bytes scanned so far to compare one field with another.
    compared_bytes: Cell<usize>,
    /// The text of `args` with its case folded. The inner value is `None` if folding needed no copy.
    folded_args: OnceCell<Option<String>>,
    /// The last counter key that was computed. A rule needs it for its limit, and then the tracker needs it to count.
    last_key: Cell<Option<TrackerKey>>,
    /// The version of the semantics.
    engine: i64,
    /// The origins of the action's addresses, where the caller has looked them up.
    pub(crate) origins: BTreeMap<String, Provenance>,
    /// How many origins have been left open.
    open_origins: Cell<usize>,
    /// The last line, or the JSON of the last split command, that engine 2 has read.
    last_script: RefCell<Option<ParsedScript>>,
    /// The JSON inside each text that a path has stepped into, by that text.
    decoded: FrozenBTreeMap<String, Box<Encoded>>,
    /// The latest reason for which a test may have been undetermined.
    doubt: Cell<Option<&'static str>>,
}

struct ParsedScript {
    text: String,
    is_split: bool,
    script: Rc<Script>,
}

struct ParsedLine {
    text: String,
    line: Rc<Line>,
}

#[derive(Clone, Copy)]
struct TrackerKey {
    tracker_id: Key,
    key: Key,
}

impl<'a> Reader<'a> {
    pub fn new(row: &'a dyn Row, score: Score, candidate: bool) -> Self {
        Self {
            row,
            score,
            candidate,
            last_shell_line: RefCell::new(None),
            compared_bytes: Cell::new(0),
            folded_args: OnceCell::new(),
            last_key: Cell::new(None),
            engine: ENGINE,
            origins: BTreeMap::new(),
            open_origins: Cell::new(0),
            last_script: RefCell::new(None),
            decoded: FrozenBTreeMap::new(),
            doubt: Cell::new(None),
        }
    }

    pub(crate) fn under_engine(self, engine: i64) -> Self {
        Self { engine, ..self }
    }

    #[inline]
    pub(crate) fn is_first_engine(&self) -> bool {
        self.engine == FIRST_ENGINE
    }

    /// As `read`, but the field's path may step into text that holds JSON.
    #[inline]
    pub(crate) fn look_up(&self, field: &Field) -> Value<'_> {
        match field.column {
            Some(column @ (Column::Args | Column::Context)) => self.follow(self.input(column), &field.path),
            _ => self.read(field),
        }
    }

    /// As `descend`, but the path may step into text that holds JSON.
    #[inline]
    pub(crate) fn follow<'r>(&'r self, from: Value<'r>, path: &[String]) -> Value<'r> {
        let reader: &'r Reader<'r> = self;
        path.iter().fold(from, |parent, key| match &parent {
            Value::Text(text) if !self.is_first_engine() => self.child_in_text(text, key),
            _ if parent.is_ambiguous() => parent,
            _ => reader.child(parent, key),
        })
    }

    fn child_in_text(&self, text: &str, key: &str) -> Value<'_> {
        let encoded = self
            .decoded
            .get(text)
            .unwrap_or_else(|| self.decoded.insert(text.to_owned(), Box::new(encoded::decode(text))));
        match encoded {
            Encoded::No => Value::Absent,
            Encoded::Json(json) => Json(json).get(key).map_or(Value::Absent, Value::of),
            Encoded::Ambiguous => Value::AMBIGUOUS,
        }
    }

    /// A member of `context`.
    pub(crate) fn context(&self, key: &str) -> Value<'a> {
        self.child(self.input(Column::Context), key)
    }

    /// Reads a shell line or a split command as engine 2 does, unless it is the one that was read last. Any other value
    /// gives `None`.
    pub(in crate::domain::policy) fn script(&self, value: &Value) -> Option<Rc<Script>> {
        let (text, is_split) = match value {
            Value::Text(line) => (&**line, false),
            Value::Other(list) => (list.0, true),
            _ => return None,
        };
        let mut last = self.last_script.borrow_mut();
        if let Some(parsed) = last.as_ref().filter(|parsed| parsed.is_split == is_split && parsed.text == text) {
            return Some(Rc::clone(&parsed.script));
        }
        let script = Rc::new(if is_split { split_command(Json(text))? } else { Script::parse(text) });
        *last = Some(ParsedScript { text: text.to_owned(), is_split, script: Rc::clone(&script) });
        Some(script)
    }

    /// Counts one more origin that is left open, and returns whether that is within the limit for one action.
    pub(crate) fn may_ask_for_origin(&self) -> bool {
        self.open_origins.set(self.open_origins.get() + 1);
        self.open_origins.get() <= OPEN_ORIGINS_MAX
    }

    pub(crate) fn note_doubt(&self, why: &'static str) {
        self.doubt.set(Some(why));
    }

    pub(crate) fn take_doubt(&self) -> Option<&'static str> {
        self.doubt.take()
    }

    pub fn read(&self, field: &Field) -> Value<'a> {
        match field.column {
            None => self.risk_score(),
            Some(column @ (Column::Args | Column::Context)) => self.descend(self.input(column), &field.path),
            Some(column) => match self.row.text(column) {
                Some(text) => Value::Text(Cow::Borrowed(text)),
                None => Value::Absent,
            },
        }
    }

    fn risk_score(&self) -> Value<'a> {
        match self.score.doubt {
            Some(cause) => Value::Hidden { cause, present: true },
            None => Value::Text(Cow::Owned(self.score.least.to_string())),
        }
    }

    /// The whole of `args` or `context`.
    pub fn input(&self, column: Column) -> Value<'a> {
        let withheld = self.withheld();
        let hash_column = if column == Column::Args { Column::PayloadHash } else { Column::ContextHash };
        match self.row.text(column) {
            Some(text) if withheld.is_empty() => Value::Other(Json(text)),
            Some(text) => self.value_at(Json(text), column.name().to_owned()),
            None if withheld.contains(&(column.name(), Cause::NotStored.name())) => {
                Value::Hidden { cause: Cause::NotStored, present: false }
            }
            // Erasure removes an input but keeps its hash.
            None if self.row.text(hash_column).is_some() => Value::Hidden { cause: Cause::Erased, present: false },
            None => Value::Absent,
        }
    }

    /// Each path that was withheld from the record, and the name of the cause.
    fn withheld(&self) -> Vec<(&'a str, &'a str)> {
        match self.row.cell(Column::Withheld) {
            event::Cell::Map(paths) => paths,
            _ => Vec::new(),
        }
    }

    /// The value of the JSON that is stored at `path`. Only the `withheld` column tells whether it was masked. The
    /// text `[masked]` proves nothing, because an agent can send that text itself.
    fn value_at(&self, json: Json<'a>, path: String) -> Value<'a> {
        let withheld = self.withheld();
        let is_inside = |masked: &str| masked.strip_prefix(&path).is_some_and(|rest| rest.starts_with('.'));
        if withheld.iter().any(|(masked, _cause)| *masked == path) {
            Value::Hidden { cause: Cause::Masked, present: true }
        } else if withheld.iter().any(|(masked, _cause)| is_inside(masked)) {
            Value::Partly(json, path)
        } else {
            Value::of(json)
        }
    }

    /// Follows the keys of `path` down from a value.
    pub fn descend(&self, from: Value<'a>, path: &[String]) -> Value<'a> {
        path.iter().fold(from, |parent, key| self.child(parent, key))
    }

    #[inline]
    fn child(&self, parent: Value<'a>, key: &str) -> Value<'a> {
        match parent {
            Value::Other(json) => json.get(key).map_or(Value::Absent, Value::of),
            Value::Partly(json, path) => match json.get(key) {
                Some(child) => self.value_at(child, join(&path, key)),
                None => Value::Absent,
            },
            Value::Hidden { cause, .. } => Value::Hidden { cause, present: false },
            Value::Absent | Value::Text(_) => Value::Absent,
        }
    }

    /// The items of a list, or the members of an object. Other values give `None`.
    pub fn children(&self, value: &Value<'a>) -> Option<Vec<Value<'a>>> {
        match value {
            Value::Other(json) => match json.shape() {
                Shape::List => Some(json.items().map(Value::of).collect()),
                Shape::Object => Some(json.entries().map(|(_key, member)| Value::of(member)).collect()),
                _ => None,
            },
            Value::Partly(json, path) => self.partly_masked_children(*json, path),
            _ => None,
        }
    }

    fn partly_masked_children(&self, json: Json<'a>, path: &str) -> Option<Vec<Value<'a>>> {
        let child_at = |key: &str, child| self.value_at(child, join(path, key));
        match json.shape() {
            Shape::List => {
                let items = json.items().enumerate();
                Some(items.map(|(index, item)| child_at(&index.to_string(), item)).collect())
            }
            Shape::Object => Some(json.entries().map(|(key, member)| child_at(&key, member)).collect()),
            _ => None,
        }
    }

    /// The items of a list. Any other value counts as a list of one.
    pub fn items(&self, value: &Value<'a>) -> Vec<Value<'a>> {
        match value {
            Value::Other(json) | Value::Partly(json, _) if json.shape() == Shape::List => {
                self.children(value).unwrap_or_default()
            }
            _ => vec![value.clone()],
        }
    }

    /// Charges one comparison of `value` with `operand` to the action's budget, and returns whether the budget covers
    /// it. The agent controls both sides, and two long lists would otherwise take quadratic time.
    pub fn spend(&self, operand: &Field, value: &Value) -> bool {
        // Reading the operand may scan the whole of its column.
        let operand_column = operand.column.and_then(|column| self.row.text(column));
        let operand_bytes = operand_column.map_or(0, str::len);
        let value_bytes = value.digits().map_or(0, str::len);
        let total = self.compared_bytes.get() + operand_bytes + value_bytes;
        self.compared_bytes.set(total);
        total <= COMPARED_BYTES_MAX
    }

    /// Parses `text` as a shell line, unless it is the text that was parsed last.
    pub fn shell(&self, text: &str) -> Rc<Line> {
        let mut last = self.last_shell_line.borrow_mut();
        if let Some(parsed) = &*last
            && parsed.text == text
        {
            return Rc::clone(&parsed.line);
        }
        let line = Rc::new(Line::parse(text));
        *last = Some(ParsedLine { text: text.to_owned(), line: Rc::clone(&line) });
        line
    }

    /// The JSON text of `args`, with its case folded.
    pub(crate) fn folded_args(&self) -> &str {
        let args = self.row.text(Column::Args).unwrap_or_default();
        let copy = self.folded_args.get_or_init(|| match text::fold(args) {
            Cow::Owned(folded) => Some(folded),
            Cow::Borrowed(_) => None,
        });
        copy.as_deref().unwrap_or(args)
    }

    /// The action's counter key for this tracker, if it is the last one that was cached.
    #[inline]
    pub(crate) fn cached_key(&self, tracker_id: Key) -> Option<Key> {
        match self.last_key.get() {
            Some(last) if last.tracker_id == tracker_id => Some(last.key),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn cache_key(&self, tracker_id: Key, key: Key) {
        self.last_key.set(Some(TrackerKey { tracker_id, key }));
    }
}

fn split_command(list: Json) -> Option<Script> {
    let words: Vec<_> = list.items().map(Json::text).collect::<Option<_>>()?;
    let words: Vec<&str> = words.iter().map(|word| &**word).collect();
    (!words.is_empty()).then(|| Script::of_words(&words))
}
