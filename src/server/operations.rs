//! Metrics, health and readiness. On a port of their own they take no token.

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

/// Health says only that the process has all its threads: a restart does not mend a log that is down.
pub(super) fn probes<S: Clone + Send + Sync + 'static>(monitor: &Arc<Monitor>) -> Router<S> {
    let monitor = monitor.clone();
    let ready = async move || match tokio::task::spawn_blocking(move || monitor.check_ready()).await {
        Ok(Ok(())) => (StatusCode::OK, Json(json!({"status": "ready"}))),
        // The cause names brokers and paths, so it goes to the log and not to a caller with no token.
        _ => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "unavailable"}))),
    };
    let healthy = get(async || match threads::check_alive() {
        Ok(()) => (StatusCode::OK, Json(json!({"status": "ok"}))),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "unavailable"}))),
    });
    Router::new().route("/healthz", healthy.clone()).route("/health", healthy).route("/readyz", get(ready))
}

pub(super) fn router(monitor: Arc<Monitor>) -> Router {
    probes(&monitor).route("/metrics", get(async move || scrape(monitor).await))
}

pub(super) async fn scrape(monitor: Arc<Monitor>) -> Response {
    match tokio::task::spawn_blocking(move || monitor.metrics()).await {
        Ok(text) => ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
