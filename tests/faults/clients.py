"""Callers of the gate. They retry as the manual tells them to, and keep every answer."""

import http.client
import itertools
import json
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from random import Random
from typing import Any

from cluster import PARTITIONS, Follower, Topics
from confluent_kafka import Producer
from evidence import Book
from gate import until
from kafka_agent import ANSWER
from traffic import OWN_TOPICS, TENANTS, Json, message, proposal

REQUESTS, ANSWERS = ([name, f"{name}.{OWN_TOPICS}"] for name in ("requests", "answers"))
RETRY_AFTER = 4
MESSAGE_SHARE = 0.1
# A retry waits behind these, and must arrive within the 100,000 events for which a tenant remembers an id.
OPEN_MAX = 60_000


class KafkaClients:
    """They send again when told to. Some also do when an answer is late, and a few when it has come."""

    def __init__(self, topics: Topics, book: Book, seed: int, rate: float, sends_messages: bool = False) -> None:
        self.topics, self.book, self.rate, self.sends_messages = topics, book, rate, sends_messages
        self.rng, self.whims = Random(f"{seed}/proposals"), Random(f"{seed}/retries")
        # With several requests in flight, librdkafka may take a new epoch after a broker's death, and write a batch again.
        settings = {"enable.idempotence": True, "max.in.flight": 1, "message.timeout.ms": 0, "linger.ms": 20}
        self.producer = Producer(topics.client | settings)
        self.answers = Follower(topics, ANSWERS, self.receive)
        self.lock, self.sent = threading.Lock(), 0
        # By the number of the request: its proposal, and for the impatient the time to send it again.
        self.open: dict[int, Json] = {}
        self.due: deque[tuple[float, int]] = deque()
        self.newest_answered = dict.fromkeys(TENANTS, 0)
        # The latest hold with its event's id, and the latest proposal that was decided: for the REST clients.
        self.held: deque[tuple[str, Json]] = deque(maxlen=1)
        self.decided: deque[Json] = deque(maxlen=1)
        self.holds_by_release: dict[str, str] = {}

    def send(self, body: Json, why: str | None = None, partition: int | None = None) -> None:
        """The caller holds the lock."""
        self.sent += 1
        self.open[self.sent] = body
        self.book.add("requests", {"request": self.sent})
        if why:
            self.book.count(f"retry: {why}")
        elif "id" in body and self.whims.random() < 0.1:
            self.due.append((time.monotonic() + RETRY_AFTER, self.sent))
        self.producer.produce(
            self.topics.prefix + REQUESTS[body["tenant"] == OWN_TOPICS],
            json.dumps(body).encode(),
            # With no regard for keys, so that a retry may overtake its original.
            partition=self.whims.randrange(PARTITIONS) if partition is None else partition,
            headers=[("correlation", f"client {self.sent} {body['target']}".encode())],
        )

    def say(self, kind: str, proposal: Json, decision: str) -> None:
        """Sends a new message about a proposal and its event. The caller holds the lock."""
        body = message(kind, f"{kind}-{proposal['id']}", proposal)
        about = decision if "decision" in body else None
        self.book.add("messages", {"name": body["id"], "tenant": body["tenant"], "kind": kind, "about": about})
        if kind == "release":
            self.holds_by_release[body["id"]] = decision
        # One in five is sent twice at once.
        for _ in range(self.whims.choice([1, 1, 1, 1, 2])):
            self.send_message(body)

    def send_message(self, body: Json) -> None:
        self.sent += 1
        self.open[self.sent] = body
        self.producer.produce(
            self.topics.prefix + REQUESTS[body["tenant"] == OWN_TOPICS],
            json.dumps(body).encode(),
            partition=self.whims.randrange(PARTITIONS),
            headers=[("correlation", f"message {self.sent} {body['id']}".encode())],
        )

    def receive_for_message(self, answer: Json) -> None:
        _, number, name = answer["correlation"].decode().split()
        decision = answer["decision"] or {}
        event_id = decision.get("released") or decision.get("event_id")
        self.book.add("message_answers", answer | {"name": name, "event_id": event_id})
        if answer["status"] == "decided" and name in self.holds_by_release:
            self.book.add("releases", {"hold": self.holds_by_release[name]})
            self.book.count("releases")
        if body := self.open.get(int(number)):
            if answer["status"] == "retry":
                self.send_message(body)
            del self.open[int(number)]

    def receive(self, records: list[bytes]) -> None:
        with self.lock:
            for answer in map(ANSWER.decode, records):
                if answer["correlation"].startswith(b"message "):
                    self.receive_for_message(answer)
                    continue
                place, row = answer["request"], (answer["decision"] or {}) | {"interface": "kafka"}
                row |= {"status": answer["status"], "error": answer["error"]}
                row |= {"topic": place["topic"], "part": place["partition"], "position": place["offset"]}
                if answer["correlation"].startswith(b"client "):
                    _, number, name = answer["correlation"].decode().split()
                    row |= {"request": int(number), "name": name}
                    if body := self.open.get(int(number)):
                        self.act_on(row, body)
                        del self.open[int(number)]
                else:
                    self.book.count("hostile answers")
                self.book.add("answers", row)

    def act_on(self, answer: Json, body: Json) -> None:
        if answer["status"] == "retry":
            if "clock" in answer["error"]:
                self.book.count("kafka refused for the clock")
            self.send(body, "told to")
            return
        self.newest_answered[body["tenant"]] = max(self.newest_answered[body["tenant"]], answer["request"])
        if answer["status"] == "decided" and "id" in body:
            self.decided.append(body)
            if answer["outcome"] == "require_approval":
                self.held.append((answer["event_id"], body))
            if self.whims.random() < 0.01:
                self.send(body, "answer ignored")
            if self.sends_messages and answer["outcome"] == "allow" and self.whims.random() < MESSAGE_SHARE:
                self.say(self.whims.choice(["receipt", "receipt", "prompt", "session"]), body, answer["event_id"])

    def run(self, over: threading.Event) -> None:
        start, count = time.monotonic(), 0
        while not over.wait(0.05):
            with self.lock:
                now = time.monotonic()
                for _ in range(min(int((now - start) * self.rate) - count, OPEN_MAX - len(self.open), 2000)):
                    self.send(self.book.proposed(proposal(self.rng, f"kafka-{count}", with_id=count % 5 > 0)))
                    count += 1
                while self.due and self.due[0][0] < now:
                    if body := self.open.get(self.due.popleft()[1]):
                        self.send(body, "answer late")
            self.producer.poll(0)

    def await_new_answers(self) -> None:
        """For every tenant, to a request that is yet to be sent."""
        sent = self.sent
        until(lambda: min(self.newest_answered.values()) > sent, "every tenant to get a new answer")

    def await_old_answers(self) -> None:
        """To every request that was sent."""

        def oldest() -> int:
            with self.lock:
                return next(iter(self.open), self.sent + 1)

        sent = self.sent
        until(lambda: oldest() > sent, "the open requests to be answered")


class RestClients:
    """They send proposals, singly and in lists, to any server until one decides."""

    def __init__(self, servers: list[Any], book: Book, seed: int) -> None:
        self.servers, self.book, self.seed = servers, book, seed
        self.agent = servers[0].token("write:decisions")
        self.approver = servers[0].token("write:approvals", user="lead", group="finance")
        # How far behind this machine's clock the latest new decision was recorded.
        self.seconds_behind = 0.0

    def post(self, server: Any, path: str, body: object, token: str | None = None) -> tuple[str, Any]:
        # A dead server's port may be another program's by now.
        if server.process.poll() is not None:
            return "cut off", {"detail": "the server is down"}
        try:
            answer = server.request("POST", path, body, token=token or self.agent)
        except (OSError, http.client.HTTPException) as error:
            return "cut off", {"detail": repr(error)}
        assert answer.text.startswith("{"), f"{path} at {server.url} gave {answer.status}: {answer.text}"
        return str(answer.status), answer.json

    def ask(self, server: Any, bodies: list[Json]) -> list[str]:
        """One attempt. Gives the status of each proposal."""
        status, reply = self.post(server, "/v1/decisions", bodies if len(bodies) > 1 else bodies[0])
        replies = reply["decisions"] if status == "200" and len(bodies) > 1 else [reply] * len(bodies)
        statuses = []
        for body, told in zip(bodies, replies, strict=True):
            if problem := told.get("error") if status == "200" else told:
                row = {"status": str(problem.get("status", status)), "error": problem["detail"]}
                if row["status"] == "503" and "clock" in row["error"]:
                    self.book.count("rest refused for the clock")
            else:
                row = told | {"event_id": told["id"]}
                assert told["goes_ahead"] == (told["outcome"] == "allow"), told
                if told["status"] == "decided":
                    self.seconds_behind = time.time() - datetime.fromisoformat(told["recorded_at"]).timestamp()
            self.book.add("answers", row | {"interface": "rest", "name": body["target"]})
            self.book.count(f"rest {row['status']}")
            statuses.append(row["status"])
        return statuses

    def decide(self, bodies: list[Json], rng: Random) -> None:
        """The trial's own waits end a run in which nothing is decided any more."""
        while self.servers:
            statuses = self.ask(rng.choice(self.servers), bodies)
            is_open = (status in ("429", "503", "cut off") for status in statuses)
            if not (bodies := list(itertools.compress(bodies, is_open))):
                return
            self.book.count("retry: refused or cut off", len(bodies))
            time.sleep(0.25)

    def run(self, name: str, rate: float, over: threading.Event) -> None:
        rng, whims, numbers = Random(f"{self.seed}/{name}"), Random(f"{self.seed}/{name}/servers"), itertools.count()
        while not over.is_set():
            size = rng.choice([1, 1, 20])
            self.decide([self.book.proposed(proposal(rng, f"{name}-{next(numbers)}")) for _ in range(size)], whims)
            over.wait(size / rate)

    def follow_up(self, kafka: KafkaClients, over: threading.Event) -> None:
        """Repeats what was decided over Kafka. Grants its holds, and releases each in every way at once."""
        rng = Random(f"{self.seed}/approvals")
        with ThreadPoolExecutor() as pool:
            while not over.wait(rng.uniform(2, 6)):
                if kafka.decided:
                    self.book.count("retry: through the other interface")
                    self.decide([kafka.decided.pop()], rng)
                if not kafka.held:
                    continue
                hold, body = kafka.held.pop()
                path = f"/v1/approvals/{hold}/{{}}?tenant={body['tenant']}"
                self.post(rng.choice(self.servers), path.format("grant"), {}, self.approver)
                if kafka.sends_messages:
                    with kafka.lock:
                        kafka.say("release", body, hold)
                    # The release over Kafka sometimes gets a head start.
                    time.sleep(rng.choice([0, 0.5]))
                for _ in range(2):
                    for release in [pool.submit(self.post, at, path.format("release"), body) for at in self.servers]:
                        if release.result()[0] == "200":
                            self.book.add("releases", {"hold": hold})
                            self.book.count("releases")
