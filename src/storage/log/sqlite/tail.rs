//! The unarchived events in SQLite, seen through one read transaction.

use super::{Sql, state_store::from_json};
use crate::domain::{
    Error, Result, Tenant,
    event::{Event, Seq},
};
use crate::encoding::{chain::Tip, event_json};
use crate::storage::{
    lock,
    log::{Head, Tail, TailSource},
    trail::Flow,
};
use rusqlite::{Connection, Params};
use std::{collections::BTreeMap, sync::Mutex};

struct SqliteTail(Mutex<Connection>);

/// Rows are fetched a page at a time, so that a reader may start another read from inside its own.
const PAGE: usize = 512;

fn pairs(connection: &Connection, sql: &str, values: impl Params) -> Result<Vec<(String, String)>> {
    let mut statement = connection.prepare_cached(sql).sql()?;
    statement.query_map(values, |row| Ok((row.get(0)?, row.get(1)?))).and_then(Iterator::collect).sql()
}

pub(super) fn open(connection: Connection, only: Option<&Tenant>) -> Result<Tail> {
    connection.execute_batch("BEGIN").sql()?;
    let mut tail = Tail::default();
    let heads = match only {
        Some(tenant) => pairs(&connection, "SELECT * FROM heads WHERE tenant = ?", [tenant.as_str()])?,
        None => pairs(&connection, "SELECT * FROM heads", [])?,
    };
    for (tenant, head) in heads {
        tail.tips.insert(tenant.parse()?, from_json::<Head>(&head)?.tip);
    }
    let notable = pairs(
        &connection,
        "SELECT tenant, event FROM events WHERE kind IN ('policy.activated', 'payload.erased')",
        [],
    )?;
    // One that cannot be read fails the scan that reaches it, which can say where.
    notable.iter().filter_map(|(_, line)| event_json::parse_stored(line).ok()).for_each(|event| tail.note(&event));
    tail.source = Some(Box::new(SqliteTail(Mutex::new(connection))));
    Ok(tail)
}

impl TailSource for SqliteTail {
    fn read(&self, tenant: &Tenant, mut first: Seq, each: &mut dyn FnMut(Event) -> Flow) -> Result<()> {
        loop {
            let sql =
                "SELECT CAST(seq AS TEXT), event FROM events WHERE tenant = ? AND seq >= ? ORDER BY events.seq LIMIT ?";
            let page = pairs(&lock(&self.0), sql, (tenant.as_str(), first, PAGE))?;
            for (seq, line) in &page {
                first = seq.parse::<Seq>().unwrap_or(first) + 1;
                if !each(
                    event_json::parse_stored(line)
                        .map_err(|error| error.at(format_args!("event #{seq} of {tenant} in log.db")))?,
                )? {
                    return Ok(());
                }
            }
            if page.len() < PAGE {
                return Ok(());
            }
        }
    }

    fn trim(self: Box<Self>, tips: &BTreeMap<Tenant, Tip>, scrub: bool) -> Result<()> {
        let connection = lock(&self.0);
        connection.execute_batch("COMMIT; BEGIN IMMEDIATE").sql()?;
        for (tenant, tip) in tips {
            connection.execute("DELETE FROM events WHERE tenant = ? AND seq <= ?", (tenant.as_str(), tip.seq)).sql()?;
        }
        connection.execute_batch("COMMIT").sql()?;
        // The write-ahead log keeps old pages until it is emptied.
        if scrub && connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0)).sql()? {
            return Err(Error::failed(
                "a long read keeps old pages of log.db alive; when it has ended, run `precedent archive`",
            ));
        }
        Ok(())
    }
}
