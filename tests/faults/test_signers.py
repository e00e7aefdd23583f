"""Processes that share a keys folder do not hold each other up."""

import signal

import proxy
from checker import unverified
from fleet import says
from gate import Gate, until
from trails import archived

POLICY = "version: 1\ndefault: allow\nrules: []\n"
CALL = {"tenant": "shop", "agent": "billing", "action": "pay"}
SIGN = ["audit", "checkpoint", "--tenant", "shop"]


def test_a_signer_suspended_at_any_request_holds_no_other_up(kafka):
    kafka.apply(POLICY)
    kafka.decide(CALL)
    with proxy.started(kafka.env["AWS_ENDPOINT"]) as store, Gate(kafka.folder / "slow") as slow:
        slow.env = kafka.env | {"AWS_ENDPOINT": store.url()}
        store.set_mode("slow")
        sleeper, pauses = slow.start(*SIGN), 0

        def is_due():
            return store.count("slow") > pauses or sleeper.poll() is not None

        while until(is_due, "a request") and sleeper.poll() is None:
            sleeper.send_signal(signal.SIGSTOP)
            pauses = store.count("slow")
            signed = kafka.run(*SIGN).stdout
            sleeper.send_signal(signal.SIGCONT)
    assert pauses > 0 and sleeper.returncode == 0 and signed in sleeper.log.read_text()


def test_a_proof_signed_ahead_of_the_archive_does_not_halt_the_archiver(kafka):
    kafka.apply(POLICY)
    last = [kafka.decide(CALL) for _ in range(4)][-1]
    kafka.run("audit", "prove", last["id"])
    archiver = kafka.start("run", "archiver", "--archive-batch", 2, "--archive-interval", "1s")
    until(lambda: says(archiver, "no checkpoint until"), "the archiver to find the signed tree ahead")
    until(lambda: last["id"] in {event["id"] for event in archived(kafka)}, "the last event to be archived")
    assert kafka.stop(archiver) == 0 and "not being archived" not in archiver.log.read_text()
    assert unverified(kafka, len(kafka.events())) == []
