"""The policies and proposals of a trial, all drawn from a seed."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

Json = dict[str, Any]

# Each with its share of the traffic. The last two get policies of their own, and the last has its own topics.
TENANTS = ["acme"] * 5 + ["bolt"] * 3 + ["cove", "dune"]
OWN_POLICY, OWN_TOPICS = ["cove", "dune"], "dune"
HELD_ABOVE = 50
DAILY_MAX = 3


def policy(rng: Random, rate: int) -> str:
    """Two limits that `rate` proposals a second run into. Their windows are new, so they are seeded from the trail."""

    def limit(name: str, seconds: int, each_second: float, **rest: Any) -> Json:
        window = seconds * 1000 + rng.randrange(1000)
        terms = {"max": 1 + int(seconds * each_second), "window": f"{window}ms", **rest}
        return {"id": name, "match": {"action": "pay"}, "limit": terms, "outcome": "block"}

    large = {"match": {"action": "pay"}, "when": {"args.amount": {"gt": HELD_ABOVE}}, "approvers": ["finance"]}
    rules = [
        limit("budget", rng.randint(5, 30), rate * rng.uniform(1, 2.5), per=["agent"], sum="args.amount"),
        limit("pace", rng.randint(2, 10), rate * rng.uniform(0.02, 0.06), per=["agent", "session"]),
        {"id": "large", **large, "outcome": "require_approval"},
    ]
    # A switch from a version that masks the note to one that reads it makes requests in flight start again.
    if rng.random() < 0.5:
        return json.dumps({"version": 1, "default": "allow", "rules": rules, "record": {"mask": ["context.note"]}})
    noted = {"id": "noted", "match": {"action": "pay"}, "when": {"context.note": {"eq": "stop"}}, "outcome": "block"}
    return json.dumps({"version": 1, "default": "allow", "rules": [*rules, noted]})


def daily_policy(rng: Random) -> str:
    """A few calls a day for each session. It reads no input, so a decision can be replayed after an erasure."""
    window = 24 * 3600 * 1000 + rng.randrange(1, 1000)
    terms = {"max": DAILY_MAX, "window": f"{window}ms", "per": ["agent", "session"]}
    rule = {"id": "daily", "match": {"action": "pay"}, "limit": terms, "outcome": "block"}
    return json.dumps({"version": 1, "default": "allow", "rules": [rule]})


def proposal(rng: Random, name: str, with_id: bool = True) -> Json:
    """Its `target` names it, since not every proposal has an id. One in a hundred is held."""
    held = rng.random() < 0.01
    return ({"id": name} if with_id else {}) | {
        "target": name,
        "tenant": rng.choice(TENANTS),
        "agent": "treasury" if held else f"agent-{rng.randrange(3)}",
        "session": f"session-{rng.randrange(4)}",
        "action": "pay",
        "args": {"amount": HELD_ABOVE + 1 if held else rng.randint(1, HELD_ABOVE)},
        "context": {"note": "go"},
    }


def message(kind: str, name: str, proposal: Json) -> Json:
    """A message that follows a proposal. `name` is its id."""
    session = {"agent": proposal["agent"], "session": proposal["session"]}
    fields: Json = {
        "prompt": session | {"text": f"Go on with {name}."},
        "receipt": {"decision": proposal["id"], "result": {"paid": True}},
        "release": {"decision": proposal["id"], "proposal": proposal},
        "session": session | {"outcome": "completed"},
    }[kind]
    return {"kind": kind, "id": name, "tenant": proposal["tenant"]} | fields


def history(rng: Random, numbers: range) -> Iterator[Json]:
    """Proposals with times, which cross a midnight. `ingest` must derive the ids that are missing."""
    start = datetime(2024, 3, 1, 23, 59, 59, tzinfo=UTC)
    for number in numbers:
        time = start + timedelta(milliseconds=2 * number)
        yield proposal(rng, f"past-{number}", number % 5 > 0) | {"time": time.isoformat()}
