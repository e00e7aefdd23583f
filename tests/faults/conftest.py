"""Options and fixtures of the fault tests, which start a three-node stack of their own. See docs/faults.md."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import pytest
from cluster import Stack
from fleet import says
from gate import Gate, stack_settings, until
from scene import Scene, staged
from trial import Plan, Result, Trial


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("faults").addoption
    option("--seed", type=int, default=1, help="of the proposals, the policies, and the order and spacing of faults")
    option("--rate", type=int, default=150, help="new proposals a second")
    option("--decisions", type=int, default=0, help="repeat faults until there are this many decisions")
    option("--faults", type=int, default=0, help="repeat faults until there are this many")
    option("--outage", type=int, default=10, help="seconds for which the whole cluster is down, at least")
    option("--figures", type=Path, help="a file for the trial's figures, as JSON")
    option("--port", type=int, default=19300, help="the first of the stack's ten ports")


@pytest.fixture(scope="session")
def stack(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Iterator[Stack]:
    folder = tmp_path_factory.mktemp("stack")
    stack = Stack(folder, pytestconfig.getoption("port"))
    try:
        with pytest.MonkeyPatch.context() as patch:
            for line in stack.run("up").split():
                patch.setenv(*line.split("=", 1))
            yield stack
    finally:
        kept = tmp_path_factory.mktemp("stack-logs")
        for log in folder.glob("*.log"):
            shutil.copy(log, kept)
        stack.run("down")


@pytest.fixture(scope="session")
def trial(stack: Stack, tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Result:
    plan = Plan(**{field.name: pytestconfig.getoption(field.name) for field in fields(Plan)})
    with Gate(tmp_path_factory.mktemp("trial"), stack_settings()) as gate, pytest.MonkeyPatch.context() as patch:
        # One recovery may wait for several other faults, and then for their backlog.
        patch.setattr("gate.PATIENCE", 300)
        print(f"\nlogs and evidence are in {gate.folder}")
        result = Trial(plan, stack, gate).run()
    print(figures := json.dumps(result.figures, indent=2))
    if path := pytestconfig.getoption("figures"):
        path.write_text(figures + "\n")
    return result


@pytest.fixture
def embedded(tmp_path: Path) -> Iterator[Any]:
    with Gate(tmp_path / "embedded") as gate:
        yield gate


@pytest.fixture
def scene(stack: Stack, tmp_path: Path, pytestconfig: pytest.Config) -> Iterator[Scene]:
    with Gate(tmp_path / "scene", stack_settings()) as gate, staged(gate, pytestconfig.getoption("seed")) as scene:
        yield scene


@pytest.fixture
def kafka(stack: Stack, tmp_path: Path) -> Iterator[Any]:
    """Fresh topics, with a chainer running."""
    with Gate.on_kafka(tmp_path / "kafka") as gate:
        chainer = gate.start("run", "chainer")
        until(lambda: says(chainer, "taking over"), "the chainer")
        yield gate
