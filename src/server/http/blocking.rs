//! Runs blocking work from an async handler.

use super::problem::Problem;
use axum::http::StatusCode;
use tokio::task::spawn_blocking;

/// Runs `work` on a thread that may block. A panic in it becomes a 500.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    match spawn_blocking(work).await {
        Ok(result) => result,
        Err(_) => Err(Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "an internal fault ended the request; please report it",
        )),
    }
}
