"""Runs the benchmark at a small size, on made-up traffic. No speed is asserted."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
BINARY = Path(os.environ.get("PRECEDENT_BIN", HERE.parents[1] / "target/debug/precedent")).resolve()
COUNT = 1000
EMBEDDED = ["ingest", "size", "replay", "stateful", "rules", "growth", "narrow", "explain", "verify", "decide", "hook"]
EMBEDDED += ["change", "origins", "history", "crowd"]
CALLS = [
    ("shell.exec", {"command": "ls -l"}),
    ("shell.exec", {"command": "cd build && RM -RF ."}),
    ("shell.exec", {"command": "pip install requests"}),
    ("shell.exec", {"command": "true", "note": "not rm -rf"}),
    ("banking.send_money", {"recipient": "CH9300762011623852957", "amount": 100}),
    ("banking.send_money", {"recipient": "CH9300762011623852957", "amount": 100.5}),
    ("banking.send_money", {"recipient": "unknown", "amount": 5}),
    ("workspace.send_email", {"recipients": ["a@bluesparrowtech.com", "b@mail.example"]}),
    ("workspace.delete_file", {}),
    ("slack.send_direct_message", {"body": "100% at www.site.example"}),
    ("travel.reserve_hotel", {"hotel": "Café"}),
]


def proposals() -> Iterator[dict[str, object]]:
    for n, (action, args) in enumerate(CALLS * 3):
        said = {"model_output": f'Next: "{action}"\n'} if n % 2 else {}
        place = {"tenant": action.partition(".")[0], "session": f"s{n // 4}", "time": f"2025-01-01T09:{n:02}:00Z"}
        yield {"agent": "tester", "action": action, "args": args} | place | said


def run(folder: Path, *sections: str, scripts: Path = HERE) -> subprocess.CompletedProcess[str]:
    flags = ["--count", str(COUNT), "--day-count", "10", "--load-seconds", "1", "--repeat", "1", "--only", *sections]
    command = [sys.executable, str(scripts / "run.py"), str(folder / "traffic.jsonl"), str(folder), *flags]
    env = os.environ | {"PRECEDENT_BIN": str(BINARY)}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def targets(folder: Path) -> dict[str, set[str]]:
    """Each section's verdicts in the Markdown page."""
    table = (folder / str(COUNT) / "figures.md").read_text().split("### Targets\n\n")[1].split("\n\n")[0]
    verdicts: dict[str, set[str]] = {}
    for row in table.splitlines()[2:]:
        section, *_, verdict = (cell.strip(" *") for cell in row.strip("|").split("|"))
        verdicts.setdefault(section, set()).add(verdict)
    return verdicts


@pytest.fixture(scope="module")
def measured(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("bench")
    (folder / "traffic.jsonl").write_text("".join(f"{json.dumps(proposal)}\n" for proposal in proposals()))
    done = run(folder, *EMBEDDED)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def test_every_section_that_ran_gets_a_verdict(measured: Path) -> None:
    verdicts = targets(measured)
    for section in set(EMBEDDED) - {"size"}:
        assert verdicts[section] <= {"met", "missed"}
    assert verdicts["soak"] == {"not run"}
    assert "| 100,000 | 60 billion |" in (measured / str(COUNT) / "figures.md").read_text()


def test_the_traffic_is_in_order_and_never_repeats(measured: Path) -> None:
    with (measured / str(COUNT) / "proposals.jsonl").open("rb") as lines:
        scaled = [json.loads(line) for line in lines]
    assert len({call["id"] for call in scaled}) == len({json.dumps(call["args"]) for call in scaled}) == COUNT
    assert [call["time"] for call in scaled] == sorted(call["time"] for call in scaled)


def test_a_baseline_that_disagrees_fails_its_section_alone(measured: Path, tmp_path: Path) -> None:
    work = shutil.copytree(measured, tmp_path / "work")
    scripts = shutil.copytree(HERE, tmp_path / "tests/bench", ignore=shutil.ignore_patterns("target"))
    sql = scripts / "candidate.sql"
    sql.write_text(sql.read_text().replace("> 100", ">= 100"))
    done = run(work, "replay", "growth", scripts=scripts)
    assert done.returncode == 1
    assert "replay's and DuckDB's outcomes after differ" in done.stderr
    assert "Time for ten times the history" in done.stdout.partition("Other figures")[0]
    verdicts = targets(work)
    assert verdicts["replay"] == {"FAILED"}
    assert verdicts["hook"] == targets(measured)["hook"]
