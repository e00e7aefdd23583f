//! Gathers what each tenant's agents do: their actions, amounts, rates and destinations.

use super::{names, survey::Survey};
use crate::domain::{
    Result, Tenant,
    decision::origins::{Digester, Observation, OriginStore},
    event::{Column, Kind, Row},
    json::{Json, Shape},
    policy::{
        addresses, field,
        origin::{Origin, Provenance},
    },
    time::{HOUR, Time},
};
use crate::jobs::query::{origins, selection::Selection};
use crate::storage::trail::Trail;
use std::collections::{BTreeMap, VecDeque};

/// The most actions, the most addresses and the most fields with amounts that are kept for one tenant.
pub(super) const NAMES_MAX: usize = 2000;
const AMOUNT_FIELDS_MAX: usize = 200;
/// How many levels of `args` are searched for amounts.
const DEPTH_MAX: usize = 2;
pub(super) const RATE_WINDOW: i64 = HOUR;

/// By the tenant's name in lower case, since a rule's `match` ignores case.
pub(super) type AllHabits = BTreeMap<String, Habits>;

#[derive(Default)]
pub(super) struct Habits {
    pub calls: u64,
    pub results: u64,
    pub first: Option<Time>,
    pub last: Time,
    /// The calls of each action.
    pub actions: BTreeMap<String, u64>,
    /// The addresses that were taken from free text, each with its calls.
    pub from_text: BTreeMap<String, u64>,
    pub calls_with_address: u64,
    pub calls_from_text: u64,
    /// By action and field.
    pub amounts: BTreeMap<(String, String), Amounts>,
    /// The most calls of one agent's session within `RATE_WINDOW`.
    pub peak_rate: usize,
    /// Some action or address was not kept, for lack of room.
    pub is_cut: bool,
}

/// A draft's bounds are round and wide, so floats are exact enough here.
pub(super) struct Amounts {
    pub count: u64,
    pub least: f64,
    pub most: f64,
    /// The values that are no numbers.
    pub others: u64,
}

/// The habits in the whole history, and those before its last fifth.
pub(super) fn gather(trail: &Trail, selection: &Selection, survey: &Survey) -> Result<(AllHabits, AllHabits)> {
    let mut whole = AllHabits::new();
    let mut early = AllHabits::new();
    for tenant in &survey.tenants {
        let name = tenant.as_str().to_lowercase();
        let both = [whole.entry(name.clone()).or_default(), early.entry(name).or_default()];
        gather_chain(trail, tenant, selection, survey, both)?;
    }
    whole.retain(|_, habits| habits.calls > 0);
    early.retain(|_, habits| habits.calls > 0);
    Ok((whole, early))
}

fn gather_chain(
    trail: &Trail,
    tenant: &Tenant,
    selection: &Selection,
    survey: &Survey,
    [whole, early]: [&mut Habits; 2],
) -> Result<()> {
    let mut query = selection.query(&origins::COLUMNS);
    query.columns.extend([Column::Action, Column::Agent]);
    if let Some(since) = selection.since {
        query.since = origins::start_of_continued_sessions(trail, tenant, since, selection.session.as_deref())?;
    }
    let mut sessions = OriginStore::default();
    let mut rates = Rates::default();
    trail.rows(tenant, &query, |row| {
        let observation = Observation::of(row, &Digester::PLAIN);
        let is_result = row.kind() == Some(Kind::Receipt) && selection.in_range(row.at());
        let is_good_call =
            row.kind() == Some(Kind::Decided) && selection.takes(row) && !survey.is_left_out(tenant, row.seq());
        let is_early = survey.last_fifth.is_some_and(|start| row.at() < start);
        let session = observation.as_ref().and_then(|observation| sessions.get(observation.session));
        let provenance_of = |address: &str| {
            session.map_or(Provenance::NONE, |origins| {
                origins.provenance(Digester::PLAIN.seal(address), Digester::PLAIN.fingerprint, row.at())
            })
        };
        let rate = if is_good_call { rates.count(row) } else { 0 };
        for habits in [&mut *whole, &mut *early].into_iter().take(1 + usize::from(is_early)) {
            habits.results += u64::from(is_result);
            if is_good_call {
                habits.add_call(row, rate, provenance_of);
            }
        }
        if let Some(observation) = &observation {
            sessions.observe(observation);
            sessions.sweep_if_due(observation);
        }
        Ok(true)
    })?;
    Ok(())
}

impl Habits {
    fn add_call(&mut self, call: &impl Row, rate: usize, provenance_of: impl Fn(&str) -> Provenance) {
        let action = call.text(Column::Action).unwrap_or_default();
        let args = call.text(Column::Args).map_or(Json::NULL, Json);
        self.calls += 1;
        self.first = Some(self.first.map_or(call.at(), |first| first.min(call.at())));
        self.last = self.last.max(call.at());
        self.peak_rate = self.peak_rate.max(rate);
        self.is_cut |= !count_name(&mut self.actions, action);

        let mut has_address = false;
        let mut is_from_text = false;
        addresses::in_json(args, |address, _| {
            has_address = true;
            if provenance_of(address).possible.single() == Some(Origin::Text) {
                is_from_text = true;
                self.is_cut |= !count_name(&mut self.from_text, address);
            }
        });
        self.calls_with_address += u64::from(has_address);
        self.calls_from_text += u64::from(is_from_text);

        if names::reading_prefix(action).is_none() && !action.contains(['*', '?']) {
            self.add_amounts(action, args, "args", DEPTH_MAX);
        }
    }

    fn add_amounts(&mut self, action: &str, object: Json, path: &str, depth: usize) {
        for (key, value) in object
            .entries()
            .filter(|(key, value)| !key.is_empty() && !key.contains(" or ") && value.shape() != Shape::Null)
        {
            let path = field::join(path, &key);
            if value.shape() == Shape::Object && depth > 1 {
                self.add_amounts(action, value, &path, depth - 1);
            }
            let place = (action.to_owned(), path);
            if !names::may_be_amount(&key)
                || (self.amounts.len() >= AMOUNT_FIELDS_MAX && !self.amounts.contains_key(&place))
            {
                continue;
            }
            let amounts =
                self.amounts.entry(place).or_insert(Amounts { count: 0, least: f64::MAX, most: f64::MIN, others: 0 });
            match serde_json::from_str::<f64>(&value.plain()) {
                Ok(number) => {
                    amounts.count += 1;
                    amounts.least = amounts.least.min(number);
                    amounts.most = amounts.most.max(number);
                }
                Err(_) => amounts.others += 1,
            }
        }
    }
}

/// Gives false if the name is new and there is no room for it.
fn count_name(counts: &mut BTreeMap<String, u64>, name: &str) -> bool {
    let has_room = counts.len() < NAMES_MAX || counts.contains_key(name);
    if has_room {
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    has_room
}

/// The times of the recent calls of each agent's session.
#[derive(Default)]
struct Rates {
    recent: BTreeMap<(String, String), VecDeque<Time>>,
    next_sweep: Time,
}

impl Rates {
    /// Gives how many calls the session has made within the window, with this one.
    fn count(&mut self, call: &impl Row) -> usize {
        let start = call.at().minus(RATE_WINDOW);
        if call.at() >= self.next_sweep {
            self.next_sweep = call.at().plus(RATE_WINDOW);
            self.recent.retain(|_, times| times.back().is_some_and(|last| *last > start));
        }
        let [agent, session] =
            [Column::Agent, Column::Session].map(|column| call.text(column).unwrap_or_default().to_owned());
        let times = self.recent.entry((agent, session)).or_default();
        while times.pop_front_if(|first| *first <= start).is_some() {}
        times.push_back(call.at());
        times.len()
    }
}
