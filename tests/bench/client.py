"""A REST client that times its calls, and the life of one held action."""

import contextlib
import http.client
import json
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from cluster import Deployment
from measure import BenchError, Service, agree
from rest import await_listening, free_address

Json = dict[str, Any]


class Client:
    """One connection to a server."""

    def __init__(self, address: str, token: str) -> None:
        self.address, self.token = address, token
        self.connection = http.client.HTTPConnection(address)
        self.seconds: dict[str, list[float]] = {}

    def call(self, path: str, body: Json | list[Json] | None = None) -> Json:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        if body is None:
            self.connection.request("GET", path, headers=headers)
        else:
            self.connection.request("POST", path, json.dumps(body), headers)
        response = self.connection.getresponse()
        text = response.read()
        if response.status >= 300:
            raise BenchError(f"{path} gave {response.status}: {text!r}")
        answer: Json = json.loads(text)
        return answer

    def timed(self, name: str, work: Callable[[], Json]) -> Json:
        started = time.perf_counter()
        answer = work()
        self.seconds.setdefault(name, []).append(time.perf_counter() - started)
        return answer

    def median(self, name: str) -> float:
        return statistics.median(self.seconds[name])

    def hold_and_run(self, number: int) -> None:
        """Proposes an action that the policy holds, and then grants it, releases it and sends its receipt."""
        proposal = {"id": f"held-{number}", "agent": "bench", "action": "bench.held"}
        decision = self.timed("Decide", lambda: self.call("/v1/decisions", proposal))
        agree("the outcome and the policy's", decision["outcome"], "require_approval")
        hold = f"/v1/approvals/{decision['id']}"
        self.timed("Grant", lambda: self.call(f"{hold}/grant", {}))
        self.timed("Release", lambda: self.call(f"{hold}/release", proposal))
        self.timed("Receipt", lambda: self.call("/v1/receipts", {"decision": decision["id"]}))


@contextlib.contextmanager
def served(site: Deployment, tenant: str) -> Iterator[tuple[Service, Client]]:
    """A server on Kafka, and a client that may do anything in one tenant."""
    token = json.loads(site.run("token", "create", "--scope", "admin", "--tenant", tenant, "--user", "approver").output)
    address = free_address()
    with site.start(site.bench.binary, "serve", "--no-stand-in", "--listen", address) as server:
        await_listening(server, address)
        yield server, Client(address, token["token"])


def state_mib(address: str) -> float:
    """The memory that a chainer says the state of its partitions takes."""
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("precedent_state_bytes{")) / 2**20
