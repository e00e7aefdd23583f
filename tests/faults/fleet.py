"""The processes of one installation on Kafka: a worker for each stage, and two servers."""

import glob
import itertools
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

from cluster import PARTITIONS
from gate import Gate, until
from served import Served

STAGES = ["chainer", "evaluator", "archiver"]


def says(process: Any, text: str) -> int:
    """How often the process has logged this. It must still be running."""
    log: str = process.log.read_text()
    assert process.poll() is None, f"a process ended by itself, with status {process.returncode}:\n{log}"
    return log.count(text)


def mebibytes(process: Any) -> float:
    """Its resident memory."""
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def library(name: str, folder: Path) -> Path:
    """Compiles one of the C files here, to be preloaded."""
    built = folder / f"{name}.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", built, Path(__file__).with_name(f"{name}.c")], check=True)
    return built


def thread_names(process: Any) -> dict[int, str]:
    """By thread id, from the oldest to the newest. The main thread is left out."""
    names = {}
    for task in Path(f"/proc/{process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            names[int(task.name)] = (task / "comm").read_text().strip()
    del names[process.pid]
    return names


class Trap:
    """Makes one thread of a process panic, through trap.c."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = {"LD_PRELOAD": str(library("trap", folder)), "TRAP_FOLDER": str(folder)}

    def spring(self, process: Any, pattern: str, rng: Random) -> None:
        """Returns once a thread whose name matches `pattern` has panicked."""
        threads: dict[str, int] = {}
        for thread, name in thread_names(process).items():
            # A thread with no name of its own bears its parent's, so the oldest with a name is the one that is meant.
            if re.fullmatch(pattern, name):
                threads.setdefault(name, thread)
        assert threads, f"no thread is named {pattern}"
        trigger = self.folder / str(threads[rng.choice(sorted(threads))])
        trigger.touch()
        until(lambda: not trigger.exists(), f"a thread named {pattern} to panic")
        assert "panicked" in process.log.read_text()


class Clock:
    """The time of day that one process sees, through libfaketime. Its monotonic clock is left alone."""

    def __init__(self, folder: Path) -> None:
        found = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        assert found, "libfaketime is missing; install it with: sudo apt-get install faketime"
        self.file = folder / "offset"
        waits = library("timed_wait", folder)
        self.settings = {
            "LD_PRELOAD": f"{waits} {found[0]}",
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self.shift(0)

    def shift(self, seconds: int) -> None:
        draft = self.file.with_suffix(".new")
        draft.write_text(f"{seconds:+}\n")
        draft.replace(self.file)


class Fleet:
    def __init__(self, folder: Path, settings: dict[str, str], rate: int) -> None:
        self.folder, self.settings = folder, settings
        self.batches, self.batch = [rate + 37, rate * 2, rate * 5, 65536], 0
        self.gates: list[Any] = []
        self.numbers = itertools.count()
        self.workers: dict[str, Any] = {}
        self.servers: list[Any] = []
        self.is_closed = False

    def gate(self, role: str, preload: Clock | Trap | None = None) -> Any:
        """A folder for one process and its log. All share the data folder, and so the keys and tokens."""
        assert not self.is_closed, "the trial is over"
        settings = self.settings | (preload.settings if preload else {})
        gate = Gate(self.folder / f"{role}-{next(self.numbers)}", settings)
        self.gates.append(gate)
        return gate

    def start(self, stage: str, rng: Random, preload: Clock | Trap | None = None) -> Any:
        options: list[object] = []
        if stage == "archiver":
            self.batch = rng.choice([size for size in self.batches if size != self.batch])
            options = ["--archive-interval", "3s", "--archive-batch", self.batch]
        worker = self.gate(stage, preload).start("run", stage, *options)
        until(lambda: says(worker, "started"), f"a new {stage} to start")
        return worker

    def serve(self, clock: Clock | None = None) -> Any:
        gate = self.gate("server", clock)
        # As a stand-in, it would keep partitions out of reach of the chainer's faults.
        gate.env["PRECEDENT_NO_STAND_IN"] = "true"
        # Making a token needs a chainer, which another fault may just have killed.
        admin = self.servers[0].admin if self.servers else None
        return Served(gate, admin=admin).__enter__()

    def await_takeover(self, stage: str, partitions: int = PARTITIONS) -> None:
        """An evaluator does not say when it takes over; its answers show it."""
        if stage != "evaluator":
            until(lambda: says(self.workers[stage], "taking over") >= partitions, f"a new {stage} to take over")

    def end(self, process: Any, how: signal.Signals, expected: int) -> None:
        process.send_signal(how)
        self.await_end(process, expected)

    def await_end(self, process: Any, expected: int) -> None:
        until(lambda: process.poll() is not None, f"the end of the process that writes {process.log}")
        assert process.returncode == expected, f"status {process.returncode}:\n{process.log.read_text()}"

    def kill(self, process: Any) -> None:
        self.end(process, signal.SIGKILL, -signal.SIGKILL)

    def stop(self, process: Any) -> None:
        self.end(process, signal.SIGTERM, 0)

    def running(self) -> dict[str, Any]:
        return self.workers | {f"server {number}": server.process for number, server in enumerate(self.servers, 1)}

    def close(self) -> None:
        self.is_closed = True
        self.servers.clear()
        for gate in self.gates:
            gate.__exit__()
