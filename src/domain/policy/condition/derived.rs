//! The operators that make a list from a value, and give it to an inner test: `path`, `paths`, `writes`, `mailboxes`, `sql`
//! and `addresses`. `origin` is compiled in the same way.
//!
//! `Test` is a released enum and can gain no variant. So such an operator is a `Test::Field` whose field has no column
//! and is named after the operator. Like any field, it sets the current value for the test inside it.

use super::{file_path::Lack, folders::Folders, mailboxes, source::Source, sql};
use crate::domain::{
    json, named_enum,
    policy::{
        addresses,
        field::{Field, Reader, Value},
        gaps,
        truth::{Cause, Truth},
    },
};
use std::collections::BTreeSet;

named_enum! {
    Derived, "operator" {
        /// It gives one path, and no list.
 Path = "path",
Paths = "paths",
        Writes = "writes",
        Mailboxes = "mailboxes",
        Sql = "sql",
        Addresses = "addresses",
        Origin = "origin",
    }
}

/// The list that an operator has made.
pub(super) struct List {
    pub json: String,
    /// The value has a masked part, which may hold further items.
    pub is_incomplete: bool,
    /// What the context lacks to make every path absolute.
    pub lack: Option<Lack>,
}

impl List {
    fn of_texts(items: impl IntoIterator<Item = String>) -> Self {
        let mut list = String::new();
        json::write_list(&mut list, items, |item, out| json::write_text(out, &item));
        Self { json: list, is_incomplete: false, lack: None }
    }
}

impl Derived {
    #[inline]
    pub(crate) fn of(field: &Field) -> Option<Self> {
        if field.column.is_some() { None } else { Self::named(&field.name) }
    }

    /// Whether it gives paths, which need `context.cwd` and may have gaps.
    pub(super) fn gives_paths(self) -> bool {
        matches!(self, Self::Path | Self::Paths | Self::Writes)
    }

    /// `cwd_index` is the index of `context.cwd` in the scope, for an operator that reads it.
    pub(super) fn field(self, cwd_index: u32) -> Field {
        Field { name: self.name().to_owned(), column: None, path: Vec::new(), index: cwd_index }
    }

    /// The list for a value that is present, or else the result of the whole test.
    pub(super) fn list<'a>(
        self,
        field: &Field,
        value: &Value<'a>,
        source: Source,
        reader: &'a Reader<'a>,
    ) -> Result<List, Truth> {
        let unreadable = |why| {
            reader.note_doubt(why);
            Truth::UNDETERMINED
        };
        match self {
            Self::Addresses => Ok(addresses_in(value)),
            _ if matches!(value, Value::Partly(..)) => Err(source.unknown(Cause::Masked)),
            Self::Path => {
                let written = value.as_text().filter(|text| !gaps::has_gap(text)).ok_or(Truth::UNDETERMINED)?;
                let (path, lack) = Folders::of(reader, field.index).absolute(written).ok_or(Truth::UNDETERMINED)?;
                Ok(List { json: json::quoted(&path), is_incomplete: false, lack })
            }
            Self::Paths | Self::Writes => {
                let script = reader.script(value).ok_or(Truth::UNDETERMINED)?;
                let (paths, lack) = Folders::of(reader, field.index).files_of(&script, self == Self::Writes);
                if lack.is_none() {
                    reader.note_doubt(script.opaque.unwrap_or("a file's name is computed; write it out"));
                }
                Ok(List { lack, ..List::of_texts(paths) })
            }
            Self::Mailboxes => {
                let items = reader.items(value);
                let lists = items.iter().map(|item| mailboxes::parse(item.as_text()?)).collect::<Option<Vec<_>>>();
                let lists = lists.ok_or_else(|| unreadable("it is no list of mail addresses; send plain addresses"))?;
                Ok(List::of_texts(lists.into_iter().flatten()))
            }
            Self::Sql => {
                let statements =
                    value.as_text().and_then(sql::parse).ok_or_else(|| unreadable("it does not parse as SQL"))?;
                let json = serde_json::to_string(&statements).map_err(|_| Truth::UNDETERMINED)?;
                Ok(List { json, is_incomplete: false, lack: None })
            }
            Self::Origin => Err(Truth::UNDETERMINED),
        }
    }
}

fn addresses_in(value: &Value) -> List {
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    let mut add = |address: &str| {
        if seen.insert(address.to_owned()) {
            found.push(address.to_owned());
        }
    };
    match value {
        Value::Text(text) => addresses::in_text(text, add),
        Value::Other(json) | Value::Partly(json, _) => addresses::in_json(*json, |address, _| add(address)),
        Value::Absent | Value::Hidden { .. } => {}
    }
    List { is_incomplete: matches!(value, Value::Partly(..)), ..List::of_texts(found) }
}
