//! The AuthZEN routes. In that protocol a denial is a 200, anything malformed is a 400, and an error's body is a string.

use super::{
    decisions::decide_one,
    problem::Problem,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::{
    Result,
    json::{self, Json, Shape},
    message::{Answer, Decision},
};
use crate::server::raw_json::{Members, Raw, to_json};
use axum::{
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{ACCEPT, CONTENT_TYPE},
        uri::Authority,
    },
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::{Value, json};

const REQUIRED_TEXTS: [&str; 5] = ["subject.type", "subject.id", "action.name", "resource.type", "resource.id"];

/// The fields of a proposal that an evaluation can give in its context.
const CONTEXT_FIELDS: [&str; 4] = ["tenant", "session", "environment", "project"];

/// What the routes' paths start with.
const PATH_PREFIX: &str = "/access/v1/";
/// What a batch gives as defaults for its evaluations.
const DEFAULTED: [&str; 4] = ["subject", "action", "resource", "context"];
const BATCH_MAX: usize = 1000;
/// The most that a batch's evaluations may add up to, each with its defaults.
const BATCH_BYTES_MAX: usize = 32 << 20;

#[derive(Serialize)]
struct EvaluationResponse {
    decision: bool,
    context: Option<ResponseContext>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ResponseContext {
    Decided(Decision),
    Failed { error: Value },
}

impl EvaluationResponse {
    fn of(result: Result<Answer, Problem>) -> Self {
        match result.map_err(as_bad_request) {
            Ok(Answer { decision, .. }) => Self {
                decision: decision.as_ref().is_some_and(Decision::goes_ahead),
                context: decision.map(ResponseContext::Decided),
            },
            Err(problem) => {
                let error = json!({"status": problem.status.as_u16(), "message": problem.detail});
                Self { decision: false, context: Some(ResponseContext::Failed { error }) }
            }
        }
    }
}

pub(super) async fn evaluate(request: Request) -> Reply {
    let body = request.stored_body().map_err(as_bad_request)?;
    let answer = decide(&request, Json(&body)).await.map_err(as_bad_request)?;
    reply::json(&EvaluationResponse::of(Ok(answer)))
}

/// Evaluations are decided in order. Those after the one that ends the batch are neither decided nor recorded.
pub(super) async fn evaluate_batch(request: Request) -> Reply {
    let body = request.stored_body()?;
    let batch = Json(&body);
    let ending_decision = match batch.at("options.evaluations_semantic").map(Json::plain).as_deref() {
        None | Some("execute_all") => None,
        Some("deny_on_first_deny") => Some(false),
        Some("permit_on_first_permit") => Some(true),
        Some(_) => {
            return Err(Problem::invalid(
                "`evaluations_semantic` is execute_all, deny_on_first_deny or permit_on_first_permit",
            ));
        }
    };
    let evaluations = with_defaults(batch)?;
    if evaluations.is_empty() {
        return evaluate(request).await;
    }
    let mut responses = Vec::new();
    for evaluation in evaluations {
        let response = EvaluationResponse::of(decide(&request, Json(&evaluation)).await);
        let ends_batch = Some(response.decision) == ending_decision;
        responses.push(response);
        if ends_batch {
            break;
        }
    }
    reply::json(&json!({"evaluations": responses}))
}

/// Each evaluation of a batch, as a whole request.
fn with_defaults(batch: Json) -> Result<Vec<String>, Problem> {
    let list = batch.at("evaluations").unwrap_or(Json("[]"));
    if list.shape() != Shape::List || list.items().any(|item| item.shape() != Shape::Object) {
        return Err(Problem::invalid("`evaluations` must be a list of objects"));
    }
    let defaults = DEFAULTED.map(|name| (name, batch.at(name)));
    let mut evaluations = Vec::new();
    let mut bytes = 0;
    for item in list.items() {
        let members = defaults.iter().filter_map(|&(name, default)| Some((name, item.at(name).or(default)?)));
        let mut evaluation = String::new();
        json::write_object(&mut evaluation, members, |Json(value), out| out.push_str(value));
        bytes += evaluation.len();
        if evaluations.len() == BATCH_MAX || bytes > BATCH_BYTES_MAX {
            return Err(Problem::invalid("a batch holds at most 1,000 evaluations, and 32 MiB with their defaults"));
        }
        evaluations.push(evaluation);
    }
    Ok(evaluations)
}

async fn decide(request: &Request, evaluation: Json<'_>) -> Result<Answer, Problem> {
    if let Some(missing) = REQUIRED_TEXTS.iter().find(|path| evaluation.text_at(path).is_none()) {
        return Err(Problem::invalid(format!("`{missing}` must be there, as text")));
    }
    let proposal = request.with_token_identity(Json(&proposal_json(evaluation)?))?;
    decide_one(request, proposal.into_bytes()).await?
}

/// The discovery document. A proxy in front says in `X-Forwarded-Proto` how its clients reach it.
pub(super) fn configuration(headers: &HeaderMap, has_tls: bool) -> Reply {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let host: Authority = header("host")
        .and_then(|host| host.parse().ok())
        .ok_or_else(|| Problem::invalid("send a valid Host header"))?;
    let scheme = if has_tls || header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    reply::json(&json!({
        "policy_decision_point": format!("{scheme}://{host}"),
        "access_evaluation_endpoint": format!("{scheme}://{host}{PATH_PREFIX}evaluation"),
        "access_evaluations_endpoint": format!("{scheme}://{host}{PATH_PREFIX}evaluations"),
    }))
}

/// The single route of release 0.1 gave problem documents, and still does unless the client asks for plain JSON.
pub(super) fn wants_string_errors(path: &str, headers: &HeaderMap) -> bool {
    let accepted = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    match path.strip_prefix(PATH_PREFIX) {
        Some("evaluation") => accepted.contains("application/json") && !accepted.contains("problem+json"),
        other => other.is_some(),
    }
}

pub(super) fn error_response(problem: Problem) -> Response {
    let message = json::quoted(&problem.detail);
    let (mut head, _document) = as_bad_request(problem).into_response().into_parts();
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Response::from_parts(head, message.into())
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
