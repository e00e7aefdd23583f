"""The package as a user gets it: built, installed in a clean environment, and run with the README's example."""

import re
import shutil
import subprocess
import sys

from gate import ROOT
from gating import decisions

PACKAGE = ROOT / "clients/python"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_wheel_the_source_package_and_a_git_url_each_install_and_work(tmp_path, served):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", PACKAGE)
    repository = tmp_path / "repository"
    shutil.copytree(PACKAGE, repository / "clients/python")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in [["init"], ["add", "."], [*author, "commit", "-m", "Start"]]:
        run("git", *step, cwd=repository)
    sources = [*(tmp_path / "dist").iterdir(), f"git+file://{repository}#subdirectory=clients/python"]
    assert len(sources) == 3

    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "clean")
    python = tmp_path / "clean/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    env = {"PRECEDENT_URL": served.url, "PRECEDENT_TOKEN": served.token("write:decisions")}
    for source in sources:
        run(*pip, "install", "--no-compile", source)
        assert "750" in run(python, "-c", example, env=env, cwd=tmp_path)
        assert {"precedent/py.typed", "precedent/answer.avsc"} <= set(
            run(*pip, "show", "-f", "precedent-client").split()
        )
        run(*pip, "uninstall", "--yes", "precedent-client")
    assert len(decisions(served.gate)) == 3


def test_its_copy_of_the_answers_schema_is_current():
    assert (PACKAGE / "src/precedent/answer.avsc").read_text() == (ROOT / "schemas/answer.avsc").read_text()
