//! Admits a request: who sends it, whether there is room, and its body within limits.

use super::{App, Problem};
use crate::domain::{
    Tenant,
    event::{Event, Row},
    json::{self, Json, Shape},
    proposal::ParseOptions,
    text,
};
use crate::jobs::{
    ops::tokens::{Scope, Token},
    query::{audit, selection::Selection},
};
use crate::server::queries::{self, Arguments};
use crate::storage::trail::Trail;
use axum::{
    body::{Bytes, HttpBody},
    http::{Method, StatusCode, request::Parts},
};
use std::{sync::Arc, time::Duration};

const BODY_BYTES_MAX: usize = 4 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Request {
    pub app: Arc<App>,
    pub token: Token,
    /// The `{id}` of the path.
    pub id: String,
    pub query: Arguments,
    pub head: Parts,
    pub body: Bytes,
    _permit: super::limiter::Permit,
}

impl Request {
    pub async fn read(
        app: &Arc<App>,
        scopes: &[Scope],
        limiter: &super::ConcurrencyLimiter,
        id: String,
        incoming: axum::extract::Request,
    ) -> Result<Self, Problem> {
        let (head, body) = incoming.into_parts();
        let header = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let is_foreign =
            header("origin").is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != header("host"));
        if head.method != Method::GET
            && (header("sec-fetch-site").map_or(is_foreign, |site| !["same-origin", "none"].contains(&site)))
        {
            return Err(Problem::new(StatusCode::FORBIDDEN, "a page of another site may not write here"));
        }
        let secret = header("authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token = secret.map(|(_, secret)| app.tokens.check(secret.trim())).transpose()?.flatten();
        let token = token.ok_or_else(|| {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "send a valid token as `Authorization: Bearer …`; `precedent token create` makes one",
            )
        })?;
        if !token.allows(scopes) {
            let names: Vec<_> = scopes.iter().map(|scope| scope.name()).collect();
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                format!("this needs a token with the scope {}", names.join(" or ")),
            ));
        }
        let too_large =
            || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is past the limit of 4 MiB; send less at a time");
        let expected = body.size_hint().exact().unwrap_or(BODY_BYTES_MAX as u64);
        if expected > BODY_BYTES_MAX as u64 {
            return Err(too_large());
        }
        // A tenant's tokens share its room.
        let caller = token.tenant.as_ref().map_or(&*token.id, Tenant::as_str);
        let mut permit =
            limiter.enter(caller, expected as u32).ok_or_else(|| Problem::busy("requests of this kind"))?;
        let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, BODY_BYTES_MAX)).await;
        let body = body
            .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 5 seconds"))?
            .map_err(|_| too_large())?;
        permit.spare((expected as usize).saturating_sub(body.len()));
        let mut query = Arguments::new();
        for (name, value) in url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()) {
            if query.insert(name.to_string(), value.into_owned()).is_some() {
                return Err(Problem::invalid(format!(
                    "the parameter {} is given twice; give it once",
                    text::quote(&name)
                )));
            }
        }
        Ok(Self { app: app.clone(), token, id, query, head, body, _permit: permit })
    }

    pub fn bound(&self) -> Option<&Tenant> {
        self.token.tenant.as_ref()
    }

    /// The query, once it is known to hold no name but the filters' and these. A misspelt filter would widen the answer.
    pub fn arguments(&self, others: &[&str]) -> Result<&Arguments, Problem> {
        let known = [&queries::FILTERS[..], others].concat();
        self.query
            .keys()
            .find(|name| !known.contains(&name.as_str()))
            .map_or(Ok(&self.query), |name| Err(Problem::invalid(text::unknown("parameter", name, &known))))
    }

    pub fn selection(&self, others: &[&str]) -> Result<Selection, Problem> {
        Ok(queries::selection(self.arguments(others)?, self.bound())?)
    }

    /// Refuses any query parameter but these. One that is passed over could turn a trial into a change.
    pub fn check_parameters(&self, known: &[&str]) -> Result<(), Problem> {
        match self.query.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) if known.is_empty() => {
                Err(Problem::invalid(format!("unknown parameter {}; this route takes none", text::quote(name))))
            }
            Some(name) => Err(Problem::invalid(text::unknown("parameter", name, known))),
            None => Ok(()),
        }
    }

    /// A value that the query or the body may give.
    pub fn parameter<'a>(&'a self, name: &str, in_body: Option<&'a str>) -> Result<Option<&'a str>, Problem> {
        match (self.query.get(name).map(String::as_str), in_body) {
            (Some(in_query), Some(in_body)) if in_query != in_body => {
                Err(Problem::invalid(format!("`{name}` differs in the query and the body; give it once")))
            }
            (in_query, in_body) => Ok(in_query.or(in_body)),
        }
    }

    /// How to read this request's proposals. A token's tenant takes the place of any that they or the query name.
    pub fn parse_options(&self) -> Result<ParseOptions, Problem> {
        let tenant = if self.bound().is_some() { self.bound().cloned() } else { self.tenant(None)? };
        Ok(ParseOptions { tenant, zone: None })
    }

    /// The tenant that a write is for: the token's, or else the one named in the body or the query.
    pub fn tenant(&self, in_body: Option<&str>) -> Result<Option<Tenant>, Problem> {
        let named = self.parameter("tenant", in_body)?;
        match (named.map(Tenant::parse_unreserved).transpose()?, self.bound()) {
            (Some(named), Some(bound)) if named != *bound => {
                Err(Problem::new(StatusCode::FORBIDDEN, format!("this token is for the tenant `{bound}` alone")))
            }
            (named, bound) => Ok(bound.cloned().or(named)),
        }
    }

    /// The body in stored form.
    pub fn stored(&self) -> Result<String, Problem> {
        let text = str::from_utf8(&self.body).map_err(|_| Problem::invalid("the body is not UTF-8"))?;
        Ok(json::compact_to_depth(text.trim_start_matches('\u{feff}'), json::DEPTH_MAX + 2)?)
    }

    /// A body that is one JSON object. An empty one stands for `{}`.
    pub fn body<T: serde::de::DeserializeOwned>(&self) -> Result<T, Problem> {
        let stored = if self.body.is_empty() { "{}".to_owned() } else { self.stored()? };
        if Json(&stored).shape() != Shape::Object {
            return Err(Problem::invalid("the body must be a JSON object"));
        }
        serde_json::from_str(&stored)
            .map_err(|error| Problem::invalid(format!("the body is invalid: {}", text::clip(&error.to_string(), 300))))
    }

    /// The event that goes by a name. A token that acts for an agent finds only that agent's, unless it may read.
    pub fn find(&self, name: &str, acts: bool) -> Result<(Trail, Event), Problem> {
        let selection = self.selection(&["wait"])?;
        let trail = queries::trail_with(&self.app.stores, &selection, name)?;
        let event = audit::find_one(&trail, selection.tenant.as_ref(), name)?;
        let is_others = self
            .token
            .agent
            .as_deref()
            .is_some_and(|agent| event.text(crate::domain::event::Column::Agent) != Some(agent));
        if is_others && (acts || !self.token.allows(&[Scope::Read, Scope::Approve])) {
            return Err(Problem::new(StatusCode::NOT_FOUND, format!("this agent has no event {}", text::quote(name))));
        }
        Ok((trail, event))
    }

    /// A proposal's JSON with the token's agent and tenant in place of its own.
    pub fn signed(&self, proposal: Json) -> String {
        let own = [("agent", self.token.agent.as_deref()), ("tenant", self.bound().map(Tenant::as_str))];
        let own: Vec<_> = own.into_iter().filter_map(|(name, value)| Some((name, json::quoted(value?)))).collect();
        if own.is_empty() || proposal.shape() != Shape::Object {
            return proposal.0.to_owned();
        }
        let (kept, mut out) =
            (proposal.entries().filter(|(key, _)| own.iter().all(|(name, _)| name != key)), String::new());
        json::write_object(
            &mut out,
            own.iter().map(|(name, value)| ((*name).into(), Json(value))).chain(kept),
            |value, out| out.push_str(value.0),
        );
        out
    }
}
