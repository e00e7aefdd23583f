"""Scales a file of proposals into a larger fleet's traffic over the same length of time."""

import gzip
import hashlib
import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

DAY_MS = 86_400_000
# A private-use character: it marks where each copy's own text goes.
SLOT = "\ue000"


def read(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rb") if path.suffix == ".gz" else path.open("rb") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def millis(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def stamp(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def template(proposal: dict[str, Any]) -> str:
    """The proposal as a %-format, without the fields that every copy has of its own."""
    rest = {name: value for name, value in proposal.items() if name not in ("id", "session", "time")}
    rest["agent"] = f"{rest['agent']}-{SLOT}copy{SLOT}"
    rest["args"] = {**(rest.get("args") or {}), "bench_ref": f"{SLOT}ref{SLOT}"}
    if rest.get("model_output"):
        rest["model_output"] += f" {SLOT}ref{SLOT}"
    text = json.dumps(rest, separators=(",", ":"), ensure_ascii=False).replace("%", "%%")
    text = text.replace(f"{SLOT}copy{SLOT}", "%(copy)d").replace(f"{SLOT}ref{SLOT}", "%(ref)s")
    return '{"id":"call_%(id)s","session":"ses_%(session)s",%(time)s' + text[1:] + "\n"


def scaled(source: Path, count: int, timed: bool = True) -> Iterator[str]:
    """Yields `count` lines in order of time, ending before today.

    Each copy has its own agents and sessions, and is rotated in time, so that the copies of one proposal lie far
    apart and compression gains little from them.
    """
    proposals = read(source)
    templates = [template(proposal) for proposal in proposals]
    times = [millis(proposal["time"]) for proposal in proposals]
    first = min(times)
    span = ((max(times) - first) // DAY_MS + 1) * DAY_MS
    start = int(time.time() * 1000) // DAY_MS * DAY_MS - span
    size = len(proposals)
    copies = -(-count // size)
    # Time and number share one integer, which sorts several times faster than a tuple.
    keys = sorted((times[n % size] - first + n // size * span // copies) % span * count + n for n in range(count))
    for key in keys:
        offset, number = divmod(key, count)
        copy, row = divmod(number, size)
        unique = hashlib.blake2s(b"%d" % number, digest_size=16).hexdigest()
        session = hashlib.blake2s(f"{copy}/{proposals[row].get('session')}".encode(), digest_size=8).hexdigest()
        when = f'"time":"{stamp(start + offset)}",' if timed else ""
        yield templates[row] % {"id": unique[:20], "ref": unique[20:], "session": session, "copy": copy, "time": when}


def generate(source: Path, target: Path, count: int, timed: bool = True) -> Path:
    """Writes the scaled traffic, unless an earlier run did."""
    if not target.exists():
        partial = target.with_suffix(".partial")
        with partial.open("w", encoding="utf-8") as out:
            out.writelines(scaled(source, count, timed))
        partial.rename(target)
    return target
