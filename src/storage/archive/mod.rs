//! The archive's layout: Parquet files of events, and the policies that decided them.

mod file;
mod store;

pub use file::OpenFile;
pub use store::{Object, Store};

use crate::domain::{
    Error, Result, Tenant,
    digest::Digest,
    event::{Event, Seq},
    time::Time,
};
use jiff::tz::TimeZone;

#[derive(Clone)]
pub struct Archive {
    pub store: Store,
}

/// A file of events, as far as its name tells.
#[derive(Clone, Debug, PartialEq)]
pub struct EventFile {
    pub first: Seq,
    /// The UTC day of every `at` in it, counted from 1970.
    pub day: i64,
    pub object: Object,
}

impl Archive {
    pub fn tenants(&self) -> Result<Vec<Tenant>> {
        Ok(self.store.folders("events")?.iter().filter_map(|name| name.strip_prefix("chain=")?.parse().ok()).collect())
    }

    /// A chain's files in order of `seq`.
    pub fn files(&self, tenant: &Tenant) -> Result<Vec<EventFile>> {
        let mut files: Vec<_> =
            self.store.list(&format!("events/chain={tenant}"))?.into_iter().filter_map(Self::named).collect();
        files.sort_by_key(|file| file.first);
        Ok(files)
    }

    /// Parquet files among a chain's that are none of its own. Other tools would read their rows.
    pub fn strays(&self, tenant: &Tenant) -> Result<Vec<String>> {
        let (listed, own) = (self.store.list(&format!("events/chain={tenant}"))?, self.files(tenant)?);
        let is_foreign = |object: &Object| object.name.ends_with(".parquet") && Self::named(object.clone()).is_none();
        let twins =
            own.windows(2).filter(|pair| pair[0].first == pair[1].first).map(|pair| pair[1].object.name.clone());
        Ok(listed.into_iter().filter(is_foreign).map(|object| object.name).chain(twins).collect())
    }

    fn named(object: Object) -> Option<EventFile> {
        let (date, first) = object.name.split_once("/date=")?.1.strip_suffix(".parquet")?.split_once('/')?;
        let first = first.parse().ok().filter(|seq| first.len() == 20 && (1..1 << 53).contains(seq))?;
        Some(EventFile { first, day: Time::parse(date, Some(&TimeZone::UTC)).ok()?.day(), object })
    }

    /// The name of the file that starts with this event.
    pub fn file_name(first: &Event) -> String {
        format!("events/chain={}/date={}/{:020}.parquet", first.tenant, first.at.date(), first.seq)
    }

    pub fn open(&self, file: &EventFile) -> Result<OpenFile> {
        OpenFile::open(&self.store, file)
    }

    pub fn put_policy(&self, document: &str, source: Option<&str>) -> Result<()> {
        let hash = Digest::of(document);
        self.store.create(&format!("policies/{hash}.json"), document.to_owned())?;
        source.map_or(Ok(()), |source| self.store.create(&format!("policies/{hash}.yaml"), source.to_owned()).map(drop))
    }

    pub fn policy(&self, hash: &str) -> Result<Option<String>> {
        let Ok(digest) = hash.parse::<Digest>() else { return Ok(None) };
        let Some(bytes) = self.store.get(&format!("policies/{hash}.json"))? else { return Ok(None) };
        match String::from_utf8(bytes.into()) {
            Ok(document) if Digest::of(&document) == digest => Ok(Some(document)),
            _ => Err(Error::damaged(format!(
                "{}/policies/{hash}.json does not have that hash; restore it from a backup",
                self.store.url
            ))),
        }
    }
}
