//! The integration tests, as one binary so that Kafka and Arrow link once. `tests/run` starts what they need.

mod commands;
mod exact;
mod fast_paths;
mod files;
mod format;
mod fuzz;
mod imports;
mod language;
mod logs;
mod reuse;
mod shards;
mod shell;
mod stored;
mod support;
