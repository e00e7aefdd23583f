"""Services as a monitoring system sees them: their metrics, probes and logs. And an operator's mistake."""

import http.client
import json
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka.admin import AdminClient, NewPartitions
from gate import PATIENCE, Gate, until
from prometheus_client.openmetrics.parser import text_string_to_metric_families


class Metrics:
    """One scrape, read by Prometheus's own strict parser of OpenMetrics."""

    def __init__(self, text: str) -> None:
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def values(self, name: str, **labels: str) -> list[float]:
        return [each.value for each in self.samples if each.name == name and labels.items() <= each.labels.items()]

    def total(self, name: str, **labels: str) -> float | None:
        """None if there is no such series."""
        return sum(values) if (values := self.values(name, **labels)) else None


class Watched:
    """A service with its metrics on a free loopback port."""

    def __init__(self, gate: Gate, *args: object) -> None:
        self.process = gate.start(*args, "--metrics-listen", "127.0.0.1:0")
        self.url = until(self.greeting, "the metrics port")

    def greeting(self) -> str | None:
        text = self.process.log.read_text()
        assert self.process.poll() is None, f"the service ended:\n{text}"
        lines = [line for line in text.split("\n")[:-1] if '"message":"metrics"' in line]
        return json.loads(lines[0])["url"] if lines else None

    def get(self, path: str) -> tuple[int, str]:
        with closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def status(self, path: str) -> int:
        return self.get(path)[0]

    def scrape(self) -> Metrics:
        status, text = self.get("/metrics")
        assert status == 200, text
        return Metrics(text)

    def wait_for(self, name: str, value: float, **labels: str) -> None:
        until(lambda: self.scrape().total(name, **labels) == value, f"{name}{labels} to be {value}")

    def logged(self) -> list[dict[str, Any]]:
        """Fails on a line that is not JSON."""
        return [json.loads(line) for line in self.process.log.read_text().splitlines()]


def add_partition(gate: Gate, topic: str) -> None:
    admin = AdminClient({"bootstrap.servers": gate.env["PRECEDENT_KAFKA"]})
    name = f"{gate.env['PRECEDENT_TOPIC_PREFIX']}.{topic}"

    def count() -> int:
        return len(admin.list_topics(name, PATIENCE).topics[name].partitions)

    wanted = count() + 1
    admin.create_partitions([NewPartitions(name, wanted)])[name].result()
    until(lambda: count() == wanted, "the new partition")
