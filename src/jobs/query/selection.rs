//! Which events a command is about.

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

/// The most names among which the nearest to a mistyped one is looked for.
const NAMES_MAX: usize = 10_000;

#[derive(Clone, Default)]
pub struct Selection {
    pub tenant: Option<Tenant>,
    /// The reader may see no other tenant, not even its name.
    pub is_confined: bool,
    /// Chains to leave out.
    pub except: Vec<Tenant>,
    pub since: Option<Time>,
    /// Not included.
    pub until: Option<Time>,
    pub session: Option<String>,
    /// Columns that must match a glob, such as the agent.
    pub globs: Vec<(Column, Glob)>,
    pub outcome: Option<Outcome>,
    /// A rule that decided, fired or signalled.
    pub rule: Option<String>,
    pub filter: Option<Arc<Filter>>,
}

impl Selection {
    pub fn matching(mut self, column: Column, glob: Option<&str>) -> Self {
        self.globs.extend(glob.map(|glob| (column, Glob::new(glob))));
        self
    }

    /// The chains to read. A tenant that was named must exist.
    pub fn tenants(&self, trail: &Trail) -> Result<Vec<Tenant>> {
        if let Some((since, until)) = self.since.zip(self.until).filter(|(since, until)| since > until) {
            return Err(Error::input(format!("--since {since} is after --until {until}; swap them")));
        }
        let all = trail.tenants()?;
        match &self.tenant {
            Some(tenant) if all.contains(tenant) => Ok(vec![tenant.clone()]),
            Some(_) if self.is_confined => Ok(Vec::new()),
            Some(tenant) => Err(Error::not_found(text::unknown(
                "tenant",
                tenant.as_str(),
                &all.iter().map(Tenant::as_str).collect::<Vec<_>>(),
            ))),
            None => Ok(all.into_iter().filter(|tenant| !self.except.contains(tenant)).collect()),
        }
    }

    /// A query for these columns and those that `takes` reads.
    pub fn query(&self, columns: &[Column]) -> Query {
        let mut query = Query::of(columns);
        query.columns.extend([Column::At].into_iter().chain(self.globs.iter().map(|(column, _)| *column)));
        query.columns.extend(self.outcome.map(|_| Column::Outcome));
        query.columns.extend(self.rule.iter().flat_map(|_| [Column::Rule, Column::Matched, Column::Signals]));
        let fields = self.filter.iter().flat_map(|filter| &filter.fields);
        query.columns.extend(fields.flat_map(|field| [field.column.unwrap_or(Column::RiskScore), Column::Withheld]));
        if let Some(session) = &self.session {
            query.columns.push(Column::Session);
            query = query.probing(&[Column::Session], session);
        }
        Query { since: self.since.unwrap_or(query.since), until: self.until.unwrap_or(query.until), ..query }
    }

    /// Fails if a filter names an agent, project, action, kind or rule that no event of the range has. It reads the
    /// range again, so it is for a selection that has turned out empty.
    pub(crate) fn check_names(&self, trail: &Trail) -> Result<()> {
        for (column, glob) in &self.globs {
            self.check_name(trail, column.name(), &glob.to_string(), &[*column], |name| glob.matches(name))?;
        }
        if let Some(rule) = &self.rule {
            self.check_name(trail, "rule", rule, &[Column::Rule, Column::Matched, Column::Signals], |name| {
                name == rule
            })?;
        }
        Ok(())
    }

    fn check_name(
        &self,
        trail: &Trail,
        what: &str,
        given: &str,
        columns: &[Column],
        matches: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let range = Self { since: self.since, until: self.until, ..Self::default() };
        let mut known = BTreeSet::new();
        for tenant in self.tenants(trail)? {
            let is_absent = trail.rows(&tenant, &range.query(columns), |row| {
                if !range.takes(row) {
                    return Ok(true);
                }
                for name in columns.iter().flat_map(|column| row.list(*column).into_iter().chain(row.text(*column))) {
                    if matches(name) {
                        return Ok(false);
                    }
                    if known.len() < NAMES_MAX && !known.contains(name) {
                        known.insert(name.to_owned());
                    }
                }
                Ok(true)
            })?;
            if !is_absent {
                return Ok(());
            }
        }
        if known.is_empty() {
            return Ok(());
        }
        let advice = text::suggest(given, &known.iter().map(String::as_str).collect::<Vec<_>>());
        Err(Error::not_found(format!("no event in this range has the {what} {}; {advice}", text::quote(given))))
    }

    pub fn in_range(&self, at: Time) -> bool {
        self.since.is_none_or(|since| at >= since) && self.until.is_none_or(|until| at < until)
    }

    /// Whether it narrows by more than tenant and time.
    pub fn is_narrow(&self) -> bool {
        self.session.is_some()
            || !self.globs.is_empty()
            || self.outcome.is_some()
            || self.rule.is_some()
            || self.filter.is_some()
    }

    pub fn takes(&self, row: &impl Row) -> bool {
        let names_rule = |rule: &str| {
            row.text(Column::Rule) == Some(rule)
                || [Column::Matched, Column::Signals].iter().any(|list| row.list(*list).contains(&rule))
        };
        self.in_range(row.at())
            && self.session.as_deref().is_none_or(|session| row.text(Column::Session) == Some(session))
            && self.globs.iter().all(|(column, glob)| row.text(*column).is_some_and(|value| glob.matches(value)))
            && self.outcome.is_none_or(|outcome| row.outcome() == Some(outcome))
            && self.rule.as_deref().is_none_or(names_rule)
            && self.filter.as_ref().is_none_or(|filter| filter.takes(row))
    }
}
