//! The config topic: the policies in force, the request key and the partition count.

use super::{Kafka, Reader, Topic, Writer, topics};
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::{Digest, RequestKey},
    policy,
};
use crate::encoding::avro::{Record, Setting};
use crate::storage::keys;
use rdkafka::{Message, message::BorrowedMessage};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cluster {
    request_key: Digest,
    partitions: i32,
}

#[derive(Default)]
struct Settings {
    /// The first on the topic. Each is written under a key of its own, so compaction never changes which that is.
    cluster: Option<Cluster>,
    policies: BTreeMap<Tenant, Arc<str>>,
}

pub(super) struct Config {
    reader: Reader,
    settings: Settings,
    cluster: Cluster,
}

impl Settings {
    fn take(&mut self, message: &BorrowedMessage) -> Result<bool> {
        let value = message.payload().map(Setting::decode).transpose()?.map(|setting| setting.value);
        match (str::from_utf8(message.key().unwrap_or_default()).unwrap_or_default().split_once('/'), value) {
            (Some(("policy", tenant)), Some(document)) => drop(self.policies.insert(tenant.parse()?, document.into())),
            (Some(("policy", tenant)), None) => drop(self.policies.remove(&tenant.parse()?)),
            (Some(("cluster", _)), Some(cluster)) if self.cluster.is_none() => {
                self.cluster =
                    Some(serde_json::from_str(&cluster).or_damaged("the config topic holds an unreadable record")?);
            }
            _ => {}
        }
        Ok(true)
    }

    fn read(kafka: &Kafka) -> Result<(Self, Reader)> {
        let (mut settings, mut reader) = (Self::default(), kafka.reader("reader", Topic::Config, 0, 0)?);
        reader.read_to(kafka.offsets(Topic::Config, 0)?.1, |message| settings.take(message))?;
        Ok((settings, reader))
    }
}

/// Gives a new cluster its request key.
pub(super) fn initialize(kafka: &Kafka) -> Result<()> {
    if Settings::read(kafka)?.0.cluster.is_some() {
        return Ok(());
    }
    let cluster = Cluster { request_key: keys::random()?, partitions: kafka.partitions };
    let setting = Setting { value: serde_json::to_string(&cluster).or_failed("cannot write the cluster's settings")? };
    let writer = Writer::prompt(&kafka.address)?;
    writer.send(
        &kafka.address.topic(Topic::Config),
        Some(0),
        &format!("cluster/{:.16}", keys::random()?),
        Some(&setting.encode()?),
        &[],
    )?;
    writer.drain()
}

impl Config {
    pub fn load(kafka: &Kafka) -> Result<Self> {
        let (settings, reader) = Settings::read(kafka)?;
        let cluster = settings
            .cluster
            .ok_or_else(|| Error::failed("the topics are not set up yet").with_hint("run `precedent topics create`"))?;
        if cluster.partitions != kafka.partitions {
            return Err(topics::recounted(
                &kafka.address.topic(Topic::Decisions),
                kafka.partitions,
                cluster.partitions,
            ));
        }
        Ok(Self { reader, settings, cluster })
    }

    pub fn catch_up(&mut self, kafka: &Kafka) -> Result<()> {
        self.reader.read_to(kafka.offsets(Topic::Config, 0)?.1, |message| self.settings.take(message))
    }

    pub fn policy(&mut self, tenant: &Tenant) -> Result<Arc<str>> {
        while self.reader.poll(Duration::ZERO, |message| self.settings.take(message))?.transpose()?.is_some() {}
        let policies = &self.settings.policies;
        Ok(policies
            .get(tenant)
            .or_else(|| policies.get(&Tenant::defaults()))
            .cloned()
            .unwrap_or_else(|| policy::EMPTY.into()))
    }

    pub fn documents(&self) -> Vec<Arc<str>> {
        self.settings.policies.values().cloned().collect()
    }

    pub fn request_key(&self) -> RequestKey {
        RequestKey(self.cluster.request_key)
    }
}
