//! The routes that are about the server itself, and the one that leads to its MCP service.

use super::{
    admission::caller_of,
    problem::Problem,
    reply::{self, Reply},
    request::Request,
};
use crate::jobs::decide::status::GateStatus;
use crate::server::operations;
use axum::{body::Body, extract::Request as HttpRequest};

pub(super) const OPENAPI: &str = include_str!("../../../schemas/openapi.json");

pub(super) fn whoami(request: &Request) -> Reply {
    reply::json(&request.token)
}

pub(super) fn gate(request: &Request) -> Reply {
    request.check_parameters(&["tenant"])?;
    let tenant = request.tenant(None)?.unwrap_or_default();
    reply::json(&GateStatus::of(&request.app.stores, &tenant)?)
}

pub(super) fn openapi(_: &Request) -> Reply {
    reply::json_text(OPENAPI.to_owned())
}

pub(super) async fn metrics(request: Request) -> Reply {
    if request.own_tenant().is_some() {
        return Err(Problem::forbidden("metrics name every tenant; use a token that is not confined to one"));
    }
    Ok(operations::scrape(request.app.monitor.clone()).await)
}

/// Passes the request on to the MCP service, with the token that confines its tools.
pub(super) async fn mcp(request: Request) -> Reply {
    let mut forwarded = HttpRequest::from_parts(request.head.clone(), Body::from(request.body.clone()));
    forwarded.extensions_mut().insert(request.token.clone());
    let _permit = request.app.scans.acquire(caller_of(&request.token)).await;
    let response = request.app.mcp.handle(forwarded).await;
    Ok(response.map(Body::new))
}
