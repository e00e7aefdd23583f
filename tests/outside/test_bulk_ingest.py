"""A large ingest stores its decisions in packs until they are archived. Nothing else may show that."""

import json
import sqlite3
from contextlib import closing

POLICY = """\
version: 1
default: allow
rules:
  - {id: busy, match: {action: read}, limit: {max: 500, per: [agent], window: 24h}, outcome: block}
"""


def calls(count):
    for number in range(count):
        call = {"id": f"c{number}", "tenant": f"t{number % 2}", "agent": "clerk", "session": "s", "action": "read"}
        args = {"text": f"private-{number} " * 30}
        yield call | {"args": args, "time": f"2020-01-01T00:{number // 60 % 60:02}:{number % 60:02}Z"}


def kinds_in_log(gate):
    with closing(sqlite3.connect(gate.data / "log.db")) as database:
        return {kind for (kind,) in database.execute("SELECT kind FROM events")}


def test_packed_events_are_read_counted_and_archived_like_any_others(embedded):
    embedded.apply(POLICY)
    # A folder in the place of the archive's lock makes archiving fail, which leaves the events in the log.
    lock = embedded.data / "archive/.lock"
    lock.unlink(missing_ok=True)
    lock.mkdir(parents=True)
    text = "\n".join(map(json.dumps, calls(3000)))
    assert embedded.run("ingest", "-", stdin=text, status=None).returncode != 0
    assert "(pack)" in kinds_in_log(embedded)

    in_log = embedded.events()
    decisions = [event for event in in_log if event["kind"] == "action.decided"]
    assert sorted(event["request_id"] for event in decisions) == sorted(f"c{number}" for number in range(3000))
    assert sum(event["outcome"] == "block" for event in decisions) == 2000
    assert embedded.json("replay")["changed_count"] == 0
    assert embedded.json("explain", "c1501")["event"]["args"]["text"].startswith("private-1501 ")
    embedded.run("audit", "verify")

    lock.rmdir()
    receipt = {"kind": "receipt", "tenant": "t1", "decision": "c1501"}
    assert embedded.decide(receipt)["ref"] == next(event["id"] for event in decisions if event["request_id"] == "c1501")
    assert embedded.json("ingest", "-", stdin=text)["duplicates"] == 3000
    assert kinds_in_log(embedded) == set()
    assert embedded.events("--kind", "action.decided") == decisions
    embedded.run("audit", "verify")
