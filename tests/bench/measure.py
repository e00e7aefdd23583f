"""Runs whole processes, and reports what they used."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]
Environment = Mapping[str, str]


class BenchError(Exception):
    """A process failed, or two parties disagree."""


@dataclass(frozen=True)
class Usage:
    wall: float
    cpu: float
    peak_mib: float
    output: str = ""


def clean_environment() -> dict[str, str]:
    """Without the caller's settings, which could point a command at a real trail."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("PRECEDENT_", "AWS_"))}


def program(variable: str, default: str | Path, advice: str) -> Path:
    """The program that the variable names, or else the default, which may be on the PATH."""
    wanted = os.environ.get(variable) or default
    if not (found := shutil.which(wanted)):
        raise BenchError(f"{wanted} is missing: {advice}, or set {variable}")
    return Path(found).resolve()


def once(command: Command, env: Environment | None = None, cores: int | None = None, stdin: str = "") -> Usage:
    """GNU time starts the command, because a direct child would inherit this process's peak memory."""
    pin = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
    with tempfile.NamedTemporaryFile("r") as usage:
        timed: Command = [*pin, "time", "-f", "%U %S %M", "-o", usage.name, *command]
        started = time.perf_counter()
        done = subprocess.run(
            timed, env=env or clean_environment(), input=stdin, capture_output=True, text=True, check=False
        )
        wall = time.perf_counter() - started
        if done.returncode:
            words = " ".join(map(str, command))
            raise BenchError(f"`{words}` exited with {done.returncode}: {(done.stderr or done.stdout)[-2000:]}")
        user, system, peak_kib = map(float, usage.read().split())
    return Usage(wall, user + system, peak_kib / 1024, done.stdout)


@dataclass(frozen=True)
class Service:
    """A process that runs beside the benchmark, and the file that takes all it prints."""

    process: subprocess.Popen[bytes]
    log: Path

    def check(self) -> None:
        if (status := self.process.poll()) is not None:
            raise BenchError(f"{self.process.args!r} ended with {status}: {self.log.read_text()[-2000:]}")

    def cpu(self) -> float:
        self.check()
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def exact_cpu(self) -> float:
        """`cpu` to the nanosecond, by the process's own clock. Linux derives that clock's id from the process id."""
        self.check()
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def mib(self, field: str) -> float:
        """VmRSS is the resident memory now, and VmHWM its peak."""
        self.check()
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


@contextlib.contextmanager
def running(command: Command, log: Path, env: Environment | None = None) -> Iterator[Service]:
    """Ends the process with SIGKILL, so that it gets no chance to save anything."""
    with (
        log.open("wb") as out,
        subprocess.Popen(
            command, env=env or clean_environment(), stdin=subprocess.DEVNULL, stdout=out, stderr=out
        ) as process,
    ):
        try:
            yield Service(process, log)
        finally:
            process.kill()


def median(runs: Sequence[Usage]) -> Usage:
    """The run with the middle wall time, and the highest peak of them all."""
    middle = sorted(runs, key=lambda run: run.wall)[(len(runs) - 1) // 2]
    return Usage(middle.wall, middle.cpu, max(run.peak_mib for run in runs), middle.output)


def agree(what: str, ours: object, theirs: object) -> None:
    if ours != theirs:
        raise BenchError(f"{what} differ: {ours} against {theirs}")


def expect_none(what: str, count: int) -> None:
    if count:
        raise BenchError(f"there are {count:,} {what}")
