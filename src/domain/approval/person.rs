//! The identity of a person who approves an action or changes a policy.

use crate::domain::{
    event::{Column, Event, Row},
    text::fold,
    view::{Details, Note},
};
use serde::{Deserialize, Serialize};

/// How `identified_by` starts for the bearer of a token. The token's id follows.
const TOKEN_PREFIX: &str = "token ";
/// How `identified_by` ends if the token names an agent and no user.
const AGENT_SUFFIX: &str = " of an agent";

/// A person, and how the gate came to know who they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Person {
    /// The person's name. Comparisons ignore letter case and surrounding spaces.
    pub user: String,
    /// The groups that the person belongs to, which a rule may name as its approvers.
    pub groups: Vec<String>,
    /// Where the name came from, such as `library` or `token ID`. The trail records it.
    pub identified_by: String,
}

impl Person {
    /// Records this person as the event's actor. No cryptography is involved.
    #[doc(hidden)]
    pub fn sign(&self, event: &mut Event) {
        event.actor = Some(self.user.clone());
        event.note(Note::Actor { groups: &self.groups, identified_by: &self.identified_by });
    }

    /// The person whom `sign` recorded in the event.
    #[doc(hidden)]
    pub fn who_signed(event: &impl Row) -> Self {
        Self {
            user: event.text(Column::Actor).unwrap_or_default().to_owned(),
            groups: event.actor_groups(),
            identified_by: event.actor_identified_by().unwrap_or_default().into_owned(),
        }
    }

    /// The bearer of a token, which may name a user, an agent or nobody.
    pub(crate) fn of_token(id: &str, user: Option<&str>, agent: Option<&str>, groups: &[String]) -> Self {
        let mut identified_by = format!("{TOKEN_PREFIX}{id}");
        if user.is_none() && agent.is_some() {
            identified_by.push_str(AGENT_SUFFIX);
        }
        let name = user.or(agent).unwrap_or(id);
        Self { user: name.to_owned(), groups: groups.to_vec(), identified_by }
    }

    /// Whether this is the bearer of a token that names no user. One person may hold any number of such tokens.
    pub(super) fn is_anonymous(&self) -> bool {
        let Some(token) = self.identified_by.strip_prefix(TOKEN_PREFIX) else {
            return false;
        };
        let names_nobody = token == self.user;
        names_nobody || token.ends_with(AGENT_SUFFIX)
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        fold(self.user.trim()) == fold(name.trim())
    }

    pub(super) fn is_member_of(&self, group: &str) -> bool {
        self.groups.iter().any(|own_group| fold(own_group) == fold(group))
    }

    pub(super) fn shares_a_group_with(&self, other: &Self) -> bool {
        other.groups.iter().any(|group| self.is_member_of(group))
    }
}
