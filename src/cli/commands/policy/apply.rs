//! `policy apply`, `rollback` and `unset`: they change the policy in force, after showing what that would do.

use crate::cli::{
    args::{Global, PersonArgs},
    output::{self, Bar},
    views,
};
use crate::domain::{
    Result, Tenant,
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

/// The flags of `apply` and `rollback`.
#[derive(clap::Args)]
pub struct ActivateArgs {
    /// For this tenant alone [default: for every tenant that has no policy of its own]
    #[arg(long, value_parser = Tenant::parse_unreserved)]
    tenant: Option<Tenant>,
    /// As the baseline, which binds every tenant and which no tenant's policy can loosen
    #[arg(long, conflicts_with = "tenant")]
    baseline: bool,
    #[command(flatten)]
    change: ChangeArgs,
}

/// The flags that every change of policy takes.
#[derive(clap::Args)]
pub struct ChangeArgs {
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

pub fn file(global: &Global, path: &Path, args: &ActivateArgs) -> Result<()> {
    let mut file = PolicyFile::load(path)?;
    if args.baseline {
        file = file.into_baseline()?;
    }
    for warning in file.warnings() {
        output::warning(warning);
    }
    let stores = global.stores()?;
    let name = path.display().to_string();
    activate(global, &stores, &name, &file.policy, args, |draft| draft.note(Note::PolicySource(&file.source())))
}

pub fn rollback(global: &Global, hash: &str, args: &ActivateArgs) -> Result<()> {
    let stores = global.stores()?;
    let document = policies::resolve(&stores.trail()?, hash)?;
    let policy = stores.compiled.of(&document)?;
    activate(global, &stores, "the earlier version", &policy, args, |draft| draft.note(Note::Rollback))
}

pub fn unset(global: &Global, tenant: &Tenant, args: &ChangeArgs) -> Result<()> {
    let stores = global.stores()?;
    let default = Gate::new(&stores).policy(&Tenant::defaults())?;
    let change = PolicyChange { stores: &stores, tenant: Some(tenant), policy: &default, is_baseline: false };
    let Some(review) = review(global, &change, "the default policy", args)? else { return Ok(()) };
    let person = args.who.person();
    let is_new_tenant = false;
    let event = policies_with_bar(&stores)
        .inherit_noting(tenant, &person, is_new_tenant, |draft| review.annotate(args, draft))?;
    let hash = event.policy_hash.as_deref().unwrap_or_default();
    let value = json!({"policy_hash": hash, "tenant": tenant, "event_id": event.id, "replay": review.replay()});
    output::print_result(global.json, &value, || format!("{tenant} follows the default policy again, now {hash:.12}."))
}

/// `name` is what the report calls the policy. `note_origin` records in the event where the policy came from.
fn activate(
    global: &Global,
    stores: &Stores,
    name: &str,
    policy: &Arc<Policy>,
    args: &ActivateArgs,
    note_origin: impl FnOnce(&mut Event),
) -> Result<()> {
    let tenant = args.tenant.as_ref();
    if args.baseline {
        policy.check_as_baseline()?;
    }
    let change = PolicyChange { stores, tenant, policy, is_baseline: args.baseline };
    let Some(review) = review(global, &change, name, &args.change)? else { return Ok(()) };
    let person = args.change.who.person();
    let annotate = |draft: &mut Event| {
        review.annotate(&args.change, draft);
        note_origin(draft);
    };
    let event = if args.baseline {
        policies_with_bar(stores).set_baseline(policy, &person, annotate)?
    } else {
        policies_with_bar(stores).activate(tenant, policy, &person, annotate)?
    };
    let whom = match tenant {
        Some(tenant) => tenant.as_str(),
        None if args.baseline => "every tenant, as the baseline",
        None => "every tenant that has no policy of its own",
    };
    let mut value = json!({ "policy_hash": policy.hash, "tenant": event.tenant,
        "event_id": event.id,
        "at": event.at,
        "replay": review.replay(),
    });
    if args.baseline {
        value["baseline_hash"] = json!(policy.hash);
    }
    output::print_result(global.json, &value, || format!("Version {} is in force for {whom}.", policy.hash))
}

/// The bar is cleared when the result is dropped.
fn policies_with_bar(stores: &Stores) -> Policies {
    Policies::new(stores).reporting_to(Bar::new("applying", None))
}

/// What the author of a change was shown.
#[derive(Default)]
struct Review {
    report: Option<Assessment>,
    /// The version that was in force when the author was asked and agreed.
    confirmed_against: Option<Expected>,
}

impl Review {
    /// Adds the reason to the draft event, and the version that must still be in force when the event is recorded.
    fn annotate(&self, args: &ChangeArgs, draft: &mut Event) {
        draft.reason = args.reason.clone();
        if let Some(expected) = args.expect.as_ref().or(self.confirmed_against.as_ref()) {
            expected.note(draft);
        }
    }

    /// The report, unless it has neither a decision nor a weakened rule.
    fn replay(&self) -> Option<&Assessment> {
        self.report.as_ref().filter(|report| report.total > 0 || !report.weakened().is_empty())
    }
}

/// Shows what a change would do, and asks if it loosens something. Returns `None` after a dry run.
fn review(global: &Global, change: &PolicyChange, name: &str, args: &ChangeArgs) -> Result<Option<Review>> {
    if args.no_replay {
        return Ok(Some(Review::default()));
    }
    let Preview { in_force, report } = match preview(change) {
        Ok(preview) => preview,
        Err(error) if args.dry_run => return Err(error),
        // An archive that is down must not stand in the way of a rule that is needed now.
        Err(error) => {
            output::warning(format!("recent history was not replayed: {error}"));
            return Ok(Some(Review::default()));
        }
    };
    if let Some(expected) = &args.expect {
        expected.check(&in_force)?;
    }
    if !global.json {
        print_report(name, &report)?;
    }
    if let Err(error) = warn_of_clash(change) {
        output::warning(format!("the masks were not compared with the baseline's limits: {error}"));
    }
    if args.dry_run {
        print_dry_run(global, change, &in_force, &report)?;
        return Ok(None);
    }
    let mut confirmed_against = None;
    if let Some(warning) = loosening_warning(&report) {
        if output::is_interactive() && !args.yes {
            output::confirm(&format!("Note that {warning}. Apply it?"))?;
            confirmed_against = Some(in_force.hash.parse()?);
        } else {
            output::warning(warning);
        }
    }
    Ok(Some(Review { report: Some(report), confirmed_against }))
}

/// Warns of the first tenant whose policy would clash with the baseline after the change.
fn warn_of_clash(change: &PolicyChange) -> Result<()> {
    let compiled = &change.stores.compiled;
    if !change.is_baseline {
        let trail = change.stores.trail_of(Some(&Tenant::defaults()))?;
        let baseline = policies::baseline::current(&trail, compiled)?;
        if let Some(clash) = baseline.and_then(|baseline| policies::baseline::clash(change.policy, &baseline)) {
            output::warning(clash);
        }
        return Ok(());
    }
    let trail = change.stores.trail()?;
    for tenant in [vec![Tenant::defaults()], trail.tenants()?].concat() {
        let own = policies::current(&trail, &tenant, compiled)?;
        if let Some(clash) = policies::baseline::clash(own.own(), change.policy) {
            output::warning(format!("in {tenant}, {clash}"));
            break;
        }
    }
    Ok(())
}

/// A replay of recent history under the new policy, and the policy that it would replace.
struct Preview {
    in_force: Arc<Policy>,
    report: Assessment,
}

fn preview(change: &PolicyChange) -> Result<Preview> {
    let in_force = change.in_force()?;
    let mut report = change.preview(&in_force, &Bar::new("replaying recent history", None))?;
    // Before the first policy everything is blocked, but nobody chose that, so no rule counts as weakened.
    if in_force.document == policy::EMPTY {
        report.weakened_rules = Some(Vec::new());
    }
    Ok(Preview { in_force, report })
}

fn print_report(name: &str, report: &Assessment) -> Result<()> {
    if report.changed_count > 0 || report.not_replayed.count > 0 {
        return output::print_line(views::replay::report(name, report));
    }
    if report.total > 0 {
        output::print_line(format!("It changes none of the last {}.", counted(report.compared, "decision")))?;
    }
    for note in views::replay::weakened_rules(report) {
        output::print_line(note)?;
    }
    Ok(())
}

fn print_dry_run(global: &Global, change: &PolicyChange, in_force: &Policy, report: &Assessment) -> Result<()> {
    let value = json!({
        "policy_hash": change.policy.hash,
        "tenant": change.tenant.cloned().unwrap_or_else(Tenant::defaults),
        "dry_run": true,
        "in_force": in_force.hash,
        "replay": report,
    });
    output::print_result(global.json, &value, || {
        format!("Nothing is changed: version {} stays in force.", in_force.hash)
    })
}

fn loosening_warning(report: &Assessment) -> Option<String> {
    let weakened = report.weakened().len() as u64;
    if report.loosened > 0 {
        Some(format!("this policy loosens {} of recent history", counted(report.loosened, "decision")))
    } else if weakened > 0 {
        Some(format!("this policy removes or weakens {}", counted(weakened, "rule")))
    } else {
        None
    }
}
