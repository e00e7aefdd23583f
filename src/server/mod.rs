//! The doors: requests in, calls on jobs out. No policy logic lives here.

pub mod client;
mod console;
mod http;
mod listen;
pub mod mcp;
mod operations;
mod queries;

pub use http::ROUTES;
pub use listen::{Listener, Tls};
