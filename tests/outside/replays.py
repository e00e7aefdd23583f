"""Replays a trail in each way that there is."""

from gate import Gate


def changes_in_every_way(gate):
    """For each way, how many decisions were compared and how many changed."""
    gate.run("archive")
    plan, auditor = gate.folder / "shards", Gate(gate.folder / "auditor")
    for shard in range(gate.json("replay", "--shards", plan, "--plan", 3)["shards"]):
        gate.run("replay", "--shards", plan, "--run", shard)
    gate.run("audit", "bundle", "--out", auditor.folder / "all.bundle")
    gate.run("audit", "export", "--out", auditor.folder / "all.jsonl")
    reports = {
        "whole": gate.json("replay"),
        "shards": gate.json("replay", "--shards", plan, "--merge"),
        "bundle": auditor.json("replay", "all.bundle"),
        "export": auditor.json("replay", "all.jsonl"),
    }
    return {way: (report["compared"], report["changed_count"]) for way, report in reports.items()}


def assert_replays_unchanged(gate):
    """The whole trail does, and so does the rest of it from each decision on, also from a bundle of that range."""
    decisions = gate.events("--kind", "action.decided")
    results = changes_in_every_way(gate)
    assert results == dict.fromkeys(results, (len(decisions), 0))
    auditor = Gate(gate.folder / "auditor")
    for number, since in enumerate(sorted({event["at"] for event in decisions})):
        expected = (sum(event["at"] >= since for event in decisions), 0)
        report = gate.json("replay", "--since", since)
        assert (report["compared"], report["changed_count"]) == expected, since
        if number % 3 == 2:
            gate.run("audit", "bundle", "--since", since, "--out", auditor.folder / f"{number}.bundle")
            report = auditor.json("replay", f"{number}.bundle")
            assert (report["compared"], report["changed_count"]) == expected, since
    assert gate.json("audit", "verify")["intact"]
