//! The routes that start, show and cancel a replay of a range of the trail.

use super::{
    downloads,
    policies::find_version,
    problem::Problem,
    replay_jobs::ReplayTask,
    replay_lines::{KeptLines, Part, csv_header, csv_row},
    reply::{self, Reply},
    request::Request,
};
use crate::domain::text;
use crate::jobs::{
    policies::PolicyFile,
    query::selection::Selection,
    replay::{Against, Candidate},
    transfer::export::Format,
};
use crate::server::queries::{self, Arguments};
use axum::{http::StatusCode, response::IntoResponse};
use serde_json::json;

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

/// A page of a job's changed and not replayed decisions or, with `format`, all of them as a file.
pub(super) fn lines(request: &Request) -> Reply {
    request.check_parameters(&["group", "cursor", "limit", "format"])?;
    let job = request.app.replays.find(&request.id, &request.token)?;
    job.with_lines(|report, lines| {
        let part = match request.query.get("group").map(String::as_str) {
            None => Part::All,
            Some("not_replayed") => Part::NotReplayed,
            Some(index) => {
                let group = index.parse().ok().and_then(|index: usize| report.groups.get(index));
                Part::Group(group.ok_or_else(|| {
                    Problem::invalid("`group` is `not_replayed`, or the index of one of the report's groups")
                })?)
            }
        };
        if request.query.contains_key("format") {
            lines_as_file(request, lines, &part)
        } else {
            page_of_lines(request, lines, &part)
        }
    })
}

fn page_of_lines(request: &Request, lines: &mut KeptLines, part: &Part) -> Reply {
    let cursor = request.query.get("cursor").map_or("0", String::as_str);
    let skipped: usize = cursor.parse().map_err(|_| Problem::invalid("`cursor` must be a page's `next_cursor`"))?;
    let wanted = skipped..skipped.saturating_add(queries::page_size(&request.query)?);
    let mut page = Vec::new();
    let mut matching = 0;
    lines.each(part, |line| {
        if wanted.contains(&matching) {
            page.push(line);
        }
        matching += 1;
    })?;
    let next_cursor = (wanted.end < matching).then(|| wanted.end.to_string());
    reply::json(
        &json!({"lines": page, "matching": matching, "skipped": skipped, "left_out": lines.left_out, "next_cursor": next_cursor}),
    )
}

fn lines_as_file(request: &Request, lines: &mut KeptLines, part: &Part) -> Reply {
    let format = downloads::file_format(request)?;
    if lines.left_out > 0 {
        return Err(Problem::invalid(
            "this replay has more changes than the server keeps, so a file would lack some; narrow the range",
        ));
    }
    let mut text = if format == Format::Csv { csv_header() } else { String::new() };
    lines.each(part, |line| text += &if format == Format::Csv { csv_row(&line) } else { format!("{line}\n") })?;
    reply::file(downloads::content_type(format), text)
}

/// Reads a body that holds filters, and perhaps `yml`, `baseline`, `against` and `full`.
fn read_task(request: &Request) -> Result<ReplayTask, Problem> {
    let interactive = request.query.get("interactive").map_or("false", String::as_str);
    let is_interactive = interactive.parse().map_err(|_| Problem::invalid("`interactive` is true or false"))?;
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
    let is_full = match fields.remove("full").as_deref() {
        None | Some("false") => false,
        Some("true") => true,
        Some(_) => return Err(Problem::invalid("`full` is true or false")),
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
    Ok(ReplayTask { stores, selection, candidate, baseline, against, is_full, is_interactive })
}

/// Reads the body's filters. The tenant may be given in the query instead.
fn read_selection(request: &Request, mut filters: Arguments) -> Result<Selection, Problem> {
    let tenant_in_body = filters.remove("tenant");
    if let Some(tenant) = request.parameter("tenant", tenant_in_body.as_deref())? {
        filters.insert("tenant".to_owned(), tenant.to_owned());
    }
    if let Some(unknown) = filters.keys().find(|name| !queries::FILTERS.contains(&name.as_str())) {
        let known = [queries::FILTERS.as_slice(), &["yml", "baseline", "against", "full"]].concat();
        return Err(Problem::invalid(text::unknown("field", unknown, &known)));
    }
    Ok(queries::selection(&filters, request.own_tenant())?)
}
