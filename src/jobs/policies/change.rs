//! Changes the policy in force, and shows beforehand what that would change.

use super::{Tenants, current};
use crate::domain::{
    Error, Result, Tenant,
    approval::Person,
    event::{Event, Kind},
    message::{EXPECTED_POLICY, Intent, Submission, check_expected_policy},
    policy::Policy,
    time::{DAY, Time},
};
use crate::jobs::{
    Progress, Workspace,
    replay::{Against, Assessment, Baseline, Candidate, Replay},
    selection::Selection,
};
use crate::storage::now;
use std::{str::FromStr, sync::Arc};

/// The start of the hash that the author of a change believes to be in force.
#[derive(Clone)]
pub(crate) struct Expected(String);

impl FromStr for Expected {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.trim().trim_start_matches("sha256:").to_ascii_lowercase();
        if !(4..=64).contains(&digits.len()) || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::input("`expect` is a policy's hash, or at least its first 4 digits"));
        }
        Ok(Self(digits))
    }
}

impl Expected {
    /// Makes the chainer refuse the change if another version is in force.
    pub(crate) fn note(&self, draft: &mut Event) {
        draft.put_detail(EXPECTED_POLICY, &self.0);
    }

    /// The same check, for a change that is not going to be submitted.
    pub(crate) fn check(&self, in_force: &Policy) -> Result<()> {
        let mut draft = Event::default();
        self.note(&mut draft);
        check_expected_policy(&draft, &in_force.hash)
    }
}

/// A policy that is about to govern one tenant, or with none every tenant that follows the default.
pub(crate) struct PolicyChange<'a> {
    pub workspace: &'a Workspace,
    pub tenant: Option<&'a Tenant>,
    pub policy: &'a Arc<Policy>,
}

impl PolicyChange<'_> {
    /// The policy that it replaces.
    pub(crate) fn in_force(&self) -> Result<Arc<Policy>> {
        let chain = self.tenant.cloned().unwrap_or_else(Tenant::defaults);
        current(&self.workspace.trail()?, &chain, &self.workspace.compiled)
    }

    /// Compares it with `in_force` on the last week of the tenants that it will govern; if that was quiet, on the last
    /// week that was archived.
    pub(crate) fn preview(&self, in_force: &Arc<Policy>, progress: &dyn Progress) -> Result<Assessment> {
        let trail = self.workspace.trail()?;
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

impl Workspace {
    /// Makes a policy the tenant's own, or with no tenant the default.
    pub fn activate(
        &self,
        tenant: Option<&Tenant>,
        policy: &Policy,
        by: &Person,
        note: impl FnOnce(&mut Event),
    ) -> Result<Event> {
        let mut draft =
            Event::draft(tenant.cloned().unwrap_or_else(Tenant::defaults), Kind::PolicyActivated.name(), now());
        draft.put_detail("document", &policy.document);
        note(&mut draft);
        let intent = if draft.tenant.is_defaults() { Intent::SetDefault } else { Intent::Activate };
        self.change_policy(intent, draft, by, intent == Intent::Activate)
    }

    /// Puts a tenant under the default policy. Unless `adding`, the tenant must be known.
    pub fn inherit(&self, tenant: &Tenant, by: &Person, adding: bool) -> Result<Event> {
        self.inherit_noting(tenant, by, adding, |_| {})
    }

    pub(crate) fn inherit_noting(
        &self,
        tenant: &Tenant,
        by: &Person,
        adding: bool,
        note: impl FnOnce(&mut Event),
    ) -> Result<Event> {
        let mut draft = Event::draft(tenant.clone(), Kind::PolicyActivated.name(), now());
        note(&mut draft);
        self.change_policy(Intent::Inherit, draft, by, !adding)
    }

    fn change_policy(&self, intent: Intent, mut draft: Event, by: &Person, must_be_known: bool) -> Result<Event> {
        by.sign(&mut draft);
        let known_tenant_only = must_be_known && (self.settings.refuse_unknown_tenants || intent == Intent::Inherit);
        let answer = self.submit_one(Submission { known_tenant_only, ..Submission::new(intent, draft) })?;
        // The chainer tells an operator why limits cannot be counted, and that may name the archive.
        let event = answer.into_event().map_err(|error| Error::new(error.kind(), error.to_string()))?;
        self.log().refresh().map(|()| event)
    }
}
