//! Checks that the archive's store keeps the conditions on which archivers rely, by trying them on a test object.

use super::check::{Check, Problem};
use crate::domain::Result;
use crate::storage::{archive::Store, keys};

const FOLDER: &str = "doctor";
const FIX_FOR_CONDITIONS: &str =
    "use a store that honours If-None-Match and If-Match on PUT, with no proxy that drops them";

pub(super) fn examine(store: &Store) -> Check {
    Check::of("archive", format!("{} keeps create-only and conditional puts", store.url), find_problems(store))
}

fn find_problems(store: &Store) -> Result<Vec<Problem>> {
    let name = format!("{FOLDER}/{:.16}", keys::random()?);
    // The test object is deleted even if trying the puts has failed.
    let tried = try_puts(store, &name);
    let deleted = store.delete(&name);

    let mut problems = Vec::new();
    if let Some(problem) = tried? {
        problems.push(problem);
    }
    if let Err(error) = deleted {
        problems.push(Problem::warning(error.to_string(), "allow deletes, without which small files cannot be merged"));
    }
    // The store learns this from its answers to the puts above.
    if store.keeps_versions() {
        problems.push(Problem::warning(
            "the bucket keeps old versions of its objects, so erased inputs remain in them",
            "add a lifecycle rule that expires noncurrent versions under events/",
        ));
    }
    Ok(problems)
}

/// Tries a create-only put, a listing and a conditional put on the object `name`. Gives the first that misbehaves.
fn try_puts(store: &Store, name: &str) -> Result<Option<Problem>> {
    store.create(name, "first")?;
    let is_created_twice = store.create(name, "second")?;
    if is_created_twice || store.get(name)?.as_deref() != Some(b"first") {
        let detail = "a create-only put replaced an object, so two archivers could overwrite each other's events";
        return Ok(Some(Problem::failed(detail, FIX_FOR_CONDITIONS)));
    }

    let Some(listed) = store.list(FOLDER)?.into_iter().find(|object| object.name == name) else {
        return Ok(Some(Problem::failed(
            "an object that was just written is not listed",
            "use a store whose listings are strongly consistent",
        )));
    };

    // Both puts go to the store under one condition, so that it is the store that must refuse the second.
    let condition = store.condition(&listed)?;
    let put = |text: &'static str| match &condition {
        Some(condition) => store.put_if(condition, text),
        None => Ok(false),
    };
    let is_fresh_put_taken = put("the third")?;
    let is_stale_put_taken = put("and the fourth")?;
    if !is_fresh_put_taken {
        let detail = "a conditional put of an unchanged object is refused, so nothing can be merged or erased";
        return Ok(Some(Problem::failed(detail, FIX_FOR_CONDITIONS)));
    }
    if is_stale_put_taken {
        let detail = "a conditional put replaced an object that had changed, so a merge could undo an erasure";
        return Ok(Some(Problem::failed(detail, FIX_FOR_CONDITIONS)));
    }
    Ok(None)
}
