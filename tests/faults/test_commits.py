"""An archiver stops before one of its writes to S3, while another archives the same events, erases and merges."""

import json
from datetime import UTC, datetime, timedelta

from gate import PATIENCE, until
from traffic import proposal

WRITES = {
    "events": r"PUT .*\.parquet$",
    "manifest": r"PUT .*/head\.json$",
    "keys": r"PUT .*\.keys$",
    "segments": r"PUT .*/segments\.json$",
    "checkpoint": r"PUT .*/checkpoints/",
    "offset": r"PUT .*/marks/",
}
START = datetime(2024, 3, 1, 23, 59, 55, tzinfo=UTC)


def history(scene, day):
    """Ten calls across a midnight, so that archiving them closes a day and indexes it."""
    own = {"tenant": "past", "session": f"day-{day}"}
    times = [START + timedelta(days=day, seconds=second) for second in range(10)]
    calls = [proposal(scene.rng, f"past-{time.timestamp()}") | own | {"time": time.isoformat()} for time in times]
    return [scene.book.proposed(call) for call in calls]


def test_an_archiver_may_pause_or_die_before_any_write(scene):
    cases = [(write, dies) for write in WRITES for dies in (False, True)]
    with scene.behind_proxy("stopped") as (gate, store):
        for day, (write, dies) in enumerate(cases):
            calls = history(scene, 2 * day)
            scene.expect_erased(calls)
            store.hold(WRITES[write])
            # An ingest ends by archiving what it has recorded.
            stopped = gate.start("ingest", gate.write("history.jsonl", "\n".join(map(json.dumps, calls))))
            until(store.held, f"the archiver to write its {write}")
            if dies:
                scene.fleet.kill(stopped)

            scene.gate.run("audit", "erase", "--session", calls[0]["session"], "--reason", "asked for", "--yes")
            scene.gate.run("archive", "--merge")
            answered = store.count("request")
            store.hold(None)
            if dies:
                # Its request lands now. What that leaves is for the next upkeep to sweep.
                until(lambda answered=answered: store.count("request") > answered, "the late request to land")
                scene.gate.run("archive", "--merge")
            else:
                assert stopped.wait(PATIENCE) == 0, stopped.log.read_text()
            assert scene.gate.json("audit", "verify")["intact"], (write, dies)
    scene.check()
