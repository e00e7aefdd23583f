use crate::cli::{Exit, args::Global, output};
use crate::domain::{Result, Tenant};
use crate::storage::log::kafka::TopicPlan;
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the topics that are missing; running it again is safe
    Create {
        /// The most chainers that can share the work; it cannot be changed later
        #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(i32).range(1..=256))]
        partitions: i32,
        /// Copies of each partition [default: 3, or as many as there are brokers]
        #[arg(long, alias = "replication-factor", value_parser = clap::value_parser!(i32).range(1..))]
        replicas: Option<i32>,
        /// Also make requests and answers topics for this tenant alone
        #[arg(long, value_parser = Tenant::parse_unreserved)]
        tenant: Vec<Tenant>,
    },
}

pub fn run(global: &Global, Command::Create { partitions, replicas, tenant }: Command) -> Result<Exit> {
    let topics = global.require_address()?.create_topics(&TopicPlan { partitions, replicas, tenants: tenant })?;
    let listed: Vec<_> = topics.iter().map(|(name, created)| json!({"name": name, "created": created})).collect();
    let text = || {
        topics
            .iter()
            .map(|(name, created)| format!("{} {name}\n", if *created { "created" } else { "exists " }))
            .collect()
    };
    output::print_result(global.json, &json!({"topics": listed}), text).map(|()| Exit::Done)
}
