//! Finds an event by any of its names, and the events that refer to it.

use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    event::{Column, Event, Kind, Row, Seq},
    proposal::message::MessageKind,
    text,
    view::Details,
};
use crate::encoding::batch::BatchRow;
use crate::jobs::query::selection::Selection;
use crate::storage::trail::{Query, Trail};

/// A shorter name is not tried as a prefix.
const PREFIX_LENGTH_MIN: usize = 4;
/// The number of hexadecimal digits in a whole hash.
const HASH_DIGITS: usize = 64;

/// How many of a chain's last events a server searches for a prefix.
const PREFIX_EVENTS_ON_SERVER: Seq = 1_000_000;

/// The length of a whole event id.
const EVENT_ID_LENGTH: usize = "evt_".len() + 24;

const EVENT_ID: &[Column] = &[Column::Id];
const REQUEST_ID: &[Column] = &[Column::RequestId];
const HASHES: &[Column] = &[Column::Hash, Column::PayloadHash];
const REQUEST_ID_AND_HASHES: &[Column] = &[Column::RequestId, Column::Hash, Column::PayloadHash];

#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Exact,
    Prefix,
}

/// One way to read a name: as the value, or the start of the value, of one of these columns.
struct Search {
    columns: &'static [Column],
    comparison: Comparison,
    text: String,
}

impl Search {
    fn exact(columns: &'static [Column], text: &str) -> Self {
        Self { columns, comparison: Comparison::Exact, text: text.to_owned() }
    }

    fn prefix(columns: &'static [Column], text: &str) -> Self {
        Self { columns, comparison: Comparison::Prefix, text: text.to_owned() }
    }

    /// The searches to try for a name, in order. An event's own id or hash is tried first, so that it outranks a
    /// request id which an agent chose to look like it.
    fn all_for(name: &str) -> Vec<Self> {
        // A name may have been copied from output that labels a hash, or that shortens it with an ellipsis.
        let bare = name.strip_prefix("sha256:").unwrap_or(name).trim_end_matches('…');
        let is_event_id = name.starts_with("evt_");
        let is_hex = bare.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_whole_hash = is_hex && bare.len() == HASH_DIGITS;

        let mut searches = Vec::new();
        if is_event_id {
            searches.push(Self::exact(EVENT_ID, name));
        }
        if is_whole_hash {
            searches.push(Self::exact(HASHES, &bare.to_ascii_lowercase()));
        }
        searches.push(Self::exact(REQUEST_ID, name));
        // The index knows no prefixes, so this search reads every event. A whole id or hash is the prefix of no other.
        let is_whole = is_whole_hash || (is_event_id && name.len() == EVENT_ID_LENGTH && bare == name);
        if bare.len() >= PREFIX_LENGTH_MIN && !is_whole {
            let by_prefix = if is_event_id {
                Self::prefix(EVENT_ID, bare)
            } else if is_hex {
                Self::prefix(REQUEST_ID_AND_HASHES, &bare.to_ascii_lowercase())
            } else {
                Self::prefix(REQUEST_ID, bare)
            };
            searches.push(by_prefix);
        }
        searches
    }

    /// The tenant and the `seq` of each event that matches. A prefix is sought in each chain's last `prefix_events`.
    fn run(&self, trail: &Trail, tenants: &[Tenant], prefix_events: Option<Seq>) -> Result<Vec<(Tenant, Seq)>> {
        if let Some(recent) = self.find_recent_id(trail, tenants)? {
            return Ok(vec![recent]);
        }
        let mut found = Vec::new();
        let mut damage = None;
        for tenant in tenants {
            match self.run_in_chain(trail, tenant, prefix_events) {
                Ok(seqs) => found.extend(seqs.into_iter().map(|seq| (tenant.clone(), seq))),
                Err(error) if error.kind() == ErrorKind::Damaged => damage = Some(error),
                Err(error) => return Err(error),
            }
        }
        // An id or a hash that one chain has is in no other, so a damaged chain cannot hold another match.
        let is_unique_name = self.comparison == Comparison::Exact && !self.columns.contains(&Column::RequestId);
        let is_complete = is_unique_name && !found.is_empty();
        match damage {
            Some(error) if !is_complete => Err(error),
            _ => Ok(found),
        }
    }

    fn run_in_chain(&self, trail: &Trail, tenant: &Tenant, prefix_events: Option<Seq>) -> Result<Vec<Seq>> {
        let mut query = self.query();
        if self.comparison == Comparison::Prefix
            && let Some(count) = prefix_events
        {
            query.first = (trail.length(tenant)? - count + 1).max(1);
        }
        trail.pick(tenant, &query, |row| if self.matches(row) { Some(row.seq()) } else { None })
    }

    /// Most ids that are asked for are those of new events, and an id names one event. So the log is searched first, and
    /// then the events after each chain's index, at a cost that does not depend on the history before them.
    fn find_recent_id(&self, trail: &Trail, tenants: &[Tenant]) -> Result<Option<(Tenant, Seq)>> {
        if self.columns != EVENT_ID || self.comparison != Comparison::Exact {
            return Ok(None);
        }
        for tenant in tenants {
            if let Some(first_in_log) = trail.tail.first_seq(tenant)
                && let Some(seq) = self.first_match(trail, tenant, first_in_log)?
            {
                return Ok(Some((tenant.clone(), seq)));
            }
        }
        for tenant in tenants {
            let indexed = trail.indexed(tenant)?.map_or(0, |indexed| indexed.last);
            if let Some(seq) = self.first_match(trail, tenant, indexed + 1)? {
                return Ok(Some((tenant.clone(), seq)));
            }
        }
        Ok(None)
    }

    fn first_match(&self, trail: &Trail, tenant: &Tenant, first: Seq) -> Result<Option<Seq>> {
        let mut found = None;
        let searched = trail.rows(tenant, &self.query().seqs(first, Seq::MAX), |row| {
            if self.matches(row) {
                found = Some(row.seq());
            }
            Ok(found.is_none())
        });
        match searched {
            // The search of all events reports damage, if it matters.
            Err(error) if error.kind() != ErrorKind::Damaged => Err(error),
            _ => Ok(found),
        }
    }

    fn query(&self) -> Query {
        let mut query = Query::of(self.columns);
        query.columns.push(Column::Kind);
        match self.comparison {
            Comparison::Exact => query.probing(self.columns, &self.text),
            // A bloom filter knows only whole values.
            Comparison::Prefix => query,
        }
    }

    fn matches(&self, row: &BatchRow) -> bool {
        self.columns.iter().any(|column| self.matches_column(row, *column))
    }

    fn matches_column(&self, row: &BatchRow, column: Column) -> bool {
        let Some(value) = row.text(column) else { return false };
        let is_match = match self.comparison {
            Comparison::Exact => value == self.text,
            Comparison::Prefix => value.starts_with(&self.text),
        };
        is_match && names_own_event(row, column)
    }
}

/// A release or a refusal repeats the id and the payload hash of a request, but those name the request's decision. Any
/// other message may have the same id as a proposal too.
fn names_own_event(row: &BatchRow, column: Column) -> bool {
    match column {
        Column::Id | Column::Hash => true,
        Column::RequestId if MessageKind::of(row).is_some() => false,
        _ => !matches!(row.kind(), Some(Kind::Released | Kind::Refused)),
    }
}

/// The tenant and the `seq` of each event that has this name. A name is an event id, a request id, a hash, the start of
/// one of those, or `tenant#seq`. The result is never empty.
pub fn locate(trail: &Trail, only: Option<&Tenant>, name: &str) -> Result<Vec<(Tenant, Seq)>> {
    locate_within(trail, only, name, None)
}

/// `locate` for a server, where a mistyped name must not start a scan of the whole history.
#[cfg(feature = "server")]
pub(super) fn locate_for_request(trail: &Trail, only: Option<&Tenant>, name: &str) -> Result<Vec<(Tenant, Seq)>> {
    locate_within(trail, only, name, Some(PREFIX_EVENTS_ON_SERVER))
}

fn locate_within(
    trail: &Trail,
    only: Option<&Tenant>,
    name: &str,
    prefix_events: Option<Seq>,
) -> Result<Vec<(Tenant, Seq)>> {
    let selection = Selection { tenant: only.cloned(), ..Selection::default() };
    let tenants = selection.tenants(trail)?;

    if let Some((tenant, seq)) = parse_tenant_and_seq(name)
        && tenants.contains(&tenant)
    {
        let recorded = trail.start(&tenant)..=trail.length(&tenant)?;
        if recorded.contains(&seq) {
            return Ok(vec![(tenant, seq)]);
        }
    }

    for search in Search::all_for(name) {
        let found = search.run(trail, &tenants, prefix_events)?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Err(Error::not_found(format!("no event has the id or hash {}; `precedent audit` lists events", text::quote(name))))
}

fn parse_tenant_and_seq(name: &str) -> Option<(Tenant, Seq)> {
    let (tenant, seq) = name.rsplit_once('#')?;
    Some((tenant.parse().ok()?, seq.parse().ok()?))
}

/// The event that has this name. It is an error if several have it.
pub fn find_one(trail: &Trail, only: Option<&Tenant>, name: &str) -> Result<Event> {
    find_one_within(trail, only, name, None)
}

/// `find_one` for a server, where a mistyped name must not start a scan of the whole history.
pub(crate) fn find_one_for_request(trail: &Trail, only: Option<&Tenant>, name: &str) -> Result<Event> {
    find_one_within(trail, only, name, Some(PREFIX_EVENTS_ON_SERVER))
}

fn find_one_within(trail: &Trail, only: Option<&Tenant>, name: &str, prefix_events: Option<Seq>) -> Result<Event> {
    let found = locate_within(trail, only, name, prefix_events)?;
    if let [(tenant, seq)] = found.as_slice() {
        return trail.event(tenant, *seq);
    }
    Err(Error::input(format!("{} events go by {}; give an event id, or --tenant", found.len(), text::quote(name))))
}

/// The decision that a message names: by the id of its event or of an event about it, or else by its request id. If a
/// request id was used again, the latest use counts.
pub(crate) fn named_decision(trail: &Trail, tenant: &Tenant, name: &str) -> Result<Option<Event>> {
    let by_event_id = name.starts_with("evt_").then(|| Search::exact(EVENT_ID, name));
    for search in by_event_id.into_iter().chain([Search::exact(REQUEST_ID, name)]) {
        for (_, seq) in search.run(trail, std::slice::from_ref(tenant), None)?.into_iter().rev() {
            let event = decision_of(trail, trail.event(tenant, seq)?)?;
            if Row::kind(&event).is_some_and(Kind::is_decision) {
                return Ok(Some(event));
            }
        }
    }
    Ok(None)
}

/// The decision that an event refers to. Returns the event itself if it refers to none, or if the trail is an extract
/// that begins after that decision.
pub fn decision_of(trail: &Trail, event: Event) -> Result<Event> {
    if let Some(seq) = event.about_seq()
        && event.r#ref.is_some()
        && seq >= trail.start(&event.tenant)
    {
        return trail.event(&event.tenant, seq);
    }
    Ok(event)
}

/// [`find_one`], followed by [`decision_of`].
pub fn find_decision(trail: &Trail, only: Option<&Tenant>, name: &str) -> Result<Event> {
    let event = find_one(trail, only, name)?;
    decision_of(trail, event)
}

/// The later events that refer to this one, such as its approvals, its release and its receipt.
pub fn about(trail: &Trail, event: &Event) -> Result<Vec<Event>> {
    let query = Query::of(&[Column::Ref]).seqs(event.seq + 1, Seq::MAX).probing(&[Column::Ref], &event.id);
    trail.find(&event.tenant, &query, |row| row.text(Column::Ref) == Some(&event.id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::proposal::Proposal;
    use crate::jobs::decide::gate::Gate;

    #[test]
    fn only_a_prefix_is_limited_to_the_last_events() {
        let folder = tempfile::tempdir().unwrap();
        let gate = Gate::embedded(folder.path()).unwrap();
        for id in ["older-call", "newer-call"] {
            let proposal = Proposal::from_json(&format!(r#"{{"id": "{id}", "agent": "a", "action": "pay"}}"#)).unwrap();
            gate.check(&proposal).unwrap();
        }
        let trail = gate.trail().unwrap();
        let is_found = |name, last_events| locate_within(&trail, None, name, Some(last_events)).is_ok();
        assert!(is_found("newer", 1) && is_found("older", 2) && is_found("older-call", 1));
        assert!(!is_found("older", 1));
    }
}
