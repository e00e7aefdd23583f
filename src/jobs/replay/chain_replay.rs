//! The second step of a replay: settles pending rows in the chain's order, and keeps the counters that they need.

use super::{
    judge::{Effect, Judgement},
    line::Line,
    pending::{OriginWork, Pending, Role},
    policy_set::PolicySet,
    reference::{Rebased, reconcile},
    sums::Sums,
};
use crate::domain::{
    Result, Tenant,
    decision::{self, Count, CounterStore, Finding, MemoryCounterStore, Outcome, origins::Digester},
    event::{Kind, Row, Seq},
    view::Details,
};
use std::{borrow::Cow, collections::BTreeSet, mem};

/// A hold that really stops the action until it is released.
const ENFORCED_HOLD: Effect = Effect { outcome: Outcome::RequireApproval, enforced: true };

/// The most holds that a suspended replay remembers.
const SUSPENDED_HOLDS_MAX: usize = 1_000_000;

/// Which of the selected rows get a line.
#[derive(Clone, Copy)]
pub(super) enum Lines {
    None,
    /// The decisions that changed or were not replayed.
    Notable,
    All,
}

/// The state of one comparison as it goes along one chain.
pub(super) struct ChainReplay<'a> {
    tenant: &'a Tenant,
    set: &'a PolicySet,
    lines: Lines,
    pub sums: Sums,
    counters: MemoryCounterStore,
    /// The recorded holds that the candidate does not hold. Each was either counted when it was decided or blocked,
    /// so its recorded release must not count.
    no_longer_held: BTreeSet<Seq>,
    /// The reference policy's own state, since its counters follow its own outcomes.
    reference: Option<Box<ChainReplay<'a>>>,
}

/// What a `ChainReplay` has counted so far.
#[derive(Default)]
pub(super) struct ChainState {
    counters: MemoryCounterStore,
    no_longer_held: BTreeSet<Seq>,
    reference: Option<Box<ChainState>>,
}

impl<'a> ChainReplay<'a> {
    pub fn new(tenant: &'a Tenant, set: &'a PolicySet, lines: Lines) -> Self {
        let reference = set.reference.as_deref().map(|reference| Box::new(Self::new(tenant, reference, Lines::None)));
        Self {
            tenant,
            set,
            lines,
            sums: Sums::default(),
            counters: MemoryCounterStore::default(),
            no_longer_held: BTreeSet::new(),
            reference,
        }
    }

    /// Goes on from where an earlier replay of the same chain under the same set was suspended.
    pub fn resume(&mut self, state: ChainState) {
        self.counters = state.counters;
        self.no_longer_held = state.no_longer_held;
        if let Some((reference, state)) = self.reference.as_mut().zip(state.reference) {
            reference.resume(*state);
        }
    }

    /// Takes out the state that a later replay needs to go on from here.
    pub fn suspend(&mut self) -> ChainState {
        // Only a release would remove a hold, and most never get one. The oldest have long expired.
        while self.no_longer_held.len() > SUSPENDED_HOLDS_MAX {
            self.no_longer_held.pop_first();
        }
        ChainState {
            counters: mem::take(&mut self.counters),
            no_longer_held: mem::take(&mut self.no_longer_held),
            reference: self.reference.as_mut().map(|reference| Box::new(reference.suspend())),
        }
    }

    /// Takes the chain's next pending row, and gives its line if it gets one.
    pub fn settle(&mut self, row: &impl Row, pending: &Pending) -> Result<Option<Line>> {
        let under_reference = if let Some(reference) = &mut self.reference
            && let Some(reference_pending) = &pending.reference
        {
            reference.decide(row, &Rebased { row, reference: None }, reference_pending)?
        } else {
            None
        };
        let before = Rebased { row, reference: under_reference.as_ref() };
        let under_candidate = self.decide(row, &before, pending)?;
        if !pending.selected {
            return Ok(None);
        }

        let judgement = under_candidate.map(|judgement| reconcile(judgement, under_reference.as_ref()));
        if let Some(judgement) = &judgement {
            self.sums.add(self.tenant, &before, judgement);
        }
        let has_line = match self.lines {
            Lines::None => false,
            Lines::Notable => judgement.as_ref().is_some_and(Judgement::is_notable),
            Lines::All => true,
        };
        if !has_line {
            return Ok(None);
        }
        Ok(Some(Line::new(self.tenant, &before, judgement.as_ref())))
    }

    /// Judges a decision against `before`, and counts the row by the result. Gives `None` for any other row.
    fn decide<R: Row>(&mut self, row: &R, before: &Rebased<R>, pending: &Pending) -> Result<Option<Judgement<'a>>> {
        let judgement = match pending.role {
            Role::Decide(version) => {
                let finding = self.with_origins(pending);
                Some(self.set.judge(before, before.requirements(), version, &finding, &mut self.counters)?)
            }
            Role::Count | Role::Context => None,
        };
        if let Some(observation) = &pending.origins.observation {
            self.counters.observe(observation)?;
        }
        let counts = &pending.finding.counts;
        if counts.is_empty() {
            return Ok(judgement);
        }
        if row.kind() == Some(Kind::Released) {
            self.count_release(row, counts)?;
        } else {
            // Under the recorded versions, every action counts as it really happened.
            let replayed = if self.set.is_recorded { None } else { judgement.as_ref().and_then(Judgement::effect) };
            self.count_decision(row, counts, replayed)?;
        }
        Ok(judgement)
    }

    /// The row's finding, completed with the origins of its session.
    fn with_origins<'p>(&self, pending: &'p Pending) -> Cow<'p, Finding> {
        let OriginWork { questions: Some(questions), observation: Some(observation) } = &pending.origins else {
            return Cow::Borrowed(&pending.finding);
        };
        let mut finding = pending.finding.clone();
        questions.answer(
            &mut finding,
            self.counters.origins.get(observation.session),
            &Digester::PLAIN,
            observation.at(),
        );
        Cow::Owned(finding)
    }

    /// Counts a held action at its release, unless the candidate did not hold it.
    fn count_release(&mut self, row: &impl Row, counts: &[Count]) -> Result<()> {
        let hold = row.about_seq().unwrap_or(0);
        let goes_ahead = !self.no_longer_held.remove(&hold);
        decision::count(&self.set.trackers, counts, row.at(), None, goes_ahead, &mut self.counters)
    }

    /// Counts an action by its replayed effect, or as it was recorded if it has none.
    fn count_decision(&mut self, row: &impl Row, counts: &[Count], replayed: Option<Effect>) -> Result<()> {
        let recorded = row.outcome().map(|outcome| Effect { outcome, enforced: row.enforced() });
        let is_no_longer_held = recorded == Some(ENFORCED_HOLD) && replayed.is_some_and(|new| new != ENFORCED_HOLD);
        // Ingested history opens no approval request, so no release will follow it.
        if is_no_longer_held && !row.is_history() {
            self.no_longer_held.insert(row.seq());
        }
        let Some(Effect { outcome, enforced }) = replayed.or(recorded) else { return Ok(()) };
        let goes_ahead = outcome.goes_ahead(enforced);
        decision::count(&self.set.trackers, counts, row.at(), Some(outcome), goes_ahead, &mut self.counters)
    }
}
