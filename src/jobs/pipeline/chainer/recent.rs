//! The latest decisions of one partition, by which most messages find the decision that they name without the trail.

use crate::domain::{
    Result, Tenant,
    digest::{Digest, Key},
    event::{Cell, Event, Kind, Row, SUBJECT},
    view::Details,
};
use crate::storage::log::kafka::{ArchiveOffset, Topic, broker::Broker};
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

/// How much memory the decisions may take.
const BYTES_MAX: usize = 32 << 20;
/// The memory of one decision, apart from its text.
const ENTRY_BYTES: usize = 512;
/// How many records of the audit topic are read at the start.
const RECORDS_AT_START: i64 = 20_000;

/// It is only a cache: a decision that it lacks is looked up in the trail, with the same result.
#[derive(Default)]
pub(super) struct RecentDecisions {
    by_name: HashMap<Key, Arc<Entry>>,
    oldest_first: VecDeque<Arc<Entry>>,
    bytes: usize,
}

/// What a message copies from its decision.
struct Entry {
    names: Vec<Key>,
    id: String,
    seq: i64,
    request_id: Option<String>,
    subject: [Option<Box<str>>; SUBJECT.len()],
}

impl RecentDecisions {
    /// Starts with the end of the partition's audit topic.
    pub fn load(broker: &dyn Broker, partition: i32) -> Result<Self> {
        let mut recent = Self::default();
        let (first, end) = broker.offsets(Topic::Audit, partition)?;
        let start = first.max(end - RECORDS_AT_START);
        if start < end {
            broker.cursor("reader", Topic::Audit, partition, start)?.read_to(end, &mut |record| {
                if let Ok(event) = ArchiveOffset::event_in(record.payload) {
                    recent.add(&event);
                }
                Ok(true)
            })?;
        }
        Ok(recent)
    }

    /// Takes in a decision. A release repeats all that is needed of its decision, whose receipt is then due.
    pub fn add(&mut self, event: &Event) {
        let Some(entry) = Entry::of(event) else { return };
        let entry = Arc::new(entry);
        for name in &entry.names {
            // A request id that was used again names its latest decision.
            let is_latest = self.by_name.get(name).is_none_or(|known| known.seq <= entry.seq);
            if is_latest {
                self.by_name.insert(*name, entry.clone());
            }
        }
        self.bytes += entry.bytes();
        self.oldest_first.push_back(entry);
        while self.bytes > BYTES_MAX {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        let Some(entry) = self.oldest_first.pop_front() else { return };
        self.bytes -= entry.bytes();
        for name in &entry.names {
            if self.by_name.get(name).is_some_and(|known| Arc::ptr_eq(known, &entry)) {
                self.by_name.remove(name);
            }
        }
    }

    /// The decision with this event id or request id. It has only the fields that a message copies.
    pub fn find(&self, tenant: &Tenant, name: &str) -> Option<Event> {
        let entry = self.by_name.get(&key_of(tenant, name))?;
        let mut decision =
            Event { id: entry.id.clone(), seq: entry.seq, request_id: entry.request_id.clone(), ..Event::default() };
        for (column, value) in SUBJECT.into_iter().zip(&entry.subject) {
            decision.set(column, value.as_deref().map_or(Cell::Null, Cell::Text)).ok()?;
        }
        Some(decision)
    }
}

impl Entry {
    fn of(event: &Event) -> Option<Self> {
        let mut names = vec![key_of(&event.tenant, &event.id)];
        let mut id = &event.id;
        let mut seq = event.seq;
        match Row::kind(event)? {
            Kind::Decided | Kind::Escalation => {}
            Kind::Released => {
                id = event.r#ref.as_ref()?;
                seq = event.about_seq()?;
                names.push(key_of(&event.tenant, id));
            }
            _ => return None,
        }
        // An event's own id outranks a request id that was chosen to look like one, and only the trail has all of those.
        if let Some(request_id) = event.request_id.as_ref().filter(|id| !id.starts_with("evt_")) {
            names.push(key_of(&event.tenant, request_id));
        }
        let subject = SUBJECT.map(|column| event.text(column).map(Box::from));
        Some(Self { names, id: id.clone(), seq, request_id: event.request_id.clone(), subject })
    }

    fn bytes(&self) -> usize {
        let subject_bytes: usize = self.subject.iter().flatten().map(|text| text.len()).sum();
        ENTRY_BYTES + subject_bytes + self.request_id.as_ref().map_or(0, String::len)
    }
}

fn key_of(tenant: &Tenant, name: &str) -> Key {
    Digest::of_parts(&[tenant.as_str().as_bytes(), b"/", name.as_bytes()]).key()
}
