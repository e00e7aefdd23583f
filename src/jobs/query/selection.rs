//! Describes which events a command or a replay is about.

use crate::domain::{
    Error, Result, Tenant,
    decision::Outcome,
    event::{Column, Row},
    policy::{Filter, glob::Glob},
    text,
    time::Time,
};
use crate::storage::trail::{Query, Trail};
use std::{collections::BTreeSet, sync::Arc};

/// A suggestion for a mistyped name is chosen from at most this many known names.
const NAMES_MAX: usize = 10_000;
/// The columns in which an event names rules.
const RULE_COLUMNS: [Column; 3] = [Column::Rule, Column::Matched, Column::Signals];

/// Selects events from the trail. An event must pass every field that is set, so the default selects all events.
#[derive(Clone, Default)]
pub struct Selection {
    /// Selects only this tenant's events. It is an error if the trail has no such tenant.
    pub tenant: Option<Tenant>,
    /// Says that the reader may see no tenant but `tenant`. An unknown tenant then selects nothing, since the usual
    /// error would reveal the names of others.
    #[doc(hidden)]
    pub is_confined: bool,
    /// Leaves out these tenants. It has no effect if `tenant` is set.
    pub except: Vec<Tenant>,
    /// Selects the events whose `at` is this time or later.
    pub since: Option<Time>,
    /// Selects the events whose `at` is before this time.
    pub until: Option<Time>,
    /// Selects the events of the session with this id.
    pub session: Option<String>,
    /// Columns that must match a glob, such as the agent.
    #[doc(hidden)]
    pub globs: Vec<(Column, Glob)>,
    /// Selects the events with this outcome.
    pub outcome: Option<Outcome>,
    /// Selects the events in which the rule with this id decided, matched or raised a signal.
    pub rule: Option<String>,
    /// A condition in the policy language.
    #[doc(hidden)]
    pub filter: Option<Arc<Filter>>,
}

impl Selection {
    /// Also requires that `column` matches `glob`, if a glob is given.
    #[doc(hidden)]
    pub fn matching(mut self, column: Column, glob: Option<&str>) -> Self {
        if let Some(glob) = glob {
            self.globs.push((column, Glob::new(glob)));
        }
        self
    }

    /// The tenants of the trail that are selected, in order of name.
    ///
    /// Fails if `tenant` names a tenant that the trail does not have, or if `since` is after `until`.
    pub fn tenants(&self, trail: &Trail) -> Result<Vec<Tenant>> {
        if let Some(since) = self.since
            && let Some(until) = self.until
            && since > until
        {
            return Err(Error::input(format!("--since {since} is after --until {until}; swap them")));
        }
        let Some(tenant) = &self.tenant else {
            let left_out: BTreeSet<&Tenant> = self.except.iter().collect();
            return Ok(trail.tenants()?.into_iter().filter(|tenant| !left_out.contains(tenant)).collect());
        };
        if trail.has_tenant(tenant)? {
            return Ok(vec![tenant.clone()]);
        }
        if self.is_confined {
            return Ok(Vec::new());
        }
        let all = trail.tenants()?;
        let known: Vec<&str> = all.iter().map(Tenant::as_str).collect();
        Err(Error::not_found(text::unknown("tenant", tenant.as_str(), &known)))
    }

    /// A query for `columns`, and for the columns that `takes` reads.
    #[doc(hidden)]
    pub fn query(&self, columns: &[Column]) -> Query {
        let mut query = Query::of(columns);
        query.columns.push(Column::At);
        for (column, _) in &self.globs {
            query.columns.push(*column);
        }
        if self.outcome.is_some() {
            query.columns.push(Column::Outcome);
        }
        if self.rule.is_some() {
            query.columns.extend(RULE_COLUMNS);
        }
        if let Some(filter) = &self.filter {
            for field in &filter.fields {
                // The only field without a column of its own is `risk.score`.
                query.columns.push(field.column.unwrap_or(Column::RiskScore));
                query.columns.push(Column::Withheld);
            }
        }
        if let Some(session) = &self.session {
            query.columns.push(Column::Session);
            query = query.probing(&[Column::Session], session);
        }
        if let Some(since) = self.since {
            query.since = since;
        }
        if let Some(until) = self.until {
            query.until = until;
        }
        query
    }

    /// Whether a time lies between `since` and `until`.
    pub fn in_range(&self, at: Time) -> bool {
        self.since.is_none_or(|since| at >= since) && self.until.is_none_or(|until| at < until)
    }

    /// Whether the selection narrows by more than tenant and time.
    #[doc(hidden)]
    pub fn is_narrow(&self) -> bool {
        self.session.is_some()
            || !self.globs.is_empty()
            || self.outcome.is_some()
            || self.rule.is_some()
            || self.filter.is_some()
    }

    /// Whether an event is selected. The event's tenant is not tested: [`Selection::tenants`] chooses the tenants.
    pub fn takes(&self, row: &impl Row) -> bool {
        self.in_range(row.at())
            && self.session.as_deref().is_none_or(|session| row.text(Column::Session) == Some(session))
            && self.globs.iter().all(|(column, glob)| row.text(*column).is_some_and(|value| glob.matches(value)))
            && self.outcome.is_none_or(|outcome| row.outcome() == Some(outcome))
            && self.rule.as_deref().is_none_or(|rule| names_rule(row, rule))
            && self.filter.as_ref().is_none_or(|filter| filter.takes(row))
    }

    /// Fails if the selection names an agent, project, action, kind or rule that no event in its time range has.
    ///
    /// This reads the range again, so call it only after the selection has turned out to be empty.
    pub(crate) fn check_names(&self, trail: &Trail) -> Result<()> {
        for (column, glob) in &self.globs {
            self.check_name(trail, column.name(), &glob.to_string(), &[*column], |name| glob.matches(name))?;
        }
        if let Some(rule) = &self.rule {
            self.check_name(trail, "rule", rule, &RULE_COLUMNS, |name| name == rule)?;
        }
        Ok(())
    }

    /// Fails if `columns` hold names in the time range, and none of them `matches`. The message calls such a name a
    /// `noun`, and suggests the one that is nearest to `given`.
    fn check_name(
        &self,
        trail: &Trail,
        noun: &str,
        given: &str,
        columns: &[Column],
        matches: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let time_range = Self { since: self.since, until: self.until, ..Self::default() };
        let query = time_range.query(columns);
        let mut known = BTreeSet::new();
        for tenant in self.tenants(trail)? {
            // The scan stops at the first name that matches.
            let reached_end = trail.rows(&tenant, &query, |row| {
                if !time_range.takes(row) {
                    return Ok(true);
                }
                for name in names_in(row, columns) {
                    if matches(name) {
                        return Ok(false);
                    }
                    if known.len() < NAMES_MAX && !known.contains(name) {
                        known.insert(name.to_owned());
                    }
                }
                Ok(true)
            })?;
            if !reached_end {
                return Ok(());
            }
        }
        if known.is_empty() {
            return Ok(());
        }
        let known: Vec<&str> = known.iter().map(String::as_str).collect();
        let advice = text::suggest(given, &known);
        Err(Error::not_found(format!("no event in this range has the {noun} {}; {advice}", text::quote(given))))
    }
}

fn names_rule(row: &impl Row, rule: &str) -> bool {
    row.text(Column::Rule) == Some(rule)
        || row.list(Column::Matched).contains(&rule)
        || row.list(Column::Signals).contains(&rule)
}

/// The values of these columns, each of which holds either a list or a text.
fn names_in<'a>(row: &'a impl Row, columns: &[Column]) -> impl Iterator<Item = &'a str> {
    columns.iter().flat_map(|column| row.list(*column).into_iter().chain(row.text(*column)))
}
