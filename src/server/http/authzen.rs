//! The AuthZEN evaluation route. In that protocol a denial is a 200, and anything malformed is a 400.

use super::{
    decisions::decide_one,
    problem::Problem,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::{
    json::{self, Json, Shape},
    message::Decision,
    proposal,
};
use axum::http::StatusCode;
use serde::Serialize;

const REQUIRED_TEXTS: [&str; 5] = ["subject.type", "subject.id", "action.name", "resource.type", "resource.id"];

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
    let proposal = proposal_json(evaluation);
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

/// The proposal that an evaluation stands for. Rules read its two entities as `context.subject` and `context.resource`.
fn proposal_json(evaluation: Json) -> String {
    let given_context = evaluation.at("context").unwrap_or(Json::NULL);
    let entities = ["subject", "resource"];
    let kept = given_context.entries().filter(|(key, _)| !entities.contains(&&**key));
    let added = entities.into_iter().filter_map(|name| Some((name.into(), evaluation.at(name)?)));
    let mut context = String::new();
    json::write_object(&mut context, kept.chain(added), |value, out| out.push_str(value.0));

    let paths =
        [("agent", "subject.id"), ("action", "action.name"), ("target", "resource.id"), ("args", "action.properties")];
    let mapped = paths.into_iter().filter_map(|(name, path)| Some((name, evaluation.at(path)?)));
    let passed = ["tenant", "session", "environment", "project"]
        .into_iter()
        .filter_map(|name| Some((name, given_context.at(name).filter(|value| value.shape() == Shape::Text)?)));
    let fields = mapped.chain(passed).chain([("context", Json(&context)), (proposal::TOOL_CALL, Json("true"))]);
    let mut text = String::new();
    json::write_object(&mut text, fields, |value, out| out.push_str(value.0));
    text
}
