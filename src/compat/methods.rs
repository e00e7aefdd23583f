//! The released names of renamed methods.

use crate::domain::{
    Result, Tenant,
    approval::{ApprovalStatus, Hold},
    event::Event,
    message::{Answer, Submission},
    time::Time,
};
use crate::encoding::chain::Tip;
use crate::jobs::{
    decide::batcher::Batcher,
    pipeline::chainer::{Chainer, Front},
    query::backfill::Backfill,
};
use crate::storage::{
    archive::OpenFile,
    log::{StateStore, Tail},
    trail::Trail,
};
use std::{
    collections::{BTreeMap, VecDeque},
    panic::{RefUnwindSafe, UnwindSafe},
};

impl Tenant {
    #[deprecated(note = "use `Tenant::parse_unreserved`")]
    pub fn fleet(name: &str) -> Result<Self> {
        Self::parse_unreserved(name)
    }
}

impl Event {
    #[deprecated(note = "use `Event::estimated_bytes`")]
    pub fn weight(&self) -> usize {
        self.estimated_bytes()
    }
}

impl Hold {
    #[deprecated(note = "use `Hold::status`")]
    pub fn standing(&self, at: Time) -> ApprovalStatus {
        self.status(at)
    }
}

impl OpenFile {
    #[deprecated(note = "use `OpenFile::estimated_bytes`")]
    pub fn weight(&self) -> usize {
        self.estimated_bytes()
    }
}

impl Tail {
    #[deprecated(note = "use `Tail::trim`")]
    pub fn shed(self, tips: &BTreeMap<Tenant, Tip>) -> Result<()> {
        self.trim(tips)
    }
}

impl Chainer<'_> {
    /// Answers submissions from the front of the queue within one transaction, with any backfill inside it.
    #[deprecated(note = "use `Gate::submit`")]
    pub fn run_queue(
        &self,
        state_store: &mut dyn StateStore,
        queue: &mut VecDeque<Submission>,
        trail: impl Fn(&Tenant) -> Result<Trail>,
    ) -> Result<Vec<Answer>> {
        self.answer_queue(state_store, queue, None, Front::LookedUp, |_, backfill| {
            let backfilled = trail(&backfill.tenant).and_then(|trail| backfill.run_after(0, &trail, self.digester()));
            Ok(Some(backfilled))
        })
    }

    #[deprecated(note = "use `Chainer::backfill`")]
    pub fn seeding(&self, state_store: &mut dyn StateStore, submission: &Submission) -> Result<Option<Backfill>> {
        self.backfill(state_store, submission)
    }
}

// The released `Batcher` had these auto traits. It holds only queues, which a panic leaves whole.
impl UnwindSafe for Batcher {}
impl RefUnwindSafe for Batcher {}
