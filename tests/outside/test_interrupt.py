"""An interrupted command leaves no inputs behind, and no other user can read them while it runs."""

import os
import signal
import stat
import subprocess
from contextlib import contextmanager, suppress

import pytest
from buckets import stalled
from gate import BINARY, PATIENCE, Gate, as_line, until
from trails import fill, history

either_signal = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
each_file = pytest.mark.parametrize("name", ["proposals.jsonl", "export.jsonl", "all.bundle"])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    gate = fill(Gate(tmp_path_factory.mktemp("original")))
    gate.write("proposals.jsonl", "\n".join(map(as_line, history())))
    gate.run("audit", "export", "--out", "export.jsonl")
    gate.run("audit", "bundle", "--out", "all.bundle")
    return gate


@contextmanager
def full_pipe():
    """The writing end of a pipe that has no room left."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writing, bytes(4096))
    os.set_blocking(writing, True)
    try:
        yield writing
    finally:
        os.close(reading)
        os.close(writing)


@contextmanager
def replaying(gate, name, temporary):
    """A replay that has put the file's inputs under `temporary`. It cannot end, since it cannot print its report."""
    command = [BINARY, "replay", name, "--policy", "policy.yaml"]
    env = gate.env | {"TMPDIR": str(temporary)}
    with full_pipe() as output:
        process = subprocess.Popen(command, stdout=output, cwd=gate.folder, env=env, umask=0o022)
        try:
            until(lambda: any(files for _, _, files in os.walk(temporary)), "the temporary files")
            yield process
        finally:
            gate.kill(process)


@each_file
def test_only_its_owner_can_enter_the_temporary_folder(original, tmp_path, name):
    with replaying(original, name, tmp_path):
        assert {stat.filemode(path.stat().st_mode) for path in tmp_path.iterdir()} == {"drwx------"}


@each_file
@either_signal
def test_a_signal_removes_the_temporary_folder(original, tmp_path, name, number):
    with replaying(original, name, tmp_path) as process:
        process.send_signal(number)
        assert process.wait(PATIENCE) in (-number, 128 + number)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", [["replay"], ["audit", "export"]], ids=["replay", "export"])
@either_signal
def test_a_signal_removes_a_half_written_output(embedded_on_s3, tmp_path, command, number):
    gate = fill(embedded_on_s3)
    folder = tmp_path / "out"
    folder.mkdir()
    # The command gets no further than the middle of the last tenant's chain.
    with stalled(gate, r"chain=acme/.*0012\.parquet") as stall:
        process = gate.start(*command, "--out", folder / "rows.jsonl")
        assert stall.reached.wait(PATIENCE)
        assert list(folder.iterdir())
        process.send_signal(number)
        assert process.wait(PATIENCE) in (-number, 128 + number)
    assert list(folder.iterdir()) == []
