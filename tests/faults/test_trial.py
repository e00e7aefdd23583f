"""The gate keeps its promises under faults, and the faults really struck."""

import pytest
from checker import PROMISES, count
from faults import COMPACTED, EXPIRING
from fleet import STAGES
from outage import OFFERED_MIB


@pytest.mark.parametrize("promise", [*PROMISES, "verifies", "replays unchanged"])
def test_the_promise_holds(trial, promise):
    assert not trial.violations[promise], "\n".join(trial.violations[promise][:10])


def test_every_kind_of_fault_struck(trial):
    of_stages = ["killed", "paused, replaced and woken", "added and one removed", "panicked"]
    assert set(trial.figures["faults by kind"]) >= {f"{stage} {fault}" for stage in STAGES for fault in of_stages} | {
        *("server killed", "ingest killed", "archiver killed between upload and commit"),
        *("broker killed", "leaders moved", "cluster down", "retention ran", "compaction ran"),
        *("S3 down", "S3 slow", "S3 failing after storing"),
        *("evaluator's clock stepped back", "server's clock stepped back", "server's clock two days fast"),
        *("default policy switched", "tenant policy switched", "hostile records sent", "oversized batch sent"),
    }
    assert all(trial.figures["removed from Kafka"][topic] > 0 for topic in EXPIRING + COMPACTED)


@pytest.mark.parametrize("interface", ["kafka", "rest"])
def test_each_interface_met_limits_retries_and_a_slow_clock(trial, interface):
    for rows in (
        f"answers WHERE interface = '{interface}' AND outcome = 'allow'",
        f"answers WHERE interface = '{interface}' AND outcome = 'block'",
        f"answers WHERE interface = '{interface}' AND status = 'duplicate'",
        f"""decisions WHERE target LIKE '{interface}%' AND recorded_at < "at" - INTERVAL 30 MINUTE""",
    ):
        assert count(trial.evidence, rows), rows


def test_the_trial_was_as_large_as_asked(trial):
    assert all(trial.figures[what] >= trial.figures["plan"][what] for what in ("faults", "decisions"))


def test_callers_are_refused_while_the_log_is_down(trial):
    outage = trial.figures["outage"]
    assert set(outage["statuses"]) == {"503"}
    # A server that waited for the log would take its `--timeout`, which is 20 seconds.
    assert outage["slowest refusal, seconds"] < 10
    assert outage["most growth of a process, MiB"] < OFFERED_MIB / 2
