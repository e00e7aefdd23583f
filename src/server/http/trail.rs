//! The routes that read the trail.

use super::{
    policies::PolicyBody,
    problem::Problem,
    reply::{self, Reply},
    request::{Purpose, Request},
};
use crate::domain::{
    ErrorKind,
    time::{DAY, Time},
};
use crate::encoding::{checkpoint::Checkpoint, event_json};
use crate::jobs::{
    integrity::verify::{Anchors, Extent, Verification, examine_trail},
    policies::{PolicyFile, Tenants},
    query::audit,
    replay::Candidate,
};
use crate::server::queries;
use crate::storage::now;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The most characters in a candidate policy for one session.
const SESSION_YML_MAX: usize = 65_536;

const SEARCH_BYTES_MAX: usize = 1024;
/// How far back names are searched for, unless the request says.
const SEARCH_SPAN: i64 = 30 * DAY;
const PAGING_PARAMETERS: &[&str] = &["limit", "cursor"];

pub(super) fn events(request: &Request) -> Reply {
    let arguments = request.arguments(PAGING_PARAMETERS)?;
    let page = queries::events(&request.app.stores, arguments, request.own_tenant())?;
    reply::json_text(page)
}

pub(super) fn event(request: &Request) -> Reply {
    let found = request.find_event(&request.id, Purpose::View)?;
    reply::event(&found.event)
}

pub(super) fn explain(request: &Request) -> Reply {
    let selection = request.selection(&[])?;
    let explanation = queries::explain(&request.app.stores, &selection, &request.id, None)?;
    reply::json_text(explanation)
}

/// The explanation under the recorded policy, and beside it under a candidate.
pub(super) fn explain_under_candidate(request: &Request) -> Reply {
    let PolicyBody { yml } = request.parse_body()?;
    let candidate = PolicyFile::parse("yml", &yml)?;
    reply::json_text(queries::explain(&request.app.stores, &request.selection(&[])?, &request.id, Some(&candidate))?)
}

pub(super) fn search(request: &Request) -> Reply {
    #[derive(Serialize)]
    struct Body<Names> {
        events: Vec<event_json::Embedded>,
        agents: Names,
        sessions: Names,
        has_more: bool,
        since: Option<Time>,
    }
    request.check_parameters(&["q", "tenant", "since", "until"])?;
    let text =
        request.query.get("q").map(|text| text.trim()).filter(|text| (1..=SEARCH_BYTES_MAX).contains(&text.len()));
    let text = text.ok_or_else(|| {
        Problem::invalid("`q` holds 1 to 1,024 bytes: an id, a hash, or part of an agent's or a session's name")
    })?;
    let mut selection = request.selection(&["q"])?;
    selection.since.get_or_insert(selection.until.unwrap_or_else(now).minus(SEARCH_SPAN));
    let trail = request.app.stores.trail_of(selection.tenant.as_ref())?;
    let found = audit::search(&trail, &selection, text)?;
    let events = found.events.iter().map(event_json::embedded).collect();
    reply::json(&Body {
        events,
        agents: found.agents,
        sessions: found.sessions,
        has_more: found.has_more,
        since: selection.since,
    })
}

pub(super) fn stats(request: &Request) -> Reply {
    let selection = request.selection(&[])?;
    let trail = request.app.stores.trail_of(selection.tenant.as_ref())?;
    let hours = audit::by_hour(&trail, &selection)?;
    reply::json(&json!({"hours": hours}))
}

pub(super) fn tenants(request: &Request) -> Reply {
    let trail = request.app.stores.trail_with_defaults(request.own_tenant())?;
    let listing = Tenants::of(&trail, request.own_tenant())?;
    if request.own_tenant().is_some()
        && let Some(error) = listing.damaged.values().next()
    {
        return Err(error.clone().into());
    }
    reply::json(&listing)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VerifyBody {
    /// What `audit checkpoint` printed.
    checkpoints: Option<String>,
    #[serde(default)]
    incremental: bool,
}

pub(super) fn verify(request: &Request) -> Reply {
    verify_chains(request, Vec::new(), Extent::Whole)
}

pub(super) fn verify_against_checkpoints(request: &Request) -> Reply {
    let body: VerifyBody = request.parse_body()?;
    let checkpoints = match &body.checkpoints {
        Some(text) => Checkpoint::parse_all(text).map_err(|error| error.at("`checkpoints`"))?,
        None if body.incremental => return Err(Problem::invalid("`incremental` needs `checkpoints` to go on from")),
        None => Vec::new(),
    };
    let keys = request.app.stores.keys.trusted()?;
    for checkpoint in &checkpoints {
        // A bad signature is a fault of the request, and says nothing about the stored data.
        checkpoint.check(&keys).map_err(|error| Problem::invalid(format!("`checkpoints`: {error}")))?;
    }
    let extent = if body.incremental { Extent::AfterCheckpoints } else { Extent::Whole };
    verify_chains(request, checkpoints, extent)
}

fn verify_chains(request: &Request, checkpoints: Vec<Checkpoint>, extent: Extent) -> Reply {
    let stores = &request.app.stores;
    let selection = request.selection(&[])?;
    let tenant = selection.tenant.as_ref();
    let trail = stores.trail_of(tenant)?;
    let anchors = Anchors { checkpoints, keys: stores.keys.trusted()? };
    // A misspelt tenant fails here. Below, a trail with nothing to verify counts as intact.
    selection.tenants(&trail)?;
    let mut findings = match examine_trail(&trail, tenant, &anchors, extent, &()) {
        Ok(findings) => findings,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return reply::json(&Verification { intact: true, ..Verification::default() });
        }
        Err(error) => return Err(error.into()),
    };
    // Only an operator may learn where the archive is.
    if !request.token.is_operator() {
        for fault in &mut findings.chains.breaks {
            fault.detail = fault.detail.replace(&stores.archive.store.url, "the archive");
        }
    }
    reply::json(&findings)
}

pub(super) fn sessions(request: &Request) -> Reply {
    let arguments = request.arguments(PAGING_PARAMETERS)?;
    let page = queries::sessions(&request.app.stores, arguments, request.own_tenant())?;
    reply::json_text(page)
}

pub(super) fn session(request: &Request) -> Reply {
    session_under(request, Candidate::Recorded)
}

/// The candidate is checked before the session is looked for.
pub(super) fn replay_session(request: &Request) -> Reply {
    let PolicyBody { yml } = request.parse_body()?;
    queries::check_length(&yml, SESSION_YML_MAX)?;
    let file = PolicyFile::parse("yml", &yml)?;
    session_under(request, Candidate::Policy(file.policy))
}

fn session_under(request: &Request, candidate: Candidate) -> Reply {
    let selection = request.selection(&[])?;
    let replayed = queries::replay_session(&request.app.stores, selection, &request.id, candidate)?;
    reply::json_text(replayed)
}
