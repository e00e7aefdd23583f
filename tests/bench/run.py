"""Measures precedent from outside, against baselines in the same run. docs/performance.md gives the method.

Exits with 1 if a process fails or two parties' counts differ. A missed target is printed, and is no failure.
"""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import replays
import streaming
import trail
from bench import HERE, Bench
from measure import BenchError

SECTIONS: dict[str, Callable[[Bench], None]] = {
    "ingest": trail.ingest,
    "size": trail.size,
    "replay": replays.candidate,
    "opa": replays.opa,
    "stateful": replays.stateful,
    "rules": replays.rules,
    "cores": replays.cores,
    "narrow": replays.narrow,
    "growth": replays.growth,
    "explain": trail.explain,
    "decide": trail.decide,
    "verify": trail.verify,
    "kafka": streaming.kafka,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Sections: {', '.join(SECTIONS)}.")
    parser.add_argument("proposals", type=Path, help="JSON Lines, plain or .gz; each proposal needs a `time`")
    parser.add_argument("work", type=Path, help="a folder for this file's scaled traffic and stores, kept for reruns")
    parser.add_argument("--count", type=positive, default=4_000_000, help="decisions (default: %(default)s)")
    parser.add_argument("--kafka-count", type=positive, default=200_000, help="on Kafka (default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), metavar="SECTION")
    parser.add_argument("--skip", nargs="+", choices=SECTIONS, default=[], metavar="SECTION")
    parser.add_argument("--repeat", type=positive, default=3, help="runs of each short step (default: %(default)s)")
    parser.add_argument("--fresh", action="store_true", help="ingest again, in place of reusing the stores")
    return parser.parse_args()


def main() -> int:
    args = arguments()
    binary = Path(os.environ.get("PRECEDENT_BIN", HERE.parents[1] / "target/release/precedent")).resolve()
    if not binary.is_file():
        sys.exit(f"{binary} is missing: run `cargo build --release`, or set PRECEDENT_BIN")
    if not args.proposals.is_file():
        sys.exit(f"{args.proposals} is not a file")
    for tool in ("time", "taskset"):
        if not shutil.which(tool):
            sys.exit(f"`{tool}` is missing: on Debian, run `apt-get install time util-linux`")
    args.work.mkdir(parents=True, exist_ok=True)
    opa = os.environ.get("OPA_BIN") or shutil.which("opa")
    bench = Bench(
        binary, args.proposals, args.work.resolve(), args.count, args.kafka_count, args.repeat, args.fresh, opa
    )
    print(f"{args.count:,} decisions, {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} at the start")
    failed = False
    for name, section in SECTIONS.items():
        if name in args.only and name not in args.skip:
            print(name, flush=True)
            try:
                section(bench)
            except BenchError as error:
                print(f"  FAILED: {error}", file=sys.stderr, flush=True)
                failed = True
    (args.work / "figures.json").write_text(json.dumps(bench.figures, indent=1))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
