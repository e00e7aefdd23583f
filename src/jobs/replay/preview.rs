//! Shows what a change of policy would have done to recent decisions, before the change is made.

use super::{
    assessment::Assessment,
    candidate::{Against, Candidate, Reference},
    run::Replay,
};
use crate::domain::{
    Result, Tenant,
    policy::{self, Policy},
    time::{DAY, Time},
};
use crate::jobs::{
    Progress, Stores,
    policies::{Tenants, baseline, current},
    query::selection::Selection,
};
use crate::storage::{now, trail::Trail};
use std::sync::Arc;

/// How many days of history a preview replays.
const PREVIEW_DAYS: i64 = 7;

/// A policy that is about to come into force.
pub(crate) struct PolicyChange<'a> {
    pub stores: &'a Stores,
    /// The tenant that the policy is for. `None` makes it the default policy.
    pub tenant: Option<&'a Tenant>,
    pub policy: &'a Arc<Policy>,
    /// Whether the policy is to be the baseline. It then has no tenant.
    pub is_baseline: bool,
}

impl PolicyChange<'_> {
    /// The policy that this change replaces.
    pub(crate) fn in_force(&self) -> Result<Arc<Policy>> {
        let chain = self.tenant.cloned().unwrap_or_else(Tenant::defaults);
        let trail = self.stores.trail_with_defaults(Some(&chain))?;
        let compiled = &self.stores.compiled;
        if self.is_baseline {
            return baseline::current(&trail, compiled)?.map_or_else(|| compiled.of(policy::EMPTY), Ok);
        }
        current(&trail, &chain, compiled)
    }

    /// Compares the new policy with `in_force` on the last week of the tenants that it will govern. If that week has
    /// no decisions, the last week in the archive is used.
    pub(crate) fn preview(&self, in_force: &Arc<Policy>, progress: &dyn Progress) -> Result<Assessment> {
        let trail = self.stores.trail_with_defaults(self.tenant)?;
        let governed = self.governed_tenants(&trail)?;
        let since = now().minus(PREVIEW_DAYS * DAY);
        let mut selection =
            Selection { since: Some(since), tenant: self.tenant.cloned(), is_confined: true, ..Selection::default() };
        if self.tenant.is_none() {
            selection.except = trail.tenants()?;
            selection.except.retain(|tenant| governed.binary_search(tenant).is_err());
        }
        let recent = self.compare(&trail, &selection, in_force, progress)?;
        if recent.total > 0 {
            return Ok(recent);
        }
        let Some(last_day) = last_archived_day_before_this_week(&trail, &governed)? else { return Ok(recent) };
        selection.since = Some(Time(first_day_of_week_ending(last_day) * DAY));
        self.compare(&trail, &selection, in_force, progress)
    }

    /// The one tenant that the policy is for, or every tenant that follows the default, in order of name.
    pub(crate) fn governed_tenants(&self, trail: &Trail) -> Result<Vec<Tenant>> {
        let mut states = Tenants::of(trail, self.tenant)?.whole()?;
        if self.tenant.is_none() && !self.is_baseline {
            states.retain(|state| !state.own_policy);
        }
        Ok(states.into_iter().map(|state| state.tenant).collect())
    }

    fn compare(
        &self,
        trail: &Trail,
        selection: &Selection,
        in_force: &Arc<Policy>,
        progress: &dyn Progress,
    ) -> Result<Assessment> {
        let replay = Replay { trail, selection, every_line: false, progress };
        let mut assessments = if self.is_baseline {
            let reference =
                Reference { candidate_baseline: Some(self.policy.clone()), ..Reference::new(Against::Current) };
            replay.assess(&[Candidate::Current], &reference, None)?
        } else {
            let reference = Reference::new(Against::Policy(in_force.clone()));
            replay.assess(&[Candidate::Policy(self.policy.clone())], &reference, None)?
        };
        Ok(assessments.remove(0))
    }
}

/// The last day before this week on which any of the tenants has an archive file.
fn last_archived_day_before_this_week(trail: &Trail, tenants: &[Tenant]) -> Result<Option<i64>> {
    let mut days = Vec::new();
    for tenant in tenants {
        let files = trail.archive.files(tenant)?;
        days.extend(files.iter().map(|file| file.day));
    }
    let start_of_this_week = first_day_of_week_ending(now().day());
    Ok(days.into_iter().filter(|day| *day < start_of_this_week).max())
}

fn first_day_of_week_ending(last_day: i64) -> i64 {
    last_day - (PREVIEW_DAYS - 1)
}
