//! Tells agents on Kafka that a hold was approved, denied or has expired.

use super::broker::{Broker, Producer};
use crate::domain::{Context, Result, Tenant, approval::HoldChange};
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

/// How long it is trusted which topic a tenant's notices go to.
const ROUTES_AGE_MAX: Duration = Duration::from_secs(5);

pub(super) struct NoticeRouter {
    broker: Arc<dyn Broker>,
    /// The topic of each tenant that has had a notice lately. It is `None` if that topic cannot be used.
    topics: BTreeMap<Tenant, Option<String>>,
    emptied_at: Instant,
}

impl NoticeRouter {
    pub fn new(broker: Arc<dyn Broker>) -> Self {
        Self { broker, topics: BTreeMap::new(), emptied_at: Instant::now() }
    }

    /// Finds or makes the topics that these changes need. It must come before the transaction that calls `send`.
    pub fn prepare(&mut self, changes: &[HoldChange]) -> Result<()> {
        if self.emptied_at.elapsed() > ROUTES_AGE_MAX {
            self.topics.clear();
            self.emptied_at = Instant::now();
        }
        for change in changes.iter().filter(|change| change.needs_notice()) {
            if !self.topics.contains_key(&change.tenant) {
                let topic = self.broker.notices_topic(&change.tenant)?;
                self.topics.insert(change.tenant.clone(), topic);
            }
        }
        Ok(())
    }

    pub fn send(&self, writer: &dyn Producer, changes: &[HoldChange]) -> Result<()> {
        for change in changes.iter().filter(|change| change.needs_notice()) {
            if let Some(topic) = &self.topics[&change.tenant] {
                let notice = serde_json::to_vec(change).or_failed("cannot write a notice")?;
                let headers = [("status", change.status.name().as_bytes())];
                writer.send(topic, None, &change.decision, Some(&notice), &headers)?;
            }
        }
        Ok(())
    }
}
