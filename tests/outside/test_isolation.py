"""One tenant's trouble stays with that tenant, and an agent is not told where the archive is."""

import json
import select
from urllib.parse import urlsplit

import pytest
from buckets import behind, guarded, stalled
from gate import PATIENCE, Gate
from served import Served
from test_kafka_agent import as_json, connect
from trails import POLICY, clone, history, parquet_files

LIMITED = """
version: 1
default: allow
rules:
  - {id: budget, match: {action: pay}, limit: {sum: args.amount, max: 100, window: 24h}, outcome: block}
"""
PAY = {"tenant": "acme", "agent": "billing", "action": "pay", "args": {"amount": 60}}
BLOCKED = 4
READS = [
    "/v1/tenants",
    "/v1/policies",
    "/v1/policies/current",
    "/v1/events",
    "/v1/events/acme-12",
    "/v1/events/acme-12/explain",
    "/v1/sessions",
    "/v1/sessions/acme-s2",
    "/v1/stats",
    "/v1/approvals",
    "/v1/verify",
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    gate = Gate(tmp_path_factory.mktemp("original"))
    gate.apply(POLICY)
    gate.ingest(history(tenants=["acme", "rival"]))
    return gate


@pytest.fixture(params=["missing", "unreadable"])
def damaged(original, tmp_path, request):
    """The tenant rival has lost the second of its three files."""
    with clone(original, tmp_path) as gate:
        path = parquet_files(gate, "rival")[1]
        if request.param == "missing":
            path.unlink()
        else:
            path.write_bytes(b"not Parquet")
        yield gate


def test_another_tenants_routes_work_and_do_not_name_the_damaged_one(damaged):
    with Served(damaged) as served:
        token = served.token("admin", tenant="acme")
        answers = {path: served.request("GET", path, token=token) for path in READS}
        assert {path: answer.status for path, answer in answers.items()} == dict.fromkeys(READS, 200)
        assert [path for path, answer in answers.items() if "rival" in answer.text] == []

        decision = served.post("/v1/decisions", PAY, token=token)["id"]
        served.post("/v1/receipts", {"decision": decision}, token=token, status=201)
        earlier = served.get("/v1/policies/current", token=token)["policy_hash"]
        served.post("/v1/policies", {"yml": LIMITED}, token=token)
        served.post("/v1/policies/rollback", {"policy_hash": earlier}, token=token)


def test_another_tenants_commands_work_and_do_not_name_the_damaged_one(damaged):
    commands = [
        ["audit"],
        ["audit", "verify"],
        ["audit", "report", "--since", "2024-03-01", "--out", "report.html"],
        ["explain", "acme-12"],
        ["replay", "--policy", "current"],
        ["policy", "history"],
        ["policy", "version"],
        ["policy", "apply", str(damaged.write("limited.yaml", LIMITED)), "--yes"],
    ]
    results = {" ".join(command): damaged.run(*command, "--tenant", "acme", status=None) for command in commands}
    assert {name: done.stderr for name, done in results.items() if done.returncode != 0} == {}
    assert [name for name, done in results.items() if "rival" in done.stdout + done.stderr] == []


def test_an_operator_is_shown_the_sound_tenants_and_told_of_the_damaged_one(damaged):
    # The listing reads only a chain's activations and its end.
    max(parquet_files(damaged, "rival"), key=lambda path: path.name).unlink()
    with Served(damaged) as served:
        listing = served.get("/v1/tenants")
    assert "acme" in [state["tenant"] for state in listing["tenants"]]
    assert len(listing["damaged"]) == 1
    assert "rival" in json.dumps(listing["damaged"])


def leave_a_limit_to_count(gate):
    """The tenant's next decision has to count a new limit from the archive."""
    gate.apply(POLICY)
    gate.decide(PAY)
    gate.run("archive")
    gate.apply(LIMITED)


def assert_names_no_place(gate, text):
    bucket = urlsplit(gate.archive).netloc
    assert [part for part in ("s3://", f"/{bucket}/", "127.0.0.1", "chain=") if part in text] == []


def test_a_retry_answer_on_kafka_names_no_bucket_or_endpoint(kafka):
    leave_a_limit_to_count(kafka)
    with behind(kafka, guarded(r"(?!GET \S*\.parquet)", [])), connect(kafka) as agent:
        chainer = kafka.start("run", "chainer")
        kafka.start("run", "evaluator")
        answer = agent.ask(as_json(PAY))
    assert answer["status"] == "retry"
    assert_names_no_place(kafka, answer["error"])
    assert kafka.archive in chainer.log.read_text()


def test_a_503_names_no_bucket_or_endpoint(embedded_on_s3):
    gate = embedded_on_s3
    leave_a_limit_to_count(gate)
    decision = gate.events("--kind", "action.decided")[0]["id"]
    with behind(gate, guarded(r"(?!GET \S*\.parquet)", [])), Served(gate) as served:
        token = served.token("write:decisions", tenant="acme")
        problems = [
            served.post("/v1/decisions", PAY, token=token, status=503),
            served.post("/v1/decisions", [PAY], token=token),
            served.post("/v1/receipts", {"decision": decision}, token=token, status=503),
        ]
    assert_names_no_place(gate, json.dumps(problems))
    assert gate.archive in served.process.log.read_text()


def test_a_500_names_no_path(embedded):
    embedded.apply(POLICY)
    decision = embedded.decide(PAY)["id"]
    embedded.run("archive")
    (path,) = parquet_files(embedded, "acme")
    path.write_bytes(b"not Parquet")
    with Served(embedded) as served:
        token = served.token("write:decisions", tenant="acme")
        problem = served.post("/v1/receipts", {"decision": decision}, token=token, status=500)
    assert str(embedded.folder) not in problem["detail"]
    assert path.name not in problem["detail"]
    assert path.name in served.process.log.read_text()


def test_counting_one_tenants_new_limit_holds_up_no_other_command(embedded_on_s3):
    """The count cannot end while the bucket keeps its file back, so the other decision comes first or not at all."""
    gate = embedded_on_s3
    leave_a_limit_to_count(gate)
    with stalled(gate, r"chain=acme/.*\.parquet") as stall:
        counting = gate.start("decide", gate.write("call.json", json.dumps(PAY)))
        assert stall.reached.wait(PATIENCE)
        assert gate.decide(PAY | {"tenant": "other"})["outcome"] == "allow"
        assert counting.poll() is None
        stall.ended.set()
        assert counting.wait(PATIENCE) == BLOCKED


def test_counting_one_tenants_new_limit_holds_up_no_other_request_to_a_server(embedded_on_s3):
    gate = embedded_on_s3
    leave_a_limit_to_count(gate)
    with stalled(gate, r"chain=acme/.*\.parquet") as stall, Served(gate) as served:
        counting = served.send("POST", "/v1/decisions", PAY)
        assert stall.reached.wait(PATIENCE)
        assert served.post("/v1/decisions", PAY | {"tenant": "other"})["outcome"] == "allow"
        stall.ended.set()
        assert json.load(counting.getresponse())["outcome"] == "block"


def test_a_backlog_of_slow_work_holds_up_no_other_tenant(tmp_path):
    # Each of these regexes takes a while to compile, which a validation does at once and a proposal on first use.
    regexes = ", ".join(rf"'\w{{{20 + n}}}x'" for n in range(16))
    slow = f"version: 1\ndefault: allow\nrules: [{{id: r, outcome: block, when: {{args.x: {{regex: [{regexes}]}}}}}}]"
    with Gate(tmp_path) as gate:
        gate.apply(LIMITED)
        gate.apply(slow, "--tenant", "busy")
        with Served(gate) as server:
            busy = server.token("admin", tenant="busy")
            other = server.token("admin", tenant="acme")
            server.post("/v1/decisions", PAY, token=other)
            backlog = [server.send("POST", "/v1/policies/validate", {"yml": slow}, token=busy) for _ in range(5)]
            proposal = {"agent": "a", "action": "pay", "args": {"x": "y"}}
            backlog.append(server.send("POST", "/v1/decisions", proposal, token=busy))

            assert server.post("/v1/decisions", PAY, token=other)["outcome"] == "block"
            server.get("/v1/approvals", token=other)
            answered, _, _ = select.select([connection.sock for connection in backlog], [], [], 0)
            assert not answered
            assert [connection.getresponse().status for connection in backlog] == [200] * len(backlog)
