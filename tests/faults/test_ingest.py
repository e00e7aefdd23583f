"""`ingest`, killed again and again, ends where an undisturbed run does."""

import json
from random import Random

import pytest
from checker import unreplayed, unverified
from faults import kill_until_done
from gate import Gate
from traffic import history, policy

RECORDS = 1500


@pytest.mark.parametrize("log", ["embedded", "kafka"])
def test_a_killed_ingest_ends_as_an_undisturbed_one(log, request, tmp_path):
    def outcomes(events):
        fields = ("tenant", "seq", "target", "at", "args", "outcome", "rule")
        return [[event.get(field) for field in fields] for event in events if event["kind"] == "action.decided"]

    gate, seed = request.getfixturevalue(log), request.config.getoption("seed")
    path = gate.write("history.jsonl", "\n".join(map(json.dumps, history(Random(seed), range(RECORDS)))))
    with Gate(tmp_path / "undisturbed") as undisturbed:
        for each in (gate, undisturbed):
            each.apply(policy(Random(seed), 100))
        undisturbed.run("ingest", path)
        assert kill_until_done(lambda: gate.start("ingest", path), Random(seed)) > 0
        events = gate.events()
        assert outcomes(events) == outcomes(undisturbed.events())
    assert unverified(gate, len(events)) + unreplayed(gate, RECORDS) == []
