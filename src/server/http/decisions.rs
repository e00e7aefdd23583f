//! The route that decides proposals, one at a time or in a batch.

use super::{
    blocking::run_blocking,
    problem::Problem,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::{
    Error,
    event::Event,
    json::{Json, Shape},
    message::{Answer, Decision, Status},
    proposal::{self, ParseOptions, Proposal},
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

pub(super) async fn decide(request: Request) -> Reply {
    let text = match request.stored_body() {
        Ok(body) => {
            if let Some(batch) = batch_in(Json(&body)) {
                return decide_batch(&request, batch).await;
            }
            request.with_token_identity(Json(&body))?.into_bytes()
        }
        // A body that is not JSON goes to the gate as it is, so that its refusal is recorded.
        Err(_) => request.body.to_vec(),
    };
    let result = decide_one(&request, text).await?;
    let answer = result?;
    reply::json(&AnswerBody::of(&answer))
}

/// The list of proposals, if the body is a list or `{"proposals": [...]}`.
fn batch_in(body: Json<'_>) -> Option<Json<'_>> {
    if body.shape() == Shape::List {
        return Some(body);
    }
    let proposals = body.get("proposals")?;
    let is_only_member = body.entries().count() == 1;
    (is_only_member && proposals.shape() == Shape::List).then_some(proposals)
}

async fn decide_batch(request: &Request, batch: Json<'_>) -> Reply {
    if !(1..=BATCH_MAX).contains(&batch.items().count()) {
        return Err(Problem::invalid(format!("a batch holds 1 to {BATCH_MAX} proposals")));
    }
    let mut texts = Vec::new();
    for proposal in batch.items() {
        texts.push(request.with_token_identity(proposal)?.into_bytes());
    }
    let results = decide_all(request, texts).await?;
    let decisions = results.iter().map(BatchItem::of).collect();
    reply::json(&BatchBody { decisions })
}

/// The outer error is a failure of the whole request, and the inner one is about the proposal.
pub(super) async fn decide_one(request: &Request, text: Vec<u8>) -> Result<ProposalResult, Problem> {
    let mut results = decide_all(request, vec![text]).await?;
    Ok(results.remove(0))
}

/// Decides in order. A proposal that is invalid is recorded as refused, and does not stop the others.
async fn decide_all(request: &Request, texts: Vec<Vec<u8>>) -> Result<Vec<ProposalResult>, Problem> {
    let options = request.parse_options()?;
    let gate = Gate::new(&request.app.stores);
    let mut proposals = Vec::new();
    let mut drafts = Vec::new();
    for text in texts {
        match Proposal::parse(&text, &options) {
            Ok(proposal) => {
                // `Gate::completed` reads only the tenant of a draft.
                let Proposal(draft) = &proposal;
                drafts.push(Ok(Event { tenant: draft.tenant.clone(), ..Event::default() }));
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

/// Records the refusal of a text that is no valid proposal, and gives the problem to answer with.
async fn refuse(gate: Gate, text: Vec<u8>, options: ParseOptions, error: Error) -> Problem {
    let is_too_large = text.len() > proposal::BYTES_MAX;
    // `Gate::admit` fails as the parser did, and records the refusal on the way.
    let _ = run_blocking(move || Ok(gate.admit(&text, &options)?)).await;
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
struct BatchBody<'a> {
    decisions: Vec<BatchItem<'a>>,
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
