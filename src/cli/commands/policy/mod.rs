//! `precedent policy`: its subcommands, and which file runs each.

mod apply;
mod check;
mod eval;
mod import;
mod suggest;
mod test;
mod versions;

use super::replay;
use crate::cli::{
    args::{self, Global},
    exit::Exit,
    output,
};
use crate::domain::{Error, Result, Tenant, time::Time};
use crate::jobs::transfer::import::policy::Peer;
use std::path::PathBuf;

const SCHEMA: &str = include_str!("../../../../schemas/policy.schema.json");

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate a policy, and warn of rules that cannot do their job
    Check {
        file: PathBuf,
        /// Exit with 1 if there are warnings
        #[arg(long)]
        strict: bool,
    },
    /// Activate a policy, after showing what it would have changed lately
    Apply {
        file: PathBuf,
        #[command(flatten)]
        flags: apply::ActivateArgs,
    },
    /// Activate an earlier version again, as a new event
    Rollback {
        hash: String,
        #[command(flatten)]
        flags: apply::ActivateArgs,
    },
    /// Put a tenant back under the default policy, after showing what that would have changed lately
    Unset {
        #[arg(long, value_parser = Tenant::parse_unreserved)]
        tenant: Tenant,
        #[command(flatten)]
        flags: apply::ChangeArgs,
    },
    /// Show the version in force, and its rules
    Version {
        #[arg(long)]
        tenant: Option<Tenant>,
        /// Of the baseline
        #[arg(long, conflicts_with = "tenant")]
        baseline: bool,
        /// The version that was in force then
        #[arg(long, value_parser = args::time_bound, value_name = "TIME")]
        at: Option<Time>,
    },
    /// List every version, with who activated it and when
    History {
        #[arg(long)]
        tenant: Option<Tenant>,
        /// Of the baseline
        #[arg(long, conflicts_with = "tenant")]
        baseline: bool,
    },
    /// Print a version as YAML
    Show {
        #[arg(default_value = "current", value_name = "HASH|current")]
        version: String,
        #[arg(long)]
        tenant: Option<Tenant>,
    },
    /// Compare two policies rule by rule; each is a file, a hash or `current`
    Diff {
        a: String,
        b: String,
        #[arg(long)]
        tenant: Option<Tenant>,
    },
    /// Decide proposals in order from empty state, and record nothing
    Eval {
        file: PathBuf,
        /// JSON Lines
        #[arg(default_value = "-")]
        proposals: PathBuf,
    },
    /// Run example cases against a policy, or write them from recorded decisions
    Test(test::Args),
    /// Print a first policy, drawn from history that is taken as good behaviour
    Suggest(Box<args::Filters>),
    /// The same as `replay --policy FILE`
    Simulate(Box<replay::Args>),
    /// Print the equivalent of another tool's policy
    Import {
        file: PathBuf,
        /// shadowaudit, capfence or memnox
        #[arg(long, value_name = "TOOL")]
        from: Peer,
        /// Read a ShadowAudit file as its successor CapFence does
        #[arg(long)]
        capfence: bool,
        /// ShadowAudit's risk keywords [default: taxonomy.json beside the file or one folder up]
        #[arg(long, value_name = "FILE")]
        taxonomy: Option<PathBuf>,
    },
    /// Print the JSON Schema of a policy, for editors
    Schema,
}

pub fn run(global: &Global, command: Command) -> Result<Exit> {
    match command {
        Command::Check { file, strict } => return check::run(global, &file, strict),
        Command::Eval { file, proposals } => return eval::run(global, &file, &proposals),
        Command::Test(args) => return test::run(global, args),
        Command::Simulate(args) => return simulate(global, *args),
        Command::Apply { file, flags } => apply::file(global, &file, &flags)?,
        Command::Rollback { hash, flags } => apply::rollback(global, &hash, &flags)?,
        Command::Unset { tenant, flags } => apply::unset(global, &tenant, &flags)?,
        Command::Version { baseline: true, at, .. } => versions::baseline_version(global, at)?,
        Command::Version { tenant, at, .. } => versions::version(global, tenant.as_ref(), at)?,
        Command::History { baseline: true, .. } => versions::baseline_history(global)?,
        Command::History { tenant, .. } => versions::history(global, tenant.as_ref())?,
        Command::Show { version, tenant } => versions::show(global, &version, tenant.as_ref())?,
        Command::Diff { a, b, tenant } => versions::diff(global, &a, &b, tenant.as_ref())?,
        Command::Import { file, from, capfence, taxonomy } => {
            let peer = if capfence && from == Peer::ShadowAudit { Peer::CapFence } else { from };
            import::run(global, peer, &file, taxonomy.as_deref())?;
        }
        Command::Suggest(filters) => suggest::run(global, &filters)?,
        Command::Schema => output::print_line(SCHEMA.trim_end())?,
    }
    Ok(Exit::Done)
}

fn simulate(global: &Global, args: replay::Args) -> Result<Exit> {
    if args.policy.is_empty() {
        return Err(Error::input("name the policy to try, as in `precedent policy simulate -f candidate.yaml`"));
    }
    replay::run(global, args)
}
