//! The topics, and making them.

use super::{Address, Kafka, client, config};
use crate::domain::{Context, Error, Result, Tenant, named_enum};
use crate::storage::runtime;
use rdkafka::{
    admin::{AdminClient, AdminOptions, ConfigEntry, NewTopic, ResourceSpecifier, TopicReplication},
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode,
};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

named_enum! {
    Topic, "topic" {
        Requests = "requests",
        Answers = "answers",
        Rejected = "rejected",
        Decisions = "decisions",
        Audit = "audit",
        State = "state",
        Replies = "replies",
        Config = "config",
    }
}

impl Topic {
    /// The settings that the topic must have.
    pub fn settings(self) -> Vec<(&'static str, &'static str)> {
        // The chainer checks each writer's clock against the broker's, and retention goes by the broker's too.
        let clock = ("message.timestamp.type", "LogAppendTime");
        let own: &[_] = match self {
            Self::Requests | Self::Answers => return vec![("cleanup.policy", "delete"), clock],
            Self::Rejected | Self::Decisions => &[("cleanup.policy", "delete")],
            Self::Audit => &[("cleanup.policy", "compact,delete")],
            // Old positions and snapshots are dead weight, so segments roll soon to be compacted.
            Self::State | Self::Config => &[("cleanup.policy", "compact"), ("segment.bytes", "67108864")],
            Self::Replies => &[("cleanup.policy", "delete"), ("retention.ms", "3600000"), ("segment.ms", "3600000")],
        };
        [own, &[("max.message.bytes", client::RECORD_BYTES_MAX), clock]].concat()
    }
}

pub struct TopicPlan {
    pub partitions: i32,
    /// `None` is three, or as many as there are brokers.
    pub replicas: Option<i32>,
    /// Tenants that get a requests and an answers topic of their own.
    pub tenants: Vec<Tenant>,
}

pub(super) fn partitions(probe: &BaseConsumer<client::Context>, address: &Address, topic: &str) -> Result<Option<i32>> {
    find(probe, address, topic)?
}

/// An `Err` inside says that this account may not see the topic.
pub(super) fn find(
    probe: &BaseConsumer<client::Context>,
    address: &Address,
    topic: &str,
) -> Result<Result<Option<i32>>> {
    let metadata = fetch(probe, address, Some(topic))?;
    Ok(
        match metadata
            .topics()
            .first()
            .map(|found| (found.error().map(RDKafkaErrorCode::from), found.partitions().len()))
        {
            Some((Some(error @ RDKafkaErrorCode::TopicAuthorizationFailed), _)) => {
                Err(probe.context().explain(address, format_args!("{topic}: {error}")))
            }
            Some((_, count @ 1..)) => Ok(Some(count as i32)),
            _ => Ok(None),
        },
    )
}

fn fetch(
    probe: &BaseConsumer<client::Context>,
    address: &Address,
    topic: Option<&str>,
) -> Result<rdkafka::metadata::Metadata> {
    // The first question may have gone to the one broker that has just died.
    let ask = || probe.fetch_metadata(topic, address.timeout.min(Duration::from_secs(8)) / 2);
    ask().or_else(|_| ask()).map_err(|error| {
        // The reason, such as a refused connection or password, waits in the client's queue.
        (0..20).for_each(|_| drop(probe.poll(Duration::ZERO)));
        probe.context().explain(address, error)
    })
}

pub(super) fn recounted(topic: &str, found: i32, wanted: i32) -> Error {
    let cause = format!(
        "{topic} has {found} partitions, but the chains are laid out over {wanted}, and another count would fork them"
    );
    let steps = "stop the stages, run `precedent archive`, run `precedent topics create` with a new --topic-prefix, and \
                 start the stages with that prefix; they rebuild their state from the archive";
    Error::failed(cause).with_hint_after(". To change it: ", steps)
}

impl Address {
    fn admin(&self) -> Result<AdminClient<client::Context>> {
        self.config().create_with_context(client::Context::default()).or_input("the Kafka settings are invalid")
    }

    /// Makes the topics that are missing. Gives each name, and whether it is new.
    pub fn create_topics(&self, plan: &TopicPlan) -> Result<Vec<(String, bool)>> {
        let probe = client::probe(self)?;
        let replicas = plan.replicas.unwrap_or(fetch(&probe, self, None)?.brokers().len().min(3) as i32);
        let count = partitions(&probe, self, &self.topic(Topic::Decisions))?.unwrap_or(plan.partitions);
        let own = plan.tenants.iter().flat_map(|tenant| {
            [Topic::Requests, Topic::Answers].map(|topic| (format!("{}.{tenant}", self.topic(topic)), topic))
        });
        let wanted: Vec<_> = Topic::ALL.iter().map(|topic| (self.topic(*topic), *topic)).chain(own).collect();
        let made = self.create(&wanted, count, replicas)?;
        let end = Instant::now() + self.timeout;
        for (name, _) in &wanted {
            while partitions(&probe, self, name)?.is_none() && Instant::now() < end {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        config::initialize(&Kafka::connect(self)?)?;
        Ok(made)
    }

    /// `replicas` of -1 takes the cluster's default.
    pub fn create(&self, wanted: &[(String, Topic)], partitions: i32, replicas: i32) -> Result<Vec<(String, bool)>> {
        let in_sync = if replicas >= 3 { "2" } else { "1" };
        let topics = wanted.iter().map(|(name, topic)| {
            let count = if *topic == Topic::Config { 1 } else { partitions };
            let new = NewTopic::new(name, count, TopicReplication::Fixed(replicas))
                .set("unclean.leader.election.enable", "false");
            let new = if replicas > 0 { new.set("min.insync.replicas", in_sync) } else { new };
            topic.settings().into_iter().fold(new, |new, (key, value)| new.set(key, value))
        });
        let (admin, options) = (
            self.admin()?,
            AdminOptions::new().request_timeout(Some(self.timeout)).operation_timeout(Some(self.timeout)),
        );
        let results = runtime().block_on(admin.create_topics(&topics.collect::<Vec<_>>(), &options));
        let outcome = |result| match result {
            Ok(name) => Ok((name, true)),
            Err((name, RDKafkaErrorCode::TopicAlreadyExists)) => Ok((name, false)),
            Err((name, code)) => Err(Error::failed(format!("cannot create the topic {name}: {code}"))
                .with_hint("check --replicas and this account's rights")),
        };
        results.map_err(|error| admin.inner().context().explain(self, error))?.into_iter().map(outcome).collect()
    }
}

impl Kafka {
    /// The settings that a topic has, and its least number of replicas under `replicas`.
    pub fn describe(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let metadata = fetch(&self.probe, &self.address, Some(topic))?;
        let replicas = metadata
            .topics()
            .iter()
            .flat_map(|found| found.partitions())
            .map(|partition| partition.replicas().len())
            .min();
        let replicas = replicas.map(|count| ("replicas".to_owned(), count.to_string()));
        Ok(self.address.settings_of(&[topic])?.into_iter().flatten().chain(replicas).collect())
    }
}

/// A topic as the cluster has it.
pub struct TopicState {
    pub kind: Topic,
    pub partitions: i32,
    /// The fewest replicas of any partition, and the fewest that are in sync.
    pub replicas: usize,
    pub in_sync: usize,
    pub settings: BTreeMap<String, String>,
}

impl Address {
    /// Every topic under the prefix that this account can see, by name, whether or not they fit together.
    pub fn inspect(&self) -> Result<BTreeMap<String, TopicState>> {
        let mut found = BTreeMap::new();
        for topic in fetch(&client::probe(self)?, self, None)?.topics() {
            let kind = topic.name().strip_prefix(&self.name("")).and_then(|rest| match rest.split_once('.') {
                Some((kind, _)) => Topic::named(kind).filter(|kind| matches!(kind, Topic::Requests | Topic::Answers)),
                None => Topic::named(rest),
            });
            let (Some(kind), partitions) = (kind, topic.partitions()) else { continue };
            let state = TopicState {
                kind,
                partitions: partitions.len() as i32,
                replicas: partitions.iter().map(|partition| partition.replicas().len()).min().unwrap_or(0),
                in_sync: partitions.iter().map(|partition| partition.isr().len()).min().unwrap_or(0),
                settings: BTreeMap::new(),
            };
            found.insert(topic.name().to_owned(), state);
        }
        let settings = self.settings_of(&found.keys().map(String::as_str).collect::<Vec<_>>())?;
        found.values_mut().zip(settings).for_each(|(state, settings)| state.settings = settings);
        Ok(found)
    }

    /// One map for each topic; an empty one if this account may not see its settings.
    fn settings_of(&self, topics: &[&str]) -> Result<Vec<BTreeMap<String, String>>> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let (admin, options) = (self.admin()?, AdminOptions::new().request_timeout(Some(self.timeout)));
        let asked: Vec<_> = topics.iter().map(|topic| ResourceSpecifier::Topic(topic)).collect();
        let described = runtime().block_on(admin.describe_configs(&asked, &options));
        let resources = described.map_err(|error| admin.inner().context().explain(self, error))?;
        let settings = |entries: Vec<ConfigEntry>| {
            entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect()
        };
        Ok(resources
            .into_iter()
            .map(|resource| resource.map(|resource| settings(resource.entries)).unwrap_or_default())
            .collect())
    }
}
