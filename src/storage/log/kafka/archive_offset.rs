//! How far a partition of the audit topic is archived, and how that topic's records are read.

use crate::domain::{
    Context, Result, Tenant,
    event::{Event, check_format},
};
use crate::encoding::{avro::Record, chain::Tip};
use crate::storage::archive::Archive;
use rdkafka::{Message, message::BorrowedMessage};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How far one partition of the audit topic is archived. It is stored in the archive, because it is true of that
/// archive alone, and because a consumer group's offsets expire.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ArchiveOffset {
    /// The first offset that may not be archived yet.
    pub offset: i64,
    /// How far each of the partition's chains reaches before that offset.
    pub tips: BTreeMap<Tenant, Tip>,
    #[serde(skip)]
    object_name: String,
}

impl ArchiveOffset {
    pub fn load(archive: &Archive, topic_id: &str, partition: i32) -> Result<Self> {
        let object_name = format!("marks/{topic_id}-{partition}.json");
        let stored: Self = archive.store.get_json(&object_name)?.unwrap_or_default();
        Ok(Self { object_name, ..stored })
    }

    pub fn save(&self, archive: &Archive) -> Result<()> {
        let json = serde_json::to_vec(self).or_failed("cannot write a mark")?;
        archive.store.put(&self.object_name, json)
    }

    /// The tenant of an audit record.
    pub fn tenant_of(message: &BorrowedMessage) -> Option<Tenant> {
        Self::tenant_in(message.key()?)
    }

    /// The tenant in an audit record's key, `<tenant>/<seq>`.
    pub fn tenant_in(key: &[u8]) -> Option<Tenant> {
        let key = str::from_utf8(key).ok()?;
        let (tenant, _seq) = key.split_once('/')?;
        tenant.parse().ok()
    }

    /// The event in an audit record's value.
    pub fn event_in(payload: Option<&[u8]>) -> Result<Event> {
        let event = Event::decode(payload.unwrap_or_default()).map_err(|error| error.at("on the audit topic"))?;
        check_format(event.format)?;
        Ok(event)
    }
}
