//! Short forms for the statements that read or write one value.

use super::error::SqlContext;
use crate::domain::{Context, Result};
use rusqlite::{Connection, OptionalExtension, Params, types::FromSql};
use serde::{Serialize, de::DeserializeOwned};

#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    connection: &'a Connection,
}

impl<'a> Rows<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self { connection }
    }

    pub fn execute(self, sql: &str, values: impl Params) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql).or_sql_error()?;
        statement.execute(values).or_sql_error()?;
        Ok(())
    }

    /// The first column of the first row, if there is a row.
    pub fn value<T: FromSql>(self, sql: &str, values: impl Params) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql).or_sql_error()?;
        statement.query_row(values, |row| row.get(0)).optional().or_sql_error()
    }

    /// Like `value`, for a column that holds JSON.
    pub fn json<T: DeserializeOwned>(self, sql: &str, values: impl Params) -> Result<Option<T>> {
        let text: Option<String> = self.value(sql, values)?;
        text.as_deref().map(from_json).transpose()
    }

    pub fn setting(self, name: &str) -> Result<Option<String>> {
        self.value("SELECT value FROM settings WHERE name = ?", [name])
    }

    pub fn json_setting<T: DeserializeOwned>(self, name: &str) -> Result<Option<T>> {
        self.setting(name)?.as_deref().map(from_json).transpose()
    }

    pub fn put_setting(self, name: &str, value: &str) -> Result<()> {
        self.execute("REPLACE INTO settings VALUES (?, ?)", [name, value])
    }

    pub fn delete_setting(self, name: &str) -> Result<()> {
        self.execute("DELETE FROM settings WHERE name = ?", [name])
    }
}

pub(super) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).or_damaged("a row of log.db in the data folder is unreadable")
}

pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).or_failed("cannot write a row")
}
