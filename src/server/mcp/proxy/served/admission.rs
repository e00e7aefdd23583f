//! Admits a request to a served proxy: it finds the caller by its token, and reads and checks the message.

use super::super::{
    headers::{self, LAST_EVENT, SESSION},
    jsonrpc::{self, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, TOOLS_CALL},
    tool_calls::Caller,
};
use super::state::{CallPermit, Shared};
use crate::domain::{digest::Digest, json::Json, trace};
use crate::jobs::ops::tokens::Scope;
use crate::server::{
    client::read_message,
    http::{bearer_secret, is_cross_site},
};
use crate::storage::lock;
use axum::{
    body::{self, Body, HttpBody},
    extract::Request as HttpRequest,
    http::{HeaderMap, Method, StatusCode, header, request::Parts},
    response::{AppendHeaders, IntoResponse, Response},
};
use std::time::Duration;
use tokio::{sync::OwnedSemaphorePermit, task::spawn_blocking, time::timeout};

/// By this header an agent names the session of its proposals.
const OWN_SESSION: &str = "precedent-session";
const HEADER_MISMATCH: i32 = -32020;
const BODY_BYTES_MAX: usize = 17 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Request {
    pub caller: Caller,
    pub method: Method,
    /// The headers that go on to the server. The agent's token is never among them.
    pub headers: HeaderMap,
    /// The message of a `POST`, in stored form.
    pub message: Option<String>,
    _body_permit: Option<OwnedSemaphorePermit>,
    _call_permit: Option<CallPermit>,
}

impl Request {
    pub fn json(&self) -> Json<'_> {
        self.message.as_deref().map_or(Json::NULL, Json)
    }

    pub fn is_tool_call(&self) -> bool {
        self.json().text_at("method").as_deref() == Some(TOOLS_CALL)
    }
}

pub struct Refusal {
    status: StatusCode,
    response: String,
}

impl Refusal {
    fn new(status: StatusCode, why: &str) -> Self {
        Self::of(Json::NULL, status, INVALID_REQUEST, why)
    }

    fn of(message: Json, status: StatusCode, code: i32, why: &str) -> Self {
        Self { status, response: jsonrpc::error_response(message.at("id"), code, why) }
    }

    fn busy(message: Json) -> Self {
        Self::of(message, StatusCode::TOO_MANY_REQUESTS, INTERNAL_ERROR, "too many calls are under way; try again")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
        (self.status, AppendHeaders(challenge), [(header::CONTENT_TYPE, "application/json")], self.response)
            .into_response()
    }
}

pub async fn admit(shared: &Shared, incoming: HttpRequest) -> Result<Request, Refusal> {
    let (head, body) = incoming.into_parts();
    if is_cross_site(&head) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "a page of another site may not call here"));
    }
    let caller = identify(shared, &head).await?;
    for session in head.headers.get_all(SESSION) {
        if lock(&shared.session_owners).get(&Digest::of(session.as_bytes())) != Some(&caller.token_id) {
            return Err(Refusal::new(StatusCode::NOT_FOUND, "this token has no such session; initialize again"));
        }
    }
    let is_forwarded = |name: &str| name.starts_with("mcp-") || name == LAST_EVENT || name == trace::HEADER;
    let headers = head.headers.iter().filter(|(name, _)| is_forwarded(name.as_str()));
    let headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
    let mut request =
        Request { caller, method: head.method, headers, message: None, _body_permit: None, _call_permit: None };
    if request.method == Method::POST {
        read_body(shared, body, &mut request).await?;
        check_message(shared, &request)?;
    }
    if request.is_tool_call() {
        request._call_permit =
            Some(shared.start_call(&request.caller.token_id).ok_or_else(|| Refusal::busy(request.json()))?);
    }
    Ok(request)
}

async fn identify(shared: &Shared, head: &Parts) -> Result<Caller, Refusal> {
    let unknown = || {
        Refusal::new(
            StatusCode::UNAUTHORIZED,
            "send a valid token as `Authorization: Bearer …`; `precedent token create` makes one",
        )
    };
    let secret = bearer_secret(head).ok_or_else(unknown)?.to_owned();
    let gate = shared.gate.clone();
    let signing_in = move || gate.sign_in(&secret).inspect_err(|error| tracing::warn!("{error}"));
    let Ok(Ok(signed_in)) = spawn_blocking(signing_in).await else {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the gate cannot be asked, so nothing is forwarded"));
    };
    let (gate, token) = signed_in.ok_or_else(unknown)?;
    if !token.allows(&[Scope::Decide]) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "this needs a token with the scope write:decisions"));
    }
    let named = head.headers.get(OWN_SESSION).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let servers_session = head.headers.get(SESSION).map_or(token.id.as_bytes(), |value| value.as_bytes());
    let session =
        shared.session.clone().or(named).unwrap_or_else(|| format!("mcp_{:.16}", Digest::of(servers_session)));
    let agent = token.agent.or(token.user).unwrap_or_else(|| token.id.clone());
    Ok(Caller { gate, token_id: token.id, agent, session })
}

async fn read_body(shared: &Shared, body: Body, request: &mut Request) -> Result<(), Refusal> {
    let too_large = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the message is past the limit of 17 MiB, or did not arrive in time",
        )
    };
    let expected = body.size_hint().exact().unwrap_or(BODY_BYTES_MAX as u64);
    if expected > BODY_BYTES_MAX as u64 {
        return Err(too_large());
    }
    let mut permit =
        shared.body_bytes.clone().try_acquire_many_owned(expected as u32).map_err(|_| Refusal::busy(Json::NULL))?;
    let Ok(Ok(bytes)) = timeout(BODY_TIMEOUT, body::to_bytes(body, BODY_BYTES_MAX)).await else {
        return Err(too_large());
    };
    request._body_permit = permit.split(bytes.len());
    let unreadable = |unreadable: jsonrpc::Unreadable| {
        Refusal::of(Json::NULL, StatusCode::BAD_REQUEST, PARSE_ERROR, &unreadable.error.to_string())
    };
    request.message = Some(jsonrpc::read(&bytes, read_message).map_err(unreadable)?);
    Ok(())
}

fn check_message(shared: &Shared, request: &Request) -> Result<(), Refusal> {
    let message = request.json();
    let (code, why) = if !jsonrpc::is_unambiguous(message) {
        (INVALID_REQUEST, jsonrpc::AMBIGUOUS)
    } else if !headers::agree(&request.headers, message) {
        (HEADER_MISMATCH, "Mcp-Method or Mcp-Name differs from the message")
    } else if request.is_tool_call() && message.at("id").is_none() {
        (INVALID_REQUEST, "a tools/call needs an id")
    } else if shared.tool_calls.names_task_of_another(&request.caller, message) {
        (INVALID_REQUEST, "this token has no such task")
    } else {
        return Ok(());
    };
    Err(Refusal::of(message, StatusCode::BAD_REQUEST, code, why))
}
