//! What judged decisions add up to. Sums of any parts of a range, merged in any order, equal those of the whole.

use super::{
    judge::{Change, Comparison, Judgement},
    report::{Example, Group},
};
use crate::domain::{
    Tenant,
    decision::{Cause, Outcome},
    event::{Column, Row},
    text,
    time::{HOUR, Time},
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

/// Past these limits, the names that sort first are kept: no other choice is the same for every split of the range.
const GROUPS_MAX: usize = 5000;
const AGENTS_MAX: usize = 200;
const EXAMPLES_MAX: usize = 3;
pub(super) const EXAMPLE_CHARS_MAX: usize = 200;
/// Stands for the actions or agents past those limits.
const OTHERS: &str = "(others)";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sums {
    /// Decisions by recorded outcome, then by new outcome.
    pub outcomes: [[u64; 4]; 4],
    pub times: Option<(Time, Time)>,
    pub unsupported: BTreeSet<String>,
    /// By policy hash: how often each rule fired, was undetermined, and decided a change.
    pub rules: BTreeMap<String, Vec<[u64; 3]>>,
    pub unreplayed: BTreeMap<(Cause, Option<String>, Option<String>), u64>,
    /// The rules that some decision may have fired, where that cannot be told or is not counted.
    pub undecided: BTreeSet<String>,
    /// Holds by their approvers, before and after.
    pub approvals: BTreeMap<String, [u64; 2]>,
    pub changed_by_missing_default: u64,
    pub timeline: BTreeMap<(Time, Change), u64>,
    /// By action and kind of change; then, for actions past the limit, by kind of change alone.
    groups: BTreeMap<String, Like>,
    further: BTreeMap<String, Like>,
    #[serde(skip)]
    key: String,
}

/// A group, and how many of its changes are of agents past the limit.
#[derive(Serialize, Deserialize)]
struct Like(Group, u64);

/// Finds an entry without making its key anew each time.
fn update<T>(map: &mut BTreeMap<String, T>, key: &str, new: impl FnOnce() -> T, change: impl FnOnce(&mut T)) {
    match map.get_mut(key) {
        Some(known) => change(known),
        None => change(map.entry(key.to_owned()).or_insert_with(new)),
    }
}

fn add_up<const N: usize>(sums: &mut [u64; N], more: [u64; N]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

fn merge_into<K: Ord, T>(map: &mut BTreeMap<K, T>, more: impl IntoIterator<Item = (K, T)>, join: impl Fn(&mut T, T)) {
    for (key, value) in more {
        match map.entry(key) {
            Entry::Occupied(known) => join(known.into_mut(), value),
            Entry::Vacant(slot) => drop(slot.insert(value)),
        }
    }
}

impl Like {
    fn count(&mut self, agent: &str, count: u64) {
        let Self(Group { agents, .. }, others) = self;
        if agents.len() == AGENTS_MAX && agents.last_key_value().is_some_and(|(last, _)| agent > last.as_str()) {
            return *others += count;
        }
        update(agents, agent, || 0, |sum| *sum += count);
        if agents.len() > AGENTS_MAX {
            *others += agents.pop_last().map_or(0, |(_, count)| count);
        }
    }

    fn merge(&mut self, Self(group, others): Self) {
        (self.0.count, self.1) = (self.0.count + group.count, self.1 + others);
        group.agents.iter().for_each(|(agent, count)| self.count(agent, *count));
        self.0.examples.extend(group.examples);
        self.0.examples.sort_by(|a, b| (&a.tenant, a.seq).cmp(&(&b.tenant, b.seq)));
        self.0.examples.truncate(EXAMPLES_MAX);
    }
}

impl Sums {
    /// The rows of one `Sums` must come in the trail's order.
    pub fn add(&mut self, tenant: &Tenant, row: &impl Row, judgement: &Judgement) {
        for rule in judgement.undecided() {
            if !self.undecided.contains(*rule) {
                self.undecided.insert((*rule).to_owned());
            }
        }
        let comparison = match judgement {
            Judgement::Compared(comparison) => comparison,
            Judgement::NotReplayed { cause, rule, field, .. } => {
                return *self
                    .unreplayed
                    .entry((*cause, rule.map(str::to_owned), field.map(str::to_owned)))
                    .or_default() += 1;
            }
        };
        let Comparison { policy, before, verdict, terms, change, .. } = comparison;
        self.outcomes[*before as usize][verdict.outcome as usize] += 1;
        let changed = verdict.rule.filter(|_| change.is_some());
        let columns = [&verdict.fired[..], &verdict.undetermined, changed.as_slice()];
        if columns.iter().any(|rules| !rules.is_empty()) {
            update(
                &mut self.rules,
                &policy.hash,
                || vec![[0; 3]; policy.rules.len()],
                |counts| {
                    for (column, rules) in columns.into_iter().enumerate() {
                        rules.iter().for_each(|rule| counts[*rule as usize][column] += 1);
                    }
                },
            );
        }
        if *before == Outcome::RequireApproval && row.enforced() {
            self.add_hold(0, &row.list(Column::Approvers));
        }
        if let Some(terms) = terms.as_ref().filter(|_| comparison.enforced) {
            self.add_hold(1, &terms.approvers);
        }
        if let Some(change) = *change {
            let by_default = verdict.rule.is_none() && policy.default.is_none();
            self.changed_by_missing_default +=
                u64::from(by_default && verdict.outcome == Outcome::Block && *before != Outcome::Block);
            *self.timeline.entry((Time(row.at().0 - row.at().0.rem_euclid(HOUR)), change)).or_default() += 1;
            self.add_to_group(tenant, row, comparison, change);
        }
    }

    fn add_hold(&mut self, side: usize, approvers: &[&str]) {
        let mut sorted = approvers.to_vec();
        sorted.sort_unstable();
        update(&mut self.approvals, &sorted.join(", "), <_>::default, |holds| holds[side] += 1);
    }

    fn add_to_group(&mut self, tenant: &Tenant, row: &impl Row, comparison: &Comparison, change: Change) {
        let ((from, to), nuance, original_rule) =
            (comparison.sides(row), comparison.nuance(row), row.text(Column::Rule));
        let [action, agent] = [Column::Action, Column::Agent].map(|column| row.text(column).unwrap_or_default());
        let rules = [original_rule, comparison.rule(), nuance.as_deref()].map(Option::unwrap_or_default);
        self.key.clear();
        for part in [action, from, to, rules[0], rules[1], rules[2], change.name()] {
            self.key.push_str(part);
            self.key.push('\n');
        }
        let new = || {
            let (from, to, action, nuance) = (from.to_owned(), to.to_owned(), action.to_owned(), nuance.clone());
            let (original_rule, rule) = (original_rule.map(str::to_owned), comparison.rule().map(str::to_owned));
            let (count, agents, examples) = Default::default();
            Like(Group { change, from, to, original_rule, rule, nuance, action, count, agents, examples }, 0)
        };
        update(&mut self.groups, &self.key, new, |like| {
            like.0.count += 1;
            like.count(agent, 1);
            if like.0.examples.len() < EXAMPLES_MAX {
                let args = row.text(Column::Args).map(|args| text::clip(args, EXAMPLE_CHARS_MAX));
                like.0.examples.push(Example {
                    tenant: tenant.clone(),
                    seq: row.seq(),
                    at: row.at(),
                    agent: agent.to_owned(),
                    args,
                });
            }
        });
        self.trim();
    }

    fn trim(&mut self) {
        while self.groups.len() > GROUPS_MAX
            && let Some((key, mut like)) = self.groups.pop_last()
        {
            let kind = key[std::mem::replace(&mut like.0.action, OTHERS.to_owned()).len()..].to_owned();
            merge_into(&mut self.further, [(kind, like)], Like::merge);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.outcomes.iter_mut().zip(other.outcomes).for_each(|(sums, more)| add_up(sums, more));
        self.times = self.times.into_iter().chain(other.times).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        self.unsupported.extend(other.unsupported);
        self.undecided.extend(other.undecided);
        merge_into(&mut self.rules, other.rules, |rules, more| {
            rules.iter_mut().zip(more).for_each(|(sums, more)| add_up(sums, more))
        });
        merge_into(&mut self.unreplayed, other.unreplayed, |sum, more| *sum += more);
        merge_into(&mut self.approvals, other.approvals, add_up);
        self.changed_by_missing_default += other.changed_by_missing_default;
        merge_into(&mut self.timeline, other.timeline, |sum, more| *sum += more);
        merge_into(&mut self.groups, other.groups, Like::merge);
        merge_into(&mut self.further, other.further, Like::merge);
        self.trim();
    }

    /// Loosened first, then the largest first.
    pub fn take_groups(&mut self) -> Vec<Group> {
        let whole = |Like(mut group, others)| {
            merge_into(&mut group.agents, (others > 0).then(|| (OTHERS.to_owned(), others)), |sum, more| *sum += more);
            group
        };
        let likes =
            std::mem::take(&mut self.groups).into_values().chain(std::mem::take(&mut self.further).into_values());
        let mut groups: Vec<_> = likes.map(whole).collect();
        groups.sort_by_cached_key(|group| {
            let Group { change, count, from, to, original_rule, rule, nuance, action, .. } = group.clone();
            (change, std::cmp::Reverse(count), from, to, original_rule, rule, nuance, action)
        });
        groups
    }
}
