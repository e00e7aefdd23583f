"""Runs whole processes, and reports what they used."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


class BenchError(Exception):
    """A process failed, or two parties disagree."""


@dataclass(frozen=True)
class Usage:
    wall: float
    cpu: float
    peak_mib: float
    output: str


def clean_environment() -> dict[str, str]:
    """Without the caller's settings, which could point a command at a real trail."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("PRECEDENT_", "AWS_"))}


def once(command: Command, env: Mapping[str, str] | None = None, cores: int | None = None) -> Usage:
    """GNU time starts the command, because a direct child would inherit this process's peak memory."""
    pin = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
    with tempfile.NamedTemporaryFile("r") as usage:
        timed: Command = [*pin, "time", "-f", "%U %S %M", "-o", usage.name, *command]
        started = time.perf_counter()
        done = subprocess.run(timed, env=env or clean_environment(), capture_output=True, text=True, check=False)
        wall = time.perf_counter() - started
        if done.returncode:
            words = " ".join(map(str, command))
            raise BenchError(f"`{words}` exited with {done.returncode}: {(done.stderr or done.stdout)[-2000:]}")
        user, system, peak_kib = map(float, usage.read().split())
    return Usage(wall, user + system, peak_kib / 1024, done.stdout)


def median(runs: Sequence[Usage]) -> Usage:
    """The run with the middle wall time, and the highest peak of them all."""
    middle = sorted(runs, key=lambda run: run.wall)[(len(runs) - 1) // 2]
    return Usage(middle.wall, middle.cpu, max(run.peak_mib for run in runs), middle.output)


def agree(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        raise BenchError(f"{what} differ: {ours} against {theirs}")
