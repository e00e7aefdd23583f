//! An admitted request, and how handlers read its query and body within what its token allows.

use super::{app::App, limiter::Permit, problem::Problem};
use crate::domain::{
    Tenant,
    event::{Column, Event, Row},
    json::{self, Json, Shape},
    proposal::ParseOptions,
    text, trace,
};
use crate::jobs::{
    ops::tokens::{Scope, Token},
    query::{audit, selection::Selection},
};
use crate::server::{
    queries::{self, Arguments},
    raw_json::{Members, to_json},
};
use crate::storage::trail::Trail;
use axum::{
    body::Bytes,
    http::{StatusCode, request::Parts},
};
use serde::{Serialize, de::DeserializeOwned};
use std::sync::Arc;

/// A batch wraps its proposals in an object and a list, so a body may nest two levels deeper than a proposal.
const BODY_DEPTH_MAX: usize = json::DEPTH_MAX + 2;
/// How much of the parser's message about an invalid body is passed on.
const PARSER_MESSAGE_LENGTH_MAX: usize = 300;
const BYTE_ORDER_MARK: char = '\u{feff}';

pub(super) struct Request {
    pub app: Arc<App>,
    pub token: Token,
    /// The `{id}` of the path.
    pub id: String,
    pub query: Arguments,
    pub head: Parts,
    pub body: Bytes,
    pub _permit: Permit,
}

/// Why a handler looks for an event. It matters only for a token that belongs to an agent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The token sees other agents' events only if it may read or approve.
    View,
    /// The caller acts as the event's agent, so the token never finds another agent's event.
    ActAsAgent,
}

/// An event, and the trail in which it was found.
pub(super) struct FoundEvent {
    pub trail: Trail,
    pub event: Event,
}

/// A proposal with the agent and the tenant that a token is tied to.
#[derive(Serialize)]
struct IdentifiedProposal<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[serde(flatten)]
    others: Members<'a>,
}

impl Request {
    /// The only tenant that the token may see and write to, if it is confined to one.
    pub fn own_tenant(&self) -> Option<&Tenant> {
        self.token.tenant.as_ref()
    }

    /// The query, which may hold the filters and `others`. Any other name is refused, since ignoring a misspelt filter
    /// would widen the answer.
    pub fn arguments(&self, others: &[&str]) -> Result<&Arguments, Problem> {
        let known = [queries::FILTERS.as_slice(), others].concat();
        self.check_parameters(&known)?;
        Ok(&self.query)
    }

    /// The events that the query's filters select. The query may also hold `others`.
    pub fn selection(&self, others: &[&str]) -> Result<Selection, Problem> {
        let arguments = self.arguments(others)?;
        Ok(queries::selection(arguments, self.own_tenant())?)
    }

    /// Refuses any query parameter but these. Ignoring a misspelt `dry_run` would turn a trial into a change.
    pub fn check_parameters(&self, known: &[&str]) -> Result<(), Problem> {
        let Some(unknown) = self.query.keys().find(|name| !known.contains(&name.as_str())) else { return Ok(()) };
        if known.is_empty() {
            return Err(Problem::invalid(format!("unknown parameter {}; this route takes none", text::quote(unknown))));
        }
        Err(Problem::invalid(text::unknown("parameter", unknown, known)))
    }

    /// A value that the query or the body may give. If both give it, they must agree.
    pub fn parameter<'a>(&'a self, name: &str, in_body: Option<&'a str>) -> Result<Option<&'a str>, Problem> {
        let Some(in_query) = self.query.get(name) else { return Ok(in_body) };
        if in_body.is_some_and(|in_body| in_body != in_query) {
            return Err(Problem::invalid(format!("`{name}` differs in the query and the body; give it once")));
        }
        Ok(Some(in_query))
    }

    /// How to read this request's proposals. The token's tenant replaces any that they or the query name.
    pub fn parse_options(&self) -> Result<ParseOptions, Problem> {
        let tenant = match self.own_tenant() {
            Some(own) => Some(own.clone()),
            None => self.tenant(None)?,
        };
        Ok(ParseOptions { tenant, zone: None })
    }

    /// The tenant that a write is for: the token's, or else the one that the body or the query names.
    pub fn tenant(&self, in_body: Option<&str>) -> Result<Option<Tenant>, Problem> {
        let name = self.parameter("tenant", in_body)?;
        let named = name.map(Tenant::parse_unreserved).transpose()?;
        let Some(own) = self.own_tenant() else { return Ok(named) };
        if named.is_some_and(|named| named != *own) {
            return Err(Problem::forbidden(format!("this token is for the tenant `{own}` alone")));
        }
        Ok(Some(own.clone()))
    }

    /// The body as JSON in stored form.
    pub fn stored_body(&self) -> Result<String, Problem> {
        let text = str::from_utf8(&self.body).map_err(|_| Problem::invalid("the body is not UTF-8"))?;
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        Ok(json::compact_to_depth(text, BODY_DEPTH_MAX)?)
    }

    /// Parses a body that is one JSON object. An empty body stands for `{}`.
    pub fn parse_body<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let stored = if self.body.is_empty() { "{}".to_owned() } else { self.stored_body()? };
        if Json(&stored).shape() != Shape::Object {
            return Err(Problem::invalid("the body must be a JSON object"));
        }
        serde_json::from_str(&stored).map_err(|error| {
            let message = text::clip(&error.to_string(), PARSER_MESSAGE_LENGTH_MAX);
            Problem::invalid(format!("the body is invalid: {message}"))
        })
    }

    /// Finds an event by its id, request id or hash, among those that the token may use for this purpose.
    pub fn find_event(&self, name: &str, purpose: Purpose) -> Result<FoundEvent, Problem> {
        let selection = self.selection(&["wait"])?;
        let trail = queries::trail_for_event(&self.app.stores, &selection, name)?;
        let event = audit::find_one_for_request(&trail, selection.tenant.as_ref(), name)?;
        if !self.may_use(&event, purpose) {
            return Err(Problem::new(StatusCode::NOT_FOUND, format!("this agent has no event {}", text::quote(name))));
        }
        Ok(FoundEvent { trail, event })
    }

    fn may_use(&self, event: &Event, purpose: Purpose) -> bool {
        let Some(agent) = self.token.agent.as_deref() else { return true };
        if event.text(Column::Agent) == Some(agent) {
            return true;
        }
        purpose == Purpose::View && self.token.allows(&[Scope::Read, Scope::Approve])
    }

    /// Notes the request's trace context in a draft, if it has one.
    pub fn note_trace(&self, draft: &mut Event) {
        if let Some(traceparent) = self.head.headers.get(trace::HEADER) {
            trace::note(draft, traceparent.as_bytes());
        }
    }

    /// A proposal's JSON with the token's agent and tenant in place of its own.
    pub fn with_token_identity(&self, proposal: Json) -> Result<String, Problem> {
        let agent = self.token.agent.as_deref();
        let tenant = self.own_tenant().map(Tenant::as_str);
        let has_identity = agent.is_some() || tenant.is_some();
        if !has_identity || proposal.shape() != Shape::Object {
            return Ok(proposal.0.to_owned());
        }
        // A release has no agent of its own. The proposal that it presents has one.
        let is_release = proposal.text_at("kind").as_deref() == Some("release");
        let presented = if is_release { proposal.get("proposal") } else { None };
        let presented = presented.map(|presented| self.with_token_identity(presented)).transpose()?;
        let agent = if is_release { None } else { agent };
        let mut others = Members::of(proposal);
        if let Some(presented) = &presented {
            others.remove("proposal");
            others.push("proposal", Json(presented));
        }
        if agent.is_some() {
            others.remove("agent");
        }
        if tenant.is_some() {
            others.remove("tenant");
        }
        Ok(to_json(&IdentifiedProposal { agent, tenant, others })?)
    }
}
