//! Evaluated requests that wait to be written together, and where they were read.

use crate::domain::{Result, Tenant, message::Submission};
use crate::encoding::avro::Record;
use crate::storage::log::kafka::{BorrowedMessage, Message};
use std::collections::BTreeMap;

const RECORDS_MAX: usize = 2000;
const BYTES_MAX: usize = 16 << 20;

/// A submission as the decisions topic holds it.
pub(super) struct Encoded {
    pub tenant: Tenant,
    pub payload: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub submissions: Vec<Encoded>,
    bytes: usize,
    runs: Vec<RecordRun>,
}

/// Records that were read one after another from one partition.
struct RecordRun {
    topic: String,
    partition: i32,
    next_offset: i64,
    records: usize,
}

impl Encoded {
    pub fn of(submission: &Submission) -> Result<Self> {
        Ok(Self { tenant: submission.draft.tenant.clone(), payload: submission.encode()? })
    }
}

impl Batch {
    pub fn add(&mut self, request: &BorrowedMessage, submission: &Submission) -> Result<()> {
        let encoded = Encoded::of(submission)?;
        self.bytes += encoded.payload.len();
        self.submissions.push(encoded);

        let next_offset = request.offset() + 1;
        match self.runs.last_mut() {
            Some(run) if run.partition == request.partition() && run.topic == request.topic() => {
                run.next_offset = next_offset;
                run.records += 1;
            }
            _ => {
                let topic = request.topic().to_owned();
                self.runs.push(RecordRun { topic, partition: request.partition(), next_offset, records: 1 });
            }
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.submissions.len() >= RECORDS_MAX || self.bytes >= BYTES_MAX
    }

    /// A topic may come more than once.
    pub fn records_by_topic(&self) -> impl Iterator<Item = (&str, usize)> {
        self.runs.iter().map(|run| (run.topic.as_str(), run.records))
    }

    /// The next offset to read, by topic and partition. Of a partition's runs, the last one counts.
    pub fn next_offsets(&self) -> BTreeMap<(String, i32), i64> {
        self.runs.iter().map(|run| ((run.topic.clone(), run.partition), run.next_offset)).collect()
    }
}
