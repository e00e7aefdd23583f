"""Exports as deltalake, DuckDB, a spreadsheet, a SIEM and an auditor meet them."""

import csv
import io
import json
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest
from deltalake import DeltaTable
from gate import Gate, until
from trails import EVENTS, POLICY, START, breaks, clone, fill, history, on_disk, sql, stamp

FORMATS = ["parquet", "csv", "delta"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fill(Gate(tmp_path_factory.mktemp("original")))


def delta(gate, place):
    names = ["AWS_ENDPOINT", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    options = {name: gate.env[name] for name in names} | {"AWS_ALLOW_HTTP": "true"} if "://" in str(place) else None
    return DeltaTable(str(place), storage_options=options)


def exported(gate, form, place):
    """The hash of each row, sorted."""
    if form == "delta":
        return sorted(delta(gate, place).to_pyarrow_table(engine="datafusion")["hash"].to_pylist())
    folder = on_disk(gate, place, gate.folder / f"fetched-{form}")
    return [hash for (hash,) in sql(f"select hash from '{folder}/*.{form}' order by hash")]


def recorded(gate):
    return sorted(event["hash"] for event in gate.events())


def test_each_run_adds_only_what_is_new(gate):
    """To a folder from the embedded log, and to S3 from Kafka."""
    fill(gate)
    base = f"{gate.archive}-lake" if "://" in gate.archive else gate.folder / "lake"

    def export():
        return [
            gate.json("audit", "export", "--format", form, "--out", f"{base}/{form}")["exported"] for form in FORMATS
        ]

    assert export() == [EVENTS] * 3
    assert export() == [0] * 3
    gate.decide({"tenant": "acme", "agent": "billing", "action": "pay"})
    assert export() == [1] * 3
    hashes = recorded(gate)
    assert len(hashes) == EVENTS + 1
    assert [exported(gate, form, f"{base}/{form}") for form in FORMATS] == [hashes] * 3


@pytest.mark.parametrize("form", FORMATS)
def test_killed_runs_add_each_event_once(embedded, form):
    tenants = [f"t{n}" for n in range(20)]
    embedded.apply(POLICY)
    embedded.ingest(history(2, tenants=tenants))
    lake = embedded.folder / "lake"
    command = ["audit", "export", "--format", form, "--out", lake]
    for files in (1, 5, 12):
        process = embedded.start(*command)
        while process.poll() is None and len(list(lake.glob("*events-*"))) < files:
            pass
        embedded.kill(process)
    embedded.ingest(history(1, first=2, tenants=tenants))
    embedded.run(*command)
    hashes = recorded(embedded)
    assert len(hashes) == 1 + 20 * 4
    assert exported(embedded, form, lake) == hashes


@pytest.mark.parametrize("form", FORMATS)
def test_two_runs_at_once_add_each_event_once(original, tmp_path, form):
    with clone(original, tmp_path) as gate:
        command = ["audit", "export", "--format", form, "--out", tmp_path / "lake"]
        processes = [gate.start(*command), gate.start(*command)]
        until(lambda: all(process.poll() is not None for process in processes), "the exports")
        gate.run(*command)
        assert exported(gate, form, tmp_path / "lake") == recorded(gate)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_duckdb_reads_a_single_file(original, tmp_path, form):
    path = tmp_path / f"events.{form}"
    original.run("audit", "export", "--format", form, "--out", path)
    assert sql(f"select outcome, count(*) from '{path}' group by all order by all") == [
        ("allow", 48),
        ("block", 6),
        ("require_approval", 6),
        (None, 3),
    ]
    assert sql(f"select \"at\", args ->> 'note' from '{path}' where request_id = 'acme-0'") == [
        (START, "note-acme-0000")
    ]


def test_the_delta_table_has_real_types_and_survives_compaction(original, tmp_path):
    gate, lake = clone(original, tmp_path), tmp_path / "lake"
    gate.run("audit", "export", "--format", "delta", "--out", lake)
    table = delta(gate, lake)
    query = "select \"at\", matched, withheld['args.password'] from events where request_id = '42-0'"
    assert sql(query, events=table.to_pyarrow_table(engine="datafusion")) == [(START, [], "masked")]
    assert table.transaction_version("precedent/acme") == 31

    table.optimize.compact()
    table.create_checkpoint()
    gate.ingest(history(1, first=30))
    assert gate.json("audit", "export", "--format", "delta", "--out", lake)["exported"] == 2
    assert exported(gate, "delta", lake) == recorded(gate)


def test_a_delta_export_goes_on_after_its_log_is_cleaned_up(original, tmp_path):
    gate = clone(original, tmp_path)
    lake = tmp_path / "lake"
    export = ["audit", "export", "--format", "delta", "--out", lake]
    gate.run(*export)
    delta(gate, lake).alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    delta(gate, lake).create_checkpoint()
    delta(gate, lake).cleanup_metadata()
    assert not (lake / f"_delta_log/{0:020}.json").exists()

    gate.ingest(history(1, first=30))
    assert gate.json(*export)["exported"] == 2
    assert exported(gate, "delta", lake) == recorded(gate)


def test_ocsf_rows_have_every_required_field(original, tmp_path):
    gate = clone(original, tmp_path)
    proposal = {"tenant": "acme", "agent": "billing", "action": "pay", "args": {"amount": 2000}}
    held = gate.decide(proposal)["id"]
    gate.run("approvals", "grant", held, "--as", "approver", "--group", "finance")
    gate.run("approvals", "release", held, stdin=json.dumps(proposal))
    gate.run("receipt", held, "--result", "paid")
    rows = [json.loads(line) for line in gate.run("audit", "export", "--format", "ocsf").stdout.splitlines()]
    assert len(rows) == EVENTS + 4
    for row, event in zip(rows, gate.events(), strict=True):
        assert (row["category_uid"], row["class_uid"]) == (6, 6003)
        assert row["activity_id"] in (0, 1, 2, 3, 4, 99)
        assert row["type_uid"] == 600300 + row["activity_id"]
        assert row["time"] == round(datetime.fromisoformat(event["at"]).timestamp() * 1000)
        assert row["severity_id"] in (0, 1, 2, 3, 4, 5, 6, 99)
        assert (row["metadata"]["version"], row["metadata"]["product"]["name"]) == ("1.8.0", "precedent")
        assert row["api"]["operation"] == event.get("action", event["kind"])
        assert (
            row["actor"]["app_name"]
            == row["src_endpoint"]["name"]
            == event.get("agent", event.get("actor", "precedent"))
        )
        assert row["unmapped"] == event
    decisions = [row for row in rows if row["activity_name"] == "action.decided"]
    assert Counter((row["action_id"], row["disposition_id"]) for row in decisions) == {
        (1, 1): 48,
        (2, 2): 6,
        (2, 14): 7,
    }


def test_csv_cells_are_never_formulas(embedded):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1+1", "\r=1+1", " =1+1", '=A1,"x"\n=A2']
    embedded.apply(POLICY)
    embedded.ingest(
        {"agent": "=agent", "action": "pay", "target": text, "model_output": text, "time": stamp(n)}
        for n, text in enumerate(formulas)
    )
    text = embedded.run("audit", "export", "--format", "csv", "--kind", "action.decided").stdout
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert [(row["agent"], row["target"], row["model_output"]) for row in rows] == [
        ("'=agent", f"'{text}", f"'{text}") for text in formulas
    ]


BUDGET = """
version: 1
default: allow
rules:
  - {id: budget, match: {action: pay}, limit: {sum: args.amount, max: %d, window: 24h}, outcome: block}
"""


def test_a_bundle_verifies_and_replays_with_nothing_else(gate, tmp_path):
    gate.apply(BUDGET % 100)
    # The range starts at hour 120. The 60 from hour 110 still counts there; the 90 from hour 0 does not.
    payments = [(0, 90), (110, 60), (121, 30), (122, 30), (123, 10), (140, 50)]
    gate.ingest(
        {"agent": "billing", "action": "pay", "args": {"amount": amount}, "time": stamp(hour)}
        for hour, amount in payments
    )
    bundle = tmp_path / "range.bundle"
    gate.run("audit", "bundle", "--since", stamp(120), "--out", bundle)
    key = gate.json("audit", "key")["public_key"]

    auditor = Gate(tmp_path / "auditor")
    chains = auditor.json("audit", "verify", bundle, "--key", key)["chains"]
    assert {chain["tenant"]: chain["proven"] for chain in chains}["default"] == 7
    same = auditor.json("replay", bundle)
    assert (same["total"], same["compared"], same["changed_count"]) == (4, 4, 0)
    assert (same["after"]["allow"], same["after"]["block"]) == (3, 1)
    tighter = auditor.json("replay", bundle, "--policy", auditor.write("tighter.yaml", BUDGET % 80))
    assert tighter["transitions"] == [{"from": "allow", "to": "block", "count": 1}]

    edited = Path(bundle).read_text(encoding="utf-8").replace('"amount":60', '"amount":6')
    assert breaks(auditor, auditor.write("edited.bundle", edited), "--key", key) == [("default", 3, "payload-mismatch")]
