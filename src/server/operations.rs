//! Serves metrics, health and readiness. On a port of their own, these routes take no token.

use crate::jobs::ops::monitor::Monitor;
use crate::storage::{metrics, threads};
use axum::{
    Json, Router,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;
use std::sync::Arc;
use tokio::task::spawn_blocking;

/// All the routes, for a port of their own.
pub(super) fn router(monitor: Arc<Monitor>) -> Router {
    probes(&monitor).route("/metrics", get(async move || scrape(monitor).await))
}

/// The routes for health and readiness, which the API's port has too.
pub(super) fn probes<S: Clone + Send + Sync + 'static>(monitor: &Arc<Monitor>) -> Router<S> {
    let monitor = monitor.clone();
    Router::new()
        .route("/healthz", get(health))
        .route("/health", get(health))
        .route("/readyz", get(async move || readiness(monitor).await))
}

/// Says only whether the process has all its threads, since a restart does not mend a log that is down.
async fn health() -> Response {
    match threads::check_alive() {
        Ok(()) => status(StatusCode::OK, "ok"),
        Err(_) => unavailable(),
    }
}

async fn readiness(monitor: Arc<Monitor>) -> Response {
    match spawn_blocking(move || monitor.check_ready()).await {
        Ok(Ok(())) => status(StatusCode::OK, "ready"),
        // The cause names brokers and paths, so it is not given to a caller with no token.
        _ => unavailable(),
    }
}

fn unavailable() -> Response {
    status(StatusCode::SERVICE_UNAVAILABLE, "unavailable")
}

fn status(code: StatusCode, status: &str) -> Response {
    (code, Json(json!({"status": status}))).into_response()
}

pub(super) async fn scrape(monitor: Arc<Monitor>) -> Response {
    match spawn_blocking(move || monitor.metrics()).await {
        Ok(text) => ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
