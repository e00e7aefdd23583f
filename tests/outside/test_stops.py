"""A stop blocks what it matches at once, whatever the policies say and whatever else is broken."""

import json

import pytest
from buckets import stalled
from gate import free_port, until
from replays import assert_replays_unchanged
from served import Served
from test_kafka_agent import connect
from trails import POLICY

PAY = {"tenant": "acme", "agent": "billing", "session": "s1", "action": "pay", "args": {"amount": 40}}
LARGE = PAY | {"args": {"amount": 5000}}
LIMITED = "version: 1\ndefault: allow\nrules: [{id: pace, limit: {max: 5, window: 24h}, outcome: block}]\n"
OBSERVE = "version: 1\nmode: observe\ndefault: allow\n"


def stop(gate, *args):
    return gate.json("stop", *args, "--reason", "It runs away.")["id"]


def is_stopped(gate, proposal):
    event = gate.decide(proposal)
    return (event["outcome"], event.get("rule"), event["enforced"]) == ("block", "stop", True)


def test_stops_cover_what_they_match_until_resumed_and_replay_unchanged(running):
    gate = running
    gate.apply(POLICY)
    gate.apply(OBSERVE, "--tenant", "lax")
    assert not is_stopped(gate, PAY)

    of_agent = stop(gate, "agent=bill*", "--tenant", "acme")
    assert is_stopped(gate, PAY)
    assert not is_stopped(gate, PAY | {"agent": "support"})
    assert not is_stopped(gate, PAY | {"tenant": "lax"})

    of_all = stop(gate)
    assert [each["id"] for each in gate.json("stop", "--list")["stops"]] == [of_agent, of_all]
    assert is_stopped(gate, PAY | {"tenant": "lax"})
    assert is_stopped(gate, PAY | {"tenant": "newcomer"})
    gate.run("resume", of_all)
    assert not is_stopped(gate, PAY | {"tenant": "newcomer"})
    assert is_stopped(gate, PAY)
    gate.run("resume", of_agent)
    assert not is_stopped(gate, PAY)
    assert "no stop in force" in gate.run("resume", of_agent, status=1).stderr

    assert_replays_unchanged(gate)
    assert gate.json("replay", "--policy", gate.write("lax.yaml", OBSERVE))["loosened"] == 0
    stopped = gate.events("--rule", "stop")[0]
    assert "It runs away." in gate.run("explain", stopped["id"]).stdout


def test_a_stop_refuses_a_release_and_a_retry_that_would_go_ahead(running):
    gate = running
    gate.apply(POLICY)
    gate.decide(PAY | {"id": "allowed"})
    hold = gate.decide(LARGE)["id"]
    gate.run("approvals", "grant", hold, "--as", "lead", "--group", "finance")
    started = stop(gate, "session=s1")
    assert "It runs away." in gate.run("approvals", "release", hold, "-", stdin=json.dumps(LARGE), status=None).stderr
    assert gate.run("decide", stdin=json.dumps(PAY | {"id": "allowed"}), status=None).returncode != 0
    assert gate.events("--kind", "action.released") == []
    gate.run("resume", started)
    gate.run("approvals", "release", hold, "-", stdin=json.dumps(LARGE))


def test_a_release_whose_answer_was_lost_is_not_given_again_during_a_stop(running):
    gate = running
    gate.apply(POLICY)
    hold = gate.decide(LARGE)["id"]
    gate.run("approvals", "grant", hold, "--as", "lead", "--group", "finance")
    release = ["approvals", "release", hold, gate.write("call.json", json.dumps(LARGE)), "--idempotency-key", "k"]
    gate.run(*release)
    started = stop(gate, "agent=billing")
    assert "It runs away." in gate.run(*release, status=1).stderr
    gate.run("resume", started)
    gate.run(*release)


def test_a_stop_overtakes_any_number_of_proposals_that_wait_for_the_archive(kafka):
    kafka.apply(POLICY)
    kafka.decide(PAY)
    kafka.run("archive")
    kafka.env["PRECEDENT_NO_STAND_IN"] = "true"
    with stalled(kafka, r"\.parquet") as stall:
        kafka.start("run", "chainer")
        kafka.start("run", "evaluator")
        kafka.apply(LIMITED)
        with connect(kafka) as agent:
            for _ in range(10_500):
                agent.producer.produce(agent.requests, json.dumps(PAY), "s1")
            answer = agent.ask(json.dumps(PAY).encode(), "s1")
            assert answer["status"] == "retry" and "still being counted" in answer["error"]
        assert stall.reached.wait(30)
        stop(kafka, "--tenant", "acme")


def test_a_standing_grant_does_not_pass_a_stop(embedded):
    embedded.apply(POLICY)
    embedded.decide(PAY)
    with Served(embedded) as server:
        lead = server.token("write:approvals", user="lead", group="finance")
        server.post("/v1/grants", {"scope": {"action": "pay"}, "for": "1h", "tenant": "acme"}, token=lead, status=201)
        assert server.post("/v1/decisions", LARGE)["goes_ahead"]
        stop(embedded, "action=pay")
        assert not server.post("/v1/decisions", LARGE)["goes_ahead"]


def test_a_stop_for_a_span_ends_by_itself(embedded):
    embedded.apply(POLICY)
    stop(embedded, "agent=support", "--for", "1h")
    stop(embedded, "agent=billing", "--for", "1s")
    until(lambda: not is_stopped(embedded, PAY), "the stop to end")
    assert is_stopped(embedded, PAY | {"agent": "support"})
    assert len(embedded.json("stop", "--list")["stops"]) == 1


def test_a_stop_needs_no_archive(running):
    gate = running
    gate.apply(POLICY)
    gate.decide(PAY)
    nowhere = {"PRECEDENT_ARCHIVE": "s3://audit/down", "AWS_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    with gate.setting({"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"} | nowhere):
        started = stop(gate, "--tenant", "acme")
        everywhere = stop(gate)
        assert len(gate.json("stop", "--list")["stops"]) == 2
        gate.run("resume", everywhere)
    assert is_stopped(gate, PAY)
    assert [each["id"] for each in gate.json("stop", "--list")["stops"]] == [started]


def test_stops_outlast_the_chainer(kafka):
    kafka.apply(POLICY)
    stop(kafka, "agent=billing")
    stop(kafka, "agent=support", "--tenant", "acme")
    # Each command starts a chainer of its own.
    assert is_stopped(kafka, PAY | {"tenant": "newcomer"})
    assert is_stopped(kafka, PAY | {"agent": "support"})
    assert not is_stopped(kafka, PAY | {"agent": "other"})


def test_a_tenants_token_stops_and_resumes_only_its_own(running):
    running.apply(POLICY)
    with Served(running) as server:
        own = server.token("write:policies", tenant="acme")
        mine = server.post("/v1/stops", {"reason": "Ours."}, token=own, status=201)
        assert not server.post("/v1/decisions", PAY)["goes_ahead"]
        assert server.post("/v1/decisions", PAY | {"tenant": "other"})["goes_ahead"]
        companys = server.post("/v1/stops", {"reason": "All.", "match": {"action": "db.*"}}, status=201)
        server.post("/v1/stops", {"reason": "Theirs.", "match": {"tenant": "bolt"}}, status=201)
        assert len(server.get("/v1/stops", token=own)["stops"]) == 2
        server.post(f"/v1/stops/{companys['id']}/resume", token=own, status=403)
        server.post(f"/v1/stops/{mine['id']}/resume", token=own)
        assert server.post("/v1/decisions", PAY)["goes_ahead"]


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["agnet=billing", "--reason", "x"], "agent"),
        (["agent=", "--reason", "x"], "agent"),
        (["agent=a", "agent=b", "--reason", "x"], "twice"),
        (["--reason", " "], "reason"),
        (["agent=billing"], "--reason"),
        (["tenant=bolt", "--tenant", "acme", "--reason", "x"], "stop nothing"),
    ],
)
def test_a_stop_that_would_miss_is_refused(embedded, args, advice):
    embedded.apply(POLICY)
    assert advice in embedded.run("stop", *args, status=2).stderr
    assert embedded.json("stop", "--list")["stops"] == []
