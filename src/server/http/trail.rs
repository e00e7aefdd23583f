//! Reading the trail.

use super::{
    Reply, Request,
    problem::{json, raw},
};
use crate::encoding::event_json;
use crate::jobs::{
    integrity::verify::{self as chains, Anchors, Verification},
    policies::{self, PolicyFile},
    query::audit,
    replay::Candidate,
};
use crate::server::queries;
use serde_json::json;

/// The most characters in a candidate for one session.
const SESSION_YML_MAX: usize = 65_536;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Yml {
    pub yml: String,
}

pub(super) fn events(request: &Request) -> Reply {
    Ok(raw(queries::events(&request.app.stores, request.arguments(&["limit", "cursor"])?, request.bound())?))
}

pub(super) fn event(request: &Request) -> Reply {
    Ok(raw(event_json::line(&request.find(&request.id, false)?.1)))
}

pub(super) fn explain(request: &Request) -> Reply {
    Ok(raw(queries::explain(&request.app.stores, &request.selection(&[])?, &request.id, None)?))
}

pub(super) fn stats(request: &Request) -> Reply {
    let selection = request.selection(&[])?;
    json(&json!({"hours": audit::by_hour(&request.app.stores.trail_of(selection.tenant.as_ref())?, &selection)?}))
}

pub(super) fn tenants(request: &Request) -> Reply {
    let listing = policies::Tenants::of(&request.app.stores.trail()?, request.bound())?;
    match listing.damaged.values().next() {
        Some(error) if request.bound().is_some() => Err(error.clone().into()),
        _ => json(&listing),
    }
}

pub(super) fn verify(request: &Request) -> Reply {
    let (stores, selection) = (&request.app.stores, request.selection(&[])?);
    let (trail, anchors) = (
        stores.trail_of(selection.tenant.as_ref())?,
        Anchors { checkpoints: Vec::new(), keys: stores.keys.trusted()? },
    );
    selection.tenants(&trail)?;
    match chains::examine_trail(&trail, selection.tenant.as_ref(), &anchors, &()) {
        Err(error) if error.kind() == crate::domain::ErrorKind::NotFound => {
            json(&Verification { intact: true, ..Verification::default() })
        }
        verified => {
            let mut findings = verified?;
            if !request.token.is_operator() {
                for fault in &mut findings.chains.breaks {
                    fault.detail = fault.detail.replace(&stores.archive.store.url, "the archive");
                }
            }
            json(&findings)
        }
    }
}

pub(super) fn sessions(request: &Request) -> Reply {
    Ok(raw(queries::sessions(&request.app.stores, request.arguments(&["limit", "cursor"])?, request.bound())?))
}

pub(super) fn session(request: &Request) -> Reply {
    Ok(raw(queries::replay_session(&request.app.stores, request.selection(&[])?, &request.id, Candidate::Recorded)?))
}

/// The candidate is checked before the session is looked for.
pub(super) fn replay_session(request: &Request) -> Reply {
    let Yml { yml } = request.body()?;
    queries::check_length(&yml, SESSION_YML_MAX)?;
    let candidate = Candidate::Policy(PolicyFile::parse("yml", &yml)?.policy);
    Ok(raw(queries::replay_session(&request.app.stores, request.selection(&[])?, &request.id, candidate)?))
}
