//! Reads another tool's SQLite file.

use super::temporary::PrivateFolder;
use crate::domain::{Context, Result, json};
use rusqlite::{Connection, Row, types::ValueRef};
use std::{fs::File, io, path::Path};

/// The first bytes of every SQLite file.
pub const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// A private copy of a database. Opening the original would leave files beside it.
pub struct Database {
    connection: Connection,
    /// The original's path, for messages.
    name: String,
    /// Holds the copy, and removes it when dropped.
    _folder: PrivateFolder,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let folder = PrivateFolder::new()?;
        let copy = folder.path().join("copy");
        copy_file(&name, &copy)?;
        // The newest rows may be only in the write-ahead log.
        let write_ahead_log = format!("{name}-wal");
        if Path::new(&write_ahead_log).exists() {
            copy_file(&write_ahead_log, &folder.path().join("copy-wal"))?;
        }
        let connection = Connection::open(copy).or_input(&name)?;
        Ok(Self { connection, name, _folder: folder })
    }

    pub fn has_table(&self, table: &str) -> Result<bool> {
        self.connection.table_exists(None, table).or_input(&self.name)
    }

    /// Passes each row to `each` as a JSON object, in the order in which the rows were added.
    pub fn rows(&self, table: &'static str, mut each: impl FnMut(String) -> Result<()>) -> Result<()> {
        let sql = format!("SELECT * FROM {table} ORDER BY rowid");
        let mut statement = self.connection.prepare(&sql).or_input(&self.name)?;
        let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
        let mut rows = statement.query([]).or_input(&self.name)?;
        while let Some(row) = rows.next().or_input(&self.name)? {
            let mut object = String::new();
            json::write_object(&mut object, columns.iter().zip(0..), |index, out| write_value(row, index, out));
            each(object)?;
        }
        Ok(())
    }
}

/// Copies only the content. `fs::copy` would also copy the permissions, and SQLite must be able to write to the copy.
fn copy_file(from: &str, to: &Path) -> Result<()> {
    let copy = || {
        let mut source = File::open(from)?;
        let mut target = File::create(to)?;
        io::copy(&mut source, &mut target)
    };
    copy().or_input(format_args!("cannot read {from}"))?;
    Ok(())
}

/// Writes one column of a row as JSON. A real always shows a fraction or an exponent. A blob becomes null.
fn write_value(row: &Row, index: usize, out: &mut String) {
    match row.get_ref(index) {
        Ok(ValueRef::Integer(number)) => out.push_str(&number.to_string()),
        Ok(ValueRef::Real(number)) if number.is_finite() => out.push_str(&format!("{number:?}")),
        Ok(ValueRef::Text(text)) => json::write_text(out, &String::from_utf8_lossy(text)),
        _ => out.push_str("null"),
    }
}
