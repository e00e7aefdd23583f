"""`precedent doctor` finds each fault that is set up here, and the fix that it gives mends it."""

import json
import re
import shlex
import subprocess

import pytest
from buckets import behind, guarded, ignoring
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from gate import Gate, stack_settings, until
from trails import contents
from watched import Watched, add_partition

PAY = {"agent": "billing", "action": "pay"}


def examine(gate):
    """The checks by name. The exit status must agree with them."""
    done = gate.run("--json", "doctor", status=None)
    report = json.loads(done.stdout)
    healthy = all(check["status"] != "failed" for check in report["checks"])
    assert (report["healthy"], done.returncode) == (healthy, 0 if healthy else 1)
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in report["checks"])
    return {check["name"]: check for check in report["checks"]}


def found(gate, name, status="failed"):
    """The check, once it has this status: a change takes a moment to reach a broker."""
    return until(lambda: (check := examine(gate)[name])["status"] == status and check, f"{name} to be {status}")


def admin(gate):
    return AdminClient({"bootstrap.servers": gate.env["PRECEDENT_KAFKA"]})


def configure(gate, topic, key, value):
    entry, client = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET), admin(gate)
    (done,) = client.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[entry])]).values()
    done.result()


def follow(gate, fix):
    """Makes the changes that the fix gives as kafka-configs.sh commands."""
    for topic, key, value in re.findall(r"--alter --topic (\S+) --add-config '(\S+?)=\[?(\S+?)\]?'", fix):
        configure(gate, topic, key, value)


def named(gate, topic):
    return f"{gate.env['PRECEDENT_TOPIC_PREFIX']}.{topic}"


def test_a_sound_installation_is_warned_only_of_its_one_broker_and_keeps_no_probe(kafka):
    assert "precedent run chainer" in found(kafka, "stages", "warning")["fix"]
    stages = Watched(kafka, "run", "all", "--archive-interval", "1s")
    kafka.decide(PAY)
    stages.wait_for("precedent_archived_events_total", 2)
    found(kafka, "stages", "ok")
    sound = dict.fromkeys(["log", "topics", "partitions", "retention", "stages", "archive", "keys"], "ok")
    assert {name: check["status"] for name, check in examine(kafka).items()} == sound | {"replication": "warning"}
    assert [name for name in contents(kafka, kafka.archive) if name.startswith("doctor")] == []


def test_missing_topics(tmp_path):
    gate = Gate(tmp_path, stack_settings())
    assert "precedent topics create" in found(gate, "topics")["fix"]
    assert "precedent topics create" in gate.run("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("topic", "key", "value"),
    [
        ("state", "cleanup.policy", "delete"),
        ("decisions", "cleanup.policy", "compact"),
        ("audit", "cleanup.policy", "delete"),
        ("audit", "unclean.leader.election.enable", "true"),
        ("decisions", "max.message.bytes", "100000"),
    ],
)
def test_a_wrong_topic_setting(kafka, topic, key, value):
    configure(kafka, named(kafka, topic), key, value)
    check = found(kafka, "topics")
    assert f"{named(kafka, topic)} has {key}={value}" in check["detail"]
    follow(kafka, check["fix"])
    found(kafka, "topics", "ok")


@pytest.mark.parametrize("topics", [["audit"], ["decisions", "audit", "state"]])
def test_a_changed_partition_count(kafka, topics):
    for topic in topics:
        add_partition(kafka, topic)
    check = found(kafka, "partitions")
    assert "has 3 partitions" in check["detail"] and "--topic-prefix" in check["fix"]


def test_retention_that_is_short_then_nearly_up_then_past(kafka):
    audit = named(kafka, "audit")
    configure(kafka, audit, "retention.ms", "3600000")
    follow(kafka, found(kafka, "retention", "warning")["fix"])
    found(kafka, "retention", "ok")

    kafka.decide(PAY)
    configure(kafka, audit, "retention.ms", "2000")
    check = found(kafka, "retention")
    assert "to be archived" in check["detail"] and "precedent run archiver" in check["fix"]
    follow(kafka, check["fix"])
    found(kafka, "retention", "ok")

    client = admin(kafka)
    for done in client.delete_records([TopicPartition(audit, number, OFFSET_END) for number in (0, 1)]).values():
        done.result()
    assert "retention has taken" in found(kafka, "retention")["detail"]


@pytest.mark.parametrize(("header", "words"), [("If-None-Match", "create-only"), ("If-Match", "conditional put")])
def test_a_store_that_ignores_conditions(kafka, header, words):
    with behind(kafka, ignoring(header)):
        check = found(kafka, "archive")
    assert words in check["detail"] and header in check["fix"]
    found(kafka, "archive", "ok")


def test_a_store_that_refuses_writes(kafka):
    with behind(kafka, guarded("GET|HEAD", [])):
        assert "403" in found(kafka, "archive")["detail"]


@pytest.fixture
def keyed(embedded):
    embedded.decide(PAY)
    embedded.run("archive")
    assert {check["status"] for check in examine(embedded).values()} == {"ok"}
    return embedded


@pytest.mark.parametrize("key", ["checkpoint.key", "request.key"])
def test_a_key_that_everyone_can_read(keyed, key):
    for folder in (keyed.data, keyed.data / "keys"):
        folder.chmod(0o755)
    (keyed.data / "keys" / key).chmod(0o440)
    found(keyed, "keys", "ok")
    (keyed.data / "keys" / key).chmod(0o644)
    check = found(keyed, "keys")
    assert key in check["detail"]
    subprocess.run(shlex.split(re.search("`(chmod .*?)`", check["fix"])[1]), check=True)
    found(keyed, "keys", "ok")


@pytest.mark.parametrize("key", ["checkpoint.key", "request.key"])
def test_a_missing_key_is_not_made_anew(keyed, key):
    (keyed.data / "keys" / key).unlink()
    assert "backup" in found(keyed, "keys")["fix"]
    assert not (keyed.data / "keys" / key).exists()


def test_a_signing_key_that_is_not_the_archives(keyed, tmp_path):
    other = Gate(tmp_path / "other")
    other.run("audit", "key")
    (other.data / "keys/checkpoint.key").replace(keyed.data / "keys/checkpoint.key")
    assert "same key" in found(keyed, "keys")["fix"]
