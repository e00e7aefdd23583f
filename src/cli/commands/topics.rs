//! `precedent topics`: creates Kafka's topics.

use crate::cli::{args::Global, exit::Exit, output};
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
    let plan = TopicPlan { partitions, replicas, tenants: tenant };
    let topics = global.require_address()?.create_topics(&plan)?;
    let mut listed = Vec::new();
    let mut text = String::new();
    for (name, created) in topics {
        listed.push(json!({"name": name, "created": created}));
        let status = if created { "created" } else { "exists " };
        text += &format!("{status} {name}\n");
    }
    output::print_result(global.json, &json!({"topics": listed}), || text)?;
    Ok(Exit::Done)
}
