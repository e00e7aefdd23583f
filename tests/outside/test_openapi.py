"""Generated requests find no server error, and no answer that departs from the OpenAPI document."""

import json
import subprocess
import sys
from pathlib import Path

from gate import ROOT
from served import Served

DOCUMENT = ROOT / "schemas/openapi.json"
# A schema cannot say which texts are policies, times or conditions, so a request that fits it may still be refused.
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
]
# Real ids, so that answers other than 404 are checked too, and no long polls.
CONFIG = """
[[operations]]
include-path = "/v1/approvals/{id}"
parameters = { "path.id" = "known", "query.wait" = 0 }

[[operations]]
include-path-regex = "^/v1/(events|approvals|sessions)/.id."
parameters = { "path.id" = "known" }

[[operations]]
include-path = "/v1/policies/{id}"
parameters = { "path.id" = "current" }

# It would otherwise learn the id of its own token, and revoke that.
[[operations]]
include-path = "/v1/tokens/{id}"
parameters = { "path.id" = "tok_unknown" }
"""


def test_schemathesis_finds_nothing(embedded):
    embedded.apply("version: 1\ndefault: require_approval\n")
    embedded.decide({"id": "known", "session": "known", "agent": "billing", "action": "pay"})
    with Served(embedded) as server:
        assert server.get("/openapi.json") == json.loads(DOCUMENT.read_text())
        command = [Path(sys.executable).with_name("schemathesis"), "--config-file", embedded.write("st.toml", CONFIG)]
        command += ["run", DOCUMENT, "--url", server.url, "--header", f"Authorization: Bearer {server.admin}"]
        command += ["--checks", ",".join(CHECKS), "--phases", "examples,fuzzing", "--max-examples", "10"]
        # The stream has no end to wait for.
        command += ["--exclude-path", "/v1/events/stream", "--seed", "1", "--generation-database", "none"]
        command += ["--no-shrink", "--no-color", "--suppress-health-check", "all"]
        env = embedded.env | {"no_proxy": "127.0.0.1"}
        done = subprocess.run(
            command, check=False, capture_output=True, text=True, cwd=embedded.folder, env=env, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert server.get("/v1/verify")["intact"] is True
