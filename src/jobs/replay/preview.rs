//! Shows what a change of policy would have changed lately, before it is made.

use super::{Against, Assessment, Baseline, Candidate, Replay};
use crate::domain::{
    Error, Result, Tenant,
    policy::Policy,
    time::{DAY, Time},
};
use crate::jobs::{
    Progress, Stores,
    policies::{Tenants, current},
    query::selection::Selection,
};
use crate::storage::now;
use std::sync::Arc;

/// A policy that is about to govern one tenant, or with none every tenant that follows the default.
pub(crate) struct PolicyChange<'a> {
    pub stores: &'a Stores,
    pub tenant: Option<&'a Tenant>,
    pub policy: &'a Arc<Policy>,
}

impl PolicyChange<'_> {
    /// The policy that it replaces.
    pub(crate) fn in_force(&self) -> Result<Arc<Policy>> {
        let chain = self.tenant.cloned().unwrap_or_else(Tenant::defaults);
        current(&self.stores.trail()?, &chain, &self.stores.compiled)
    }

    /// Compares it with `in_force` on the last week of the tenants that it will govern; if that was quiet, on the last
    /// week that was archived.
    pub(crate) fn preview(&self, in_force: &Arc<Policy>, progress: &dyn Progress) -> Result<Assessment> {
        let trail = self.stores.trail()?;
        let mut governed = Tenants::of(&trail, self.tenant)?.whole()?;
        governed.retain(|state| self.tenant.is_some() || !state.own_policy);
        let mut except = trail.tenants()?;
        except.retain(|name| governed.iter().all(|state| state.tenant != *name));
        let baseline = Baseline { against: Against::Policy(in_force.clone()), in_force: None };
        let replay_since = |since: Time| {
            let selection = Selection { since: Some(since), except: except.clone(), ..Selection::default() };
            let replay = Replay { trail: &trail, selection: &selection, every_line: false, progress };
            Ok::<_, Error>(replay.assess(&[Candidate::Policy(self.policy.clone())], &baseline, None)?.remove(0))
        };
        let recent = replay_since(now().minus(7 * DAY))?;
        if recent.total > 0 {
            return Ok(recent);
        }
        let files = governed.iter().map(|state| trail.archive.files(&state.tenant)).collect::<Result<Vec<_>>>()?;
        match files.iter().flatten().map(|file| file.day).filter(|day| *day < now().day() - 6).max() {
            Some(day) => replay_since(Time((day - 6) * DAY)),
            None => Ok(recent),
        }
    }
}
