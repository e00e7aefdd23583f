//! Changes the policy in force.

use crate::domain::{
    Error, Result, Tenant,
    approval::Person,
    event::{Event, Kind},
    message::{Intent, Submission, check_expected_policy},
    policy::Policy,
    view::Note,
};
use crate::jobs::Stores;
use crate::storage::{log::EventLog, now};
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
        draft.note(Note::ExpectedPolicy(&self.0));
    }

    /// The same check, for a change that is not going to be submitted.
    pub(crate) fn check(&self, in_force: &Policy) -> Result<()> {
        let mut draft = Event::default();
        self.note(&mut draft);
        check_expected_policy(&draft, &in_force.hash)
    }
}

/// Records changes of policy.
pub struct Policies {
    log: Arc<dyn EventLog>,
    refuses_unknown_tenants: bool,
}

impl Policies {
    pub fn new(stores: &Stores) -> Self {
        Self::on(stores.event_log.clone(), stores.settings.refuse_unknown_tenants)
    }

    pub(crate) fn on(log: Arc<dyn EventLog>, refuses_unknown_tenants: bool) -> Self {
        Self { log, refuses_unknown_tenants }
    }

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
        draft.note(Note::PolicyDocument(&policy.document));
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
        let known_tenant_only = must_be_known && (self.refuses_unknown_tenants || intent == Intent::Inherit);
        let answer =
            self.log.submit(vec![Submission { known_tenant_only, ..Submission::new(intent, draft) }])?.remove(0);
        // The chainer tells an operator why limits cannot be counted, and that may name the archive.
        let event = answer.into_event().map_err(|error| Error::new(error.kind(), error.to_string()))?;
        self.log.refresh_policies().map(|()| event)
    }
}
