//! Standing grants: approvals that are given in advance, for all matching holds until the grant expires.

use super::{hold::Hold, person::Person};
use crate::domain::{
    Error, Result,
    event::{Column, Event, Row},
    policy::glob::Glob,
    text::quote,
    time::Time,
    view::Details,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The fields by which a standing grant can be scoped.
pub const GRANT_KEYS: [Column; 7] = [
    Column::Action,
    Column::Rule,
    Column::Agent,
    Column::Session,
    Column::Target,
    Column::Environment,
    Column::Project,
];

/// One person's approval of all matching actions for a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The id of the event that made the grant.
    pub id: String,
    pub by: Person,
    /// Maps the names of some `GRANT_KEYS` to globs. An action must match all of them.
    pub scope: BTreeMap<String, String>,
    pub expires_at: Time,
}

impl Grant {
    /// The standing grant that an event makes, if any.
    pub fn made_by(event: &impl Row) -> Option<Self> {
        let scope = event.grant_scope()?;
        Some(Self {
            id: event.text(Column::Id)?.to_owned(),
            by: Person::who_signed(event),
            scope,
            expires_at: event.time(Column::ExpiresAt)?,
        })
    }

    /// Checks that the withdrawal's actor gave this grant, shares a group with the giver, or is an administrator.
    pub(crate) fn check_withdrawal(&self, withdrawal: &Event) -> Result<()> {
        let person = Person::who_signed(withdrawal);
        if person.has_name(&self.by.user) || person.shares_a_group_with(&self.by) || withdrawal.is_by_admin() {
            return Ok(());
        }
        Err(Error::refused(format!(
            "{} cannot withdraw a standing grant of {}; ask them, a member of one of their groups, or an admin",
            quote(&person.user),
            quote(&self.by.user)
        )))
    }

    /// The first grants, by different people, that together meet the hold's quorum. Gives `None` if there are too few.
    pub fn covering<'a>(grants: &'a [Self], hold: &Hold, decision: &Event) -> Option<Vec<&'a Self>> {
        let mut found: Vec<&Self> = Vec::new();
        for grant in grants {
            if !grant.applies_to(decision) {
                continue;
            }
            let may_approve = hold.check_person(&grant.by).is_ok() && hold.counts_towards_quorum(&grant.by);
            if may_approve && !found.iter().any(|earlier| earlier.by.has_name(&grant.by.user)) {
                found.push(grant);
            }
        }
        let needed = found.get(..hold.quorum as usize)?;
        Some(needed.to_vec())
    }

    /// Whether the decision was made before the grant expired, and lies within its scope.
    fn applies_to(&self, decision: &Event) -> bool {
        decision.at < self.expires_at && self.scope.iter().all(|(field, glob)| field_matches(decision, field, glob))
    }
}

/// Whether the decision has the field, with a value that matches the glob.
fn field_matches(decision: &Event, field: &str, glob: &str) -> bool {
    let value = Column::named(field).and_then(|column| decision.text(column));
    value.is_some_and(|value| Glob::new(glob).matches(value))
}
