"""A broker of its own that asks for SASL and enforces ACLs, and clients that sign in to it."""

import json
import os
import re
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from gate import PATIENCE, ROOT, until
from kafka_agent import ANSWER

USUAL_PORT = int(os.environ.get("PRECEDENT_STACK_PORT", "19092"))
# Tests run side by side, so each worker has ports of its own.
OWN_PORT = USUAL_PORT + 50 + 10 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
# The controller's listener is the broker's own, and has no SASL.
BROKER = """
listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
listener.name.plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
username="admin" password="{password}" {users};
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin;User:ANONYMOUS
"""
# At this level the authorizer logs what it allows, as well as what it denies.
LOGGING = """
appender.out.type=Console
appender.out.name=out
rootLogger.level=INFO
rootLogger.appenderRef.out.ref=out
logger.acl.name=kafka.authorizer.logger
logger.acl.level=DEBUG
"""
RULING = re.compile(r"User:(\S+) is (Allowed|Denied) operation = (\w+) .* on resource = (\w+):LITERAL:(\S+)")


def password(account: str) -> str:
    return f"password-of-{account}"


class Cluster:
    def __init__(self, folder: Path, settings: dict[str, str]) -> None:
        self.folder, self.settings = folder, settings

    def sign_in(self, account: str) -> dict[str, Any]:
        return {
            "bootstrap.servers": self.settings["PRECEDENT_KAFKA"],
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": account,
            "sasl.password": password(account),
        }

    def environment(self, account: str) -> dict[str, str]:
        lines = "\n".join(f"{key}={value}" for key, value in self.sign_in(account).items())
        return self.settings | {"PRECEDENT_KAFKA_PROPERTY": lines}

    def acls(self, *args: str, account: str = "admin") -> subprocess.CompletedProcess[str]:
        command = [sys.executable, str(ROOT / "deploy/acls.py"), *args]
        return subprocess.run(command, env=self.environment(account), capture_output=True, text=True, check=False)

    def rulings(self, verdict: str) -> set[tuple[str, str, str, str]]:
        """The account, operation, kind of resource and name of all that the broker has `Allowed` or `Denied`."""
        found = RULING.findall((self.folder / "kafka.log").read_text())
        return {
            (account, operation, kind.upper().replace("LID", "L_ID"), name)
            for account, given, operation, kind, name in found
            if given == verdict
        }

    def write(self, account: str, topic: str, value: bytes, **record: Any) -> None:
        """Raises the broker's refusal."""
        producer, errors = Producer(self.sign_in(account) | {"linger.ms": 0}), []
        producer.produce(f"precedent.{topic}", value, on_delivery=lambda error, _: errors.append(error), **record)
        assert producer.flush(PATIENCE) == 0
        if errors[0]:
            raise KafkaException(errors[0])

    def read(self, account: str, topic: str, group: str = "agent") -> list[Message]:
        """Every committed record of a topic. Raises the broker's refusal."""
        settings = {"group.id": f"precedent.{group}", "enable.auto.commit": False, "enable.partition.eof": True}
        with closing(Consumer(self.sign_in(account) | settings | {"fetch.wait.max.ms": 10})) as consumer:
            (described,) = consumer.list_topics(f"precedent.{topic}", PATIENCE).topics.values()
            if described.error:
                raise KafkaException(described.error)
            unread, found = set(described.partitions), []
            consumer.assign([TopicPartition(f"precedent.{topic}", number, OFFSET_BEGINNING) for number in unread])
            while unread:
                message = until(lambda: consumer.consume(1, 0.5), f"the end of {topic}")[0]
                if not (error := message.error()):
                    found.append(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
                else:
                    raise KafkaException(error)
            return found

    def ask(self, account: str, suffix: str, request: bytes | dict[str, Any], *headers: tuple[str, bytes]) -> Any:
        """The answer to a request on `requests<suffix>`."""
        mine = uuid.uuid4().bytes
        value = request if isinstance(request, bytes) else json.dumps(request).encode()
        self.write(account, f"requests{suffix}", value, headers=[*headers, ("correlation", mine)])

        def answered() -> list[Any]:
            answers = (ANSWER.decode(message.value() or b"") for message in self.read(account, f"answers{suffix}"))
            return [answer for answer in answers if answer["correlation"] == mine]

        return until(answered, "an answer")[0]


@contextmanager
def own_stack(folder: Path, port: int, broker_settings: str, java_options: str) -> Iterator[dict[str, str]]:
    """Gives the settings of a further stack."""
    environment = os.environ | {
        "PRECEDENT_STACK_DIR": str(folder),
        "PRECEDENT_STACK_NODES": "1",
        "PRECEDENT_STACK_PORT": str(port),
        "PRECEDENT_STACK_BROKER_SETTINGS": broker_settings,
        "JAVA_TOOL_OPTIONS": java_options,
    }
    script = ROOT / "deploy/local-stack"
    try:
        printed = subprocess.check_output([script, "up"], env=environment, text=True)
        yield dict(line.split("=", 1) for line in printed.splitlines())
    finally:
        subprocess.run([script, "down"], env=environment, check=True)


@contextmanager
def secured(folder: Path, accounts: list[str]) -> Iterator[Cluster]:
    """A stack beside the tests' usual one. No account but `admin` has any right yet."""
    users = " ".join(f'user_{account}="{password(account)}"' for account in ["admin", *accounts])
    (logging := folder / "log4j2.properties").write_text(LOGGING)
    broker = BROKER.format(password=password("admin"), users=users)
    with own_stack(folder / "stack", OWN_PORT, broker, f"-Dlog4j2.configurationFile={logging}") as settings:
        yield Cluster(folder / "stack", settings)
