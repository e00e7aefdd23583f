//! Opens the stores, and starts the stages. It is the one place that chooses between SQLite and Kafka.

#[cfg(test)]
mod counting_tests;
mod embedded_log;
#[cfg(feature = "kafka")]
mod kafka_lag;
#[cfg(feature = "kafka")]
mod kafka_log;
mod open;
pub mod stages;
