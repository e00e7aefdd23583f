//! The routes that take proposals and other messages, one at a time or in a batch.

use super::{
    blocking::run_blocking,
    problem::Problem,
    receipts,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::{
    Error,
    event::Event,
    json::{Json, Shape},
    message::{Answer, Decision, Status},
    proposal::{self, ParseOptions, Proposal, message::MessageKind},
};
use crate::encoding::event_json;
use crate::jobs::decide::gate::Gate;
use crate::server::raw_json::Members;
use axum::http::StatusCode;
use serde::{Serialize, Serializer};
use serde_json::Value;

const BATCH_MAX: usize = 1000;

/// One proposal's answer, or the reason why it has none.
type ProposalResult = Result<Answer, Problem>;

/// What a route takes.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Proposals,
    AnyMessage,
}

pub(super) async fn decide(request: Request) -> Reply {
    take(request, Takes::Proposals).await
}

pub(super) async fn take_messages(request: Request) -> Reply {
    take(request, Takes::AnyMessage).await
}

async fn take(request: Request, takes: Takes) -> Reply {
    let text = match request.stored_body() {
        Ok(body) => {
            if let Some(batch) = batch_in(Json(&body), takes) {
                return decide_batch(&request, batch, takes).await;
            }
            request.with_token_identity(Json(&body))?.into_bytes()
        }
        // A body that is not JSON goes to the gate as it is, so that its refusal is recorded.
        Err(_) => request.body.to_vec(),
    };
    let result = decide_all(&request, vec![text], takes).await?.remove(0);
    let answer = result?;
    reply::json(&AnswerBody::of(&answer))
}

/// The list of proposals, if the body is a list or `{"proposals": [...]}`. Messages come under `messages`.
fn batch_in(body: Json<'_>, takes: Takes) -> Option<Json<'_>> {
    if body.shape() == Shape::List {
        return Some(body);
    }
    let proposals = body.get(if takes == Takes::Proposals { "proposals" } else { "messages" })?;
    let is_only_member = body.entries().count() == 1;
    (is_only_member && proposals.shape() == Shape::List).then_some(proposals)
}

async fn decide_batch(request: &Request, batch: Json<'_>, takes: Takes) -> Reply {
    if !(1..=BATCH_MAX).contains(&batch.items().count()) {
        let items = if takes == Takes::Proposals { "proposals" } else { "messages" };
        return Err(Problem::invalid(format!("a batch holds 1 to {BATCH_MAX} {items}")));
    }
    let mut texts = Vec::new();
    for proposal in batch.items() {
        texts.push(request.with_token_identity(proposal)?.into_bytes());
    }
    let results = decide_all(request, texts, takes).await?;
    let items = results.iter().map(BatchItem::of).collect();
    reply::json(&if takes == Takes::Proposals { BatchBody::Decisions(items) } else { BatchBody::Answers(items) })
}

/// The outer error is a failure of the whole request, and the inner one is about the proposal.
pub(super) async fn decide_one(request: &Request, text: Vec<u8>) -> Result<ProposalResult, Problem> {
    let mut results = decide_all(request, vec![text], Takes::Proposals).await?;
    Ok(results.remove(0))
}

/// Decides in order. A proposal that is invalid is recorded as refused, and does not stop the others.
async fn decide_all(request: &Request, texts: Vec<Vec<u8>>, takes: Takes) -> Result<Vec<ProposalResult>, Problem> {
    let options = request.parse_options()?;
    let gate = Gate::new(&request.app.stores);
    let mut proposals = Vec::new();
    let mut drafts = Vec::new();
    for text in texts {
        let parsed = match takes {
            Takes::Proposals => Proposal::parse(&text, &options),
            Takes::AnyMessage => Proposal::parse_message(&text, &options),
        };
        match parsed {
            Ok(mut proposal) => {
                let Proposal(draft) = &mut proposal;
                if let Err(problem) = check_own_session(request, draft).await {
                    drafts.push(Err(problem));
                    continue;
                }
                request.note_trace(draft);
                // `Gate::completed` reads only the tenant and the kind of a draft.
                drafts.push(Ok(Event { tenant: draft.tenant.clone(), kind: draft.kind.clone(), ..Event::default() }));
                proposals.push(proposal);
            }
            Err(error) => {
                let problem = refuse(gate.clone(), text, options.clone(), error).await;
                drafts.push(Err(problem));
            }
        }
    }
    let answers = if proposals.is_empty() { Vec::new() } else { request.app.batcher.decide(proposals).await? };
    // The event of a retry must be read from the trail, which blocks.
    let has_retry = answers.iter().any(|answer| answer.status == Status::Duplicate);
    if has_retry {
        return run_blocking(move || Ok(complete_all(&gate, drafts, answers))).await;
    }
    Ok(complete_all(&gate, drafts, answers))
}

/// An agent's token may not add a prompt to another agent's session, or end it.
async fn check_own_session(request: &Request, draft: &Event) -> Result<(), Problem> {
    if !matches!(MessageKind::of(draft), Some(MessageKind::Prompt | MessageKind::Session)) {
        return Ok(());
    }
    let Some(agent) = request.token.agent.clone() else { return Ok(()) };
    let stores = request.app.stores.clone();
    let tenant = draft.tenant.clone();
    let session = draft.session.clone().unwrap_or_default();
    run_blocking(move || receipts::check_session_is_open_to(&stores, &tenant, &session, &agent)).await
}

/// Records the refusal of a text that is no valid proposal, and gives the problem to answer with.
async fn refuse(gate: Gate, text: Vec<u8>, options: ParseOptions, error: Error) -> Problem {
    let is_too_large = text.len() > proposal::BYTES_MAX;
    let cause = error.clone();
    let _ = run_blocking(move || {
        gate.record_refusal(&text, options.tenant.as_ref(), &cause);
        Ok(())
    })
    .await;
    if is_too_large { Problem::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string()) } else { error.into() }
}

/// Pairs each valid proposal with the next answer, and adds the event to an answer that lacks it.
fn complete_all(gate: &Gate, drafts: Vec<Result<Event, Problem>>, answers: Vec<Answer>) -> Vec<ProposalResult> {
    let mut answers = answers.into_iter();
    let mut results = Vec::with_capacity(drafts.len());
    for draft in drafts {
        let result = match draft {
            Ok(draft) => {
                let answer = answers.next().unwrap_or_else(|| Answer::declined(Status::Retry, "no answer came"));
                gate.completed(&draft, answer).map_err(Problem::from)
            }
            Err(problem) => Err(problem),
        };
        results.push(result);
    }
    results
}

/// What the agent needs to know, followed by the members of the event as `decide --json` prints it.
#[derive(Serialize)]
struct AnswerBody<'a> {
    status: Status,
    goes_ahead: bool,
    released: Option<&'a str>,
    #[serde(flatten)]
    event: Option<EventMembers<'a>>,
}

impl<'a> AnswerBody<'a> {
    fn of(answer: &'a Answer) -> Self {
        let decision = answer.decision.as_ref();
        Self {
            status: answer.status,
            goes_ahead: decision.is_some_and(Decision::goes_ahead),
            released: decision.and_then(|decision| decision.released.as_deref()),
            event: answer.event.as_ref().map(EventMembers),
        }
    }
}

/// Writes the members of an event's exported line.
struct EventMembers<'a>(&'a Event);

impl Serialize for EventMembers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(event) = self;
        let line = event_json::line(*event);
        Members::of(Json(&line)).serialize(serializer)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum BatchBody<'a> {
    Decisions(Vec<BatchItem<'a>>),
    Answers(Vec<BatchItem<'a>>),
}

#[derive(Serialize)]
#[serde(untagged)]
enum BatchItem<'a> {
    Answer(AnswerBody<'a>),
    Problem { goes_ahead: bool, error: Value },
}

impl<'a> BatchItem<'a> {
    fn of(result: &'a ProposalResult) -> Self {
        match result {
            Ok(answer) => Self::Answer(AnswerBody::of(answer)),
            Err(problem) => Self::Problem { goes_ahead: false, error: problem.document() },
        }
    }
}
