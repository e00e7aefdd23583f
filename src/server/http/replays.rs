//! Replays of a range, as jobs. They run at the lowest priority, so the gate always comes first.

use super::{Problem, Reply, Request, problem::json};
use crate::domain::{Error, Result, text};
use crate::jobs::{
    Progress,
    policies::PolicyFile,
    replay::{Candidate, Replay, Report},
};
use crate::server::questions::{self, Arguments};
use crate::storage::{Stop, keys, lock};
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
    read: AtomicU64,
    total: AtomicU64,
    cancelled: Stop,
    result: OnceLock<Result<Report>>,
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
            Some(Err(error)) => ("failed", None, Some(error.to_string())),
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
    if let Some(name) = arguments.keys().find(|name| !questions::FILTERS.contains(&name.as_str())) {
        return Err(Problem::invalid(text::unknown("field", name, &[&questions::FILTERS[..], &["yml"]].concat())));
    }
    let (selection, workspace) = (questions::selection(&arguments, request.bound())?, request.app.workspace.clone());
    let (job, mut jobs) = (
        Arc::new(Job { id: format!("job_{:.24}", keys::random()?), owner: request.token.id.clone(), ..Job::default() }),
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
            let trail = workspace.trail_of(selection.tenant.as_ref())?;
            own.total.store(
                selection.tenants(&trail)?.iter().map(|tenant| trail.length(tenant)).sum::<Result<i64>>()? as u64,
                Relaxed,
            );
            Ok(Replay { trail: &trail, selection: &selection, every_line: false, progress: &*own }
                .run(&[candidate], None)?
                .remove(0))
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
