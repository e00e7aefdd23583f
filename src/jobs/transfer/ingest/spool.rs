//! Holds an ingest's submissions until all are read, and gives each tenant's back in order of time.
//!
//! Records that do not fit in memory go to a temporary file. Each record has these parts:
//!
//! 1. the number of its tenant's group in two big-endian bytes, and its time in eight;
//! 2. its number in the input, in eight big-endian bytes, so that records of one time keep their order;
//! 3. a `Header`, in postcard;
//! 4. the submission, in Avro.

use super::line::Line;
use crate::domain::{
    Context, Error, Result, Tenant,
    digest::{Digest, Key, RequestKey},
    message::Submission,
    proposal::message::{MessageKind, id_of_kind, retry_id, set_senders_id},
    time::Time,
};
use crate::encoding::avro::Record;
use crate::storage::sort::Sorter;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// How much memory a sorter may use before it writes to its file.
pub(super) const SORT_BYTES: usize = 64 << 20;
pub(super) const UNREADABLE: &str = "cannot read a temporary file";
const UNWRITABLE: &str = "cannot write a temporary file";

/// Takes only submissions, which are masked already, so that nothing unmasked reaches the temporary file.
pub(super) struct Spool {
    sorter: Sorter,
    /// How many records have been added.
    count: u64,
    /// Each tenant's group, which goes by where the tenant first appears in the input.
    groups: HashMap<Tenant, u16>,
    tenants_per_group: usize,
}

/// A submission that is ready for the spool. Any thread may make one.
pub(super) struct Encoded {
    tenant: Tenant,
    at: Time,
    header: Vec<u8>,
    submission: Vec<u8>,
}

/// What finding repeats needs of a record, so that its submission need not be decoded for that. Digests are plain
/// arrays here, because `Digest` and `Key` serialize as hex.
#[derive(Serialize, Deserialize)]
struct Header {
    file: u32,
    line: u64,
    request_hash: [u8; 32],
    id: RecordId,
}

#[derive(Serialize, Deserialize)]
enum RecordId {
    /// The record has an id, and this is its `id_key`.
    Given { key: [u8; 16] },
    /// The record has no id, so one is derived from its request hash.
    Derived {
        tenant_key: [u8; 16],
        /// A request hash is sealed only if the policy withholds something. This is the form that the record's hash
        /// does not have, which an earlier ingest under another policy may have used.
        other_hash: [u8; 32],
        /// `None` for a proposal.
        kind: Option<MessageKind>,
    },
}

/// A record as the spool gives it back.
pub(super) struct SpooledRecord<'a> {
    /// The record's position in the spool's order, from 0.
    pub index: usize,
    at: Time,
    header: Header,
    /// For a record with no id, how many records with the same time and content came before it in its file.
    occurrence: u32,
    encoded: &'a [u8],
}

impl Encoded {
    /// `unsealed_hash` is the digest of the submission's proposal, and is given only if that has no id.
    pub fn new(
        request_key: &RequestKey,
        line: Line,
        submission: Submission,
        unsealed_hash: Option<Digest>,
    ) -> Result<Self> {
        let header = Self::header(request_key, line, &submission, unsealed_hash)?;
        Ok(Self {
            header: postcard::to_allocvec(&header).or_failed(UNWRITABLE)?,
            submission: submission.encode()?,
            at: submission.draft.at,
            tenant: submission.draft.tenant,
        })
    }

    fn header(
        request_key: &RequestKey,
        line: Line,
        submission: &Submission,
        unsealed_hash: Option<Digest>,
    ) -> Result<Header> {
        let draft = &submission.draft;
        let tenant_key = Key::of(draft.tenant.as_str());
        let request_hash: Digest = draft.request_hash.as_deref().unwrap_or_default().parse()?;
        let id = match unsealed_hash {
            Some(unsealed) => {
                let other_hash = if unsealed == request_hash { request_key.seal(&unsealed) } else { unsealed };
                RecordId::Derived { tenant_key: tenant_key.0, other_hash: other_hash.0, kind: MessageKind::of(draft) }
            }
            None => {
                let given = retry_id(draft).unwrap_or_default();
                RecordId::Given { key: id_key(tenant_key, &given).0 }
            }
        };
        let Line(file, line) = line;
        Ok(Header { file, line, request_hash: request_hash.0, id })
    }
}

impl Spool {
    pub fn new(tenants_per_group: usize) -> Self {
        Self { sorter: Sorter::new(SORT_BYTES), count: 0, groups: HashMap::new(), tenants_per_group }
    }

    pub fn push(&mut self, record: &Encoded) -> Result<()> {
        self.count += 1;
        let Time(at) = record.at;
        let group = self.group_of(&record.tenant);
        self.sorter.push(&[
            &group.to_be_bytes(),
            &at.to_be_bytes(),
            &self.count.to_be_bytes(),
            &record.header,
            &record.submission,
        ])
    }

    fn group_of(&mut self, tenant: &Tenant) -> u16 {
        if let Some(group) = self.groups.get(tenant) {
            return *group;
        }
        let group = u16::try_from(self.groups.len() / self.tenants_per_group).unwrap_or(u16::MAX);
        self.groups.insert(tenant.clone(), group);
        group
    }

    /// Gives every record, group by group and in order of time. It may be called again.
    pub fn for_each(&mut self, mut each: impl FnMut(SpooledRecord) -> Result<()>) -> Result<()> {
        let mut index = 0;
        let mut occurrences = Occurrences::default();
        self.sorter.for_each(|bytes| {
            let (at, rest) = split_sort_key(bytes).ok_or_else(|| Error::failed(UNREADABLE))?;
            let (header, encoded) = postcard::take_from_bytes::<Header>(rest).or_failed(UNREADABLE)?;
            let occurrence = match header.id {
                RecordId::Given { .. } => 0,
                RecordId::Derived { .. } => occurrences.next(at, &header),
            };
            let record = SpooledRecord { index, at, header, occurrence, encoded };
            index += 1;
            each(record)
        })
    }
}

/// Splits a record into its time and what follows the sort key.
fn split_sort_key(record: &[u8]) -> Option<(Time, &[u8])> {
    let (_group, rest) = record.split_first_chunk::<2>()?;
    let (at, rest) = rest.split_first_chunk()?;
    let (_input_order, rest) = rest.split_first_chunk::<8>()?;
    Some((Time(i64::from_be_bytes(*at)), rest))
}

/// Counts equal records that have no id. Only those of the latest time are remembered, which bounds the memory.
#[derive(Default)]
struct Occurrences {
    at: Time,
    /// By the number of the file, and the start of the request hash.
    counts: HashMap<(u32, Key), u32>,
}

impl Occurrences {
    /// Counts a record, and gives how many equal ones came before it.
    fn next(&mut self, at: Time, header: &Header) -> u32 {
        if at != self.at {
            self.at = at;
            // Clearing would keep the capacity, and each later clearing would have to go over all of it.
            self.counts = HashMap::new();
        }
        let content = Digest(header.request_hash).key();
        let count = self.counts.entry((header.file, content)).or_insert(0);
        let earlier = *count;
        *count += 1;
        earlier
    }
}

impl SpooledRecord<'_> {
    pub fn line(&self) -> Line {
        Line(self.header.file, self.header.line)
    }

    pub fn request_hash(&self) -> Digest {
        Digest(self.header.request_hash)
    }

    /// The size of the encoded submission, in bytes.
    pub fn size(&self) -> usize {
        self.encoded.len()
    }

    /// The `id_key` of each id under which the record may have been ingested before.
    pub fn id_keys(&self) -> impl Iterator<Item = Key> {
        let keys = match self.header.id {
            RecordId::Given { key } => [Some(Key(key)), None],
            RecordId::Derived { tenant_key, other_hash, kind } => {
                let key_for = |hash: Digest| {
                    let id = self.derived_id(hash);
                    id_key(Key(tenant_key), &kind.map_or(id.clone(), |kind| id_of_kind(kind, &id)))
                };
                [Some(key_for(self.request_hash())), Some(key_for(Digest(other_hash)))]
            }
        };
        keys.into_iter().flatten()
    }

    /// Decodes the submission, and gives it a derived id if it has none.
    pub fn submission(&self) -> Result<Submission> {
        let mut submission = Submission::decode(self.encoded)?;
        if submission.draft.request_id.is_none() {
            set_senders_id(&mut submission.draft, self.derived_id(self.request_hash()));
        }
        Ok(submission)
    }

    /// The id of a record that has none. It comes from the record's content, time and occurrence, so that a second
    /// ingest of the same file derives the same ids.
    fn derived_id(&self, request_hash: Digest) -> String {
        let Time(at) = self.at;
        let digest = Digest::of_parts(&[&request_hash.0, &at.to_be_bytes(), &self.occurrence.to_be_bytes()]);
        format!("req_{digest:.32}")
    }
}

/// A key of fixed length that stands for one tenant's request id. `tenant_key` is the `Key` of the tenant's name.
pub(super) fn id_key(tenant_key: Key, id: &str) -> Key {
    Digest::of_parts(&[&tenant_key.0, id.as_bytes()]).key()
}
