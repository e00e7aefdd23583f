//! Replays of a range, as jobs. They run at the lowest priority, so the gate always comes first.

use super::{Problem, Reply, Request, problem::json};
use crate::domain::{Error, Result, text};
use crate::jobs::{
    Progress,
    policies::PolicyFile,
    replay::{Against, Assessment, Baseline, Candidate, Replay},
};
use crate::server::queries::{self, Arguments};
use crate::storage::{Shutdown, keys, lock};
use axum::{http::StatusCode, response::IntoResponse};
use serde_json::json;
use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

const RUNNING_MAX: usize = 2;
const KEPT_MAX: usize = 32;

#[derive(Default)]
pub(super) struct Jobs(Mutex<VecDeque<Arc<Job>>>);

#[derive(Default)]
struct Job {
    id: String,
    /// Only the token that started it sees it.
    owner: String,
    is_owner_an_operator: bool,
    read: AtomicU64,
    total: AtomicU64,
    cancelled: Shutdown,
    result: OnceLock<Result<Assessment>>,
}

impl Progress for Job {
    fn advance(&self, steps: u64) -> Result<()> {
        self.read.fetch_add(steps, Relaxed);
        if self.cancelled.requested() { Err(Error::failed("it was cancelled")) } else { Ok(()) }
    }
}

impl Job {
    fn shown(&self) -> Reply {
        let (status, report, error) = match self.result.get() {
            Some(Ok(report)) => ("done", Some(report), None),
            _ if self.cancelled.requested() => ("cancelled", None, None),
            Some(Err(error)) if self.is_owner_an_operator => ("failed", None, Some(error.to_string())),
            Some(Err(error)) => ("failed", None, Some(error.public_message())),
            None => ("running", None, None),
        };
        json(
            &json!({"id": self.id, "status": status, "progress": {"read": self.read.load(Relaxed), "total": self.total.load(Relaxed)}, "report": report, "error": error}),
        )
    }
}

pub(super) fn start(request: &Request) -> Reply {
    let mut arguments: Arguments = request.body()?;
    let candidate = arguments
        .remove("yml")
        .map(|yml| PolicyFile::parse("yml", &yml))
        .transpose()?
        .map_or(Candidate::Recorded, |file| Candidate::Policy(file.policy));
    let against = arguments.remove("against");
    if against.is_some() && matches!(candidate, Candidate::Recorded) {
        return Err(Problem::invalid("`against` needs a candidate to compare; give one as `yml`"));
    }
    if let Some(tenant) = request.parameter("tenant", arguments.get("tenant").map(String::as_str))?.map(str::to_owned) {
        arguments.insert("tenant".to_owned(), tenant);
    }
    if let Some(name) = arguments.keys().find(|name| !queries::FILTERS.contains(&name.as_str())) {
        return Err(Problem::invalid(text::unknown(
            "field",
            name,
            &[&queries::FILTERS[..], &["yml", "against"]].concat(),
        )));
    }
    let (selection, stores) = (queries::selection(&arguments, request.bound())?, request.app.stores.clone());
    let against = match against.as_deref() {
        None => Against::Record,
        Some("current") => Against::Current,
        Some(hash) => Against::Policy(super::policies::find(request, &stores.trail()?, hash, None)?),
    };
    let (job, mut jobs) = (
        Arc::new(Job {
            id: format!("job_{:.24}", keys::random()?),
            owner: request.token.id.clone(),
            is_owner_an_operator: request.token.is_operator(),
            ..Job::default()
        }),
        lock(&request.app.replays.0),
    );
    if jobs.iter().filter(|job| job.result.get().is_none()).count() >= RUNNING_MAX {
        return Err(Problem::busy("replays running"));
    }
    if let Some(oldest) = jobs.iter().position(|job| job.result.get().is_some()).filter(|_| jobs.len() >= KEPT_MAX) {
        jobs.remove(oldest);
    }
    jobs.push_back(job.clone());
    let own = job.clone();
    std::thread::spawn(move || {
        // On Linux this is the thread's own priority, and its workers inherit it.
        if cfg!(target_os = "linux") {
            _ = rustix::process::nice(19);
        }
        let run = || {
            // The policy in force may be the default one, whose chain is not the tenant's.
            let only = if matches!(against, Against::Current) { None } else { selection.tenant.as_ref() };
            let trail = stores.trail_of(only)?;
            own.total.store(
                selection.tenants(&trail)?.iter().map(|tenant| trail.length(tenant)).sum::<Result<i64>>()? as u64,
                Relaxed,
            );
            let replay = Replay { trail: &trail, selection: &selection, every_line: false, progress: &*own };
            let report = replay.assess(&[candidate], &Baseline { against, in_force: None }, None)?.remove(0);
            if report.total == 0 {
                selection.check_names(&trail)?;
            }
            Ok(report)
        };
        let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        drop(own.result.set(ended.unwrap_or_else(|_| Err(Error::failed("an internal fault ended the replay")))));
    });
    Ok((StatusCode::ACCEPTED, [("location", format!("/v1/replays/{}", job.id))], job.shown()?).into_response())
}

fn find(request: &Request) -> Result<Arc<Job>> {
    let found =
        lock(&request.app.replays.0).iter().find(|job| job.id == request.id && job.owner == request.token.id).cloned();
    found.ok_or_else(|| Error::not_found("this token has no such replay; the last 32 are kept until the server stops"))
}

pub(super) fn status(request: &Request) -> Reply {
    find(request)?.shown()
}

pub(super) fn cancel(request: &Request) -> Reply {
    let job = find(request)?;
    job.cancelled.request();
    job.shown()
}
