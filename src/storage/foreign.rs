//! Reads another tool's SQLite file.

use super::temporary::PrivateFolder;
use crate::domain::{Context, Result, json};
use rusqlite::{Connection, types::ValueRef};
use std::path::Path;

pub const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// A private copy, since opening the original would leave files beside it.
pub struct Database {
    connection: Connection,
    name: String,
    _folder: PrivateFolder,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let folder = PrivateFolder::new()?;
        for suffix in ["", "-wal"]
            .into_iter()
            .filter(|suffix| suffix.is_empty() || Path::new(&format!("{name}{suffix}")).exists())
        {
            let copy = || {
                std::io::copy(
                    &mut std::fs::File::open(format!("{name}{suffix}"))?,
                    &mut std::fs::File::create(folder.path().join(format!("copy{suffix}")))?,
                )
            };
            copy().or_input(format_args!("cannot read {name}{suffix}"))?;
        }
        Ok(Self { connection: Connection::open(folder.path().join("copy")).or_input(&name)?, name, _folder: folder })
    }

    pub fn has_table(&self, table: &str) -> Result<bool> {
        self.connection.table_exists(None, table).or_input(&self.name)
    }

    /// Each row as a JSON object, in the order they were added. A real always shows a fraction or an exponent.
    pub fn rows(&self, table: &'static str, mut each: impl FnMut(String) -> Result<()>) -> Result<()> {
        let mut statement =
            self.connection.prepare(&format!("SELECT * FROM {table} ORDER BY rowid")).or_input(&self.name)?;
        let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
        let mut rows = statement.query([]).or_input(&self.name)?;
        while let Some(row) = rows.next().or_input(&self.name)? {
            let mut out = String::new();
            json::write_object(&mut out, names.iter().zip(0..), |index: usize, out| match row.get_ref(index) {
                Ok(ValueRef::Integer(number)) => out.push_str(&number.to_string()),
                Ok(ValueRef::Real(number)) if number.is_finite() => out.push_str(&format!("{number:?}")),
                Ok(ValueRef::Text(text)) => json::write_text(out, &String::from_utf8_lossy(text)),
                _ => out.push_str("null"),
            });
            each(out)?;
        }
        Ok(())
    }
}
