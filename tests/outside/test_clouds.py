"""The life of an archive on Azure's emulator, on a mock of Google Cloud Storage, and in a bucket with Object Lock."""

import uuid
from contextlib import contextmanager

import botocore.session
import pytest
from clouds import azure, google
from gate import Gate, stack_settings
from replays import changes_in_every_way
from test_doctor import examine
from test_erasure import ERASE, values_of
from trails import EVENTS, fill, history


@contextmanager
def locked(_):
    """A bucket of the stack's S3 server that keeps each version of an object for a day."""
    settings = stack_settings()
    client = botocore.session.get_session().create_client(
        "s3",
        settings["AWS_REGION"],
        endpoint_url=settings["AWS_ENDPOINT"],
        aws_access_key_id=settings["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=settings["AWS_SECRET_ACCESS_KEY"],
    )
    bucket = f"locked-{uuid.uuid4().hex[:8]}"
    client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}}
    client.put_object_lock_configuration(Bucket=bucket, ObjectLockConfiguration=lock)
    aws = {name: value for name, value in settings.items() if name.startswith("AWS_")}
    yield aws | {"PRECEDENT_ARCHIVE": f"s3://{bucket}/precedent"}


@pytest.mark.parametrize("store", [azure, google, locked])
def test_an_archive_is_written_merged_read_and_erased(embedded, store):
    with store(embedded) as settings:
        gate, reader = embedded, Gate(embedded.folder / "reader", settings)
        gate.env |= settings
        fill(gate)
        assert examine(gate)["archive"]["status"] == ("warning" if store is locked else "ok")
        for first in range(30, 34):
            gate.ingest(history(1, first))
        gate.run("archive", "--merge")
        events = gate.events()
        assert (len(events), reader.events()) == (EVENTS + 8, events)
        assert set(changes_in_every_way(gate).values()) == {(68, 0)}
        assert reader.json("explain", "acme-14")["event"]["rule"] == "large"

        warned = gate.run(*ERASE, "--session", "acme-s2").stderr
        assert ("version" in warned) == (store is locked)
        exported = reader.run("audit", "export").stdout
        assert [value for value in values_of(range(10, 16)) if value in exported] == values_of([15])
        report = gate.json("audit", "verify")
        assert (report["intact"], report["erased"]) == (True, 5)
