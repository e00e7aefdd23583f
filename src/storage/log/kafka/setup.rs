//! Prepares a cluster for first use: its topics and its request key.

use super::{
    Address, client, config,
    connection::Connection,
    metadata,
    topic::{NOTICES, Topic},
};
use crate::domain::{Result, Tenant};
use std::{
    thread,
    time::{Duration, Instant},
};

const REPLICAS_PREFERRED: usize = 3;
const CHECK_EVERY: Duration = Duration::from_millis(20);

pub struct TopicPlan {
    /// The partition count of a new cluster. A cluster that has a decisions topic keeps the count of that topic.
    pub partitions: i32,
    /// `None` means three, or as many as there are brokers if that is fewer.
    pub replicas: Option<i32>,
    /// Tenants that get requests, answers and notices topics of their own.
    pub tenants: Vec<Tenant>,
}

impl Address {
    /// Makes the topics that are missing. Gives each name, and whether the topic is new.
    #[doc(hidden)]
    pub fn create_topics(&self, plan: &TopicPlan) -> Result<Vec<(String, bool)>> {
        let probe = client::probe(self)?;
        let broker_count = metadata::fetch(&probe, self, None)?.brokers().len();
        let replicas = plan.replicas.unwrap_or(broker_count.min(REPLICAS_PREFERRED) as i32);
        let existing_partitions = metadata::partition_count(&probe, self, &self.topic(Topic::Decisions))?;
        let partitions = existing_partitions.unwrap_or(plan.partitions);
        let wanted = self.planned_topics(plan);
        let created = self.create(&wanted, partitions, replicas)?;

        // A new topic takes a moment to appear in the brokers' metadata.
        let deadline = Instant::now() + self.timeout;
        for (name, _) in &wanted {
            while metadata::partition_count(&probe, self, name)?.is_none() && Instant::now() < deadline {
                thread::sleep(CHECK_EVERY);
            }
        }

        let connection = Connection::open(self)?;
        config::initialize(&connection)?;
        Ok(created)
    }

    fn planned_topics(&self, plan: &TopicPlan) -> Vec<(String, Topic)> {
        let mut topics: Vec<_> = Topic::ALL.iter().map(|&kind| (self.topic(kind), kind)).collect();
        topics.push((self.name(NOTICES), Topic::Answers));
        for tenant in &plan.tenants {
            for kind in [Topic::Requests, Topic::Answers] {
                topics.push((format!("{}.{tenant}", self.topic(kind)), kind));
            }
            topics.push((format!("{}.{tenant}", self.name(NOTICES)), Topic::Answers));
        }
        topics
    }
}
