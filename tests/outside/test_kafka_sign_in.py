"""Signing in to a real broker by TLS with SCRAM, and by a real provider's tokens. And the token that MSK would get."""

import base64
import json
import re
import subprocess
import uuid
from datetime import datetime
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from brokers import proxied
from confluent_kafka import admin
from gate import Gate, until
from provider import CLIENT_SECRET
from secured import USUAL_PORT, own_stack
from served import Served
from test_doctor import examine
from test_kafka_agent import connect
from trails import POLICY

PORT = USUAL_PORT + 90
SCRAM_PORT, OAUTH_PORT = PORT + 6, PORT + 7
LISTENERS = f"PLAINTEXT://127.0.0.1:{PORT},SCRAM://127.0.0.1:{SCRAM_PORT},OAUTH://127.0.0.1:{OAUTH_PORT}"
SECURITY = "org.apache.kafka.common.security"
# The broker ends a session when its token does.
BROKER = f"""
listeners={LISTENERS},CONTROLLER://127.0.0.1:{PORT + 1}
advertised.listeners={LISTENERS}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SCRAM:SASL_SSL,OAUTH:SASL_PLAINTEXT
listener.name.scram.sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.scram.scram-sha-512.sasl.jaas.config={SECURITY}.scram.ScramLoginModule required;
ssl.keystore.type=PEM
listener.name.oauth.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.oauth.oauthbearer.sasl.jaas.config={SECURITY}.oauthbearer.OAuthBearerLoginModule required;
listener.name.oauth.oauthbearer.sasl.server.callback.handler.class=\
{SECURITY}.oauthbearer.OAuthBearerValidatorCallbackHandler
listener.name.oauth.oauthbearer.connections.max.reauth.ms=60000
sasl.oauthbearer.expected.audience=kafka
sasl.oauthbearer.clock.skew.seconds=0
"""
PAY = {"agent": "billing", "action": "pay", "args": {"amount": 40}}


@pytest.fixture(scope="module")
def broker(tmp_path_factory, keycloak):
    folder = tmp_path_factory.mktemp("sign-in")
    openssl = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -keyout key.pem -out ca.pem -addext"
    subprocess.run([*openssl.split(), "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True)
    (folder / "store.pem").write_text((folder / "key.pem").read_text() + (folder / "ca.pem").read_text())
    keys = f"{keycloak.issuer}/protocol/openid-connect/certs"
    settings = f"{BROKER}ssl.keystore.location={folder}/store.pem\nsasl.oauthbearer.jwks.endpoint.url={keys}\n"
    java = f"-XX:TieredStopAtLevel=1 -Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}"
    with own_stack(folder / "stack", PORT, settings, java) as variables:
        client = admin.AdminClient({"bootstrap.servers": variables["PRECEDENT_KAFKA"]})
        kind = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        account = admin.UserScramCredentialUpsertion("gate", kind, b"right-password")
        client.alter_user_scram_credentials([account])["gate"].result()
        scram = {"security.protocol": "SASL_SSL", "ssl.ca.location": folder / "ca.pem"}
        scram |= {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "gate", "sasl.password": "right-password"}
        oauth = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.client.id": "pipeline",
            "sasl.oauthbearer.client.secret": CLIENT_SECRET,
            "sasl.oauthbearer.token.endpoint.url": f"{keycloak.issuer}/protocol/openid-connect/token",
        }
        yield SimpleNamespace(variables=variables, ways={"scram": (SCRAM_PORT, scram), "oauth": (OAUTH_PORT, oauth)})


def signed_in(broker, folder, way, changes=None):
    port, properties = broker.ways[way]
    fresh = f"t{uuid.uuid4().hex[:8]}"
    own = {
        "PRECEDENT_KAFKA": f"127.0.0.1:{port}",
        "PRECEDENT_KAFKA_PROPERTY": "\n".join(
            f"{key}={value}" for key, value in (properties | (changes or {})).items()
        ),
        "PRECEDENT_TOPIC_PREFIX": fresh,
        "PRECEDENT_ARCHIVE": f"{broker.variables['PRECEDENT_ARCHIVE']}/{fresh}",
    }
    return Gate(folder, broker.variables | own)


@pytest.mark.parametrize("way", ["scram", "oauth"])
def test_every_stage_and_command_signs_in(broker, keycloak, tmp_path, way):
    with signed_in(broker, tmp_path, way) as gate:
        gate.run("topics", "create", "--partitions", 2)
        stages = gate.start("run", "all")
        gate.apply(POLICY)
        with gate.setting({"PRECEDENT_KAFKA": broker.variables["PRECEDENT_KAFKA"]}):
            agent = connect(gate)
        with Served(gate) as server, agent as agent:
            began = datetime.now()
            # The provider's tokens last six seconds, so the first ones expire meanwhile.
            while (datetime.now() - began).seconds < (8 if way == "oauth" else 1):
                assert server.post("/v1/decisions", PAY)["goes_ahead"]
                assert agent.say(PAY)["status"] == "decided"
        assert examine(gate)["log"]["status"] == "ok"
        assert gate.stop(stages) == 0
        assert gate.json("audit", "verify")["intact"]


@pytest.mark.parametrize(
    ("way", "changes", "cause"),
    [
        ("scram", {"sasl.password": "wrong-secret"}, "authentication"),
        ("scram", {"ssl.ca.location": "/etc/ssl/certs/ca-certificates.crt"}, "certificate"),
        ("oauth", {"sasl.oauthbearer.client.secret": "wrong-secret"}, "token endpoint"),
    ],
)
def test_a_failed_sign_in_names_its_cause_and_no_secret(broker, tmp_path, way, changes, cause):
    done = signed_in(broker, tmp_path, way, changes).run(
        "decide", "--timeout", "3s", stdin=json.dumps(PAY), status=None
    )
    assert done.returncode in (1, 2)
    assert cause in done.stderr.lower()
    assert "wrong-secret" not in done.stderr


def test_the_token_for_msk_is_signed_as_amazons_own_library_signs_it(broker, tmp_path):
    """This broker is no MSK, so it refuses the token. The proxy notes what was sent."""
    changes = {"sasl.oauthbearer.method": "aws_msk_iam", "sasl.oauthbearer.region": "eu-west-1"}
    with signed_in(broker, tmp_path, "oauth", changes) as gate, proxied(gate) as proxy:
        gate.env |= {"AWS_SESSION_TOKEN": "session/+=", "AWS_EC2_METADATA_DISABLED": "true"}
        gate.start("topics", "create")
        sent = until(lambda: re.search(rb"auth=Bearer ([\w-]+)", b"".join(proxy.requests)), "the token")[1]
    url = urlsplit(base64.urlsafe_b64decode(sent + b"==").decode())
    query = dict(parse_qsl(url.query))
    assert (url.netloc, query["Action"]) == ("kafka.eu-west-1.amazonaws.com", "kafka-cluster:Connect")

    keys = broker.variables["AWS_ACCESS_KEY_ID"], broker.variables["AWS_SECRET_ACCESS_KEY"]
    signer = SigV4QueryAuth(Credentials(*keys, "session/+="), "kafka-cluster", "eu-west-1", expires=900)
    request = AWSRequest("GET", f"https://{url.netloc}/", params={"Action": "kafka-cluster:Connect"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("botocore.auth.get_current_datetime", lambda: datetime.fromisoformat(query["X-Amz-Date"]))
        signer.add_auth(request)
    assert query == dict(parse_qsl(urlsplit(request.url).query)) | {"User-Agent": "precedent"}
