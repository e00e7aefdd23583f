"""At the caps on the chainer's state, calls are put off. None goes ahead, and none is forgotten."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

from gate import until
from served import Served
from watched import Watched

ONCE_A_SESSION = """
version: 1
default: allow
rules:
  - {id: once, limit: {max: 1, per: [session], window: 1h}, outcome: block}
"""
# These three are on one partition.
LARGE, SMALL, NEW = "acme", "bolt", "dune"


def call(tenant, session, **more):
    return {"id": f"{tenant}-{session}", "tenant": tenant, "agent": "a", "action": "pay", "session": session} | more


def fill(server, tenant):
    """Sends new sessions until some are put off. Gives the calls that were allowed, and one that was not."""
    allowed = []
    for batch in range(100):
        calls = [call(tenant, f"s{batch}-{number}") for number in range(100)]
        for each, answer in zip(calls, server.post("/v1/decisions", calls)["decisions"], strict=True):
            if "error" in answer:
                assert answer["error"]["status"] == 503 and "--state-memory" in answer["error"]["detail"]
                return allowed, each
            assert answer["outcome"] == "allow"
            allowed.append(each)
    raise AssertionError(f"{tenant} met no cap")


def test_the_largest_tenant_is_put_off_first_and_nothing_is_forgotten(kafka):
    chainer = Watched(kafka, "run", "chainer", "--state-memory", 1)
    until(lambda: chainer.scrape().total("precedent_state_limit_bytes") == 2 << 20, "the chainer to take over")
    kafka.apply(ONCE_A_SESSION)
    with Served(kafka) as server:
        server.post("/v1/decisions", call(SMALL, "first"))
        allowed, put_off = fill(server, LARGE)
        assert 0.75 < max(chainer.scrape().values("precedent_state_bytes")) / 2**20 < 1
        assert server.post("/v1/decisions", allowed[0])["status"] == "duplicate"

        assert len(fill(server, SMALL)[0]) > 300
        refusal = server.request("POST", "/v1/decisions", call(NEW, "first"))
        assert refusal.status == 503 and f"no room for the new tenant `{NEW}`" in refusal.text

        kafka.kill(chainer.process)
        successor = Watched(kafka, "run", "chainer", "--state-memory", 8)
        until(lambda: successor.scrape().total("precedent_state_limit_bytes") == 16 << 20, "the next chainer")
        assert server.post("/v1/decisions", put_off)["outcome"] == "allow"
        again = [each | {"id": f"again-{each['id']}"} for each in (allowed[0], allowed[-1])]
        assert [answer["outcome"] for answer in server.post("/v1/decisions", again)["decisions"]] == ["block"] * 2
        assert "rebuilding" not in successor.process.log.read_text()
    assert kafka.json("replay")["changed_count"] == 0


def test_a_tenant_at_the_cap_gets_room_again_as_its_state_expires(kafka):
    chainer = Watched(kafka, "run", "chainer", "--state-memory", 1)
    until(lambda: chainer.scrape().total("precedent_state_limit_bytes") == 2 << 20, "the chainer to take over")
    kafka.apply(ONCE_A_SESSION)
    start = datetime.now(UTC) - timedelta(days=1)

    def ingest(name, count, hours):
        time = (start + timedelta(hours=hours)).isoformat()
        lines = [json.dumps(call(LARGE, f"{name}-{number}", time=time)) for number in range(count)]
        return kafka.run("ingest", "-", stdin="\n".join(lines), status=None)

    results = (ingest(f"early-{batch}", 1000, hours=0) for batch in range(10))
    assert "--state-memory" in next(done for done in results if done.returncode).stderr
    assert ingest("late", 1000, hours=2).returncode == 0
    assert max(chainer.scrape().values("precedent_state_bytes")) < 0.75 * 2**20
    assert kafka.json("replay")["changed_count"] == 0


def test_a_data_folder_takes_no_tenant_past_its_cap(embedded):
    embedded.apply(ONCE_A_SESSION)
    embedded.decide(call("first", "s"))
    with closing(sqlite3.connect(embedded.data / "log.db")) as log, log:
        (head,) = log.execute("SELECT head FROM heads").fetchone()
        # The chain of the default policy counts too.
        log.executemany("INSERT INTO heads VALUES (?, ?)", ((f"t{number}", head) for number in range(99_997)))
    assert embedded.decide(call("last", "s"))["outcome"] == "allow"
    refused = embedded.run("decide", stdin=json.dumps(call("one-more", "s")), status=1)
    assert "at most 100000 tenants" in refused.stderr
    assert embedded.decide(call("first", "another"))["outcome"] == "allow"
