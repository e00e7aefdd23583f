//! The unarchived events in SQLite, seen through one read transaction.

use super::{connection::BUSY_PAUSE, error::SqlContext, events::Stored, rows::from_json};
use crate::domain::{
    Error, Result, Tenant,
    event::{Event, Seq},
};
use crate::encoding::{chain::Tip, event_json};
use crate::storage::{
    lock,
    log::{Head, Tail, tail::TailSource},
    trail::Flow,
};
use rusqlite::{Connection, Params, params};
use std::{collections::BTreeMap, sync::Mutex, thread};

/// Rows are fetched a page at a time, so that a reader may start another read from inside its own.
const PAGE_ROWS: usize = 512;
/// How many rows one transaction trims, beside other writers and with none.
const TRIM_ROWS_LEAST: usize = 256;
const TRIM_ROWS_MOST: usize = 16_384;

struct SqliteTail {
    connection: Mutex<Connection>,
}

pub(super) fn open(connection: Connection, only: Option<&Tenant>) -> Result<Tail> {
    connection.execute_batch("BEGIN").or_sql_error()?;
    let mut tail = Tail { tips: read_tips(&connection, only)?, ..Tail::default() };
    let sql = "SELECT tenant, event FROM events WHERE kind IN ('policy.activated', 'payload.erased') \
               UNION ALL SELECT tenant, event FROM events WHERE tenant = '_default' AND kind = 'baseline.activated'";
    for (_, line) in query_pairs(&connection, sql, [])? {
        // An unreadable event is passed over here. The scan that reaches it fails, and can say where it is.
        if let Ok(event) = event_json::parse_stored(&line) {
            tail.index(&event);
        }
    }
    tail.source = Some(Box::new(SqliteTail { connection: Mutex::new(connection) }));
    Ok(tail)
}

fn read_tips(connection: &Connection, only: Option<&Tenant>) -> Result<BTreeMap<Tenant, Tip>> {
    let heads = read_heads(connection, only)?;
    Ok(heads.into_iter().map(|(tenant, head)| (tenant, head.tip)).collect())
}

pub(super) fn read_heads(connection: &Connection, only: Option<&Tenant>) -> Result<Vec<(Tenant, Head)>> {
    let rows = match only {
        Some(tenant) => query_pairs(connection, "SELECT * FROM heads WHERE tenant = ?", [tenant.as_str()])?,
        None => query_pairs(connection, "SELECT * FROM heads", [])?,
    };
    rows.into_iter().map(|(tenant, head)| Ok((tenant.parse()?, from_json(&head)?))).collect()
}

/// Runs a query that selects two text columns.
pub(super) fn query_pairs(connection: &Connection, sql: &str, values: impl Params) -> Result<Vec<(String, String)>> {
    let mut statement = connection.prepare_cached(sql).or_sql_error()?;
    let rows = statement.query_map(values, |row| Ok((row.get(0)?, row.get(1)?))).or_sql_error()?;
    rows.collect::<rusqlite::Result<_>>().or_sql_error()
}

impl SqliteTail {
    /// The tenant's next rows from `first` on, each with its `seq`. A pack ends the page.
    fn page(&self, tenant: &Tenant, first: Seq) -> rusqlite::Result<Vec<(Seq, Stored)>> {
        let connection = lock(&self.connection);
        let sql =
            "SELECT CAST(seq AS INTEGER), event FROM events WHERE tenant = ? AND seq >= ? ORDER BY events.seq LIMIT ?";
        let mut statement = connection.prepare_cached(sql)?;
        let mut rows = statement.query(params![tenant.as_str(), first, PAGE_ROWS])?;
        let mut page = Vec::new();
        while let Some(row) = rows.next()? {
            page.push((row.get(0)?, row.get(1)?));
            if matches!(page.last(), Some((_, Stored::Pack(_)))) {
                break;
            }
        }
        Ok(page)
    }
}

impl TailSource for SqliteTail {
    fn read(&self, tenant: &Tenant, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let mut next = first;
        loop {
            let page = self.page(tenant, next).or_sql_error()?;
            for (seq, stored) in &page {
                next = next.max(*seq).saturating_add(1);
                let mut events =
                    stored.events().map_err(|error| error.at(format_args!("event #{seq} of {tenant} in log.db")))?;
                if matches!(stored, Stored::Pack(_)) {
                    events.retain(|event| event.seq >= first);
                }
                for event in events {
                    if !each(event)? {
                        return Ok(());
                    }
                }
            }
            let may_go_on = page.len() == PAGE_ROWS || matches!(page.last(), Some((_, Stored::Pack(_))));
            if !may_go_on {
                return Ok(());
            }
        }
    }

    fn trim(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, has_erasures: bool) -> Result<()> {
        let connection = lock(&self.connection);
        // A trim that a power cut undoes is simply done again, so its commits need not wait for the disk.
        connection.execute_batch("COMMIT; PRAGMA synchronous = NORMAL").or_sql_error()?;
        delete_in_turns(&connection, tips).or_sql_error()?;
        if has_erasures {
            empty_write_ahead_log(&connection)?;
        }
        Ok(())
    }
}

/// Deletes each chain's events up to its tip, oldest first, and lets other writers in between the transactions.
///
/// The transactions grow for as long as nobody else writes.
fn delete_in_turns(connection: &Connection, tips: &BTreeMap<Tenant, Tip>) -> rusqlite::Result<()> {
    let sql = "DELETE FROM events WHERE rowid IN \
               (SELECT rowid FROM events WHERE tenant = ? AND seq <= ? ORDER BY seq LIMIT ?)";
    let others_version = || connection.query_row("PRAGMA data_version", [], |row| row.get::<_, i64>(0));
    let mut turn_rows = TRIM_ROWS_LEAST;
    let mut rows_left = turn_rows;
    connection.execute_batch("BEGIN IMMEDIATE")?;
    for (tenant, tip) in tips {
        loop {
            rows_left -= connection.prepare_cached(sql)?.execute(params![tenant.as_str(), tip.seq, rows_left])?;
            if rows_left > 0 {
                break;
            }
            let version = others_version()?;
            connection.execute_batch("COMMIT")?;
            thread::sleep(2 * BUSY_PAUSE);
            connection.execute_batch("BEGIN IMMEDIATE")?;
            let is_alone = others_version()? == version;
            turn_rows = if is_alone { TRIM_ROWS_MOST.min(2 * turn_rows) } else { TRIM_ROWS_LEAST };
            rows_left = turn_rows;
        }
    }
    connection.execute_batch("COMMIT")
}

/// The write-ahead log keeps old pages, and so erased inputs, until it is emptied.
fn empty_write_ahead_log(connection: &Connection) -> Result<()> {
    let was_blocked: bool =
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)).or_sql_error()?;
    if was_blocked {
        return Err(Error::failed(
            "a long read keeps old pages of log.db alive; when it has ended, run `precedent archive`",
        ));
    }
    Ok(())
}
