"""What every section shares: the settings, the stores, and the printed report."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import traffic
from measure import Command, Usage, agree, median, once

HERE = Path(__file__).resolve().parent
CURRENT, CANDIDATE, STATEFUL = (HERE / f"{name}.yaml" for name in ("current", "candidate", "stateful"))
MEMORY_MIB = 512


def counts(outcomes: Mapping[str, int]) -> dict[str, int]:
    """Without zeros, which some parties leave out."""
    return {name: count for name, count in outcomes.items() if count}


@dataclass(frozen=True)
class Store:
    """An embedded trail, and how loading it went."""

    folder: Path
    count: int
    ingest: Usage
    reused: bool

    @property
    def data(self) -> Path:
        return self.folder / "store"

    @property
    def events(self) -> str:
        return str(self.data / "archive/events/*/*/*.parquet")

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
    repeat: int
    fresh: bool
    opa: str | None
    figures: list[dict[str, Any]] = field(default_factory=list)
    stores: dict[int, Store] = field(default_factory=dict)
    replays: dict[tuple[str | Path, ...], Usage] = field(default_factory=dict)

    def command(self, data: Path, *arguments: str | Path) -> Command:
        return [self.binary, "--json", "--data", data, *arguments]

    def timed(self, command: Command, cores: int | None = None) -> Usage:
        return median([once(command, cores=cores) for _ in range(self.repeat)])

    def proposals(self, count: int) -> Path:
        folder = self.work / str(count)
        folder.mkdir(parents=True, exist_ok=True)
        return traffic.generate(self.source, folder / "proposals.jsonl", count)

    def store(self, count: int | None = None) -> Store:
        count = count or self.count
        if count not in self.stores:
            self.stores[count] = self.load(count)
        return self.stores[count]

    def load(self, count: int) -> Store:
        proposals = self.proposals(count)
        folder = proposals.parent
        saved, data = folder / "ingest.json", folder / "store"
        reused = saved.exists() and not self.fresh
        if not reused:
            saved.unlink(missing_ok=True)
            (folder / "export.jsonl").unlink(missing_ok=True)
            shutil.rmtree(data, ignore_errors=True)
            once(self.command(data, "policy", "apply", CURRENT))
            saved.write_text(json.dumps(asdict(once(self.command(data, "ingest", proposals)))))
        usage = Usage(**json.loads(saved.read_text()))
        agree("proposals and ingested decisions", count, json.loads(usage.output)["ingested"])
        return Store(folder, count, usage, reused)

    def replay(self, policy: Path, *filters: str) -> Usage:
        """A replay of the full store, measured once however many sections compare themselves with it."""
        key: tuple[str | Path, ...] = (policy, *filters)
        if key not in self.replays:
            self.replays[key] = self.timed(self.command(self.store().data, "replay", "--policy", *key))
        return self.replays[key]

    def show(self, name: str, usage: Usage, decisions: int | None = None) -> None:
        rate = f"{decisions / usage.wall:>12,.0f} /s" if decisions else ""
        print(f"  {name:<44}{usage.wall:>9.3f} s{usage.cpu:>9.2f} s CPU{usage.peak_mib:>7.0f} MiB{rate}", flush=True)
        self.figures.append(
            {"name": name, "wall": usage.wall, "cpu": usage.cpu, "peak_mib": usage.peak_mib, "decisions": decisions}
        )

    def figure(self, name: str, value: float, least: float | None = None, most: float | None = None) -> None:
        met = (least is None or value >= least) and (most is None or value <= most)
        target = f"at least {least:.3g}" if least else f"at most {most:.3g}" if most else None
        verdict = f"   {target}: {'met' if met else 'MISSED'}" if target else ""
        print(f"    {name:<58}{value:>12,.3f}{verdict}", flush=True)
        self.figures.append({"name": name, "value": value, "target": target, "met": met if target else None})

    def memory(self, name: str, usage: Usage) -> None:
        self.figure(f"{name}: peak MiB", usage.peak_mib, most=MEMORY_MIB)
