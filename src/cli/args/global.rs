//! The flags that every command takes, and the stores and logging that they choose.

use super::values::{duration, key_value, topic_prefix};
use crate::cli::output;
use crate::domain::{Error, Result, time::Span};
use crate::jobs::{Settings, Stores};
use crate::storage::{log::kafka::Address, trail::Trail};
use clap::{Args, builder::BoolishValueParser};
use std::{io::IsTerminal, path::PathBuf};

/// The variables that start with these are passed to the object store's client.
const CREDENTIAL_PREFIXES: [&str; 3] = ["AWS_", "GOOGLE_", "AZURE_"];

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
    #[arg(long, global = true, env = "PRECEDENT_TOPIC_PREFIX", default_value = "precedent", value_parser = topic_prefix, value_name = "NAME", hide_short_help = true)]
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

impl Global {
    /// Refuses a malformed `--kafka-property`. It runs before any command, so other methods need not check again.
    pub fn check(&self) -> Result<()> {
        self.kafka_properties()?;
        Ok(())
    }

    /// The properties may come from a saved file, so a byte order mark, blank lines and `#` comments are skipped.
    fn kafka_properties(&self) -> Result<Vec<(String, String)>> {
        let mut properties = Vec::new();
        for (line, number) in self.kafka_property.iter().zip(1..) {
            let line = line.trim_start_matches('\u{feff}').trim_end_matches('\r');
            if line.trim().is_empty() || line.starts_with('#') {
                continue;
            }
            // The line may hold a password, so the message gives its number alone.
            let property =
                key_value(line).map_err(|error| error.at(format_args!("line {number} of --kafka-property")))?;
            properties.push(property);
        }
        Ok(properties)
    }

    /// Where Kafka is, or `None` for the embedded log.
    pub fn address(&self) -> Option<Address> {
        let brokers = self.kafka.clone().filter(|brokers| !brokers.trim().is_empty())?;
        Some(Address {
            brokers,
            prefix: self.topic_prefix.clone(),
            properties: self.kafka_properties().unwrap_or_default(),
            timeout: duration(self.timeout),
        })
    }

    /// Where Kafka is, for a command that makes no sense on the embedded log.
    pub fn require_address(&self) -> Result<Address> {
        self.address().ok_or_else(|| {
            Error::input(
                "this is for Kafka; give --kafka BROKERS or set PRECEDENT_KAFKA. The embedded log needs no set-up",
            )
        })
    }

    pub fn settings(&self) -> Settings {
        Settings {
            data: self.data.clone(),
            kafka: self.address(),
            archive: self.archive.clone().filter(|url| !url.is_empty()),
            credentials: cloud_credentials(),
            refuse_unknown_tenants: self.refuse_unknown_tenants,
            stand_in: !self.no_stand_in,
        }
    }

    pub fn stores(&self) -> Result<Stores> {
        Stores::open(self.settings())
    }

    /// Opens the trail for a command that only reads. An empty trail nearly always means the wrong folder, so this
    /// prints a note about it.
    pub fn trail(&self) -> Result<Trail> {
        let trail = self.stores()?.trail()?;
        if trail.tenants()?.is_empty() {
            let url = &trail.archive.store.url;
            output::note(format!("nothing is recorded in {url}; check --data, --kafka and --archive"));
        }
        Ok(trail)
    }

    /// Sends logs to standard error. A service logs JSON, unless a person is reading at a terminal.
    pub fn start_logging(&self, is_service: bool) {
        let default_filter = if is_service { "warn,precedent=info" } else { "warn" };
        let filter = self.log.as_deref().unwrap_or(default_filter);
        let is_terminal = std::io::stderr().is_terminal();
        let logs =
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_ansi(is_terminal);
        if is_service && (self.json || !is_terminal) {
            logs.json().flatten_event(true).init()
        } else {
            logs.with_target(false).init()
        }
    }
}

fn cloud_credentials() -> Vec<(String, String)> {
    let mut credentials = Vec::new();
    for (name, value) in std::env::vars_os() {
        let Ok(name) = name.into_string() else { continue };
        let Ok(value) = value.into_string() else { continue };
        if CREDENTIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            credentials.push((name, value));
        }
    }
    credentials
}
