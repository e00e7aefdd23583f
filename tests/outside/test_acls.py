"""deploy/acls.py on a real broker with SASL: what each account needs, and what docs/security.md says it can do."""

import json
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from buckets import behind, guarded
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition, admin
from gate import PATIENCE, Gate, until
from kafka_agent import Agent, Codec
from secured import password, secured
from served import Served
from test_notifier import webhook  # noqa: F401
from trails import POLICY, contents
from watched import Watched

STAGES = ["evaluator", "chainer", "archiver"]
ROLES = {role: [role] for role in [*STAGES, "server", "operator", "auditor", "setup", "doctor"]}
# One tenant's name starts with the other's, which a right given by prefix would not tell apart.
ROLES |= {"acme": ["agent", "--tenant", "acme"], "neighbour": ["agent", "--tenant", "acme.eu"]}
OTHERS = ["requests", "answers", "notices", "requests.acme.eu", "answers.acme.eu", "notices.acme.eu"]
INTERNAL = ["decisions", "config", "audit", "state", "replies", "rejected"]
# What each account may send to the bucket, as a pattern of the method and the path.
BUCKET = dict.fromkeys(["chainer", "server", "operator", "auditor"], "GET|HEAD")
BUCKET |= {"archiver": "", "doctor": r"GET|HEAD|\w+ .*/doctor/|POST .*\?delete"}
SMALL = {"agent": "billing", "action": "pay", "args": {"amount": 40}}
LARGE = SMALL | {"args": {"amount": 5000}}
DROP = {"agent": "billing", "action": "db.drop"}
SUBMISSION = Codec("submission")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Every role does its work under its own account. What the broker ruled meanwhile is kept."""
    folder = tmp_path_factory.mktemp("acls")
    with secured(folder, [*ROLES, "leaver"]) as cluster, ExitStack() as gates:
        granted = {}
        for account, (role, *options) in ROLES.items():
            done = cluster.acls("grant", role, f"User:{account}", *options)
            assert done.returncode == 0, done.stderr
            granted[account] = [line.split() for line in done.stdout.splitlines()]
        gate = {name: gates.enter_context(Gate(folder / name, cluster.environment(name))) for name in ROLES}
        refused = []
        for name in ROLES:
            gates.enter_context(behind(gate[name], guarded(BUCKET.get(name, "nothing"), refused)))
        for tenant in ("acme", "acme.eu"):
            gate["setup"].run("topics", "create", "--partitions", 2, "--tenant", tenant)
        stages = {stage: Watched(gate[stage], "run", stage, "--archive-interval", "1h") for stage in STAGES}
        until(lambda: "taking over" in stages["chainer"].process.log.read_text(), "the chainer")
        site = SimpleNamespace(cluster=cluster, gate=gate, stages=stages, granted=granted)
        work(site)
        site.allowed, site.denied = cluster.rulings("Allowed"), cluster.rulings("Denied") | set(refused)
        yield site


def work(site):
    cluster, operator = site.cluster, site.gate["operator"]
    operator.apply("version: 1\ndefault: block\n")
    with Served(site.gate["server"]) as server:
        server.post("/v1/policies", {"yml": POLICY})
        assert server.post("/v1/decisions", SMALL | {"tenant": "acme", "id": "rest"})["goes_ahead"]
        assert server.get("/v1/events/rest")["tenant"] == "acme"
        until(lambda: 'precedent_lag_records{stage="archiver"' in server.request("GET", "/metrics").text, "lag")
    with closing(Agent(cluster.settings["PRECEDENT_KAFKA"], tenant="acme", settings=cluster.sign_in("acme"))) as agent:
        assert agent.ask(json.dumps(LARGE | {"id": "held"}).encode())["decision"]["outcome"] == "require_approval"
    assert cluster.ask("acme", ".acme", b"no proposal")["status"] == "refused"
    assert cluster.ask("neighbour", ".acme.eu", DROP)["decision"]["outcome"] == "block"
    assert cluster.ask("admin", "", SMALL | {"tenant": "acme.eu"})["decision"]["outcome"] == "allow"
    operator.run("approvals", "grant", "held", "--as", "lead", "--group", "finance")
    assert [json.loads(each.value())["status"] for each in cluster.read("acme", "notices.acme")] == ["approved"]
    assert cluster.read("neighbour", "notices.acme.eu") == []
    # A tenant with no topics of its own gets its notices on the shared one.
    cluster.ask("admin", "", LARGE | {"tenant": "bolt", "id": "shared"})
    operator.run("approvals", "deny", "shared", "--as", "lead", "--group", "finance")
    operator.run("approvals", "release", "held", "-", stdin=json.dumps(LARGE | {"tenant": "acme"}))
    operator.apply(POLICY, "--tenant", "acme.eu")
    # A successor reads the state that its predecessor wrote.
    assert site.gate["chainer"].stop(site.stages["chainer"].process) == 0
    site.stages["chainer"] = Watched(site.gate["chainer"], "run", "chainer")
    assert cluster.ask("acme", ".acme", SMALL | {"id": "rest"})["status"] == "duplicate"
    # Nothing is archived yet, so these read the audit topic.
    site.checks = site.gate["doctor"].json("doctor", status=None)["checks"]
    site.scrapes = [stage.scrape() for stage in site.stages.values()]
    assert len(site.gate["auditor"].events("--kind", "action.decided")) == 5
    assert site.gate["archiver"].stop(site.stages["archiver"].process) == 0
    assert contents(site.gate["archiver"], cluster.settings["PRECEDENT_ARCHIVE"])


def test_each_role_can_do_its_work(site):
    auditor = site.gate["auditor"]
    assert site.denied == set()
    assert auditor.json("audit", "verify")["intact"]
    report = auditor.json("replay")
    assert (report["compared"], report["changed_count"]) == (5, 0)
    assert [check for check in site.checks if check["status"] == "failed"] == []
    assert all(scrape.values("precedent_lag_records", stage=name) for scrape in site.scrapes for name in STAGES)


@pytest.mark.parametrize("account", ROLES)
def test_no_role_has_a_right_that_it_did_not_use(site, account):
    def is_used(operation, kind, pattern, name):
        names = [ruling[3] for ruling in site.allowed if ruling[:3] == (account, operation, kind)]
        return any(used.startswith(name) if pattern == "PREFIXED" else used == name for used in names)

    assert site.granted[account]
    assert [right for right in site.granted[account] if not is_used(*right)] == []


def refusal(attempt, *args):
    with pytest.raises(KafkaException) as caught:
        attempt(*args)
    return caught.value.args[0].code()


@pytest.mark.parametrize("topic", [*INTERNAL, *OTHERS, "answers.acme", "notices.acme"])
def test_an_agent_writes_nothing_but_its_requests(site, topic):
    assert refusal(site.cluster.write, "acme", topic, b"{}") == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("topic", [*INTERNAL, *OTHERS, "requests.acme"])
def test_an_agent_reads_nothing_but_its_answers(site, topic):
    assert refusal(site.cluster.read, "acme", topic) == KafkaError.TOPIC_AUTHORIZATION_FAILED


def test_an_agents_answers_are_its_tenants_alone(site):
    answers = [Codec("answer").decode(record.value()) for record in site.cluster.read("acme", "answers.acme")]
    assert {answer["tenant"] for answer in answers} == {"acme"}


def test_an_agent_cannot_disturb_the_stages_or_widen_its_rights(site):
    signed_in = site.cluster.sign_in("acme")
    chainer = Producer(signed_in | {"transactional.id": "precedent.chainer.0"})
    assert refusal(chainer.init_transactions, PATIENCE) == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    with closing(Consumer(signed_in | {"group.id": "precedent.agent"})) as consumer:
        offsets = [TopicPartition("precedent.answers.acme", 0, 0)]
        assert refusal(lambda: consumer.commit(offsets=offsets, asynchronous=False)) == (
            KafkaError.GROUP_AUTHORIZATION_FAILED
        )
    client = admin.AdminClient(signed_in)
    (made,) = client.create_topics([admin.NewTopic("precedent.requests.victim", 1)]).values()
    (deleted,) = client.delete_topics(["precedent.requests.acme"]).values()
    assert refusal(made.result) == refusal(deleted.result) == KafkaError.TOPIC_AUTHORIZATION_FAILED
    done = site.cluster.acls("grant", "operator", "User:acme", account="acme")
    assert (done.returncode, "cannot grant" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "command", [["policy", "apply", "lax.yaml", "--yes"], ["approvals", "grant", "held"], ["audit", "export"]]
)
def test_the_commands_are_refused_to_an_agent(site, command):
    site.gate["acme"].write("lax.yaml", "version: 1\ndefault: allow\n")
    done = site.gate["acme"].run(*command, status=1)
    assert (done.stdout, "authorization failed" in done.stderr.lower()) == ("", True)
    assert password("acme") not in done.stderr


def submitted(site, intent):
    """The last real submission of this intent by the tenant `acme` or else any, and its partition."""
    found = [(SUBMISSION.decode(r.value()), r.partition()) for r in site.cluster.read("admin", "decisions")]
    found = [each for each in found if each[0]["intent"] == intent]
    return ([each for each in found if each[0]["draft"]["tenant"] == "acme"] or found)[-1]


def test_an_agents_topic_carries_nothing_but_its_tenants_proposals(site):
    cluster, auditor = site.cluster, site.gate["auditor"]
    hold = cluster.ask("acme", ".acme", LARGE | {"id": "mine"})["decision"]["event_id"]
    (review, _), (activation, _) = submitted(site, "review"), submitted(site, "activate")
    review["draft"]["ref"], activation["draft"]["tenant"] = hold, "acme"
    before = {event["id"] for event in auditor.events()}
    attempts = [
        SUBMISSION.encode(review),
        SUBMISSION.encode(activation),
        SMALL | {"kind": "approval.granted", "ref": hold, "actor": "finance"},
        SMALL | {"intent": "activate"},
        DROP | {"outcome": "allow"},
        SMALL | {"tenant": "acme.eu"},
        SMALL | {"tenant": "_default"},
    ]
    assert {cluster.ask("acme", ".acme", attempt)["status"] for attempt in attempts} == {"refused"}
    headed = cluster.ask("acme", ".acme", DROP, ("tenant", b"acme.eu"), ("intent", b"record"))
    assert (headed["tenant"], headed["decision"]["outcome"]) == ("acme", "block")
    new = [(event["tenant"], event["kind"]) for event in auditor.events() if event["id"] not in before]
    assert new == [("acme", "request.refused")] * len(attempts) + [("acme", "action.decided")]
    waiting = auditor.json("approvals", "list")["approvals"]
    assert [(each["id"], each["status"]) for each in waiting] == [(hold, "pending")]


@pytest.mark.parametrize(
    ("account", "topic"),
    [
        ("auditor", "decisions"),
        ("archiver", "decisions"),
        ("doctor", "decisions"),
        *[(account, "audit") for account in ["evaluator", "archiver", "server", "operator", "auditor"]],
        *[(account, "config") for account in ["evaluator", "server", "operator"]],
        ("evaluator", "answers.acme"),
        ("server", "answers.acme"),
        ("server", "replies"),
    ],
)
def test_the_chainer_alone_writes_events_policies_and_answers(site, account, topic):
    assert refusal(site.cluster.write, account, topic, b"") == KafkaError.TOPIC_AUTHORIZATION_FAILED


@pytest.mark.parametrize("account", ["chainer", "archiver", "server", "operator", "auditor", "setup", "doctor"])
def test_the_evaluator_alone_reads_unmasked_proposals(site, account):
    assert refusal(site.cluster.read, account, "requests.acme", "reader") == KafkaError.TOPIC_AUTHORIZATION_FAILED


def test_revoking_takes_the_rights_away(site):
    cluster, role = site.cluster, ["agent", "User:leaver", "--tenant", "acme"]

    def may_read():
        try:
            return bool(cluster.read("leaver", "answers.acme"))
        except KafkaException:
            return False

    assert cluster.acls("grant", *role).returncode == 0
    until(may_read, "the grant")
    assert cluster.acls("revoke", *role).returncode == 0
    until(lambda: not may_read(), "the revocation")
    assert "none of these rights" in cluster.acls("revoke", *role).stderr
    assert cluster.read("acme", "answers.acme")


@pytest.mark.parametrize(
    "args",
    [
        ["agent", "User:leaver"],
        ["agent", "User:leaver", "--tenant", "*"],
        ["server", "User:leaver", "--tenant", "acme"],
        ["server", "User:*"],
        ["server"],
    ],
)
def test_the_script_refuses_what_would_grant_more_than_was_meant(site, args):
    assert site.cluster.acls("grant", *args).returncode == 2


def test_a_notifier_works_under_an_auditors_account_which_may_not_see_lag(site, webhook):  # noqa: F811
    hold = site.cluster.ask("neighbour", ".acme.eu", LARGE)["decision"]["event_id"]
    notifier = Watched(site.gate["auditor"], "run", "notifier", "--digest-every", "1s", *webhook.options)
    until(lambda: any(hold in post for post in webhook.event_ids()), "the notification")
    metrics = notifier.scrape()
    assert (metrics.total("precedent_log_up"), metrics.total("precedent_lag_records")) == (1, None)
    assert site.gate["auditor"].stop(notifier.process) == 0


# These leave false records behind, so they come last.


def test_the_evaluators_account_can_approve_but_only_on_the_record(site):
    cluster, auditor = site.cluster, site.gate["auditor"]
    hold = cluster.ask("acme", ".acme", LARGE)["decision"]["event_id"]
    review, partition = submitted(site, "review")
    review["draft"]["ref"] = hold
    cluster.write("evaluator", "decisions", SUBMISSION.encode(review), partition=partition)
    (grant,) = until(lambda: [e for e in auditor.events("--kind", "approval.granted") if e["ref"] == hold], "the grant")
    assert grant["actor"] == "lead"


@pytest.mark.parametrize(("action", "changes"), [("db.drop", 1), ("db.read", 0)])
def test_replay_shows_a_false_outcome_and_nothing_shows_a_false_call(site, action, changes):
    cluster, auditor = site.cluster, site.gate["auditor"]
    assert cluster.ask("acme", ".acme", DROP)["decision"]["outcome"] == "block"
    submission, partition = submitted(site, "decide")
    submission["origin"], submission["finding"]["hits"] = None, []
    submission["draft"] |= {"action": action, "session": action}
    cluster.write("evaluator", "decisions", SUBMISSION.encode(submission), partition=partition)
    (event,) = until(lambda: auditor.events("--session", action), "the event")
    assert (event["action"], event["outcome"]) == (action, "allow")
    assert auditor.json("audit", "verify")["intact"]
    assert auditor.json("replay", "--session", action, status=None)["changed_count"] == changes
