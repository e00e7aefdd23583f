//! The methods of `Workspace`, which is now `Stores`. Each forwards to the type that does that work.

use crate::domain::{
    Result, Tenant,
    approval::Person,
    digest::RequestKey,
    event::Event,
    message::{Answer, Submission},
    policy::Policy,
    proposal::{ParseOptions, Proposal},
    time::Span,
};
use crate::jobs::{
    Backend, Progress, Stores,
    decide::{approvals::Approvals, gate::Gate, receipts::Body},
    pipeline::archiver::Archiver,
    policies::Policies,
    query::approvals::Approval,
};
use crate::storage::{log::Log, trail::Trail};
use std::{collections::BTreeMap, sync::Arc};

impl Stores {
    #[deprecated(note = "use `Gate`, which works on either log")]
    pub fn log(&self) -> &dyn Log {
        match &self.backend {
            Backend::Embedded(log) => &**log,
            #[cfg(feature = "kafka")]
            Backend::Kafka(log) => log,
        }
    }

    #[deprecated(note = "use `Gate::request_key`")]
    pub fn request_key(&self) -> Result<RequestKey> {
        Gate::new(self).request_key()
    }

    #[deprecated(note = "use `Gate::policy`")]
    pub fn policy(&self, tenant: &Tenant) -> Result<Arc<Policy>> {
        Gate::new(self).policy(tenant)
    }

    #[deprecated(note = "use `Gate::prepare`")]
    pub fn prepare(&self) -> Result<()> {
        Gate::new(self).prepare()
    }

    #[deprecated(note = "use `Gate::submit`")]
    pub fn submit(&self, batch: Vec<Submission>) -> Result<Vec<Answer>> {
        Gate::new(self).submit(batch)
    }

    #[deprecated(note = "use `Gate::submit_one`")]
    pub fn submit_one(&self, submission: Submission) -> Result<Answer> {
        Gate::new(self).submit_one(submission)
    }

    #[deprecated(note = "use `Gate::submit_fresh`")]
    pub fn submit_fresh(&self, items: &[Proposal], adjust: impl Fn(Submission) -> Submission) -> Result<Vec<Answer>> {
        Gate::new(self).submit_fresh(items, adjust)
    }

    #[deprecated(note = "use `Gate::decide_all`")]
    pub fn decide_all(&self, proposals: &[Proposal]) -> Result<Vec<Answer>> {
        Gate::new(self).decide_all(proposals)
    }

    #[deprecated(note = "use `Gate::admit`")]
    pub fn admit(&self, bytes: &[u8], options: &ParseOptions) -> Result<Proposal> {
        Gate::new(self).admit(bytes, options)
    }

    #[deprecated(note = "use `Gate::decide`")]
    pub fn decide(&self, proposal: Proposal) -> Result<Answer> {
        Gate::new(self).decide(proposal)
    }

    #[deprecated(note = "use `Gate::completed`")]
    pub fn completed(&self, draft: &Event, answer: Answer) -> Result<Answer> {
        Gate::new(self).completed(draft, answer)
    }

    #[deprecated(note = "use `Gate::receipt`")]
    pub fn receipt(&self, decision: &Event, status: &str, body: Body) -> Result<Event> {
        Gate::new(self).receipt(decision, status, body)
    }

    #[deprecated(note = "use `Gate::end_session`")]
    pub fn end_session(
        &self,
        tenant: &Tenant,
        session: &str,
        agent: Option<&str>,
        outcome: &str,
        escalated: bool,
        body: Body,
    ) -> Result<Event> {
        Gate::new(self).end_session(tenant, session, agent, outcome, escalated, body)
    }

    #[deprecated(note = "use `Gate::record_external`")]
    pub fn record_external(&self, kind: &str, about: Proposal, outcome: Option<&str>) -> Result<Event> {
        Gate::new(self).record_external(kind, about, outcome)
    }

    #[deprecated(note = "use `Approvals::review`")]
    pub fn review(&self, approval: &Approval, by: &Person, grants: bool, comment: Option<&str>) -> Result<Event> {
        Approvals::new(self).review(approval, by, grants, comment)
    }

    #[deprecated(note = "use `Approvals::release`")]
    pub fn release(&self, approval: &Approval, proposal: &Proposal) -> Result<Event> {
        Approvals::new(self).release(approval, proposal)
    }

    #[deprecated(note = "use `Approvals::grant_standing`")]
    pub fn grant_standing(
        &self,
        tenant: &Tenant,
        scope: &BTreeMap<String, String>,
        span: Span,
        by: &Person,
        comment: Option<&str>,
    ) -> Result<Event> {
        Approvals::new(self).grant_standing(tenant, scope, span, by, comment)
    }

    #[deprecated(note = "use `Approvals::withdraw`")]
    pub fn withdraw(&self, grant: &Event, by: &Person, comment: Option<&str>) -> Result<Event> {
        Approvals::new(self).withdraw(grant, by, comment)
    }

    #[deprecated(note = "use `Approvals::notice_expiries`")]
    pub fn notice_expiries(&self, trail: &Trail) -> Result<usize> {
        Approvals::new(self).notice_expiries(trail)
    }

    #[deprecated(note = "use `Policies::activate`")]
    pub fn activate(
        &self,
        tenant: Option<&Tenant>,
        policy: &Policy,
        by: &Person,
        note: impl FnOnce(&mut Event),
    ) -> Result<Event> {
        Policies::new(self).activate(tenant, policy, by, note)
    }

    #[deprecated(note = "use `Policies::inherit`")]
    pub fn inherit(&self, tenant: &Tenant, by: &Person, adding: bool) -> Result<Event> {
        Policies::new(self).inherit(tenant, by, adding)
    }

    #[deprecated(note = "use `Archiver::archive_all`")]
    pub fn archive_all(&self, progress: &dyn Progress) -> Result<u64> {
        Archiver::new(self).archive_all(progress)
    }
}
