"""The manifest and the index: look-ups cost the same on any day, and neither is believed against the events."""

import hashlib
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from buckets import Relay, behind
from gate import Gate, stack_settings
from served import Served
from trails import POLICY, breaks, clone, parquet_files, sql, stamp

DAYS = 40
A_DAY = 30
LIMIT = "version: 1\ndefault: allow\nrules: [{id: cap, limit: {max: 1000, window: 3650d}, outcome: block}]"


def history(days, first_day=0, a_day=A_DAY, tenant="acme"):
    """Sessions of seven calls, so that some cross midnight."""
    return [
        {
            "id": f"call-{n}",
            "tenant": tenant,
            "agent": "billing",
            "session": f"s{n // 7}",
            "action": "pay",
            "args": {"amount": n % 1000},
            "time": stamp(24 * (n // a_day) + 24 * (n % a_day) / a_day),
        }
        for n in range(first_day * a_day, (first_day + days) * a_day)
    ]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Loaded in parts, so that the index has several runs, some of them merged."""
    with Gate(tmp_path_factory.mktemp("indexed")) as gate:
        gate.apply(POLICY)
        gate.admin = gate.json("token", "create", "--scope", "admin")["token"]
        for first_day, days in [(0, 14), (14, 14), (28, 8), (36, 4)]:
            gate.ingest(history(days, first_day))
            gate.apply(f"{POLICY}description: after day {first_day}\n", "--tenant", "acme")
        gate.run("archive")
        assert len(manifest(gate)["runs"]) > 1
        yield gate


@pytest.fixture
def indexed(original, tmp_path):
    with clone(original, tmp_path) as gate:
        gate.admin = original.admin
        yield gate


def folder(gate):
    return Path(gate.archive) / "manifests/chain=acme"


def manifest(gate):
    return json.loads((folder(gate) / "head.json").read_text())["manifest"]


def forge(gate, change):
    """Edits the manifest, and gives it the checksum that it then needs."""
    edited = manifest(gate)
    change(edited)
    text = json.dumps(edited)
    checksum = hashlib.sha256(f"1\n{text}".encode()).hexdigest()
    (folder(gate) / "head.json").write_text(f'{{"format":1,"sha256":"{checksum}","manifest":{text}}}')


def pages(served, path, name):
    found, cursor = [], ""
    while cursor is not None:
        page = served.get(path + (f"&cursor={cursor}" if cursor else ""))
        found.append((page[name], page.get("remaining")))
        cursor = page["next_cursor"]
    return found


def answers(gate):
    """What each kind of reader says."""
    event = gate.json("explain", "call-400")["event"]
    with Served(gate, admin=gate.admin) as served:
        return {
            "names": [served.get(f"/v1/events/{name}") for name in (event["id"], event["hash"], "call-1", "call-1199")],
            "events": pages(served, "/v1/events?limit=333", "events"),
            "range": pages(served, f"/v1/events?limit=40&since={stamp(100)}&until={stamp(200)}", "events"),
            "sessions": pages(served, "/v1/sessions?limit=37", "sessions"),
            "sessions in range": pages(
                served, f"/v1/sessions?limit=4&since={stamp(90)}&until={stamp(150)}", "sessions"
            ),
            "session": served.get("/v1/sessions/s4"),
            "policies": served.get("/v1/policies"),
            "tenants": served.get("/v1/tenants"),
            "replay": gate.json("replay", "--since", stamp(500), "--until", stamp(530)),
            "proof": gate.run("audit", "prove", "call-300").stdout,
        }


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def first(gate, pattern):
    return min(folder(gate).glob(pattern))


HARMS = {
    "no manifest": lambda gate: shutil.rmtree(folder(gate)),
    "head": lambda gate: flip(folder(gate) / "head.json", 120),
    "format": lambda gate: flip(folder(gate) / "head.json", len('{"format":')),
    "lost run": lambda gate: shutil.rmtree(first(gate, "0*")),
    "segments": lambda gate: flip(first(gate, "*/segments.json"), 30),
    "directory": lambda gate: flip(first(gate, "*/*.keys"), 9),
    "page": lambda gate: flip(first(gate, "*/*.keys"), -1),
}


@pytest.fixture(scope="module")
def expected(original):
    return answers(original)


def test_pages_hold_each_item_once_and_in_order(original, expected):
    events = sorted(original.events(), key=lambda event: (event["at"], event["tenant"], event["seq"]), reverse=True)
    assert [event for page, _ in expected["events"] for event in page] == events
    assert [remaining for _, remaining in expected["events"]] == [len(events) - 333 * n for n in (1, 2, 3)] + [0]
    sessions = [session for page, _ in expected["sessions"] for session in page]
    assert sessions == original.json("audit", "sessions", "--limit", 1000)["sessions"]


@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_index_changes_no_answer_and_is_built_again(indexed, expected, harm):
    HARMS[harm](indexed)
    assert answers(indexed) == expected
    if harm != "no manifest":
        assert breaks(indexed) == [("acme", 1, "unreadable")]
    indexed.run("archive")
    assert manifest(indexed)["runs"]
    assert indexed.json("audit", "verify")["intact"]
    named = {f"{run['whole']['first']:020}" for run in manifest(indexed)["runs"]}
    assert named <= {path.name[:20] for path in folder(indexed).iterdir()}


@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_index_changes_no_decision(indexed, harm):
    HARMS[harm](indexed)
    indexed.apply(LIMIT, "--tenant", "acme")
    assert indexed.decide({"tenant": "acme", "agent": "billing", "action": "pay"})["rule"] == "cap"


def test_wrong_tiles_change_no_proof(indexed, expected):
    for tile in Path(indexed.archive).glob("trees/*/*"):
        flip(tile, 3)
    assert indexed.run("audit", "prove", "call-300").stdout == expected["proof"]


def test_a_lost_last_file_is_noticed_with_no_log_and_no_checkpoint(indexed):
    shutil.rmtree(Path(indexed.archive) / "checkpoints")
    last = max(parquet_files(indexed, "acme"), key=lambda path: path.name)
    last.unlink()
    assert breaks(indexed, indexed.archive) == [("acme", int(last.stem), "truncated")]
    reader = Gate(indexed.folder / "reader", {"PRECEDENT_ARCHIVE": indexed.archive})
    assert "missing" in reader.run("replay", status=1).stderr


def test_verify_finds_a_forged_tip(indexed):
    forge(indexed, lambda edited: edited["tip"].update(hash="0" * 64))
    assert breaks(indexed) == [("acme", manifest(indexed)["tip"]["seq"], "checkpoint-mismatch")]


def test_verify_finds_the_sound_index_of_another_history(indexed, tmp_path):
    """The times are the same, so every file of the other index passes its checksum here."""
    with Gate(tmp_path / "other") as other, Gate(tmp_path / "own") as own:
        for gate, prefix in [(other, "other-"), (own, "")]:
            gate.apply(POLICY)
            gate.ingest([proposal | {"id": prefix + proposal["id"]} for proposal in history(3)])
        shutil.copy(first(other, "*/*.keys"), first(own, "*/*.keys"))
        assert breaks(own) == [("acme", 1, "unreadable")]


def test_files_that_no_manifest_names_are_read_and_then_committed(indexed):
    """An older release leaves such files, and so does a crash before the commit."""
    before = indexed.folder / "before"
    shutil.copytree(folder(indexed), before)
    indexed.ingest(history(3, DAYS))
    shutil.rmtree(folder(indexed))
    shutil.copytree(before, folder(indexed))
    count = len(indexed.events("--tenant", "acme"))
    assert count > manifest(indexed)["tip"]["seq"]
    assert indexed.json("audit", "verify")["intact"]
    indexed.run("archive")
    assert manifest(indexed)["tip"]["seq"] == count


def test_other_tools_still_read_each_event_once(original):
    pattern = f"{original.archive}/events/*/*/*.parquet"
    assert sql(f"SELECT count(*) FROM '{pattern}'") == [(len(original.events()),)]


def test_an_incremental_check_reads_only_what_is_new_and_says_so(indexed):
    indexed.run("audit", "checkpoint", "--out", "kept")
    size = manifest(indexed)["tip"]["seq"]
    indexed.ingest(history(2, DAYS))
    incremental = ["--checkpoint", "kept", "--incremental"]
    report = indexed.json("audit", "verify", *incremental)
    assert (report["events"], report["not_read"]) == (2 * A_DAY, {"_default": 2, "acme": size})
    assert "Not read again" in indexed.run("audit", "verify", *incremental).stdout

    files = sorted(parquet_files(indexed, "acme"), key=lambda path: path.name)
    old_bytes = files[5].read_bytes()
    files[5].write_bytes(b"gone")
    assert indexed.json("audit", "verify", *incremental)["intact"]
    assert breaks(indexed, "--checkpoint", "kept") == [("acme", int(files[5].stem), "unreadable")]
    files[5].write_bytes(old_bytes)
    files[-1].write_bytes(b"gone")
    assert breaks(indexed, *incremental) == [("acme", int(files[-1].stem), "unreadable")]


def test_an_incremental_check_does_not_go_on_from_another_history(indexed, tmp_path):
    with Gate(tmp_path / "other") as other:
        other.apply(POLICY)
        other.ingest([proposal | {"agent": "other"} for proposal in history(DAYS - 1)])
        other.run("audit", "checkpoint", "--tenant", "acme", "--out", "kept")
        key = other.run("audit", "key").stdout.strip()
        given = ["--checkpoint", other.folder / "kept", "--key", key, "--tenant", "acme", "--incremental"]
        assert [cause for _, _, cause in breaks(indexed, *given)] == ["checkpoint-mismatch"]


@contextmanager
def counting(gate):
    requests = []

    class Counter(Relay):
        def relay(self):
            requests.append(self.requestline)
            super().relay()

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with behind(gate, Counter):
        yield requests


def requests_for_recent_work(gate):
    """For a receipt, a release and a retry, while their events are in the log and once they are archived."""
    counts = []
    for is_archived in (False, True):
        pay = {"id": f"recent-{is_archived}", "tenant": "acme", "agent": "billing", "action": "pay"}
        held = pay | {"id": f"held-{is_archived}", "args": {"amount": 5000}}
        allowed, hold = gate.decide(pay | {"args": {"amount": 1}}), gate.decide(held)
        gate.run("approvals", "grant", hold["id"], "--as", "finance-lead", "--group", "finance")
        if is_archived:
            gate.run("archive")
        for command, stdin in [
            (["receipt", allowed["id"]], ""),
            (["approvals", "release", hold["id"]], json.dumps(held)),
            (["decide"], json.dumps(pay | {"args": {"amount": 1}})),
        ]:
            with counting(gate) as requests:
                gate.run(*command, "--tenant", "acme", stdin=stdin)
            counts.append(len(requests))
    return counts


def test_requests_to_the_store_do_not_grow_with_the_history(tmp_path):
    counts = {}
    for days in (1, 365):
        settings = {name: value for name, value in stack_settings().items() if "KAFKA" not in name}
        with Gate(tmp_path / str(days), settings) as gate:
            gate.apply(POLICY)
            # Parts of halving length leave the index with as many runs as it can have.
            loaded = 0
            while loaded < days:
                part = max(1, (days - loaded) * 3 // 5)
                gate.ingest(history(part, loaded, a_day=3))
                loaded += part
            counts[days] = requests_for_recent_work(gate)
            for event in gate.events("--tenant", "acme")[1::271]:
                with counting(gate) as requests:
                    assert gate.json("explain", event["id"])["event"] == event
                assert 0 < len(requests) <= 60, requests
    assert counts[1] == counts[365]


def test_rest_checks_only_what_is_new(indexed):
    kept = indexed.run("audit", "checkpoint").stdout
    indexed.ingest(history(1, DAYS))
    with Served(indexed, admin=indexed.admin) as served:
        report = served.post("/v1/verify", {"checkpoints": kept, "incremental": True})
        assert (report["intact"], report["events"], sorted(report["not_read"])) == (True, A_DAY, ["_default", "acme"])
        assert served.post("/v1/verify", {"checkpoints": kept})["events"] == len(indexed.events())
        own = served.post(
            "/v1/verify", {"checkpoints": kept, "incremental": True}, token=served.token("read:sessions", tenant="acme")
        )
        assert list(own["not_read"]) == ["acme"]
        served.post("/v1/verify", {"incremental": True}, status=422)
        served.post("/v1/verify", {"checkpoints": kept.replace("\n2\n", "\n3\n")}, status=422)


def test_approvals_come_in_pages(gate):
    gate.apply("version: 1\ndefault: require_approval\n")
    with Served(gate) as served:
        for n in range(7):
            served.post("/v1/decisions", {"tenant": f"team-{n % 2}", "agent": "billing", "action": f"pay-{n % 3}"})
        whole = served.get("/v1/approvals")["approvals"]
        paged = pages(served, "/v1/approvals?limit=3", "approvals")
        assert [page for page, _ in paged] == [whole[:3], whole[3:6], whole[6:]]
        filtered = pages(served, "/v1/approvals?limit=2&action=pay-0", "approvals")
        assert [page for page, _ in filtered] == [[whole[0], whole[3]], [whole[6]]]
    assert gate.json("approvals", "list", "-n", 2)["approvals"] == whole[:2]


def test_a_session_under_a_limit_replays_as_it_does_in_the_whole_history(embedded):
    """Calls are 48 minutes apart, so what the limit allows depends on every call before."""
    policy = "version: 1\ndefault: allow\nrules: [{id: cap, limit: {max: 1, window: 1h}, outcome: block}]"
    embedded.apply(policy)
    embedded.ingest(history(8))
    recorded = {event.get("request_id"): event.get("outcome") for event in embedded.events()}

    def outcomes(session, *args):
        lines = embedded.json("replay", session, *args)["decisions"]
        return [(line["replayed"], recorded[line["request_id"]]) for line in lines]

    for session in ("s26", "s29", "s30"):
        for args in ([], ["--policy", embedded.write("same.yaml", policy)]):
            assert set(outcomes(session, *args)) == {("allow", "allow"), ("block", "block")}

    # Under the recorded versions, the days before the session's window are not read.
    before = outcomes("s30")
    for path in parquet_files(embedded, "acme")[1:5]:
        path.write_bytes(b"gone")
    assert outcomes("s30") == before


def test_a_log_from_a_backup_shows_no_input_that_was_erased_since(embedded):
    embedded.apply(POLICY)
    for note in ("first", "secret"):
        event = embedded.decide({"agent": "billing", "action": "pay", "args": {"amount": 1, "note": note}})
    backup = {path: path.read_bytes() for path in embedded.data.glob("log.db*")}
    embedded.run("audit", "erase", "--event", event["id"], "--reason", "ticket 7", "--yes")
    for path in embedded.data.glob("log.db*"):
        path.unlink()
    for path, data in backup.items():
        path.write_bytes(data)
    assert "secret" not in embedded.run("--json", "explain", event["id"]).stdout
    assert "payload.erased" in embedded.run("--json", "audit", "-n", 2).stdout


def test_a_chain_that_is_lost_whole_is_not_passed_over(indexed):
    shutil.rmtree(Path(indexed.archive) / "events/chain=acme")
    reader = Gate(indexed.folder / "reader", {"PRECEDENT_ARCHIVE": indexed.archive})
    for args in ([], ["--tenant", "acme"]):
        assert "missing" in reader.run("replay", *args, status=1).stderr


def test_archive_finds_files_that_are_dated_before_the_open_day(indexed):
    forge(indexed, lambda edited: edited.update(open_day=40_000))
    indexed.run("archive", status=None)
    indexed.run("archive")
    assert manifest(indexed)["open_day"] < 40_000
    assert indexed.json("audit", "verify")["intact"]
