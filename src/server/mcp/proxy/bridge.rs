//! Makes a remote server look like one on the standard streams. It is the HTTP client that the agent is not: it keeps
//! the session, writes the headers, listens for the server's own messages and resumes broken streams.

use super::{
    headers::{self, LAST_EVENT, MirroredArgument, SESSION, VERSION},
    jsonrpc::{self, CANCELLED, INTERNAL_ERROR, Message, TOOLS_CALL, with_member},
    relay::ServerInput,
    upstream::{self, Upstream},
};
use crate::domain::{Error, Result, json::Json};
use crate::storage::{lock, runtime};
use futures::StreamExt;
use hashlink::LruCache;
use reqwest::{
    Method, Response, StatusCode,
    header::{HeaderMap, HeaderValue},
};
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{
    sync::{mpsc, watch},
    task::AbortHandle,
    time::{sleep, timeout},
};

const REQUESTS_MAX: usize = 512;
const TOOLS_MAX: usize = 10_000;
const QUEUED_MESSAGES_MAX: usize = 16;
/// How long the server may take to accept a notice, and to answer once the client has left.
const PATIENCE: Duration = Duration::from_secs(30);
const RESUME_PAUSE: Duration = Duration::from_secs(1);
/// How often in a row a stream is resumed without a new event.
const FRUITLESS_RESUMES_MAX: usize = 5;

pub(super) struct Bridge {
    upstream: Upstream,
    /// It is taken when the client leaves, so that the output ends with the last request.
    output: Mutex<Option<mpsc::Sender<Message>>>,
    is_closed: watch::Sender<bool>,
    state: Mutex<State>,
}

struct State {
    /// The session and the revision that `initialize` has settled.
    session_headers: HeaderMap,
    has_lost_session: bool,
    /// By the tool's name, from the lists of tools that have passed.
    mirrored: LruCache<String, Vec<MirroredArgument>>,
    /// The requests under way, by their id as JSON.
    requests: HashMap<String, Request>,
}

struct Request {
    task: AbortHandle,
    is_stateless: bool,
}

/// One stream of the server's messages, across its resumptions.
struct Stream {
    /// The request that it answers, or `None` for the stream of the server's own messages.
    request: Option<String>,
    last_event: Option<HeaderValue>,
    output: mpsc::Sender<Message>,
}

impl ServerInput for Arc<Bridge> {
    fn send(&self, text: &str) {
        let Some(output) = lock(&self.output).clone() else { return };
        let message = Json(text);
        if let Some(Json(id)) = jsonrpc::request_id(message) {
            return self.start_request(id, Stream { request: Some(text.to_owned()), last_event: None, output });
        }
        let method = message.text_at("method").unwrap_or_default();
        if method == CANCELLED && self.cancel_by_closing(message) {
            return;
        }
        // It is sent before the next message is read, since the server expects `initialized` before any request.
        let sent = runtime().block_on(async { timeout(PATIENCE, self.post(text)).await });
        if !matches!(sent, Ok(Ok(response)) if response.status().is_success()) {
            tracing::warn!("the server did not accept a notice or a response");
        }
        if method == "notifications/initialized" {
            let bridge = self.clone();
            let mut stream = Stream { request: None, last_event: None, output };
            runtime().spawn(async move { bridge.until_closed(Duration::ZERO, bridge.resume(&mut stream)).await });
        }
    }

    fn close(&self) {
        *lock(&self.output) = None;
        self.is_closed.send_replace(true);
    }
}

impl Bridge {
    /// The bridge, and the server's messages.
    pub fn open(upstream: Upstream) -> (Arc<Self>, mpsc::Receiver<Message>) {
        let (sender, receiver) = mpsc::channel(QUEUED_MESSAGES_MAX);
        let state = State {
            session_headers: HeaderMap::new(),
            has_lost_session: false,
            mirrored: LruCache::new(TOOLS_MAX),
            requests: HashMap::new(),
        };
        let bridge = Self {
            upstream,
            output: Mutex::new(Some(sender)),
            is_closed: watch::Sender::new(false),
            state: Mutex::new(state),
        };
        (Arc::new(bridge), receiver)
    }

    /// Ends the session, and gives `false` if the server has done so first.
    pub fn end_session(&self) -> bool {
        let headers = lock(&self.state).session_headers.clone();
        if headers.contains_key(SESSION) {
            // A server need not allow this, and ends an idle session by itself.
            let _ = runtime()
                .block_on(async { timeout(PATIENCE, self.upstream.send(Method::DELETE, headers, None)).await });
        }
        !lock(&self.state).has_lost_session
    }

    fn start_request(self: &Arc<Self>, id: &str, mut stream: Stream) {
        let request = stream.request.clone().unwrap_or_default();
        let error_response = {
            let id = id.to_owned();
            move |why: &str| Ok(jsonrpc::error_response(Some(Json(&id)), INTERNAL_ERROR, why))
        };
        let mut state = lock(&self.state);
        state.requests.retain(|_id, request| !request.task.is_finished());
        if state.requests.len() >= REQUESTS_MAX || state.requests.contains_key(id) {
            drop(state);
            let _ =
                stream.output.blocking_send(error_response("this id is in use, or too many requests are under way"));
            return;
        }
        let is_stateless = headers::stated_revision(Json(&request)).is_some();
        let is_endless = Json(&request).text_at("method").as_deref() == Some("subscriptions/listen");
        let grace = if is_endless { Duration::ZERO } else { PATIENCE };
        let bridge = self.clone();
        let task = runtime().spawn(async move {
            if let Some(Err(error)) = bridge.until_closed(grace, bridge.exchange(&request, &mut stream)).await {
                bridge.forget(Json(&request));
                let _ = stream.output.send(error_response(&error.to_string())).await;
            }
            if lock(&bridge.state).has_lost_session {
                bridge.close();
            }
        });
        state.requests.insert(id.to_owned(), Request { task: task.abort_handle(), is_stateless });
    }

    /// Frees a request's id, which the client may use again as soon as it has the response.
    fn forget(&self, request: Json) {
        let Json(id) = request.at("id").unwrap_or(Json::NULL);
        lock(&self.state).requests.remove(id);
    }

    /// Does the work, but for no longer than `grace` after the client has left.
    async fn until_closed<T>(&self, grace: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut is_closed = self.is_closed.subscribe();
        let give_up = async {
            let _ = is_closed.wait_for(|is_closed| *is_closed).await;
            sleep(grace).await;
        };
        tokio::select! {
            result = work => Some(result),
            () = give_up => None,
        }
    }

    /// Gives whether the request is of a revision in which closing its stream cancels it.
    fn cancel_by_closing(&self, notice: Json) -> bool {
        let Json(id) = notice.at("params.requestId").unwrap_or(Json::NULL);
        let state = lock(&self.state);
        let request = state.requests.get(id).filter(|request| request.is_stateless);
        request.inspect(|request| request.task.abort()).is_some()
    }

    async fn post(&self, text: &str) -> Result<Response> {
        self.upstream.send(Method::POST, self.headers_for(Json(text)), Some(text.to_owned())).await
    }

    fn headers_for(&self, message: Json) -> HeaderMap {
        let mut state = lock(&self.state);
        let Some(revision) = headers::stated_revision(message) else { return state.session_headers.clone() };
        let tool =
            message.text_at("params.name").filter(|_name| message.text_at("method").as_deref() == Some(TOOLS_CALL));
        let arguments = tool.and_then(|tool| state.mirrored.get(&*tool)).map_or(&[][..], Vec::as_slice);
        let mut headers = headers::mirroring(message, arguments);
        if let Ok(revision) = revision.parse() {
            headers.insert(VERSION, revision);
        }
        headers
    }

    async fn exchange(&self, request: &str, stream: &mut Stream) -> Result<()> {
        let response = self.post(request).await?;
        let status = response.status();
        self.note_session(Json(request), &response)?;
        if self.deliver(response, stream).await || (stream.last_event.is_some() && self.resume(stream).await) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the server answered {status} and gave no response, though the request may have run"
        )))
    }

    fn note_session(&self, request: Json, response: &Response) -> Result<()> {
        let mut state = lock(&self.state);
        let is_in_session = state.session_headers.contains_key(SESSION) && headers::stated_revision(request).is_none();
        if is_in_session && response.status() == StatusCode::NOT_FOUND {
            state.has_lost_session = true;
            return Err(Error::failed("the server has ended the session; connect again"));
        }
        if request.text_at("method").as_deref() == Some("initialize")
            && let Some(session) = response.headers().get(SESSION)
        {
            state.session_headers.insert(SESSION, session.clone());
        }
        Ok(())
    }

    /// Goes on with a stream by `GET`, and gives whether its response came.
    async fn resume(&self, stream: &mut Stream) -> bool {
        let mut fruitless = 0;
        while fruitless < FRUITLESS_RESUMES_MAX {
            let before = stream.last_event.clone();
            let mut headers = lock(&self.state).session_headers.clone();
            if let Some(id) = &before {
                headers.insert(LAST_EVENT, id.clone());
            }
            let opened_at = tokio::time::Instant::now();
            match self.upstream.send(Method::GET, headers, None).await {
                Ok(response) if response.status().is_client_error() => return false,
                Ok(response) if upstream::is_event_stream(&response) => {
                    let has_response = self.deliver(response, stream).await;
                    if has_response {
                        return true;
                    }
                }
                _ => {}
            }
            let was_alive = stream.last_event != before || opened_at.elapsed() > PATIENCE;
            fruitless = if was_alive { 0 } else { fruitless + 1 };
            sleep(RESUME_PAUSE).await;
        }
        false
    }

    /// Passes on the messages in an HTTP response, and gives whether the stream's own response was among them.
    async fn deliver(&self, response: Response, stream: &mut Stream) -> bool {
        let is_success = response.status().is_success();
        let mut events = upstream::events(response);
        while let Some(event) = events.next().await {
            if let Some(id) = event.id.and_then(|id| id.parse().ok()) {
                stream.last_event = Some(id);
            }
            let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else { continue };
            let message = self.upstream.read(&data);
            if let Some(response) =
                stream.request.as_deref().and_then(|request| self.response_in(Json(request), &message))
            {
                let _ = stream.output.send(Ok(response)).await;
                return true;
            }
            if is_success {
                let _ = stream.output.send(message).await;
            }
        }
        false
    }

    /// The response to `request`, if the message is one. An error about the whole HTTP request has no id, and gets one.
    fn response_in(&self, request: Json, message: &Message) -> Option<String> {
        let id = request.at("id")?;
        let response = match message {
            Ok(text) if jsonrpc::is_response(Json(text)) && Json(text).get("id").is_some() => {
                with_member(Json(text), "id", id)
            }
            Err(unreadable) if unreadable.answers.is_some() => jsonrpc::unreadable_response(id, &unreadable.error),
            _ => return None,
        };
        self.learn(&request.text_at("method")?, Json(&response));
        self.forget(request);
        Some(response)
    }

    /// Notes what later requests need for their headers.
    fn learn(&self, method: &str, response: Json) {
        let mut state = lock(&self.state);
        if method == "initialize"
            && let Some(revision) =
                response.text_at("result.protocolVersion").and_then(|revision| revision.parse().ok())
        {
            state.session_headers.insert(VERSION, revision);
        }
        let tools = response.at("result.tools").filter(|_tools| method == "tools/list");
        for tool in tools.into_iter().flat_map(Json::items) {
            if let Some((name, schema)) = tool.text_at("name").zip(tool.at("inputSchema")) {
                state.mirrored.insert(name.into_owned(), headers::mirrored_arguments(schema));
            }
        }
    }
}
