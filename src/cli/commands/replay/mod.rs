//! `precedent replay`: chooses the history to replay, which is the trail, an export or a file of calls.

mod args;
mod candidates;
mod fail_on;
mod follow;
mod present;
mod shards;

pub use args::Args;

use super::ingest;
use crate::cli::{
    args::Global,
    exit::Exit,
    output::{self, Bar},
};
use crate::domain::{
    Error, ErrorKind, Result, Tenant,
    approval::Person,
    policy::{self, Policy},
    text::quote,
};
use crate::jobs::{
    PolicyCache, Stores,
    decide::gate::Gate,
    policies::Policies,
    query::selection::Selection,
    replay::{Against, Candidate, Reference, Replay},
    transfer::extract::Extract,
};
use crate::storage::{
    input::{Input, is_export},
    temporary::PrivateFolder,
    trail::Trail,
};
use fail_on::FailOn;
use present::Presenter;
use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

/// An argument with one of these endings is a file even if it does not exist.
const FILE_ENDINGS: [&str; 4] = [".jsonl", ".json", ".gz", ".db"];

/// Calls that have no recorded outcome did run, so they are first recorded under this policy, which allows everything.
const ALLOW_ALL: &str = r#"{"default":"allow","version":1}"#;

pub fn run(global: &Global, args: Args) -> Result<Exit> {
    if let Some(url) = &args.shards.shards {
        return shards::run(global, &args, url);
    }
    if args.fail_on.contains(&FailOn::Weakened) && !args.has_candidate() {
        return Err(Error::input("--fail-on weakened needs a candidate to compare; give one as --policy"));
    }
    let selection = args.filters.selection()?;
    let candidates = candidates::resolve(global, &args)?;
    if args.follow {
        return follow::run(global, &args, &selection, candidates);
    }
    args.check_out()?;
    let mut request = Request { global, args: &args, selection, candidates };
    let Some(name) = args.what.as_deref() else { return request.replay_trail() };
    if name == "-" {
        return request.replay_file(Path::new(name));
    }
    let quoted = quote(name);
    if let Some(reason) = why_file(name) {
        if !global.json {
            output::note(format!("{quoted} is read as a file, since {reason}; for a session, give --session"));
        }
        return request.replay_file(Path::new(name));
    }
    if !global.json {
        output::note(format!("{quoted} is read as a session, since no file has that name"));
    }
    request.selection.session = Some(name.to_owned());
    request.replay_trail()
}

/// The reason to take the argument for a file, or `None` if it is a session.
fn why_file(name: &str) -> Option<String> {
    if Path::new(name).is_file() {
        return Some("a file has that name".to_owned());
    }
    let ending = FILE_ENDINGS.iter().find(|ending| name.ends_with(**ending))?;
    Some(format!("it ends in {ending}"))
}

/// A replay on one machine, as the flags ask for it.
struct Request<'a> {
    global: &'a Global,
    args: &'a Args,
    selection: Selection,
    /// Each candidate, with the name that the report gives it.
    candidates: Vec<(String, Candidate)>,
}

impl Request<'_> {
    fn replay_trail(&self) -> Result<Exit> {
        let trail = self.global.trail()?;
        let reference = self.reference(&trail)?;
        self.replay(&trail, reference)
    }

    fn replay_file(&mut self, path: &Path) -> Result<Exit> {
        if path == Path::new("-") || is_export(&mut Input::open(path)?)? {
            self.replay_export(path)
        } else {
            self.replay_calls(path)
        }
    }

    /// Replays an export or a bundle, which carries its own policy versions.
    fn replay_export(&mut self, path: &Path) -> Result<Exit> {
        let extract = Extract::load(Input::open(path)?, &Bar::new("loading", None))?;
        // The range is the part that both the flags and the file cover.
        self.selection.since = self.selection.since.max(extract.since);
        self.selection.until = [self.selection.until, extract.until].into_iter().flatten().min();
        let compiled = PolicyCache::default();
        let in_force = |tenant: &Tenant| extract.policy_in_force(tenant, &compiled);
        let reference = Reference { in_force: Some(&in_force), ..self.reference(&extract.trail)? };
        self.replay(&extract.trail, reference)
    }

    /// Replays proposals or another tool's history, by ingesting them into a temporary trail.
    fn replay_calls(&self, path: &Path) -> Result<Exit> {
        let folder = PrivateFolder::new()?;
        let stores = Stores::embedded(folder.path())?;
        let allow_all = Policy::from_document(ALLOW_ALL)?;
        Policies::new(&stores).activate(None, &allow_all, &Person::default(), |_| {})?;
        let allow_future = true;
        let importer = self.args.source.importer(None, None);
        let ingest::Loaded { summary, passed_over, .. } =
            ingest::load(&stores, &[path.to_owned()], importer, allow_future)?;
        if !passed_over.is_empty() && !self.global.json {
            output::note(passed_over);
        }
        if summary.read == 0 {
            return Err(Error::input(format!(
                "{} is empty; give an export, proposals or another tool's history",
                path.display()
            )));
        }
        // The file holds no policy, so the policy in force comes from --data or --kafka. Most replays never ask for
        // it, so those stores are opened on first use.
        let configured_stores = OnceLock::new();
        let in_force = |tenant: &Tenant| match configured_stores.get_or_init(|| self.global.stores()) {
            Ok(stores) => applied_policy(stores, tenant),
            Err(error) => Err(error.clone()),
        };
        let trail = stores.trail()?;
        let reference = Reference { in_force: Some(&in_force), ..self.reference(&trail)? };
        let exit = self.replay(&trail, reference)?;
        Ok(if summary.rejected > 0 { Exit::BadInput } else { exit })
    }

    fn reference<'a>(&self, trail: &Trail) -> Result<Reference<'a>> {
        let may_fail = !self.args.fail_on.is_empty();
        candidates::reference(self.global, self.args, trail, may_fail)
    }

    fn replay(&self, trail: &Trail, mut reference: Reference) -> Result<Exit> {
        let selection = &self.selection;
        if lacks_policy_in_force(&reference, trail, selection)? {
            output::note("no policy is known to be in force, so --fail-on compares with the record alone");
            reference.against = Against::Record;
        }
        let (names, candidates): (Vec<_>, Vec<_>) = self.candidates.iter().cloned().unzip();
        let is_timeline = selection.session.is_some() && candidates.len() == 1;
        let timeline_of = if is_timeline { Some(trail) } else { None };
        let presenter = Presenter { global: self.global, args: self.args, names: &names, selection, timeline_of };
        let bar = Bar::for_trail("replaying", trail);
        let replay = Replay { trail, selection, every_line: is_timeline, progress: &bar };
        presenter.run(|sink| {
            let reports = replay.assess(&candidates, &reference, sink)?;
            bar.clear();
            if reports[0].total == 0 {
                selection.check_names(trail)?;
            }
            Ok(reports)
        })
    }
}

/// The policy in force for a tenant. It is an error if none was ever applied.
fn applied_policy(stores: &Stores, tenant: &Tenant) -> Result<Arc<Policy>> {
    let policy = Gate::new(stores).policy(tenant)?;
    if policy.document == policy::EMPTY {
        return Err(Error::not_found(format!("no policy is in force for {tenant}; check --data and --kafka")));
    }
    Ok(policy)
}

/// Whether the reference asks for a second comparison, with the policy in force, though no selected tenant has one.
fn lacks_policy_in_force(reference: &Reference, trail: &Trail, selection: &Selection) -> Result<bool> {
    if !matches!(reference.against, Against::RecordAndCurrent) {
        return Ok(false);
    }
    let Some(in_force) = reference.in_force else { return Ok(false) };
    let has_no_policy = |tenant: &Tenant| in_force(tenant).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let tenants = selection.tenants(trail)?;
    Ok(tenants.iter().filter(|tenant| !tenant.is_defaults()).all(has_no_policy))
}
