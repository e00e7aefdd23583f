//! What agents send: proposals, receipts and outcomes.

use super::{
    Problem, Reply, Request, blocking,
    problem::{json, raw},
};
use crate::domain::{
    event::Event,
    json::{self as stored, Json, Shape},
    message::{Answer, Status},
    proposal::{self, Proposal},
};
use crate::encoding::event_json;
use crate::jobs::{
    decide::{gate::Gate, receipts::Body},
    query::audit,
};
use axum::{http::StatusCode, response::IntoResponse};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

const BATCH_MAX: usize = 1000;

/// Decides in order. A proposal that is invalid is recorded as refused, and does not stop the others.
async fn decide_all(request: &Request, texts: Vec<Vec<u8>>) -> Result<Vec<Result<Answer, Problem>>, Problem> {
    let (stores, parse_options) = (&request.app.stores, request.parse_options()?);
    let (mut proposals, mut results) = (Vec::new(), Vec::new());
    for text in texts {
        results.push(match Proposal::parse(&text, &parse_options) {
            Ok(proposal) => {
                let draft = Event { tenant: proposal.0.tenant.clone(), ..Event::default() };
                proposals.push(proposal);
                Ok(draft)
            }
            Err(error) => {
                let (stores, parse_options, is_large) =
                    (stores.clone(), parse_options.clone(), text.len() > proposal::BYTES_MAX);
                drop(blocking(move || Ok(Gate::new(&stores).admit(&text, &parse_options)?)).await);
                Err(if is_large {
                    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, error.to_string())
                } else {
                    error.into()
                })
            }
        });
    }
    let answers = if proposals.is_empty() { Vec::new() } else { request.app.batcher.decide(proposals).await? };
    let (stores, reads_trail) = (stores.clone(), answers.iter().any(|answer| answer.status == Status::Duplicate));
    let complete = move || {
        let mut answers = answers.into_iter();
        let each = |result: Result<Event, Problem>| {
            Ok(Gate::new(&stores).completed(
                &result?,
                answers.next().unwrap_or_else(|| Answer::declined(Status::Retry, "no answer came")),
            )?)
        };
        Ok(results.into_iter().map(each).collect())
    };
    if reads_trail { blocking(complete).await } else { complete() }
}

/// The event as `decide --json` prints it, and what the agent needs to know beside it.
fn answered(answer: &Answer) -> String {
    let (event, decision) = (answer.event.as_ref().map(event_json::line).unwrap_or_default(), answer.decision.as_ref());
    let verdict = json!({"status": answer.status, "goes_ahead": decision.is_some_and(|decision| decision.goes_ahead()), "released": decision.and_then(|decision| decision.released.as_ref())});
    format!("{},{}", verdict.to_string().trim_end_matches('}'), event.trim_start_matches('{'))
}

pub(super) async fn decide(request: Request) -> Reply {
    let body = request.stored().ok();
    let body = body.as_deref().map(Json);
    let is_wrapped = |body: &Json| body.entries().count() == 1;
    let Some(batch) = body
        .and_then(|body| body.get("proposals").filter(|_| is_wrapped(&body)).or(Some(body)))
        .filter(|batch| batch.shape() == Shape::List)
    else {
        let text = body.map_or_else(|| request.body.to_vec(), |body| request.signed(body).into_bytes());
        return Ok(raw(answered(&decide_all(&request, vec![text]).await?.remove(0)?)));
    };
    if !(1..=BATCH_MAX).contains(&batch.items().count()) {
        return Err(Problem::invalid(format!("a batch holds 1 to {BATCH_MAX} proposals")));
    }
    let results = decide_all(&request, batch.items().map(|item| request.signed(item).into_bytes()).collect()).await?;
    let each = |result: &Result<Answer, Problem>| {
        result
            .as_ref()
            .map_or_else(|problem| json!({"goes_ahead": false, "error": problem.document()}).to_string(), answered)
    };
    Ok(raw(format!("{{\"decisions\":[{}]}}", results.iter().map(each).collect::<Vec<_>>().join(","))))
}

/// AuthZEN: a denial is 200, and anything malformed is 400.
pub(super) async fn authzen(request: Request) -> Reply {
    let malformed = |problem: Problem| {
        if problem.status == StatusCode::UNPROCESSABLE_ENTITY {
            Problem::new(StatusCode::BAD_REQUEST, problem.detail)
        } else {
            problem
        }
    };
    let body = request.stored().map_err(malformed)?;
    let body = Json(&body);
    let required = ["subject.type", "subject.id", "action.name", "resource.type", "resource.id"];
    if let Some(missing) = required.iter().find(|path| body.text_at(path).is_none()) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, format!("`{missing}` must be there, as text")));
    }
    // Rules read the two entities as context.subject and context.resource.
    let (own, mut context, mut text) = (["subject", "resource"], String::new(), String::new());
    let given = body.at("context").into_iter().flat_map(Json::entries).filter(|(key, _)| !own.contains(&&**key));
    stored::write_object(
        &mut context,
        given.chain(own.into_iter().filter_map(|name| Some((name.into(), body.at(name)?)))),
        |value, out| out.push_str(value.0),
    );
    let fields =
        [("agent", "subject.id"), ("action", "action.name"), ("target", "resource.id"), ("args", "action.properties")];
    let passed = ["tenant", "session", "environment", "project"]
        .into_iter()
        .filter_map(|name| Some((name, body.at("context")?.at(name).filter(|value| value.shape() == Shape::Text)?)));
    let fields = fields
        .into_iter()
        .filter_map(|(name, path)| Some((name, body.at(path)?)))
        .chain(passed)
        .chain([("context", Json(&context)), (proposal::TOOL_CALL, Json("true"))]);
    stored::write_object(&mut text, fields, |value, out| out.push_str(value.0));
    let answer =
        decide_all(&request, vec![request.signed(Json(&text)).into_bytes()]).await?.remove(0).map_err(malformed)?;
    json(
        &json!({"decision": answer.decision.as_ref().is_some_and(|decision| decision.goes_ahead()), "context": answer.decision}),
    )
}

fn created(event: &Event) -> Reply {
    Ok((StatusCode::CREATED, raw(event_json::line(event))).into_response())
}

fn body(result: Option<Box<RawValue>>) -> Body {
    result.map_or(Body::None, |result| Body::Text(result.get().to_owned()))
}

pub(super) fn receipt(request: &Request) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Receipt {
        decision: String,
        status: Option<String>,
        result: Option<Box<RawValue>>,
        digest: Option<crate::domain::digest::Digest>,
    }
    let receipt: Receipt = request.body()?;
    if receipt.result.is_some() && receipt.digest.is_some() {
        return Err(Problem::invalid("give `result` or `digest`, not both"));
    }
    let (trail, event) = request.find(&receipt.decision, true)?;
    let kept = receipt.digest.map_or(body(receipt.result), Body::Digest);
    created(&Gate::new(&request.app.stores).receipt(
        &audit::decision_of(&trail, event)?,
        receipt.status.as_deref().unwrap_or("ok"),
        kept,
    )?)
}

pub(super) fn session_outcome(request: &Request) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Ending {
        outcome: String,
        #[serde(default)]
        escalated: bool,
        tenant: Option<String>,
        result: Option<Box<RawValue>>,
    }
    let ending: Ending = request.body()?;
    let (tenant, agent) =
        (request.tenant(ending.tenant.as_deref())?.unwrap_or_default(), request.token.agent.as_deref());
    if let Some(agent) = agent
        && audit::is_session_of_others(&request.app.stores.trail_of(Some(&tenant))?, &tenant, &request.id, agent)?
    {
        return Err(crate::domain::Error::not_found("this token's agent has no part in such a session").into());
    }
    created(&Gate::new(&request.app.stores).end_session(
        &tenant,
        &request.id,
        agent,
        &ending.outcome,
        ending.escalated,
        body(ending.result),
    )?)
}

pub(super) fn external(request: &Request) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct External {
        kind: String,
        outcome: Option<String>,
        about: Box<RawValue>,
    }
    let external: External = request.body()?;
    let about = Proposal::parse(request.signed(Json(external.about.get())).as_bytes(), &request.parse_options()?)?;
    created(&Gate::new(&request.app.stores).record_external(&external.kind, about, external.outcome.as_deref())?)
}
