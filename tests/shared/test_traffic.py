"""The recorded week through the gate, against figures from two independent implementations of the language."""

import hashlib
import json
from collections import Counter
from contextlib import ExitStack

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient
from corpus import CALLS, TRAFFIC, shared, shared_records, traffic_lines
from gate import PATIENCE, Gate, until

EXPECTED = shared_records("replay/expected.jsonl")
# The calls, an activation in each of the six tenants' chains, and one in the default chain.
EVENTS = CALLS + 7

each_log = pytest.mark.parametrize("log", ["embedded", "kafka"])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Gives the gate that holds the traffic under a policy. Each is made once, so no test may add to it."""
    gates = {}
    with ExitStack() as stack:

        def get(log, policy):
            if (log, policy) not in gates:
                folder = tmp_path_factory.mktemp(log)
                gate = stack.enter_context(Gate.on_kafka(folder) if log == "kafka" else Gate(folder))
                gate.run("policy", "apply", shared(f"replay/{policy}"))
                assert counts(gate.json("ingest", TRAFFIC)) == (CALLS, 0, 0)
                gates[log, policy] = gate
            return gates[log, policy]

        yield get


def counts(summary):
    return summary["ingested"], summary["duplicates"], summary["rejected"]


def assert_replay_gives(gate, line, *source):
    bounds = [word for key in ("since", "until") if key in line for word in (f"--{key}", line[key])]
    report = gate.json("replay", *source, "--policy", shared(f"replay/{line['candidate']}"), *bounds)
    keys = ["total", "loosened", "tightened", "before", "after"]
    assert {key: report[key] for key in keys} == {key: line[key] for key in keys}
    assert report["not_replayed"]["count"] == 0


def test_the_expected_figures_are_all_there():
    assert len(EXPECTED) == 5


@each_log
@pytest.mark.parametrize("line", EXPECTED, ids=lambda line: f"{line['recorded']}-{line['candidate']}-{line['total']}")
def test_replay_gives_the_expected_figures(recorded, log, line):
    assert_replay_gives(recorded(log, line["recorded"]), line)


def test_an_export_alone_gives_the_expected_figures(recorded, embedded):
    export = embedded.folder / "export.jsonl"
    recorded("embedded", "current.yaml").run("audit", "export", "--out", export)
    for line in EXPECTED[:3]:
        assert_replay_gives(embedded, line, export)


@each_log
@pytest.mark.parametrize(
    "since",
    [
        "2026-12-14T00:00:00.000Z",
        "2026-12-14T13:37:11.500Z",
        "2026-12-15T00:00:00.000Z",
        "2026-12-17T10:30:00.000Z",
        "2026-12-18T23:59:59.999Z",
        "2026-12-20T15:00:00.000Z",
    ],
)
def test_limits_and_session_rules_replay_unchanged_from_any_time(recorded, log, since, times):
    gate, total = recorded(log, "stateful.yaml"), sum(time >= since for time in times)
    for candidate in ([], ["--policy", shared("replay/stateful.yaml")]):
        report = gate.json("replay", "--since", since, *candidate)
        assert (report["total"], report["compared"], report["changed_count"]) == (total, total, 0)


@pytest.fixture(scope="module")
def times():
    return [json.loads(line)["time"] for line in traffic_lines()]


@each_log
def test_ingesting_twice_adds_nothing(recorded, log):
    gate = recorded(log, "stateful.yaml")
    before = gate.json("audit", "verify")
    assert (before["intact"], before["events"]) == (True, EVENTS)
    assert counts(gate.json("ingest", TRAFFIC)) == (0, CALLS, 0)
    assert gate.json("audit", "verify") == before


def test_replay_leaves_every_file_as_it_was(recorded):
    gate = recorded("embedded", "current.yaml")

    def digests():
        # SQLite makes its shared-memory index and an empty write-ahead log even for a reader.
        files = (path for path in gate.data.rglob("*") if path.is_file() and not path.name.endswith("-shm"))
        return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files if path.stat().st_size}

    before = digests()
    assert {".db", ".parquet"} <= {path.suffix for path in before}
    gate.run("replay")
    gate.run("replay", "--policy", shared("replay/stateful.yaml"), "--out", "changes.jsonl")
    assert digests() == before


def test_replay_on_kafka_appends_nothing(recorded):
    gate = recorded("kafka", "current.yaml")
    before = gate.json("audit", "verify")
    gate.run("replay", "--policy", shared("replay/stateful.yaml"))
    assert (before["events"], gate.json("audit", "verify")) == (EVENTS, before)


def test_live_traffic_through_two_evaluators_gives_the_first_line(tmp_path):
    with Gate.on_kafka(tmp_path / "live") as gate:
        client, prefix = {"bootstrap.servers": gate.env["PRECEDENT_KAFKA"]}, gate.env["PRECEDENT_TOPIC_PREFIX"]
        gate.run("policy", "apply", shared("replay/current.yaml"))
        services = [gate.start("run", stage) for stage in ("evaluator", "evaluator", "chainer")]
        services.append(gate.start("run", "archiver", "--archive-interval", "1s"))
        admin = AdminClient(client)
        until(lambda: partitions_held(admin, f"{prefix}.evaluator") == [1, 1], "each evaluator to take a partition")

        producer = Producer(client | {"enable.idempotence": True})
        for number, line in enumerate(traffic_lines()):
            producer.produce(f"{prefix}.requests", line, partition=number % 2)
        assert producer.flush(PATIENCE) == 0
        await_records(client, f"{prefix}.answers", CALLS)

        # With no broker in its settings, this one sees only what has reached S3.
        settings = {key: value for key, value in gate.env.items() if key.startswith(("AWS_", "PRECEDENT_ARCHIVE"))}
        archive = Gate(tmp_path / "archive", settings)
        until(lambda: archive.json("audit", "verify")["events"] == EVENTS, "the archiver to catch up")
        assert [gate.stop(service) for service in services] == [0, 0, 0, 0]

        assert_replay_gives(gate, EXPECTED[0])
        assert_replay_gives(archive, EXPECTED[0])
        decided = Counter(event["request_id"] for event in gate.events("--kind", "action.decided"))
        assert decided == Counter(json.loads(line)["id"] for line in traffic_lines())


def partitions_held(admin, group):
    members = admin.describe_consumer_groups([group])[group].result(PATIENCE).members
    return [len(member.assignment.topic_partitions) for member in members]


def await_records(client, topic, count):
    consumer = Consumer(client | {"group.id": f"{topic}.reader", "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    seen = 0

    def all_there():
        nonlocal seen
        seen += sum(not record.error() for record in consumer.consume(count, 0.2))
        return seen >= count

    try:
        until(all_there, f"{count} records on {topic}")
    finally:
        consumer.close()
    assert seen == count
