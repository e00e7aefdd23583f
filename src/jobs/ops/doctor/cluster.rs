//! Checks a Kafka cluster: its topics' settings, their replication and retention, and that the stages run.

use super::check::{Check, Health, Problem};
use crate::domain::{
    Result,
    text::counted,
    time::{DAY, SECOND, Span},
};
use crate::storage::{
    archive::Archive,
    log::{
        Log,
        kafka::{Address, ArchiveOffset, Kafka, NOTICES, Topic, TopicState},
    },
    now,
};
use std::collections::{BTreeMap, BTreeSet};

/// With fewer replicas, the loss of one broker can lose decisions.
const REPLICAS_MIN: usize = 3;
/// An outage of a stage could outlast a shorter retention.
const RETENTION_MILLIS_MIN: i64 = DAY;
const RETENTION_MILLIS_ADVISED: i64 = 7 * DAY;

/// The topics by name.
type Topics = BTreeMap<String, TopicState>;

/// Runs the checks in order, and leaves out those that an earlier failure makes impossible.
pub(super) fn examine(address: &Address, archive: &Archive) -> Vec<Check> {
    let topics = match address.inspect() {
        Ok(topics) => topics,
        Err(error) => return vec![Check::of_problem("log", error.into())],
    };
    let mut checks = vec![Check::passed("log", format!("Kafka answers at {}", address.brokers))];

    let if_passed = format!("{} have the right settings", counted(topics.len() as u64, "topic"));
    checks.push(Check::of("topics", if_passed, Ok(topic_problems(address, &topics))));
    if !missing_topics(address, &topics).is_empty() {
        return checks;
    }

    let connected = connect(address);
    let partitions = topics[&address.topic(Topic::Decisions)].partitions;
    match &connected {
        Ok(_) => checks.push(Check::passed("partitions", format!("the chains are laid out over {partitions}"))),
        Err(error) => checks.push(Check::of_problem("partitions", error.clone().into())),
    }

    let problems = replication_problems(address, &topics);
    checks.push(Check::of("replication", "every partition has 3 or more replicas, all in sync", Ok(problems)));

    if let Ok(kafka) = connected {
        let problems = retention_problems(&kafka, archive, &topics);
        checks.push(Check::of("retention", "the archiver is well within it", problems));
        let problems = stage_problems(&kafka);
        checks.push(Check::of("stages", "the evaluator, the chainer and the archiver are running", problems));
    }
    checks
}

fn connect(address: &Address) -> Result<Kafka> {
    let kafka = Kafka::connect(address)?;
    // Reading the key shows that the topics still have the partition count that they were set up with.
    kafka.request_key()?;
    Ok(kafka)
}

/// The command that gives a topic's setting a value.
fn alter_command(address: &Address, topic: &str, key: &str, value: &str) -> String {
    let value = if value.contains(',') { format!("[{value}]") } else { value.to_owned() };
    format!(
        "kafka-configs.sh --bootstrap-server {} --alter --topic {topic} --add-config '{key}={value}'",
        address.brokers
    )
}

fn numeric_setting(state: &TopicState, key: &str) -> Option<i64> {
    state.settings.get(key)?.parse().ok()
}

fn missing_topics(address: &Address, topics: &Topics) -> Vec<String> {
    let names = Topic::ALL.iter().map(|topic| address.topic(*topic));
    names.filter(|name| !topics.contains_key(name)).collect()
}

fn topic_problems(address: &Address, topics: &Topics) -> Vec<Problem> {
    let mut problems = Vec::new();
    for name in missing_topics(address, topics) {
        problems.push(Problem::failed(
            format!("{name} does not exist, or this account may not describe it"),
            "run `precedent topics create`, or check --topic-prefix",
        ));
    }
    if !topics.contains_key(&address.name(NOTICES)) && problems.is_empty() {
        problems.push(Problem::warning(
            format!("{} does not exist, so agents may not hear of grants", address.name(NOTICES)),
            "run `precedent topics create`",
        ));
    }
    let mut unstated_keys = BTreeSet::new();
    for (name, state) in topics {
        if state.settings.is_empty() {
            problems.push(Problem::warning(
                format!("the settings of {name} cannot be read"),
                "give this account DescribeConfigs on the topics",
            ));
            continue;
        }
        let wanted_settings = state.kind.settings().into_iter().chain([("unclean.leader.election.enable", "false")]);
        for (key, wanted) in wanted_settings {
            // Some brokers lack a setting altogether. Redpanda, for one, has no unclean election.
            let Some(found) = state.settings.get(key) else {
                unstated_keys.insert(key);
                continue;
            };
            if let Some((health, harm)) = harm_of_setting(key, found, wanted) {
                let detail = format!("{name} has {key}={found}, so {harm}");
                let mut fix = alter_command(address, name, key, wanted);
                // Confluent Cloud refuses to go from `delete` to `compact,delete` in one step.
                if key == "cleanup.policy" && found == "delete" && wanted.contains(',') {
                    fix += "; if the cluster refuses that, set it to compact first";
                }
                problems.push(Problem::new(health, detail, fix));
            }
        }
    }
    for key in unstated_keys {
        problems.push(Problem::warning(
            format!("the cluster does not state {key}, so it is not checked"),
            "see what your provider says of it",
        ));
    }
    problems
}

/// How bad it is that a setting has the value `found`, and what could come of it. Gives `None` if it does no harm.
fn harm_of_setting(key: &str, found: &str, wanted: &str) -> Option<(Health, &'static str)> {
    match key {
        "cleanup.policy" if list_items(found) != list_items(wanted) => {
            Some((Health::Failed, "records would be dropped or kept wrongly"))
        }
        "max.message.bytes" if found.parse::<i64>().ok() < wanted.parse().ok() => {
            Some((Health::Failed, "a large record would stop a stage"))
        }
        "unclean.leader.election.enable" if found != wanted => {
            Some((Health::Failed, "a replica that lacks records could lead"))
        }
        "message.timestamp.type" if found != wanted => Some((
            Health::Warning,
            "no writer's clock is checked: a wrong one could move a limit's window, or have its records deleted early",
        )),
        _ => None,
    }
}

fn list_items(list: &str) -> BTreeSet<&str> {
    list.split(',').map(str::trim).collect()
}

fn replication_problems(address: &Address, topics: &Topics) -> Vec<Problem> {
    let mut problems = Vec::new();
    let with_few_replicas: Vec<_> = topics.iter().filter(|(_, state)| state.replicas < REPLICAS_MIN).collect();
    if let Some((name, state)) = with_few_replicas.first() {
        problems.push(Problem::warning(
            format!(
                "{} with fewer than 3 replicas, such as {name} with {}: one broker's loss can lose decisions",
                counted(with_few_replicas.len() as u64, "topic"),
                state.replicas
            ),
            "run 3 or more brokers, and add replicas with kafka-reassign-partitions.sh",
        ));
    }
    for (name, state) in topics {
        let in_sync_min = numeric_setting(state, "min.insync.replicas");
        if state.replicas >= REPLICAS_MIN && in_sync_min == Some(1) {
            problems.push(Problem::failed(
                format!("{name} acknowledges a record that one broker alone holds"),
                alter_command(address, name, "min.insync.replicas", "2"),
            ));
        }
        if state.in_sync < state.replicas {
            let refuses_writes = in_sync_min.is_some_and(|in_sync_min| (state.in_sync as i64) < in_sync_min);
            let health = if refuses_writes { Health::Failed } else { Health::Warning };
            let detail = format!("{name} has {} of {} replicas in sync", state.in_sync, state.replicas);
            problems.push(Problem::new(health, detail, "bring the missing brokers back"));
        }
    }
    problems
}

/// How long a topic keeps its records, unless that is for ever or unknown.
fn retention_millis(state: &TopicState) -> Option<i64> {
    numeric_setting(state, "retention.ms").filter(|millis| *millis >= 0)
}

fn retention_problems(kafka: &Kafka, archive: &Archive, topics: &Topics) -> Result<Vec<Problem>> {
    let mut problems = retention_setting_problems(&kafka.address, topics);
    problems.extend(archiver_lag_problems(kafka, archive, topics)?);
    Ok(problems)
}

/// The settings that could delete a record of the decisions or the audit topic before its stage has read it.
fn retention_setting_problems(address: &Address, topics: &Topics) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (name, state) in topics {
        if !matches!(state.kind, Topic::Audit | Topic::Decisions) {
            continue;
        }
        if let Some(retention) = retention_millis(state)
            && retention < RETENTION_MILLIS_MIN
        {
            problems.push(Problem::warning(
                format!("{name} keeps records for {}, which a stage's outage could outlast", Span(retention)),
                alter_command(address, name, "retention.ms", &RETENTION_MILLIS_ADVISED.to_string()),
            ));
        }
        if numeric_setting(state, "retention.bytes").is_some_and(|bytes| bytes >= 0) {
            problems.push(Problem::warning(
                format!("{name} is cut by size, so a burst could push out records that no stage has read"),
                alter_command(address, name, "retention.bytes", "-1"),
            ));
        }
    }
    problems
}

/// The partitions of the audit topic in which retention has taken unarchived events, or is coming close to them.
fn archiver_lag_problems(kafka: &Kafka, archive: &Archive, topics: &Topics) -> Result<Vec<Problem>> {
    let audit = kafka.address.topic(Topic::Audit);
    let topic_id = kafka.topic_id(&audit)?;
    let retention = retention_millis(&topics[&audit]);
    let mut problems = Vec::new();
    for partition in 0..kafka.partitions {
        let (first_kept, end) = kafka.offsets(Topic::Audit, partition)?;
        let first_unarchived = ArchiveOffset::load(archive, &topic_id, partition)?.offset;
        // The archiver's offset may stand just before a transaction's marker, which is no event.
        if first_kept > first_unarchived + 1 {
            problems.push(Problem::failed(
                format!(
                    "retention has taken offsets {first_unarchived} to {} of {audit} partition {partition}, which {} does not have",
                    first_kept - 1,
                    archive.store.url
                ),
                "check that --archive is this cluster's; `precedent audit verify` names what is lost",
            ));
        }
        let waiting_offsets = first_unarchived.max(first_kept)..end;
        let oldest_written_at = kafka.first_written(partition, waiting_offsets)?;
        if let Some(written_at) = oldest_written_at
            && let Some(retention) = retention
            && let Some(problem) = long_wait_problem(&kafka.address, partition, now().0 - written_at.0, retention)
        {
            problems.push(problem);
        }
    }
    Ok(problems)
}

/// An event that has waited a tenth of the retention to be archived is a warning, and half of it is a failure.
fn long_wait_problem(address: &Address, partition: i32, waited_millis: i64, retention_millis: i64) -> Option<Problem> {
    if waited_millis <= retention_millis / 10 {
        return None;
    }
    let health = if waited_millis > retention_millis / 2 { Health::Failed } else { Health::Warning };
    let audit = address.topic(Topic::Audit);
    let detail = format!(
        "an event on {audit} partition {partition} has waited {} s to be archived, and is kept for {}",
        waited_millis / SECOND,
        Span(retention_millis)
    );
    let keep_for_ever = alter_command(address, &audit, "retention.ms", "-1");
    let fix = format!("start or mend `precedent run archiver`; to gain time: {keep_for_ever}");
    Some(Problem::new(health, detail, fix))
}

fn stage_problems(kafka: &Kafka) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for stage in ["evaluator", "chainer", "archiver"] {
        match kafka.members(stage)? {
            Some(0) => {
                let detail = format!("no {stage} is running");
                problems.push(Problem::warning(detail, format!("start `precedent run {stage}`")));
            }
            Some(_) => {}
            None => {
                let detail = format!("whether any {stage} runs is unknown");
                problems.push(Problem::warning(detail, "give this account Describe on the stages' groups"));
            }
        }
    }
    Ok(problems)
}
