mod apply;
mod examples;
mod versions;

use super::replay;
use crate::cli::{
    Exit,
    args::{self, Global},
    output,
};
use crate::domain::{Error, Result, Tenant, text::counted, time::Time};
use crate::jobs::{
    policies::PolicyFile,
    transfer::import::policy::{Peer, translate},
};
use std::path::{Path, PathBuf};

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
        how: apply::How,
    },
    /// Activate an earlier version again, as a new event
    Rollback {
        hash: String,
        #[command(flatten)]
        how: apply::How,
    },
    /// Put a tenant back under the default policy, after showing what that would have changed lately
    Unset {
        #[arg(long, value_parser = Tenant::parse_unreserved)]
        tenant: Tenant,
        #[command(flatten)]
        terms: apply::Terms,
    },
    /// Show the version in force, and its rules
    Version {
        #[arg(long)]
        tenant: Option<Tenant>,
        /// The version that was in force then
        #[arg(long, value_parser = args::bound, value_name = "TIME")]
        at: Option<Time>,
    },
    /// List every version, with who activated it and when
    History {
        #[arg(long)]
        tenant: Option<Tenant>,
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
    Test(examples::Args),
    /// The same as `replay --policy FILE`
    Simulate(replay::Args),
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
        Command::Check { file, strict } => return check(global, &file, strict),
        Command::Apply { file, how } => apply::file(global, &file, &how),
        Command::Rollback { hash, how } => apply::rollback(global, &hash, &how),
        Command::Unset { tenant, terms } => apply::unset(global, &tenant, &terms),
        Command::Version { tenant, at } => versions::version(global, tenant, at),
        Command::History { tenant } => versions::history(global, tenant),
        Command::Show { version, tenant } => versions::show(global, &version, tenant),
        Command::Diff { a, b, tenant } => versions::diff(global, [&a, &b], tenant),
        Command::Eval { file, proposals } => return examples::eval(global, &file, &proposals),
        Command::Test(args) => return examples::test(global, args),
        Command::Simulate(args) if args.policy.is_empty() => {
            Err(Error::input("name the policy to try, as in `precedent policy simulate -f candidate.yaml`"))
        }
        Command::Simulate(args) => return replay::run(global, args),
        Command::Import { file, from, capfence, taxonomy } => {
            let translation = translate(
                if capfence && from == Peer::ShadowAudit { Peer::CapFence } else { from },
                &file,
                taxonomy.as_deref(),
            )?;
            translation.warnings.iter().for_each(|warning| output::print_diagnostic("warning", warning));
            output::print_result(global.json, &translation, || translation.policy.clone())
        }
        Command::Schema => output::print_line(include_str!("../../../../schemas/policy.schema.json").trim_end()),
    }
    .map(|()| Exit::Done)
}

fn check(global: &Global, path: &Path, strict: bool) -> Result<Exit> {
    let checked = PolicyFile::check(path)?;
    if global.json {
        output::print_json(&crate::jobs::policies::validation(&checked))?;
    }
    let file = checked?;
    let warnings = file.warnings();
    if !global.json {
        warnings.iter().for_each(|warning| output::print_diagnostic("warning", &warning.to_string()));
        let (rules, warned) =
            (counted(file.policy.rules.len() as u64, "rule"), counted(warnings.len() as u64, "warning"));
        let warned = if warnings.is_empty() { String::new() } else { format!(", {warned}") };
        output::print_line(format!("{} is valid: {rules}{warned}, version {}.", path.display(), file.policy.hash))?;
    }
    Ok(Exit::passed(!strict || warnings.is_empty()))
}
