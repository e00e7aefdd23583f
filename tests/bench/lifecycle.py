"""The section that times a receipt, a grant and a release against a decision, through a server on Kafka."""

from bench import HERE, Bench
from client import served
from cluster import deployment
from measure import agree
from report import Section

TENANT = "main"
RATIO_MAX = 2
ROUNDS = 33
# What the archiver's default interval leaves in the log at 1,000 proposals a second.
TAIL_EVENTS = 30_000
LIST_LENGTH = 500


def lifecycle(bench: Bench, out: Section) -> None:
    """The tenant has as many events in the archive as in the log."""
    with (
        deployment(bench, HERE / "soak.yaml") as site,
        site.start(bench.binary, "run", "chainer"),
        served(site, TENANT) as (_, client),
    ):
        for is_archived in (True, False):
            for _ in range(TAIL_EVENTS // LIST_LENGTH):
                answers = client.call("/v1/decisions", [{"agent": "bench", "action": "bench.allowed"}] * LIST_LENGTH)
                agree("proposals and decisions", LIST_LENGTH, sum("outcome" in each for each in answers["decisions"]))
            if is_archived:
                site.run("archive")
                client.connection.close()
        for number in range(ROUNDS * bench.repeat):
            client.hold_and_run(number)
    out.figure("A decision through a server on Kafka", client.median("Decide") * 1000, "ms")
    for name in ("Receipt", "Grant", "Release"):
        out.figure(f"{name} on Kafka against a decision", client.median(name) / client.median("Decide"), most=RATIO_MAX)
