"""The Spark job on a real cluster with two executors gives the report of one machine, though its tasks fail."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyspark
from gate import BINARY, ROOT, Gate, stack_settings

CANDIDATE = """
version: 1
default: allow
rules:
  - {id: budget, match: {action: pay}, limit: {sum: args.n, max: 900, per: [agent], window: 2h}, outcome: block}
  - {id: tainted, match: {action: pay}, after: {match: {action: read}, within: 10m}, outcome: require_approval}
  - {id: large, when: {args.n: {gt: 90}}, outcome: warn}
"""
# Shard 1 is killed at its first try. Shard 2 stores its result and then fails, so it is run twice.
FLAKY = """#!/bin/sh
[ "$4" = --run ] || exec {binary} "$@"
echo "$5 $PWD" >> {folder}/tasks
if [ "$5" = 1 ] && mkdir {folder}/failed-1; then kill -9 $$; fi
{binary} "$@" || exit
if [ "$5" = 2 ] && mkdir {folder}/failed-2; then exit 1; fi
"""


def proposal(n):
    when = f"2026-03-0{1 + n // 1440}T{n // 60 % 24:02}:{n % 60:02}:00Z"
    names = {"agent": f"a{n % 3}", "session": f"s{n // 7 % 4}", "action": "read" if n % 11 == 0 else "pay"}
    return names | {"tenant": "small" if n % 50 == 0 else "large", "time": when, "args": {"n": n * 37 % 100}}


def test_a_cluster_gives_the_report_of_one_machine(tmp_path):
    s3 = {name: value for name, value in stack_settings().items() if "KAFKA" not in name}
    with Gate(tmp_path, s3) as gate:
        gate.apply("version: 1\ndefault: allow\n")
        gate.ingest(map(proposal, range(4000)))
        chosen = ["--policy", gate.write("candidate.yaml", CANDIDATE), "--since", "2026-03-01T05:00:00Z"]
        alone = gate.json("replay", *chosen, "--out", "alone.jsonl", "--fail-on", "changed", status=1)
        assert all(rule["changed"] > 0 for rule in alone["rules"])

        flaky = gate.write("flaky", FLAKY.format(binary=BINARY, folder=tmp_path))
        flaky.chmod(0o755)
        home = Path(pyspark.__file__).parent
        settings = {
            "spark.ui.enabled": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.executor.memory": "512m",
            "spark.cores.max": "2",
            "spark.scheduler.minRegisteredResourcesRatio": "1",
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "200s",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        command = [home / "bin/spark-submit", "--master", "local-cluster[2,1,1024]"]
        command += [part for name, value in settings.items() for part in ("--conf", f"{name}={value}")]
        command += [ROOT / "deploy/spark_replay.py", f"{gate.archive}-shards", "--count", "6", "--binary", flaky]
        command += [*chosen, "--json", "--out", "spark.jsonl", "--fail-on", "changed"]
        env = gate.env | {"SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable, "SPARK_SCALA_VERSION": "2.13"}
        env |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1", "SPARK_LOCAL_DIRS": str(tmp_path)}
        done = subprocess.run(command, check=False, capture_output=True, text=True, cwd=tmp_path, env=env, timeout=400)

    assert done.returncode == 1 and "--fail-on changed is set" in done.stdout + done.stderr, done.stderr[-5000:]
    assert json.JSONDecoder().raw_decode(done.stdout, done.stdout.index("{"))[0] == alone
    assert (tmp_path / "spark.jsonl").read_text() == (tmp_path / "alone.jsonl").read_text()
    tasks = [line.split(" ", 1) for line in (tmp_path / "tasks").read_text().splitlines()]
    assert sorted(int(shard) for shard, _ in tasks) == [0, 1, 1, 2, 2, 3, 4, 5]
    assert {os.path.basename(folder) for _, folder in tasks} == {"0", "1"}, "each executor has its own folder"
