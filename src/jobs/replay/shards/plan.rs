//! What a sharded replay is of. It is fixed first, since shards start at different times and the trail goes on.

use crate::domain::{
    Context, Error, Result, Tenant,
    decision::ENGINE,
    digest::Digest,
    event::{Column, Seq},
    policy::Policy,
    time::DAY,
};
use crate::encoding::chain::Tip;
use crate::jobs::{
    policies::Compiled,
    replay::{Candidate, Replay, lane::Rules, report::Builder},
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
    format!("precedent {}, engine {ENGINE}, shards 1", env!("CARGO_PKG_VERSION"))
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
    /// For each candidate that is one policy for every tenant, its hash.
    fixed: Vec<Option<String>>,
    documents: BTreeMap<String, String>,
    chains: BTreeMap<Tenant, Chain>,
    pub(super) shards: Vec<Vec<Part>>,
    #[serde(skip)]
    id: OnceLock<Digest>,
}

#[derive(Serialize, Deserialize)]
struct Chain {
    tip: Tip,
    /// For each candidate: whether it is the recorded versions, and its policies' hashes.
    rules: Vec<(bool, Vec<String>)>,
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
        let (compiled, mut documents, mut chains, mut parts) =
            (Compiled::default(), BTreeMap::new(), BTreeMap::new(), Vec::new());
        let mut keep = |policy: &Arc<Policy>| {
            documents.entry(policy.hash.clone()).or_insert_with(|| policy.document.clone());
            policy.hash.clone()
        };
        let fixed = candidates
            .iter()
            .map(|(_, candidate)| if let Candidate::Policy(policy) = candidate { Some(keep(policy)) } else { None })
            .collect();
        for tenant in replay.tenants()? {
            // The end comes first, so that every version that is recorded up to it is found.
            let last = replay.trail.length(&tenant)?;
            let Some(tip) = tip_at(replay.trail, &tenant, last)? else { continue };
            let rules = candidates
                .iter()
                .map(|(_, candidate)| replay.rules(candidate, &tenant, &compiled))
                .collect::<Result<Vec<_>>>()?;
            parts.extend(wanted(replay.trail, &tenant, &replay.query(&rules), last)?);
            let rules =
                rules.iter().map(|rules| (rules.is_recorded, rules.policies.iter().map(&mut keep).collect())).collect();
            chains.insert(tenant, Chain { tip, rules });
        }
        let (names, shards) =
            (candidates.iter().map(|(name, _)| name.clone()).collect(), cut(&parts, count.clamp(1, SHARDS_MAX)));
        Ok(Self {
            made_by: build(),
            names,
            filters,
            keeps_lines,
            fixed,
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

    fn policy(&self, hash: &str, compiled: &Compiled) -> Result<Arc<Policy>> {
        compiled.of(self.documents.get(hash).ok_or_else(Self::altered)?)
    }

    pub(super) fn rules(&self, tenant: &Tenant, compiled: &Compiled) -> Result<Vec<Rules>> {
        let rules = |(is_recorded, hashes): &(bool, Vec<String>)| {
            let mut policies = hashes.iter().map(|hash| self.policy(hash, compiled)).collect::<Result<Vec<_>>>()?;
            if *is_recorded {
                Ok(Rules::recorded(policies))
            } else {
                policies.pop().map(Rules::candidate).ok_or_else(Self::altered)
            }
        };
        let chain = self.chains.get(tenant).filter(|chain| chain.rules.len() == self.names.len());
        chain.ok_or_else(Self::altered)?.rules.iter().map(rules).collect()
    }

    pub(super) fn builders(&self) -> Result<Vec<Builder>> {
        let builder = |index: usize| match self.fixed.get(index).ok_or_else(Self::altered)? {
            Some(hash) => Ok(Builder::new(&Candidate::Policy(self.policy(hash, &Compiled::default())?))),
            None => Ok(Builder::default()),
        };
        (0..self.names.len()).map(builder).collect()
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
