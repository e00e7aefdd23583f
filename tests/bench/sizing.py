"""Calculates what larger fleets would need, from the figures that the sections measured."""

import math
from collections.abc import Callable, Mapping

ARCHIVE_BYTES = "A decision in the archive"
REPLAY_RATE = "Replay on one core"
KAFKA_BYTES = "A decision on the broker, in all topics"
KAFKA_CPU = "Evaluator's and chainer's CPU for a decision"
CHAINER_CPU = "Chainer's CPU for a decision"

TENANT_RATE = "One tenant's ceiling"
DAY = 86_400
WEEK = 7 * DAY
# Cores and partitions are sized to be half busy.
HEADROOM = 2


def scaled(value: float, units: Mapping[str, float]) -> str:
    """In the largest of the units, which ascend, that leaves at least 1."""
    unit = next((name for name in reversed(list(units)) if value >= units[name]), next(iter(units)))
    amount = value / units[unit]
    return f"{amount:.0f} {unit}" if amount >= 10 else f"{amount:.1f} {unit}"


def size(count: float) -> str:
    return scaled(count, {"MB": 1e6, "GB": 1e9, "TB": 1e12})


def duration(seconds: float) -> str:
    return scaled(seconds, {"s": 1, "min": 60, "h": 3600})


def cores(rate: int, microseconds: float) -> str:
    return str(math.ceil(HEADROOM * rate * microseconds / 1e6))


COLUMNS: list[tuple[str, str, Callable[[int, float], str]]] = [
    ("Archive a week", ARCHIVE_BYTES, lambda rate, each: size(rate * WEEK * each)),
    ("Kafka a day, each replica", KAFKA_BYTES, lambda rate, each: size(rate * DAY * each)),
    ("Evaluator and chainer cores", KAFKA_CPU, cores),
    ("Partitions, at least", CHAINER_CPU, cores),
    ("Tenants, at least", TENANT_RATE, lambda rate, ceiling: cores(rate, 1e6 / ceiling)),
    ("Replay of a week, 1 core", REPLAY_RATE, lambda rate, speed: duration(rate * WEEK / speed)),
    ("On 64 cores", REPLAY_RATE, lambda rate, speed: duration(rate * WEEK / speed / 64)),
]


def table(figures: Mapping[str, float]) -> list[list[str]]:
    """A column is left out until its figure has been measured."""
    known = [(title, figures[name], spell) for title, name, spell in COLUMNS if name in figures]
    rows = [["Proposals a second", "Decisions a week", *(title for title, _, _ in known)]]
    for rate in (100, 1_000, 10_000, 100_000):
        week = scaled(rate * WEEK, {"million": 1e6, "billion": 1e9})
        rows.append([f"{rate:,}", week, *(spell(rate, value) for _, value, spell in known)])
    return rows
