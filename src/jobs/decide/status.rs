//! What an agent's side may know of the gate that it asks, without asking about an action.

use super::gate::Gate;
use crate::domain::{Result, Tenant, policy};
use crate::jobs::{Stores, policies::stops::Stops};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct GateStatus {
    /// With no policy, every action is blocked.
    pub has_policy: bool,
    pub has_stops: bool,
    /// Whether a rule may read the answers that an MCP client adds when it makes a call again.
    pub reads_input_responses: bool,
}

impl GateStatus {
    pub fn of(stores: &Stores, tenant: &Tenant) -> Result<Self> {
        let gate = Gate::new(stores);
        gate.prepare()?;
        let own = stores.event_log.active_policy(tenant)?;
        let baseline = stores.event_log.active_baseline()?;
        // A search of the text finds every rule that names the field or all of `context`, and at worst a few more.
        let may_read =
            |document: &str| ["input_responses", "context\"", "context or"].iter().any(|name| document.contains(name));
        Ok(Self {
            has_policy: *own != *policy::EMPTY,
            has_stops: !Stops { stores }.list(Some(tenant))?.is_empty(),
            reads_input_responses: may_read(&own) || baseline.is_some_and(|document| may_read(&document)),
        })
    }
}
