//! Takes one admitted request through the gate and to the server, and passes the server's messages back.

use super::super::{
    headers::{SESSION, STATELESS_REVISION, VERSION},
    jsonrpc::{self, CANCELLED, INTERNAL_ERROR, Unreadable},
    upstream,
};
use super::{
    admission::Request,
    state::{Pending, Shared},
};
use crate::domain::{digest::Digest, json::Json};
use crate::storage::lock;
use axum::http::{HeaderMap, Method, StatusCode};
use futures::StreamExt;
use sse_stream::Sse;
use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
    time::sleep,
};

/// How long the result of a call is awaited for its receipt, after the agent has gone.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(600);

/// The start of the HTTP response.
pub struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub is_stream: bool,
}

pub struct Exchange {
    pub shared: Arc<Shared>,
    pub request: Arc<Request>,
    pub head: Option<oneshot::Sender<Head>>,
    /// It is closed once the agent has gone.
    pub events: mpsc::Sender<Sse>,
}

impl Exchange {
    pub async fn run(mut self) {
        let own = Arc::new(Pending::default());
        if let Err(why) = self.clear(&own).await {
            let stopped = jsonrpc::stopped_response(self.request.json().at("id").unwrap_or(Json::NULL), &why);
            return self.answer(StatusCode::OK, stopped).await;
        }
        // In the older revisions, a call goes on when its connection is lost.
        let is_stateless = self.request.headers.get(VERSION).is_some_and(|revision| revision >= STATELESS_REVISION);
        let grace = if self.request.is_tool_call() && !is_stateless { ORPHAN_PATIENCE } else { Duration::ZERO };
        let events = self.events.clone();
        let give_up = async {
            events.closed().await;
            sleep(grace).await;
        };
        tokio::select! {
            () = self.forward(&own) => {}
            () = give_up => {}
        }
    }

    /// Notes what the request's response is awaited for. A tool call must first pass the gate.
    async fn clear(&self, own: &Arc<Pending>) -> Result<(), String> {
        let message = self.request.json();
        if message.text_at("method").as_deref() == Some(CANCELLED)
            && let Some(cancelled) = message.at("params.requestId").and_then(|id| self.pending(id))
        {
            cancelled.is_cancelled.store(true, Relaxed);
        }
        let mut awaited = self.shared.tool_calls.awaited_for_task(message);
        if let Some(id) = message.at("id").filter(|_id| awaited.is_some() || self.request.is_tool_call()) {
            lock(&self.shared.pending).insert(self.pending_key(id), own.clone());
        }
        if self.request.is_tool_call() {
            let shared = self.shared.clone();
            let request = self.request.clone();
            let events = self.events.clone();
            let own = own.clone();
            let is_wanted = move || !events.is_closed() && !own.is_cancelled.load(Relaxed);
            let asking = spawn_blocking(move || shared.tool_calls.clear(&request.caller, request.json(), is_wanted));
            awaited = Some(asking.await.map_err(|_| "precedent had an internal fault, so this call is blocked")??);
        }
        *lock(&own.awaited) = awaited;
        Ok(())
    }

    fn pending_key(&self, Json(id): Json) -> Digest {
        let session = self.request.headers.get(SESSION).map_or(&[][..], |session| session.as_bytes());
        Digest::of_parts(&[self.request.caller.token_id.as_bytes(), b"\n", session, b"\n", id.as_bytes()])
    }

    fn pending(&self, id: Json) -> Option<Arc<Pending>> {
        lock(&self.shared.pending).get(&self.pending_key(id)).cloned()
    }

    async fn forward(&mut self, own: &Arc<Pending>) {
        let request = self.request.clone();
        let sent =
            self.shared.upstream.send(request.method.clone(), request.headers.clone(), request.message.clone()).await;
        let response = match sent {
            Ok(response) => response,
            Err(error) => return self.fail(StatusCode::BAD_GATEWAY, &error.to_string(), own).await,
        };
        let status = response.status();
        let is_stream = upstream::is_event_stream(&response);
        let headers = self.relayed_headers(response.headers());
        if let Some(head) = self.head.take() {
            let _ = head.send(Head { status, headers, is_stream });
        }

        let mut is_owed_response = jsonrpc::request_id(request.json()).is_some();
        let mut events = upstream::events(response);
        while let Some(mut event) = events.next().await {
            event.data = event.data.and_then(|data| self.read(&data, status));
            // The agent can resume a stream whose events have ids, and gets its response there.
            is_owed_response &= event.id.is_none();
            if let Some(message) = &event.data {
                is_owed_response &= !jsonrpc::is_response(Json(message));
                self.note(message.clone(), own).await;
            } else if event.id.is_none() && event.retry.is_none() {
                continue;
            }
            let _ = self.events.send(event).await;
        }
        if is_owed_response {
            self.fail(
                status,
                &format!("the server answered {status} and gave no response, though the request may have run"),
                own,
            )
            .await;
        }
    }

    fn relayed_headers(&self, given: &HeaderMap) -> HeaderMap {
        if let Some(session) = given.get(SESSION) {
            let mut owners = lock(&self.shared.session_owners);
            let session = Digest::of(session.as_bytes());
            if !owners.contains_key(&session) {
                owners.insert(session, self.request.caller.token_id.clone());
            }
        }
        let relayed = given.iter().filter(|(name, _)| name.as_str().starts_with("mcp-") || *name == "retry-after");
        relayed.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// The message in an event's data. An error page of the server's is no message.
    fn read(&self, data: &str, status: StatusCode) -> Option<String> {
        match self.shared.upstream.read(data) {
            Ok(message) => (status.is_success() || jsonrpc::is_response(Json(&message))).then_some(message),
            Err(Unreadable { error, answers }) => Some(jsonrpc::unreadable_response(Json(&answers?), &error)),
        }
    }

    /// Records the receipt that a message of the server's may call for, before the agent can act on the message.
    async fn note(&self, message: String, own: &Arc<Pending>) {
        let is_response = jsonrpc::is_response(Json(&message));
        let pending = match Json(&message).at("id") {
            _ if !is_response => None,
            Some(id) if self.request.method == Method::GET => self.pending(id),
            _ => Some(own.clone()),
        };
        let awaited = pending.and_then(|pending| lock(&pending.awaited).take());
        let shared = self.shared.clone();
        let request = self.request.clone();
        let noting = spawn_blocking(move || match awaited {
            Some(awaited) => shared.tool_calls.note_response(&request.caller, awaited, Json(&message)),
            None => shared.tool_calls.note_notice(&request.caller, Json(&message)),
        });
        if noting.await.is_err() {
            tracing::warn!("an internal fault kept a receipt from being recorded");
        }
    }

    async fn fail(&mut self, status: StatusCode, why: &str, own: &Arc<Pending>) {
        let response = jsonrpc::error_response(self.request.json().at("id"), INTERNAL_ERROR, why);
        self.note(response.clone(), own).await;
        self.answer(status, response).await;
    }

    /// Answers in the server's place. The agent may have gone, or may have been given a stream already.
    async fn answer(&mut self, status: StatusCode, response: String) {
        if let Some(head) = self.head.take() {
            let _ = head.send(Head { status, headers: HeaderMap::new(), is_stream: false });
        }
        let _ = self.events.send(Sse::default().data(response)).await;
    }
}
