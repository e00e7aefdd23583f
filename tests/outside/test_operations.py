"""Services as an operator meets them: metrics, probes, logs, stopping, and the runbook of docs/operations.md."""

import json
import os
import signal
import time
import uuid
from contextlib import closing

import pytest
from confluent_kafka import Producer
from gate import PATIENCE, Gate, stack_settings, until
from kafka_agent import Agent, Codec
from secured import password, secured
from served import Served
from trails import POLICY, archived, parquet_files
from watched import Metrics, Watched, add_partition

PAY = {"agent": "billing", "action": "pay", "args": {"amount": 40}}
BUDGET = """
version: 1
default: allow
rules:
  - {id: budget, match: {action: pay}, limit: {sum: args.amount, max: 100, window: 1d}, outcome: block}
  - {id: wire, match: {action: wire}, outcome: require_approval}
record:
  mask: [args.password]
"""
LAG, AGE, HALTED = "precedent_lag_records", "precedent_oldest_unarchived_seconds", "precedent_halted_chains"


@pytest.fixture
def site(tmp_path):
    """One partition, so that all tenants share a chainer and an archiver, and an archive that is a folder."""
    with Gate(tmp_path, stack_settings() | {"PRECEDENT_ARCHIVE": str(tmp_path / "archive")}) as gate:
        gate.run("topics", "create", "--partitions", 1, "--tenant", "loud", "--tenant", "quiet")
        yield gate


def send(gate, topic, records, key=None):
    producer = Producer({"bootstrap.servers": gate.env["PRECEDENT_KAFKA"]})
    for record in records:
        value = record if isinstance(record, bytes) else json.dumps(record)
        producer.produce(f"{gate.env['PRECEDENT_TOPIC_PREFIX']}.{topic}", value, key=key)
    assert producer.flush(PATIENCE) == 0


def ask(gate, proposal):
    with closing(Agent(gate.env["PRECEDENT_KAFKA"], gate.env["PRECEDENT_TOPIC_PREFIX"])) as agent:
        return agent.ask(json.dumps(proposal).encode())


def test_the_counters_count_what_was_sent(gate):
    """On Kafka, the sum over the processes counts each answer once."""
    stages = [Watched(gate, "run", "all")] if "PRECEDENT_KAFKA" in gate.env else []
    for stage in stages:
        stage.wait_for(HALTED, 0, stage="chainer", partition="0")
    gate.apply(POLICY)
    with Served(gate) as server:
        acme = PAY | {"tenant": "acme"}
        server.post("/v1/decisions", [acme | {"id": f"pay-{n}"} for n in range(3)])
        server.post("/v1/decisions", acme | {"args": {"amount": 5000}})
        server.post("/v1/decisions", PAY | {"tenant": "other", "action": "db.drop"})
        server.post("/v1/decisions", acme | {"id": "pay-0"})
        server.post("/v1/decisions", acme | {"id": "pay-0", "action": "other"}, status=409)
        server.post("/v1/decisions", acme | {"argz": {}}, status=422)
        server.get("/v1/events/pay-1")
        server.get("/no/such/path-7731", status=404)
        for stage in stages:
            stage.wait_for("precedent_rejects_total", 1)
        scrapes = [Metrics(server.request("GET", "/metrics").text), *(stage.scrape() for stage in stages)]

    def counted(name, *labels):
        found = [sample for scrape in scrapes for sample in scrape.samples if sample.name == name and sample.value]
        return sorted((*(sample.labels[label] for label in labels), sample.value) for sample in found)

    decisions = [("acme", "allow", 3), ("acme", "require_approval", 1), ("other", "block", 1)]
    assert counted("precedent_decisions_total", "tenant", "outcome") == decisions
    answers = [("conflict", 1), ("decided", 5), ("duplicate", 1), ("refused", 1)]
    assert counted("precedent_answers_total", "status") == answers
    assert counted("precedent_rejects_total", "tenant") == [("acme", 1)]
    assert counted("precedent_decision_seconds_count") == [(5,)]
    requests = counted("precedent_http_requests_total", "route", "status")
    assert [each[1:] for each in requests if each[0] == "/v1/decisions"] == [("200", 4), ("409", 1), ("422", 1)]
    assert "pay-1" not in str(requests) and "7731" not in str(requests)


def test_the_servers_own_port_keeps_metrics_from_those_who_may_not_know_every_tenant(embedded):
    with Served(embedded) as server:
        tokens = [
            None,
            server.token("write:decisions"),
            server.token("admin", tenant="a"),
            server.token("read:sessions"),
        ]
        assert [server.request("GET", "/metrics", token=token).status for token in tokens] == [401, 403, 403, 200]
        assert server.request("GET", "/readyz", token=None).status == 200


def test_lag_stands_before_each_stage_until_it_runs(site):
    started = time.time()
    evaluator = Watched(site, "run", "evaluator")
    send(site, "requests.quiet", [PAY] * 30)
    evaluator.wait_for(LAG, 30, stage="chainer")
    evaluator.wait_for(LAG, 0, stage="evaluator")
    assert site.stop(evaluator.process) == 0
    send(site, "requests.loud", [PAY] * 7)

    chainer = Watched(site, "run", "chainer")
    chainer.wait_for("precedent_decisions_total", 30)
    decided = time.time()
    chainer.wait_for(LAG, 0, stage="chainer")
    before, metrics = time.time(), chainer.scrape()
    assert metrics.total(LAG, stage="evaluator", topic=f"{site.env['PRECEDENT_TOPIC_PREFIX']}.requests.loud") == 7
    assert metrics.total(LAG, stage="archiver") >= 31
    assert before - decided - 0.01 <= metrics.total(AGE) <= time.time() - started
    until(lambda: chainer.scrape().total(AGE) > metrics.total(AGE) + 0.2, "the age to grow")

    archiver = Watched(site, "run", "archiver", "--archive-interval", "1s")
    archiver.wait_for("precedent_archived_events_total", 31)
    chainer.wait_for(LAG, 0, stage="archiver")
    chainer.wait_for(AGE, 0)
    roles = [service.scrape().total("precedent_build_info", role="chainer") for service in (chainer, archiver)]
    assert roles == [1, None], "an alert matches a role with the stage of that name"


def test_the_embedded_log_shows_what_waits_for_the_archive(embedded):
    embedded.decide(PAY)
    archiver = Watched(embedded, "run", "archiver", "--archive-interval", "1h")
    assert archiver.scrape().total(LAG, stage="archiver") == 2 and archiver.scrape().total(AGE) > 0
    embedded.run("archive")
    assert archiver.scrape().total(LAG) == archiver.scrape().total(AGE) == 0


def test_a_stop_under_load_loses_nothing_and_the_archiver_writes_what_it_holds(site):
    stages = Watched(site, "run", "all", "--archive-interval", "1h")
    send(site, "requests", [PAY | {"id": f"pay-{n}"} for n in range(3000)])
    until(lambda: stages.scrape().total("precedent_decisions_total"), "the first decisions")
    assert site.stop(stages.process) == 0
    assert stages.logged()[-1]["message"] == "stopped"
    stages = Watched(site, "run", "all", "--archive-interval", "1h")
    ask(site, PAY | {"id": "last"})
    events = site.events()
    assert [event.get("request_id") for event in events] == [None, *(f"pay-{n}" for n in range(3000)), "last"]
    assert site.stop(stages.process) == 0
    assert archived(site) and archived(site) == events[: len(archived(site))]


def test_an_outage_shows_in_readiness_and_no_secret_in_the_logs(tmp_path):
    with secured(tmp_path, []) as cluster, Gate(tmp_path / "gate", cluster.environment("admin")) as gate:
        gate.run("topics", "create", "--partitions", 2)
        gate.env["PRECEDENT_LOG"] = "precedent=trace"
        stages = Watched(gate, "run", "all", "--archive-interval", "1s")
        gate.apply(POLICY)
        with Served(gate) as server:
            private = PAY | {"args": {"note": "input-7731", "password": "input-7731"}, "model_output": "input-7731"}
            assert server.post("/v1/decisions", private)["goes_ahead"]
            server.post("/v1/decisions", private | {"context": "input-7731"}, status=422)
            server.get("/v1/events", token="pct_input-7731", status=401)
            assert cluster.ask("admin", "", json.dumps(private).encode()[:-1])["status"] == "refused"
            assert (stages.status("/readyz"), stages.scrape().total("precedent_log_up")) == (200, 1)

            broker = int((cluster.folder / "kafka.pid").read_text())
            os.kill(broker, signal.SIGSTOP)
            try:
                until(lambda: stages.status("/readyz") == server.request("GET", "/readyz").status == 503, "the outage")
                assert stages.status("/healthz") == server.request("GET", "/healthz").status == 200
                assert (stages.scrape().total("precedent_log_up"), stages.scrape().total(LAG)) == (0, None)
                server.post("/v1/decisions", private, status=503)
            finally:
                os.kill(broker, signal.SIGCONT)
            until(lambda: stages.status("/readyz") == server.request("GET", "/readyz").status == 200, "service")
            assert until(lambda: server.request("POST", "/v1/decisions", private).status == 200, "a decision")
        assert gate.stop(stages.process) == 0
    lines = stages.logged()
    assert all({"timestamp", "level", "message"} <= set(line) for line in lines)
    assert any(line["level"] == "ERROR" and "no Kafka broker answers" in line["message"] for line in lines)
    logs = stages.process.log.read_text() + server.process.log.read_text()
    secrets = ["input-7731", server.admin, password("admin"), gate.env["AWS_SECRET_ACCESS_KEY"]]
    assert [secret for secret in secrets if secret in logs] == []


def test_a_flood_waits_on_its_own_topic_and_another_tenant_passes_it(site):
    """The chainer starts late, so that the flood is certain to be more than it keeps up with."""
    flood = 40_000
    evaluator = Watched(site, "run", "evaluator")
    send(site, "requests.loud", [PAY] * flood)
    evaluator.wait_for("precedent_throttled_topics", 1)
    send(site, "requests.quiet", [PAY])
    prefix = site.env["PRECEDENT_TOPIC_PREFIX"]
    evaluator.wait_for(LAG, 0, topic=f"{prefix}.requests.quiet")
    assert evaluator.scrape().total(LAG, topic=f"{prefix}.requests.loud") > 0
    chainer = Watched(site, "run", "chainer")
    chainer.wait_for("precedent_decisions_total", 1, tenant="quiet")
    chainer.wait_for("precedent_decisions_total", flood, tenant="loud")
    evaluator.wait_for("precedent_throttled_topics", 0)


def test_a_forged_event_halts_the_archiving_of_its_chain_alone(site):
    stages = Watched(site, "run", "all", "--archive-interval", "1s")
    ask(site, PAY | {"tenant": "loud"})
    stages.wait_for("precedent_archived_events_total", 2)
    forged = {"format": 1, "tenant": "loud", "seq": 3, "id": "forged", "kind": "action.decided", "at": 0}
    forged |= {"recorded_at": 0, "prev_hash": "0" * 64, "hash": "0" * 64}
    send(site, "audit", [Codec("event").encode(forged)], key="loud/3")
    stages.wait_for(HALTED, 1, stage="archiver")
    assert ask(site, PAY | {"tenant": "quiet"})["status"] == "decided"
    stages.wait_for("precedent_archived_events_total", 4)
    assert [event["tenant"] for event in archived(site)] == ["loud"] * 2 + ["quiet"] * 2
    assert "loud" in {line.get("tenant") for line in stages.logged() if line["level"] == "ERROR"}


def move(gate, partitions):
    """New topics, with the same archive."""
    gate.env["PRECEDENT_TOPIC_PREFIX"] = f"t{uuid.uuid4().hex[:12]}"
    gate.run("topics", "create", "--partitions", partitions)
    return Watched(gate, "run", "all")


def test_a_damaged_chain_is_halted_alone_and_goes_on_once_it_is_restored(site):
    stages = Watched(site, "run", "all")
    site.apply(BUDGET)
    for tenant in ("loud", "quiet"):
        site.decide(PAY | {"tenant": tenant})
    site.stop(stages.process)
    site.run("archive")
    file = parquet_files(site, "loud")[-1]
    sound = file.read_bytes()
    file.write_bytes(sound[:100])
    stages = move(site, 1)
    stages.wait_for(HALTED, 1, stage="chainer")
    assert [ask(site, PAY | {"tenant": tenant})["status"] for tenant in ("loud", "quiet")] == ["retry", "decided"]
    assert "loud" in site.run("audit", "verify", "--tenant", "loud", status=1).stdout
    file.write_bytes(sound)
    site.stop(stages.process)
    Watched(site, "run", "all").wait_for(HALTED, 0, stage="chainer")
    assert [site.decide(PAY | {"tenant": "loud"})["outcome"] for _ in range(2)] == ["allow", "block"]


def test_a_changed_partition_count_is_refused_and_the_way_out_loses_nothing(site):
    chainer, tenants = Watched(site, "run", "chainer"), ["a", "b", "c", "d"]
    site.apply(BUDGET)
    for tenant in tenants:
        site.decide(PAY | {"tenant": tenant, "args": {"amount": 80}})
    site.stop(chainer.process)
    before = site.events()
    for topic in ("decisions", "audit", "state"):
        add_partition(site, topic)
        assert "--topic-prefix" in site.run("run", "chainer", status=1).stderr
    site.run("archive")
    move(site, 3)
    assert site.events() == before
    assert {ask(site, PAY | {"tenant": tenant})["decision"]["outcome"] for tenant in tenants} == {"block"}
    assert site.json("audit", "verify")["intact"]


def test_a_lost_cluster_costs_what_the_runbook_says(site):
    chainer = Watched(site, "run", "chainer")
    site.apply(BUDGET)
    wire, masked = {"id": "wire", "agent": "billing", "action": "wire"}, PAY | {"args": {"amount": 40, "password": "p"}}
    for proposal in (wire, PAY | {"id": "plain"}, masked | {"id": "masked"}):
        site.decide(proposal)
    site.run("approvals", "grant", "wire")
    site.run("archive")
    site.run("approvals", "release", "wire", "-", stdin=json.dumps(wire))
    site.kill(chainer.process)
    move(site, 2)
    retries = [PAY | {"id": "plain"}, masked | {"id": "masked"}]
    assert [ask(site, proposal)["status"] for proposal in retries] == ["duplicate", "conflict"]
    assert ask(site, PAY)["decision"]["outcome"] == "block"
    assert [each["status"] for each in site.json("approvals", "list")["approvals"]] == ["approved"]
