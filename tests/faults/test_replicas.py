"""The checks of `precedent doctor` that take three brokers."""

import json

from cluster import Topics
from gate import until


def replication(gate, status):
    """The check, once it has this status: a change takes a moment to reach every broker."""

    def checked():
        checks = json.loads(gate.run("--json", "doctor", status=None).stdout)["checks"]
        return next((check for check in checks if (check["name"], check["status"]) == ("replication", status)), None)

    return until(checked, f"replication to be {status}")


def test_doctor_finds_a_lone_acknowledgement_and_a_missing_broker(stack, kafka):
    topics = Topics(kafka.env)
    replication(kafka, "ok")
    topics.configure(["audit"], {"min.insync.replicas": 1})
    assert "min.insync.replicas=2" in replication(kafka, "failed")["fix"]
    topics.configure(["audit"], {"min.insync.replicas": 2})
    replication(kafka, "ok")
    stack.run("kill", 3)
    try:
        assert "bring the missing brokers back" in replication(kafka, "warning")["fix"]
    finally:
        stack.run("start", 3)
        topics.await_replicas()
