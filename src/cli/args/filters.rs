//! The flags that select events. A shard plan stores them as JSON, so their field names are a stored format.

use super::values::time_bound;
use crate::domain::{Result, Tenant, decision::Outcome, event::Column, time::Time};
use crate::jobs::{policies, query::selection::Selection};
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;

/// Whose events, and from when.
#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct Range {
    /// Only this tenant
    #[arg(long)]
    pub tenant: Option<Tenant>,
    /// From this time, date (UTC) or span ago, such as 7d; included
    #[arg(long, value_parser = time_bound, value_name = "TIME")]
    pub since: Option<Time>,
    /// Up to this time; not included
    #[arg(long, value_parser = time_bound, value_name = "TIME")]
    pub until: Option<Time>,
}

impl Range {
    pub fn selection(&self) -> Selection {
        Selection { tenant: self.tenant.clone(), since: self.since, until: self.until, ..Selection::default() }
    }

    /// Whether any of these flags was given.
    pub fn is_given(&self) -> bool {
        self.tenant.is_some() || self.since.is_some() || self.until.is_some()
    }
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    #[command(flatten)]
    pub range: Range,
    /// Only this session
    #[arg(long)]
    pub session: Option<String>,
    /// Only agents that match this glob
    #[arg(long, value_name = "GLOB")]
    agent: Option<String>,
    /// Only projects that match this glob
    #[arg(long, value_name = "GLOB")]
    project: Option<String>,
    /// Only actions that match this glob
    #[arg(long, value_name = "GLOB")]
    action: Option<String>,
    /// Only kinds of event that match this glob, such as 'approval.*'
    #[arg(long, value_name = "GLOB")]
    kind: Option<String>,
    /// Only decisions that were recorded with this outcome
    #[arg(long)]
    outcome: Option<Outcome>,
    /// Only decisions in which this rule fired or decided
    #[arg(long)]
    rule: Option<String>,
    /// A condition of the policy language, such as 'args.amount: {gt: 500}'
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
}

impl Filters {
    /// The filters other than tenant and time, as text. An incremental export keeps it, to refuse a later run that
    /// has other filters.
    pub fn fingerprint(&self) -> String {
        let values = json!([
            self.session,
            self.agent,
            self.project,
            self.action,
            self.kind,
            self.outcome,
            self.rule,
            self.condition
        ]);
        values.to_string()
    }

    pub fn selection(&self) -> Result<Selection> {
        let filter = match &self.condition {
            Some(condition) => Some(Arc::new(policies::filter(condition)?)),
            None => None,
        };
        let selection = Selection {
            session: self.session.clone(),
            outcome: self.outcome,
            rule: self.rule.clone(),
            filter,
            ..self.range.selection()
        };
        Ok(selection
            .matching(Column::Agent, self.agent.as_deref())
            .matching(Column::Project, self.project.as_deref())
            .matching(Column::Action, self.action.as_deref())
            .matching(Column::Kind, self.kind.as_deref()))
    }
}
