//! The risk score: weighted keywords found in an action.

use super::{
    field::{self, Reader, Value},
    keywords::Keywords,
    node::{Checked, Node},
    record::Record,
};
use crate::domain::{
    decision::{Cause, Score},
    event::{Column, Row},
    json::{Json, Shape},
    text::{fold, quote},
};

#[derive(Default)]
pub struct Risk {
    /// Each keyword as written, with its weight.
    pub keywords: Vec<(String, u32)>,
    pub threshold: Option<u32>,
    finder: Option<Keywords>,
    /// Masked values never count, so that the score replays.
    record: Record,
}

impl Risk {
    pub(super) fn compile(node: &Node, record: &Record) -> Checked<Self> {
        let mut risk = Self { record: record.clone(), ..Self::default() };
        let mut folded = std::collections::BTreeSet::new();
        for entry in node.need("keywords", "{transfer: 40}")?.entries("a map from keyword to weight")? {
            if entry.key.is_empty() || !folded.insert(fold(&entry.key)) {
                return Err(entry.spot.problem(format!(
                    "the keyword {} is empty, or repeated in another case; remove it",
                    quote(&entry.key)
                )));
            }
            risk.keywords.push((entry.key.clone(), entry.node.whole(0, 1000)? as u32));
        }
        let words: Vec<_> = risk.keywords.iter().map(|(word, _)| fold(word).into_owned()).collect();
        risk.finder = Some(Keywords::new(&words).map_err(|error| node.spot.problem(error.to_string()))?);
        risk.threshold =
            node.get("threshold").map(|threshold| threshold.whole(0, 100)).transpose()?.map(|at| at as u32);
        Ok(risk)
    }

    pub fn score(&self, row: &dyn Row) -> Score {
        if self.finder.is_none() {
            return Score::exactly(0);
        }
        let (found, doubt) = self.find(row);
        let least = found.iter().map(|index| self.keywords[*index].1).sum::<u32>().min(100);
        let most = || self.keywords.iter().map(|(_, weight)| weight).sum::<u32>().min(100);
        Score { least, doubt: doubt.filter(|_| most() > least) }
    }

    /// The indexes of the keywords found, and why there may be more.
    pub fn find(&self, row: &dyn Row) -> (Vec<usize>, Option<Cause>) {
        let (mut found, mut doubt) = (Vec::new(), None);
        let Some(finder) = &self.finder else { return (found, doubt) };
        let mut search = |text: &str| {
            let text = fold(text);
            if finder.occur_in(&text) {
                found.extend(finder.automaton.find_overlapping_iter(&*text).map(|found| found.pattern().as_usize()));
                found.sort_unstable();
                found.dedup();
            }
        };
        [Column::Action, Column::Target].into_iter().filter_map(|column| row.text(column)).for_each(&mut search);
        let reader = Reader::new(row, Score::exactly(0), false);
        match reader.input(Column::Args) {
            Value::Other(args) if finder.are_plain && !finder.occur_in(&fold(args.0)) => {}
            Value::Other(args) if self.record.masks.is_empty() => {
                args.any_leaf(|leaf, _| {
                    leaf.text().inspect(|text| search(text));
                    false
                });
            }
            args => {
                let mut open = vec![(args, "args".to_owned())];
                while let Some((value, path)) = open.pop() {
                    match &value {
                        _ if self.record.masks_path(&path, matches!(value, Value::Text(_) | Value::Hidden { .. })) => {}
                        Value::Hidden { cause, .. } => doubt = Some(*cause),
                        Value::Text(text) => search(text),
                        Value::Other(json) | Value::Partly(json, _) => {
                            let names = names(*json);
                            names.iter().filter(|_| json.shape() == Shape::Object).for_each(|key| search(key));
                            let paths = names.iter().map(|name| field::join(&path, name));
                            open.extend(reader.children(&value).into_iter().flatten().zip(paths));
                        }
                        Value::Absent => {}
                    }
                }
            }
        }
        (found, doubt)
    }
}

/// The keys of an object, or the indexes of a list.
fn names(json: Json) -> Vec<String> {
    json.entries()
        .map(|(key, _)| key.into_owned())
        .chain((0..json.items().count()).map(|index| index.to_string()))
        .collect()
}

pub fn level(score: u32) -> &'static str {
    ["low", "medium", "high", "critical"][(score as usize / 25).min(3)]
}
