"""A tool call, and what the gate can say of it."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Call:
    """An action that an agent wants to take. To go on with a held one, give the gate an equal `Call` again."""

    action: str
    args: Mapping[str, Any]
    agent: str
    session: str | None = None
    context: Mapping[str, Any] | None = None
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex}")


@dataclass(frozen=True)
class Clearance:
    """Says that a call may run, once."""

    call: Call
    decision: str
    """The id of the decision's event."""
    warning: str | None = None


class Blocked(Exception):
    """The call must not run: a rule or a person has stopped it, or the gate has not answered."""

    def __init__(self, reason: str, decision: str | None = None, rule: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.decision = decision
        """The id of the decision's event, if one is known."""
        self.rule = rule


class Held(Blocked):
    """The call waits for a person. Once it is granted, `Gate.clear(held.call)` releases it."""

    call: Call

    def details(self) -> dict[str, Any]:
        """What an adapter gives its framework to show while the run is paused."""
        return {"decision": self.decision, "action": self.call.action, "rule": self.rule, "reason": self.reason}
