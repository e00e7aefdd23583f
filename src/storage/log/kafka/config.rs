//! The config topic, which holds the policies and stops in force, the tokens, the request key and the partition count.

use super::{client::READER_GROUP, connection::Connection, metadata, reader::Reader, topic::Topic, writer::Writer};
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::{Digest, RequestKey},
    policy,
    stop::Stop,
};
use crate::encoding::avro::{Record, Setting};
use crate::storage::{keys, lock, log::SharedTokens, trail::Flow};
use rdkafka::{Message, message::BorrowedMessage};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

/// The only partition of the config topic.
pub(super) const CONFIG_PARTITION: i32 = 0;

const UNREADABLE: &str = "the config topic holds an unreadable record";

/// The settings that are fixed when a cluster is set up. They are stored as JSON under the key `cluster/<random>`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cluster {
    request_key: Digest,
    partitions: i32,
}

/// What the records of the topic add up to.
#[derive(Default)]
struct Contents {
    /// The first such record on the topic. Each has a key of its own, so compaction never changes which is first.
    cluster: Option<Cluster>,
    /// Policy documents, stored under the key `policy/<tenant>`.
    policies: BTreeMap<Tenant, Arc<str>>,
    /// The baseline's document, stored under the key `baseline/_default`.
    baseline: Option<Arc<str>>,
    /// Each chain's stops, stored as JSON under the key `stops/<tenant>`.
    stops: BTreeMap<Tenant, Vec<Stop>>,
    /// Stored under the key `token/<id>`. A token that was revoked has an empty value.
    tokens: Arc<SharedTokens>,
}

impl Contents {
    fn apply(&mut self, message: &BorrowedMessage) -> Flow {
        let setting = message.payload().map(Setting::decode).transpose()?;
        let key = str::from_utf8(message.key().unwrap_or_default()).unwrap_or_default();
        match key.split_once('/') {
            Some(("policy", tenant)) => self.set_policy(tenant.parse()?, setting),
            Some(("baseline", _)) => self.baseline = setting.map(|setting| setting.value.into()),
            Some(("stops", tenant)) => self.set_stops(tenant.parse()?, setting)?,
            Some(("token", id)) => self.set_token(id, setting),
            Some(("cluster", _)) => self.set_cluster(setting)?,
            _ => {}
        }
        Ok(true)
    }

    fn set_policy(&mut self, tenant: Tenant, setting: Option<Setting>) {
        if let Some(setting) = setting {
            self.policies.insert(tenant, setting.value.into());
        } else {
            self.policies.remove(&tenant);
        }
    }

    fn set_stops(&mut self, tenant: Tenant, setting: Option<Setting>) -> Result<()> {
        if let Some(setting) = setting {
            let stops = serde_json::from_str(&setting.value).or_damaged(UNREADABLE)?;
            self.stops.insert(tenant, stops);
        } else {
            self.stops.remove(&tenant);
        }
        Ok(())
    }

    fn set_token(&mut self, id: &str, setting: Option<Setting>) {
        let entry = setting.map(|setting| setting.value).filter(|entry| !entry.is_empty());
        Arc::make_mut(&mut self.tokens).insert(id.to_owned(), entry);
    }

    fn set_cluster(&mut self, setting: Option<Setting>) -> Result<()> {
        if self.cluster.is_none()
            && let Some(setting) = setting
        {
            let cluster = serde_json::from_str(&setting.value).or_damaged(UNREADABLE)?;
            self.cluster = Some(cluster);
        }
        Ok(())
    }
}

/// A reader of the topic, and what it has read so far.
struct Follower {
    reader: Reader,
    contents: Contents,
}

impl Follower {
    /// Reads the whole topic.
    fn start(connection: &Connection) -> Result<Self> {
        let reader = connection.reader(READER_GROUP, Topic::Config, CONFIG_PARTITION, 0)?;
        let mut follower = Self { reader, contents: Contents::default() };
        follower.read_to_end(connection)?;
        Ok(follower)
    }

    fn read_to_end(&mut self, connection: &Connection) -> Result<()> {
        let end = connection.end_offset(Topic::Config, CONFIG_PARTITION)?;
        self.reader.read_to(end, |message| self.contents.apply(message))
    }

    /// Reads the records that the client has already fetched, without waiting.
    fn read_fetched(&mut self) -> Result<()> {
        while let Some(applied) = self.reader.poll(Duration::ZERO, |message| self.contents.apply(message))? {
            applied?;
        }
        Ok(())
    }
}

/// Gives a cluster its request key, unless it has one.
pub(super) fn initialize(connection: &Connection) -> Result<()> {
    if Follower::start(connection)?.contents.cluster.is_some() {
        return Ok(());
    }
    let cluster = Cluster { request_key: keys::random()?, partitions: connection.partitions };
    let setting = Setting { value: serde_json::to_string(&cluster).or_failed("cannot write the cluster's settings")? };
    let writer = Writer::prompt(&connection.address)?;
    let topic = connection.address.topic(Topic::Config);
    let key = format!("cluster/{:.16}", keys::random()?);
    let value = setting.encode()?;
    writer.send(&topic, Some(CONFIG_PARTITION), &key, Some(&value), &[])?;
    writer.drain()
}

/// The config of a cluster that is set up.
struct Config {
    follower: Follower,
    request_key: RequestKey,
}

impl Config {
    fn load(connection: &Connection) -> Result<Self> {
        let follower = Follower::start(connection)?;
        let Some(cluster) = follower.contents.cluster else {
            return Err(Error::failed("the topics are not set up yet").with_hint("run `precedent topics create`"));
        };
        if cluster.partitions != connection.partitions {
            let topic = connection.address.topic(Topic::Decisions);
            return Err(metadata::wrong_partition_count(&topic, connection.partitions, cluster.partitions));
        }
        Ok(Self { follower, request_key: RequestKey(cluster.request_key) })
    }
}

/// This process's copy of the config topic. It is loaded on first use.
pub(crate) struct ConfigCache {
    connection: Arc<Connection>,
    config: Mutex<Option<Config>>,
}

impl ConfigCache {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, config: Mutex::new(None) }
    }

    /// Waits until the copy has every record that is on the topic now.
    pub fn refresh(&self) -> Result<()> {
        self.with_config(|config| config.follower.read_to_end(&self.connection))
    }

    /// The tenant's own policy document, or else the default one, or else the empty one.
    pub fn policy(&self, tenant: &Tenant) -> Result<Arc<str>> {
        self.read(|Contents { policies, .. }| {
            let document = policies.get(tenant).or_else(|| policies.get(&Tenant::defaults()));
            document.cloned().unwrap_or_else(|| policy::EMPTY.into())
        })
    }

    pub fn documents(&self) -> Result<Vec<Arc<str>>> {
        self.read(|contents| contents.policies.values().chain(&contents.baseline).cloned().collect())
    }

    /// The baseline, as of the last call that has read from the topic.
    pub fn baseline(&self) -> Result<Option<Arc<str>>> {
        self.with_config(|config| Ok(config.follower.contents.baseline.clone()))
    }

    pub fn stops(&self, only: Option<&Tenant>) -> Result<Vec<Stop>> {
        self.read(|contents| match only {
            Some(tenant) => contents.stops.get(tenant).cloned().unwrap_or_default(),
            None => contents.stops.values().flatten().cloned().collect(),
        })
    }

    pub fn tokens(&self) -> Result<Arc<SharedTokens>> {
        self.read(|contents| contents.tokens.clone())
    }

    /// Looks at the contents, with every record that has arrived.
    fn read<T>(&self, look: impl FnOnce(&Contents) -> T) -> Result<T> {
        self.with_config(|config| {
            config.follower.read_fetched()?;
            Ok(look(&config.follower.contents))
        })
    }

    pub fn request_key(&self) -> Result<RequestKey> {
        self.with_config(|config| Ok(config.request_key))
    }

    fn with_config<T>(&self, work: impl FnOnce(&mut Config) -> Result<T>) -> Result<T> {
        let mut slot = lock(&self.config);
        let config = match &mut *slot {
            Some(config) => config,
            empty => empty.insert(Config::load(&self.connection)?),
        };
        work(config)
    }
}
