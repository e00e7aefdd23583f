//! The routes that give an auditor a file: an event's proof, or a list of events.

use super::{
    problem::Problem,
    reply::{self, Reply},
    request::{FoundEvent, Purpose, Request},
};
use crate::domain::Error;
use crate::jobs::{integrity::checkpoints, query::audit, transfer::export::Format};
use std::collections::BTreeMap;

/// The largest list that is given as a file.
const DOWNLOAD_BYTES_MAX: usize = 64 << 20;

/// The proof leads to the newest stored checkpoint. Only a server that has the signing key signs a newer one.
pub(super) fn proof(request: &Request) -> Reply {
    let FoundEvent { trail, event } = request.find_event(&request.id, Purpose::View)?;
    let stores = &request.app.stores;
    let stored = checkpoints::newest_stored(&trail.archive, Some(&event.tenant), None)?.remove(&event.tenant);
    let checkpoint =
        match stored.and_then(|stored| stored.usable).filter(|checkpoint| checkpoint.size >= event.seq as u64) {
            Some(checkpoint) => checkpoint,
            None if stores.keys.has_signing_key() => checkpoints::sign(&trail, &stores.keys, &event.tenant)?,
            None => {
                return Err(Error::refused(
                    "no signed checkpoint covers this event yet; try again once it is archived",
                )
                .into());
            }
        };
    reply::file("text/plain; charset=utf-8", checkpoints::prove(&trail, &event, checkpoint)?.to_string())
}

pub(super) fn events(request: &Request) -> Reply {
    let selection = request.selection(&["format"])?;
    let format = file_format(request)?;
    let trail = request.app.stores.trail_of(selection.tenant.as_ref())?;
    let mut text = format.header();
    let is_whole = audit::each(&trail, &selection, &BTreeMap::new(), |event| {
        text += &format.line(&event);
        Ok(text.len() <= DOWNLOAD_BYTES_MAX)
    })?;
    if !is_whole {
        return Err(Problem::invalid("these events are past the limit of 64 MiB for a download; narrow the filters"));
    }
    reply::file(content_type(format), text)
}

pub(super) fn file_format(request: &Request) -> Result<Format, Problem> {
    match request.query.get("format").map(String::as_str) {
        None | Some("jsonl") => Ok(Format::Jsonl),
        Some("csv") => Ok(Format::Csv),
        Some(_) => Err(Problem::invalid("`format` is jsonl or csv")),
    }
}

pub(super) fn content_type(format: Format) -> &'static str {
    if format == Format::Csv { "text/csv; charset=utf-8" } else { "application/jsonl" }
}
