"""What every section shares: the settings, the scaled traffic and the stores."""

import functools
import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import traffic
from measure import Command, Usage, agree, median, once

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "target"
CURRENT, CANDIDATE, STATEFUL = (HERE / f"{name}.yaml" for name in ("current", "candidate", "stateful"))
MEMORY_MIB = 512


def counts(outcomes: Mapping[str, int]) -> dict[str, int]:
    """Without zeros, which some parties leave out."""
    return {name: count for name, count in outcomes.items() if count}


def size_of(folder: Path, pattern: str = "*") -> int:
    return sum(path.stat().st_size for path in folder.rglob(pattern) if path.is_file())


def events_in(data: Path) -> str:
    return str(data / "archive/events/*/*/*.parquet")


def query(data: Path, sql: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
    """Asks DuckDB about a data folder's archive, which the query sees as `events` and `decisions`."""
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        events = database.read_parquet(events_in(data), hive_partitioning=False)
        events.create_view("events")
        events.filter("kind = 'action.decided'").create_view("decisions")
        return database.execute(sql, values).fetchall()


@dataclass(frozen=True)
class Store:
    """An embedded trail, and how loading it went."""

    data: Path
    count: int
    ingest: Usage
    build: str

    @property
    def outcomes(self) -> dict[str, int]:
        return counts(json.loads(self.ingest.output)["outcomes"])


@dataclass
class Bench:
    binary: Path
    source: Path
    work: Path
    count: int
    kafka_count: int
    day_count: int
    load_seconds: int
    soak_seconds: int
    repeat: int
    fresh: bool
    also: Path | None
    stores: dict[tuple[int, Path], Store] = field(default_factory=dict)
    replays: dict[tuple[object, ...], Usage] = field(default_factory=dict)

    @functools.cached_property
    def build(self) -> str:
        """Tells one binary from another."""
        return hashlib.sha256(self.binary.read_bytes()).hexdigest()

    def command(self, data: Path, *arguments: str | Path) -> Command:
        return [self.binary, "--json", "--data", data, *arguments]

    def timed(self, command: Command, cores: int | None = None) -> Usage:
        return median([once(command, cores=cores) for _ in range(self.repeat)])

    def folder(self, name: str | int) -> Path:
        folder = self.work / str(name)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def proposals(self, count: int) -> Path:
        return traffic.generate(self.source, self.folder(count) / "proposals.jsonl", count)

    def store(self, count: int | None = None, policy: Path = CURRENT) -> Store:
        key = (count or self.count, policy)
        if key not in self.stores:
            self.stores[key] = self.load(*key)
        return self.stores[key]

    def load(self, count: int, policy: Path) -> Store:
        suffix = "" if policy == CURRENT else f"-{policy.stem}"
        saved, data = self.folder(count) / f"ingest{suffix}.json", self.folder(count) / f"store{suffix}"
        if self.fresh or not saved.exists():
            saved.unlink(missing_ok=True)
            shutil.rmtree(data, ignore_errors=True)
            once(self.command(data, "policy", "apply", policy))
            ingest = once(self.command(data, "ingest", self.proposals(count)))
            once(self.command(data, "archive"))
            saved.write_text(json.dumps([asdict(ingest), self.build]))
        used, build = json.loads(saved.read_text())
        usage = Usage(**used)
        agree("proposals and ingested decisions", count, json.loads(usage.output)["ingested"])
        return Store(data, count, usage, build)

    def replay(self, policy: Path, *filters: str, cores: int | None = None) -> Usage:
        """A full replay of the store, measured once a run however many sections compare themselves with it."""
        key = (policy, filters, cores)
        if key not in self.replays:
            command = self.command(self.store().data, "replay", "--full", "--policy", policy, *filters)
            self.replays[key] = self.timed(command, cores)
        return self.replays[key]

    def outcomes(self, proposals: Path, policy: Path) -> dict[str, int]:
        """What a policy makes of a file of proposals."""
        replay = once(self.command(self.work / "none", "replay", proposals, "--policy", policy))
        return counts(json.loads(replay.output)["after"])
