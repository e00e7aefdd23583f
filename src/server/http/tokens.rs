//! The routes that list and revoke tokens.
//!
//! No route makes one. Whoever could would be able to name any person, and so meet any quorum alone.

use super::{
    reply::{self, Reply},
    request::Request,
};
use crate::domain::Error;
use crate::jobs::ops::tokens::Token;
use serde_json::json;

pub(super) fn list(request: &Request) -> Reply {
    request.check_parameters(&[])?;
    reply::json(&json!({"tokens": visible_tokens(request)?}))
}

pub(super) fn revoke(request: &Request) -> Reply {
    let Some(token) = visible_tokens(request)?.into_iter().find(|token| token.id == request.id) else {
        return Err(Error::not_found("there is no such token; GET /v1/tokens shows their ids").into());
    };
    request.app.tokens.revoke(&token, &request.token.person())?;
    reply::json(&json!({"revoked": token.id}))
}

/// The admin of one tenant sees only that tenant's tokens.
fn visible_tokens(request: &Request) -> Result<Vec<Token>, Error> {
    let mut tokens = request.app.tokens.list()?;
    tokens.retain(|token| request.own_tenant().is_none_or(|own| token.tenant.as_ref() == Some(own)));
    Ok(tokens)
}
