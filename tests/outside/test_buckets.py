"""Buckets that ask for more than the stack's does, and the AWS settings that people have."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from buckets import Versioned, behind, noting
from test_doctor import examine
from test_erasure import ERASE
from trails import EVENTS, archived, fill


class Refusal(BaseHTTPRequestHandler):
    def refuse(self):
        self.server.asked.append(self.requestline)
        self.send_error(403)

    do_GET = do_PUT = refuse


@pytest.fixture
def cloud(embedded):
    """Stands in for every service that an S3 client may ask, the metadata service too. It refuses each request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusal) as server:
        server.asked = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        embedded.env |= {
            "PRECEDENT_ARCHIVE": "s3://audit/precedent",
            "AWS_REGION": "us-east-1",
            "AWS_METADATA_ENDPOINT": server.url,
            "HOME": str(embedded.folder),
        }
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_every_put_carries_a_checksum(embedded_on_s3):
    """A bucket with Object Lock refuses a put that has none."""
    puts = []
    with behind(embedded_on_s3, noting(puts)):
        fill(embedded_on_s3)
    assert puts
    for headers in puts:
        assert any(name.startswith(("x-amz-checksum-", "content-md5")) for name in headers), sorted(headers)
    assert len(archived(embedded_on_s3)) == EVENTS


def test_a_profile_without_keys_is_refused_with_advice(embedded, cloud):
    # This endpoint is on loopback, but is taken for Amazon's own, where a machine's role may stand in for keys.
    embedded.env |= {"AWS_PROFILE": "audit", "AWS_ENDPOINT": f"{cloud.url}/s3.amazonaws.com"}
    done = embedded.run("audit", status=None)
    assert cloud.asked == []
    assert done.returncode == 2
    assert "AWS_PROFILE" in done.stderr
    assert "AWS_ACCESS_KEY_ID" in done.stderr


def test_the_endpoint_for_s3_alone_needs_keys_too(embedded, cloud):
    embedded.env["AWS_ENDPOINT_URL_S3"] = cloud.url
    done = embedded.run("audit", status=None)
    assert cloud.asked == []
    assert done.returncode == 2
    assert "no keys" in done.stderr


def test_the_endpoint_for_s3_alone_may_be_plain_http(embedded_on_s3):
    gate = embedded_on_s3
    gate.env["AWS_ENDPOINT_URL_S3"] = gate.env.pop("AWS_ENDPOINT")
    fill(gate)
    assert len(archived(gate)) == EVENTS


def test_erase_warns_that_a_versioned_bucket_keeps_the_inputs(embedded_on_s3):
    gate = fill(embedded_on_s3)
    assert "version" not in gate.run(*ERASE, "--session", "acme-s1").stderr
    with behind(gate, Versioned):
        assert "version" in gate.run(*ERASE, "--session", "acme-s2").stderr


def test_doctor_warns_of_a_versioned_bucket(embedded_on_s3):
    assert examine(embedded_on_s3)["archive"]["status"] == "ok"
    with behind(embedded_on_s3, Versioned):
        check = examine(embedded_on_s3)["archive"]
    assert check["status"] == "warning"
    assert "version" in check["detail"]


@pytest.mark.parametrize("source", ["keys", "process"])
def test_a_profile_gives_the_keys_and_the_region(embedded_on_s3, source):
    gate = embedded_on_s3
    usual = dict(gate.env)
    key, secret = gate.env.pop("AWS_ACCESS_KEY_ID"), gate.env.pop("AWS_SECRET_ACCESS_KEY")
    issued = gate.write("issued.json", json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": secret}))
    lines = {
        "keys": f"aws_access_key_id = {key}\naws_secret_access_key = {secret}",
        "process": f"credential_process = cat {issued}",
    }
    # The variable for the metadata service keeps any mistake on loopback.
    gate.env |= {"AWS_PROFILE": "audit", "HOME": str(gate.folder), "AWS_METADATA_ENDPOINT": gate.env["AWS_ENDPOINT"]}
    (gate.folder / ".aws").mkdir()
    gate.write(".aws/config", f"[profile audit]\nregion = {gate.env.pop('AWS_REGION')}\n{lines[source]}\n")
    fill(gate)
    gate.env = usual
    assert len(archived(gate)) == EVENTS
