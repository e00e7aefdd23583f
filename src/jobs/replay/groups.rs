//! Groups similar changed decisions, in bounded memory.
//!
//! Past a limit, the names that sort first are kept and the rest are counted together. No other choice gives the same
//! result for every split of the range. Shard results hold these types in postcard, so the order of their fields is
//! part of that format.

use super::{
    judge::Comparison,
    maps::{merge_into, update},
    report::{Change, Example, Group},
};
use crate::domain::{
    Tenant,
    event::{Column, Row},
    text,
};
use crate::storage::lock;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, sync::Mutex};

const GROUPS_MAX: usize = 5000;
const AGENTS_MAX: usize = 200;
const EXAMPLES_MAX: usize = 3;
pub(super) const EXAMPLE_CHARS_MAX: usize = 200;
/// The name under which the actions or agents past those limits are counted.
const OTHERS: &str = "(others)";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct GroupSums {
    /// The key is the action, followed by everything else that tells one group from another.
    by_action: BTreeMap<String, GroupSum>,
    /// The groups past the limit. Their key leaves the action out.
    other_actions: BTreeMap<String, GroupSum>,
    /// A buffer that is reused, so that finding a group allocates no key.
    #[serde(skip)]
    key: String,
    #[serde(skip)]
    started: usize,
}

#[derive(Serialize, Deserialize)]
struct GroupSum {
    group: Group,
    /// How many of the group's changes are of agents past the limit.
    other_agents: u64,
}

/// How many changes of each group a scan has delivered so far. A later batch adds no example to a group that has enough.
#[derive(Default)]
pub(super) struct EarlierChanges(Mutex<BTreeMap<String, u64>>);

impl EarlierChanges {
    /// Takes the groups of the next batch in the chain's order.
    pub fn add(&self, groups: &GroupSums) {
        let mut counts = lock(&self.0);
        for (key, sum) in &groups.by_action {
            if counts.len() < GROUPS_MAX {
                update(&mut counts, key, || 0, |count| *count += sum.group.count);
            }
        }
    }

    /// Whether the group that got the last change has all its examples from earlier batches.
    pub fn have_examples_for_last(&self, groups: &GroupSums) -> bool {
        lock(&self.0).get(&groups.key).is_some_and(|count| *count >= EXAMPLES_MAX as u64)
    }
}

impl GroupSums {
    /// How often `add` has had to start a group.
    pub fn started(&self) -> usize {
        self.started
    }

    pub fn add(&mut self, tenant: &Tenant, row: &impl Row, comparison: &Comparison, change: Change) {
        let sides = comparison.sides(row);
        let nuance = comparison.nuance(row);
        let original_rule = row.text(Column::Rule);
        let rule = comparison.rule();
        let action = row.text(Column::Action).unwrap_or_default();

        let key_parts = [
            action,
            sides.before,
            sides.after,
            original_rule.unwrap_or_default(),
            rule.unwrap_or_default(),
            nuance.as_deref().unwrap_or_default(),
            change.name(),
        ];
        self.key.clear();
        for part in key_parts {
            self.key.push_str(part);
            self.key.push('\n');
        }

        let new_group = || {
            self.started += 1;
            let group = Group {
                change,
                from: sides.before.to_owned(),
                to: sides.after.to_owned(),
                original_rule: original_rule.map(str::to_owned),
                rule: rule.map(str::to_owned),
                nuance,
                action: action.to_owned(),
                count: 0,
                agents: BTreeMap::new(),
                examples: Vec::new(),
            };
            GroupSum { group, other_agents: 0 }
        };
        update(&mut self.by_action, &self.key, new_group, |sum| sum.add(tenant, row));
        self.enforce_limit();
    }

    pub fn merge(&mut self, other: Self) {
        merge_into(&mut self.by_action, other.by_action, GroupSum::merge);
        merge_into(&mut self.other_actions, other.other_actions, GroupSum::merge);
        self.enforce_limit();
    }

    /// Moves the groups that sort last to `other_actions`, until the rest are within the limit.
    fn enforce_limit(&mut self) {
        while self.by_action.len() > GROUPS_MAX
            && let Some((key, mut sum)) = self.by_action.pop_last()
        {
            let key_without_action = key[sum.group.action.len()..].to_owned();
            sum.group.action = OTHERS.to_owned();
            merge_into(&mut self.other_actions, [(key_without_action, sum)], GroupSum::merge);
        }
    }

    /// The groups in the order of a report: loosened ones first, and the largest first within each kind of change.
    pub fn into_sorted(self) -> Vec<Group> {
        let sums = self.by_action.into_values().chain(self.other_actions.into_values());
        let mut groups: Vec<_> = sums.map(GroupSum::into_group).collect();
        groups.sort_by(|a, b| report_order(a).cmp(&report_order(b)));
        groups
    }
}

/// The names break ties, so that the order does not depend on how the range was split.
fn report_order(group: &Group) -> impl Ord {
    let Group { change, count, from, to, original_rule, rule, nuance, action, .. } = group;
    (change, Reverse(count), from, to, original_rule, rule, nuance, action)
}

impl GroupSum {
    fn add(&mut self, tenant: &Tenant, row: &impl Row) {
        let agent = row.text(Column::Agent).unwrap_or_default();
        self.group.count += 1;
        self.count_agent(agent, 1);
        if self.group.examples.len() < EXAMPLES_MAX {
            self.group.examples.push(Example {
                tenant: tenant.clone(),
                seq: row.seq(),
                at: row.at(),
                agent: agent.to_owned(),
                args: row.text(Column::Args).map(|args| text::clip(args, EXAMPLE_CHARS_MAX)),
            });
        }
    }

    fn count_agent(&mut self, agent: &str, count: u64) {
        let agents = &mut self.group.agents;
        let is_full = agents.len() == AGENTS_MAX;
        if is_full && agents.last_key_value().is_some_and(|(last, _)| agent > last.as_str()) {
            self.other_agents += count;
            return;
        }
        update(agents, agent, || 0, |sum| *sum += count);
        if agents.len() > AGENTS_MAX
            && let Some((_, evicted_count)) = agents.pop_last()
        {
            self.other_agents += evicted_count;
        }
    }

    fn merge(&mut self, other: Self) {
        self.group.count += other.group.count;
        self.other_agents += other.other_agents;
        for (agent, count) in &other.group.agents {
            self.count_agent(agent, *count);
        }
        let examples = &mut self.group.examples;
        examples.extend(other.group.examples);
        examples.sort_by(|a, b| a.tenant.cmp(&b.tenant).then(a.seq.cmp(&b.seq)));
        examples.truncate(EXAMPLES_MAX);
    }

    fn into_group(mut self) -> Group {
        if self.other_agents > 0 {
            *self.group.agents.entry(OTHERS.to_owned()).or_default() += self.other_agents;
        }
        self.group
    }
}
