"""Replays a range on a Spark cluster: plans on the driver, runs one shard in each task, and merges on the driver.

    spark-submit deploy/spark_replay.py s3://bucket/replays/1 --count 64 --policy new.yaml --since 7d

Flags that are not listed here go to the plan: candidates and filters, as for `precedent replay`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from pyspark import SparkConf, SparkContext, SparkFiles

# Where the trail is. Credentials are not passed on: executors use their own.
LOCATION = ("PRECEDENT_DATA", "PRECEDENT_ARCHIVE", "PRECEDENT_KAFKA", "PRECEDENT_TOPIC_PREFIX")


def absolute(place: str) -> str:
    return place if "://" in place else str(Path(place).resolve())


def run_shard(binary: str, place: str, location: dict[str, str], shard: int) -> None:
    """Raises if the shard fails, so that Spark tries it again."""
    command = [SparkFiles.get(binary), "replay", "--shards", place, "--run", str(shard)]
    done = subprocess.run(command, check=False, capture_output=True, text=True, env=os.environ | location)
    if done.returncode != 0:
        raise RuntimeError(f"shard {shard} ended with {done.returncode}: {done.stderr.strip()}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("place", type=absolute, help="a new s3:// URL, or a folder that every machine has")
    parser.add_argument("--count", type=int, default=64, help="how many shards; aim at a few million decisions each")
    parser.add_argument("--binary", default="precedent", help="the binary, which is sent to the executors")
    parser.add_argument("--out", help="as for `precedent replay`")
    parser.add_argument("--fail-on", action="append", default=[], help="as for `precedent replay`")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    for name in LOCATION:
        flag = name.removeprefix("PRECEDENT_").lower().replace("_", "-")
        parser.add_argument(f"--{flag}", dest=name, default=os.environ.get(name), metavar="", help=f"or {name}")
    args, planning = parser.parse_known_args()
    binary = shutil.which(args.binary)
    if binary is None:
        parser.error(f"{args.binary} is no program; give the path of precedent with --binary")
    location = {name: value for name in LOCATION if (value := getattr(args, name))}
    location.setdefault("PRECEDENT_DATA", ".precedent")
    location |= {name: absolute(location[name]) for name in LOCATION[:2] if name in location}
    replay, env = [binary, "replay", "--shards", args.place], os.environ | location

    planning += ["--plan", str(args.count), "--json", *(["--lines"] if args.out else [])]
    plan = subprocess.run([*replay, *planning], check=False, stdout=subprocess.PIPE, env=env)
    if plan.returncode != 0:
        return plan.returncode
    shards = json.loads(plan.stdout)["shards"]

    with SparkContext(conf=SparkConf().setIfMissing("spark.app.name", "precedent replay")) as spark:
        spark.addFile(os.path.abspath(binary))
        spark.parallelize(range(shards), shards).foreach(partial(run_shard, Path(binary).name, args.place, location))

    merging = [f"--fail-on={what}" for what in args.fail_on]
    merging += [*(["--out", args.out] if args.out else []), *(["--json"] if args.json else [])]
    return subprocess.run([*replay, "--merge", *merging], check=False, env=env).returncode


if __name__ == "__main__":
    sys.exit(main())
