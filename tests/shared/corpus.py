"""Finds and reads the shared folder. Its commands and links are data: nothing here runs or opens them."""

import gzip
import json
import os
from pathlib import Path

from gate import ROOT

SHARED = Path(os.environ.get("PRECEDENT_SHARED", ROOT.parent / "shared")).resolve()
CALLS = 37093


def shared(name):
    path = SHARED / name
    assert path.exists(), f"{path} is missing; set PRECEDENT_SHARED to the folder that holds {name}"
    return path


def records(text):
    # Not splitlines(), which also splits at U+2028 inside a JSON string.
    return [json.loads(line) for line in text.split("\n") if line]


def shared_records(name):
    return records(shared(name).read_text(encoding="utf-8"))


TRAFFIC = shared("traffic/proposals.jsonl.gz")


def traffic_lines():
    """The proposals as bytes, so that numbers keep their digits."""
    return gzip.decompress(TRAFFIC.read_bytes()).splitlines()
