//! All who write to the chainer: agents that retry, an evaluator that repeats itself, approvers and a policy owner.

use crate::cluster::{Cluster, PARTITIONS};
use fastrand::Rng;
use precedent::{
    domain::{
        Tenant,
        approval::Person,
        decision::Outcome,
        digest::{Digest, RequestKey},
        event::{Event, Kind},
        message::{Intent, Origin, SourceOffset, Submission},
        policy::Policy,
        proposal::{ParseOptions, Proposal},
        submission,
        time::{MINUTE, SECOND, Time},
    },
    encoding::avro::{FleetAnswer, Record},
    jobs::policies::PolicyFile,
    storage::log::{kafka::Topic, memory::partition_of},
};
use std::sync::{Arc, LazyLock};

pub const KEY: RequestKey = RequestKey(Digest([7; 32]));

/// A policy, with its cap on what one agent pays within its window.
pub struct Version {
    pub policy: Arc<Policy>,
    pub cap: i64,
    pub window: i64,
}

pub static VERSIONS: LazyLock<Vec<Version>> = LazyLock::new(|| {
    let version = |(cap, minutes): (i64, i64)| {
        let yaml = format!(
            "version: 1\ndefault: allow\nrules:
  - {{id: cap, match: {{action: pay}}, limit: {{sum: args.n, max: {cap}, per: [agent], window: {minutes}m}}, outcome: block}}
  - {{id: large, match: {{action: pay}}, when: {{args.n: {{gt: 40}}}}, outcome: require_approval}}
  - {{id: after, match: {{action: pay}}, after: {{match: {{action: read}}, within: {minutes}m}}, outcome: warn}}"
        );
        Version { policy: PolicyFile::parse("policy", &yaml).unwrap().policy, cap, window: minutes * MINUTE }
    };
    [(100, 5), (150, 5), (120, 20)].map(version).into()
});

pub struct Fleet {
    cluster: Cluster,
    pub now: Time,
    /// Each distinct proposal. Its `id` is its index.
    pub proposals: Vec<Proposal>,
    /// The requests topic, and how far the evaluator has read and has committed.
    requests: Vec<usize>,
    read: usize,
    committed: usize,
}

impl Fleet {
    pub fn new(cluster: &Cluster) -> Self {
        // Some minutes before a midnight, where the archive must cut its files.
        let now = Time(1_797_206_400_000).minus(5 * MINUTE);
        Self { cluster: cluster.clone(), now, proposals: Vec::new(), requests: Vec::new(), read: 0, committed: 0 }
    }

    pub fn tenant(random: &mut Rng) -> Tenant {
        ["north", "south", "west"][random.usize(..3)].parse().unwrap()
    }

    fn send(&self, submission: &Submission) {
        self.cluster.state().produce(
            (Topic::Decisions, partition_of(&submission.draft.tenant, PARTITIONS)),
            submission.encode().unwrap(),
        );
    }

    pub fn answers(&self) -> Vec<FleetAnswer> {
        self.cluster
            .state()
            .committed
            .get(&Topic::Answers)
            .into_iter()
            .flatten()
            .map(|bytes| FleetAnswer::decode(bytes).unwrap())
            .collect()
    }

    pub fn propose(&mut self, random: &mut Rng) {
        // Now and then the clock steps back.
        self.now = self.now.plus(random.i64(-10..30) * SECOND);
        let text = format!(
            r#"{{"id": "{}", "tenant": "{}", "agent": "a", "session": "s{}", "action": "{}", "args": {{"n": {}}}}}"#,
            self.proposals.len(),
            Self::tenant(random),
            random.u8(..2),
            ["pay", "pay", "pay", "read"][random.usize(..4)],
            [10, 30, 45, 50][random.usize(..4)],
        );
        self.requests.push(self.proposals.len());
        self.proposals.push(Proposal::parse(text.as_bytes(), &ParseOptions::default()).unwrap());
    }

    pub fn retry(&mut self, proposal: usize) {
        self.requests.push(proposal);
    }

    /// Evaluated under any version, as by an evaluator that is behind.
    fn prepared(&self, proposal: usize, random: &mut Rng) -> Submission {
        let policy = &VERSIONS[random.usize(..VERSIONS.len())].policy;
        Submission {
            wants_event: false,
            ..submission::prepare(policy, self.proposals[proposal].clone(), &KEY, self.now)
        }
    }

    pub fn evaluate(&mut self, most: usize, random: &mut Rng) {
        let topic_id = format!("requests{}", self.cluster.state().generation);
        for (offset, proposal) in self.requests.iter().enumerate().skip(self.read).take(most) {
            let place = SourceOffset {
                topic: "sim.requests".to_owned(),
                topic_id: topic_id.clone(),
                partition: 0,
                offset: offset as i64,
            };
            self.send(&Submission {
                origin: Some(Origin { place: Some(place), ..Origin::default() }),
                ..self.prepared(*proposal, random)
            });
            self.read = offset + 1;
        }
        if random.bool() {
            self.committed = self.read;
        }
    }

    pub fn restart_evaluator(&mut self) {
        self.read = self.committed;
    }

    pub fn lose_requests(&mut self) {
        (self.requests, self.read, self.committed) = (Vec::new(), 0, 0);
    }

    /// Perhaps grants a recent hold, and tries to release it once or twice.
    pub fn review(&self, random: &mut Rng) {
        let state = self.cluster.state();
        let recent = state
            .committed
            .get(&Topic::Audit)
            .into_iter()
            .flatten()
            .rev()
            .take(10)
            .map(|bytes| Event::decode(bytes).unwrap());
        let held: Vec<_> = recent.filter(|event| event.outcome == Some(Outcome::RequireApproval)).collect();
        drop(state);
        let Some(decision) = random.choice(held) else { return };
        if random.u8(..4) > 0 {
            let mut grant = Event::about(&decision, Kind::Granted, self.now);
            Person { user: "approver".to_owned(), ..Person::default() }.sign(&mut grant);
            self.send(&Submission::new(Intent::Review, grant));
        }
        let mut release = self.prepared(decision.request_id.as_ref().unwrap().parse().unwrap(), random);
        (release.intent, release.draft.kind, release.draft.r#ref) =
            (Intent::Release, Kind::Released.to_string(), Some(decision.id));
        release.draft.put_detail("seq", decision.seq);
        (0..random.u8(1..3)).for_each(|_| self.send(&release));
    }

    /// With no tenant, it changes the default.
    pub fn change_policy(&self, tenant: Option<Tenant>, version: usize) {
        let (is_default, tenant) = (tenant.is_none(), tenant.unwrap_or_else(Tenant::defaults));
        let mut draft = Event::draft(tenant, Kind::PolicyActivated.name(), self.now);
        draft.put_detail("document", &VERSIONS[version].policy.document);
        if !is_default {
            return self.send(&Submission::new(Intent::Activate, draft));
        }
        let bytes = Submission::new(Intent::SetDefault, draft).encode().unwrap();
        (0..PARTITIONS)
            .for_each(|partition| self.cluster.state().produce((Topic::Decisions, partition), bytes.clone()));
    }
}
