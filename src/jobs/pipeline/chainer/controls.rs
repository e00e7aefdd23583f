//! The steps that bind tenants from outside their policies: stops and the baseline. Tokens are recorded here too.
//!
//! None of them counts a limit, so none needs the archive.

use super::step::{EarlyExit, Step, StepResult};
use crate::domain::{
    Result, Tenant,
    event::{Event, LaterKind},
    message::Answer,
    stop::{self, Stop},
    view::Note,
};
use crate::storage::log::Controls;

impl Step<'_> {
    /// Starts or ends a stop of one tenant.
    pub fn change_tenant_stop(&mut self, draft: Event) -> StepResult<Answer> {
        let tenant_store = self.state_store.tenant_store(&draft.tenant)?;
        stop::check_change(tenant_store.stops()?, &draft).map_err(EarlyExit::refused)?;
        // A chain begins with an activation. Any later one is left to the tenant's next event, since it may need a count.
        if tenant_store.head().policy.is_none() {
            self.activate_default_if_changed(&draft)?;
        }
        Ok(self.link_and_append(draft)?)
    }

    /// Starts or ends a stop of all tenants.
    pub fn change_global_stop(&mut self, draft: Event) -> StepResult<Answer> {
        let mut controls = Controls::clone(&*self.state_store.controls()?);
        stop::check_change(&controls.stops, &draft).map_err(EarlyExit::refused)?;
        stop::follow(&mut controls.stops, &draft);
        self.state_store.set_controls(controls)?;
        Ok(self.append_to_default_chain(draft)?)
    }

    /// Makes this step's policy the baseline.
    pub fn set_baseline(&mut self, mut draft: Event) -> StepResult<Answer> {
        let baseline = self.policy.clone();
        baseline.check_as_baseline().map_err(EarlyExit::refused)?;
        self.state_store.put_document(&baseline.hash, &baseline.document)?;
        let mut controls = Controls::clone(&*self.state_store.controls()?);
        if let Some(previous) = controls.baseline.replace(baseline.hash.clone()) {
            draft.note(Note::PreviousPolicy(&previous));
        }
        self.state_store.set_controls(controls)?;
        draft.note(Note::BaselineHash(&baseline.hash));
        Ok(self.append_to_default_chain(draft)?)
    }

    /// On Kafka every partition takes a change for all tenants, but only the one that holds `_default` appends it.
    pub fn append_to_default_chain(&mut self, mut draft: Event) -> Result<Answer> {
        draft.tenant = Tenant::defaults();
        if !self.state_store.owns(&draft.tenant) {
            return Ok(Answer::recorded(None));
        }
        self.link_and_append(draft)
    }

    /// The first stop that blocks this proposal or release.
    pub fn stop_covering(&mut self, draft: &Event) -> Result<Option<Stop>> {
        let controls = self.state_store.controls()?;
        let own_stops = self.state_store.tenant_store(&draft.tenant)?.stops()?;
        Ok(controls.stops.iter().chain(own_stops).find(|stop| stop.covers(draft)).cloned())
    }
}

pub(super) fn is_change_of_baseline(draft: &Event) -> bool {
    LaterKind::of(draft) == Some(LaterKind::BaselineActivated)
}
