//! A fresh workspace on either log, and short ways to drive it.

use precedent::{
    domain::{
        Tenant,
        approval::Person,
        event::Event,
        message::Answer,
        policy::Policy,
        proposal::{ParseOptions, Proposal},
    },
    jobs::{
        Settings, Stores,
        decide::gate::Gate,
        policies::{Policies, PolicyFile},
        query::{audit, selection::Selection},
        replay::{Candidate, Replay, Report},
    },
    storage::log::kafka::{Address, TopicPlan},
};
use serde_json::Value;
use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

#[derive(Clone, Copy, PartialEq)]
pub enum On {
    Embedded,
    Kafka,
}

/// Runs each named test once on each log.
#[macro_export]
macro_rules! on_both_logs {
    ($($test:ident),+ $(,)?) => {
        mod embedded {
            $(#[test] fn $test() { super::$test(&$crate::support::Site::new($crate::support::On::Embedded)) })+
        }
        mod kafka {
            $(#[test] fn $test() { super::$test(&$crate::support::Site::new($crate::support::On::Kafka)) })+
        }
    };
}

pub struct Site {
    pub stores: Stores,
    pub folder: tempfile::TempDir,
}

fn stack(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run tests/run, which starts Kafka and S3"))
}

impl Site {
    pub fn new(on: On) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut settings = Settings { data: folder.path().join("data"), stand_in: true, ..Settings::default() };
        if on == On::Kafka {
            let prefix = format!("it{}", fastrand::u64(..));
            settings.archive = Some(format!("{}/{prefix}", stack("PRECEDENT_ARCHIVE")));
            settings.credentials = ["AWS_ENDPOINT", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
                .map(|name| (name.to_owned(), stack(name)))
                .into();
            let address = Address {
                brokers: stack("PRECEDENT_KAFKA"),
                prefix,
                properties: Vec::new(),
                timeout: Duration::from_secs(60),
            };
            address.create_topics(&TopicPlan { partitions: 2, replicas: None, tenants: Vec::new() }).unwrap();
            settings.kafka = Some(address);
        }
        Self { stores: Stores::open(settings).unwrap(), folder }
    }

    pub fn apply(&self, tenant: Option<&str>, yaml: &str) -> Event {
        let tenant = tenant.map(|name| name.parse::<Tenant>().unwrap());
        Policies::new(&self.stores).activate(tenant.as_ref(), &policy(yaml), &person("owner", &[]), |_| {}).unwrap()
    }

    pub fn answer(&self, members: &str) -> Answer {
        Gate::new(&self.stores).decide_all(&[proposal(members)]).unwrap().remove(0)
    }

    pub fn decide(&self, members: &str) -> Event {
        self.answer(members).into_event().unwrap()
    }

    pub fn outcome(&self, members: &str) -> &'static str {
        self.answer(members).decision.unwrap().outcome.name()
    }

    pub fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        audit::each(&self.stores.trail().unwrap(), &Selection::default(), &Default::default(), |event| {
            events.push(event);
            Ok(true)
        })
        .unwrap();
        events
    }

    pub fn replay(&self, selection: &Selection, yaml: Option<&str>) -> Report {
        let candidate = yaml.map_or(Candidate::Recorded, |yaml| Candidate::Policy(policy(yaml)));
        Replay { trail: &self.stores.trail().unwrap(), selection, every_line: false, progress: &() }
            .run(&[candidate], None)
            .unwrap()
            .remove(0)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// The binary, set to this site. `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let (settings, mut command) = (&self.stores.settings, Command::new(env!("CARGO_BIN_EXE_precedent")));
        command
            .args(line.split(' '))
            .current_dir(self.folder.path())
            .env_clear()
            .env("PRECEDENT_DATA", &settings.data)
            .envs(settings.credentials.clone());
        command.envs(settings.archive.iter().map(|url| ("PRECEDENT_ARCHIVE", url)));
        if let Some(address) = &settings.kafka {
            command
                .env("PRECEDENT_KAFKA", &address.brokers)
                .env("PRECEDENT_TOPIC_PREFIX", &address.prefix)
                .env("PRECEDENT_TIMEOUT", "60s");
        }
        command
    }

    pub fn run(&self, line: &str, input: &str) -> Ran {
        let mut child =
            self.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that refuses its input may not read all of it.
        drop(child.stdin.take().unwrap().write_all(input.as_bytes()));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// The JSON that a command prints, which must succeed.
    pub fn json(&self, line: &str) -> Value {
        let ran = self.run(&format!("{line} --json"), "");
        assert_eq!(ran.status, 0, "{line}: {}", ran.err);
        serde_json::from_str(&ran.out).unwrap()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn is(&self, status: i32, words: &[&str]) -> &Self {
        assert_eq!(self.status, status, "{self:#?}");
        for word in words {
            assert!(self.out.contains(word) || self.err.contains(word), "no `{word}` in\n{}{}", self.out, self.err);
        }
        self
    }
}

pub fn policy(yaml: &str) -> Arc<Policy> {
    PolicyFile::parse("policy", yaml).unwrap_or_else(|error| panic!("{error}")).policy
}

/// A proposal's JSON: the members as written, and defaults for those that they leave out.
pub fn text(members: &str) -> String {
    let top = precedent::domain::json::compact(&format!("{{{members}}}")).ok();
    let has = |name: &str| {
        top.as_ref().map_or(members.contains(&format!("\"{name}\"")), |top| {
            precedent::domain::json::Json(top).get(name).is_some()
        })
    };
    let defaults = [("agent", "a"), ("session", "s"), ("action", "t")].into_iter().filter(|(name, _)| !has(name));
    let parts: Vec<_> = defaults
        .map(|(name, value)| format!("\"{name}\": \"{value}\""))
        .chain(Some(members.to_owned()).filter(|members| !members.is_empty()))
        .collect();
    format!("{{{}}}", parts.join(", "))
}

pub fn proposal(members: &str) -> Proposal {
    Proposal::parse(text(members).as_bytes(), &ParseOptions::default()).unwrap()
}

pub fn person(user: &str, groups: &[&str]) -> Person {
    Person {
        user: user.to_owned(),
        groups: groups.iter().map(ToString::to_string).collect(),
        identified_by: "test".to_owned(),
    }
}
