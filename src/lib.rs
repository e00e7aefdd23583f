//! A policy gate for AI agents, with a tamper-evident trail and exact replay. docs/ARCHITECTURE.md is the map.
//!
//! Imports point one way: `cli`, `server`, `jobs`, `storage`, `encoding`, `domain`.
#![deny(unsafe_code)]

pub mod cli;
mod compat;
pub mod domain;
pub mod encoding;
pub mod jobs;
pub mod server;
pub mod storage;
