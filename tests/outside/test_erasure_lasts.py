"""Erased inputs do not come back: not from a backup, a stale file or an export."""

import threading
from datetime import UTC, datetime

import pytest
from buckets import behind, pausing
from gate import Gate, until
from served import Served
from test_archive import second_day
from test_erasure import ERASE, holders, values_of
from test_exports import delta, exported, recorded
from trails import EVENTS, POLICY, archived, breaks, clone, contents, decoded, fill, history, parquet_files

# These are the inputs of the session acme-s2, which starts at event #12.
VALUES = values_of(range(10, 15))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fill(Gate(tmp_path_factory.mktemp("original")))


@pytest.fixture
def copy(original, tmp_path):
    with clone(original, tmp_path / "copy") as gate:
        yield gate


@pytest.fixture
def restored(copy):
    """A session was erased, and then its file was restored from a backup."""
    path = second_day(copy)
    backup = path.read_bytes()
    copy.run(*ERASE, "--session", "acme-s2")
    path.write_bytes(backup)
    assert holders(copy, *VALUES)
    return copy


def test_no_reader_shows_the_inputs_of_a_restored_file(restored):
    commands = [
        ["audit", "export"],
        ["audit", "export", "--format", "csv", "--session", "acme-s2"],
        ["audit", "--count-by", "args.note"],
        ["--json", "audit", "--session", "acme-s2"],
        ["--json", "explain", "acme-12"],
        ["--json", "replay", "acme-s2"],
    ]
    shown = {" ".join(command): restored.run(*command, status=None).stdout for command in commands}
    with Served(restored) as served:
        for path in ("/v1/events/acme-12", "/v1/events?session=acme-s2"):
            shown[path] = served.request("GET", path).text
    assert [reader for reader, text in shown.items() if any(value in text for value in VALUES)] == []
    assert "note-acme-0015" in shown["audit export"]


@pytest.mark.parametrize("command", [["archive"], [*ERASE, "--session", "acme-s2"]], ids=["archive", "erase"])
def test_a_restored_file_fails_verify_until_it_is_erased_again(restored, command):
    assert breaks(restored) == [("acme", 12, "payload-mismatch")]
    restored.run(*command)
    assert holders(restored, *VALUES) == set()
    assert restored.json("audit", "verify")["erased"] == 5


@pytest.fixture
def stale(embedded):
    """The file of event #3, which a paused archiver wrote after a merge had put events #1 to #4 into one file."""
    embedded.apply(POLICY)
    for number in range(3):
        embedded.ingest(history(1, first=number, tenants=["acme"]))
    path = parquet_files(embedded, "acme")[1]
    content = path.read_bytes()
    embedded.run("archive", "--merge")
    assert not path.exists()
    path.write_bytes(content)
    return path


def test_a_stale_file_halts_no_chain_and_is_swept(embedded, stale):
    embedded.decide({"tenant": "acme", "agent": "billing", "action": "pay"})
    embedded.run("archive")
    assert [event["seq"] for event in archived(embedded) if event["tenant"] == "acme"] == [1, 2, 3, 4, 5]
    embedded.run("archive", "--merge")
    assert not stale.exists()
    assert embedded.json("audit", "verify")["intact"] is True


def test_an_erasure_reaches_a_stale_file(embedded, stale):
    embedded.run(*ERASE, "--event", "acme-1")
    assert holders(embedded, *values_of([1])) == set()
    assert embedded.json("audit", "verify")["erased"] == 1


def test_erase_succeeds_when_the_archiver_rewrites_the_file_first(kafka):
    """The command has listed the file and is about to read it, when the archiver starts and does the erasing."""
    fill(kafka)
    kafka.start("run", "chainer")
    archiver = Gate(kafka.folder / "archiver", kafka.env)
    one_at_a_time = threading.Lock()

    def let_the_archiver_win():
        with one_at_a_time:
            if not archiver.processes and archiver.events("--kind", "payload.erased"):
                archiver.start("run", "archiver")
                until(lambda: len(archived(archiver)) > EVENTS, "the erasure to be archived")

    with archiver, behind(kafka, pausing(r"chain=acme/.*0012\.parquet", let_the_archiver_win)):
        assert kafka.json(*ERASE, "--session", "acme-s2")["erased"] == 5
        assert archiver.processes
    assert holders(kafka, *VALUES) == set()


def test_a_person_is_found_by_text_in_the_models_output(copy):
    assert copy.json(*ERASE, "--where", "model_output: {contains: said-acme-0012}")["erased"] == 1
    assert holders(copy, *values_of([12])) == set()


def test_erase_mentions_exports(copy):
    done = copy.run(*ERASE, "--session", "acme-s2")
    assert "export" in done.stdout + done.stderr


@pytest.mark.parametrize("form", ["parquet", "delta", "jsonl", "csv"])
def test_the_next_run_of_an_export_removes_erased_inputs(copy, form):
    assert_export_follows_erasure(copy, form, copy.folder / "lake")


@pytest.mark.parametrize("form", ["parquet", "delta"])
def test_the_next_run_of_an_export_to_a_bucket_removes_erased_inputs(embedded_on_s3, form):
    assert_export_follows_erasure(fill(embedded_on_s3), form, f"{embedded_on_s3.archive}-lake")


def assert_export_follows_erasure(gate, form, lake):
    export = ["audit", "export", "--format", form, "--out", lake]
    gate.run(*export)
    assert lake_holders(gate, lake, VALUES)
    gate.run(*ERASE, "--session", "acme-s2")
    gate.run(*export)
    assert lake_holders(gate, lake, VALUES) == []
    assert lake_holders(gate, lake, values_of([15]))
    assert exported(gate, form, lake) == recorded(gate)
    assert gate.json(*export)["exported"] == 0


def lake_holders(gate, lake, values):
    files = {name: decoded(data) for name, data in contents(gate, lake).items()}
    return [name for name, data in files.items() if any(value.encode() in data for value in values)]


def test_an_erasure_reaches_an_export_whose_filter_leaves_erasures_out(copy):
    lake = copy.folder / "lake"
    export = ["audit", "export", "--format", "parquet", "--kind", "action.decided", "--out", lake]
    copy.run(*export)
    copy.run(*ERASE, "--session", "acme-s2")
    copy.run(*export)
    assert lake_holders(copy, lake, VALUES) == []


def test_an_erasure_reaches_a_delta_table_that_was_compacted(copy):
    lake = copy.folder / "lake"
    export = ["audit", "export", "--format", "delta", "--out", lake]
    copy.run(*export)
    delta(copy, lake).optimize.compact()
    copy.run(*ERASE, "--session", "acme-s2")
    copy.run(*export)
    rows = str(delta(copy, lake).to_pyarrow_table(engine="datafusion").to_pydict())
    assert [value for value in VALUES if value in rows] == []
    assert exported(copy, "delta", lake) == recorded(copy)


def test_retention_takes_no_progress_from_a_users_reason(copy):
    reason = f"retention: older than {datetime.now(UTC).date()}"
    copy.run("audit", "erase", "--event", "acme-0", "--reason", reason, "--yes")
    # The archiver goes through the tenants by name, so it has seen to acme once it has reached this one.
    copy.ingest(history(1, tenants=["last"]))
    archiver = copy.start("run", "archiver", "--retention", "200d", "--archive-interval", "100ms")
    until(lambda: copy.events("--tenant", "last", "--kind", "payload.erased"), "retention to run")
    copy.stop(archiver)
    assert [event["seq"] for event in copy.events("--tenant", "acme") if "args" in event] == []
