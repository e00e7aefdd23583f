//! Flags that several commands share.

use crate::domain::{
    Error, Result, Tenant,
    approval::Person,
    decision::Outcome,
    event::Column,
    time::{Span, Time},
};
use crate::jobs::{
    Settings, Stores,
    policies::{self, PolicyFile},
    query::selection::Selection,
    replay::Candidate,
};
use crate::storage::{Shutdown, log::kafka::Address, now, runtime, trail::Trail};
use clap::{Args, builder::BoolishValueParser};
use serde::{Deserialize, Serialize};
use std::{
    io::IsTerminal,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

#[derive(Args, Clone)]
pub struct Global {
    /// The folder for the embedded log, its archive, and keys
    #[arg(long, global = true, env = "PRECEDENT_DATA", default_value = ".precedent", value_name = "DIR")]
    pub data: PathBuf,
    /// Use Kafka at these brokers in place of the embedded log
    #[arg(long, global = true, env = "PRECEDENT_KAFKA", value_name = "BROKERS")]
    pub kafka: Option<String>,
    /// A folder, or an s3://, gs:// or az:// URL [default: <data>/archive]
    #[arg(long, global = true, env = "PRECEDENT_ARCHIVE", value_name = "URL")]
    pub archive: Option<String>,
    /// Print JSON
    #[arg(long, global = true, env = "PRECEDENT_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
    /// A YAML file of settings [default: precedent.config.yaml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A librdkafka property, such as security.protocol=SASL_SSL; one a line in the variable
    #[arg(
        long,
        short = 'X',
        global = true,
        env = "PRECEDENT_KAFKA_PROPERTY",
        hide_env_values = true,
        value_delimiter = '\n',
        value_name = "KEY=VALUE",
        hide_short_help = true
    )]
    kafka_property: Vec<String>,
    /// The first part of every topic's name
    #[arg(long, global = true, env = "PRECEDENT_TOPIC_PREFIX", default_value = "precedent", value_parser = prefix, value_name = "NAME", hide_short_help = true)]
    pub topic_prefix: String,
    /// How long to wait for Kafka, and for the chainer's answer
    #[arg(
        long,
        global = true,
        env = "PRECEDENT_TIMEOUT",
        default_value = "20s",
        value_name = "SPAN",
        hide_short_help = true
    )]
    pub timeout: Span,
    /// Refuse proposals for tenants that have no chain yet
    #[arg(long, global = true, env = "PRECEDENT_REFUSE_UNKNOWN_TENANTS", value_parser = BoolishValueParser::new(), hide_short_help = true)]
    refuse_unknown_tenants: bool,
    /// On Kafka, never run a chainer in this process when no other is running
    #[arg(long, global = true, env = "PRECEDENT_NO_STAND_IN", value_parser = BoolishValueParser::new(), hide_short_help = true)]
    no_stand_in: bool,
    /// What to log, such as info or precedent=debug [default: warn; info for services]
    #[arg(long, global = true, env = "PRECEDENT_LOG", value_name = "FILTER", hide_short_help = true)]
    log: Option<String>,
}

pub fn pair(text: &str) -> Result<(String, String)> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
        .ok_or_else(|| Error::input("write it as KEY=VALUE"))
}

fn prefix(text: &str) -> Result<String> {
    Tenant::parse_unreserved(text)
        .map(|_| text.to_owned())
        .map_err(|_| Error::input("use letters, digits, `.`, `_` and `-`"))
}

impl Global {
    /// The lines as a saved file has them: blank ones and `#` comments are passed over.
    fn properties(&self) -> impl Iterator<Item = Result<(String, String)>> {
        let lines =
            self.kafka_property.iter().map(|line| line.trim_start_matches('\u{feff}').trim_end_matches('\r')).zip(1..);
        let given = lines.filter(|(line, _)| !line.trim().is_empty() && !line.starts_with('#'));
        // The line may hold a password, so the message gives its number alone.
        given.map(|(line, number)| {
            pair(line).map_err(|error| error.at(format_args!("line {number} of --kafka-property")))
        })
    }

    pub fn check(&self) -> Result<()> {
        self.properties().try_for_each(|property| property.map(drop))
    }

    pub fn address(&self) -> Option<Address> {
        let brokers = self.kafka.clone().filter(|brokers| !brokers.trim().is_empty())?;
        let timeout = Duration::from_millis(self.timeout.0 as u64);
        Some(Address {
            brokers,
            prefix: self.topic_prefix.clone(),
            properties: self.properties().flatten().collect(),
            timeout,
        })
    }

    pub fn require_address(&self) -> Result<Address> {
        self.address().ok_or_else(|| {
            Error::input(
                "this is for Kafka; give --kafka BROKERS or set PRECEDENT_KAFKA. The embedded log needs no set-up",
            )
        })
    }

    pub fn settings(&self) -> Settings {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Settings {
            data: self.data.clone(),
            kafka: self.address(),
            archive: self.archive.clone().filter(|url| !url.is_empty()),
            credentials: variables
                .filter(|(name, _)| ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|prefix| name.starts_with(prefix)))
                .collect(),
            refuse_unknown_tenants: self.refuse_unknown_tenants,
            stand_in: !self.no_stand_in,
        }
    }

    pub fn stores(&self) -> Result<Stores> {
        Stores::open(self.settings())
    }

    /// The trail, for a command that only reads. An empty one is nearly always the wrong folder, so that is said.
    pub fn trail(&self) -> Result<Trail> {
        let trail = self.stores()?.trail()?;
        if trail.tenants()?.is_empty() {
            super::output::print_diagnostic(
                "note",
                &format!("nothing is recorded in {}; check --data, --kafka and --archive", trail.archive.store.url),
            );
        }
        Ok(trail)
    }

    pub fn start_logging(&self, is_service: bool) {
        let filter = self.log.as_deref().unwrap_or(if is_service { "warn,precedent=info" } else { "warn" });
        let logs = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal());
        if is_service && (self.json || !std::io::stderr().is_terminal()) {
            logs.json().flatten_event(true).init()
        } else {
            logs.with_target(false).init()
        }
    }
}

/// A stop that the first SIGINT or SIGTERM requests. A second one ends the process.
pub fn shutdown_on_signal() -> Shutdown {
    use tokio::signal::unix::{SignalKind, signal};
    let (shutdown, _inside) = (Shutdown::default(), runtime().enter());
    for mut signals in
        [SignalKind::interrupt(), SignalKind::terminate()].into_iter().filter_map(|kind| signal(kind).ok())
    {
        let shutdown = shutdown.clone();
        runtime().spawn(async move {
            signals.recv().await;
            shutdown.request();
            signals.recv().await;
            tracing::warn!("a second signal: exiting at once");
            std::process::exit(1);
        });
    }
    shutdown
}

pub fn bound(text: &str) -> Result<Time> {
    Time::parse_bound(text, now())
}

/// Whose events, and from when.
#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct Range {
    /// Only this tenant
    #[arg(long)]
    pub tenant: Option<Tenant>,
    /// From this time, date (UTC) or span ago, such as 7d; included
    #[arg(long, value_parser = bound, value_name = "TIME")]
    pub since: Option<Time>,
    /// Up to this time; not included
    #[arg(long, value_parser = bound, value_name = "TIME")]
    pub until: Option<Time>,
}

impl Range {
    pub fn selection(&self) -> Selection {
        Selection { tenant: self.tenant.clone(), since: self.since, until: self.until, ..Selection::default() }
    }
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    #[command(flatten)]
    pub range: Range,
    /// Only this session
    #[arg(long)]
    pub session: Option<String>,
    /// Only agents that match this glob
    #[arg(long, value_name = "GLOB")]
    agent: Option<String>,
    /// Only projects that match this glob
    #[arg(long, value_name = "GLOB")]
    project: Option<String>,
    /// Only actions that match this glob
    #[arg(long, value_name = "GLOB")]
    action: Option<String>,
    /// Only kinds of event that match this glob, such as 'approval.*'
    #[arg(long, value_name = "GLOB")]
    kind: Option<String>,
    /// Only decisions that were recorded with this outcome
    #[arg(long)]
    outcome: Option<Outcome>,
    /// Only decisions in which this rule fired or decided
    #[arg(long)]
    rule: Option<String>,
    /// A condition of the policy language, such as 'args.amount: {gt: 500}'
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
}

impl Filters {
    /// The filters other than tenant and time, as text.
    pub fn fingerprint(&self) -> String {
        serde_json::json!([
            self.session,
            self.agent,
            self.project,
            self.action,
            self.kind,
            self.outcome,
            self.rule,
            self.condition
        ])
        .to_string()
    }

    pub fn selection(&self) -> Result<Selection> {
        let filter = self.condition.as_deref().map(policies::filter).transpose()?.map(Arc::new);
        let selection = Selection {
            session: self.session.clone(),
            outcome: self.outcome,
            rule: self.rule.clone(),
            filter,
            ..self.range.selection()
        };
        let globs = [
            (Column::Agent, &self.agent),
            (Column::Project, &self.project),
            (Column::Action, &self.action),
            (Column::Kind, &self.kind),
        ];
        Ok(globs.into_iter().fold(selection, |selection, (column, glob)| selection.matching(column, glob.as_deref())))
    }
}

/// The person at the keyboard.
#[derive(Args, Clone, Default)]
pub struct PersonArgs {
    /// The name to record [default: the system's user name]
    #[arg(long = "as", visible_alias = "user", env = "PRECEDENT_USER", value_name = "USER")]
    user: Option<String>,
    /// A group that this person is in
    #[arg(long = "group", env = "PRECEDENT_GROUPS", value_delimiter = ',', value_name = "GROUP")]
    groups: Vec<String>,
}

impl PersonArgs {
    pub fn person(&self) -> Person {
        let login = ["USER", "LOGNAME"]
            .iter()
            .find_map(|name| std::env::var(name).ok())
            .unwrap_or_else(|| "unknown".to_owned());
        let identified_by = if self.user.is_some() {
            format!("command line, stated by the system user {login}")
        } else {
            "command line, system user".to_owned()
        };
        Person { user: self.user.clone().unwrap_or(login), groups: self.groups.clone(), identified_by }
    }
}

/// A policy as people name one: a file, the start of a version's hash, or `current`.
pub fn candidate(name: &str, trail: impl FnOnce() -> Result<Trail>) -> Result<Candidate> {
    let is_hash = name.trim_start_matches("sha256:").bytes().all(|byte| byte.is_ascii_hexdigit());
    match name {
        "current" if !Path::new(name).is_file() => Ok(Candidate::Current),
        _ if is_hash && !Path::new(name).is_file() => Ok(Candidate::Policy(Arc::new(
            crate::domain::policy::Policy::from_document(&policies::resolve(&trail()?, name)?)?,
        ))),
        _ => Ok(Candidate::Policy(PolicyFile::load(Path::new(name))?.policy)),
    }
}
