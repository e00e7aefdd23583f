"""A bundle proves which range it is for, and that nothing in that range is left out."""

import json
from pathlib import Path

import pytest
from gate import Gate
from trails import fill, stamp

SECOND_DAY = ["--since", stamp(24), "--until", stamp(48)]
# A bundle of two decisions in the first format, whose header is not signed.
UNSIGNED = Path(__file__).with_name("unsigned-range.bundle")


class Bundle:
    """A bundle's header and events, to be edited."""

    def __init__(self, path):
        header, *self.lines = path.read_text(encoding="utf-8").splitlines()
        self.header = json.loads(header)

    def text(self):
        return "\n".join([json.dumps(self.header, separators=(",", ":")), *self.lines]) + "\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fill(Gate(tmp_path_factory.mktemp("original")))


def pack(gate, *filters):
    path = gate.folder / "packed.bundle"
    gate.run("audit", "bundle", *filters, "--out", path)
    return Bundle(path)


@pytest.fixture
def verify(original, tmp_path):
    """Verifies a bundle as an auditor does, who has only the public key."""
    auditor = Gate(tmp_path / "auditor")
    key = original.json("audit", "key")["public_key"]

    def run(bundle, status):
        path = auditor.write("received.bundle", bundle.text())
        return auditor.run("--json", "audit", "verify", path, "--key", key, status=status)

    return run


def test_verify_reports_the_signed_range(original, verify):
    report = json.loads(verify(pack(original, *SECOND_DAY, "--tenant", "acme"), status=0).stdout)
    assert report["range"].pop("made_at") > stamp(48)
    assert report["range"] == {
        "since": stamp(24),
        "until": stamp(48),
        "tenant": "acme",
        "signed": True,
        "complete": True,
    }


@pytest.mark.parametrize(
    "edit",
    [
        {"since": stamp(0)},
        {"since": stamp(30)},
        {"since": None},
        {"until": stamp(72)},
        {"until": None},
    ],
    ids=["earlier-since", "later-since", "no-since", "later-until", "no-until"],
)
def test_an_edited_header_fails(original, verify, edit):
    bundle = pack(original, *SECOND_DAY, "--tenant", "acme")
    verify(bundle, status=0)
    bundle.header |= edit
    verify(bundle, status=1)


def test_one_tenants_bundle_does_not_pass_for_every_tenants(original, verify):
    bundle = pack(original, *SECOND_DAY, "--tenant", "acme")
    bundle.header["coverage"]["tenant"] = None
    verify(bundle, status=1)


def test_an_edited_header_does_not_pass_for_one_in_the_first_format(original, verify):
    bundle = pack(original, *SECOND_DAY)
    bundle.header = {key: bundle.header[key] for key in Bundle(UNSIGNED).header}
    bundle.header["until"] = stamp(72)
    verify(bundle, status=1)


def test_a_shorter_range_does_not_pass_under_a_longer_ranges_header(original, verify):
    whole = pack(original, *SECOND_DAY)
    part = pack(original, "--since", stamp(24), "--until", stamp(28))
    whole.header["chains"] = part.header["chains"]
    whole.lines = part.lines
    verify(whole, status=1)


def test_a_tenant_cannot_be_left_out(original, verify):
    bundle = pack(original, *SECOND_DAY)
    bundle.header["chains"] = [chain for chain in bundle.header["chains"] if chain["tenant"] != "42"]
    bundle.lines = [line for line in bundle.lines if json.loads(line)["tenant"] != "42"]
    verify(bundle, status=1)


def test_a_past_range_verifies_against_a_checkpoint_that_was_kept_since(gate, tmp_path):
    fill(gate)
    kept = tmp_path / "kept.checkpoint"
    gate.run("audit", "checkpoint", "--out", kept)
    gate.decide({"tenant": "acme", "agent": "billing", "action": "pay"})
    bundle = pack(gate, *SECOND_DAY)
    auditor = Gate(tmp_path / "auditor")
    command = ["audit", "verify", "--checkpoint", kept, "--key", gate.json("audit", "key")["public_key"]]

    report = auditor.json(*command, auditor.write("whole.bundle", bundle.text()))
    assert (report["intact"], report["range"]["signed"]) == (True, True)

    bundle.lines = [line for line in bundle.lines if json.loads(line).get("request_id") != "acme-19"]
    assert auditor.json(*command, auditor.write("cut.bundle", bundle.text()), status=1)["intact"] is False


def test_a_bundle_in_the_first_format_verifies_and_its_range_is_called_unsigned(embedded):
    report = embedded.json("audit", "verify", UNSIGNED)
    assert report["intact"] is True
    unsigned = {"signed": False, "complete": False, "made_at": None}
    assert report["range"] == {"since": stamp(0), "until": stamp(24), "tenant": None} | unsigned
    assert embedded.json("replay", UNSIGNED)["compared"] == 2
