//! `policy suggest`: takes a stretch of history as good behaviour, and drafts a policy that holds what is unlike it.
//!
//! `survey` finds what to leave out and where the last fifth starts, `habits` gathers what each tenant's agents do, and
//! `draft` writes that as rules. Nothing here is random, and nothing knows any particular tool.

mod draft;
mod habits;
mod names;
mod survey;

use super::{
    PolicyCache, Progress,
    policies::{self, PolicyFile},
    query::selection::Selection,
    replay::{Candidate, Line, Replay},
};
use crate::domain::{
    Error, Result, Tenant,
    decision::Outcome,
    digest::Key,
    event::Kind,
    policy::record::Record,
    text::{counted, grouped},
    time::Time,
};
use crate::storage::trail::Trail;
use serde::Serialize;
use std::{collections::BTreeMap, fmt};
use survey::Survey;

#[derive(Serialize)]
pub(crate) struct Suggestion {
    pub yaml: String,
    /// It is `None` if the history cannot be split in time.
    pub trial: Option<Trial>,
}

/// How a draft from the first four fifths of the history does on the last fifth.
#[derive(Serialize)]
pub(crate) struct Trial {
    pub since: Time,
    /// A call with no session counts as one.
    pub sessions: u64,
    pub held: u64,
    /// The other sessions with a call whose outcome cannot be told, because its inputs are withheld.
    pub not_replayed: u64,
}

impl fmt::Display for Trial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let share = 100.0 * self.held as f64 / self.sessions.max(1) as f64;
        write!(
            out,
            "A draft from the first four fifths of this history would have held {} of {} ({share:.1}%) in the last fifth",
            grouped(self.held),
            counted(self.sessions, "session")
        )?;
        if self.not_replayed > 0 {
            write!(out, ", and {} more cannot be replayed", grouped(self.not_replayed))?;
        }
        out.write_str(".")
    }
}

pub(crate) fn suggest(trail: &Trail, selection: &Selection, progress: &dyn Progress) -> Result<Suggestion> {
    progress.begin("reading the history", None);
    let survey = Survey::take(trail, selection)?;
    let (whole, early) = habits::gather(trail, selection, &survey)?;
    if whole.is_empty() {
        return Err(Error::not_found(
            "this history has no call that was not blocked or denied; run the agents under a policy with `mode: observe` first, or widen the filters",
        ));
    }
    let record = record_in_force(trail, &survey.tenants)?;
    let yaml = draft::write(&whole, &record);
    compile(&yaml)?;

    progress.begin("trying a draft on the last fifth", None);
    let trial = match survey.last_fifth {
        Some(since) if !early.is_empty() => {
            Some(try_draft(trail, selection, &survey, compile(&draft::write(&early, &record))?, since)?)
        }
        _ => None,
    };
    Ok(Suggestion { yaml, trial })
}

/// All that the policies in force keep out of the trail. A draft that dropped this would start to store secrets.
fn record_in_force(trail: &Trail, tenants: &[Tenant]) -> Result<Record> {
    let cache = PolicyCache::default();
    let mut record = Record::default();
    for tenant in tenants {
        let policy = policies::current(trail, tenant, &cache)?;
        record.hash_only |= policy.record.hash_only;
        record.masks.extend_from_slice(&policy.record.masks);
    }
    Ok(record)
}

fn compile(yaml: &str) -> Result<Candidate> {
    let file = PolicyFile::parse("the draft", yaml).map_err(|problem| {
        Error::input(format!("the draft is no valid policy ({}); choose one tenant, or fewer actions", problem.message))
    })?;
    Ok(Candidate::Policy(file.policy))
}

fn try_draft(trail: &Trail, selection: &Selection, survey: &Survey, draft: Candidate, since: Time) -> Result<Trial> {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Fate {
        Passed,
        NotReplayed,
        Held,
    }
    let mut sessions = BTreeMap::new();
    let mut note_line = |_, line: Line| {
        if line.kind == Kind::Decided.name() && !survey.is_left_out(&line.tenant, line.seq) {
            let fate = match line.replayed.as_deref().and_then(Outcome::named) {
                None => Fate::NotReplayed,
                Some(outcome) if outcome >= Outcome::RequireApproval => Fate::Held,
                Some(_) => Fate::Passed,
            };
            let session = Key::of(format!("{} {}", line.tenant, line.session.unwrap_or(line.audit_event_id)));
            let worst = sessions.entry(session).or_insert(fate);
            *worst = fate.max(*worst);
        }
        Ok(())
    };
    let selection = Selection { since: Some(since), ..selection.clone() };
    Replay { trail, selection: &selection, every_line: true, progress: &() }.run(&[draft], Some(&mut note_line))?;
    let count = |wanted| sessions.values().filter(|fate| **fate == wanted).count() as u64;
    Ok(Trial {
        since,
        sessions: sessions.len() as u64,
        held: count(Fate::Held),
        not_replayed: count(Fate::NotReplayed),
    })
}
