//! The routes that start, show and cancel a replay of a range of the trail.

use super::{
    policies::find_version,
    problem::Problem,
    replay_jobs::ReplayTask,
    reply::{self, Reply},
    request::Request,
};
use crate::domain::text;
use crate::jobs::{
    policies::PolicyFile,
    query::selection::Selection,
    replay::{Against, Candidate},
};
use crate::server::queries::{self, Arguments};
use axum::{http::StatusCode, response::IntoResponse};

pub(super) fn start(request: &Request) -> Reply {
    let task = read_task(request)?;
    let job = request.app.replays.start(&request.token, task)?;
    let headers = [("location", format!("/v1/replays/{}", job.id))];
    let body = reply::json(&job.to_json())?;
    Ok((StatusCode::ACCEPTED, headers, body).into_response())
}

pub(super) fn status(request: &Request) -> Reply {
    let job = request.app.replays.find(&request.id, &request.token)?;
    reply::json(&job.to_json())
}

pub(super) fn cancel(request: &Request) -> Reply {
    let job = request.app.replays.find(&request.id, &request.token)?;
    job.cancel();
    reply::json(&job.to_json())
}

/// Reads a body that holds filters, and perhaps `yml`, `baseline` and `against`.
fn read_task(request: &Request) -> Result<ReplayTask, Problem> {
    let mut fields: Arguments = request.parse_body()?;
    let baseline = match fields.remove("baseline") {
        Some(yml) => Some(PolicyFile::parse("baseline", &yml)?.into_baseline()?.policy),
        None => None,
    };
    let candidate = match fields.remove("yml") {
        Some(yml) => Candidate::Policy(PolicyFile::parse("yml", &yml)?.policy),
        None if baseline.is_some() => Candidate::Current,
        None => Candidate::Recorded,
    };
    let against = fields.remove("against");
    if against.is_some() && matches!(candidate, Candidate::Recorded) {
        return Err(Problem::invalid("`against` needs a candidate to compare; give one as `yml`"));
    }
    let selection = read_selection(request, fields)?;
    let stores = request.app.stores.clone();
    let against = match against.as_deref() {
        None => Against::Record,
        Some("current") => Against::Current,
        Some(hash) => {
            let trail = stores.trail()?;
            Against::Policy(find_version(request, &trail, hash, None)?)
        }
    };
    Ok(ReplayTask { stores, selection, candidate, baseline, against })
}

/// Reads the body's filters. The tenant may be given in the query instead.
fn read_selection(request: &Request, mut filters: Arguments) -> Result<Selection, Problem> {
    let tenant_in_body = filters.remove("tenant");
    if let Some(tenant) = request.parameter("tenant", tenant_in_body.as_deref())? {
        filters.insert("tenant".to_owned(), tenant.to_owned());
    }
    if let Some(unknown) = filters.keys().find(|name| !queries::FILTERS.contains(&name.as_str())) {
        let known = [queries::FILTERS.as_slice(), &["yml", "baseline", "against"]].concat();
        return Err(Problem::invalid(text::unknown("field", unknown, &known)));
    }
    Ok(queries::selection(&filters, request.own_tenant())?)
}
