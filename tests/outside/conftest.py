"""Fixtures for the tests that use the binary from outside. PRECEDENT_BIN names the binary."""

import shutil

import pytest
from gate import Gate, stack_settings, until
from playwright.sync_api import sync_playwright
from provider import running_keycloak


@pytest.fixture
def embedded(tmp_path):
    with Gate(tmp_path / "embedded") as gate:
        yield gate


@pytest.fixture
def kafka(tmp_path):
    """Fresh topics and a fresh archive prefix, with no service running. It fails if there is no stack."""
    with Gate.on_kafka(tmp_path / "kafka") as gate:
        yield gate


@pytest.fixture
def embedded_on_s3(tmp_path):
    """The embedded log, with its archive under a fresh prefix of the stack's bucket."""
    settings = stack_settings()
    del settings["PRECEDENT_KAFKA"]
    with Gate(tmp_path / "embedded", settings) as gate:
        yield gate


@pytest.fixture(params=["embedded", "kafka"])
def gate(request):
    """Each log in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def running(gate):
    """Each log in turn. On Kafka a chainer runs, so that no command has to stand in for it."""
    if gate.is_on_kafka:
        gate.chainer = gate.start("run", "chainer")
        until(lambda: "taking over" in gate.chainer.log.read_text(), "the chainer")
    return gate


@pytest.fixture(scope="session")
def keycloak(tmp_path_factory):
    with running_keycloak(tmp_path_factory.mktemp("keycloak")) as provider:
        yield provider


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium if there is one, or else Playwright's own."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
