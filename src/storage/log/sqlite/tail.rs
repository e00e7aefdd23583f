//! The unarchived events in SQLite, seen through one read transaction.

use super::{error::SqlContext, rows::from_json};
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
use std::{collections::BTreeMap, sync::Mutex};

/// Rows are fetched a page at a time, so that a reader may start another read from inside its own.
const PAGE_ROWS: usize = 512;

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
    /// The `seq` and the JSON of the tenant's next events, from `first` on.
    fn page(&self, tenant: &Tenant, first: Seq) -> Result<Vec<(String, String)>> {
        let sql =
            "SELECT CAST(seq AS TEXT), event FROM events WHERE tenant = ? AND seq >= ? ORDER BY events.seq LIMIT ?";
        let connection = lock(&self.connection);
        query_pairs(&connection, sql, params![tenant.as_str(), first, PAGE_ROWS])
    }
}

impl TailSource for SqliteTail {
    fn read(&self, tenant: &Tenant, first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        let mut next = first;
        loop {
            let page = self.page(tenant, next)?;
            for (seq, line) in &page {
                next = seq.parse::<Seq>().unwrap_or(next) + 1;
                let event = event_json::parse_stored(line)
                    .map_err(|error| error.at(format_args!("event #{seq} of {tenant} in log.db")))?;
                let wants_more = each(event)?;
                if !wants_more {
                    return Ok(());
                }
            }
            if page.len() < PAGE_ROWS {
                return Ok(());
            }
        }
    }

    fn trim(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, has_erasures: bool) -> Result<()> {
        let connection = lock(&self.connection);
        connection.execute_batch("COMMIT; BEGIN IMMEDIATE").or_sql_error()?;
        for (tenant, tip) in tips {
            let sql = "DELETE FROM events WHERE tenant = ? AND seq <= ?";
            connection.execute(sql, params![tenant.as_str(), tip.seq]).or_sql_error()?;
        }
        connection.execute_batch("COMMIT").or_sql_error()?;
        if has_erasures {
            empty_write_ahead_log(&connection)?;
        }
        Ok(())
    }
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
