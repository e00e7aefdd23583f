"""Checks on recorded traffic and other tools' files, which are kept outside the repository.

PRECEDENT_SHARED names that folder and PRECEDENT_BIN the binary; use an optimised build. The Kafka checks need the settings
that `deploy/local-stack up` prints. Whatever is missing fails the run, so that nothing passes by being skipped.
"""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "outside"))

from gate import Gate


@pytest.fixture
def embedded(tmp_path):
    with Gate(tmp_path) as gate:
        yield gate
