//! Checks a set-up against what the promises rest on, and says how to mend it. It changes nothing but one probe.

mod cluster;

use crate::domain::{Error, Result, named_enum, text::counted};
use crate::jobs::{Backend, Settings, Stores, integrity::checkpoints};
use crate::storage::{
    archive::{Archive, Store},
    keys::{self, Keys},
};
use serde::Serialize;

named_enum! {
    Health, "status" { Ok = "ok", Warning = "warning", Failed = "failed" }
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Health,
    pub detail: String,
    pub fix: Option<String>,
}

/// One thing that is wrong.
struct Flaw(Health, String, String);

fn failed(detail: impl Into<String>, fix: impl Into<String>) -> Flaw {
    Flaw(Health::Failed, detail.into(), fix.into())
}

fn warning(detail: impl Into<String>, fix: impl Into<String>) -> Flaw {
    Flaw(Health::Warning, detail.into(), fix.into())
}

impl From<Error> for Flaw {
    fn from(error: Error) -> Self {
        failed(error.cause(), error.hint().unwrap_or("mend that, and check again"))
    }
}

impl Check {
    /// The worst flaws first; `fine` if there is none.
    fn of(name: &'static str, fine: impl Into<String>, flaws: Result<Vec<Flaw>>) -> Self {
        let mut flaws = flaws.unwrap_or_else(|error| vec![error.into()]);
        flaws.sort_by_key(|flaw| std::cmp::Reverse(flaw.0));
        let Some(status) = flaws.first().map(|flaw| flaw.0) else {
            return Self { name, status: Health::Ok, detail: fine.into(), fix: None };
        };
        let (details, mut fixes): (Vec<_>, Vec<_>) =
            flaws.into_iter().map(|Flaw(_, detail, fix)| (detail, fix)).unzip();
        fixes.dedup();
        Self { name, status, detail: details.join("\n"), fix: Some(fixes.join("\n")) }
    }
}

pub fn examine(settings: &Settings) -> Result<Vec<Check>> {
    let local = Stores::open(Settings { kafka: None, ..settings.clone() })?;
    let mut checks = match (&settings.kafka, &local.backend) {
        (Some(address), _) => cluster::examine(address, &local.archive),
        (_, Backend::Embedded(log)) if log.exists() => {
            let waiting = log.backlog();
            let fine = format!("log.db opens; {} not yet archived", counted(*waiting.as_ref().unwrap_or(&0), "event"));
            vec![Check::of("log", fine, waiting.map(|_| Vec::new()))]
        }
        _ => {
            let empty = warning(
                format!("{} holds no log", settings.data.display()),
                "check --data, or give --kafka; the first decision makes a log",
            );
            vec![Check::of("log", "", Ok(vec![empty]))]
        }
    };
    let store = &local.archive.store;
    checks.push(Check::of("archive", format!("{} keeps create-only and conditional puts", store.url), probe(store)));
    let is_embedded = settings.kafka.is_none() && settings.data.join("log.db").exists();
    checks.push(Check::of(
        "keys",
        "they are private, and cover every checkpoint in the archive",
        check_keys(&local.keys, &local.archive, is_embedded),
    ));
    Ok(checks)
}

fn probe(store: &Store) -> Result<Vec<Flaw>> {
    let name = format!("doctor/{:.16}", keys::random()?);
    let fix = "use a store that honours If-None-Match and If-Match on PUT, with no proxy that drops them";
    let run = || -> Result<Vec<Flaw>> {
        store.create(&name, "first")?;
        if store.create(&name, "second")? || store.get(&name)?.as_deref() != Some(b"first") {
            return Ok(vec![failed(
                "a create-only put replaced an object, so two archivers could overwrite each other's events",
                fix,
            )]);
        }
        let Some(listed) = store.list("doctor")?.into_iter().find(|object| object.name == name) else {
            return Ok(vec![failed(
                "an object that was just written is not listed",
                "use a store whose listings are strongly consistent",
            )]);
        };
        // Both puts go to the store under one condition, so that it is the store that must refuse the second.
        let condition = store.condition(&listed)?;
        let put = |text: &'static str| condition.as_ref().map_or(Ok(false), |condition| store.put_if(condition, text));
        Ok(match (put("the third")?, put("and the fourth")?) {
            (true, false) => Vec::new(),
            (true, true) => vec![failed(
                "a conditional put replaced an object that had changed, so a merge could undo an erasure",
                fix,
            )],
            (false, _) => vec![failed(
                "a conditional put of an unchanged object is refused, so nothing can be merged or erased",
                fix,
            )],
        })
    };
    let (flaws, deleted) = (run(), store.delete(&name));
    let undeleted = deleted
        .err()
        .map(|error| warning(error.to_string(), "allow deletes, without which small files cannot be merged"));
    let versioned = store.keeps_versions().then(|| {
        warning(
            "the bucket keeps old versions of its objects, so erased inputs remain in them",
            "add a lifecycle rule that expires noncurrent versions under events/",
        )
    });
    Ok(flaws?.into_iter().chain(undeleted).chain(versioned).collect())
}

fn check_keys(keys: &Keys, archive: &Archive, is_embedded: bool) -> Result<Vec<Flaw>> {
    let exposed = keys.exposed().into_iter().map(|path| path.display().to_string());
    let mut flaws: Vec<_> = exposed
        .map(|path| {
            failed(
                format!("every user of this machine can read {path}"),
                format!("run `chmod 600 {path}`; if a signing key may have been read, rotate it"),
            )
        })
        .collect();
    if is_embedded && !keys.has_request_key() {
        flaws.push(failed(
            "request.key is missing, so retries and approvals of masked proposals will not match",
            "restore the keys folder from a backup",
        ));
    } else if is_embedded {
        keys.request_key()?;
    }
    let trusted = keys.trusted()?;
    let mut foreign = Vec::new();
    for stored in checkpoints::newest_stored(archive, None, None)?.into_values() {
        if let Some(name) = stored.unreadable {
            flaws.push(failed(
                format!("{name} is unreadable"),
                "restore it from a backup; or delete it and run `precedent audit checkpoint`",
            ));
        }
        foreign.extend(stored.usable.filter(|checkpoint| checkpoint.check(&trusted).is_err()));
    }
    // On Kafka, only the archivers have the key.
    let health = if is_embedded || !trusted.is_empty() { Health::Failed } else { Health::Warning };
    flaws.extend(foreign.first().map(|first| {
        Flaw(health,
            format!("no key in the data folder signed the last checkpoint of {}, such as {}", counted(foreign.len() as u64, "chain"), first.tenant),
            "restore keys/checkpoint.key from a backup, or give the archiver's --data; every archiver needs the same key".to_owned(),
        )
    }));
    Ok(flaws)
}
