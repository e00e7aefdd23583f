//! Runs blocking work from an async handler.

use super::problem::Problem;
use crate::jobs::decide::fair_pool::FairPool;
use axum::http::StatusCode;
use tokio::task::spawn_blocking;

/// Runs `work` on a thread that may block. A panic in it becomes a 500.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    spawn_blocking(work).await.unwrap_or_else(|_| Err(internal_fault()))
}

/// As `run_blocking`, once `pool` has a thread for this caller.
pub(super) async fn run_in<T: Send + 'static>(
    pool: &FairPool,
    caller: &str,
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    pool.run(caller, work).await.unwrap_or_else(|_| Err(internal_fault()))
}

fn internal_fault() -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "an internal fault ended the request; please report it")
}
