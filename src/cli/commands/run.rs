use crate::cli::{
    Exit,
    args::{self, Global},
    output,
};
use crate::domain::{Error, Result, named_enum, time::Span};
use crate::jobs::{
    Settings, Stores,
    integrity::erase,
    ops::monitor::Monitor,
    pipeline::{archiver::service::Plan, notifier::Notifier, supervisor},
    startup::stages,
};
use crate::server::Listener;
use crate::storage::{
    Shutdown, metrics, now,
    post::{self, Mailer, Webhook},
    threads,
};
use std::{sync::Arc, time::Duration};

named_enum! {
    Stage, "stage" { Evaluator = "evaluator", Chainer = "chainer", Archiver = "archiver", Notifier = "notifier", All = "all" }
}

#[derive(clap::Args)]
pub struct Args {
    /// evaluator, chainer, archiver, notifier or all
    stage: Stage,
    /// For the notifier: send what is due, the digest too, and end
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    services: ServiceArgs,
}

#[derive(clap::Args)]
pub struct ServiceArgs {
    /// Serve /metrics, /healthz and /readyz here, with no token; port 0 takes a free one
    #[arg(long, env = "PRECEDENT_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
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
    /// `None` if there is nowhere to send to.
    fn notifier(&self) -> Result<Option<Notifier>> {
        if self.smtp.is_some() == self.mail_to.is_empty() {
            return Err(Error::input("mail needs both --smtp and --mail-to"));
        }
        let recipient = |entry: &String| {
            let (name, address) = entry
                .split_once('=')
                .map_or((None, &**entry), |(name, address)| (Some(name.trim().to_owned()), address));
            post::mailbox(address.trim()).map(|_| (name, address.trim().to_owned()))
        };
        let slack = self.webhook_format == "slack";
        let secret = self
            .webhook_secret
            .as_deref()
            .or(slack.then_some(""))
            .ok_or_else(|| Error::input("a webhook is signed; give --webhook-secret"));
        let notifier = Notifier {
            mailer: self.smtp.as_deref().map(|url| Mailer::new(url, &self.mail_from)).transpose()?,
            recipients: self.mail_to.iter().map(recipient).collect::<Result<_>>()?,
            webhook: self.webhook.as_deref().map(|url| Webhook::new(url, secret?)).transpose()?,
            slack,
            digest_every: self.digest_every,
            console: self.console_url.clone(),
        };
        Ok(Some(notifier).filter(|notifier| notifier.mailer.is_some() || notifier.webhook.is_some()))
    }

    fn plan(&self) -> Result<Plan> {
        self.retention.map_or(Ok(()), |age| erase::check_floor(now().minus(age.0), self.retention_floor))?;
        Ok(Plan {
            interval: Duration::from_millis(self.archive_interval.0 as u64),
            batch: self.archive_batch as usize,
            retention: self.retention,
        })
    }

    /// Does `work`, and answers those who watch the process until it has ended.
    pub fn watched(
        &self,
        stores: &Arc<Stores>,
        role: &str,
        shutdown: &Shutdown,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        metrics::started(role);
        let work = || supervisor::supervise(shutdown, work);
        let Some(address) = self.metrics_listen.as_deref().filter(|address| !address.is_empty()) else { return work() };
        let (listener, ended) = (Listener::bind_for("--metrics-listen", address, None)?, Shutdown::default());
        tracing::info!(url = listener.url(), "metrics");
        let (monitor, own) = (Monitor::start(stores, shutdown, role != Stage::Evaluator.name()), ended.clone());
        let serving = threads::spawn("metrics", move || listener.serve_operations(monitor, &own));
        let result = work();
        ended.request();
        drop(serving.join());
        result
    }

    /// Runs the stages until `shutdown`. One that fails for good stops the others.
    pub fn run(&self, stores: &Stores, stages: &[Stage], shutdown: &Shutdown) -> Result<()> {
        let (plan, notifier) = (self.plan()?, self.notifier()?);
        let run = |stage: &Stage| match stage {
            Stage::Evaluator => stages::run_evaluator(stores, shutdown),
            Stage::Chainer => stages::run_chainer(stores, shutdown),
            Stage::Archiver => stages::run_archiver(stores, plan, shutdown),
            Stage::Notifier => {
                notifier.iter().for_each(|notifier| notifier.run(stores, shutdown));
                Ok(())
            }
            Stage::All => Ok(()),
        };
        std::thread::scope(|scope| {
            let mut running = Vec::new();
            for stage in stages {
                running.push(threads::spawn_in(scope, stage.name(), || run(stage).inspect_err(|_| shutdown.request())));
            }
            running
                .into_iter()
                .try_for_each(|stage| stage.join().unwrap_or_else(|_| Err(Error::failed("a stage broke down"))))
        })
    }
}

pub fn run(global: &Global, Args { stage, once, services }: Args) -> Result<Exit> {
    if matches!(stage, Stage::Evaluator | Stage::Chainer) {
        global.require_address()?;
    }
    let stores =
        Arc::new(Stores::open(Settings { stand_in: once && global.settings().stand_in, ..global.settings() })?);
    if stage == Stage::Notifier {
        let notifier = services.notifier()?.ok_or_else(|| {
            Error::input("the notifier has nowhere to send to; give --smtp and --mail-to, or --webhook")
        })?;
        if once {
            let round = notifier.deliver(&stores, true)?;
            round.failures.iter().for_each(|failure| output::print_diagnostic("error", failure));
            output::print_result(global.json, &round, || {
                format!("Sent {}.", crate::domain::text::counted(round.sent, "message"))
            })?;
            return Ok(Exit::passed(round.failures.is_empty()));
        }
    } else if once {
        return Err(Error::input("--once is for the notifier; to archive once, run `precedent archive`"));
    }
    let (stages, shutdown) =
        (if stage == Stage::All { &Stage::ALL[..4] } else { std::slice::from_ref(&stage) }, args::shutdown_on_signal());
    tracing::info!(%stage, "started");
    services.watched(&stores, stage.name(), &shutdown, || services.run(&stores, stages, &shutdown))?;
    tracing::info!(%stage, "stopped");
    Ok(Exit::Done)
}
