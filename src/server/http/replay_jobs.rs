//! Runs replays in the background and keeps their results. They run at the lowest priority, so the gate comes first.

use super::problem::Problem;
use crate::domain::{Error, Result, policy::Policy};
use crate::jobs::{
    Progress, Stores,
    ops::tokens::Token,
    query::selection::Selection,
    replay::{Against, Assessment, Candidate, Reference, Replay},
};
use crate::storage::{Shutdown, keys, lock};
use serde_json::{Value, json};
use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

const RUNNING_MAX: usize = 2;
const KEPT_MAX: usize = 32;
const LOWEST_PRIORITY: i32 = 19;

/// What a job replays.
pub(super) struct ReplayTask {
    pub stores: Arc<Stores>,
    pub selection: Selection,
    pub candidate: Candidate,
    pub baseline: Option<Arc<Policy>>,
    pub against: Against,
}

/// The running jobs and the latest finished ones, oldest first.
#[derive(Default)]
pub(super) struct ReplayJobs {
    jobs: Mutex<VecDeque<Arc<Job>>>,
}

#[derive(Default)]
pub(super) struct Job {
    pub id: String,
    /// The id of the token that started the job. No other token can see it.
    owner: String,
    is_owner_an_operator: bool,
    events_read: AtomicU64,
    events_total: AtomicU64,
    cancelled: Shutdown,
    result: OnceLock<Result<Assessment>>,
}

impl ReplayJobs {
    pub fn start(&self, owner: &Token, task: ReplayTask) -> Result<Arc<Job>, Problem> {
        let job = Arc::new(Job {
            id: format!("job_{:.24}", keys::random()?),
            owner: owner.id.clone(),
            is_owner_an_operator: owner.is_operator(),
            ..Job::default()
        });
        self.add(job.clone())?;
        let running = job.clone();
        thread::spawn(move || running.run(task));
        Ok(job)
    }

    fn add(&self, job: Arc<Job>) -> Result<(), Problem> {
        let mut jobs = lock(&self.jobs);
        let running = jobs.iter().filter(|job| !job.is_finished()).count();
        if running >= RUNNING_MAX {
            return Err(Problem::busy("replays running"));
        }
        if jobs.len() >= KEPT_MAX
            && let Some(oldest_finished) = jobs.iter().position(|job| job.is_finished())
        {
            jobs.remove(oldest_finished);
        }
        jobs.push_back(job);
        Ok(())
    }

    pub fn find(&self, id: &str, token: &Token) -> Result<Arc<Job>> {
        let jobs = lock(&self.jobs);
        match jobs.iter().find(|job| job.id == id && job.owner == token.id) {
            Some(job) => Ok(job.clone()),
            None => Err(Error::not_found("this token has no such replay; the last 32 are kept until the server stops")),
        }
    }
}

impl Job {
    pub fn cancel(&self) {
        self.cancelled.request();
    }

    /// The job as the API shows it.
    pub fn to_json(&self) -> Value {
        let mut report = None;
        let mut error = None;
        let status = match self.result.get() {
            Some(Ok(assessment)) => {
                report = Some(assessment);
                "done"
            }
            _ if self.cancelled.requested() => "cancelled",
            Some(Err(cause)) => {
                error = Some(self.message_for_owner(cause));
                "failed"
            }
            None => "running",
        };
        json!({
            "id": self.id,
            "status": status,
            "progress": {"read": self.events_read.load(Relaxed), "total": self.events_total.load(Relaxed)},
            "report": report,
            "error": error,
        })
    }

    fn message_for_owner(&self, error: &Error) -> String {
        if self.is_owner_an_operator { error.to_string() } else { error.public_message() }
    }

    fn is_finished(&self) -> bool {
        self.result.get().is_some()
    }

    fn run(&self, task: ReplayTask) {
        // On Linux this sets the priority of this thread alone, and the threads that it starts inherit it.
        if cfg!(target_os = "linux") {
            let _ = rustix::process::nice(LOWEST_PRIORITY);
        }
        let result = match panic::catch_unwind(AssertUnwindSafe(|| self.replay(task))) {
            Ok(result) => result,
            Err(_) => Err(Error::failed("an internal fault ended the replay")),
        };
        let _ = self.result.set(result);
    }

    fn replay(&self, task: ReplayTask) -> Result<Assessment> {
        let ReplayTask { stores, selection, candidate, baseline, against } = task;
        // The baseline and the default policy are not in the tenant's chain.
        let trail = stores.trail_with_defaults(selection.tenant.as_ref())?;
        let mut events_total = 0;
        for tenant in selection.tenants(&trail)? {
            events_total += trail.length(&tenant)?;
        }
        self.events_total.store(events_total as u64, Relaxed);

        let replay = Replay { trail: &trail, selection: &selection, every_line: false, progress: self };
        let reference = Reference { candidate_baseline: baseline, ..Reference::new(against) };
        let assessment = replay.assess(&[candidate], &reference, None)?.remove(0);
        // An empty result may come from a misspelt name in the selection.
        if assessment.total == 0 {
            selection.check_names(&trail)?;
        }
        Ok(assessment)
    }
}

impl Progress for Job {
    fn advance(&self, steps: u64) -> Result<()> {
        self.events_read.fetch_add(steps, Relaxed);
        if self.cancelled.requested() {
            return Err(Error::failed("it was cancelled"));
        }
        Ok(())
    }
}
