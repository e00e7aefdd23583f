//! The Kafka side of the benchmark: a load generator, and a bare two-hop copy to hold the gate against.

mod clients;
mod copy;
mod load;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Works on topics that `precedent topics create` has made.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: clients::Cluster,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send requests, wait for each on the audit topic, and print the rate and latencies as JSON
    Load(load::Plan),
    /// The copy's first hop, in the evaluator's place
    Forward,
    /// The copy's second hop, in the chainer's place
    Commit,
}

fn main() -> Result<()> {
    let Args { cluster, command } = Args::parse();
    match command {
        Command::Load(plan) => load::run(&cluster, &plan).map(|summary| println!("{summary}")),
        Command::Forward => copy::forward(&cluster),
        Command::Commit => copy::commit(&cluster),
    }
}

/// For a thread whose failure must not leave the others waiting.
fn or_exit<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("Error: {error}");
        std::process::exit(1)
    })
}
