//! `policy apply`, `rollback` and `unset`.

use crate::cli::{
    args::{Global, PersonArgs},
    output::{self, Bar},
    views,
};
use crate::domain::{
    Error, Result, Tenant,
    event::Event,
    policy::{self, Policy},
    text::counted,
    view::Note,
};
use crate::jobs::{
    Stores,
    decide::gate::Gate,
    policies::{self, Expected, Policies, PolicyFile},
    replay::{Assessment, PolicyChange},
};
use serde_json::json;
use std::{path::Path, sync::Arc};

#[derive(clap::Args)]
pub struct How {
    /// For this tenant alone [default: for every tenant that has no policy of its own]
    #[arg(long, value_parser = Tenant::parse_unreserved)]
    tenant: Option<Tenant>,
    #[command(flatten)]
    terms: Terms,
}

/// The flags that every change of policy takes.
#[derive(clap::Args)]
pub struct Terms {
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
    /// Do not ask, even if it loosens something
    #[arg(long, short)]
    yes: bool,
    /// Do not replay recent history first
    #[arg(long)]
    no_replay: bool,
    /// Show what would change, and stop
    #[arg(long, conflicts_with = "no_replay")]
    dry_run: bool,
    /// Change nothing unless this version is in force
    #[arg(long, value_name = "HASH")]
    expect: Option<Expected>,
    #[command(flatten)]
    who: PersonArgs,
}

pub fn file(global: &Global, path: &Path, how: &How) -> Result<()> {
    let file = PolicyFile::load(path)?;
    file.warnings().iter().for_each(|warning| output::print_diagnostic("warning", &warning.to_string()));
    activate(global, &global.stores()?, &path.display().to_string(), &file.policy, how, |draft| {
        draft.note(Note::PolicySource(&file.source()))
    })
}

pub fn rollback(global: &Global, hash: &str, how: &How) -> Result<()> {
    let stores = global.stores()?;
    let policy = stores.compiled.of(&policies::resolve(&stores.trail()?, hash)?)?;
    activate(global, &stores, "the earlier version", &policy, how, |draft| draft.note(Note::Rollback))
}

pub fn unset(global: &Global, tenant: &Tenant, terms: &Terms) -> Result<()> {
    let stores = global.stores()?;
    let default = Gate::new(&stores).policy(&Tenant::defaults())?;
    let change = PolicyChange { stores: &stores, tenant: Some(tenant), policy: &default };
    let Some(review) = review(global, &change, "the default policy", terms)? else { return Ok(()) };
    let event =
        Policies::new(&stores).inherit_noting(tenant, &terms.who.person(), false, |draft| review.note(terms, draft))?;
    let hash = event.policy_hash.as_deref().unwrap_or_default();
    let value = json!({"policy_hash": hash, "tenant": tenant, "event_id": event.id, "replay": review.replay()});
    output::print_result(global.json, &value, || format!("{tenant} follows the default policy again, now {hash:.12}."))
}

fn activate(
    global: &Global,
    stores: &Stores,
    name: &str,
    policy: &Arc<Policy>,
    how: &How,
    note: impl FnOnce(&mut Event),
) -> Result<()> {
    let tenant = how.tenant.as_ref();
    let Some(review) = review(global, &PolicyChange { stores, tenant, policy }, name, &how.terms)? else {
        return Ok(());
    };
    let event = Policies::new(&stores).activate(tenant, policy, &how.terms.who.person(), |draft| {
        review.note(&how.terms, draft);
        note(draft);
    })?;
    let whom = tenant.map_or("every tenant that has no policy of its own".to_owned(), Tenant::to_string);
    let value = json!({
        "policy_hash": policy.hash,
        "tenant": event.tenant,
        "event_id": event.id,
        "at": event.at,
        "replay": review.replay(),
    });
    output::print_result(global.json, &value, || format!("Version {} is in force for {whom}.", policy.hash))
}

/// What the author of a change was shown.
#[derive(Default)]
struct Review {
    report: Option<Assessment>,
    /// The version that was in force when they were asked, and agreed.
    confirmed_against: Option<Expected>,
}

impl Review {
    fn note(&self, terms: &Terms, draft: &mut Event) {
        draft.reason = terms.reason.clone();
        if let Some(expected) = terms.expect.as_ref().or(self.confirmed_against.as_ref()) {
            expected.note(draft);
        }
    }

    /// The report, unless it has nothing to say.
    fn replay(&self) -> Option<&Assessment> {
        self.report.as_ref().filter(|report| report.total > 0 || !report.weakened().is_empty())
    }
}

/// Shows what a change would do, and asks if it loosens something. Gives `None` after a dry run.
fn review(global: &Global, change: &PolicyChange, name: &str, terms: &Terms) -> Result<Option<Review>> {
    if terms.no_replay {
        return Ok(Some(Review::default()));
    }
    let previewed = change.in_force().and_then(|in_force| {
        let report = change.preview(&in_force, &Bar::new("replaying recent history", None))?;
        Ok::<_, Error>((in_force, report))
    });
    let (in_force, mut report) = match previewed {
        // An archive that is down must not stand in the way of a rule that is needed now.
        Err(error) if !terms.dry_run => {
            output::print_diagnostic("warning", &format!("recent history was not replayed: {error}"));
            return Ok(Some(Review::default()));
        }
        previewed => previewed?,
    };
    terms.expect.iter().try_for_each(|expected| expected.check(&in_force))?;
    // A first policy takes nothing away from anyone.
    if in_force.document == policy::EMPTY {
        report.weakened_rules = Some(Vec::new());
    }
    if !global.json {
        show(name, &report)?;
    }
    if terms.dry_run {
        let value = json!({
            "policy_hash": change.policy.hash,
            "tenant": change.tenant.cloned().unwrap_or_else(Tenant::defaults),
            "dry_run": true,
            "in_force": in_force.hash,
            "replay": report,
        });
        output::print_result(global.json, &value, || {
            format!("Nothing is changed: version {} stays in force.", in_force.hash)
        })?;
        return Ok(None);
    }
    let mut confirmed_against = None;
    if let Some(loosens) = loosening(&report) {
        if output::is_interactive() && !terms.yes {
            output::confirm(&format!("Note that {loosens}. Apply it?"))?;
            confirmed_against = Some(in_force.hash.parse()?);
        } else {
            output::print_diagnostic("warning", &loosens);
        }
    }
    Ok(Some(Review { report: Some(report), confirmed_against }))
}

fn show(name: &str, report: &Assessment) -> Result<()> {
    if report.changed_count > 0 || report.not_replayed.count > 0 {
        return output::print_line(views::replay::report(name, report));
    }
    if report.total > 0 {
        output::print_line(format!("It changes none of the last {}.", counted(report.compared, "decision")))?;
    }
    views::replay::weakened(report).iter().try_for_each(output::print_line)
}

fn loosening(report: &Assessment) -> Option<String> {
    if report.loosened > 0 {
        return Some(format!("this policy loosens {} of recent history", counted(report.loosened, "decision")));
    }
    let rules = report.weakened().len() as u64;
    (rules > 0).then(|| format!("this policy removes or weakens {}", counted(rules, "rule")))
}
