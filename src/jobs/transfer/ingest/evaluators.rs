//! Evaluates and masks an ingest's records on other threads, while the caller reads the next ones.

use super::{
    line::Line,
    spool::{Encoded, Spool},
};
use crate::domain::{
    Error, Result, digest::RequestKey, message::Intent, policy::Policy, proposal::Proposal, submission, time::Time,
    view::Note,
};
use crate::storage::{now, trail::cores};
use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    thread::{self, JoinHandle},
};

/// Records go to a thread once they take this much memory.
const CHUNK_BYTES: usize = 2 << 20;
/// One reader cannot keep more threads busy.
const THREADS_MAX: usize = 4;

pub(super) struct Task {
    pub line: Line,
    pub policy: Arc<Policy>,
    pub proposal: Proposal,
    pub at: Time,
}

#[derive(Clone, Copy)]
struct Settings {
    request_key: RequestKey,
    known_tenant_only: bool,
}

pub(super) struct Evaluators {
    settings: Settings,
    waiting: Vec<Task>,
    waiting_bytes: usize,
    /// The chunks that are being evaluated, in the input's order.
    running: VecDeque<JoinHandle<Result<Vec<Encoded>>>>,
}

impl Evaluators {
    pub fn new(request_key: RequestKey, known_tenant_only: bool) -> Self {
        let settings = Settings { request_key, known_tenant_only };
        Self { settings, waiting: Vec::new(), waiting_bytes: 0, running: VecDeque::new() }
    }

    /// Takes a record. The spool gets the records in the order of these calls.
    pub fn add(&mut self, task: Task, spool: &mut Spool) -> Result<()> {
        self.waiting_bytes += task.proposal.0.memory_bytes();
        self.waiting.push(task);
        if self.waiting_bytes >= CHUNK_BYTES {
            self.collect(cores().min(THREADS_MAX) - 1, spool)?;
            self.start_chunk();
        }
        Ok(())
    }

    /// Waits until the spool has every record.
    pub fn finish(&mut self, spool: &mut Spool) -> Result<()> {
        self.start_chunk();
        self.collect(0, spool)
    }

    fn start_chunk(&mut self) {
        let tasks = mem::take(&mut self.waiting);
        let settings = self.settings;
        self.waiting_bytes = 0;
        self.running.push_back(thread::spawn(move || tasks.into_iter().map(|task| evaluate(task, settings)).collect()));
    }

    /// Spools the oldest chunks until at most `running_max` are left.
    fn collect(&mut self, running_max: usize, spool: &mut Spool) -> Result<()> {
        while self.running.len() > running_max
            && let Some(chunk) = self.running.pop_front()
        {
            let records = chunk
                .join()
                .map_err(|_| Error::failed("an internal fault ended the ingest; nothing is recorded"))??;
            records.iter().try_for_each(|record| spool.push(record))?;
        }
        Ok(())
    }
}

fn evaluate(Task { line, policy, mut proposal, at }: Task, settings: Settings) -> Result<Encoded> {
    let Proposal(draft) = &mut proposal;
    draft.note(Note::History);
    let unsealed_hash = if draft.request_id.is_none() { Some(proposal.digest()) } else { None };
    let mut submission = submission::prepare(&policy, proposal, &settings.request_key, now());
    // A release lets a live hold go ahead now, whenever it was written.
    if submission.intent != Intent::Release {
        submission.intent = Intent::Ingest;
    }
    submission.wants_event = false;
    submission.draft.at = at;
    submission.known_tenant_only = settings.known_tenant_only;
    Encoded::new(&settings.request_key, line, submission, unsealed_hash)
}
