//! The routes by which an agent reports what happened: a tool's result, a session's end, or a decision made elsewhere.

use super::{
    problem::Problem,
    reply::{self, Reply},
    request::{FoundEvent, Purpose, Request},
};
use crate::domain::{Error, Tenant, digest::Digest, json::Json, proposal::Proposal};
use crate::jobs::{
    Stores,
    decide::{gate::Gate, receipts::Body},
    query::audit,
};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Receipt {
    decision: String,
    status: Option<String>,
    result: Option<Box<RawValue>>,
    digest: Option<Digest>,
}

pub(super) fn receipt(request: &Request) -> Reply {
    let receipt: Receipt = request.parse_body()?;
    if receipt.result.is_some() && receipt.digest.is_some() {
        return Err(Problem::invalid("give `result` or `digest`, not both"));
    }
    let FoundEvent { trail, event } = request.find_event(&receipt.decision, Purpose::ActAsAgent)?;
    let decision = audit::decision_of(&trail, event)?;
    let status = receipt.status.as_deref().unwrap_or("ok");
    let body = match receipt.digest {
        Some(digest) => Body::Digest(digest),
        None => body_of(receipt.result),
    };
    let recorded = Gate::new(&request.app.stores).receipt(&decision, status, body)?;
    reply::created(&recorded)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SessionOutcome {
    outcome: String,
    #[serde(default)]
    escalated: bool,
    tenant: Option<String>,
    result: Option<Box<RawValue>>,
}

pub(super) fn session_outcome(request: &Request) -> Reply {
    let SessionOutcome { outcome, escalated, tenant, result } = request.parse_body()?;
    let tenant = request.tenant(tenant.as_deref())?.unwrap_or_default();
    let stores = &request.app.stores;
    let session = &request.id;
    let agent = request.token.agent.as_deref();
    if let Some(agent) = agent {
        check_session_is_open_to(stores, &tenant, session, agent)?;
    }
    let recorded = Gate::new(stores).end_session(&tenant, session, agent, &outcome, escalated, body_of(result))?;
    reply::created(&recorded)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct External {
    kind: String,
    outcome: Option<String>,
    about: Box<RawValue>,
}

pub(super) fn external(request: &Request) -> Reply {
    let External { kind, outcome, about } = request.parse_body()?;
    let text = request.with_token_identity(Json(about.get()))?;
    let options = request.parse_options()?;
    let about = Proposal::parse(text.as_bytes(), &options)?;
    let recorded = Gate::new(&request.app.stores).record_external(&kind, about, outcome.as_deref())?;
    reply::created(&recorded)
}

/// Fails if other agents have events in the session, and this one has none.
pub(super) fn check_session_is_open_to(
    stores: &Stores,
    tenant: &Tenant,
    session: &str,
    agent: &str,
) -> Result<(), Problem> {
    let trail = stores.trail_of(Some(tenant))?;
    if audit::is_session_of_others(&trail, tenant, session, agent)? {
        return Err(Error::not_found("this token's agent has no part in such a session").into());
    }
    Ok(())
}

fn body_of(result: Option<Box<RawValue>>) -> Body {
    match result {
        Some(result) => Body::Text(result.get().to_owned()),
        None => Body::None,
    }
}
