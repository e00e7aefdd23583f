//! Runs stages as a long-lived service, with the flags that `run` and `serve` share for that.

use crate::cli::args::duration;
use crate::domain::{Error, Result, named_enum, time::Span};
use crate::jobs::{
    Stores,
    integrity::erase,
    ops::monitor::Monitor,
    pipeline::{archiver::service::Plan, notifier::Notifier, supervisor},
    startup::stages,
};
use crate::server::Listener;
use crate::storage::{
    Shutdown,
    log::memory::STATE_BYTES_DEFAULT,
    metrics, now,
    post::{self, Mailer, Webhook},
    threads,
};
use std::sync::Arc;

named_enum! {
    Stage, "stage" { Evaluator = "evaluator", Chainer = "chainer", Archiver = "archiver", Notifier = "notifier", All = "all" }
}

#[derive(clap::Args)]
pub struct ServiceArgs {
    /// Serve /metrics, /healthz and /readyz here, with no token; port 0 takes a free one
    #[arg(long, env = "PRECEDENT_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// Look up here the schemas of requests in a registry's Avro framing; it may hold user:password@
    #[arg(
        long,
        env = "PRECEDENT_SCHEMA_REGISTRY",
        hide_env_values = true,
        value_name = "URL",
        help_heading = "Evaluator"
    )]
    schema_registry: Option<String>,
    /// The most memory for one partition's counters, sessions, holds and ids, in MiB
    #[arg(long, env = "PRECEDENT_STATE_MEMORY", default_value_t = (STATE_BYTES_DEFAULT >> 20) as u32, value_parser = clap::value_parser!(u32).range(1..), value_name = "MIB", help_heading = "Chainer")]
    state_memory: u32,
    /// The longest that an event waits to be archived
    #[arg(
        long,
        env = "PRECEDENT_ARCHIVE_INTERVAL",
        default_value = "30s",
        value_name = "SPAN",
        help_heading = "Archiver"
    )]
    archive_interval: Span,
    /// The most events that wait
    #[arg(long, env = "PRECEDENT_ARCHIVE_BATCH", default_value_t = 65_536, value_parser = clap::value_parser!(u32).range(1..), value_name = "COUNT", help_heading = "Archiver")]
    archive_batch: u32,
    /// Erase inputs once they are this old
    #[arg(long, env = "PRECEDENT_RETENTION", value_name = "SPAN", help_heading = "Archiver")]
    retention: Option<Span>,
    /// Nothing younger is erased by age
    #[arg(long, env = "PRECEDENT_RETENTION_FLOOR", default_value_t = erase::DEFAULT_FLOOR, value_name = "SPAN", help_heading = "Archiver")]
    retention_floor: Span,
    /// The mail server: smtp://host:25, or smtps://user:password@host
    #[arg(long, env = "PRECEDENT_SMTP", hide_env_values = true, value_name = "URL", help_heading = "Notifier")]
    smtp: Option<String>,
    #[arg(
        long,
        env = "PRECEDENT_MAIL_FROM",
        default_value = "precedent@localhost",
        value_name = "ADDRESS",
        help_heading = "Notifier"
    )]
    mail_from: String,
    /// A recipient; with NAME=, for that approver or category alone
    #[arg(
        long,
        env = "PRECEDENT_MAIL_TO",
        value_delimiter = ',',
        value_name = "[NAME=]ADDRESS",
        help_heading = "Notifier"
    )]
    mail_to: Vec<String>,
    /// Post notifications here
    #[arg(long, env = "PRECEDENT_WEBHOOK", hide_env_values = true, value_name = "URL", help_heading = "Notifier")]
    webhook: Option<String>,
    /// The secret that signs each post
    #[arg(
        long,
        env = "PRECEDENT_WEBHOOK_SECRET",
        hide_env_values = true,
        value_name = "SECRET",
        help_heading = "Notifier"
    )]
    webhook_secret: Option<String>,
    #[arg(long, env = "PRECEDENT_WEBHOOK_FORMAT", default_value = "json", value_parser = ["json", "slack"], help_heading = "Notifier")]
    webhook_format: String,
    /// How often the digest goes out
    #[arg(long, env = "PRECEDENT_DIGEST_EVERY", default_value = "24h", value_name = "SPAN", help_heading = "Notifier")]
    digest_every: Span,
    /// Where people reach the console, for links
    #[arg(long, env = "PRECEDENT_CONSOLE_URL", value_name = "URL", help_heading = "Notifier")]
    console_url: Option<String>,
}

impl ServiceArgs {
    /// Does `work` under the supervisor. Until it has ended, this serves metrics and health at `--metrics-listen`.
    pub fn supervise(
        &self,
        stores: &Arc<Stores>,
        role: &str,
        shutdown: &Shutdown,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        with_metrics(self.metrics_listen.as_deref(), stores, role, shutdown, || supervisor::supervise(shutdown, work))
    }

    /// Runs each stage on a thread until `shutdown`. A stage that fails for good stops the others.
    pub fn run_stages(&self, stores: &Stores, stages: &[Stage], shutdown: &Shutdown) -> Result<()> {
        let plan = self.archiver_plan()?;
        let notifier = self.notifier()?;

        let run = |stage: Stage| {
            let result = run_stage(stage, stores, self, plan, notifier.as_ref(), shutdown);
            if result.is_err() {
                shutdown.request();
            }
            result
        };
        std::thread::scope(|scope| {
            let mut running = Vec::new();
            for &stage in stages {
                running.push(threads::spawn_in(scope, stage.name(), move || run(stage)));
            }
            for thread in running {
                let Ok(result) = thread.join() else { return Err(Error::failed("a stage broke down")) };
                result?;
            }
            Ok(())
        })
    }

    fn archiver_plan(&self) -> Result<Plan> {
        if let Some(Span(age)) = self.retention {
            erase::check_floor(now().minus(age), self.retention_floor)?;
        }
        Ok(Plan {
            interval: duration(self.archive_interval),
            batch: self.archive_batch as usize,
            retention: self.retention,
        })
    }

    /// Returns `None` if the flags name nowhere to send to.
    pub fn notifier(&self) -> Result<Option<Notifier>> {
        let has_recipients = !self.mail_to.is_empty();
        if self.smtp.is_some() != has_recipients {
            return Err(Error::input("mail needs both --smtp and --mail-to"));
        }
        let mailer = match &self.smtp {
            Some(url) => Some(Mailer::new(url, &self.mail_from)?),
            None => None,
        };
        let recipients = self.mail_to.iter().map(|entry| parse_recipient(entry)).collect::<Result<_>>()?;
        let webhook = self.webhook()?;
        if mailer.is_none() && webhook.is_none() {
            return Ok(None);
        }
        Ok(Some(Notifier {
            mailer,
            recipients,
            webhook,
            slack: self.posts_to_slack(),
            digest_every: self.digest_every,
            console: self.console_url.clone(),
        }))
    }

    fn webhook(&self) -> Result<Option<Webhook>> {
        let Some(url) = &self.webhook else { return Ok(None) };
        let secret = match &self.webhook_secret {
            Some(secret) => secret,
            // Slack checks no signature.
            None if self.posts_to_slack() => "",
            None => return Err(Error::input("a webhook is signed; give --webhook-secret")),
        };
        Ok(Some(Webhook::new(url, secret)?))
    }

    fn posts_to_slack(&self) -> bool {
        self.webhook_format == "slack"
    }
}

/// Does `work`, and until it has ended serves metrics and health at `address`, if there is one.
pub fn with_metrics(
    address: Option<&str>,
    stores: &Arc<Stores>,
    role: &str,
    shutdown: &Shutdown,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    metrics::started(role);
    let Some(address) = address.filter(|address| !address.is_empty()) else {
        return work();
    };
    let listener = Listener::bind_for("--metrics-listen", address, None)?;
    tracing::info!(url = listener.url(), "metrics");
    let reads_events = role != Stage::Evaluator.name();
    let monitor = Monitor::start(stores, shutdown, reads_events);
    // The listener has a shutdown of its own, so that it still answers while the stages are stopping.
    let work_ended = Shutdown::default();
    let listener_shutdown = work_ended.clone();
    let serving = threads::spawn("metrics", move || listener.serve_operations(monitor, &listener_shutdown));
    let result = work();
    work_ended.request();
    drop(serving.join());
    result
}

/// Parses `[NAME=]ADDRESS` into the name, if there is one, and the address.
fn parse_recipient(entry: &str) -> Result<(Option<String>, String)> {
    let (name, address) = match entry.split_once('=') {
        Some((name, address)) => (Some(name.trim().to_owned()), address.trim()),
        None => (None, entry.trim()),
    };
    post::mailbox(address)?;
    Ok((name, address.to_owned()))
}

fn run_stage(
    stage: Stage,
    stores: &Stores,
    args: &ServiceArgs,
    plan: Plan,
    notifier: Option<&Notifier>,
    shutdown: &Shutdown,
) -> Result<()> {
    match stage {
        Stage::Evaluator => stages::run_evaluator(stores, args.schema_registry.as_deref(), shutdown),
        Stage::Chainer => stages::run_chainer(stores, (args.state_memory as usize) << 20, shutdown),
        Stage::Archiver => stages::run_archiver(stores, plan, shutdown),
        Stage::Notifier => {
            match notifier {
                Some(notifier) => notifier.run(stores, shutdown),
                None => stages::run_expiries(stores, shutdown),
            }
            Ok(())
        }
        // The caller replaces `all` with the four stages.
        Stage::All => Ok(()),
    }
}
