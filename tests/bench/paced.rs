//! Posts requests on a fixed schedule, and times each from when it was due. A stall so counts against every request
//! that it delays, and not only against those that were under way.

use clap::Parser;
use reqwest::Client;
use serde_json::json;
use std::{path::PathBuf, time::Duration};
use tokio::time::{Instant, sleep_until};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Plan {
    url: String,
    /// The bodies, one a line
    file: PathBuf,
    #[arg(long)]
    token: String,
    /// Requests a second
    #[arg(long)]
    rate: f64,
    #[arg(long)]
    connections: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let plan = Plan::parse();
    let text = std::fs::read_to_string(&plan.file)?;
    let bodies: Vec<&str> = text.lines().collect();
    let client = Client::builder().no_proxy().build()?;
    let start = Instant::now();
    let senders = (0..plan.connections).map(|first| send(&client, &plan, &bodies, first, start));
    let mut latencies = futures::future::try_join_all(senders).await?.concat();
    latencies.sort_unstable();
    let millis = |share: f64| latencies[(share * latencies.len() as f64).ceil() as usize - 1].as_secs_f64() * 1000.0;
    println!("{}", json!({"answered": latencies.len(), "p50": millis(0.5), "p99": millis(0.99)}));
    Ok(())
}

/// Sends one connection's share of the bodies.
async fn send(client: &Client, plan: &Plan, bodies: &[&str], first: usize, start: Instant) -> Result<Vec<Duration>> {
    let mut latencies = Vec::new();
    for number in (first..bodies.len()).step_by(plan.connections) {
        let due = start + Duration::from_secs_f64(number as f64 / plan.rate);
        sleep_until(due).await;
        let request = client.post(&plan.url).bearer_auth(&plan.token).header("content-type", "application/json");
        request.body(bodies[number].to_owned()).send().await?.error_for_status()?.bytes().await?;
        latencies.push(due.elapsed());
    }
    Ok(latencies)
}
