//! The routes by which the console signs a person in with the OpenID provider. They are the only ones that take no token.

use super::{
    admission::{is_cross_site, read_body, unauthorized_if_invalid},
    app::App,
    limiter::RequestClass,
    problem::Problem,
    reply::{self, Reply},
};
use crate::server::oidc::Proof;
use axum::{
    Router,
    extract::{Query, Request as HttpRequest, State},
    http::StatusCode,
    routing::get,
};
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;

/// Everyone who is not signed in counts as this one caller.
const CALLER: &str = "(signing in)";

pub(super) fn router() -> Router<Arc<App>> {
    Router::new().route("/console/sign-in", get(start).post(finish))
}

#[derive(Deserialize)]
struct StartQuery {
    redirect_uri: Option<String>,
}

/// With no `redirect_uri`, it only says whether there is such a way to sign in.
async fn start(State(app): State<Arc<App>>, Query(query): Query<StartQuery>) -> Reply {
    let provider = app.provider.as_ref().filter(|provider| provider.signs_people_in());
    match provider.zip(query.redirect_uri) {
        Some((provider, redirect_uri)) => reply::json(&provider.start_sign_in(&redirect_uri).await?),
        None => reply::json(&json!({"is_offered": provider.is_some()})),
    }
}

async fn finish(State(app): State<Arc<App>>, incoming: HttpRequest) -> Reply {
    let Some(provider) = app.provider.as_ref().filter(|provider| provider.signs_people_in()) else {
        return Err(Problem::new(StatusCode::NOT_FOUND, "this server has no company sign-in; see --oidc-client-id"));
    };
    let (head, body) = incoming.into_parts();
    if is_cross_site(&head) {
        return Err(Problem::forbidden("a page of another site may not sign in here"));
    }
    let Some(_permit) = app.limiters.of(RequestClass::SigningIn).try_acquire(CALLER, 0) else {
        return Err(Problem::busy("sign-ins"));
    };
    let proof: Proof = serde_json::from_slice(&read_body(body, RequestClass::SigningIn).await?)
        .map_err(|_| Problem::invalid("send `code`, `verifier` and `redirect_uri`, or else `refresh_token`"))?;
    reply::json(&provider.finish_sign_in(&proof).await.map_err(unauthorized_if_invalid)?)
}
