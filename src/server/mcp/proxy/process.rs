//! Starts the MCP server as a child process, and runs the threads that carry messages to it and from it.

use super::{jsonrpc, relay::Relay};
use crate::domain::{Context, Result};
use crate::server::client::{Client, read_message, read_result};
use crate::storage::keys;
use std::{
    env, io,
    process::{Child, Command, Stdio},
    sync::{Mutex, atomic::AtomicBool},
    thread,
    time::Duration,
};

pub struct Proxy {
    pub gate: Client,
    pub agent: String,
    /// The session of every proposal. With `None`, each run of the proxy makes one up.
    pub session: Option<String>,
    /// A proposal's action is this prefix followed by the tool's name.
    pub prefix: String,
    /// How long a held call waits for approval.
    pub wait: Duration,
}

impl Proxy {
    /// Runs until the client or the server ends, and gives whether the server exited successfully.
    pub fn run(self, command: &[String]) -> Result<bool> {
        let mut server = start_server(command)?;
        let random_session = format!("mcp_{:.16}", keys::random()?);
        let relay = Relay {
            gate: self.gate,
            agent: self.agent,
            session: self.session.unwrap_or(random_session),
            prefix: self.prefix,
            wait: self.wait,
            server_input: Mutex::new(server.stdin.take()),
            calls: Mutex::default(),
            client_is_gone: AtomicBool::new(false),
        };
        // The client's thread may be waiting for input when the server ends. It is never joined, so the relay must
        // live for as long as the process.
        let relay: &'static Relay = Box::leak(Box::new(relay));
        thread::spawn(move || serve_client(relay));
        if let Some(output) = server.stdout.take() {
            for message in jsonrpc::messages(output, read_result) {
                relay.handle_server_message(message);
            }
        }
        relay.fail_unanswered_calls();
        let status = server.wait().or_failed("cannot wait for the server")?;
        Ok(status.success())
    }
}

fn start_server(command: &[String]) -> Result<Child> {
    let program = &command[0];
    let mut server = Command::new(program);
    // The server is what is being gated, so it must not inherit the gate's address or token.
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("PRECEDENT_") {
            server.env_remove(name);
        }
    }
    server.args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
    server.spawn().or_input(format_args!("cannot start {program}"))
}

/// Reads the client's messages until it leaves. Each tool call is gated on a thread of its own, since it may have to
/// wait for a person.
fn serve_client(relay: &Relay) {
    thread::scope(|scope| {
        for (message, number) in jsonrpc::messages(io::stdin(), read_message).zip(1_u64..) {
            if let Some(call) = relay.handle_client_message(message, number) {
                scope.spawn(move || relay.gate_call(&call));
            }
        }
        relay.mark_client_gone();
    });
    relay.close_server_input();
}
