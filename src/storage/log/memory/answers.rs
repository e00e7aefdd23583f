//! One tenant's remembered answers, found by request id and forgotten oldest first.

use super::packed_answer::PackedAnswer;
use crate::domain::{digest::Key, event::Seq, time::Time};
use crate::storage::log::{Head, is_past_retry_horizon};
use std::collections::{HashMap, VecDeque};

#[derive(Default)]
pub(super) struct Answers {
    by_id: HashMap<Key, PackedAnswer>,
    /// The ids in the order of their events. An id that was used again past the retry horizon appears twice, and only
    /// the later entry matches its answer in `by_id`.
    order: VecDeque<(Seq, Key)>,
}

impl Answers {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: &Key) -> Option<&PackedAnswer> {
        self.by_id.get(id)
    }

    pub fn template_indexes(&self) -> impl Iterator<Item = u32> {
        self.by_id.values().map(PackedAnswer::template_index)
    }

    pub fn oldest_seq(&self) -> Option<Seq> {
        self.order.front().map(|(seq, _)| *seq)
    }

    /// Adds the newest answer, and forgets those that are now past the retry horizon.
    pub fn push_newest(&mut self, id: Key, answer: PackedAnswer, head: &Head) {
        let seq = answer.seq();
        let replaced = self.by_id.insert(id, answer);
        if replaced.is_none_or(|replaced| replaced.seq() != seq) {
            self.order.push_back((seq, id));
        }
        self.forget_while(|answer| is_past_retry_horizon(answer.seq(), answer.at(), head));
    }

    /// Adds an answer that is older than all the others. A later answer to the same id stays in force.
    pub fn push_oldest(&mut self, id: Key, answer: PackedAnswer) {
        self.order.push_front((answer.seq(), id));
        self.by_id.entry(id).or_insert(answer);
    }

    /// Forgets the answers of the events up to `last`, and gives back most of their memory.
    pub fn forget_through(&mut self, last: Seq) {
        self.forget_while(|answer| answer.seq() <= last);
        self.shrink();
    }

    /// Forgets the answers that were given before `time`, and gives back most of their memory.
    pub fn forget_before(&mut self, time: Time) {
        self.forget_while(|answer| answer.at() < time);
        self.shrink();
    }

    fn shrink(&mut self) {
        let capacity = 2 * self.order.len();
        self.by_id.shrink_to(capacity);
        self.order.shrink_to(capacity);
    }

    /// The answers of the events after `after` and up to `last`, in order.
    pub fn between(&self, after: Seq, last: Seq) -> impl Iterator<Item = (&Key, &PackedAnswer)> {
        let start = self.order.partition_point(|(seq, _)| *seq <= after);
        let in_range = self.order.range(start..).take_while(move |(seq, _)| *seq <= last);
        in_range.filter_map(|(seq, id)| Some((id, self.answer_at(*seq, id)?)))
    }

    fn forget_while(&mut self, is_expired: impl Fn(&PackedAnswer) -> bool) {
        while let Some(&(seq, id)) = self.order.front() {
            if let Some(answer) = self.answer_at(seq, &id) {
                if !is_expired(answer) {
                    return;
                }
                self.by_id.remove(&id);
            }
            self.order.pop_front();
        }
    }

    /// The answer to an id, unless the id was used again after the event `seq`.
    fn answer_at(&self, seq: Seq, id: &Key) -> Option<&PackedAnswer> {
        self.by_id.get(id).filter(|answer| answer.seq() == seq)
    }
}
