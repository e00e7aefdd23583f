//! The REST API. `routes` is the table of paths, scopes and handlers, and schemas/openapi.json describes them.
//!
//! `router` passes each request through `admission`, which makes a `Request` of it, and then to its route's handler.
//! A handler gives a `Reply`, which is a response or a `Problem`.

mod admission;
mod app;
mod approvals;
mod authzen;
mod blocking;
mod decisions;
mod downloads;
mod inbox;
mod limiter;
mod policies;
mod policy_changes;
mod problem;
mod receipts;
mod replay_jobs;
mod replay_lines;
mod replays;
mod reply;
mod request;
mod router;
mod routes;
mod sign_in;
mod stops;
mod stream;
mod system;
mod tokens;
mod trail;
mod watcher;

pub(super) use admission::{bearer_secret, is_cross_site};
pub(super) use router::router;
pub use routes::ROUTES;
