//! Explains `origin`: follows the decision's session, and notes the event that gave each address its origin.

use super::explanation::{Check, Earlier};
use crate::domain::{
    Result,
    decimal::Amount,
    decision::{
        Finding, Tri,
        origins::{Digester, Observation, Questions, SessionOrigins},
    },
    event::{Column, Event, Row},
    policy::{
        Policy,
        origin::{Origin, Provenance},
    },
};
use crate::jobs::query::{audit, origins};
use crate::storage::trail::{Query, Trail};
use std::collections::BTreeMap;

/// How many addresses are explained for one rule, and how many are followed to their events in all.
const EXPLAINED_MAX: usize = 20;
const FOLLOWED_MAX: usize = 200;

/// Where the addresses of one decision came from.
#[derive(Default)]
pub(super) struct Sources {
    pub provenances: BTreeMap<String, Provenance>,
    /// The prompt or the receipt that each origin is due to.
    events: BTreeMap<String, Earlier>,
    /// The addresses that each rule asks about.
    asked: BTreeMap<u32, Vec<String>>,
}

impl Sources {
    /// Finds the origins that the finding depends on, and completes it with them.
    pub fn find(
        trail: &Trail,
        policy: &Policy,
        decision: &Event,
        is_candidate: bool,
        finding: &mut Finding,
    ) -> Result<Self> {
        let mut sources = Self::default();
        let Some((questions, session)) =
            Questions::of(policy, finding, decision, is_candidate).zip(decision.session.as_deref())
        else {
            return Ok(sources);
        };
        sources.asked = questions.addresses_by_rule();
        let origins = sources.follow(trail, decision, session)?;
        for address in sources.asked.values().flatten() {
            sources.provenances.insert(address.clone(), provenance(&origins, address, decision));
        }
        // The events are shown as evidence, so they are fetched, which checks their hashes.
        audit::fetch(trail, sources.events.values().map(|event| (decision.tenant.clone(), event.seq)))?;
        questions.map(|address| Digester::PLAIN.seal(&address)).answer(
            finding,
            Some(&origins),
            &Digester::PLAIN,
            decision.at,
        );
        Ok(sources)
    }

    fn follow(&mut self, trail: &Trail, decision: &Event, session: &str) -> Result<SessionOrigins> {
        let since = origins::start_of_continued_sessions(trail, &decision.tenant, decision.at, Some(session))?;
        let mut query = Query { since, ..Query::of(&origins::COLUMNS) }
            .seqs(1, decision.seq - 1)
            .probing(&[Column::Session], session);
        query.columns.extend([Column::Id, Column::Action]);
        let followed: Vec<_> = self.asked.values().flatten().take(FOLLOWED_MAX).cloned().collect();
        let mut origins = SessionOrigins::default();
        trail.rows(&decision.tenant, &query, |row| {
            if row.text(Column::Session) != Some(session) {
                return Ok(true);
            }
            let Some(observation) = Observation::of(row, &Digester::PLAIN) else { return Ok(true) };
            let before: Vec<_> = followed.iter().map(|address| provenance(&origins, address, row)).collect();
            origins.follow(&observation);
            for (address, before) in followed.iter().zip(before) {
                if provenance(&origins, address, row).possible != before.possible {
                    self.events.insert(address.clone(), earlier_of(row));
                }
            }
            Ok(true)
        })?;
        Ok(origins)
    }

    /// A check for each address that the rule asks about. `holds` is the rule's truth.
    pub fn checks(&self, rule: u32, holds: Tri) -> Vec<Check> {
        let mut addresses: Vec<_> = self.asked.get(&rule).into_iter().flatten().collect();
        // Those from free text come first, since a rule that fires mostly does so for one of them.
        addresses.sort_by_key(|address| self.provenances[*address].possible.single() != Some(Origin::Text));
        addresses.into_iter().take(EXPLAINED_MAX).map(|address| self.check(address, holds)).collect()
    }

    fn check(&self, address: &str, holds: Tri) -> Check {
        let provenance = self.provenances[address];
        let origin = provenance.possible.single();
        let event = if origin == Some(Origin::None) { None } else { self.events.get(address) };
        let call = event.map_or("an earlier call", |event| event.action.as_str());
        let value = match (origin, provenance.cause) {
            (Some(Origin::Prompt), _) => "prompt: this address was in a prompt".to_owned(),
            (Some(Origin::Field), _) => {
                format!("field: this address first appeared in the result of {call}, as a value of its own")
            }
            (Some(Origin::Text), _) => {
                format!("text: this address first appeared in the result of {call}, inside longer text")
            }
            (Some(Origin::None), _) => "none: this address was in no prompt and no result".to_owned(),
            (None, Some(cause)) => format!("not known: a prompt or a result of this session is {cause}"),
            (None, None) => "not known: the session has had more addresses than it holds".to_owned(),
        };
        Check {
            earlier: event.cloned().into_iter().collect(),
            ..Check::new(&format!("origin of {address}"), &value, holds)
        }
    }
}

fn provenance(origins: &SessionOrigins, address: &str, event: &impl Row) -> Provenance {
    origins.provenance(Digester::PLAIN.seal(address), Digester::PLAIN.fingerprint, event.at())
}

fn earlier_of(row: &impl Row) -> Earlier {
    let action = row.text(Column::Action).or(row.text(Column::Kind)).unwrap_or_default();
    let id = row.text(Column::Id).unwrap_or_default().to_owned();
    Earlier { id, seq: row.seq(), at: row.at(), action: action.to_owned(), amount: Amount::ZERO, unreadable: None }
}
