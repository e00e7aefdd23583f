//! The embedded log. The chainer runs inside a SQLite transaction, and many processes may share the file.

mod backfill;
mod checkpoints;
mod connection;
mod database;
mod error;
mod events;
mod origins;
mod rows;
mod state_store;
mod tail;
mod tenant_store;

pub use database::Sqlite;
