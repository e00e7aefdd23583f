//! Admits a request. It checks the origin and the token, gets a concurrency permit, and only then reads the body.

use super::{app::App, limiter::RequestClass, problem::Problem, request::Request};
use crate::domain::{Error, ErrorKind, text};
use crate::jobs::ops::{
    token_registry::FOLLOW_EVERY,
    tokens::{SECRET_PREFIX, Scope, Token},
};
use crate::server::queries::Arguments;
use axum::{
    body::{self, Body, Bytes, HttpBody},
    extract::Request as HttpRequest,
    http::{Method, StatusCode, request::Parts},
};
use std::{sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};
use url::form_urlencoded;

const NEW_TOKEN_WAIT: Duration = FOLLOW_EVERY.saturating_mul(3);
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

/// `scopes` and `class` are the route's, and `id` is the `{id}` of its path.
pub(super) async fn admit(
    app: &Arc<App>,
    scopes: &[Scope],
    class: RequestClass,
    id: String,
    incoming: HttpRequest,
) -> Result<Request, Problem> {
    let (head, body) = incoming.into_parts();
    if head.method != Method::GET && is_cross_site(&head) {
        return Err(Problem::forbidden("a page of another site may not write here"));
    }
    let token = authenticate(app, &head).await?;
    check_scopes(&token, scopes)?;

    let expected_bytes = expected_length(&body, class)?;
    let Some(mut permit) = app.limiters.of(class).try_acquire(caller_of(&token), expected_bytes as u32) else {
        return Err(Problem::busy("requests of this kind"));
    };
    let body = read_body(body, class).await?;
    permit.release_bytes(expected_bytes.saturating_sub(body.len()));

    let query = parse_query(&head)?;
    Ok(Request { app: app.clone(), token, id, query, head, body, _permit: permit })
}

/// A header's value. One that is not text counts as empty.
fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    let value = head.headers.get(name)?;
    Some(value.to_str().unwrap_or_default())
}

/// Whether a browser sent the request for a page of another site. Older browsers send only `Origin`.
pub(crate) fn is_cross_site(head: &Parts) -> bool {
    if let Some(site) = header(head, "sec-fetch-site") {
        return !matches!(site, "same-origin" | "none");
    }
    let Some(origin) = header(head, "origin") else { return false };
    let origin_host = origin.split_once("://").map(|(_scheme, host)| host);
    origin_host != header(head, "host")
}

/// The request's bearer token, if it is valid now.
pub(super) async fn authenticate(app: &App, head: &Parts) -> Result<Token, Problem> {
    let secret = bearer_secret(head).unwrap_or_default();
    if let Some(provider) = &app.provider
        && !secret.is_empty()
        && !secret.starts_with(SECRET_PREFIX)
    {
        return provider
            .check(secret)
            .await
            .map_err(|error| unauthorized_if_invalid(error.at("the access token is refused")));
    }
    if let Some(token) = app.tokens.check(secret)? {
        return Ok(token);
    }
    // A token that was made a moment ago on another machine may still be on its way here.
    if app.tokens.is_shared() && secret.starts_with(SECRET_PREFIX) {
        sleep(NEW_TOKEN_WAIT).await;
        if let Some(token) = app.tokens.check(secret)? {
            return Ok(token);
        }
    }
    let detail = "send a valid token as `Authorization: Bearer …`; `precedent token create` makes one";
    Err(Problem::new(StatusCode::UNAUTHORIZED, detail))
}

/// A token that is not valid is a 401, and a provider that cannot be asked is a 503.
pub(super) fn unauthorized_if_invalid(error: Error) -> Problem {
    if error.kind() == ErrorKind::Input {
        Problem::new(StatusCode::UNAUTHORIZED, error.to_string())
    } else {
        error.into()
    }
}

pub(crate) fn bearer_secret(head: &Parts) -> Option<&str> {
    let (scheme, secret) = header(head, "authorization")?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(secret.trim())
}

fn check_scopes(token: &Token, scopes: &[Scope]) -> Result<(), Problem> {
    if token.allows(scopes) {
        return Ok(());
    }
    let names: Vec<_> = scopes.iter().map(|scope| scope.name()).collect();
    Err(Problem::forbidden(format!("this needs a token with the scope {}", names.join(" or "))))
}

/// Whom the limiter and the pools count a request against. All the tokens of one tenant count as one caller.
pub(super) fn caller_of(token: &Token) -> &str {
    match &token.tenant {
        Some(tenant) => tenant.as_str(),
        None => &token.id,
    }
}

/// The body's stated length. A body that states none is assumed to be as long as is allowed.
fn expected_length(body: &Body, class: RequestClass) -> Result<usize, Problem> {
    match body.size_hint().exact() {
        Some(length) if length > class.body_bytes_max() as u64 => Err(too_large(class)),
        Some(length) => Ok(length as usize),
        None => Ok(class.body_bytes_max()),
    }
}

pub(super) async fn read_body(body: Body, class: RequestClass) -> Result<Bytes, Problem> {
    match timeout(BODY_TIMEOUT, body::to_bytes(body, class.body_bytes_max())).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => Err(too_large(class)),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 5 seconds")),
    }
}

fn too_large(class: RequestClass) -> Problem {
    let limit = class.body_bytes_max() >> 20;
    Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        format!("the body is past the limit of {limit} MiB; send less at a time"),
    )
}

fn parse_query(head: &Parts) -> Result<Arguments, Problem> {
    let encoded = head.uri.query().unwrap_or_default();
    let mut query = Arguments::new();
    for (name, value) in form_urlencoded::parse(encoded.as_bytes()) {
        let earlier = query.insert(name.to_string(), value.into_owned());
        if earlier.is_some() {
            return Err(Problem::invalid(format!("the parameter {} is given twice; give it once", text::quote(&name))));
        }
    }
    Ok(query)
}
