"""`sql_baseline.py QUERY GLOB` runs a file of SQL in DuckDB over Parquet files, and prints the counts as JSON."""

import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import duckdb


def main() -> None:
    database = duckdb.connect(config={"threads": len(os.sched_getaffinity(0))})
    database.execute("SET enable_progress_bar = false")
    started = time.perf_counter()
    database.read_parquet(sys.argv[2], hive_partitioning=False).create_view("events")
    rows = database.execute(Path(sys.argv[1]).read_text()).fetchall()
    seconds = time.perf_counter() - started
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    for old, new, count in rows:
        before[old] += count
        after[new] += count
    print(json.dumps({"before": before, "after": after, "seconds": seconds}))


if __name__ == "__main__":
    main()
