//! Stands between an MCP client and a server on the standard streams, and puts every `tools/call` through the gate.
//! It forwards only what it has parsed, as it parsed it.

use crate::domain::{
    Context, Result,
    json::{self, Json, Shape},
    proposal,
    text::fold,
};
use crate::server::client::{Clearance, Client, read_message, read_result};
use crate::storage::{keys, lock};
use serde_json::json;
use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    process::{ChildStdin, Command, Stdio},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

const LINE_BYTES_MAX: u64 = 64 << 20;
const CALLS_MAX: usize = 256;
const MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

pub struct Proxy {
    pub gate: Client,
    pub agent: String,
    pub session: Option<String>,
    /// Put before each tool's name to make the action.
    pub prefix: String,
    pub wait: Duration,
}

struct Running<'a> {
    proxy: &'a Proxy,
    session: String,
    server: Mutex<Option<ChildStdin>>,
    /// By the id that the server sees. A client may use one id for many calls, so each gets a new one.
    calls: Mutex<HashMap<String, Call>>,
    client_is_gone: AtomicBool,
}

struct Call {
    client_id: String,
    /// Set once it has been let through.
    decision: Option<String>,
    /// No answer is owed, but one that comes still gets its receipt.
    is_cancelled: bool,
}

/// The lines of a stream in stored form, or why one cannot be read.
fn messages(stream: impl Read, read: fn(&str) -> Result<String>) -> impl Iterator<Item = Result<String>> {
    let mut stream = BufReader::new(stream);
    let next = move || {
        let mut line = Vec::new();
        stream.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut line).ok().filter(|length| *length > 0)?;
        if line.len() as u64 == LINE_BYTES_MAX {
            stream.skip_until(b'\n').ok()?;
            line = b"too long".to_vec();
        }
        Some(line)
    };
    let parse = move |line: Vec<u8>| read(str::from_utf8(&line).or_input("the message is not UTF-8")?);
    std::iter::from_fn(next).filter(|line| !line.trim_ascii().is_empty()).map(parse)
}

fn with_member(object: Json, name: &str, value: &str) -> String {
    let mut out = String::new();
    json::write_object(
        &mut out,
        object.entries().map(|(key, member)| (key.clone(), if key == name { value } else { member.0 })),
        |text, out| out.push_str(text),
    );
    out
}

fn to_client(message: &str) {
    let mut out = std::io::stdout().lock();
    drop(writeln!(out, "{message}").and_then(|()| out.flush()));
}

fn fail(id: Option<Json>, code: i32, why: &str) {
    to_client(&format!(
        "{{\"jsonrpc\":\"2.0\",\"id\":{},\"error\":{}}}",
        id.unwrap_or(Json::NULL).0,
        json!({"code": code, "message": why})
    ));
}

impl Proxy {
    /// Runs until the client or the server ends, and gives whether the server ended well.
    pub fn run(self, command: &[String]) -> Result<bool> {
        // The server is what is being gated, so it must not inherit the way to the gate.
        let mut server = Command::new(&command[0]);
        std::env::vars_os()
            .filter(|(name, _)| name.to_string_lossy().starts_with("PRECEDENT_"))
            .for_each(|(name, _)| _ = server.env_remove(name));
        let mut child = server
            .args(&command[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .or_input(format_args!("cannot start {}", command[0]))?;
        let (proxy, own): (&'static Self, _) = (Box::leak(Box::new(self)), format!("mcp_{:.16}", keys::random()?));
        let running = Running {
            proxy,
            session: proxy.session.clone().unwrap_or(own),
            server: Mutex::new(child.stdin.take()),
            calls: Mutex::default(),
            client_is_gone: AtomicBool::new(false),
        };
        let running: &'static Running = Box::leak(Box::new(running));
        // It may be waiting for input when the server ends, so it is never joined.
        std::thread::spawn(move || {
            std::thread::scope(|scope| {
                for (message, number) in messages(std::io::stdin(), read_message).zip(1_u64..) {
                    if let Some((id, call)) = running.take_request(message, number) {
                        scope.spawn(move || running.gate(&id, Json(&call)));
                    }
                }
                running.client_is_gone.store(true, Ordering::Relaxed);
            });
            lock(&running.server).take();
        });
        child
            .stdout
            .take()
            .into_iter()
            .flat_map(|out| messages(out, read_result))
            .for_each(|message| running.take_response(message));
        lock(&running.calls)
            .drain()
            .filter(|(_, call)| !call.is_cancelled)
            .for_each(|(_, call)| fail(Some(Json(&call.client_id)), -32603, "the server ended before it answered"));
        Ok(child.wait().or_failed("cannot wait for the server")?.success())
    }
}

impl Running<'_> {
    fn forward(&self, message: &str) {
        lock(&self.server).iter_mut().for_each(|server| drop(writeln!(server, "{message}")));
    }

    /// Forwards, refuses, or gives back a call to be gated, with its new id.
    fn take_request(&self, message: Result<String>, number: u64) -> Option<(String, String)> {
        let text = message.inspect_err(|error| fail(None, -32700, &error.to_string())).ok()?;
        let (message, is_near) =
            (Json(&text), |given: &str, exact: &str| given != exact && fold(given.trim()) == exact);
        let (id, method, params) = (
            message.at("id"),
            message.text_at("method").unwrap_or_default(),
            message.at("params").unwrap_or(Json::NULL),
        );
        // Some servers read keys ignoring case, so a second spelling could carry a call that the gate never saw.
        let is_twofold = message.entries().any(|(key, _)| !MEMBERS.contains(&&*key))
            || is_near(&method, "tools/call")
            || params.entries().any(|(key, _)| is_near(&key, "name") || is_near(&key, "arguments"));
        if message.shape() != Shape::Object
            || is_twofold
            || message.get("method").is_some_and(|method| method.shape() != Shape::Text)
        {
            fail(
                id.filter(|_| message.shape() == Shape::Object),
                -32600,
                "precedent forwards single JSON-RPC messages with standard members only",
            );
            return None;
        }
        let mut calls = lock(&self.calls);
        if calls.len() >= CALLS_MAX {
            calls.retain(|_, call| !call.is_cancelled);
        }

        match (&*method, id) {
            ("tools/call", None) => tracing::warn!("dropped a tools/call with no id"),
            ("tools/call", Some(_)) if calls.len() >= CALLS_MAX => {
                fail(id, -32603, "too many calls are under way; try again")
            }
            ("tools/call", Some(id)) => {
                let own = format!("\"precedent-{}-{number}\"", std::process::id());
                calls.insert(own.clone(), Call { client_id: id.0.to_owned(), decision: None, is_cancelled: false });
                return Some((own, text));
            }
            ("notifications/cancelled", _)
                if calls.values().any(|call| params.at("requestId") == Some(Json(&call.client_id))) =>
            {
                let is_meant =
                    |call: &Call| !call.is_cancelled && params.at("requestId") == Some(Json(&call.client_id));
                calls.retain(|_, call| !is_meant(call) || call.decision.is_some());
                let sent: Vec<_> = calls
                    .iter_mut()
                    .filter(|(_, call)| is_meant(call))
                    .map(|(own, call)| {
                        call.is_cancelled = true;
                        with_member(message, "params", &with_member(params, "requestId", own))
                    })
                    .collect();
                drop(calls);
                sent.iter().for_each(|notice| self.forward(notice));
            }
            _ => {
                drop(calls);
                self.forward(&text);
            }
        }
        None
    }

    fn gate(&self, id: &str, message: Json) {
        let Proxy { gate, agent, prefix, wait, .. } = self.proxy;
        let action = message.text_at("params.name").map(|name| json::quoted(&format!("{prefix}{name}")));
        let (agent, session) = (json::quoted(agent), json::quoted(&self.session));
        // An answer to a server's question can change what the call does, so rules get to see it.
        let context = message.at("params.inputResponses").map(|given| format!("{{\"input_responses\":{}}}", given.0));
        let fields = [
            ("agent", Some(Json(&agent))),
            ("session", Some(Json(&session))),
            ("action", action.as_deref().map(Json)),
            proposal::tool_call_field(action.as_deref().map(Json)),
            ("args", message.at("params.arguments").or(Some(Json("{}")))),
            ("context", context.as_deref().map(Json)),
        ];
        let is_awaited = || !self.client_is_gone.load(Ordering::Relaxed) && lock(&self.calls).contains_key(id);
        match gate.ask(&fields, *wait, is_awaited) {
            Clearance::Go { decision, warning } => {
                warning.inspect(|warning| tracing::warn!("{warning}"));
                let is_wanted = lock(&self.calls).get_mut(id).map(|call| call.decision = Some(decision)).is_some();
                if is_wanted {
                    self.forward(&with_member(message, "id", id));
                }
            }
            Clearance::Stop { why, .. } => {
                let result =
                    json!({"resultType": "complete", "content": [{"type": "text", "text": why}], "isError": true});
                lock(&self.calls).remove(id).inspect(|call| {
                    to_client(&format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{result}}}", call.client_id))
                });
            }
        }
    }

    fn take_response(&self, message: Result<String>) {
        let Ok(text) = message.inspect_err(|error| tracing::warn!("dropped a line from the server: {error}")) else {
            return;
        };
        let message = Json(&text);
        let call =
            message.at("id").filter(|_| message.get("method").is_none()).and_then(|id| lock(&self.calls).remove(id.0));
        let Some(Call { client_id, decision, .. }) = call else { return to_client(&text) };
        let failed = message.at("error").is_some() || message.at("result.isError") == Some(Json("true"));
        let result = message.at("result").or(message.at("error")).unwrap_or(Json::NULL);
        // The tool has run, so its result goes back even if the receipt cannot be recorded.
        if let Some(Err(error)) =
            decision.map(|decision| self.proxy.gate.receipt(&decision, if failed { "error" } else { "ok" }, result))
        {
            tracing::warn!("the receipt is not recorded: {error}");
        }
        to_client(&with_member(message, "id", &client_id));
    }
}
