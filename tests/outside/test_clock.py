"""One wrong clock moves no window. Its writer is refused, and the others go on."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from gate import BINARY, PATIENCE, ROOT, until
from gating import decisions
from served import Served
from test_kafka_agent import as_json, connect

sys.path.append(str(ROOT / "tests/faults"))
from fleet import Clock

POLICY = """
version: 1
default: allow
rules:
  - {id: budget, match: {action: pay}, limit: {sum: args.amount, max: 100, window: 24h}, outcome: block}
  - {id: ask-first, match: {action: refund}, outcome: require_approval}
"""
PAY = {"agent": "billing", "action": "pay", "args": {"amount": 100}}
READ = {"agent": "billing", "action": "read"}
TWO_DAYS = 2 * 24 * 3600


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


def spend_the_budget(gate):
    gate.apply(POLICY)
    assert gate.decide(PAY)["outcome"] == "allow"


def assert_refused(gate, proposal):
    done = gate.run("decide", stdin=json.dumps(proposal), status=1)
    assert "clock" in done.stderr


def assert_no_window_moved(gate):
    event = gate.decide(PAY)
    assert (event["outcome"], event.get("rule")) == ("block", "budget")
    assert datetime.fromisoformat(event["at"]) <= datetime.now(UTC)


def test_a_fast_writer_is_refused_and_refills_no_budget(gate, clock):
    spend_the_budget(gate)
    clock.shift(TWO_DAYS)
    with gate.setting(clock.settings):
        assert_refused(gate, PAY)
    assert len(decisions(gate)) == 1
    assert_no_window_moved(gate)


def test_a_minute_of_skew_is_allowed_and_no_more(gate, clock):
    gate.apply(POLICY)
    if gate.is_on_kafka:
        gate.start("run", "chainer")
    gate.decide(READ)
    with gate.setting(clock.settings):
        clock.shift(90)
        assert_refused(gate, READ)
        clock.shift(45)
        assert gate.decide(READ)["outcome"] == "allow"


def test_a_fast_server_answers_503(gate, clock):
    spend_the_budget(gate)
    clock.shift(TWO_DAYS)
    with gate.setting(clock.settings), Served(gate) as served:
        assert "clock" in served.post("/v1/decisions", PAY, status=503)["detail"]
    assert_no_window_moved(gate)


def test_a_fast_writer_releases_nothing(gate, clock):
    gate.apply(POLICY)
    refund = {"agent": "billing", "action": "refund"}
    held = gate.decide(refund)["id"]
    gate.run("approvals", "grant", held, "--as", "lead")
    clock.shift(600)
    with gate.setting(clock.settings):
        done = gate.run("approvals", "release", held, stdin=json.dumps(refund), status=1)
    assert "clock" in done.stderr
    gate.run("approvals", "release", held, stdin=json.dumps(refund))


def test_a_fast_writer_may_change_the_policy_and_still_moves_no_window(gate, clock):
    spend_the_budget(gate)
    clock.shift(TWO_DAYS)
    with gate.setting(clock.settings):
        gate.apply(POLICY + "  - {id: no-reading, match: {action: read}, outcome: block}\n", "--tenant", "default")
        assert_refused(gate, PAY)
    assert gate.decide(READ)["rule"] == "no-reading"
    assert_no_window_moved(gate)


def test_a_fast_evaluator_has_its_requests_answered_with_retry(kafka, clock):
    spend_the_budget(kafka)
    kafka.start("run", "chainer")
    clock.shift(TWO_DAYS)
    with kafka.setting(clock.settings):
        kafka.start("run", "evaluator")
    with connect(kafka) as agent:
        answer = agent.ask(as_json(PAY))
    assert (answer["status"], answer["decision"]) == ("retry", None)
    assert "clock" in answer["error"]
    assert_no_window_moved(kafka)


def test_a_slow_writer_decides_only_for_a_tenant_whose_time_is_current(kafka, clock):
    kafka.apply(POLICY)
    kafka.start("run", "chainer")
    yesterday = datetime.now(UTC) - timedelta(days=1)
    kafka.ingest([READ | {"tenant": "idle", "time": yesterday.isoformat()}])
    latest = kafka.decide(READ | {"tenant": "busy"})
    clock.shift(-3600)
    with kafka.setting(clock.settings):
        assert kafka.decide(READ | {"tenant": "busy"})["at"] == latest["at"]
        assert_refused(kafka, READ | {"tenant": "idle"})


def test_an_embedded_server_is_not_ready_while_its_clock_is_wrong(embedded, clock):
    spend_the_budget(embedded)
    with embedded.setting(clock.settings), Served(embedded) as served:
        served.get("/readyz")
        clock.shift(TWO_DAYS)
        until(lambda: served.request("GET", "/readyz").status == 503, "the server to be unready")
        served.get("/healthz")
        clock.shift(0)
        until(lambda: served.request("GET", "/readyz").status == 200, "the server to be ready again")
        assert served.post("/v1/decisions", PAY)["outcome"] == "block"


def test_deleting_the_anchor_accepts_the_present_clock(embedded):
    spend_the_budget(embedded)
    # The machine's own clock cannot be stepped here, so the anchor is moved instead.
    anchor = embedded.data / "clock"
    stored = json.loads(anchor.read_text())
    anchor.write_text(json.dumps(stored | {"booted_at": "2020-01-01T00:00:00.000Z"}))
    assert_refused(embedded, PAY)
    anchor.unlink()
    assert embedded.decide(PAY)["outcome"] == "block"


def test_a_machine_that_slept_is_told_from_one_whose_clock_jumped(embedded, clock):
    """In a sleep the boot clock runs on with the time of day. A time namespace shows the process just that."""
    spend_the_budget(embedded)
    clock.shift(TWO_DAYS)
    with embedded.setting(clock.settings):
        assert_refused(embedded, PAY)
        command = ["unshare", "--map-root-user", "--time", f"--boottime={TWO_DAYS}", "--fork", BINARY, "decide"]
        subprocess.run(command, input=json.dumps(PAY), text=True, env=embedded.env, timeout=PATIENCE, check=True)
    assert [event["outcome"] for event in decisions(embedded)] == ["allow", "allow"]
