//! Lists the tenants, each with the policy that governs it.

use super::versions::{DamagedChains, chains_of, fail_if_damaged, in_force, read_each_chain};
use crate::domain::{Result, Tenant, digest::Digest, event::Seq, policy};
use crate::storage::trail::Trail;
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct TenantState {
    pub tenant: Tenant,
    /// The length of its chain.
    pub events: Seq,
    pub policy_hash: String,
    /// False while the tenant follows the default policy.
    pub own_policy: bool,
}

/// Every tenant. It fails if any chain is damaged.
pub fn tenants(trail: &Trail) -> Result<Vec<TenantState>> {
    Tenants::of(trail, None)?.whole()
}

/// The tenants whose chains can be read, and beside them those whose chains cannot.
#[derive(Serialize)]
pub(crate) struct Tenants {
    pub tenants: Vec<TenantState>,
    #[serde(serialize_with = "serialize_names", skip_serializing_if = "BTreeMap::is_empty")]
    pub damaged: DamagedChains,
}

impl Tenants {
    pub(crate) fn of(trail: &Trail, only: Option<&Tenant>) -> Result<Self> {
        let mut tenants = Vec::new();
        let mut chains = chains_of(trail, only)?;
        chains.retain(|chain| !chain.is_defaults());
        let damaged = read_each_chain(chains, |tenant| {
            tenants.push(state_of(trail, tenant)?);
            Ok(())
        })?;
        Ok(Self { tenants, damaged })
    }

    /// The tenants, or the error of the first damaged chain.
    pub(crate) fn whole(self) -> Result<Vec<TenantState>> {
        fail_if_damaged(self.damaged)?;
        Ok(self.tenants)
    }
}

fn state_of(trail: &Trail, tenant: &Tenant) -> Result<TenantState> {
    let version = in_force(trail, tenant, None)?;
    let own_policy = version.as_ref().is_some_and(|version| version.tenant == *tenant && !version.inherited);
    let policy_hash = match version {
        Some(version) => version.policy_hash,
        None => Digest::of(policy::EMPTY).to_string(),
    };
    Ok(TenantState { tenant: tenant.clone(), events: trail.length(tenant)?, policy_hash, own_policy })
}

/// Writes the damaged chains' names without their errors.
fn serialize_names<S: Serializer>(damaged: &DamagedChains, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(damaged.keys())
}
