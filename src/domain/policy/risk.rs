//! `risk`: scores an action by the weighted keywords that occur in it.

use super::{
    field::{self, Reader, Value},
    keywords::Keywords,
    node::{Checked, Node},
    record::Record,
    score::Score,
    truth::Cause,
};
use crate::domain::{
    event::{Column, Row},
    json::{Json, Shape},
    text::{fold, quote},
};
use std::collections::BTreeSet;

const SCORE_MAX: u32 = 100;
const WEIGHT_MAX: i64 = 1000;

#[derive(Default)]
pub struct Risk {
    /// Each keyword as it was written, and its weight.
    pub keywords: Vec<(String, u32)>,
    /// The score from which the rule `risk` fires.
    pub threshold: Option<u32>,
    /// The search for `keywords`. It is `None` if the policy has no `risk`.
    search: Option<Keywords>,
    /// The policy's `record`. Values that it masks never count, so that a replay computes the same score.
    record: Record,
}

impl Risk {
    pub(super) fn compile(node: &Node, record: &Record) -> Checked<Self> {
        let keywords = compile_keywords(node.need("keywords", "{transfer: 40}")?)?;
        let folded: Vec<_> = keywords.iter().map(|(word, _weight)| fold(word).into_owned()).collect();
        let search = Keywords::new(&folded).map_err(|error| node.spot.problem(error.to_string()))?;
        let threshold = match node.get("threshold") {
            Some(threshold) => Some(threshold.whole(0, SCORE_MAX.into())? as u32),
            None => None,
        };
        Ok(Self { keywords, threshold, search: Some(search), record: record.clone() })
    }

    pub fn score(&self, row: &dyn Row) -> Score {
        if self.search.is_none() {
            return Score::exactly(0);
        }
        let (found, doubt) = self.find(row);
        let found_weight: u32 = found.iter().map(|&index| self.weight(index)).sum();
        let least = found_weight.min(SCORE_MAX);
        // An unreadable value matters only if the score could still rise.
        if doubt.is_some() && least < self.total_weight().min(SCORE_MAX) {
            return Score { least, doubt };
        }
        Score::exactly(least)
    }

    fn weight(&self, index: usize) -> u32 {
        let (_word, weight) = &self.keywords[index];
        *weight
    }

    /// The sum of the weights of all the keywords.
    pub(super) fn total_weight(&self) -> u32 {
        self.keywords.iter().map(|(_word, weight)| weight).sum()
    }

    /// The indexes of the keywords that occur in the action, the target or `args`, and the reason why there may be
    /// more, if there may.
    pub fn find(&self, row: &dyn Row) -> (Vec<usize>, Option<Cause>) {
        let Some(search) = &self.search else { return (Vec::new(), None) };
        let mut scan = Scan { search, found: Vec::new(), doubt: None };
        for column in [Column::Action, Column::Target] {
            if let Some(text) = row.text(column) {
                scan.text(text);
            }
        }
        let candidate = false;
        let reader = Reader::new(row, Score::exactly(0), candidate);
        match reader.input(Column::Args) {
            // Most actions hold no keyword, which one pass over the raw JSON can show.
            Value::Other(args) if search.can_search_raw_json && !search.occur_in(&fold(args.0)) => {}
            Value::Other(args) if self.record.masks.is_empty() => scan.all_strings(args),
            args => scan.unmasked_strings(args, &self.record, &reader),
        }
        (scan.found, scan.doubt)
    }
}

fn compile_keywords(node: &Node) -> Checked<Vec<(String, u32)>> {
    let mut keywords = Vec::new();
    let mut seen = BTreeSet::new();
    for entry in node.entries("a map from keyword to weight")? {
        let is_repeated = !seen.insert(fold(&entry.key));
        if entry.key.is_empty() || is_repeated {
            let word = quote(&entry.key);
            let message = format!("the keyword {word} is empty, or repeated in another case; remove it");
            return Err(entry.spot.problem(message));
        }
        let weight = entry.node.whole(0, WEIGHT_MAX)?;
        keywords.push((entry.key.clone(), weight as u32));
    }
    Ok(keywords)
}

/// The search of one action for keywords.
struct Scan<'a> {
    search: &'a Keywords,
    /// The indexes of the keywords found so far, sorted and without repeats.
    found: Vec<usize>,
    /// Why some value could not be searched.
    doubt: Option<Cause>,
}

impl Scan<'_> {
    fn text(&mut self, text: &str) {
        let folded = fold(text);
        if self.search.occur_in(&folded) {
            self.found.extend(self.search.occurrences(&folded));
            self.found.sort_unstable();
            self.found.dedup();
        }
    }

    /// Searches every key and every text in `args`.
    fn all_strings(&mut self, args: Json) {
        // The callback returns false so that every leaf is visited.
        args.any_leaf(|leaf, _is_key| {
            if let Some(text) = leaf.text() {
                self.text(&text);
            }
            false
        });
    }

    /// Searches the keys and the texts in `args`, but skips the values that `record` masks.
    fn unmasked_strings<'a>(&mut self, args: Value<'a>, record: &Record, reader: &Reader<'a>) {
        let mut pending = vec![(args, "args".to_owned())];
        while let Some((value, path)) = pending.pop() {
            let is_scalar = matches!(value, Value::Text(_) | Value::Hidden { .. });
            if record.masks_path(&path, is_scalar) {
                continue;
            }
            match &value {
                Value::Absent => {}
                Value::Hidden { cause, .. } => self.doubt = Some(*cause),
                Value::Text(text) => self.text(text),
                Value::Other(json) | Value::Partly(json, _) => {
                    let names = child_names(*json);
                    if json.shape() == Shape::Object {
                        for key in &names {
                            self.text(key);
                        }
                    }
                    let children = reader.children(&value).unwrap_or_default();
                    let paths = names.iter().map(|name| field::join(&path, name));
                    pending.extend(children.into_iter().zip(paths));
                }
            }
        }
    }
}

/// The keys of an object, or the indexes of a list. Other values have none.
fn child_names(json: Json) -> Vec<String> {
    match json.shape() {
        Shape::Object => json.entries().map(|(key, _member)| key.into_owned()).collect(),
        Shape::List => (0..json.items().count()).map(|index| index.to_string()).collect(),
        _ => Vec::new(),
    }
}

/// The word that an event records beside its score.
pub fn level(score: u32) -> &'static str {
    match score {
        0..25 => "low",
        25..50 => "medium",
        50..75 => "high",
        75.. => "critical",
    }
}
