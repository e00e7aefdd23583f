//! The flags of `replay`.

use super::fail_on::FailOn;
use crate::cli::{args::Filters, commands::ingest::SourceArgs, views::replay::FileFormat};
use crate::domain::Result;
use crate::jobs::replay::shards::SHARDS_MAX;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A session, or a file: an export, a bundle, proposals, or another tool's history
    #[arg(value_name = "SESSION | FILE")]
    pub what: Option<String>,
    /// The candidate: a file, a version's hash, or `current`; repeat it to compare several [default: each decision's own version]
    #[arg(long, short = 'f', alias = "file", value_name = "FILE|HASH|current")]
    pub policy: Vec<String>,
    /// A candidate baseline, under which --policy or each tenant's policy in force is tried [default: the baseline in force]
    #[arg(long, value_name = "FILE|HASH")]
    pub baseline: Option<String>,
    /// Go on with the live trail, and print each change as it happens
    #[arg(long, conflicts_with_all = ["what", "sweep", "out", "fail_on", "until", "shards"])]
    pub follow: bool,
    /// With --follow: serve the counts at /metrics here, with no token
    #[arg(long, requires = "follow", value_name = "ADDR")]
    pub metrics_listen: Option<String>,
    /// Take "before" from this policy's outcomes on the same history [default: the recorded outcomes]
    #[arg(long, value_name = "FILE|HASH|current")]
    pub against: Option<String>,
    /// Evaluate every decision, even where its record shows what an unchanged rule found
    #[arg(long)]
    pub full: bool,
    /// Try several values of one setting of the candidate
    #[arg(long, value_name = "RULE.PATH=v1,v2,…")]
    pub sweep: Option<String>,
    /// Write every changed and not replayed decision as .jsonl, .csv or .parquet, or the report as .md or .html
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Exit with 1 if any decision is loosened, changed or not-replayed, or any rule weakened; with no --against, it
    /// compares with the record and with the policy in force
    #[arg(long, value_delimiter = ',', value_name = "WHAT")]
    pub fail_on: Vec<FailOn>,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub shards: ShardArgs,
}

impl Args {
    pub fn has_candidate(&self) -> bool {
        !self.policy.is_empty() || self.sweep.is_some() || self.baseline.is_some()
    }

    /// Refuses an `--out` of no known format, before any time is spent on the replay.
    pub fn check_out(&self) -> Result<()> {
        if let Some(path) = &self.out {
            FileFormat::of(path)?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[group(id = "sharding")]
#[command(next_help_heading = "On many machines", group(clap::ArgGroup::new("step").requires("shards")))]
pub struct ShardArgs {
    /// A folder or an s3:// URL that holds one plan and its results
    #[arg(long, value_name = "PLACE", requires = "step", conflicts_with = "what")]
    pub shards: Option<String>,
    /// Fix the candidates and the range, and cut it into up to this many shards
    #[arg(long, group = "step", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=SHARDS_MAX as i64), conflicts_with_all = ["out", "fail_on"])]
    pub plan: Option<u32>,
    /// With --plan: keep every changed decision, so that the merge can write --out
    #[arg(long, requires = "plan", conflicts_with_all = ["run", "merge"])]
    pub lines: bool,
    /// Run this shard, numbered from 0. Running it again changes nothing
    #[arg(long, group = "step", value_name = "SHARD", conflicts_with_all = ["out", "fail_on"])]
    pub run: Option<usize>,
    /// Report on the whole replay. A shard with no result is an error
    #[arg(long, group = "step")]
    pub merge: bool,
}
