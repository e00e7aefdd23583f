//! One trail for every reader: the archive, then the tail that is not archived yet.

mod evidence;
pub mod parallel;
mod scan;

pub(crate) use evidence::{EvidenceChecker, tampered};
pub use parallel::Flow;

use super::{
    archive::Archive,
    log::{EventLog, Log, Tail},
};
use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Event, Row, Seq},
    time::Time,
};
use crate::encoding::batch::{Batch, BatchRow};
use std::collections::{BTreeMap, BTreeSet};

/// The trail as it stood when it was opened, or later.
pub struct Trail {
    pub archive: Archive,
    pub tail: Tail,
    /// Where chains begin in an extract. Otherwise each begins at 1.
    pub starts: BTreeMap<Tenant, Seq>,
    /// For a chain that begins later: the time after which every action is there.
    pub whole_after: BTreeMap<Tenant, Time>,
}

/// What a scan needs. The bounds only spare work: rows outside them may still come, except by `seq`.
#[derive(Clone)]
pub struct Query {
    pub columns: Vec<Column>,
    pub since: Time,
    /// Not included.
    pub until: Time,
    pub first: Seq,
    pub last: Seq,
    /// Only events that have this value in one of these indexed columns matter.
    pub probe: Option<(Vec<Column>, String)>,
    /// Believe no index, and check each file's bytes.
    pub thorough: bool,
}

impl Query {
    pub fn of(columns: &[Column]) -> Self {
        Self {
            columns: columns.to_vec(),
            since: Time(i64::MIN),
            until: Time(i64::MAX),
            first: 1,
            last: Seq::MAX,
            probe: None,
            thorough: false,
        }
    }

    pub fn whole() -> Self {
        Self::of(Column::ALL)
    }

    pub fn seqs(self, first: Seq, last: Seq) -> Self {
        Self { first, last, ..self }
    }

    pub fn probing(self, columns: &[Column], value: &str) -> Self {
        Self { probe: Some((columns.to_vec(), value.to_owned())), ..self }
    }
}

impl Trail {
    /// With `only`, the tail of other tenants may be left out.
    pub fn open(log: &dyn Log, archive: &Archive, only: Option<&Tenant>) -> Result<Self> {
        // The tail comes first: whatever leaves it afterwards is in the archive by then.
        Ok(Self { tail: log.tail(archive, only)?, ..Self::of_archive(archive.clone()) })
    }

    pub(crate) fn of_log(log: &dyn EventLog, archive: &Archive, only: Option<&Tenant>) -> Result<Self> {
        Ok(Self { tail: log.tail(only)?, ..Self::of_archive(archive.clone()) })
    }

    pub fn of_archive(archive: Archive) -> Self {
        Self { archive, tail: Tail::default(), starts: BTreeMap::new(), whole_after: BTreeMap::new() }
    }

    /// Every chain by name, the reserved one too.
    pub fn tenants(&self) -> Result<Vec<Tenant>> {
        let names: BTreeSet<_> = self.archive.tenants()?.into_iter().chain(self.tail.tips.keys().cloned()).collect();
        Ok(names.into_iter().collect())
    }

    pub fn start(&self, tenant: &Tenant) -> Seq {
        self.starts.get(tenant).copied().unwrap_or(1)
    }

    /// The `seq` of the chain's last event.
    pub fn length(&self, tenant: &Tenant) -> Result<Seq> {
        let archived = self.archive.length(tenant)?;
        Ok(archived.max(self.tail.tips.get(tenant).map_or(0, |tip| tip.seq)))
    }

    /// The document of a policy version.
    pub fn policy(&self, hash: &str) -> Result<String> {
        let found = match self.tail.documents.get(hash) {
            Some(document) => Some(document.clone()),
            None => self.archive.policy(hash)?,
        };
        found.ok_or_else(|| {
            Error::damaged(format!(
                "{}/policies/{hash}.json is missing; restore it from a backup",
                self.archive.store.url
            ))
        })
    }

    /// Gives each row in order, until `each` gives false.
    pub fn rows(&self, tenant: &Tenant, query: &Query, mut each: impl FnMut(&BatchRow) -> Flow) -> Flow {
        self.scan(
            tenant,
            query,
            |_| (),
            |batch, ()| batch.rows().map(|row| each(&row)).find(|flow| *flow != Ok(true)).unwrap_or(Ok(true)),
        )
    }

    /// What `pick` makes of the rows, in order. It runs on every core.
    pub fn pick<T: Send>(
        &self,
        tenant: &Tenant,
        query: &Query,
        pick: impl Fn(&BatchRow) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        let (mut found, picked) =
            (Vec::new(), |batch: &Batch| batch.rows().filter_map(|row| pick(&row)).collect::<Vec<_>>());
        self.scan(tenant, query, picked, |_, picked| {
            found.extend(picked);
            Ok(true)
        })?;
        Ok(found)
    }

    /// The whole events for which `test` holds on the query's columns. It suits few matches.
    pub fn find(&self, tenant: &Tenant, query: &Query, test: impl Fn(&BatchRow) -> bool + Sync) -> Result<Vec<Event>> {
        self.events(tenant, &self.pick(tenant, query, |row| test(row).then(|| row.seq()))?)
    }

    /// The whole events at these places, which are in order. Each has passed its hashes, and the next event links to it.
    pub fn events(&self, tenant: &Tenant, seqs: &[Seq]) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for near in seqs.chunk_by(|a, b| b - a <= crate::encoding::parquet::GROUP_ROWS as Seq) {
            let is_wanted = |seq: Seq| near.binary_search(&seq).is_ok();
            let query = Query::whole().seqs(near[0], near[near.len() - 1].saturating_add(1));
            let read = self.pick(tenant, &query, |row| {
                (is_wanted(row.seq()) || is_wanted(row.seq() - 1)).then(|| Event::from_row(row))
            })?;
            let mut checker = EvidenceChecker::new(self, tenant);
            for event in read {
                let event = event?;
                checker.check_link(&event)?;
                if is_wanted(event.seq) {
                    checker.check(&event)?;
                    events.push(event);
                }
            }
        }
        Ok(events)
    }

    pub fn event(&self, tenant: &Tenant, seq: Seq) -> Result<Event> {
        self.events(tenant, &[seq])?
            .pop()
            .ok_or_else(|| Error::not_found(format!("the chain of {tenant} has no event #{seq}")))
    }
}
