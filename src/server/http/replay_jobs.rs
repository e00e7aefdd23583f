//! Runs replays in the background and keeps their results. They run at the lowest priority, so the gate comes first.

use super::{problem::Problem, replay_lines::KeptLines};
use crate::domain::{Error, Result, policy::Policy};
use crate::jobs::{
    Progress, Stores,
    ops::tokens::Token,
    query::selection::Selection,
    replay::{Against, Assessment, Candidate, Reference, Replay},
};
use crate::storage::{Shutdown, keys, lock, now};
use serde_json::{Value, json};
use std::{
    collections::VecDeque,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    thread,
};

const RUNNING_MAX: usize = 2;
const KEPT_MAX: usize = 32;
/// An interactive job that nobody has asked about for this long gives way to a new one.
const ABANDONED_AFTER_MILLIS: i64 = 5000;
const LOWEST_PRIORITY: i32 = 19;

/// What a job replays.
pub(super) struct ReplayTask {
    pub stores: Arc<Stores>,
    pub selection: Selection,
    pub candidate: Candidate,
    pub baseline: Option<Arc<Policy>>,
    pub against: Against,
    pub is_full: bool,
    /// Whether a person watches it. It then keeps its lines, and gives way to others once they have left.
    pub is_interactive: bool,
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
    /// The range that was asked for, with any span turned into a time.
    range: Value,
    /// When the job was last asked about, in milliseconds.
    asked_at: AtomicI64,
    is_interactive: bool,
    lines: Mutex<Option<KeptLines>>,
}

impl ReplayJobs {
    pub fn start(&self, owner: &Token, task: ReplayTask) -> Result<Arc<Job>, Problem> {
        let job = Arc::new(Job {
            id: format!("job_{:.24}", keys::random()?),
            owner: owner.id.clone(),
            is_owner_an_operator: owner.is_operator(),
            range: json!({"tenant": task.selection.tenant, "since": task.selection.since, "until": task.selection.until}),
            asked_at: AtomicI64::new(now().0),
            is_interactive: task.is_interactive,
            ..Job::default()
        });
        self.add(job.clone())?;
        let running = job.clone();
        thread::spawn(move || running.run(task));
        Ok(job)
    }

    fn add(&self, job: Arc<Job>) -> Result<(), Problem> {
        let mut jobs = lock(&self.jobs);
        let running: Vec<_> = jobs.iter().filter(|job| !job.is_finished() && !job.cancelled.requested()).collect();
        // A cancelled job keeps its thread until its next batch.
        if jobs.iter().filter(|job| !job.is_finished()).count() >= 2 * RUNNING_MAX {
            return Err(Problem::busy("replays running"));
        }
        if running.len() >= RUNNING_MAX {
            running.iter().find(|job| job.is_abandoned()).ok_or_else(|| Problem::busy("replays running"))?.cancel();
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
            Some(job) => {
                job.asked_at.store(now().0, Relaxed);
                Ok(job.clone())
            }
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
                   "range": self.range,
        "report": report,
                   "error": error,
               })
    }

    fn is_abandoned(&self) -> bool {
        self.is_interactive && now().0 - self.asked_at.load(Relaxed) > ABANDONED_AFTER_MILLIS
    }

    /// Gives the report and the lines of a finished interactive job to `read`.
    pub fn with_lines<T>(
        &self,
        read: impl FnOnce(&Assessment, &mut KeptLines) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        match (self.result.get(), &mut *lock(&self.lines)) {
            (Some(Ok(assessment)), Some(lines)) => read(assessment, lines),
            _ => {
                Err(Error::refused("only a replay that was started with `interactive=true` has lines, once it is done")
                    .into())
            }
        }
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
        let ReplayTask { stores, selection, candidate, baseline, against, is_full, is_interactive } = task;
        // The baseline and the default policy are not in the tenant's chain.
        let trail = stores.trail_with_defaults(selection.tenant.as_ref())?;
        let mut events_total = 0;
        for tenant in selection.tenants(&trail)? {
            events_total += trail.length(&tenant)?;
        }
        self.events_total.store(events_total as u64, Relaxed);

        let replay = Replay { trail: &trail, selection: &selection, every_line: false, progress: self };
        let reference = Reference { candidate_baseline: baseline, is_full, ..Reference::new(against) };
        let assessment = if is_interactive {
            let mut lines = KeptLines::new()?;
            let mut assessments = replay.assess(&[candidate], &reference, Some(&mut |_, line| lines.add(&line)))?;
            *lock(&self.lines) = Some(lines);
            assessments.remove(0)
        } else {
            replay.assess(&[candidate], &reference, None)?.remove(0)
        };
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
