"""Scales a file of proposals into a larger fleet's traffic over the same length of time."""

import gzip
import json
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

DAY_MS = 86_400_000
# A private-use character: it marks where each copy's own text goes.
SLOT = "\ue000"

# What each line has of its own. An odd multiplier makes `ref` a permutation, so no two are alike.
OWN_PARTS = """
WITH placed AS (
  SELECT n, "row", copy, session, ("offset" + copy * $span // $copies) % $span AS "offset"
  FROM (SELECT range AS n, range // $size AS copy, range % $size AS "row" FROM range($count)) JOIN source USING ("row")
  ORDER BY 5, n
)
SELECT "row", copy::VARCHAR AS copy,
  printf('%012x', (n::HUGEINT * 173961102589771 % 281474976710656)::BIGINT) AS ref,
  concat('{"id":"call_', md5(concat($count, '/', n))[:20],
         '","session":"ses_', md5(concat(copy, '/', session))[:16],
         '","time":"', strftime(make_timestamp_ms($start + "offset"), '%Y-%m-%dT%H:%M:%S.%gZ'), '",') AS head
FROM placed
"""


def read(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rb") if path.suffix == ".gz" else path.open("rb") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def template(proposal: dict[str, Any]) -> list[str]:
    """The rest of a line, cut after the agent's name, in `args`, and at the end of `model_output` if there is one."""
    own = ("id", "session", "time", "agent", "args", "model_output")
    rest = {name: value for name, value in proposal.items() if name not in own}
    rest["agent"] = f"{proposal['agent']}-{SLOT}"
    rest["args"] = {**(proposal.get("args") or {}), "bench_ref": SLOT}
    if proposal.get("model_output"):
        rest["model_output"] = f"{proposal['model_output']} {SLOT}"
    return (json.dumps(rest, separators=(",", ":"), ensure_ascii=False)[1:] + "\n").split(SLOT)


def scaled(source: Path, count: int) -> Iterator[Any]:
    """Yields `count` lines in order of time, ending before today, in blocks of bytes.

    Each copy has its own agents and sessions, and is rotated in time, so that the copies of one proposal lie far
    apart and compression gains little from them. Files of different counts share no id.
    """
    proposals = read(source)
    templates = [template(proposal) for proposal in proposals]
    pieces = [pa.array([cut[n] if n < len(cut) else None for cut in templates], pa.string()) for n in range(4)]
    times = [round(datetime.fromisoformat(proposal["time"]).timestamp() * 1000) for proposal in proposals]
    first, size = min(times), len(proposals)
    span = ((max(times) - first) // DAY_MS + 1) * DAY_MS
    start = int(time.time() * 1000) // DAY_MS * DAY_MS - span
    sessions = [str(proposal.get("session")) for proposal in proposals]
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        offsets = [at - first for at in times]
        database.register("source", pa.table({"row": range(size), "session": sessions, "offset": offsets}))
        values = {"count": count, "size": size, "copies": -(-count // size), "span": span, "start": start}
        for own in database.sql(OWN_PARTS, params=values).to_arrow_reader(20_000):
            agent, args, output, end = (piece.take(own["row"]) for piece in pieces)
            # A join with a missing piece is null, and the outer join leaves it out.
            ending = pc.binary_join_element_wise(own["ref"], end, "")
            parts = (own["head"], agent, own["copy"], args, own["ref"], output, ending)
            lines = pc.binary_join_element_wise(*parts, "", null_handling="skip")
            yield lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def generate(source: Path, target: Path, count: int) -> Path:
    """Writes the scaled traffic, unless an earlier run did."""
    if not target.exists():
        partial = target.with_suffix(".partial")
        with partial.open("wb") as out:
            out.writelines(scaled(source, count))
        partial.rename(target)
    return target
