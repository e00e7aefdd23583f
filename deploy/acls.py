#!/usr/bin/env python3
"""Gives a Kafka account the rights of one role, and no others. docs/security.md describes the roles.

    deploy/acls.py grant chainer User:chainer
    deploy/acls.py grant agent User:acme-bot --tenant acme
    deploy/acls.py revoke agent User:acme-bot --tenant acme
    deploy/acls.py show chainer

It reads PRECEDENT_KAFKA, PRECEDENT_KAFKA_PROPERTY and PRECEDENT_TOPIC_PREFIX as precedent does. `grant` and `revoke`
need the confluent-kafka package, and an account that may alter the cluster's ACLs.
"""

import argparse
import os
import re
import sys
from typing import Any, NamedTuple

TIMEOUT = 20.0


class Right(NamedTuple):
    """An operation on a resource, in Kafka's words. Read and Write imply Describe."""

    operation: str
    resource: str
    pattern: str
    name: str


def may(operation: str, resource: str, *names: str) -> set[Right]:
    """A name that ends in `*` stands for all that start so."""
    return {
        Right(operation, resource, "PREFIXED" if name.endswith("*") else "LITERAL", name.removesuffix("*"))
        for name in names
    }


# Names lack the installation's prefix here. A reader that joins no group still has to name one.
CONNECT = may("DESCRIBE", "TOPIC", "decisions", "audit", "state") | may("DESCRIBE", "GROUP", "reader")
READ_TRAIL = CONNECT | may("READ", "TOPIC", "audit")
SEE_LAG = may("DESCRIBE", "TOPIC", "requests", "requests.*") | may(
    "DESCRIBE", "GROUP", "evaluator", "chainer-progress", "archiver-progress"
)
RECORD = (
    READ_TRAIL
    | may("WRITE", "TOPIC", "decisions")
    | may("READ", "TOPIC", "replies", "config")
    | may("DESCRIBE", "GROUP", "chainer")
)
SET_DEFAULT_POLICY = may("WRITE", "TRANSACTIONAL_ID", "_default")

ROLES = {
    "evaluator": CONNECT
    | SEE_LAG
    | may("READ", "TOPIC", "requests", "requests.*", "config")
    | may("READ", "GROUP", "evaluator")
    | may("WRITE", "TOPIC", "decisions"),
    "chainer": READ_TRAIL
    | SEE_LAG
    | may("READ", "TOPIC", "decisions", "state", "config")
    | may("READ", "GROUP", "chainer", "chainer-progress")
    | may("WRITE", "TOPIC", "audit", "state", "config", "answers", "answers.*", "rejected", "replies")
    | may("WRITE", "TOPIC", "notices", "notices.*")
    | may("WRITE", "TRANSACTIONAL_ID", "chainer.*"),
    "archiver": READ_TRAIL | SEE_LAG | may("READ", "GROUP", "archiver", "archiver-progress"),
    "server": RECORD | SET_DEFAULT_POLICY | SEE_LAG,
    "operator": RECORD | SET_DEFAULT_POLICY,
    "auditor": READ_TRAIL,
    "setup": CONNECT
    | may("CREATE", "TOPIC", "*")
    | may("DESCRIBE", "TOPIC", "*")
    | may("READ", "TOPIC", "config")
    | may("WRITE", "TOPIC", "config"),
    "doctor": READ_TRAIL
    | may("DESCRIBE", "TOPIC", "*")
    | may("DESCRIBE_CONFIGS", "TOPIC", "*")
    | may("DESCRIBE", "GROUP", "evaluator", "chainer", "archiver")
    | may("READ", "TOPIC", "config"),
    "agent": may("WRITE", "TOPIC", "requests.{tenant}")
    | may("READ", "TOPIC", "answers.{tenant}", "notices.{tenant}")
    | may("DESCRIBE", "GROUP", "agent"),
}


def rights(role: str, prefix: str, tenant: str | None = None) -> list[Right]:
    """The role's rights under their full names, less those that another implies."""
    given = ROLES[role]
    implied = {right._replace(operation="DESCRIBE") for right in given if right.operation in ("READ", "WRITE")}
    return sorted(right._replace(name=f"{prefix}.{right.name.format(tenant=tenant)}") for right in given - implied)


def client_settings() -> dict[str, Any]:
    if not (brokers := os.environ.get("PRECEDENT_KAFKA")):
        sys.exit("acls: set PRECEDENT_KAFKA to the brokers")
    lines = [line.partition("=") for line in os.environ.get("PRECEDENT_KAFKA_PROPERTY", "").split("\n") if line]
    if not all(equals for _, equals, _ in lines):
        sys.exit("acls: write each line of PRECEDENT_KAFKA_PROPERTY as KEY=VALUE")
    return {key.strip(): value for key, _, value in lines} | {"bootstrap.servers": brokers}


def change(action: str, principal: str, wanted: list[Right]) -> None:
    # Imported here, so that `show` needs nothing but Python.
    from confluent_kafka import KafkaException, admin

    kind = admin.AclBinding if action == "grant" else admin.AclBindingFilter  # type: ignore[attr-defined]
    bindings: list[Any] = [
        kind(right.resource, right.name, right.pattern, principal, "*", right.operation, "ALLOW") for right in wanted
    ]
    try:
        client = admin.AdminClient(client_settings())
        send = client.create_acls if action == "grant" else client.delete_acls
        results = [outcome.result() for outcome in send(bindings, request_timeout=TIMEOUT).values()]
    except KafkaException as error:
        sys.exit(f"acls: cannot {action}: {error.args[0].str()}; check that this account may alter the cluster's ACLs")
    if action == "revoke" and not any(results):
        sys.exit(f"acls: {principal} had none of these rights; check the name, the role and the prefix")


def name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        raise argparse.ArgumentTypeError("use letters, digits, `.`, `_` and `-`")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["grant", "revoke", "show"])
    parser.add_argument("role", choices=ROLES)
    parser.add_argument("principal", nargs="?", help="the account, such as User:chainer")
    parser.add_argument("--tenant", type=name, help="the tenant of an agent")
    parser.add_argument("--topic-prefix", type=name, default=os.environ.get("PRECEDENT_TOPIC_PREFIX", "precedent"))
    args = parser.parse_args()
    if (args.role == "agent") != bool(args.tenant):
        parser.error("an agent needs --tenant, and no other role can be confined to one")
    wanted = rights(args.role, args.topic_prefix, args.tenant)
    if args.action != "show":
        if not re.fullmatch(r"\w+:[^*].*", args.principal or ""):
            parser.error("name one account, such as User:chainer")
        change(args.action, args.principal, wanted)
    for right in wanted:
        print(f"{right.operation:17}{right.resource:17}{right.pattern:9}{right.name}")


if __name__ == "__main__":
    main()
