//! The unarchived events in SQLite, as they stood at one moment.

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
use std::{
    collections::BTreeMap,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

/// Rows are fetched a page at a time, so that a reader may start another read from inside its own.
const PAGE_ROWS: usize = 512;
/// How many rows one transaction trims, beside other writers and with none.
const TRIM_ROWS_LEAST: usize = 256;
const TRIM_ROWS_MOST: usize = 16_384;

/// A trim counts as alone once nobody else has written for this long.
const ALONE_AFTER: Duration = Duration::from_millis(100);

/// What becomes of the read transaction in which a tail is opened.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum View {
    /// It lasts, so the tail keeps its events. No checkpoint can pass it meanwhile.
    Held,
    /// It ends at once, so events that are trimmed meanwhile are left out.
    Released,
}

struct SqliteTail {
    connection: Mutex<Connection>,
    /// Where each chain ended, if the view is released.
    ends: Option<BTreeMap<Tenant, Tip>>,
}

pub(super) fn open(connection: Connection, only: Option<&Tenant>, view: View) -> Result<Tail> {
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
    let mut ends = None;
    if view == View::Released {
        connection.execute_batch("COMMIT").or_sql_error()?;
        ends = Some(tail.tips.clone());
    }
    tail.source = Some(Box::new(SqliteTail { connection: Mutex::new(connection), ends }));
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
        let last = self.ends.as_ref().and_then(|ends| ends.get(tenant)).map_or(Seq::MAX, |tip| tip.seq);
        let sql = "SELECT CAST(seq AS INTEGER), event FROM events WHERE tenant = ? AND seq >= ? AND seq <= ? \
                   ORDER BY events.seq LIMIT ?";
        let mut statement = connection.prepare_cached(sql)?;
        let mut rows = statement.query(params![tenant.as_str(), first, last, PAGE_ROWS])?;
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
        if !connection.is_autocommit() {
            connection.execute_batch("COMMIT").or_sql_error()?;
        }
        // A trim that a power cut undoes is simply done again, so its commits need not wait for the disk.
        connection.execute_batch("PRAGMA synchronous = NORMAL").or_sql_error()?;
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
    let mut alone_since = Instant::now();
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
            if others_version()? != version {
                alone_since = Instant::now();
            }
            let is_alone = alone_since.elapsed() >= ALONE_AFTER;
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

#[cfg(test)]
mod tests {
    use crate::domain::{Tenant, event::Event, time::Time};
    use crate::encoding::chain::{self, Tip};
    use crate::storage::log::{StateStore, sqlite::Sqlite};

    fn append(log: &Sqlite, tenant: &Tenant) {
        let append_one = |state_store: &mut dyn StateStore| {
            let head = state_store.tenant_store(tenant)?.head();
            let mut event = Event::draft(tenant.clone(), "test.noted", Time(1));
            chain::link(&mut event, head.tip);
            head.tip = Tip::of(&event);
            state_store.append(event)
        };
        log.transact(append_one).unwrap();
    }

    #[test]
    fn the_archivers_tail_holds_no_checkpoint_back_and_ends_where_it_was_opened() {
        let folder = tempfile::tempdir().unwrap();
        let log = Sqlite::new(folder.path());
        log.create(|_| Ok(())).unwrap();
        let tenant: Tenant = "acme".parse().unwrap();
        append(&log, &tenant);
        let tail = log.tail_to_archive().unwrap();
        append(&log, &tenant);

        let pages_left = |row: &rusqlite::Row| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?);
        let left = log.with_writer(|writer| Ok(writer.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], pages_left)));
        assert_eq!(left.unwrap().unwrap(), 0);
        let mut seqs = Vec::new();
        let mut note = |event: Event| {
            seqs.push(event.seq);
            Ok(true)
        };
        tail.read(&tenant, 1, &mut note).unwrap();
        assert_eq!(seqs, [1]);
    }
}
