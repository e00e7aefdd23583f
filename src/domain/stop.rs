//! Stops: orders that block every matching action, whatever the policies say.

use super::{
    Error, Result, Tenant,
    decision::Outcome,
    event::{Column, Event, LaterKind, Row},
    policy::{MATCH_KEYS, glob::Glob},
    text::{self, quote},
    time::Time,
    view::{Details, Note},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The rule that a stopped decision names.
pub(crate) const RULE: &str = "stop";

/// The most stops of one tenant, and the most that cover all tenants.
const STOPS_MAX: usize = 1000;
const GLOB_BYTES_MAX: usize = 1024;
const REASON_BYTES_MAX: usize = 2000;

/// A stop that has started and was not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    /// The id of the event that started it. A partition that does not hold that event's chain has an empty id.
    pub id: String,
    /// A name that the writer chose. A stop for all tenants reaches each partition before its event has an id, so
    /// stopped decisions refer to it by this name.
    pub name: String,
    /// `None` if the stop covers all tenants.
    pub tenant: Option<Tenant>,
    /// Maps the names of fields to globs. An action must match all of them.
    #[serde(rename = "match")]
    pub scope: BTreeMap<String, String>,
    pub reason: String,
    pub actor: String,
    pub started_at: Time,
    pub expires_at: Option<Time>,
}

impl Stop {
    fn started_by(event: &Event) -> Self {
        Self {
            id: event.id.clone(),
            name: event.stop_name().unwrap_or_default().into_owned(),
            tenant: if event.tenant.is_defaults() { None } else { Some(event.tenant.clone()) },
            scope: event.stop_scope(),
            reason: event.reason.clone().unwrap_or_default(),
            actor: event.actor.clone().unwrap_or_default(),
            started_at: event.at,
            expires_at: event.expires_at,
        }
    }

    pub(crate) fn is_in_force(&self, time: Time) -> bool {
        self.expires_at.is_none_or(|expiry| time < expiry)
    }

    /// Whether the stop can cover any action of this tenant, if it binds that tenant at all.
    pub(crate) fn concerns(&self, tenant: &Tenant) -> bool {
        admits_tenant(&self.scope, tenant)
    }

    /// Whether the stop blocks a live proposal or a release.
    ///
    /// The expiry is compared with the writer's clock, which is checked. The draft's `at` can be far ahead of it.
    pub(crate) fn covers(&self, draft: &Event) -> bool {
        self.is_in_force(draft.recorded_at) && self.scope.iter().all(|(field, glob)| field_matches(draft, field, glob))
    }

    /// Writes the block into a draft in place of a verdict.
    pub(crate) fn record(&self, draft: &mut Event) {
        draft.outcome = Some(Outcome::Block);
        draft.enforced = Some(true);
        draft.rule = Some(RULE.to_owned());
        draft.reason = Some(self.reason.clone());
        draft.matched = Some(vec![RULE.to_owned()]);
        draft.signals = Some(Vec::new());
        draft.undetermined = Some(Vec::new());
        draft.note(Note::StopName(&self.name));
    }

    /// Says why something may not go ahead now.
    pub(crate) fn describe_block(&self) -> String {
        format!("this action is blocked by the rule `{RULE}`, for the reason {}", quote(&self.reason))
    }
}

/// Whether the scope's glob for `tenant`, if it has one, matches this tenant.
pub(crate) fn admits_tenant(scope: &BTreeMap<String, String>, tenant: &Tenant) -> bool {
    scope.get("tenant").is_none_or(|glob| Glob::new(glob).matches(tenant.as_str()))
}

/// A field that the action lacks counts as empty, so `*` matches it and a name does not.
fn field_matches(draft: &Event, field: &str, glob: &str) -> bool {
    let value = Column::named(field).and_then(|column| draft.text(column));
    Glob::new(glob).matches(value.unwrap_or_default())
}

/// Whether a recorded decision was blocked by a stop. A policy may have a rule of its own called `stop`.
pub(crate) fn was_stopped(decision: &(impl Row + ?Sized)) -> bool {
    decision.outcome() == Some(Outcome::Block) && decision.stop_name().is_some()
}

/// Whether the event starts or ends a stop.
pub(crate) fn is_change(event: &Event) -> bool {
    LaterKind::of(event).is_some_and(LaterKind::is_about_stop)
}

/// Applies an event that starts or ends a stop to the stops of its chain.
pub(crate) fn follow(stops: &mut Vec<Stop>, change: &Event) {
    let stop = Stop::started_by(change);
    stops.retain(|other| other.name != stop.name);
    if LaterKind::of(change) != Some(LaterKind::StopStarted) {
        return;
    }
    // Only the writer of a stop with an expiry has had its clock checked, so no other may drop expired stops.
    if stop.expires_at.is_some() {
        stops.retain(|other| other.is_in_force(change.recorded_at));
    }
    stops.push(stop);
}

/// Fails if the change cannot be applied to these stops.
pub(crate) fn check_change(stops: &[Stop], change: &Event) -> Result<()> {
    let mut changed = stops.to_vec();
    follow(&mut changed, change);
    if changed.len() > STOPS_MAX {
        return Err(Error::refused(format!(
            "there are {STOPS_MAX} stops already; resume some, and cover them with one wider stop"
        )));
    }
    if LaterKind::of(change) == Some(LaterKind::StopEnded) && changed.len() == stops.len() {
        return Err(Error::refused("this stop has ended already"));
    }
    Ok(())
}

/// Checks what a person gave for a new stop. A mistake would make it match nothing while it seems to work.
pub(crate) fn check_terms(scope: &BTreeMap<String, String>, reason: &str) -> Result<()> {
    let keys = [MATCH_KEYS, &["session"]].concat();
    for (key, glob) in scope {
        if !keys.contains(&key.as_str()) {
            return Err(Error::input(text::unknown("key", key, &keys)));
        }
        let has_stray_characters = glob.trim() != glob || glob.contains(text::is_invisible);
        if glob.is_empty() || glob.len() > GLOB_BYTES_MAX || has_stray_characters {
            return Err(Error::input(format!(
                "the value of `{key}` must be a name or a glob of 1 to {GLOB_BYTES_MAX} bytes, with no space around it"
            )));
        }
    }
    check_reason(reason)
}

pub(crate) fn check_reason(reason: &str) -> Result<()> {
    if reason.trim().is_empty() || reason.len() > REASON_BYTES_MAX {
        return Err(Error::input(format!("a stop needs a reason of 1 to {REASON_BYTES_MAX} bytes")));
    }
    Ok(())
}
