//! Starts the proxy in each of its forms, and runs the threads that carry messages over the standard streams.

use super::{
    bridge::Bridge,
    jsonrpc::{self, Message},
    relay::{Relay, ServerInput},
    served,
    tool_calls::{Caller, ToolCalls},
    upstream::Upstream,
};
use crate::domain::{Context, Result};
use crate::server::{
    Listener,
    client::{Client, read_message, read_result},
};
use crate::storage::{Shutdown, keys, lock, pool::Pool, threads};
use std::{
    env,
    io::{self, Write},
    process::{Child, ChildStdin, Command, Stdio},
    sync::Mutex,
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
        let output = server.stdout.take().into_iter().flat_map(|output| jsonrpc::messages(output, read_result));
        self.relay(Box::new(Mutex::new(server.stdin.take())), output)?;
        let status = server.wait().or_failed("cannot wait for the server")?;
        threads::check_alive()?;
        Ok(status.success())
    }

    /// As `run`, for a remote server. It gives `false` if the server has ended the session.
    pub(crate) fn run_remote(self, upstream: Upstream) -> Result<bool> {
        let (bridge, mut output) = Bridge::open(upstream);
        self.relay(Box::new(bridge.clone()), std::iter::from_fn(|| output.blocking_recv()))?;
        threads::check_alive()?;
        Ok(bridge.end_session())
    }

    /// Serves many agents over HTTP, until it is asked to stop.
    pub(crate) fn serve(self, upstream: Upstream, listener: Listener, shutdown: &Shutdown) {
        let tool_calls = ToolCalls::new(self.prefix, self.wait);
        listener.serve_router(served::router(self.gate, self.session, tool_calls, upstream), shutdown);
    }

    fn relay(self, server: Box<dyn ServerInput>, output: impl Iterator<Item = Message>) -> Result<()> {
        let session = self.session.unwrap_or(format!("mcp_{:.16}", keys::random()?));
        let caller = Caller { gate: self.gate, token_id: String::new(), agent: self.agent, session };
        let relay = Relay::new(caller, ToolCalls::new(self.prefix, self.wait), server);
        // The client's thread may be waiting for input when the server ends. It is never joined, so the relay must
        // live for as long as the process.
        let relay: &'static Relay = Box::leak(Box::new(relay));
        threads::spawn("mcp-client", move || serve_client(relay));
        for message in output {
            relay.handle_server_message(message);
        }
        relay.fail_unanswered_calls();
        Ok(())
    }
}

impl ServerInput for Mutex<Option<ChildStdin>> {
    fn send(&self, message: &str) {
        if let Some(input) = &mut *lock(self) {
            let _ = writeln!(input, "{message}");
        }
    }

    fn close(&self) {
        *lock(self) = None;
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
        self.0.server.close();
    }
}
