"""Measures precedent from outside, against baselines in the same run. docs/performance.md gives the method.

Exits with 1 if a process fails or two parties' answers differ. A missed target is printed, and is no failure.
"""

import argparse
import os
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import console
import distance
import engines
import history
import lifecycle
import replays
import rest
import soak
import state
import streaming
import trail
from bench import TARGET, Bench
from measure import BenchError, program
from report import Report, Section, hardware

SECTIONS: dict[str, Callable[[Bench, Section], None]] = {
    "ingest": trail.ingest,
    "released": trail.released,
    "size": trail.size,
    "replay": replays.candidate,
    "change": replays.change,
    "opa": engines.opa,
    "cedar": engines.cedar,
    "stateful": replays.stateful,
    "origins": replays.origins,
    "rules": replays.rules,
    "cores": replays.cores,
    "growth": replays.growth,
    "narrow": replays.narrow,
    "explain": trail.explain,
    "verify": trail.verify,
    "decide": trail.decide,
    "hook": trail.hook,
    "history": history.history,
    "tenants": history.tenants,
    "crowd": state.crowd,
    "console": console.console,
    "rest": rest.rest,
    "kafka": streaming.kafka,
    "one_tenant": streaming.one_tenant,
    "s3": streaming.s3,
    "distance": distance.distance,
    "lifecycle": lifecycle.lifecycle,
    "keys": state.keys,
    "soak": soak.soak,
}

NUMBERS = {
    "count": (10_000_000, "decisions in the store and in the soak, and counter keys"),
    "kafka_count": (300_000, "requests in each measurement on Kafka"),
    "day_count": (1000, "decisions a day in the sections history and tenants"),
    "load_seconds": (15, "length of the REST load, of half load on Kafka, and of idling"),
    "soak_seconds": (3600, "least length of the soak"),
    "repeat": (3, "runs of each short step"),
}


QUICK_NUMBERS = {"count": 1_000_000, "kafka_count": 100_000, "load_seconds": 8}
QUICK_SECTIONS = ["ingest", "size", "replay", "change", "opa", "stateful", "verify", "rest", "kafka", "s3", "distance"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Sections: {', '.join(SECTIONS)}.")
    parser.add_argument("proposals", type=Path, help="JSON Lines, plain or .gz; each proposal needs a `time`")
    parser.add_argument("work", type=Path, help="a folder for this file's scaled traffic, stores and figures")
    for name, (default, meaning) in NUMBERS.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=f"{meaning} (default: {default:,})")
    only = "the sections to run; with none, prints the saved figures"
    parser.add_argument("--only", nargs="*", choices=SECTIONS, default=list(SECTIONS), metavar="SECTION", help=only)
    parser.add_argument("--skip", nargs="+", choices=SECTIONS, default=[], metavar="SECTION")
    parser.add_argument("--fresh", action="store_true", help="ingest again, in place of reusing the stores")
    also = "a folder with another candidate.sql and candidate.rego, to measure beside the benchmark's own"
    parser.add_argument("--also", type=Path, metavar="FOLDER", help=also)
    parser.add_argument("--quick", action="store_true", help="the main sections at a tenth of the size, in ten minutes")
    if parser.parse_args().quick:
        parser.set_defaults(only=QUICK_SECTIONS, **QUICK_NUMBERS)
    args = parser.parse_args()

    if not args.proposals.is_file():
        parser.error(f"{args.proposals} is not a file")
    if args.count < 1000:
        parser.error("--count must be at least 1,000")
    return args


def attempt(name: str, bench: Bench) -> Section:
    """Runs a section. Whatever goes wrong in it, the others still run."""
    print(name, flush=True)
    section, started = Section(bench.build), time.monotonic()
    try:
        SECTIONS[name](bench, section)
    except Exception as error:  # noqa: BLE001
        section.error = str(error) if isinstance(error, BenchError) else traceback.format_exc()
        print(f"  {name} FAILED: {section.error}", file=sys.stderr, flush=True)
    print(f"  took {time.monotonic() - started:.0f} s", flush=True)
    return section


def main() -> int:
    args = arguments()
    for tool in ("time", "taskset"):
        if not shutil.which(tool):
            raise BenchError(f"`{tool}` is missing: on Debian, run `apt-get install time util-linux`")
    binary = program("PRECEDENT_BIN", TARGET / "release/precedent", "run `cargo build --release`")
    numbers = {name: getattr(args, name) for name in NUMBERS}
    bench = Bench(binary, args.proposals, args.work.resolve(), fresh=args.fresh, also=args.also, **numbers)
    report = Report(bench.folder(bench.count), bench.count)
    print(f"{bench.count:,} decisions on {hardware()}")
    chosen = [name for name in SECTIONS if name in args.only and name not in args.skip]
    for name in chosen:
        # Otherwise a section's commits would wait for the files that the one before it wrote.
        os.sync()
        report.save(name, attempt(name, bench))
    report.publish(list(SECTIONS), bench.build)
    return int(any(report.sections[name].error for name in chosen))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(str(error))
