//! `policy apply`, `rollback` and `unset`.

use crate::cli::{
    args::{Global, Who},
    output::{self, Bar},
    views,
};
use crate::domain::{
    Result, Tenant,
    event::Event,
    policy::Policy,
    text::counted,
    time::{DAY, Time},
};
use crate::jobs::{
    Workspace,
    policies::{self, PolicyFile},
    replay::{Candidate, Replay, Report},
    selection::Selection,
};
use crate::storage::now;
use serde_json::json;
use std::{path::Path, sync::Arc};

#[derive(clap::Args)]
pub struct How {
    /// For this tenant alone [default: for every tenant that has no policy of its own]
    #[arg(long, value_parser = Tenant::fleet)]
    tenant: Option<Tenant>,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
    /// Do not ask, even if it loosens something
    #[arg(long, short)]
    yes: bool,
    /// Do not replay recent history first
    #[arg(long)]
    no_replay: bool,
    #[command(flatten)]
    who: Who,
}

pub fn file(global: &Global, path: &Path, how: &How) -> Result<()> {
    let file = PolicyFile::load(path)?;
    file.warnings().iter().for_each(|warning| output::complain("warning", &warning.to_string()));
    activate(global, &global.workspace()?, &path.display().to_string(), &file.policy, how, |draft| {
        draft.put_detail("source", file.source())
    })
}

pub fn rollback(global: &Global, hash: &str, how: &How) -> Result<()> {
    let workspace = global.workspace()?;
    let policy = workspace.compiled.of(&policies::resolve(&workspace.trail()?, hash)?)?;
    activate(global, &workspace, "the earlier version", &policy, how, |draft| draft.put_detail("rollback", true))
}

pub fn unset(global: &Global, tenant: &Tenant, who: &Who) -> Result<()> {
    let event = global.workspace()?.inherit(tenant, &who.person(), false)?;
    let hash = event.policy_hash.as_deref().unwrap_or_default();
    output::tell(global.json, &json!({"policy_hash": hash, "tenant": tenant, "event_id": event.id}), || {
        format!("{tenant} follows the default policy again, now {hash:.12}.")
    })
}

/// The last week of the tenants that the policy will govern; if that was quiet, the last week that was archived.
fn preview(workspace: &Workspace, policy: &Arc<Policy>, tenant: Option<&Tenant>) -> Result<Option<Report>> {
    let trail = workspace.trail()?;
    let mut governed = policies::tenants(&trail)?;
    governed.retain(|state| tenant.map_or(!state.own_policy, |tenant| state.tenant == *tenant));
    let except: Vec<_> =
        trail.tenants()?.into_iter().filter(|name| governed.iter().all(|state| state.tenant != *name)).collect();
    let days = governed.iter().map(|state| trail.archive.files(&state.tenant)).collect::<Result<Vec<_>>>()?;
    let older = days.iter().flatten().map(|file| file.day).filter(|day| *day < now().day() - 6).max();
    for since in [now().minus(7 * DAY)].into_iter().chain(older.map(|day| Time((day - 6) * DAY))) {
        let selection = Selection { since: Some(since), except: except.clone(), ..Selection::default() };
        let replay = Replay {
            trail: &trail,
            selection: &selection,
            every_line: false,
            progress: &Bar::new("replaying recent history", None),
        };
        let report = replay.run(&[Candidate::Policy(policy.clone())], None)?.remove(0);
        if report.total > 0 {
            return Ok(Some(report));
        }
    }
    Ok(None)
}

fn activate(
    global: &Global,
    workspace: &Workspace,
    name: &str,
    policy: &Arc<Policy>,
    how: &How,
    note: impl FnOnce(&mut Event),
) -> Result<()> {
    // An archive that is down must not stand in the way of a rule that is needed now.
    let tried = (!how.no_replay).then(|| preview(workspace, policy, how.tenant.as_ref()));
    let report = tried
        .and_then(|tried| {
            tried
                .inspect_err(|error| output::complain("warning", &format!("recent history was not replayed: {error}")))
                .ok()
        })
        .flatten();
    if let Some(report) = &report {
        if !global.json {
            output::say(if report.changed_count > 0 {
                views::replay::report(name, report)
            } else {
                format!("It changes none of the last {}.", counted(report.compared, "decision"))
            })?;
        }
        let loosens = format!("this policy loosens {} of recent history", counted(report.loosened, "decision"));
        match report.loosened {
            0 => {}
            _ if output::is_interactive() && !how.yes => output::confirm(&format!("Note that {loosens}. Apply it?"))?,
            _ => output::complain("warning", &loosens),
        }
    }
    let event = workspace.activate(how.tenant.as_ref(), policy, &how.who.person(), |draft| {
        draft.reason = how.reason.clone();
        note(draft);
    })?;
    let whom = how.tenant.as_ref().map_or("every tenant that has no policy of its own".to_owned(), Tenant::to_string);
    let value = json!({"policy_hash": policy.hash, "tenant": event.tenant, "event_id": event.id, "at": event.at, "replay": report});
    output::tell(global.json, &value, || format!("Version {} is in force for {whom}.", policy.hash))
}
