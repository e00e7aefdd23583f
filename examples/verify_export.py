"""Checks every hash of an export without precedent, as docs/event-format.md describes them.

Usage: precedent audit export | python3 verify_export.py
"""

import hashlib
import json
import sys
from collections.abc import Iterable
from typing import Any

INPUTS = {"args": "payload_hash", "context": "context_hash", "model_output": "model_output_hash"}


class Number(str):
    """A number as it was spelt: 12.50 must not become 12.5."""


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def dump(value: Any, *, sort: bool) -> str:
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be")) if sort else value
        return "{" + ",".join(f"{dump(key, sort=sort)}:{dump(value[key], sort=sort)}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ",".join(dump(item, sort=sort) for item in value) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def entry_hash(event: dict[str, Any]) -> str:
    envelope = {name: value for name, value in event.items() if name not in (*INPUTS, "hash", "prev_hash")}
    return sha256(dump(envelope, sort=True) + event["prev_hash"])


def verify(lines: Iterable[bytes]) -> int:
    """The number of events. Exits at the first fault."""
    heads: dict[str, tuple[int, str]] = {}
    missing: set[tuple[str, int]] = set()
    for line in lines:
        event = json.loads(line, parse_int=Number, parse_float=Number)
        tenant = event["tenant"]
        seq, previous = heads.get(tenant, (0, "0" * 64))
        seq += 1
        checks = {
            "seq": event["seq"] == str(seq),
            "prev_hash": event["prev_hash"] == previous,
            "hash": event["hash"] == entry_hash(event),
            "id": event["id"] == "evt_" + sha256(f"{tenant}\n{seq}\n{previous}")[:24],
        }
        for name, field in INPUTS.items():
            if name in event:
                stored = event[name] if name == "model_output" else dump(event[name], sort=False)
                checks[field] = event.get(field) == sha256(stored)
            elif field in event and event.get("withheld", {}).get(name) != "not_stored":
                missing.add((tenant, seq))
        if event["kind"] == "policy.activated":
            checks["policy_hash"] = event["policy_hash"] == sha256(event["detail"]["document"])
        if wrong := [name for name, holds in checks.items() if not holds]:
            sys.exit(f"{tenant} #{seq}: wrong {wrong[0]}")
        if event["kind"] == "payload.erased":
            for first, last in event["detail"]["seqs"]:
                missing -= {(tenant, erased) for erased in range(int(first), min(int(last), seq) + 1)}
        heads[tenant] = seq, event["hash"]
    if missing:
        sys.exit("{} #{}: an input is gone, and no erasure is recorded".format(*min(missing)))
    return sum(seq for seq, _ in heads.values())


if __name__ == "__main__":
    print(f"{verify(sys.stdin.buffer)} events verified")
