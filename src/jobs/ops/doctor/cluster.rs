//! The checks of a Kafka cluster.

use super::{Check, Flaw, Health, failed, warning};
use crate::domain::{
    Result,
    text::counted,
    time::{DAY, Span},
};
use crate::storage::{
    archive::Archive,
    log::{
        Log,
        kafka::{Address, ArchiveOffset, Kafka, Topic, TopicState},
    },
    now,
};
use std::collections::{BTreeMap, BTreeSet};

type Topics = BTreeMap<String, TopicState>;

pub(super) fn examine(address: &Address, archive: &Archive) -> Vec<Check> {
    let topics = match address.inspect() {
        Ok(topics) => topics,
        Err(error) => return vec![Check::of("log", "", Err(error))],
    };
    let mut checks = vec![
        Check::of("log", format!("Kafka answers at {}", address.brokers), Ok(Vec::new())),
        Check::of(
            "topics",
            format!("{} have the right settings", counted(topics.len() as u64, "topic")),
            Ok(settings(address, &topics)),
        ),
    ];
    if Topic::ALL.iter().any(|topic| !topics.contains_key(&address.topic(*topic))) {
        return checks;
    }
    let kafka = Kafka::connect(address).and_then(|kafka| kafka.request_key().map(|_| kafka));
    let count = topics[&address.topic(Topic::Decisions)].partitions;
    checks.push(Check::of(
        "partitions",
        format!("the chains are laid out over {count}"),
        kafka.clone().map(|_| Vec::new()),
    ));
    checks.push(Check::of(
        "replication",
        "every partition has 3 or more replicas, all in sync",
        Ok(replication(address, &topics)),
    ));
    if let Ok(kafka) = kafka {
        checks.push(Check::of("retention", "the archiver is well within it", retention(&kafka, archive, &topics)));
        checks.push(Check::of("stages", "the evaluator, the chainer and the archiver are running", stages(&kafka)));
    }
    checks
}

fn alter(address: &Address, topic: &str, key: &str, value: &str) -> String {
    let value = if value.contains(',') { format!("[{value}]") } else { value.to_owned() };
    format!(
        "kafka-configs.sh --bootstrap-server {} --alter --topic {topic} --add-config '{key}={value}'",
        address.brokers
    )
}

fn number(state: &TopicState, key: &str) -> Option<i64> {
    state.settings.get(key)?.parse().ok()
}

fn settings(address: &Address, topics: &Topics) -> Vec<Flaw> {
    let missing = Topic::ALL.iter().map(|topic| address.topic(*topic)).filter(|name| !topics.contains_key(name));
    let mut flaws: Vec<_> = missing
        .map(|name| {
            failed(
                format!("{name} does not exist, or this account may not describe it"),
                "run `precedent topics create`, or check --topic-prefix",
            )
        })
        .collect();
    let mut unknown = BTreeSet::new();
    for (name, state) in topics {
        if state.settings.is_empty() {
            flaws.push(warning(
                format!("the settings of {name} cannot be read"),
                "give this account DescribeConfigs on the topics",
            ));
            continue;
        }
        for (key, wanted) in state.kind.settings().into_iter().chain([("unclean.leader.election.enable", "false")]) {
            // Some brokers lack a setting altogether, as Redpanda has no unclean election.
            let Some(found) = state.settings.get(key).map(String::as_str) else {
                unknown.insert(key);
                continue;
            };
            let parts = |list: &str| list.split(',').map(|part| part.trim().to_owned()).collect::<BTreeSet<_>>();
            let harm = match key {
                "cleanup.policy" if parts(found) != parts(wanted) => "records would be dropped or kept wrongly",
                "max.message.bytes" if number(state, key) < wanted.parse().ok() => "a large record would stop a stage",
                "unclean.leader.election.enable" if found != wanted => "a replica that lacks records could lead",
                "message.timestamp.type" if found != wanted => {
                    "no writer's clock is checked: a wrong one could move a limit's window, or have its records deleted early"
                }
                _ => continue,
            };
            let health = if key == "message.timestamp.type" { Health::Warning } else { Health::Failed };
            flaws.push(Flaw(health, format!("{name} has {key}={found}, so {harm}"), alter(address, name, key, wanted)));
        }
    }
    for key in unknown {
        flaws.push(warning(
            format!("the cluster does not state {key}, so it is not checked"),
            "see what your provider says of it",
        ));
    }
    flaws
}

fn replication(address: &Address, topics: &Topics) -> Vec<Flaw> {
    let few: Vec<_> = topics.iter().filter(|(_, state)| state.replicas < 3).collect();
    let mut flaws = Vec::from_iter(few.first().map(|(name, state)| {
        warning(
            format!(
                "{} with fewer than 3 replicas, such as {name} with {}: one broker's loss can lose decisions",
                counted(few.len() as u64, "topic"),
                state.replicas
            ),
            "run 3 or more brokers, and add replicas with kafka-reassign-partitions.sh",
        )
    }));
    for (name, state) in topics {
        let least = number(state, "min.insync.replicas");
        if state.replicas >= 3 && least == Some(1) {
            flaws.push(failed(
                format!("{name} acknowledges a record that one broker alone holds"),
                alter(address, name, "min.insync.replicas", "2"),
            ));
        }
        if state.in_sync < state.replicas {
            let health = if Some(state.in_sync as i64) < least { Health::Failed } else { Health::Warning };
            flaws.push(Flaw(
                health,
                format!("{name} has {} of {} replicas in sync", state.in_sync, state.replicas),
                "bring the missing brokers back".to_owned(),
            ));
        }
    }
    flaws
}

fn retention(kafka: &Kafka, archive: &Archive, topics: &Topics) -> Result<Vec<Flaw>> {
    let (address, mut flaws) = (&kafka.address, Vec::new());
    let (audit, week) = (address.topic(Topic::Audit), (7 * DAY).to_string());
    let kept_for = |state: &TopicState| number(state, "retention.ms").filter(|millis| *millis >= 0);
    for (name, state) in topics.iter().filter(|(_, state)| matches!(state.kind, Topic::Audit | Topic::Decisions)) {
        if let Some(kept) = kept_for(state).filter(|kept| *kept < DAY) {
            flaws.push(warning(
                format!("{name} keeps records for {}, which a stage's outage could outlast", Span(kept)),
                alter(address, name, "retention.ms", &week),
            ));
        }
        if number(state, "retention.bytes").is_some_and(|bytes| bytes >= 0) {
            flaws.push(warning(
                format!("{name} is cut by size, so a burst could push out records that no stage has read"),
                alter(address, name, "retention.bytes", "-1"),
            ));
        }
    }
    let (id, kept) = (kafka.topic_id(&audit)?, kept_for(&topics[&audit]));
    for partition in 0..kafka.partitions {
        let ((first, end), mark) =
            (kafka.offsets(Topic::Audit, partition)?, ArchiveOffset::load(archive, &id, partition)?);
        // The mark may stand just before a transaction's marker, which is no event.
        if first > mark.offset + 1 {
            flaws.push(failed(
                format!(
                    "retention has taken offsets {} to {} of {audit} partition {partition}, which {} does not have",
                    mark.offset,
                    first - 1,
                    archive.store.url
                ),
                "check that --archive is this cluster's; `precedent audit verify` names what is lost",
            ));
        }
        let age = kafka.first_written(partition, mark.offset.max(first)..end)?.map(|written| now().0 - written.0);
        if let Some((age, kept)) = age.zip(kept).filter(|(age, kept)| *age > kept / 10) {
            flaws.push(Flaw(
                if age > kept / 2 { Health::Failed } else { Health::Warning },
                format!(
                    "an event on {audit} partition {partition} has waited {} s to be archived, and is kept for {}",
                    age / 1000,
                    Span(kept)
                ),
                format!(
                    "start or mend `precedent run archiver`; to gain time: {}",
                    alter(address, &audit, "retention.ms", "-1")
                ),
            ));
        }
    }
    Ok(flaws)
}

fn stages(kafka: &Kafka) -> Result<Vec<Flaw>> {
    let mut flaws = Vec::new();
    for stage in ["evaluator", "chainer", "archiver"] {
        match kafka.members(stage)? {
            Some(0) => flaws.push(warning(format!("no {stage} is running"), format!("start `precedent run {stage}`"))),
            None => flaws.push(warning(
                format!("whether any {stage} runs is unknown"),
                "give this account Describe on the stages' groups",
            )),
            Some(_) => {}
        }
    }
    Ok(flaws)
}
