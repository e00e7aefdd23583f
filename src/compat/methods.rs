//! The released names of renamed methods.

use crate::domain::{
    Result, Tenant,
    approval::{ApprovalStatus, Hold},
    event::Event,
    message::Submission,
    time::Time,
};
use crate::encoding::chain::Tip;
use crate::jobs::{decide::batcher::Batcher, pipeline::chainer::Chainer, query::backfill::Backfill};
use crate::storage::{
    archive::OpenFile,
    log::{StateStore, Tail},
};
use std::{
    collections::BTreeMap,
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
    #[deprecated(note = "use `Chainer::backfill`")]
    pub fn seeding(&self, state_store: &mut dyn StateStore, submission: &Submission) -> Result<Option<Backfill>> {
        self.backfill(state_store, submission)
    }
}

// The released `Batcher` had these auto traits. It holds only queues, which a panic leaves whole.
impl UnwindSafe for Batcher {}
impl RefUnwindSafe for Batcher {}
