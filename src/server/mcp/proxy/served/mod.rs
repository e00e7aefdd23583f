//! Serves a remote MCP server over HTTP to many agents, each known by its token.
//!
//! `admission` finds the caller and checks the message. An `exchange` then takes the request through the gate and to
//! the server, and this file turns what comes back into the HTTP response.

mod admission;
mod exchange;
mod state;

use super::{tool_calls::ToolCalls, upstream::Upstream};
use crate::server::client::Client;
use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, header::CONTENT_TYPE},
    response::{
        IntoResponse, Response,
        sse::{self, KeepAlive},
    },
    routing::get,
};
use exchange::Exchange;
use futures::stream;
use sse_stream::Sse;
use state::Shared;
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

/// A tool call with no answer after this long gets a stream, whose comments keep the connection alive.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
const QUEUED_EVENTS_MAX: usize = 4;

/// `session` is the session of every proposal, if all are to have one.
pub(super) fn router(gate: Client, session: Option<String>, tool_calls: ToolCalls, upstream: Upstream) -> Router {
    let shared = Arc::new(Shared::new(gate, session, tool_calls, upstream));
    let endpoint = get(serve).post(serve).delete(serve);
    Router::new().route("/mcp", endpoint.clone()).route("/", endpoint).with_state(shared)
}

async fn serve(State(shared): State<Arc<Shared>>, incoming: Request) -> Response {
    let request = match admission::admit(&shared, incoming).await {
        Ok(request) => request,
        Err(refusal) => return refusal.into_response(),
    };
    let patience = if request.is_tool_call() { KEEP_ALIVE } else { Duration::MAX };
    let (head_sender, head_receiver) = oneshot::channel();
    let (events, mut event_receiver) = mpsc::channel(QUEUED_EVENTS_MAX);
    // It is a task of its own, so that a result still gets its receipt if the agent has gone.
    tokio::spawn(Exchange { shared, request: Arc::new(request), head: Some(head_sender), events }.run());

    let Ok(Ok(head)) = timeout(patience, head_receiver).await else {
        return event_stream(HeaderMap::new(), event_receiver);
    };
    if head.is_stream {
        return (head.status, event_stream(head.headers, event_receiver)).into_response();
    }
    match event_receiver.recv().await.and_then(|event| event.data) {
        Some(message) => (head.status, head.headers, [(CONTENT_TYPE, "application/json")], message).into_response(),
        None => (head.status, head.headers).into_response(),
    }
}

fn event_stream(mut headers: HeaderMap, mut events: mpsc::Receiver<Sse>) -> Response {
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    let events = stream::poll_fn(move |context| {
        events.poll_recv(context).map(|event| event.map(|event| Ok::<_, Infallible>(outgoing(event))))
    });
    (headers, sse::Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE))).into_response()
}

fn outgoing(event: Sse) -> sse::Event {
    let is_one_line = |text: &String| !text.contains(['\r', '\n', '\0']);
    let mut outgoing = sse::Event::default();
    if let Some(name) = event.event.filter(is_one_line) {
        outgoing = outgoing.event(name);
    }
    if let Some(id) = event.id.filter(is_one_line) {
        outgoing = outgoing.id(id);
    }
    if let Some(millis) = event.retry {
        outgoing = outgoing.retry(Duration::from_millis(millis));
    }
    outgoing.data(event.data.unwrap_or_default())
}
