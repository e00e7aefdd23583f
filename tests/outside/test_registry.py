"""Requests in a schema registry's framing. The registry is a mock of the one route of Confluent's API that is used."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import pytest
from gate import ROOT, Gate
from test_kafka_agent import connect
from trails import POLICY


def record_of(**fields):
    return {"type": "record", "name": "Own", "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}


SCHEMAS = {
    7: json.loads((ROOT / "schemas/request.avsc").read_text()),
    8: record_of(args=["null", "string"], action="string", agent="string", id="long"),
    9: record_of(kind="string", decision="string", result="string"),
    10: record_of(agent="string", action="string", args={"type": "map", "values": "long"}),
}
LARGE = {"agent": "billing", "action": "pay", "args": '{"amount": 5000}'}


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        schema = SCHEMAS.get(int(self.path.removeprefix("/schemas/ids/")))
        body = json.dumps({"schema": json.dumps(schema)} if schema else {"error_code": 40403}).encode()
        self.send_response(200 if schema else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def framed(schema_id, record):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, SCHEMAS[schema_id], record)
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry,
        Gate.on_kafka(tmp_path_factory.mktemp("r")) as gate,
    ):
        registry.asked = []
        threading.Thread(target=registry.serve_forever, args=[0.02], daemon=True).start()
        gate.apply(POLICY)
        gate.start("run", "all", "--schema-registry", f"http://127.0.0.1:{registry.server_port}")
        with connect(gate) as agent:
            agent.registry = registry
            yield agent
        registry.shutdown()


def test_a_request_is_read_with_its_writers_schema_which_is_fetched_once(agent):
    for request in (framed(7, LARGE), framed(7, LARGE), framed(8, LARGE | {"id": 41})):
        assert agent.ask(request)["decision"]["rule"] == "large"
    assert agent.ask(framed(9, {"kind": "receipt", "decision": "41", "result": "{}"}))["status"] == "decided"
    assert agent.registry.asked.count("/schemas/ids/7") == 1


@pytest.mark.parametrize(
    ("request_bytes", "cause"),
    [
        (b"\0\0\0\0\x63data", "register it"),
        (framed(7, LARGE)[:-3], "does not fit"),
        (framed(7, LARGE) + b"x", "does not fit"),
        (framed(7, LARGE | {"args": '{},"tenant":"other"'}), "args"),
        (framed(10, LARGE | {"args": {"amount": 1}}), "a type that no request has"),
    ],
)
def test_a_bad_frame_is_refused_with_its_cause(agent, request_bytes, cause):
    answer = agent.ask(request_bytes)
    assert (answer["status"], cause in answer["error"]) == ("refused", True), answer["error"]
