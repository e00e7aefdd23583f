//! The AuthZEN evaluation route. In that protocol a denial is a 200, and anything malformed is a 400.

use super::{
    decisions::decide_one,
    problem::Problem,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::{
    Result,
    json::{Json, Shape},
    message::Decision,
};
use crate::server::raw_json::{Members, Raw, to_json};
use axum::http::StatusCode;
use serde::Serialize;

const REQUIRED_TEXTS: [&str; 5] = ["subject.type", "subject.id", "action.name", "resource.type", "resource.id"];

/// The fields of a proposal that an evaluation can give in its context.
const CONTEXT_FIELDS: [&str; 4] = ["tenant", "session", "environment", "project"];

#[derive(Serialize)]
struct EvaluationResponse {
    decision: bool,
    context: Option<Decision>,
}

pub(super) async fn evaluate(request: Request) -> Reply {
    let body = request.stored_body().map_err(as_bad_request)?;
    let evaluation = Json(&body);
    if let Some(missing) = REQUIRED_TEXTS.iter().find(|path| evaluation.text_at(path).is_none()) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, format!("`{missing}` must be there, as text")));
    }
    let proposal = proposal_json(evaluation)?;
    let proposal = request.with_token_identity(Json(&proposal))?;
    let result = decide_one(&request, proposal.into_bytes()).await?;
    let answer = result.map_err(as_bad_request)?;
    let goes_ahead = answer.decision.as_ref().is_some_and(Decision::goes_ahead);
    reply::json(&EvaluationResponse { decision: goes_ahead, context: answer.decision })
}

fn as_bad_request(problem: Problem) -> Problem {
    if problem.status == StatusCode::UNPROCESSABLE_ENTITY {
        return Problem::new(StatusCode::BAD_REQUEST, problem.detail);
    }
    problem
}

/// The proposal that an evaluation stands for.
#[derive(Serialize)]
struct MappedProposal<'a> {
    agent: Option<Raw<'a>>,
    action: Option<Raw<'a>>,
    target: Option<Raw<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Raw<'a>>,
    /// Those of `CONTEXT_FIELDS` that the evaluation's context gives as text.
    #[serde(flatten)]
    from_context: Members<'a>,
    context: MappedContext<'a>,
    /// Always true, so that no action's name can make an evaluation an escalation, to which no rule applies.
    tool_call: bool,
}

/// The evaluation's context, with its two entities added so that rules can read them.
#[derive(Serialize)]
struct MappedContext<'a> {
    #[serde(flatten)]
    given: Members<'a>,
    subject: Option<Raw<'a>>,
    resource: Option<Raw<'a>>,
}

/// The caller has checked that the evaluation has all of `REQUIRED_TEXTS`.
fn proposal_json(evaluation: Json) -> Result<String> {
    let raw_at = |path| evaluation.at(path).map(Raw);
    let given_context = evaluation.at("context").unwrap_or(Json::NULL);

    let mut given = Members::of(given_context);
    given.remove("subject");
    given.remove("resource");
    let context = MappedContext { given, subject: raw_at("subject"), resource: raw_at("resource") };

    let mut from_context = Members::default();
    for name in CONTEXT_FIELDS {
        if let Some(value) = given_context.at(name)
            && value.shape() == Shape::Text
        {
            from_context.push(name, value);
        }
    }

    to_json(&MappedProposal {
        agent: raw_at("subject.id"),
        action: raw_at("action.name"),
        target: raw_at("resource.id"),
        args: raw_at("action.properties"),
        from_context,
        context,
        tool_call: true,
    })
}
