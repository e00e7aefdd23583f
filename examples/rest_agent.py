"""An agent loop that asks the gate over REST, with nothing but the standard library.

Usage: python3 rest_agent.py '{"agent": "billing", "action": "payments.transfer", "args": {"amount": 40}}' ...

It reads PRECEDENT_URL, and PRECEDENT_TOKEN for a token with the scope write:decisions. It proposes each action, waits
for a person where the policy asks for one, runs the tool and records a receipt. Exit 0 means that every action ran.
"""

import json
import os
import sys
import urllib.error
import urllib.request
import uuid
from typing import Any

Json = dict[str, Any]
WAIT = 30


class Refused(Exception):
    """The action must not run."""


def call(path: str, body: Json | None = None) -> Json:
    """GET, or POST if there is a body. Every failure is a refusal, so a gate that is down lets nothing through."""
    request = urllib.request.Request(
        os.environ.get("PRECEDENT_URL", "http://127.0.0.1:7878").rstrip("/") + path,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {os.environ['PRECEDENT_TOKEN']}", "Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request, timeout=2 * WAIT) as response:
            answer: Json = json.load(response)
            return answer
    except urllib.error.HTTPError as error:
        raise Refused(f"the gate answered {error.code}: {error.read().decode()}") from error
    except (OSError, ValueError) as error:
        raise Refused(f"the gate gave no answer: {error}") from error


def clear(proposal: Json) -> str:
    """The decision's id, once the action may go ahead."""
    decision = call("/v1/decisions", proposal)
    if not decision["goes_ahead"]:
        if decision["outcome"] != "require_approval":
            raise Refused(decision.get("reason", decision["outcome"]))
        approval = f"/v1/approvals/{decision['id']}"
        print(f"waiting for approval of {decision['id']}", flush=True)
        while (hold := call(f"{approval}?wait={WAIT}"))["status"] == "pending":
            pass
        if hold["status"] != "approved":
            comment = hold.get("denial", {}).get("comment")
            raise Refused(f"the approval is {hold['status']}" + (f": {comment}" if comment else ""))
        # A grant is not enough: the release checks that this is the approved action, and works once.
        call(f"{approval}/release", proposal)
    return str(decision["id"])


def run_tool(proposal: Json) -> Json:
    """Stands for the real tool."""
    return {"ran": proposal["action"]}


def main() -> int:
    if len(sys.argv) < 2 or "PRECEDENT_TOKEN" not in os.environ:
        print(__doc__, file=sys.stderr)
        return 2
    session, status = str(uuid.uuid4()), 0
    for text in sys.argv[1:]:
        # With an id, sending the proposal again gets the first answer and opens no second hold.
        proposal = {"id": str(uuid.uuid4()), "session": session} | json.loads(text)
        try:
            decision = clear(proposal)
        except Refused as refusal:
            print(f"refused {proposal['action']}: {refusal}", flush=True)
            status = 1
            continue
        result = run_tool(proposal)
        print(f"ran {proposal['action']}", flush=True)
        call("/v1/receipts", {"decision": decision, "result": result})
    return status


if __name__ == "__main__":
    sys.exit(main())
