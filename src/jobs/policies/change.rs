//! Changes the policy in force.

use crate::domain::{
    Error, Result, Tenant,
    approval::Person,
    event::{Event, Kind, LaterKind},
    message::{Intent, Submission, check_expected_policy},
    policy::Policy,
    view::Note,
};
use crate::jobs::{Progress, Stores};
use crate::storage::{log::EventLog, now};
use std::{ops::RangeInclusive, str::FromStr, sync::Arc};

/// How many hexadecimal digits of a hash may be given.
const HASH_DIGITS: RangeInclusive<usize> = 4..=64;

/// The version that the author of a change believes to be in force.
#[derive(Clone)]
pub(crate) struct Expected {
    hash_prefix: String,
}

impl FromStr for Expected {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.trim().trim_start_matches("sha256:").to_ascii_lowercase();
        if !HASH_DIGITS.contains(&digits.len()) || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::input("`expect` is a policy's hash, or at least its first 4 digits"));
        }
        Ok(Self { hash_prefix: digits })
    }
}

impl Expected {
    /// Makes the chainer refuse the change if another version is in force.
    pub(crate) fn note(&self, draft: &mut Event) {
        draft.note(Note::ExpectedPolicy(&self.hash_prefix));
    }

    /// Makes the chainer's check here, for a change that is not going to be submitted.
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
    progress: Box<dyn Progress + Send>,
}

impl Policies {
    pub fn new(stores: &Stores) -> Self {
        Self::on(stores.event_log.clone(), stores.settings.refuse_unknown_tenants)
    }

    pub(crate) fn on(log: Arc<dyn EventLog>, refuses_unknown_tenants: bool) -> Self {
        Self { log, refuses_unknown_tenants, progress: Box::new(()) }
    }

    /// Tells `progress` how far the count of new limits has come.
    #[cfg(any(feature = "cli", test))]
    pub(crate) fn reporting_to(self, progress: impl Progress + Send + 'static) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Makes a policy the tenant's own, or with no tenant the default. `note` may add to the draft of the activation.
    pub fn activate(
        &self,
        tenant: Option<&Tenant>,
        policy: &Policy,
        by: &Person,
        note: impl FnOnce(&mut Event),
    ) -> Result<Event> {
        let chain = tenant.cloned().unwrap_or_else(Tenant::defaults);
        let mut draft = Event::draft(chain, Kind::PolicyActivated.name(), now());
        draft.note(Note::PolicyDocument(&policy.document));
        note(&mut draft);
        let intent = if draft.tenant.is_defaults() { Intent::SetDefault } else { Intent::Activate };
        let mut submission = Submission::new(intent, draft);
        submission.known_tenant_only = intent == Intent::Activate && self.refuses_unknown_tenants;
        self.sign_and_submit(submission, by)
    }

    /// Makes a policy the baseline, which binds every tenant. `note` may add to the draft of the event.
    pub(crate) fn set_baseline(&self, policy: &Policy, by: &Person, note: impl FnOnce(&mut Event)) -> Result<Event> {
        policy.check_as_baseline()?;
        let mut draft = Event::draft(Tenant::defaults(), LaterKind::BaselineActivated.name(), now());
        // A chainer of release 0.1 finds no default policy under this key, and so refuses the change.
        draft.note(Note::BaselineDocument(&policy.document));
        note(&mut draft);
        self.sign_and_submit(Submission::new(Intent::SetDefault, draft), by)
    }

    /// Puts a tenant under the default policy. Unless `adding` is true, the tenant must have a chain already.
    pub fn inherit(&self, tenant: &Tenant, by: &Person, adding: bool) -> Result<Event> {
        self.inherit_noting(tenant, by, adding, |_| {})
    }

    /// As `inherit`, and `note` may add to the draft of the activation.
    pub(crate) fn inherit_noting(
        &self,
        tenant: &Tenant,
        by: &Person,
        adding: bool,
        note: impl FnOnce(&mut Event),
    ) -> Result<Event> {
        let mut draft = Event::draft(tenant.clone(), Kind::PolicyActivated.name(), now());
        note(&mut draft);
        let mut submission = Submission::new(Intent::Inherit, draft);
        submission.known_tenant_only = !adding;
        self.sign_and_submit(submission, by)
    }

    fn sign_and_submit(&self, mut submission: Submission, by: &Person) -> Result<Event> {
        by.sign(&mut submission.draft);
        let answer = self.log.change_policy(submission, &*self.progress)?;
        // An answer's error counts as public. This one may say why limits cannot be counted, and so name the archive.
        // Making the error anew takes that mark off.
        let event = answer.into_event().map_err(|error| Error::new(error.kind(), error.to_string()))?;
        self.log.refresh_policies()?;
        Ok(event)
    }
}
