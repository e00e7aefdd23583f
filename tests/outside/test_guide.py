"""Runs the commands of docs/guide.md in order, and checks the output that it shows."""

import os
import re
import subprocess

from gate import BINARY, PATIENCE, ROOT

# An `sh` block, and the `text` block right under it if there is one.
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


def assert_shows(output, shown):
    """Each line shown is a line of the output, in order. Spacing is free, and `…` stands for any text."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    for wanted in filter(str.strip, shown.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(wanted.split()).split("…")))
        assert any(re.fullmatch(pattern, line) for line in lines), f"no line {wanted!r} in its place in:\n{output}"


def test_the_guide_runs_as_written(embedded, tmp_path):
    guide = (ROOT / "docs/guide.md").read_text(encoding="utf-8")
    steps = STEP.findall(guide)
    assert len(steps) == guide.count("```sh") > 0
    assert sum(bool(shown) for _, shown in steps) == guide.count("```text")

    (tmp_path / "precedent").symlink_to(BINARY)
    env = embedded.env | {"PATH": f"{tmp_path}{os.pathsep}{embedded.env['PATH']}"}
    for commands, shown in steps:
        done = subprocess.run(
            ["sh", "-ec", commands],
            cwd=embedded.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0, f"{commands}\n{done.stdout}{done.stderr}"
        assert_shows(done.stdout, shown)

    assert "unknown-payee" in (embedded.folder / "report.html").read_text(encoding="utf-8")
    assert "unknown-payee" in (embedded.folder / "report.md").read_text(encoding="utf-8")
