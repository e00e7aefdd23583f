//! Imports OpenTelemetry GenAI spans, from OTLP JSON, Tempo's export or flat spans.
//!
//! One call can have several spans inside each other: the framework's, the MCP client's and the MCP server's. They come
//! in any order, so spans are gathered before any is emitted.

use super::{
    call::{Call, first_of, items_of},
    emitter::{Emitter, Prompt},
    message::result_value,
    otel_span::Span,
};
use crate::domain::{Result, digest::Key, json::Json};
use std::{
    collections::{HashMap, HashSet},
    mem,
};

/// Once this much of a file has been read, its spans are emitted. A call that lies across that point may count twice.
const GATHERED_BYTES_MAX: usize = 256 << 20;
/// How far up a span's ancestors are followed, which also ends a circle.
const ANCESTORS_MAX: usize = 64;
/// ADK sums up parallel calls in one more span, under this name.
const MERGED_TOOLS: &str = "\"(merged tools)\"";

#[derive(Default)]
pub(super) struct OtelImporter {
    calls: Vec<ToolSpan>,
    prompts: Vec<PromptSpan>,
    parents: HashMap<Key, Key>,
    gathered_bytes: usize,
}

/// The values in this and in `PromptSpan` are JSON.
struct ToolSpan {
    line: u64,
    full_id: String,
    trace: Option<String>,
    call_id: Option<String>,
    tool: Option<String>,
    session: Option<String>,
    args: Option<String>,
    result: Option<String>,
    has_failed: bool,
    end: Option<String>,
    /// The other fields of the proposal.
    call: Call,
}

struct PromptSpan {
    line: u64,
    id: Key,
    trace: Option<String>,
    session: String,
    agent: Option<String>,
    start: String,
    text: String,
}

impl OtelImporter {
    pub fn import(&mut self, emitter: &mut Emitter, record: Json) -> Result<()> {
        let batches = first_of(record, &["resourceSpans", "batches"]);
        if batches.is_none() {
            self.gather(emitter, Span { json: record, resource: record.at("resource") });
        }
        for batch in items_of(batches) {
            for scope in items_of(first_of(batch, &["scopeSpans", "instrumentationLibrarySpans"])) {
                for json in items_of(scope.at("spans")) {
                    self.gather(emitter, Span { json, resource: batch.at("resource") });
                }
            }
        }
        self.gathered_bytes += record.0.len();
        if self.gathered_bytes > GATHERED_BYTES_MAX { self.flush(emitter) } else { Ok(()) }
    }

    fn gather(&mut self, emitter: &mut Emitter, span: Span) {
        let id = Key::of(span.full_id());
        self.parents.extend(span.parent().map(|parent| (id, parent)));
        let owned = |value: Option<Json>| value.map(|Json(text)| text.to_owned());
        let trace = owned(span.trace_id());
        if !span.is_tool_call() {
            match (span.latest_prompt(), span.session(), owned(span.start())) {
                (Some(text), Some(session), Some(start)) => {
                    self.prompts.push(PromptSpan {
                        line: emitter.line,
                        id,
                        trace,
                        session,
                        agent: span.agent(),
                        start,
                        text,
                    });
                }
                _ => emitter.pass_over("spans with no tool call and no prompt"),
            }
            return;
        }
        if span.tool().as_deref() == Some(MERGED_TOOLS) {
            return emitter.pass_over("spans that sum up other calls");
        }
        let mut call = Call::default();
        call.set_raw("agent", span.agent());
        call.set_raw("model", span.attribute(&["gen_ai.request.model"]));
        call.set_raw("environment", span.environment());
        call.set("time", span.start());
        self.calls.push(ToolSpan {
            line: emitter.line,
            full_id: span.full_id(),
            trace,
            call_id: span.attribute(&["gen_ai.tool.call.id"]),
            tool: span.tool(),
            session: span.session(),
            args: span.attribute(&["gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args"]),
            result: span.attribute(&["gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"]),
            has_failed: span.has_failed(),
            end: owned(span.end()),
            call,
        });
    }

    pub fn flush(&mut self, emitter: &mut Emitter) -> Result<()> {
        let Self { mut calls, prompts, parents, .. } = mem::take(self);
        let line = emitter.line;
        let by_id: HashMap<_, _> =
            calls.iter().enumerate().map(|(index, call)| (Key::of(&call.full_id), index)).collect();
        let enclosing_call = |id: Key| {
            let ancestors = std::iter::successors(parents.get(&id), |parent| parents.get(*parent));
            ancestors
                .take(ANCESTORS_MAX)
                .take_while(|ancestor| **ancestor != id)
                .find_map(|ancestor| by_id.get(ancestor).copied())
        };
        emit_prompts(emitter, prompts, &calls, |prompt| enclosing_call(prompt.id).is_some())?;

        let outer_span = |(index, inner): (usize, &ToolSpan)| {
            let outer = enclosing_call(Key::of(&inner.full_id)).filter(|outer| inner.is_part_of(&calls[*outer]))?;
            Some((index, outer))
        };
        let folded: HashMap<_, _> = calls.iter().enumerate().filter_map(outer_span).collect();
        for inner in 0..calls.len() {
            let outer_spans = std::iter::successors(folded.get(&inner), |outer| folded.get(*outer));
            if let Some(&outermost) = outer_spans.take(ANCESTORS_MAX).last() {
                calls[outermost].args = calls[outermost].args.take().or(calls[inner].args.take());
                calls[outermost].result = calls[outermost].result.take().or(calls[inner].result.take());
            }
        }
        for (index, span) in calls.into_iter().enumerate() {
            if folded.contains_key(&index) {
                emitter.pass_over("inner spans of a call");
            } else {
                span.emit(emitter)?;
            }
        }
        emitter.line = line;
        Ok(())
    }
}

/// Each turn of a trace repeats its prompt, so only the earliest is taken. What a tool's own agent is told, a model wrote.
fn emit_prompts(
    emitter: &mut Emitter,
    mut prompts: Vec<PromptSpan>,
    calls: &[ToolSpan],
    is_inside_call: impl Fn(&PromptSpan) -> bool,
) -> Result<()> {
    let sessions: HashMap<_, _> =
        calls.iter().filter_map(|call| call.trace.as_ref().zip(call.session.as_ref())).collect();
    prompts.sort_by(|left, right| left.start.cmp(&right.start));
    let mut seen = HashSet::new();
    for prompt in &prompts {
        if is_inside_call(prompt) || !seen.insert((&prompt.trace, &prompt.text)) {
            emitter.pass_over("spans whose prompt is repeated, or not a person's");
            continue;
        }
        let session = prompt.trace.as_ref().and_then(|trace| sessions.get(trace).copied()).unwrap_or(&prompt.session);
        emitter.line = prompt.line;
        emitter.emit_prompt(&Prompt {
            identity: prompt.trace.as_deref().unwrap_or_default(),
            session: &Json(session).plain(),
            agent: prompt.agent.as_deref().and_then(|agent| Json(agent).text()).as_deref(),
            time: Some(Json(&prompt.start)),
            text: &prompt.text,
        })?;
    }
    Ok(())
}

impl ToolSpan {
    /// Whether a span inside `outer` is the same call. A framework may put a prefix before the name of an MCP tool.
    fn is_part_of(&self, outer: &Self) -> bool {
        if let Some((own, outers)) = self.call_id.as_ref().zip(outer.call_id.as_ref())
            && own == outers
        {
            return true;
        }
        let [own_tool, outer_tool] =
            [self, outer].map(|span| span.tool.as_deref().map(|tool| Json(tool).plain()).unwrap_or_default());
        let [own_args, outer_args] = [self, outer].map(|span| {
            let mut sorted = String::new();
            Json(&result_value(Json(span.args.as_deref()?))).write_by_value(&mut sorted);
            Some(sorted)
        });
        outer_tool.ends_with(&*own_tool) && own_args.zip(outer_args).is_none_or(|(own, outers)| own == outers)
    }

    fn emit(self, emitter: &mut Emitter) -> Result<()> {
        let id = match &self.call_id {
            Some(call_id) => emitter.unique_id(&Json(call_id).plain(), &self.full_id),
            None => self.full_id,
        };
        let mut call = Call { source_name: self.result.is_some().then(|| id.clone()), ..self.call };
        call.set_raw("action", self.tool);
        call.set_raw("session", self.session);
        call.set_text("id", &id);
        call.set_args(self.args.as_deref().map(Json));
        emitter.line = self.line;
        emitter.emit(call)?;
        let Some(result) = &self.result else { return Ok(()) };
        emitter.emit_result(&id, self.has_failed, Json(result), self.end.as_deref().map(Json))
    }
}
