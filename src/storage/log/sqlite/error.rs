//! Turns SQLite's errors into errors that say what to do.

use crate::domain::{Error, Result};
use rusqlite::ErrorCode;

pub(super) trait SqlContext<T> {
    fn or_sql_error(self) -> Result<T>;
}

impl<T> SqlContext<T> for rusqlite::Result<T> {
    fn or_sql_error(self) -> Result<T> {
        self.map_err(explain)
    }
}

fn explain(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            Error::damaged(format!("log.db in the data folder is damaged: {error}"))
                .with_hint("restore it from a backup")
        }
        Some(ErrorCode::DatabaseBusy) => {
            Error::failed("another process has held log.db in the data folder for a minute").with_hint("try again")
        }
        _ => Error::failed(format!("cannot use log.db in the data folder: {error}"))
            .with_hint("check its permissions and the free space"),
    }
}
