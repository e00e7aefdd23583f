//! The routes that start, list and end stops.

use super::{
    problem::Problem,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::time::Span;
use crate::jobs::policies::stops::{StopOrder, Stops};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StopBody {
    #[serde(default, rename = "match")]
    scope: BTreeMap<String, String>,
    reason: String,
    tenant: Option<String>,
    #[serde(rename = "for")]
    span: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResumeBody {
    reason: Option<String>,
}

pub(super) fn start(request: &Request) -> Reply {
    let StopBody { scope, reason, tenant, span } = request.parse_body()?;
    let order = StopOrder { tenant: request.tenant(tenant.as_deref())?, scope, reason, span };
    let recorded = Stops { stores: &request.app.stores }.start(order, &request.token.person())?;
    reply::created(&recorded)
}

pub(super) fn list(request: &Request) -> Reply {
    request.check_parameters(&["tenant"])?;
    let tenant = request.tenant(None)?;
    let stops = Stops { stores: &request.app.stores }.list(tenant.as_ref())?;
    reply::json(&json!({"stops": stops}))
}

pub(super) fn resume(request: &Request) -> Reply {
    let ResumeBody { reason } = request.parse_body()?;
    let stops = Stops { stores: &request.app.stores };
    let stop = stops.find(&request.id, request.tenant(None)?.as_ref())?;
    if stop.tenant.is_none() && request.own_tenant().is_some() {
        return Err(Problem::forbidden("this stop covers all tenants, so a token of one tenant cannot end it"));
    }
    let recorded = stops.end(&stop, reason, &request.token.person())?;
    reply::event(&recorded)
}
