"""Runs the stages under seeded faults while clients keep every answer, then checks what the gate promises."""

import http.client
import io
import json
import random
import signal
import subprocess
import threading
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pyarrow.parquet as pq
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from gate import PATIENCE, until
from kafka_agent import ANSWER, Codec
from trails import contents

EVENT = Codec("event")
PARTITIONS = 2
# The first is the busiest, and the last two get policies of their own.
TENANTS = {"acme": 14, "bolt": 2, "cove": 2, "dune": 2}
HELD_ABOVE = 50
RETRY_AFTER = 4


def policy(rng):
    """Two limits. Their windows are new each time, so their totals must be seeded from the trail."""

    def limit(name, seconds, each_second, **rest):
        window = seconds * 1000 + rng.randrange(1000)
        limit = {"max": seconds * each_second, "window": f"{window}ms", **rest}
        return {"id": name, "match": {"action": "pay"}, "limit": limit, "outcome": "block"}

    large = {"match": {"action": "pay"}, "when": {"args.amount": {"gt": HELD_ABOVE}}, "approvers": ["finance"]}
    rules = [
        limit("budget", rng.randint(5, 30), rng.randint(30, 60), per=["agent"], sum="args.amount"),
        limit("pace", rng.randint(2, 10), rng.randint(2, 6), per=["agent", "session"]),
        {"id": "large", **large, "outcome": "require_approval"},
    ]
    # A switch from a version that masks the note to one that reads it makes requests in flight start again.
    if rng.random() < 0.5:
        return json.dumps({"version": 1, "default": "allow", "rules": rules, "record": {"mask": ["context.note"]}})
    noted = {"id": "noted", "match": {"action": "pay"}, "when": {"context.note": {"eq": "stop"}}, "outcome": "block"}
    return json.dumps({"version": 1, "default": "allow", "rules": [*rules, noted]})


def name_in(answer):
    return answer["correlation"].decode().split()[1]


def proposal(rng, number):
    """Its `target` names it, since one in five has no id."""
    held, name = rng.random() < 0.01, f"call-{number}"
    return ({"id": name} if number % 5 else {}) | {
        "target": name,
        "tenant": rng.choices(list(TENANTS), list(TENANTS.values()))[0],
        "agent": "treasury" if held else f"agent-{rng.randrange(3)}",
        "session": f"session-{rng.randrange(4)}",
        "action": "pay",
        "args": {"amount": HELD_ABOVE + 1 if held else rng.randint(1, HELD_ABOVE)},
        "context": {"note": "go"},
    }


class Store(ThreadingHTTPServer):
    """A proxy in front of S3. Its `mode` is `up`, `down`, or `forgetful`: it stores an object and reports a failure."""

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), Relay)
        self.behind, self.mode, self.failed = urlsplit(endpoint).netloc, "up", 0
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Clients are killed in the middle of requests."""

    def close(self):
        self.shutdown()
        self.server_close()


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        length = int(self.headers.get("Content-Length", 0))
        body, mode = self.rfile.read(length), self.server.mode
        if len(body) < length:
            raise ConnectionError
        if mode != "down":
            with closing(http.client.HTTPConnection(self.server.behind, timeout=PATIENCE)) as behind:
                behind.request(self.command, self.path, body, dict(self.headers))
                reply = behind.getresponse()
                status, headers, body = reply.status, reply.getheaders(), reply.read()
        if mode == "down" or (mode == "forgetful" and self.path.endswith(".parquet") and self.command == "PUT"):
            self.server.failed += 1
            status, headers, body = 503, [], b""
        self.send_response_only(status)
        headers = {name.lower(): value for name, value in headers if name.lower() != "transfer-encoding"}
        for name, value in ({"content-length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


def reader(gate, topic):
    consumer = Consumer(
        {
            "bootstrap.servers": gate.env["PRECEDENT_KAFKA"],
            "group.id": f"{gate.env['PRECEDENT_TOPIC_PREFIX']}-checker",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 50,
        }
    )
    topic = f"{gate.env['PRECEDENT_TOPIC_PREFIX']}.{topic}"
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(PARTITIONS)])
    return consumer


def records(gate, topic):
    """Every committed record of a topic."""
    found, ended, deadline = [], set(), time.monotonic() + PATIENCE
    with closing(reader(gate, topic)) as consumer:
        while len(ended) < PARTITIONS:
            assert time.monotonic() < deadline, f"gave up reading {topic}"
            if (message := consumer.poll(0.1)) is None:
                continue
            if not message.error():
                found.append(message)
                deadline = time.monotonic() + PATIENCE
            elif message.error().code() == KafkaError._PARTITION_EOF:
                ended.add(message.partition())
            else:
                raise KafkaException(message.error())
    return found


class Clients:
    """They send a proposal again when told to. If it has an id, also when its answer is late, and now and then anyway."""

    def __init__(self, gate, seed, rate):
        self.gate, self.rate = gate, rate
        self.rng, self.whims = random.Random(f"{seed}/proposals"), random.Random(f"{seed}/retries")
        self.producer = Producer({"bootstrap.servers": gate.env["PRECEDENT_KAFKA"], "enable.idempotence": True})
        self.proposals, self.answers, self.held = {}, [], deque()
        # The time of the next retry for each undecided id, and the correlations that have no answer yet.
        self.due, self.unanswered = {}, set()
        self.sent, self.newest_answered, self.decided = 0, 0, Counter()

    def send(self, name, patience=RETRY_AFTER):
        self.sent += 1
        self.unanswered.add(self.sent)
        topic, body = f"{self.gate.env['PRECEDENT_TOPIC_PREFIX']}.requests", self.proposals[name]
        if "id" in body:
            self.due[name] = time.monotonic() + patience
        # With no regard for keys, so that a retry may overtake its original.
        partition = self.whims.randrange(PARTITIONS)
        headers = {"correlation": f"{self.sent} {name}"}
        self.producer.produce(topic, json.dumps(body), partition=partition, headers=headers)

    def receive(self, answer):
        self.answers.append(answer)
        number, name = int(answer["correlation"].split()[0]), name_in(answer)
        self.unanswered.discard(number)
        self.newest_answered = max(self.newest_answered, number)
        if answer["status"] == "retry":
            self.send(name)
        else:
            self.due.pop(name, None)
        if answer["status"] == "decided":
            self.decided[answer["tenant"]] += 1
            if answer["decision"]["outcome"] == "require_approval":
                self.held.append(answer)
            if answer["id"] and self.whims.random() < 0.02:
                self.send(name)

    def run(self, over):
        """Proposes until `over` is set, then waits for what is still open."""
        last, credit, deadline = time.monotonic(), 0, float("inf")
        with closing(reader(self.gate, "answers")) as consumer:
            while not over.is_set() or self.due or self.unanswered:
                now = time.monotonic()
                assert now < deadline, f"{len(self.unanswered)} requests got no answer"
                if not over.is_set():
                    credit, last, deadline = min(credit + (now - last) * self.rate, self.rate), now, now + PATIENCE
                while credit >= 1:
                    new, credit = proposal(self.rng, len(self.proposals)), credit - 1
                    self.proposals[new["target"]] = new
                    self.send(new["target"])
                for name in [name for name, due in self.due.items() if due < now]:
                    self.send(name, 4 * RETRY_AFTER)
                self.producer.poll(0)
                for message in consumer.consume(2000, 0.03):
                    if not message.error():
                        self.receive(ANSWER.decode(message.value()))
        self.producer.flush(PATIENCE)


class Trial:
    """Lanes run side by side. Each plays its faults in a seeded order, all of them once, and again while time lasts."""

    def __init__(self, gate, store, seed, rate):
        self.gate, self.store, self.seed = gate, store, seed
        self.clients = Clients(gate, seed, rate)
        self.workers, self.injected, self.releases = {}, [], []
        self.starting, self.batch, self.traffic = threading.Lock(), None, None

    def start(self, stage, rng):
        options = []
        if stage == "archiver":
            self.batch = rng.choice([size for size in (70, 190, 1100, 65536) if size != self.batch])
            options = ["--archive-interval", "1s", "--archive-batch", self.batch]
        with self.starting:
            return self.gate.start("run", stage, *options)

    def in_charge(self, stage, worker):
        """Waits until a worker does all of its stage's work."""
        if stage != "evaluator":
            until(lambda: worker.log.read_text().count("taking over") >= PARTITIONS, f"a new {stage} to take over")
        self.flowing()

    def flowing(self):
        sent = self.clients.sent
        until(lambda: self.clients.newest_answered > sent or self.traffic.done(), "a new request to be answered")
        assert not self.traffic.done(), f"the clients ended early: {self.traffic.result()}"

    def stop(self, worker):
        # Until it has said so, it may have no handler for the signal.
        until(lambda: "started" in worker.log.read_text(), "a worker to start")
        self.end(self.gate.stop, worker, 0)

    def end(self, how, worker, expected):
        status = how(worker)
        assert status == expected, f"a worker ended with status {status}:\n{worker.log.read_text()}"

    def kill(self, stage, rng):
        self.end(self.gate.kill, self.workers[stage], -signal.SIGKILL)
        self.workers[stage] = self.start(stage, rng)
        self.in_charge(stage, self.workers[stage])

    def kill_twice(self, stage, rng):
        """The second kill meets the successor while it restores its state or works off the backlog."""
        self.end(self.gate.kill, self.workers[stage], -signal.SIGKILL)
        self.workers[stage] = successor = self.start(stage, rng)
        until(lambda: "taking over" in successor.log.read_text(), f"a new {stage} to take over")
        time.sleep(rng.uniform(0, 0.5))
        self.kill(stage, rng)

    def pause(self, stage, rng):
        zombie = self.workers[stage]
        zombie.send_signal(signal.SIGSTOP)
        self.workers[stage] = self.start(stage, rng)
        self.in_charge(stage, self.workers[stage])
        zombie.send_signal(signal.SIGCONT)
        self.drop_one(stage, zombie, rng)

    def scale(self, stage, rng):
        self.drop_one(stage, self.start(stage, rng), rng)

    def drop_one(self, stage, other, rng):
        """Lets two workers share a stage for a while, then stops either."""
        pair = [self.workers[stage], other]
        time.sleep(rng.uniform(1, 3))
        self.workers[stage] = pair.pop(rng.randrange(2))
        self.stop(pair[0])
        self.flowing()

    def break_store(self, mode, rng):
        failed, self.store.mode = self.store.failed, mode
        try:
            until(lambda: self.store.failed > failed, f"a request to meet S3 {mode}")
            time.sleep(rng.uniform(0, 3))
        finally:
            self.store.mode = "up"
        time.sleep(rng.uniform(2, 5))

    def switch(self, scope, rng):
        tenant = ["--tenant", rng.choice(list(TENANTS)[2:])] if scope == "tenant" else []
        command = ["policy", "apply", self.gate.write("next.yaml", policy(rng)), "--yes", "--no-replay", *tenant]
        until(lambda: self.gate.run(*command, status=None).returncode == 0, "a policy to be applied")
        time.sleep(rng.uniform(1, 4))

    def approve(self, _, rng):
        """Grants a hold, and releases it twice at once. Any of these commands may fail under a fault."""

        def attempt():
            answer = until(lambda: self.clients.held and self.clients.held.pop(), "a hold")
            name = [answer["decision"]["event_id"], "--tenant", answer["tenant"]]
            self.gate.run("approvals", "grant", *name, "--as", "lead", "--group", "finance", status=None)
            body = json.dumps(self.clients.proposals[name_in(answer)])
            with ThreadPoolExecutor() as pool:
                both = [
                    pool.submit(self.gate.run, "approvals", "release", *name, stdin=body, status=None) for _ in "12"
                ]
            released = [name[0] for release in both if release.result().returncode == 0]
            self.releases += released
            return released

        until(attempt, "a release")
        time.sleep(rng.uniform(1, 3))

    def lane(self, name, deck, goes_on):
        rng = random.Random(f"{self.seed}/{name}")
        rounds = 0
        while rounds == 0 or goes_on():
            for fault, subject in rng.sample(deck, len(deck)):
                if rounds == 0 or goes_on():
                    time.sleep(rng.uniform(0.2, 1.5))
                    fault(subject, rng)
                    self.injected.append(f"{fault.__name__} {subject}")
            rounds += 1

    def run(self, seconds, stretch):
        """Policies stay as they are for the busiest tenant's first `stretch` decisions; `seconds` count from then."""
        rng, over, end, lanes = random.Random(self.seed), threading.Event(), float("inf"), []
        self.workers = {stage: self.start(stage, rng) for stage in ("chainer", "evaluator", "archiver")}
        until(lambda: "taking over" in self.workers["chainer"].log.read_text(), "the first chainer")
        self.gate.apply(policy(rng))
        decks = {stage: [(fault, stage) for fault in (self.kill, self.pause, self.scale)] for stage in self.workers}
        for stage in ("chainer", "archiver") if seconds else ():
            decks[stage].append((self.kill_twice, stage))
        decks["store"] = [(self.break_store, "down"), (self.break_store, "forgetful")]
        decks["approvals"] = [(self.approve, "hold")] * 2

        def goes_on():
            return not over.is_set() and time.monotonic() < end and not any(lane.done() for lane in lanes)

        with ThreadPoolExecutor(len(decks) + 1) as pool:
            self.traffic = pool.submit(self.clients.run, over)
            try:
                self.flowing()
                lanes += [pool.submit(self.lane, name, deck, goes_on) for name, deck in decks.items()]
                while self.clients.decided["acme"] < stretch and goes_on():
                    self.flowing()
                end = time.monotonic() + seconds
                self.lane("policies", [(self.switch, "default"), (self.switch, "tenant")], goes_on)
                for lane in lanes:
                    lane.result()
            finally:
                over.set()
            self.traffic.result()
        self.stop(self.workers["evaluator"])
        self.stop(self.workers["chainer"])


@dataclass
class Evidence:
    proposals: dict  # by id
    requests: list  # the partition and offset of each record on the requests topic
    answers: list  # all that is on the answers topic
    heard: list  # what the clients read from it at the time
    releases: list  # the hold's id, for each `approvals release` that said to go ahead
    topic: list
    archive: list
    trail: list  # from `audit export`
    injected: list


def archived(gate):
    files = [data for name, data in contents(gate, f"{gate.archive}/events").items() if name.endswith(".parquet")]
    tables = [pq.ParquetFile(io.BytesIO(data)).read() for data in files]
    return [row for table in tables for row in table.to_pylist(maps_as_pydicts="strict")]


def has_archived(gate, count):
    # A merge may remove a file after it was listed.
    with suppress(OSError):
        return len({row["id"] for row in archived(gate)}) >= count


def run_trial(gate, seed, seconds=0, rate=100, stretch=0):
    endpoint = gate.env["AWS_ENDPOINT"]
    with closing(Store(endpoint)) as store:
        gate.env["AWS_ENDPOINT"] = store.url
        trial = Trial(gate, store, seed, rate)
        trial.run(seconds, stretch)
        gate.env["AWS_ENDPOINT"] = endpoint
        topic = [EVENT.decode(record.value()) for record in records(gate, "audit")]
        # The archiver that met the faults must catch up by itself.
        until(lambda: has_archived(gate, len(topic)), "the archiver to catch up")
        trial.stop(trial.workers["archiver"])
    return Evidence(
        proposals=trial.clients.proposals,
        requests=[(record.partition(), record.offset()) for record in records(gate, "requests")],
        answers=[ANSWER.decode(record.value()) for record in records(gate, "answers")],
        heard=trial.clients.answers,
        releases=trial.releases,
        topic=topic,
        archive=archived(gate),
        trail=gate.events(),
        injected=trial.injected,
    )


def history(seed, count):
    """Proposals with times. `ingest` must derive the ids that are missing."""
    rng, start = random.Random(f"{seed}/history"), datetime(2024, 3, 1, 23, 59, 50, tzinfo=UTC)
    for number in range(count):
        yield proposal(rng, number) | {"time": (start + timedelta(milliseconds=10 * number)).isoformat()}


def ingest_under_kills(gate, path, seed):
    """Kills `ingest` later each time, until a run ends by itself. Gives the number of kills."""
    rng, delay, kills = random.Random(f"{seed}/ingest"), 0.03, 0
    while True:
        process = gate.start("ingest", path)
        with suppress(subprocess.TimeoutExpired):
            process.wait(delay)
        if (status := gate.kill(process)) != -signal.SIGKILL:
            assert status == 0, process.log.read_text()
            return kills
        assert delay < PATIENCE, "gave up waiting for ingest"
        delay, kills = delay * rng.uniform(1.5, 2.2), kills + 1


def decisions(trail):
    return [event for event in trail if event["kind"] == "action.decided"]


def check_recorded(run):
    """Every proposal is in the trail once, as it was sent, and every answer to it says what the trail says."""
    events = defaultdict(list)
    for event in decisions(run.trail):
        events[event["target"]].append(event)
    for name in run.proposals.keys() | events.keys():
        if len(events[name]) != 1 or name not in run.proposals:
            yield f"{name} is in the trail {len(events[name])} times"
        elif any(events[name][0][field] != run.proposals[name][field] for field in ("tenant", "agent", "args")):
            yield f"{name} was recorded with other content"
    for answer in run.heard + run.answers:
        if answer["status"] == "retry":
            continue
        told = answer["decision"] or {}
        told = told | {"id": told.get("event_id")}
        fields = ("id", "seq", "outcome", "enforced", "rule", "policy_hash")
        if not any(all(event.get(field) == told.get(field) for field in fields) for event in events[name_in(answer)]):
            yield f"the trail does not hold {answer}"


def check_answered(run):
    """Every request record has one answer, and every proposal is `decided` in one of them."""
    places = Counter((answer["request"]["partition"], answer["request"]["offset"]) for answer in run.answers)
    yield from (f"the record at {place} has {places[place]} answers" for place in run.requests if places[place] != 1)
    yield from (f"no record at {place} asked for an answer" for place in places.keys() - set(run.requests))
    decided = Counter(name_in(answer) for answer in run.answers if answer["status"] == "decided")
    yield from (f"{name} was decided {decided[name]} times" for name in run.proposals if decided[name] != 1)


def check_budgets(run):
    """Counts each limit afresh: nothing went ahead above it, and nothing was blocked below it."""
    limits, spent = {}, defaultdict(list)
    for event in run.trail:
        tenant = event["tenant"]
        if event["kind"] == "policy.activated":
            rules = json.loads(event["detail"]["document"])["rules"]
            limits[tenant] = [rule["limit"] for rule in rules if "limit" in rule]
        if event["kind"] not in ("action.decided", "action.released"):
            continue
        # Every limit is per agent, at least.
        at, earlier, is_over = datetime.fromisoformat(event["at"]), spent[tenant, event["agent"]], False
        for limit in limits[tenant]:
            since, total = at - timedelta(milliseconds=int(limit["window"].removesuffix("ms"))), 0
            for then, other in [(at, event), *reversed(earlier)]:
                if then <= since:
                    break
                if all(other[field] == event[field] for field in limit["per"]):
                    total += other["args"]["amount"] if "sum" in limit else 1
            is_over |= total > limit["max"]
        if event["kind"] == "action.released" or event["outcome"] == "allow":
            earlier.append((at, event))
            if is_over:
                yield f"#{event['seq']} of {tenant} overspent"
        elif event["outcome"] == "block" and not is_over:
            yield f"#{event['seq']} of {tenant} was blocked within its limits"


def check_releases(run):
    """A hold is released at most once and after a grant, and only a recorded release says to go ahead."""
    granted, released = set(), Counter()
    for event in run.trail:
        if event["kind"] == "approval.granted":
            granted.add(event["ref"])
        elif event["kind"] == "action.released":
            released[event["ref"]] += 1
            if event["ref"] not in granted or released[event["ref"]] > 1:
                yield f"{event['ref']} was released twice, or with no grant"
    yield from (f"{hold} went ahead more often than the trail says" for hold in Counter(run.releases) - released)


def check_archive(run):
    """The archive holds the audit topic's events, field for field, and no others. Its files may overlap."""
    topic = {(event["tenant"], event["seq"]): event for event in run.topic}
    if len(topic) != len(run.topic):
        yield "the audit topic repeats a seq"
    for row in run.archive:
        if topic.get((row["tenant"], row["seq"])) != row:
            yield f"#{row['seq']} of {row['tenant']} differs from the audit topic"
    yield from (f"{key} is not archived" for key in topic.keys() - {(row["tenant"], row["seq"]) for row in run.archive})
    if sorted(event["hash"] for event in run.trail) != sorted(event["hash"] for event in run.topic):
        yield "the export differs from the audit topic"


def check_chains(gate, *export):
    done = gate.run("audit", "verify", *export, status=None)
    if done.returncode:
        yield done.stdout + done.stderr


def check_replay(gate, count, *export):
    report = gate.json("replay", *export)
    if (report["changed_count"], report["compared"]) != (0, count):
        yield f"replay changed {report['changed_count']} and compared {report['compared']} of {count}"
