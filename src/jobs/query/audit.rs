//! Questions about the trail: lists, counts, sessions, and finding an event by any of its names.

use super::selection::Selection;
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    decision::{Outcome, Score},
    event::{Column, Event, Kind, Row, Seq, Type},
    json::Shape,
    policy::field::{Field, Reader, Value},
    text,
    time::{HOUR, Time},
    view::Details,
};
use crate::encoding::{batch::Batch, event_json};
use crate::storage::trail::{EvidenceChecker, Flow, Query, Trail};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

/// Gives the selected events, chain after chain. Few matches are found on few columns before whole rows are read.
pub fn each(
    trail: &Trail,
    selection: &Selection,
    after: &BTreeMap<Tenant, Seq>,
    each: impl FnMut(Event) -> Flow,
) -> Flow {
    each_or_fault(trail, selection, after, each, Err)
}

/// `each`, where `on_fault` says whether to go on past an event of a whole range that fails its hashes.
pub(crate) fn each_or_fault(
    trail: &Trail,
    selection: &Selection,
    after: &BTreeMap<Tenant, Seq>,
    mut each: impl FnMut(Event) -> Flow,
    mut on_fault: impl FnMut(Error) -> Result<()>,
) -> Flow {
    for tenant in selection.tenants(trail)? {
        let first = after.get(&tenant).map_or(1, |seq| seq + 1);
        let taken =
            |batch: &Batch| batch.rows().filter(|row| selection.takes(row)).map(|row| row.seq()).collect::<Vec<_>>();
        let flow = match selection.is_narrow() {
            true => trail.scan(&tenant, &selection.query(&[]).seqs(first, Seq::MAX), taken, |_, seqs| {
                trail
                    .events(&tenant, &seqs)?
                    .into_iter()
                    .map(&mut each)
                    .find(|flow| *flow != Ok(true))
                    .unwrap_or(Ok(true))
            }),
            false => {
                let mut checker = EvidenceChecker::new(trail, &tenant);
                trail.rows(&tenant, &selection.query(Column::ALL).seqs(first, Seq::MAX), |row| {
                    checker.check_link(row).or_else(&mut on_fault)?;
                    if !selection.takes(row) {
                        return Ok(true);
                    }
                    let event = Event::from_row(row)?;
                    checker.check(&event).or_else(&mut on_fault)?;
                    each(event)
                })
            }
        };
        if !flow? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// An event's place in the order by time, which is what pages go by.
pub type PageCursor = (Time, Tenant, Seq);

/// The newest `limit` selected events before a place, newest first, and how many there are in all before it.
pub fn newest(
    trail: &Trail,
    selection: &Selection,
    before: Option<&PageCursor>,
    limit: usize,
) -> Result<(Vec<Event>, u64)> {
    let (mut kept, mut count) = (BinaryHeap::new(), 0);
    for tenant in selection.tenants(trail)? {
        let is_before =
            |at: Time, seq: Seq| before.is_none_or(|(time, other, last)| (at, &tenant, seq) < (*time, other, *last));
        let taken = |batch: &Batch| {
            let mut places: Vec<_> = batch
                .rows()
                .filter(|row| selection.takes(row) && is_before(row.at(), row.seq()))
                .map(|row| (row.at(), row.seq()))
                .collect();
            places.sort_unstable();
            (places.len() as u64, places.split_off(places.len().saturating_sub(limit)))
        };
        trail.scan(&tenant, &selection.query(&[]), taken, |_, (found, places)| {
            count += found;
            kept.extend(places.into_iter().map(|(at, seq)| std::cmp::Reverse((at, tenant.clone(), seq))));
            (limit..kept.len()).for_each(|_| drop(kept.pop()));
            Ok(true)
        })?;
    }
    let mut events = fetch(trail, kept.into_iter().map(|std::cmp::Reverse((_, tenant, seq))| (tenant, seq)))?;
    events.sort_by(|a, b| (b.at, &b.tenant, b.seq).cmp(&(a.at, &a.tenant, a.seq)));
    Ok((events, count))
}

pub fn fetch(trail: &Trail, places: impl IntoIterator<Item = (Tenant, Seq)>) -> Result<Vec<Event>> {
    let places: Vec<_> = places.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
    let chains = places
        .chunk_by(|a, b| a.0 == b.0)
        .map(|chain| trail.events(&chain[0].0, &chain.iter().map(|(_, seq)| *seq).collect::<Vec<_>>()));
    Ok(chains.collect::<Result<Vec<_>>>()?.concat())
}

#[derive(Debug, Serialize)]
pub struct ValueCount {
    /// As stored; null where the field is absent.
    pub value: Box<serde_json::value::RawValue>,
    pub count: u64,
}

const VALUES_MAX: usize = 1_000_000;

/// How many selected decisions have each value of a field, the commonest first. Each item of a list counts.
pub fn count_by(trail: &Trail, selection: &Selection, name: &str) -> Result<Vec<ValueCount>> {
    let plain = Column::named(if name == "risk.score" { "risk_score" } else { name })
        .filter(|column| column.kind() != Type::Json);
    let field = if plain.is_some() { None } else { Some(Field::parse(name).map_err(Error::input)?) };
    let columns: Vec<_> = plain
        .into_iter()
        .chain(field.iter().filter_map(|field| field.column))
        .chain([Column::Kind, Column::Withheld])
        .collect();
    let any_kind = plain == Some(Column::Kind) || selection.globs.iter().any(|(column, _)| *column == Column::Kind);
    let count = |batch: &Batch| {
        let mut counts = HashMap::<String, u64>::new();
        for row in
            batch.rows().filter(|row| (any_kind || row.kind().is_some_and(Kind::is_decision)) && selection.takes(row))
        {
            let (reader, mut written) = (Reader::new(&row, Score::default(), false), String::new());
            plain.inspect(|column| event_json::write_cell(*column, row.cell(*column), &mut written));
            let whole = crate::domain::json::Json(&written);
            let values: BTreeSet<_> = match &field {
                None if whole.shape() == Shape::List => whole.items().map(|item| item.0.to_owned()).collect(),
                None => [written.clone()].into(),
                Some(field) => reader.items(&reader.read(field)).iter().map(as_json).collect(),
            };
            values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
        }
        counts
    };
    let mut counts = HashMap::<String, u64>::new();
    for tenant in selection.tenants(trail)? {
        trail.scan(&tenant, &selection.query(&columns), count, |_, more| {
            more.into_iter().for_each(|(value, count)| *counts.entry(value).or_default() += count);
            if counts.len() > VALUES_MAX {
                Err(Error::input(format!("{} has over a million values; narrow the selection", text::quote(name))))
            } else {
                Ok(true)
            }
        })?;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    Ok(counts
        .into_iter()
        .filter_map(|(value, count)| {
            Some(ValueCount { value: serde_json::value::RawValue::from_string(value).ok()?, count })
        })
        .collect())
}

fn as_json(value: &Value) -> String {
    match value {
        Value::Absent => "null".to_owned(),
        Value::Hidden { .. } => crate::domain::json::quoted(&value.describe()),
        _ => value.describe(),
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Session {
    pub session_id: String,
    pub tenant: Tenant,
    pub agent: Option<String>,
    pub first_at: Time,
    pub last_at: Time,
    pub decisions: u64,
    pub outcomes: BTreeMap<Outcome, u64>,
    /// What the caller said when the session ended.
    pub outcome: Option<String>,
}

/// Whether the session has events, and none of them is this agent's.
pub fn is_session_of_others(trail: &Trail, tenant: &Tenant, session: &str, agent: &str) -> Result<bool> {
    let (selection, mut of_others) = (Selection { session: Some(session.to_owned()), ..Selection::default() }, false);
    if trail.tenants()?.contains(tenant) {
        trail.rows(tenant, &selection.query(&[Column::Session, Column::Agent]), |row| {
            if !selection.takes(row) {
                return Ok(true);
            }
            of_others = row.text(Column::Agent) != Some(agent);
            Ok(of_others)
        })?;
    }
    Ok(of_others)
}

/// The selected sessions, the most recently active first.
pub fn sessions(trail: &Trail, selection: &Selection) -> Result<Vec<Session>> {
    let mut found = Vec::new();
    for tenant in selection.tenants(trail)? {
        let mut open = HashMap::<String, Session>::new();
        trail.rows(
            &tenant,
            &selection.query(&[Column::Session, Column::Kind, Column::Agent, Column::Outcome, Column::Detail]),
            |row| {
                let Some(name) = row.text(Column::Session).filter(|_| selection.takes(row)) else { return Ok(true) };
                let session = open.entry(name.to_owned()).or_insert_with(|| Session {
                    session_id: name.to_owned(),
                    tenant: tenant.clone(),
                    agent: row.text(Column::Agent).map(str::to_owned),
                    first_at: row.at(),
                    last_at: row.at(),
                    decisions: 0,
                    outcomes: BTreeMap::new(),
                    outcome: None,
                });
                session.last_at = session.last_at.max(row.at());
                if let Some(outcome) = row.outcome().filter(|_| row.kind().is_some_and(Kind::is_decision)) {
                    session.decisions += 1;
                    *session.outcomes.entry(outcome).or_default() += 1;
                } else if matches!(row.kind(), Some(Kind::SessionEnded | Kind::SessionEscalated)) {
                    session.outcome = row.stated_outcome().map(Into::into);
                }
                Ok(true)
            },
        )?;
        found.extend(open.into_values());
    }
    found.sort_by(|a, b| (b.last_at, &b.tenant, &b.session_id).cmp(&(a.last_at, &a.tenant, &a.session_id)));
    Ok(found)
}

/// The selected decisions by outcome, for each hour that had any.
pub fn by_hour(trail: &Trail, selection: &Selection) -> Result<BTreeMap<Time, BTreeMap<Outcome, u64>>> {
    let mut hours = BTreeMap::<Time, BTreeMap<Outcome, u64>>::new();
    for tenant in selection.tenants(trail)? {
        trail.rows(&tenant, &selection.query(&[Column::Outcome]), |row| {
            if let Some(outcome) = row.outcome().filter(|_| selection.takes(row)) {
                *hours.entry(Time(row.at().0 / HOUR * HOUR)).or_default().entry(outcome).or_default() += 1;
            }
            Ok(true)
        })?;
    }
    Ok(hours)
}

const NAMES: [Column; 4] = [Column::Id, Column::RequestId, Column::Hash, Column::PayloadHash];
const PREFIX_LEAST: usize = 4;

/// The places of the events that go by a name: an id, a request id, a hash, the start of one, or `tenant#seq`.
pub fn locate(trail: &Trail, only: Option<&Tenant>, name: &str) -> Result<Vec<(Tenant, Seq)>> {
    let tenants = Selection { tenant: only.cloned(), ..Selection::default() }.tenants(trail)?;
    let bare = name.strip_prefix("sha256:").unwrap_or(name).trim_end_matches('…');
    let is_hex = bare.bytes().all(|byte| byte.is_ascii_hexdigit());
    let hash = if is_hex { bare.to_ascii_lowercase() } else { bare.to_owned() };
    let search = |columns: &[Column], name: &str, exact: bool| -> Result<Vec<_>> {
        let mut query = Query::of(&[columns, &[Column::Kind]].concat());
        query.probe = exact.then(|| (columns.to_vec(), name.to_owned()));
        let mut found = Vec::new();
        let mut damage = None;
        for tenant in &tenants {
            let goes_by = |row: &dyn Row, column: Column| {
                // A release or a refusal repeats a request's id and payload, but they name its decision.
                let is_own = matches!(column, Column::Id | Column::Hash)
                    || !matches!(row.kind(), Some(Kind::Released | Kind::Refused));
                is_own
                    && row.text(column).is_some_and(|value| if exact { value == name } else { value.starts_with(name) })
            };
            let picked = trail.pick(tenant, &query, |row| {
                columns.iter().any(|column| goes_by(row, *column)).then(|| (tenant.clone(), row.seq()))
            });
            match picked {
                Ok(places) => found.extend(places),
                Err(error) if error.kind() == ErrorKind::Damaged => damage = Some(error),
                Err(error) => return Err(error),
            }
        }
        // An id or a hash that one chain has is in no other, so a damaged chain need not be searched.
        let is_unique = !found.is_empty() && !columns.contains(&Column::RequestId) && exact;
        match damage {
            Some(error) if !is_unique => Err(error),
            _ => Ok(found),
        }
    };
    // An event's own id outranks a request id that an agent chose to look like it.
    let (ids, hashes) = (name.starts_with("evt_"), is_hex && hash.len() == 64);
    let mut steps: Vec<(&[Column], &str, bool)> = Vec::new();
    steps.extend(
        [(&NAMES[..1], name, true)]
            .into_iter()
            .filter(|_| ids)
            .chain([(&NAMES[2..], &*hash, true)].into_iter().filter(|_| hashes)),
    );
    if let Some((tenant, seq)) =
        name.rsplit_once('#').and_then(|(tenant, seq)| Some((tenant.parse::<Tenant>().ok()?, seq.parse().ok()?)))
        && tenants.contains(&tenant)
        && (trail.start(&tenant)..=trail.length(&tenant)?).contains(&seq)
    {
        return Ok(vec![(tenant, seq)]);
    }
    steps.push((&NAMES[1..2], name, true));
    if bare.len() >= PREFIX_LEAST && !hashes {
        steps.push(if ids {
            (&NAMES[..1], bare, false)
        } else if is_hex {
            (&NAMES[1..], &hash, false)
        } else {
            (&NAMES[1..2], bare, false)
        });
    }
    for (columns, name, exact) in steps {
        let found = search(columns, name, exact)?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    Err(Error::not_found(format!("no event has the id or hash {}; `precedent audit` lists events", text::quote(name))))
}

/// The one event that goes by a name.
pub fn find_one(trail: &Trail, only: Option<&Tenant>, name: &str) -> Result<Event> {
    match &locate(trail, only, name)?[..] {
        [(tenant, seq)] => trail.event(tenant, *seq),
        many => Err(Error::input(format!(
            "{} events go by {}; give an event id, or --tenant",
            many.len(),
            text::quote(name)
        ))),
    }
}

/// The decision that an event is about, or the event itself.
pub fn decision_of(trail: &Trail, event: Event) -> Result<Event> {
    match event.about_seq().filter(|seq| event.r#ref.is_some() && *seq >= trail.start(&event.tenant)) {
        Some(seq) => trail.event(&event.tenant, seq),
        None => Ok(event),
    }
}

pub fn find_decision(trail: &Trail, only: Option<&Tenant>, name: &str) -> Result<Event> {
    decision_of(trail, find_one(trail, only, name)?)
}

/// The later events that are about this one.
pub fn about(trail: &Trail, event: &Event) -> Result<Vec<Event>> {
    let query = Query::of(&[Column::Ref]).seqs(event.seq + 1, Seq::MAX).probing(&[Column::Ref], &event.id);
    trail.find(&event.tenant, &query, |row| row.text(Column::Ref) == Some(&event.id))
}
