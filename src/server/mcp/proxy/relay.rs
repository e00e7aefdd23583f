//! Serves one client on the standard streams: decides what to do with each message, and keeps track of the requests
//! whose responses it must see.

use super::{
    jsonrpc::{
        self, CANCELLED, INTERNAL_ERROR, INVALID_REQUEST, Message, PARSE_ERROR, TOOLS_CALL, Unreadable, with_member,
    },
    tool_calls::{Awaited, Caller, ToolCalls},
};
use crate::domain::json::{self, Json};
use crate::storage::lock;
use std::{
    collections::HashMap,
    io::{self, Write},
    process,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

const CALLS_MAX: usize = 256;

/// The way to the server.
pub(super) trait ServerInput: Send + Sync {
    /// A failure shows in the server's output, which then ends or holds an error.
    fn send(&self, message: &str);

    /// Tells the server that no more will come.
    fn close(&self);
}

/// The state that the proxy's threads share.
pub(super) struct Relay {
    caller: Caller,
    tool_calls: ToolCalls,
    pub server: Box<dyn ServerInput>,
    /// The requests under way, by the id that the server sees, as JSON. A client may use one id for many calls, so the
    /// proxy gives each a new id.
    calls: Mutex<HashMap<String, Call>>,
    client_is_gone: AtomicBool,
}

struct Call {
    /// The id that the client gave the call, as JSON.
    client_id: String,
    /// It is set once the gate has let the call through.
    awaited: Option<Awaited>,
    /// A cancelled call is owed no answer, but an answer that still comes gets its receipt.
    is_cancelled: bool,
}

/// A `tools/call` that has yet to pass the gate.
pub(super) struct UngatedCall {
    pub server_id: String,
    message: String,
}

impl Relay {
    pub fn new(caller: Caller, tool_calls: ToolCalls, server: Box<dyn ServerInput>) -> Self {
        Self { caller, tool_calls, server, calls: Mutex::default(), client_is_gone: AtomicBool::new(false) }
    }

    /// Forwards or refuses the client's message with this `number`. A tool call is given back instead, for `gate_call`.
    pub fn handle_client_message(&self, message: Message, number: u64) -> Option<UngatedCall> {
        let text = match message {
            Ok(text) => text,
            Err(Unreadable { error, .. }) => {
                send_error(None, PARSE_ERROR, &error.to_string());
                return None;
            }
        };
        let message = Json(&text);
        if !jsonrpc::is_unambiguous(message) {
            send_error(message.at("id"), INVALID_REQUEST, jsonrpc::AMBIGUOUS);
            return None;
        }
        self.forget_cancelled_calls_if_full();
        match (message.text_at("method").as_deref(), self.tool_calls.awaited_for_task(message)) {
            (Some(TOOLS_CALL), _) => {
                let server_id = self.register_call(message.at("id"), number)?;
                return Some(UngatedCall { server_id, message: text });
            }
            (Some(CANCELLED), _) => self.handle_cancellation(message),
            (_, Some(awaited)) => self.forward(&self.register_call(message.at("id"), number)?, message, awaited),
            _ => self.server.send(&text),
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
            tracing::warn!("dropped a call with no id");
            return None;
        };
        let mut calls = lock(&self.calls);
        if calls.len() >= CALLS_MAX {
            send_error(Some(client_id), INTERNAL_ERROR, "too many calls are under way; try again");
            return None;
        }
        let server_id = json::quoted(&format!("precedent-{}-{number}", process::id()));
        let call = Call { client_id: client_id.0.to_owned(), awaited: None, is_cancelled: false };
        calls.insert(server_id.clone(), call);
        Some(server_id)
    }

    /// A notice about a tool call is forwarded with the id that the server knows. Any other is forwarded as it is.
    fn handle_cancellation(&self, notice: Json) {
        let params = notice.at("params").unwrap_or(Json::NULL);
        let Some(client_id) = params.at("requestId") else { return self.server.send(notice.0) };
        let Some(server_ids) = self.cancel_calls(client_id) else { return self.server.send(notice.0) };
        for server_id in server_ids {
            let params = with_member(params, "requestId", Json(&server_id));
            self.server.send(&with_member(notice, "params", Json(&params)));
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
        calls.retain(|_, call| !is_to_cancel(call) || call.awaited.is_some());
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
        let message = Json(&call.message);
        match self.tool_calls.clear(&self.caller, message, || self.is_awaited(call)) {
            Ok(awaited) => self.forward(&call.server_id, message, awaited),
            Err(why) => self.stop_call(call, &why),
        }
    }

    fn is_awaited(&self, call: &UngatedCall) -> bool {
        !self.client_is_gone.load(Ordering::Relaxed) && lock(&self.calls).contains_key(&call.server_id)
    }

    fn forward(&self, server_id: &str, message: Json, awaited: Awaited) {
        let mut calls = lock(&self.calls);
        // The client may have cancelled the call while it was at the gate.
        let Some(entry) = calls.get_mut(server_id) else { return };
        entry.awaited = Some(awaited);
        drop(calls);
        self.server.send(&with_member(message, "id", Json(server_id)));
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
    pub fn handle_server_message(&self, message: Message) {
        let text = match message {
            Ok(text) => text,
            Err(Unreadable { error, answers: Some(id) }) => jsonrpc::unreadable_response(Json(&id), &error),
            Err(Unreadable { error, answers: None }) => {
                return tracing::warn!("dropped a line from the server: {error}");
            }
        };
        let message = Json(&text);
        let Some(call) = self.take_call_answered_by(message) else {
            self.tool_calls.note_notice(&self.caller, message);
            return send_to_client(&text);
        };
        if let Some(awaited) = call.awaited {
            self.tool_calls.note_response(&self.caller, awaited, message);
        }
        send_to_client(&with_member(message, "id", Json(&call.client_id)));
    }

    fn take_call_answered_by(&self, message: Json) -> Option<Call> {
        // A message with a method is a request of the server's own, whatever its id.
        if message.get("method").is_some() {
            return None;
        }
        lock(&self.calls).remove(message.at("id")?.0)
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
