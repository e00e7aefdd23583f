//! The Model Context Protocol: a server whose tools query the trail, and a proxy that gates another server's tools.

mod calls;
pub mod proxy;
mod service;
mod tools;

pub(super) use service::{HttpService, http_service};
pub use service::{Tools, serve_streams};
