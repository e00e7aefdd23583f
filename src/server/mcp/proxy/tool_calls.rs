//! Puts a tool call through the gate, and follows it to its final result, which gets the receipt.
//!
//! A response need not end a call. The server may ask for input, and the client then makes the call again. Or it may
//! give a task, whose result the client fetches later.

use super::jsonrpc;
use crate::domain::{
    digest::Digest,
    json::{self, Json},
    proposal,
};
use crate::server::client::{Clearance, Client};
use crate::storage::lock;
use hashlink::LruCache;
use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

/// Past this many unfinished calls, the oldest is forgotten. Its retry is decided anew, and its task gets no receipt.
const UNFINISHED_MAX: usize = 10_000;
/// How long a decision covers the retry of a call that asked for input.
const RETRY_WINDOW: Duration = Duration::from_secs(600);

/// Who makes a call.
#[derive(Clone)]
pub(super) struct Caller {
    pub gate: Client,
    /// The id of the caller's token, if the proxy has many callers.
    pub token_id: String,
    pub agent: String,
    pub session: String,
}

/// What a response is awaited for.
pub(super) enum Awaited {
    /// `call` is the digest of the caller, the tool and the arguments.
    Call { decision: String, call: Digest },
    /// The state of a task, with its result if it has ended.
    TaskState { task: Digest },
    /// The result of a task, as revision 2025-11-25 fetches it.
    TaskResult { task: Digest },
}

struct Retry {
    decision: String,
    asked_at: Instant,
}

struct Task {
    decision: String,
    token_id: String,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Progress {
    Running,
    /// A receipt says that it failed, but its result may still be fetched.
    Ended,
    HasResult,
}

pub(super) struct ToolCalls {
    prefix: String,
    wait: Duration,
    /// By the digest of the call and of the state that the server gave.
    retries: Mutex<LruCache<Digest, Retry>>,
    /// By the digest of the task's id.
    tasks: Mutex<LruCache<Digest, Task>>,
}

impl ToolCalls {
    pub fn new(prefix: String, wait: Duration) -> Self {
        let retries = Mutex::new(LruCache::new(UNFINISHED_MAX));
        Self { prefix, wait, retries, tasks: Mutex::new(LruCache::new(UNFINISHED_MAX)) }
    }

    /// Gives what to await if the call may be forwarded, and otherwise why it is stopped. It may wait for a person.
    pub fn clear(&self, caller: &Caller, message: Json, is_wanted: impl Fn() -> bool) -> Result<Awaited, String> {
        let call = call_digest(caller, message);
        if let Some(decision) = self.earlier_decision(caller, &call, message) {
            return Ok(Awaited::Call { decision, call });
        }
        match self.ask_gate(caller, message, is_wanted) {
            Clearance::Go { decision, warning } => {
                if let Some(warning) = warning {
                    tracing::warn!("{warning}");
                }
                Ok(Awaited::Call { decision, call })
            }
            Clearance::Stop { why, .. } => Err(why),
        }
    }

    /// The decision that covers a retry, once. It does not if a stop or a rule could now say otherwise.
    fn earlier_decision(&self, caller: &Caller, call: &Digest, message: Json) -> Option<String> {
        let state = message.at("params.requestState");
        let answers = message.at("params.inputResponses");
        state.or(answers)?;
        let retry = lock(&self.retries).remove(&retry_digest(call, state))?;
        let status = caller.gate.status().ok()?;
        let may_differ = status.has_stops || (status.reads_input_responses && answers.is_some());
        (!may_differ && retry.asked_at.elapsed() < RETRY_WINDOW).then_some(retry.decision)
    }

    fn ask_gate(&self, caller: &Caller, message: Json, is_wanted: impl Fn() -> bool) -> Clearance {
        let agent = json::quoted(&caller.agent);
        let session = json::quoted(&caller.session);
        let action = message.text_at("params.name").map(|name| json::quoted(&format!("{}{name}", self.prefix)));
        let action = action.as_deref().map(Json);
        let context = jsonrpc::proposal_context(message);
        let fields = [
            ("agent", Some(Json(&agent))),
            ("session", Some(Json(&session))),
            ("action", action),
            proposal::tool_call_field(action),
            ("args", Some(arguments(message))),
            ("context", context.as_deref().map(Json)),
        ];
        caller.gate.ask(&fields, self.wait, is_wanted)
    }

    /// What to await for a request about the task of a gated call.
    pub fn awaited_for_task(&self, request: Json) -> Option<Awaited> {
        let task = task_digest(request.at("params")?).filter(|task| lock(&self.tasks).contains_key(task))?;
        match &*request.text_at("method")? {
            "tasks/result" => Some(Awaited::TaskResult { task }),
            "tasks/get" | "tasks/cancel" => Some(Awaited::TaskState { task }),
            _ => None,
        }
    }

    pub fn names_task_of_another(&self, caller: &Caller, request: Json) -> bool {
        let Some(task) = request.at("params").and_then(task_digest) else { return false };
        lock(&self.tasks).get(&task).is_some_and(|task| task.token_id != caller.token_id)
    }

    pub fn note_response(&self, caller: &Caller, awaited: Awaited, response: Json) {
        let result = response.at("result").unwrap_or(Json::NULL);
        match awaited {
            Awaited::Call { decision, call } => self.note_call_response(caller, decision, &call, response),
            Awaited::TaskState { task } => self.note_task_state(caller, &task, result),
            Awaited::TaskResult { task } => self.end_task(caller, &task, Progress::HasResult, response),
        }
    }

    /// A server may also tell a task's state unasked.
    pub fn note_notice(&self, caller: &Caller, notice: Json) {
        let is_about_task = notice.text_at("method").is_some_and(|method| method.starts_with("notifications/tasks"));
        let state = notice.at("params").unwrap_or(Json::NULL);
        if is_about_task && let Some(task) = task_digest(state) {
            self.note_task_state(caller, &task, state);
        }
    }

    fn note_call_response(&self, caller: &Caller, decision: String, call: &Digest, response: Json) {
        let result = response.at("result").unwrap_or(Json::NULL);
        let result_type = result.text_at("resultType").unwrap_or_default();
        if result_type == "input_required" {
            let retry = Retry { decision, asked_at: Instant::now() };
            lock(&self.retries).insert(retry_digest(call, result.at("requestState")), retry);
            return;
        }
        let state = if result_type == "task" { result.at("task").or(Some(result)) } else { result.at("task") };
        let Some((state, task)) =
            state.filter(|_state| result.at("content").is_none()).and_then(|state| Some((state, task_digest(state)?)))
        else {
            return record_receipt(caller, &decision, response);
        };
        lock(&self.tasks)
            .insert(task, Task { decision, token_id: caller.token_id.clone(), progress: Progress::Running });
        self.note_task_state(caller, &task, state);
    }

    fn note_task_state(&self, caller: &Caller, task: &Digest, state: Json) {
        let has_result = state.at("result").is_some() || state.at("error").is_some();
        match state.text_at("status").as_deref() {
            Some("completed" | "failed") if has_result => self.end_task(caller, task, Progress::HasResult, state),
            Some("failed" | "cancelled") => {
                self.end_task(caller, task, Progress::Ended, Json(&format!("{{\"error\":{}}}", state.0)));
            }
            _ => {}
        }
    }

    /// Records a receipt, unless the task has come this far before.
    fn end_task(&self, caller: &Caller, task: &Digest, progress: Progress, ending: Json) {
        let mut tasks = lock(&self.tasks);
        let Some(task) =
            tasks.get_mut(task).filter(|task| task.progress < progress && task.token_id == caller.token_id)
        else {
            return;
        };
        task.progress = progress;
        let decision = task.decision.clone();
        drop(tasks);
        record_receipt(caller, &decision, ending);
    }
}

/// `ending` has a `result` or an `error`. The tool has run, so a failure to record does not keep them from the client.
fn record_receipt(caller: &Caller, decision: &str, ending: Json) {
    let error = ending.at("error");
    let has_failed = error.is_some() || ending.at("result.isError") == Some(Json("true"));
    let status = if has_failed { "error" } else { "ok" };
    let result = ending.at("result").or(error).unwrap_or(Json::NULL);
    if let Err(error) = caller.gate.receipt(decision, status, result) {
        tracing::warn!("the receipt is not recorded: {error}");
    }
}

fn arguments(call: Json<'_>) -> Json<'_> {
    call.at("params.arguments").unwrap_or(Json("{}"))
}

fn call_digest(caller: &Caller, call: Json) -> Digest {
    let mut text = serde_json::json!([caller.token_id, caller.session, call.text_at("params.name")]).to_string();
    arguments(call).write_sorted(&mut text);
    Digest::of(text)
}

fn retry_digest(call: &Digest, state: Option<Json>) -> Digest {
    let Json(state) = state.unwrap_or(Json::NULL);
    Digest::of_parts(&[&call.0, state.as_bytes()])
}

fn task_digest(holder: Json) -> Option<Digest> {
    holder.text_at("taskId").map(|id| Digest::of(&*id))
}
