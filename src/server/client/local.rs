//! The transport to a gate in this process, which works on the log itself.

use super::transport::{ApprovalState, Poll, Transport, Verdict};
use crate::domain::{
    Result, Tenant,
    proposal::{ParseOptions, Proposal},
};
use crate::encoding::event_json;
use crate::jobs::{
    Settings, Stores,
    decide::{approvals::Approvals, gate::Gate, receipts::Body, release::IdempotencyKey, status::GateStatus},
    ops::{token_registry::TokenRegistry, tokens::Token},
    query::{approvals::Approval, audit},
};
use crate::storage::{Shutdown, lock, now};
use std::sync::{Arc, Mutex};

pub(super) type OpenStores = fn(Settings) -> Result<Stores>;

#[derive(Clone)]
pub(super) struct LocalTransport {
    settings: Settings,
    open: OpenStores,
    tenant: Option<Tenant>,
    /// The stores are opened by the first call, so that opening them is under that call's deadline.
    stores: Arc<Mutex<Option<Arc<Stores>>>>,
    tokens: Arc<Mutex<Option<Arc<TokenRegistry>>>>,
}

impl LocalTransport {
    pub fn new(settings: Settings, open: OpenStores, tenant: Option<Tenant>) -> Self {
        Self { settings, open, tenant, stores: Arc::default(), tokens: Arc::default() }
    }

    fn stores(&self) -> Result<Arc<Stores>> {
        let mut slot = lock(&self.stores);
        if let Some(stores) = &*slot {
            return Ok(stores.clone());
        }
        let stores = Arc::new((self.open)(self.settings.clone())?);
        *slot = Some(stores.clone());
        Ok(stores)
    }
}

impl Transport for LocalTransport {
    fn decide(&self, proposal: &str) -> Result<Verdict> {
        let stores = self.stores()?;
        let gate = Gate::new(&stores);
        let proposal = gate.admit(proposal.as_bytes(), &ParseOptions::default())?;
        let answer = gate.decide(proposal)?;
        let goes_ahead = answer.decision.as_ref().is_some_and(|decision| decision.goes_ahead());
        let event = answer.into_event()?;
        Ok(Verdict { goes_ahead, event: event_json::line(&event) })
    }

    fn approval_status(&self, decision: &str, _: Poll) -> Result<ApprovalState> {
        let stores = self.stores()?;
        let tenant = self.tenant.as_ref();
        let trail = stores.trail_of(tenant)?;
        let approval = Approval::find(&trail, tenant, decision)?;
        Ok(ApprovalState { status: approval.hold.status(now()), denial: approval.denial(&trail)? })
    }

    fn release(&self, decision: &str, proposal: &str, key: &str) -> Result<()> {
        let stores = self.stores()?;
        let tenant = self.tenant.as_ref();
        let trail = stores.trail_of(tenant)?;
        let approval = Approval::find(&trail, tenant, decision)?;
        let proposal = Proposal::parse(proposal.as_bytes(), &ParseOptions::default())?;
        let key = IdempotencyKey::local(key)?;
        Approvals::new(&stores).release_with_key(&approval, &proposal, Some(&key))?;
        Ok(())
    }

    fn receipt(&self, decision: &str, status: &str, result: String) -> Result<()> {
        let stores = self.stores()?;
        let tenant = self.tenant.as_ref();
        let trail = stores.trail_of(tenant)?;
        let decision = audit::find_decision(&trail, tenant, decision)?;
        Gate::new(&stores).receipt(&decision, status, Body::Text(result))?;
        Ok(())
    }

    fn send(&self, message: &str) -> Result<()> {
        let gate = Gate::new(&*self.stores()?);
        let options = ParseOptions { tenant: self.tenant.clone(), zone: None };
        gate.decide(gate.admit_message(message.as_bytes(), &options)?)?;
        Ok(())
    }

    fn status(&self) -> Result<GateStatus> {
        GateStatus::of(&*self.stores()?, &self.tenant.clone().unwrap_or_default())
    }

    fn sign_in(&self, secret: &str) -> Result<Option<(Arc<dyn Transport>, Token)>> {
        let stores = self.stores()?;
        let follow = || TokenRegistry::following(&stores, &Shutdown::default());
        let tokens = lock(&self.tokens).get_or_insert_with(follow).clone();
        let Some(token) = tokens.check(secret)? else { return Ok(None) };
        let tenant = token.tenant.clone().or_else(|| self.tenant.clone());
        Ok(Some((Arc::new(Self { tenant, ..self.clone() }), token)))
    }
}
