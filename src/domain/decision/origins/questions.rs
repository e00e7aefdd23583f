//! What the rules with an `origin` ask of a session, for one action.

use super::{digester::Digester, session::SessionOrigins};
use crate::domain::{
    decision::{evaluate::readers, finding::Finding},
    digest::Key,
    event::Row,
    policy::{Policy, condition::Formula, engine::ENGINE, origin::Provenance, truth::Tri},
    time::Time,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The index and the formula of each such rule that may fire. `A` is an address, or its digest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Questions<A = Key>(Vec<(u32, Formula<A>)>);

impl Questions<String> {
    /// Gives `None` if the finding depends on no origin. `candidate` is as it was for the finding.
    pub fn of(policy: &Policy, finding: &Finding, action: &dyn Row, candidate: bool) -> Option<Self> {
        let mut open =
            finding.hits.iter().filter(|hit| hit.session.is_some() && policy.rule_reads_origins(hit.rule)).peekable();
        open.peek()?;
        let (own_reader, baseline_reader) = readers(policy, action, candidate, ENGINE);
        let formulas = open.map(|hit| {
            let reader = match &baseline_reader {
                Some(reader) if policy.is_baseline_rule(hit.rule) => reader,
                _ => &own_reader,
            };
            (hit.rule, policy.rule(hit.rule).scope.formula(reader))
        });
        Some(Self(formulas.collect()))
    }

    /// The addresses that each rule asks about, once each.
    pub fn addresses_by_rule(&self) -> BTreeMap<u32, Vec<String>> {
        let addresses_in = |formula: &Formula<String>| {
            let mut addresses = BTreeSet::new();
            formula.clone().map(&mut |address| addresses.insert(address));
            Vec::from_iter(addresses)
        };
        self.0.iter().map(|(rule, formula)| (*rule, addresses_in(formula))).collect()
    }
}

impl<A> Questions<A> {
    /// The same questions, with each address replaced.
    pub fn map<B>(self, mut replace: impl FnMut(A) -> B) -> Questions<B> {
        Questions(self.0.into_iter().map(|(rule, formula)| (rule, formula.map(&mut replace))).collect())
    }
}

impl Questions {
    /// Gives each rule its truth, and drops those that cannot fire.
    pub fn answer(&self, finding: &mut Finding, session: Option<&SessionOrigins>, digester: &Digester, at: Time) {
        let provenance_of = |address: &Key| {
            session.map_or(Provenance::NONE, |origins| origins.provenance(*address, digester.fingerprint, at))
        };
        for (rule, formula) in &self.0 {
            if let Some(hit) = finding.hits.iter_mut().find(|hit| hit.rule == *rule) {
                hit.truth = formula.truth(&provenance_of);
            }
        }
        finding.hits.retain(|hit| hit.truth.most != Tri::False);
    }
}
