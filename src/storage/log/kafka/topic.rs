//! The kinds of topic, and the settings that each must have.

use super::Address;
use crate::domain::named_enum;

/// The limit on a record's size. A policy of 1 MiB travels with its source, and a decision with its request.
pub(super) const RECORD_BYTES_MAX: &str = "8388608";

/// The notices topic. `Topic` is a released enum and cannot grow, so this is made and checked as an answers topic.
pub(crate) const NOTICES: &str = "notices";
const COMPACTED_SEGMENT_BYTES: &str = "67108864";
const ONE_HOUR_MILLIS: &str = "3600000";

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
        let mut settings = match self {
            Self::Requests | Self::Answers | Self::Rejected | Self::Decisions => vec![("cleanup.policy", "delete")],
            Self::Audit => vec![("cleanup.policy", "compact,delete")],
            // Only closed segments are compacted, so small ones let old positions and snapshots go sooner.
            Self::State | Self::Config => {
                vec![("cleanup.policy", "compact"), ("segment.bytes", COMPACTED_SEGMENT_BYTES)]
            }
            Self::Replies => {
                vec![("cleanup.policy", "delete"), ("retention.ms", ONE_HOUR_MILLIS), ("segment.ms", ONE_HOUR_MILLIS)]
            }
        };
        if !self.is_agent_facing() {
            settings.push(("max.message.bytes", RECORD_BYTES_MAX));
        }
        // The chainer checks each writer's clock against the broker's, and retention goes by the broker's clock too.
        settings.push(("message.timestamp.type", "LogAppendTime"));
        settings
    }

    /// Whether agents use this kind of topic. A tenant can have its own topic of such a kind.
    pub(super) fn is_agent_facing(self) -> bool {
        matches!(self, Self::Requests | Self::Answers)
    }
}

impl Address {
    /// The full name of a topic.
    #[doc(hidden)]
    pub fn topic(&self, topic: Topic) -> String {
        self.name(topic.name())
    }
}
