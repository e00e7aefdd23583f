//! What a sharded replay is of. It is fixed first, since shards start at different times and the trail goes on.

use crate::domain::{
    Context, Error, Result, Tenant,
    decision::ENGINE,
    digest::Digest,
    event::{Column, Kind, Row, Seq},
    policy::Policy,
    time::DAY,
};
use crate::encoding::chain::Tip;
use crate::jobs::{
    PolicyCache,
    replay::{Against, Baseline, Candidate, Replay, chain_replay::Rules, report::Builder},
};
use crate::storage::{
    archive::Store,
    trail::{Query, Trail},
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

pub const SHARDS_MAX: usize = 100_000;
const NAME: &str = "plan.json";

/// Plans and results pass between the processes of one build only.
fn build() -> String {
    format!("precedent {}, engine {ENGINE}, shards 2", env!("CARGO_PKG_VERSION"))
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    made_by: String,
    /// The candidates' names.
    pub names: Vec<String>,
    /// The caller's own account of the selection, which it must give to each shard.
    pub filters: serde_json::Value,
    /// Shards hand on every changed decision, so that the merge can list them.
    pub keeps_lines: bool,
    /// For each comparison whose candidate is one policy for every tenant, its hash.
    fixed: Vec<Option<String>>,
    /// The policy in force made every decision of the range, so the comparison with the record stands for both.
    pub(super) record_is_current: bool,
    documents: BTreeMap<String, String>,
    chains: BTreeMap<Tenant, Chain>,
    pub(super) shards: Vec<Vec<Part>>,
    #[serde(skip)]
    id: OnceLock<Digest>,
}

#[derive(Serialize, Deserialize)]
struct Chain {
    tip: Tip,
    /// One for each comparison.
    rules: Vec<PlannedRules>,
}

/// `Rules`, with each policy as its hash.
#[derive(Serialize, Deserialize)]
struct PlannedRules {
    is_recorded: bool,
    policies: Vec<String>,
    against: Option<String>,
}

/// Whether one policy made every decision of a chain that the query reaches.
fn made_every_decision(trail: &Trail, tenant: &Tenant, query: &Query, policy: &Policy) -> Result<bool> {
    let query = Query { columns: vec![Column::Kind, Column::PolicyHash], ..query.clone() };
    trail.rows(tenant, &query, |row| {
        Ok(!row.kind().is_some_and(Kind::is_decision) || row.text(Column::PolicyHash) == Some(&policy.hash))
    })
}

/// A stretch of one chain, both ends included.
#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    pub tenant: Tenant,
    pub first: Seq,
    pub last: Seq,
}

fn tip_at(trail: &Trail, tenant: &Tenant, seq: Seq) -> Result<Option<Tip>> {
    Ok(trail.pick(tenant, &Query::of(&[Column::Hash]).seqs(seq, seq), |row| Some(Tip::of(row)))?.pop())
}

/// The stretches of a chain, up to `last`, that the files' names put within the query's days.
fn wanted(trail: &Trail, tenant: &Tenant, query: &Query, last: Seq) -> Result<Vec<Part>> {
    let files = trail.archive.files(tenant)?;
    let ends = files.iter().skip(1).map(|next| next.first - 1).chain([last]);
    let is_wanted = |day: i64, end: Seq| end == last || (query.since.day() <= day && day * DAY < query.until.0);
    let part = |first, last| Part { tenant: tenant.clone(), first, last };
    let parts = files
        .iter()
        .zip(ends)
        .filter(|(file, end)| is_wanted(file.day, *end))
        .map(|(file, end)| part(file.first, end.min(last)));
    Ok(parts.chain(files.is_empty().then(|| part(1, last))).filter(|part| part.first <= part.last).collect())
}

/// Cuts chains into at most `count` shards with as many wanted events each. Every event is in one part, wanted or not.
fn cut(wanted: &[Part], count: usize) -> Vec<Vec<Part>> {
    let total: Seq = wanted.iter().map(|part| part.last - part.first + 1).sum();
    let size = (total as usize).div_ceil(count) as Seq;
    let (mut shards, mut room) = (vec![Vec::<Part>::new()], size);
    for chain in wanted.chunk_by(|a, b| a.tenant == b.tenant) {
        let mut covered = 0;
        for Part { tenant, first, last } in chain {
            let mut next = *first;
            while next <= *last {
                if room == 0 {
                    shards.push(Vec::new());
                    room = size;
                }
                let (end, parts) = ((next + room - 1).min(*last), shards.last_mut().expect("there is always one"));
                match parts.last_mut().filter(|part| part.tenant == *tenant) {
                    Some(part) => part.last = end,
                    None => parts.push(Part { tenant: tenant.clone(), first: covered + 1, last: end }),
                }
                (room, next, covered) = (room - (end - next + 1), end + 1, end);
            }
        }
    }
    shards
}

impl Plan {
    pub fn new(
        replay: &Replay,
        candidates: &[(String, Candidate)],
        count: usize,
        keeps_lines: bool,
        filters: serde_json::Value,
    ) -> Result<Self> {
        Self::against(&Baseline::RECORD, replay, candidates, count, keeps_lines, filters)
    }

    pub(crate) fn against(
        baseline: &Baseline,
        replay: &Replay,
        named: &[(String, Candidate)],
        count: usize,
        keeps_lines: bool,
        filters: serde_json::Value,
    ) -> Result<Self> {
        let compiled = PolicyCache::default();
        let candidates: Vec<_> = named.iter().map(|(_, candidate)| candidate.clone()).collect();
        let compares_twice = matches!(baseline.against, Against::RecordAndCurrent);
        let mut record_is_current = compares_twice;
        let mut planned = Vec::new();
        let mut parts = Vec::new();
        for tenant in replay.tenants()? {
            // The end comes first, so that every version that is recorded up to it is found.
            let last = replay.trail.length(&tenant)?;
            let Some(tip) = tip_at(replay.trail, &tenant, last)? else { continue };
            let rules = replay.all_rules(&candidates, baseline, &tenant, &compiled)?;
            let query = replay.query(&rules);
            parts.extend(wanted(replay.trail, &tenant, &query, last)?);
            if record_is_current && let Some(in_force) = rules.last().and_then(|rules| rules.against.as_ref()) {
                record_is_current = made_every_decision(replay.trail, &tenant, &query, in_force)?;
            }
            planned.push((tenant, tip, rules));
        }
        let mut documents = BTreeMap::new();
        let mut keep = |policy: &Arc<Policy>| {
            documents.entry(policy.hash.clone()).or_insert_with(|| policy.document.clone());
            policy.hash.clone()
        };
        let comparisons = if compares_twice && !record_is_current { 2 } else { 1 };
        let mut fixed = Vec::new();
        for candidate in (0..comparisons).flat_map(|_| &candidates) {
            fixed.push(if let Candidate::Policy(policy) = candidate { Some(keep(policy)) } else { None });
        }
        let mut chains = BTreeMap::new();
        for (tenant, tip, all) in planned {
            // Where one comparison stands for both, it is the second that knows the policy in force.
            let needed = &all[all.len() - fixed.len()..];
            let plan = |rules: &Rules| PlannedRules {
                is_recorded: rules.is_recorded,
                policies: rules.policies.iter().map(&mut keep).collect(),
                against: rules.against.as_ref().map(&mut keep),
            };
            chains.insert(tenant, Chain { tip, rules: needed.iter().map(plan).collect() });
        }
        let (names, shards) =
            (named.iter().map(|(name, _)| name.clone()).collect(), cut(&parts, count.clamp(1, SHARDS_MAX)));
        Ok(Self {
            made_by: build(),
            names,
            filters,
            keeps_lines,
            fixed,
            record_is_current,
            documents,
            chains,
            shards,
            id: OnceLock::new(),
        })
    }

    fn text(&self) -> String {
        serde_json::to_string(self).expect("a plan is plain data")
    }

    pub fn id(&self) -> Digest {
        *self.id.get_or_init(|| Digest::of(self.text()))
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// A place holds one plan. Storing the same one again changes nothing.
    pub fn store(&self, place: &Store) -> Result<()> {
        if place.create(NAME, self.text())? || place.get(NAME)?.is_some_and(|stored| stored == self.text()) {
            return Ok(());
        }
        Err(Error::input(format!("{} holds another plan; give --shards a new place, or finish that one", place.url)))
    }

    pub fn load(place: &Store) -> Result<Self> {
        let missing = || {
            Error::input(format!(
                "{} holds no plan; make one with `precedent replay --shards {0} --plan COUNT`",
                place.url
            ))
        };
        let stored: serde_json::Value = place.get_json(NAME)?.ok_or_else(missing)?;
        if stored["made_by"] != build() {
            return Err(Error::input(format!(
                "the plan in {} was made by {}, and this is {}; use one build for every step",
                place.url,
                stored["made_by"],
                build()
            )));
        }
        serde_json::from_value(stored).or_damaged(format_args!("{}/{NAME} is unreadable", place.url))
    }

    fn altered() -> Error {
        Error::damaged("the plan contradicts itself; make it again in a new place")
    }

    fn policy(&self, hash: &str, compiled: &PolicyCache) -> Result<Arc<Policy>> {
        compiled.of(self.documents.get(hash).ok_or_else(Self::altered)?)
    }

    pub(super) fn rules(&self, tenant: &Tenant, compiled: &PolicyCache) -> Result<Vec<Rules>> {
        let rules = |planned: &PlannedRules| {
            let mut policies =
                planned.policies.iter().map(|hash| self.policy(hash, compiled)).collect::<Result<Vec<_>>>()?;
            if planned.is_recorded {
                return Ok(Rules::recorded(policies));
            }
            let policy = policies.pop().ok_or_else(Self::altered)?;
            Ok(match planned.against.as_ref().map(|hash| self.policy(hash, compiled)).transpose()? {
                Some(against) if !self.record_is_current => Rules::compared(policy, against),
                against => Rules { against, ..Rules::candidate(policy) },
            })
        };
        let chain = self.chains.get(tenant).filter(|chain| chain.rules.len() == self.fixed.len());
        chain.ok_or_else(Self::altered)?.rules.iter().map(rules).collect()
    }

    pub(super) fn builders(&self) -> Result<Vec<Builder>> {
        if self.fixed.len() < self.names.len() {
            return Err(Self::altered());
        }
        let builder = |fixed: &Option<String>| match fixed {
            Some(hash) => Ok(Builder::new(&Candidate::Policy(self.policy(hash, &PolicyCache::default())?))),
            None => Ok(Builder::default()),
        };
        self.fixed.iter().map(builder).collect()
    }

    /// A shard that saw another trail, or less of this one, would give a wrong count with no error.
    pub(super) fn check_chain(&self, trail: &Trail, tenant: &Tenant) -> Result<()> {
        let tip = self.chains.get(tenant).ok_or_else(Self::altered)?.tip;
        if tip_at(trail, tenant, tip.seq)? == Some(tip) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "event #{} of {tenant} is not in {} as it was planned; give the plan's --data, --kafka and --archive, or run `precedent archive` first",
            tip.seq, trail.archive.store.url
        )))
    }
}
