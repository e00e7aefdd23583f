//! What one run of the hook leaves for the next: the id under which a call was proposed.
//!
//! Some agents give a call no id, so its result can be matched only by session, tool and arguments. The journal has a
//! small file for each such triple, named by its digest, in a folder for each day. It holds ids and nothing else. The
//! agent can write there too, so nothing in it ever stands in for the gate's answer.

use crate::domain::{Context, Result, digest::Digest};
use crate::storage::{files, now};
use serde::{Deserialize, Serialize};
use std::{
    env,
    fs::{self, File},
    path::PathBuf,
};

/// The most equal calls that can wait for their results at once.
const OPEN_CALLS_MAX: usize = 16;

pub struct Journal {
    root: PathBuf,
    day: i64,
}

/// The calls of one session that have the same tool and arguments.
#[derive(Default, Serialize, Deserialize)]
pub struct EqualCalls {
    /// Those that have no result yet, oldest first.
    open: Vec<OpenCall>,
    /// The id of the latest that has a result.
    pub finished: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct OpenCall {
    id: String,
    /// The events that have announced the call.
    events: Vec<String>,
}

impl EqualCalls {
    /// The id of the newest open call, if this event has yet to announce it.
    pub fn awaiting(&self, event: &str) -> Option<&str> {
        let newest = self.open.last()?;
        (!newest.events.iter().any(|seen| seen == event)).then_some(&newest.id)
    }

    pub fn open(&mut self, id: &str, event: &str) {
        let known = self.open.iter().position(|call| call.id == id);
        let mut call =
            known.map_or_else(|| OpenCall { id: id.to_owned(), events: Vec::new() }, |at| self.open.remove(at));
        call.events.retain(|seen| seen != event);
        call.events.push(event.to_owned());
        if self.open.len() == OPEN_CALLS_MAX {
            self.open.remove(0);
        }
        self.open.push(call);
    }

    /// The id of the call that a result belongs to. The newest is taken, since a call that was denied stays open.
    pub fn finish(&mut self) -> Option<String> {
        if let Some(newest) = self.open.pop() {
            self.finished = Some(newest.id);
        }
        self.finished.clone()
    }
}

impl Journal {
    pub fn new() -> Self {
        let in_home = || Some(env::home_dir()?.join(".cache"));
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(in_home).unwrap_or_else(env::temp_dir);
        Self { root: cache.join("precedent/hook"), day: now().day() }
    }

    fn path(&self, day: i64, name: &Digest) -> PathBuf {
        self.root.join(format!("{day}/{name:.32}"))
    }

    pub fn has(&self, name: &Digest) -> bool {
        [self.day, self.day - 1].into_iter().any(|day| self.path(day, name).exists())
    }

    /// Changes one entry, while no other run of the hook does. An entry that cannot be read counts as empty.
    pub fn update<T>(&self, name: &Digest, change: impl FnOnce(&mut EqualCalls) -> T) -> Result<T> {
        self.open_day()?;
        let _lock = files::lock(&self.root.join("lock"))?;
        let stored = [self.day, self.day - 1].into_iter().find_map(|day| fs::read(self.path(day, name)).ok());
        let mut calls = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let result = change(&mut calls);
        fs::write(self.path(self.day, name), serde_json::json!(calls).to_string()).or_failed(self.unwritable())?;
        Ok(result)
    }

    /// Whether this is the first time that `name` is claimed.
    pub fn claim(&self, name: &Digest) -> bool {
        !self.has(name) && self.open_day().is_ok() && File::create_new(self.path(self.day, name)).is_ok()
    }

    /// Makes today's folder, and then removes those from before yesterday.
    fn open_day(&self) -> Result<()> {
        let today = self.root.join(self.day.to_string());
        if today.is_dir() {
            return Ok(());
        }
        fs::create_dir_all(today).or_failed(self.unwritable())?;
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().parse().is_ok_and(|day: i64| day < self.day - 1) {
                // Another run may be removing it too.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(())
    }

    fn unwritable(&self) -> String {
        format!("cannot write in {}; set XDG_CACHE_HOME to a folder of your own", self.root.display())
    }
}
