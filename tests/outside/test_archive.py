"""Other tools read the archive as it lies, and whatever they change in it is found and located."""

import json
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from gate import ROOT, Gate
from trails import (
    EVENTS,
    POLICY,
    START,
    breaks,
    clone,
    contents,
    fill,
    history,
    locate,
    on_disk,
    parquet_files,
    rewrite,
    sql,
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fill(Gate(tmp_path_factory.mktemp("original")))


@pytest.fixture
def copy(original, tmp_path):
    return clone(original, tmp_path)


def second_day(gate):
    """The file with events 12 to 21 of acme."""
    (path,) = [path for path in parquet_files(gate, "acme") if int(path.stem) == 12]
    return path


def test_pyarrow_and_duckdb_read_the_archive(gate, tmp_path):
    fill(gate)
    system, root = locate(gate, gate.archive)
    table = ds.dataset(f"{root}/events", filesystem=system, partitioning="hive").to_table()
    assert sorted(table["hash"].to_pylist()) == sorted(event["hash"] for event in gate.events())
    assert table.num_rows == EVENTS
    assert table.schema.field("at").type == pa.timestamp("ms", "UTC")
    assert table.schema.field("matched").type.value_type == pa.string()

    files = f"read_parquet('{on_disk(gate, gate.archive, tmp_path / 'fetched')}/events/*/*/*.parquet')"
    assert sql(
        f"select tenant, outcome, count(*) from {files} where kind = 'action.decided' group by all order by all"
    ) == [
        (tenant, outcome, count)
        for tenant in ["42", "acme"]
        for outcome, count in [("allow", 24), ("block", 3), ("require_approval", 3)]
    ]
    columns = "chain, \"at\", matched, args ->> 'amount', args ->> 'password', withheld['args.password']"
    assert sql(f"select {columns} from {files} where request_id = '42-14'") == [
        ("42", START + timedelta(hours=28), ["large"], "5000", "[masked]", "masked")
    ]


def test_a_lone_tenant_named_42_stays_text(embedded):
    embedded.apply(POLICY, "--tenant", "42")
    embedded.ingest(history(tenants=["42"]))
    events = f"{embedded.archive}/events"
    assert pq.read_table(events)["tenant"].to_pylist() == ["42"] * 31
    assert sql(f"select tenant, count(*) from '{events}/**/*.parquet' group by all") == [("42", 31)]


def test_a_replay_leaves_the_archive_as_it_was(copy):
    before = contents(copy, copy.archive), copy.events()
    report = copy.json("replay", "--policy", copy.write("open.yaml", "version: 1\ndefault: allow\n"))
    assert (report["total"], report["loosened"]) == (60, 12)
    assert (contents(copy, copy.archive), copy.events()) == before


def test_a_file_rewritten_with_no_change_still_verifies(copy):
    rewrite(second_day(copy), lambda rows: None)
    report = copy.json("audit", "verify")
    assert (report["intact"], report["events"]) == (True, EVENTS)


def other(value, kind):
    """Another value of the same type."""
    if pa.types.is_timestamp(kind):
        return (value or START) + timedelta(milliseconds=1)
    if pa.types.is_boolean(kind):
        return not value
    if pa.types.is_integer(kind):
        return (value or 0) + 1
    if pa.types.is_map(kind):
        return [("args.note", "masked")]
    if pa.types.is_list(kind):
        return [*(value or []), "extra"]
    if value and value.startswith("{"):
        return '{"edited":true}'
    return (value or "x")[:-1] + ("1" if (value or "").endswith("0") else "0")


@pytest.mark.parametrize("column", json.loads((ROOT / "schemas/event.schema.json").read_bytes())["properties"])
def test_an_edit_to_any_column_is_found_at_its_event(copy, column):
    kind = pq.read_schema(second_day(copy)).field(column).type
    rewrite(second_day(copy), lambda rows: rows[4].update({column: other(rows[4][column], kind)}))
    assert [fault[:2] for fault in breaks(copy, "--tenant", "acme")] == [("acme", 16)]


@pytest.mark.parametrize(
    ("change", "seq", "cause"),
    [
        pytest.param(lambda rows: rows[4].update(outcome="allow"), 16, "content-mismatch", id="field"),
        pytest.param(lambda rows: rows[4].update(args='{"amount":5}'), 16, "payload-mismatch", id="args"),
        pytest.param(lambda rows: rows[4].update(model_output="no"), 16, "payload-mismatch", id="model-output"),
        pytest.param(lambda rows: rows[4].update(args=None), 16, "payload-missing", id="args-nulled"),
        pytest.param(lambda rows: rows[4].update(context=None), 16, "payload-missing", id="context-nulled"),
        pytest.param(lambda rows: rows.pop(4), 16, "sequence-gap", id="removed"),
        pytest.param(lambda rows: rows.pop(0), 12, "sequence-gap", id="first-removed"),
        pytest.param(lambda rows: rows.pop(), 21, "sequence-gap", id="last-removed"),
        pytest.param(lambda rows: rows.insert(5, rows[4]), 17, "sequence-gap", id="repeated"),
        pytest.param(lambda rows: rows.insert(4, rows.pop(5)), 16, "sequence-gap", id="swapped"),
    ],
)
def test_a_changed_row_is_located(copy, change, seq, cause):
    rewrite(second_day(copy), change)
    assert breaks(copy) == [("acme", seq, cause)]


def test_people_are_told_where_it_broke(copy):
    rewrite(second_day(copy), lambda rows: rows[4].update(outcome="allow"))
    (event,) = [event for event in copy.events("--tenant", "acme") if event["seq"] == 16]
    said = copy.run("audit", "verify", status=1).stdout
    assert said.startswith(f"Audit chain BROKEN at event #16 ({event['hash'][:4]}…): content-mismatch\n")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        pytest.param(lambda path: path.unlink(), "sequence-gap", id="missing"),
        pytest.param(lambda path: path.write_bytes(b""), "unreadable", id="empty"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-100]), "unreadable", id="truncated"),
    ],
)
def test_a_lost_file_fails_verify_and_replay(copy, damage, cause):
    damage(second_day(copy))
    assert breaks(copy) == [("acme", 12, cause)]
    assert copy.run("replay", status=1).stdout == ""


@pytest.mark.parametrize("column", ["seq", "at", "agent", "args", "hash"])
def test_a_flipped_byte_is_found_within_its_file(copy, column):
    path = second_day(copy)
    group = pq.read_metadata(path).row_group(0)
    (chunk,) = [chunk for chunk in map(group.column, range(group.num_columns)) if chunk.path_in_schema == column]
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    data = bytearray(path.read_bytes())
    data[start] ^= 0xFF
    path.write_bytes(data)
    assert breaks(copy) == [("acme", 12, "unreadable")]


def test_no_flipped_byte_changes_an_event_unnoticed(copy):
    path = second_day(copy)
    intact, events = path.read_bytes(), copy.events("--tenant", "acme")
    noticed = 0
    for place in range(0, len(intact), len(intact) // 40):
        data = bytearray(intact)
        data[place] ^= 0x55
        path.write_bytes(data)
        done = copy.run("audit", "verify", "--tenant", "acme", status=None)
        assert done.returncode in (0, 1) and "panicked" not in done.stderr, f"byte {place}: {done.stderr}"
        if done.returncode == 0:
            assert copy.events("--tenant", "acme") == events, f"byte {place}"
        else:
            assert 12 <= int(done.stdout.split("#")[1].split()[0].rstrip(":")) <= 21, f"byte {place}"
            noticed += 1
    assert noticed >= 10


def test_overlapping_files_must_agree(copy):
    overlap = second_day(copy).with_name(f"{15:020}.parquet")
    overlap.write_bytes(second_day(copy).read_bytes())
    rewrite(overlap, lambda rows: [rows.pop(0) for _ in range(3)])
    assert copy.json("audit", "verify")["events"] == EVENTS
    rewrite(overlap, lambda rows: rows[1].update(outcome="allow"))
    assert [fault[:2] for fault in breaks(copy)] == [("acme", 16)]


def test_a_planted_file_is_found(copy):
    """Whoever queries the folder would count its rows, whatever its name."""
    planted = second_day(copy).with_name("extra.parquet")
    planted.write_bytes(second_day(copy).read_bytes())
    rewrite(planted, lambda rows: rows[4].update(outcome="allow"))
    done = copy.run("audit", "verify", status=1)
    assert "extra.parquet" in done.stdout + done.stderr


def test_an_edited_policy_file_is_found(copy):
    (path,) = Path(copy.archive).glob("policies/*.json")
    path.write_bytes(path.read_bytes().replace(b"1000", b"9000"))
    assert breaks(copy, "--tenant", "acme") == [("acme", 1, "unreadable")]
