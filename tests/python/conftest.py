"""Fixtures for the tests of the Python client. They have an environment of their own, which holds the frameworks."""

import pytest
from gate import Gate
from served import Served

import precedent

POLICY = """\
version: 1
default: allow
rules:
  - {id: no-wiping, when: {args: {anywhere: {eq: wipe}}}, outcome: block, reason: Nothing is wiped.}
  - {id: large, match: {action: pay}, when: {args.amount: {gt: 1000}}, outcome: require_approval}
  - id: injected
    match: {action: pay}
    when: {args: {addresses: {some: {origin: text}}}}
    outcome: require_approval
"""


@pytest.fixture
def served(tmp_path):
    with Gate(tmp_path / "gate") as site:
        site.apply(POLICY)
        with Served(site) as served:
            yield served


@pytest.fixture
def gate(served):
    with precedent.Gate(served.url, served.token("write:decisions")) as gate:
        yield gate
