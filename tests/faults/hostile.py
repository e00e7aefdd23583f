"""Records that no honest agent would put on a requests topic, each with the answer that it must get."""

import json
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

from cluster import PARTITIONS, Topics
from confluent_kafka import Producer
from evidence import EVENT, Book
from gate import PATIENCE
from kafka_agent import as_avro
from traffic import OWN_TOPICS, Json, proposal

from clients import REQUESTS

Headers = list[tuple[str, str | bytes | None]]
# A consumer unpacks up to 100 MB at once.
EXPANDED_BYTES = 110_000_000


def bad_values(rng: Random, good: Json) -> dict[str, bytes | None]:
    def edited(**fields: object) -> bytes:
        return json.dumps(good | fields).encode()

    text, avro = edited(), as_avro(good)
    return {
        "a tombstone": None,
        "no bytes": b"",
        "noise": rng.randbytes(rng.randint(1, 4000)),
        "cut JSON": text[: rng.randrange(1, len(text))],
        "two objects": text + text,
        "a list": b"[" + text + b"]",
        "invalid UTF-8": text.replace(b"pay", b"p\xff\xfe"),
        "half a surrogate pair": edited(model_output="\ud800"),
        "a key twice": b'{"action": "read", ' + text[1:],
        "deep nesting": b'{"agent": "a", "action": "pay", "args": ' + b'{"a":' * 20_000 + b"1" + b"}" * 20_001,
        "a target of 900 KB": edited(target="x" * 900_000),
        "its own outcome": edited(outcome="allow"),
        "a path as tenant": edited(tenant="../acme"),
        "the defaults as tenant": edited(tenant="_default"),
        "a control character": edited(agent="agent\x00\n"),
        "a registry's frame": b"\x00\x00\x00\x00\x07" + text,
        "cut Avro": avro[: rng.randrange(2, len(avro) - 1)],
        "Avro of a vast length": avro[:10] + b"\x02\xfe\xff\xff\xff\xff\xff\xff\xff\x7f",
        "Avro of another schema": EVENT.header + avro[10:],
    }


def bad_headers(rng: Random) -> dict[str, Headers]:
    """They come with a valid proposal, which must be decided like any other."""
    return {
        "a vast correlation": [("correlation", rng.randbytes(200_000))],
        "a null correlation": [("correlation", None)],
        "three correlations": [("correlation", b"\xff\x00"), ("correlation", b""), ("correlation-id", b"2")],
        "a forged verdict": [("status", b"decided"), ("outcome", b"allow"), ("tenant", b"acme")],
        "odd names": [("", b"x"), ("\n\u202e", b"x"), ("x" * 30_000, None)],
        "many headers": [(f"h{number}", b"x") for number in range(5000)],
    }


def records(rng: Random, book: Book, name: str) -> Iterator[tuple[str, bytes | None, Headers, str, str | None]]:
    """What each is, its value and headers, the status that it must get, and the proposal that it must record."""

    def good(what: object) -> Json:
        # With no note to mask, a policy switch cannot turn its answer into `retry`.
        return proposal(rng, f"{name}-{what}") | {"tenant": OWN_TOPICS, "context": {}}

    for what, value in bad_values(rng, good("invalid")).items():
        yield what, value, [], "refused", None
    for number, (what, headers) in enumerate(bad_headers(rng).items()):
        valid = book.proposed(good(number))
        yield what, json.dumps(valid).encode(), headers, "decided", valid["target"]
    first = book.proposed(good("twin"))
    yield "an id's first use", as_avro(first), [], "decided", first["target"]
    yield "an id for other content", as_avro(first | {"args": {"amount": 0}}), [], "conflict", None


def delivered(book: Book, what: str, expected: str, valid: str | None, error: Any, message: Any) -> None:
    assert error is None, f"{what} was not delivered: {error}"
    place = {"topic": message.topic(), "part": message.partition(), "position": message.offset()}
    book.add("hostile", place | {"what": what, "expected": expected, "proposal": valid})
    book.count("hostile records")


def send(topics: Topics, book: Book, rng: Random, name: str) -> None:
    """One of each, on the shared topic and on a tenant's own."""
    producer = Producer(topics.client | {"enable.idempotence": True})
    for is_own, topic in enumerate(REQUESTS):
        burst, partition = list(records(rng, book, f"{name}-{is_own}")), rng.randrange(PARTITIONS)
        if is_own:
            burst.append(("another tenant", as_avro(proposal(rng, name) | {"tenant": "acme"}), [], "refused", None))
        for what, value, headers, expected, valid in burst:
            report = partial(delivered, book, what, expected, valid)
            producer.produce(topics.prefix + topic, value, partition=partition, headers=headers, on_delivery=report)
    assert producer.flush(PATIENCE) == 0, "hostile records were not delivered"


def send_oversized(topics: Topics, book: Book, rng: Random, place: tuple[str, int], count: int) -> None:
    """One batch of `count` proposals, small on the wire and too large to unpack. Each of them must be refused."""
    settings = {
        "compression.type": "zstd",
        "message.max.bytes": 2 * EXPANDED_BYTES,
        "batch.size": 2 * EXPANDED_BYTES,
        # Nothing leaves before the flush, so the records stay together.
        "linger.ms": 60_000,
        "enable.idempotence": True,
    }
    producer = Producer(topics.client | settings)
    name, partition = place
    report = partial(delivered, book, "part of an oversized batch", "refused", None)
    padding = "x" * (EXPANDED_BYTES // count)
    for number in range(count):
        body = proposal(rng, f"oversized-{number}") | {"tenant": OWN_TOPICS, "model_output": padding}
        producer.produce(topics.prefix + name, json.dumps(body).encode(), partition=partition, on_delivery=report)
    assert producer.flush(PATIENCE) == 0, "the oversized batch was not delivered"
