//! `audit report`: writes one HTML page about a period.

use crate::cli::{
    args::{Global, Range},
    output::{self, Bar},
    views,
};
use crate::domain::Result;
use crate::jobs::integrity::period;
use crate::storage::keys::Keys;
use std::path::Path;

pub fn run(global: &Global, out: Option<&Path>, range: &Range) -> Result<()> {
    let trail = global.trail()?;
    let keys = Keys::of(&global.data);
    let period = period::review_fully(&trail, &keys, &range.selection(), &Bar::new("reviewing", None))?;
    match out {
        Some(path) => {
            output::write_text(Some(path), &views::period::page(&period))?;
            output::print_result(global.json, &period, || format!("Wrote {}.", path.display()))
        }
        None if global.json => output::print_json(&period),
        None => output::write_text(None, &views::period::page(&period)),
    }
}
