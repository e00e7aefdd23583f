//! Decides what to do with each message, and keeps track of the tool calls that are under way.

use super::jsonrpc::{self, CANCELLED, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, TOOLS_CALL, with_member};
use crate::domain::{
    Result,
    json::{self, Json},
    proposal,
};
use crate::server::client::{Clearance, Client};
use crate::storage::lock;
use std::{
    collections::HashMap,
    io::{self, Write},
    process::{self, ChildStdin},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

const CALLS_MAX: usize = 256;

/// The calls under way, by the id that the server sees, as JSON. A client may use one id for many calls, so the proxy
/// gives each call a new id.
type Calls = HashMap<String, Call>;

/// The state that the proxy's threads share. `Proxy` describes the first five fields.
pub(super) struct Relay {
    pub gate: Client,
    pub agent: String,
    pub session: String,
    pub prefix: String,
    pub wait: Duration,
    pub server_input: Mutex<Option<ChildStdin>>,
    pub calls: Mutex<Calls>,
    pub client_is_gone: AtomicBool,
}

pub(super) struct Call {
    /// The id that the client gave the call, as JSON.
    client_id: String,
    /// The id of the decision. It is set once the gate has let the call through.
    decision: Option<String>,
    /// A cancelled call is owed no answer, but an answer that still comes gets its receipt.
    is_cancelled: bool,
}

/// A `tools/call` that has yet to pass the gate.
pub(super) struct UngatedCall {
    pub server_id: String,
    message: String,
}

impl Relay {
    /// Forwards or refuses the client's message with this `number`. A tool call is given back instead, for `gate_call`.
    pub fn handle_client_message(&self, message: Result<String>, number: u64) -> Option<UngatedCall> {
        let text = match message {
            Ok(text) => text,
            Err(error) => {
                send_error(None, PARSE_ERROR, &error.to_string());
                return None;
            }
        };
        let message = Json(&text);
        if !jsonrpc::is_unambiguous(message) {
            let why = "precedent forwards single JSON-RPC messages with standard members only";
            send_error(message.at("id"), INVALID_REQUEST, why);
            return None;
        }
        self.forget_cancelled_calls_if_full();
        match message.text_at("method").as_deref() {
            Some(TOOLS_CALL) => {
                let server_id = self.register_call(message.at("id"), number)?;
                return Some(UngatedCall { server_id, message: text });
            }
            Some(CANCELLED) => self.handle_cancellation(message),
            _ => self.send_to_server(&text),
        }
        None
    }

    fn forget_cancelled_calls_if_full(&self) {
        let mut calls = lock(&self.calls);
        if calls.len() >= CALLS_MAX {
            calls.retain(|_, call| !call.is_cancelled);
        }
    }

    /// Gives the id under which the server will see a call, or `None` if the call is not taken.
    fn register_call(&self, client_id: Option<Json>, number: u64) -> Option<String> {
        let Some(client_id) = client_id else {
            tracing::warn!("dropped a tools/call with no id");
            return None;
        };
        let mut calls = lock(&self.calls);
        if calls.len() >= CALLS_MAX {
            send_error(Some(client_id), INTERNAL_ERROR, "too many calls are under way; try again");
            return None;
        }
        let server_id = json::quoted(&format!("precedent-{}-{number}", process::id()));
        let call = Call { client_id: client_id.0.to_owned(), decision: None, is_cancelled: false };
        calls.insert(server_id.clone(), call);
        Some(server_id)
    }

    /// A notice about a tool call is forwarded with the id that the server knows. Any other is forwarded as it is.
    fn handle_cancellation(&self, notice: Json) {
        let params = notice.at("params").unwrap_or(Json::NULL);
        let Some(client_id) = params.at("requestId") else { return self.send_to_server(notice.0) };
        let Some(server_ids) = self.cancel_calls(client_id) else { return self.send_to_server(notice.0) };
        for server_id in server_ids {
            let params = with_member(params, "requestId", Json(&server_id));
            self.send_to_server(&with_member(notice, "params", Json(&params)));
        }
    }

    /// Cancels the calls that have this client id, and gives the server ids of those that the server must be told
    /// about. Gives `None` if no call has the id.
    fn cancel_calls(&self, client_id: Json) -> Option<Vec<String>> {
        let mut calls = lock(&self.calls);
        if !calls.values().any(|call| call.client_id == client_id.0) {
            return None;
        }
        let is_to_cancel = |call: &Call| call.client_id == client_id.0 && !call.is_cancelled;
        // A call that is still at the gate is only forgotten, since the server has not seen it.
        calls.retain(|_, call| !is_to_cancel(call) || call.decision.is_some());
        let mut server_ids = Vec::new();
        for (server_id, call) in calls.iter_mut() {
            if is_to_cancel(call) {
                call.is_cancelled = true;
                server_ids.push(server_id.clone());
            }
        }
        Some(server_ids)
    }

    /// Asks the gate about a call, and then forwards the call or tells the client why it was stopped.
    pub fn gate_call(&self, call: &UngatedCall) {
        match self.ask_gate(call) {
            Clearance::Go { decision, warning } => {
                if let Some(warning) = warning {
                    tracing::warn!("{warning}");
                }
                self.forward_call(call, decision);
            }
            Clearance::Stop { why, .. } => self.stop_call(call, &why),
        }
    }

    fn ask_gate(&self, call: &UngatedCall) -> Clearance {
        let message = Json(&call.message);
        let agent = json::quoted(&self.agent);
        let session = json::quoted(&self.session);
        let action = message.text_at("params.name").map(|name| json::quoted(&format!("{}{name}", self.prefix)));
        let action = action.as_deref().map(Json);
        let args = message.at("params.arguments").unwrap_or(Json("{}"));
        let context = jsonrpc::proposal_context(message);
        let fields = [
            ("agent", Some(Json(&agent))),
            ("session", Some(Json(&session))),
            ("action", action),
            proposal::tool_call_field(action),
            ("args", Some(args)),
            ("context", context.as_deref().map(Json)),
        ];
        self.gate.ask(&fields, self.wait, || self.is_awaited(call))
    }

    fn is_awaited(&self, call: &UngatedCall) -> bool {
        !self.client_is_gone.load(Ordering::Relaxed) && lock(&self.calls).contains_key(&call.server_id)
    }

    fn forward_call(&self, call: &UngatedCall, decision: String) {
        let mut calls = lock(&self.calls);
        // The client may have cancelled the call while it was at the gate.
        let Some(entry) = calls.get_mut(&call.server_id) else { return };
        entry.decision = Some(decision);
        drop(calls);
        let message = with_member(Json(&call.message), "id", Json(&call.server_id));
        self.send_to_server(&message);
    }

    fn stop_call(&self, call: &UngatedCall, why: &str) {
        // The lock is held while the answer is written, so that `fail_unanswered_calls` and the exit wait for it.
        let mut calls = lock(&self.calls);
        if let Some(stopped) = calls.remove(&call.server_id) {
            send_to_client(&jsonrpc::stopped_response(Json(&stopped.client_id), why));
        }
    }

    /// Answers a call with an error, without asking the gate.
    pub fn refuse_call(&self, server_id: &str, why: &str) {
        if let Some(refused) = lock(&self.calls).remove(server_id) {
            send_error(Some(Json(&refused.client_id)), INTERNAL_ERROR, why);
        }
    }

    /// Forwards a message from the server. A tool's result is first recorded, and gets its client id back.
    pub fn handle_server_message(&self, message: Result<String>) {
        let text = match message {
            Ok(text) => text,
            Err(error) => {
                tracing::warn!("dropped a line from the server: {error}");
                return;
            }
        };
        let message = Json(&text);
        let Some(call) = self.take_call_answered_by(message) else { return send_to_client(&text) };
        // The tool has run, so its result goes back even if the receipt cannot be recorded.
        if let Some(decision) = &call.decision
            && let Err(error) = self.record_receipt(decision, message)
        {
            tracing::warn!("the receipt is not recorded: {error}");
        }
        send_to_client(&with_member(message, "id", Json(&call.client_id)));
    }

    fn take_call_answered_by(&self, message: Json) -> Option<Call> {
        // A message with a method is a request of the server's own, whatever its id.
        if message.get("method").is_some() {
            return None;
        }
        let server_id = message.at("id")?;
        lock(&self.calls).remove(server_id.0)
    }

    fn record_receipt(&self, decision: &str, response: Json) -> Result<()> {
        let error = response.at("error");
        let has_failed = error.is_some() || response.at("result.isError") == Some(Json("true"));
        let status = if has_failed { "error" } else { "ok" };
        let result = response.at("result").or(error).unwrap_or(Json::NULL);
        self.gate.receipt(decision, status, result)
    }

    /// Answers the calls that are still under way after the server has ended.
    pub fn fail_unanswered_calls(&self) {
        let mut calls = lock(&self.calls);
        for (_, call) in calls.drain() {
            if !call.is_cancelled {
                send_error(Some(Json(&call.client_id)), INTERNAL_ERROR, "the server ended before it answered");
            }
        }
    }

    /// Makes the held calls stop waiting for approval.
    pub fn mark_client_gone(&self) {
        self.client_is_gone.store(true, Ordering::Relaxed);
    }

    /// Closes the server's standard input, which tells it to end.
    pub fn close_server_input(&self) {
        *lock(&self.server_input) = None;
    }

    /// A failure is ignored. It means that the server has ended, which the reader of its output notices.
    fn send_to_server(&self, message: &str) {
        if let Some(input) = &mut *lock(&self.server_input) {
            let _ = writeln!(input, "{message}");
        }
    }
}

/// A failure is ignored. It means that the client has left, which the reader of its messages notices.
fn send_to_client(message: &str) {
    let mut output = io::stdout().lock();
    if writeln!(output, "{message}").is_ok() {
        let _ = output.flush();
    }
}

fn send_error(id: Option<Json>, code: i32, why: &str) {
    send_to_client(&jsonrpc::error_response(id, code, why));
}
