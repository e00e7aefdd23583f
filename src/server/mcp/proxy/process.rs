//! Starts the MCP server as a child process, and runs the threads that carry messages to it and from it.

use super::{jsonrpc, relay::Relay};
use crate::domain::{Context, Result};
use crate::server::client::{Client, read_message, read_result};
use crate::storage::{keys, pool::Pool, threads};
use std::{
    env, io,
    process::{Child, Command, Stdio},
    sync::{Mutex, atomic::AtomicBool},
    time::Duration,
};

/// The most calls at the gate at once. A cancelled call no longer counts as under way, but keeps its thread until the
/// gate has answered, so this is more than the relay's bound.
const GATE_THREADS_MAX: usize = 320;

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
        threads::spawn("mcp-client", move || serve_client(relay));
        if let Some(output) = server.stdout.take() {
            for message in jsonrpc::messages(output, read_result) {
                relay.handle_server_message(message);
            }
        }
        relay.fail_unanswered_calls();
        let status = server.wait().or_failed("cannot wait for the server")?;
        threads::check_alive()?;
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
fn serve_client(relay: &'static Relay) {
    let _end = EndsServer(relay);
    // This guard is dropped first, so a panic is on record by the time that the server ends.
    let _guard = threads::PanicGuard;
    let pool = Pool::new("mcp-call", GATE_THREADS_MAX);
    for (message, number) in jsonrpc::messages(io::stdin(), read_message).zip(1_u64..) {
        if let Some(call) = relay.handle_client_message(message, number) {
            let server_id = call.server_id.clone();
            if let Err(error) = pool.try_run(move || relay.gate_call(&call)) {
                relay.refuse_call(&server_id, &error.to_string());
            }
        }
    }
    relay.mark_client_gone();
    pool.wait_until_idle();
}

/// Closes the server's input when dropped, so that the proxy ends even if the client's reader panics.
struct EndsServer(&'static Relay);

impl Drop for EndsServer {
    fn drop(&mut self) {
        self.0.close_server_input();
    }
}
