"""The two things that a client asks of the gate, however it reaches it."""

from dataclasses import dataclass
from typing import Protocol


class Unavailable(Exception):
    """No answer came, or the gate could not take the message just now. It is safe to send it again."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    error: str | None = None
    """Why the message is refused."""
    is_repeat: bool = False
    goes_ahead: bool = False
    decision: str = ""
    outcome: str | None = None
    rule: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Approval:
    status: str
    """pending, approved, denied, expired or released. It is `unknown` if only a release can tell."""
    denied_by: str | None = None
    comment: str | None = None


class Transport(Protocol):
    def send(self, message: str, session: str | None) -> Answer: ...

    def approval(self, decision: str, seconds: float) -> Approval:
        """Waits up to `seconds` while the approval is pending."""

    async def asend(self, message: str, session: str | None) -> Answer: ...

    async def aapproval(self, decision: str, seconds: float) -> Approval: ...

    def close(self) -> None: ...

    async def aclose(self) -> None: ...
