"""Drives the binary as a user would: a folder of its own, a clean environment, commands and services."""

import json
import os
import signal
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("PRECEDENT_BIN", ROOT / "target/debug/precedent")).resolve()
PATIENCE = 120


def until(probe, what):
    """The first true value of `probe`. The deadline only keeps a broken run from hanging."""
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def stack_settings():
    """Settings for fresh topics and a fresh archive prefix on the stack that the environment names."""
    names = ["PRECEDENT_KAFKA", "PRECEDENT_ARCHIVE", "AWS_ENDPOINT", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    missing = [name for name in names if not os.environ.get(name)]
    assert not missing, f"{', '.join(missing)} not set; export what `deploy/local-stack up` prints"
    host = urlsplit(os.environ["AWS_ENDPOINT"]).hostname
    assert host in ("127.0.0.1", "localhost", "::1"), "the tests write only to an S3 server on loopback"
    fresh = f"t{uuid.uuid4().hex[:12]}"
    return {name: os.environ[name] for name in names} | {
        "AWS_REGION": os.environ.get("AWS_REGION", "us-east-1"),
        "PRECEDENT_ARCHIVE": f"{os.environ['PRECEDENT_ARCHIVE'].rstrip('/')}/{fresh}",
        "PRECEDENT_TOPIC_PREFIX": fresh,
    }


class Gate:
    """One installation. As a context manager, it ends every process that it started."""

    def __init__(self, folder, settings=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(("PRECEDENT_", "AWS_", "CLAUDE_"))
        }
        self.env |= {"PRECEDENT_DATA": str(self.data), "PRECEDENT_USER": "operator"}
        self.env |= {"XDG_CACHE_HOME": str(self.folder / "cache")} | (settings or {})
        self.processes = []

    @classmethod
    def on_kafka(cls, folder):
        """With its topics made, and no service running yet."""
        gate = cls(folder, stack_settings())
        gate.run("topics", "create", "--partitions", 2)
        return gate

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            self.kill(process)

    @property
    def archive(self):
        """The archive's folder or URL."""
        return self.env.get("PRECEDENT_ARCHIVE", str(self.data / "archive"))

    @property
    def is_on_kafka(self):
        return "PRECEDENT_KAFKA" in self.env

    @contextmanager
    def setting(self, variables):
        """Gives these variables to the commands and services that start within the block."""
        usual = self.env
        self.env = usual | variables
        try:
            yield
        finally:
            self.env = usual

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text, encoding="utf-8")
        return path

    def run(self, *args, stdin="", status=0):
        """Runs a command to its end. `status` is the exit status it must have, or None for any."""
        command = [str(BINARY), *map(str, args)]
        done = subprocess.run(
            command,
            check=False,
            input=stdin.encode(),
            capture_output=True,
            cwd=self.folder,
            env=self.env,
            timeout=PATIENCE,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert status in (None, done.returncode), f"{args} gave {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def json(self, *args, **options):
        return json.loads(self.run("--json", *args, **options).stdout)

    def apply(self, policy, *args):
        return self.run("policy", "apply", self.write("policy.yaml", policy), "--yes", "--no-replay", *args)

    def decide(self, proposal):
        """The event for a proposal, which is a dict or JSON text."""
        done = self.run("--json", "decide", stdin=as_line(proposal), status=None)
        assert done.returncode in (0, 3, 4), done.stderr
        return json.loads(done.stdout)

    def ingest(self, proposals):
        return self.run("ingest", "-", stdin="\n".join(map(as_line, proposals)))

    def events(self, *filters):
        return [json.loads(line) for line in self.run("audit", "export", *filters).stdout.split("\n") if line]

    def start(self, *args):
        """Starts a service or a long command; what it prints goes to the file `process.log`."""
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("wb") as out:
            command = [str(BINARY), *map(str, args)]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, cwd=self.folder, env=self.env
            )
        process.log = log
        self.processes.append(process)
        return process

    def stop(self, process):
        """Asks a service to end, and gives its exit status."""
        process.send_signal(signal.SIGTERM)
        return process.wait(PATIENCE)

    def kill(self, process):
        process.kill()
        return process.wait(PATIENCE)


def as_line(proposal):
    return proposal if isinstance(proposal, str) else json.dumps(proposal)
