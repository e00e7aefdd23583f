"""The life of a call: its proposal, the wait for a person, its release and its receipt."""

import hashlib
import logging
import time
import uuid
from typing import Any

from ._call import Blocked, Call, Clearance, Held
from ._json import digest, dumps
from ._outbox import Outbox
from ._steps import Pause, Poll, Send, Steps
from ._transport import Answer, Approval, Unavailable

RETRY_PAUSES = (0.1, 0.5)
POLL_SECONDS_MAX = 20
# A call whose id was used this often before gets a random one, and then cannot be found again after a pause.
REUSES_MAX = 50
# A larger result is recorded by its digest.
RESULT_BYTES_MAX = 4 << 20
# Kafka has no way to ask about an approval, so there the refusal of a release must tell its state.
STILL_PENDING = "wait for the rest"
ALREADY_RELEASED = "already released"
CLOSED = "no open approval"

log = logging.getLogger("precedent")


class Protocol:
    def __init__(self, tenant: str | None) -> None:
        self._tenant = {"tenant": tenant} if tenant else {}
        self._outbox = Outbox()

    def clear(self, call: Call, wait: float) -> Steps[Clearance]:
        yield from self._flush(call.session)
        deadline = time.monotonic() + wait
        # Models reuse call ids. An id whose call has run must not clear another, so each use has a suffix of its own.
        suffixes = ["", *(f"#{use}" for use in range(2, REUSES_MAX)), f"#{uuid.uuid4().hex}"]
        for suffix in suffixes:
            clearance = yield from self._clear_as(call, call.id + suffix, deadline)
            if clearance:
                return clearance
        raise Blocked("precedent could not clear this call, so it is blocked: each id for it is taken")

    def _clear_as(self, call: Call, request_id: str, deadline: float) -> Steps[Clearance | None]:
        """Gives None if the id belongs to an earlier call."""
        answer, is_first_try = yield from _ask(Send(_encode(self._proposal(call, request_id)), call.session))
        if answer.error:
            raise _failure(answer.error)
        is_earlier_call = answer.is_repeat and is_first_try
        if answer.outcome == "require_approval" and not answer.goes_ahead:
            return (yield from self._await_release(call, request_id, answer, deadline))
        if is_earlier_call:
            return None
        if not answer.goes_ahead:
            text = f"precedent blocked this call ({_why(answer)}). Its record is {answer.decision}."
            raise Blocked(text, answer.decision, answer.rule)
        warning = f"precedent warns of this call ({_why(answer)})" if answer.outcome == "warn" else None
        if warning:
            log.warning("%s: %s", call.action, warning)
        return Clearance(call, answer.decision, warning)

    def _await_release(self, call: Call, request_id: str, hold: Answer, deadline: float) -> Steps[Clearance | None]:
        start = f"precedent held this call ({_why(hold)}), and its approval {hold.decision}"
        seconds = 0.0
        while True:
            approval: Approval = (yield from _ask(Poll(hold.decision, seconds)))[0]
            if approval.status == "released":
                return None
            if approval.status in ("approved", "unknown"):
                released = yield from self._release(call, request_id, hold)
                refusal = released.error or "the gate has not released it"
                if released.goes_ahead:
                    return Clearance(call, hold.decision)
                if ALREADY_RELEASED in refusal or (CLOSED in refusal and approval.status == "approved"):
                    return None
                if STILL_PENDING not in refusal or approval.status == "approved":
                    raise Blocked(f"{start} cannot be used: {refusal}", hold.decision, hold.rule)
            elif approval.status != "pending":
                raise Blocked(f"{start} is {approval.status}.{_denial(approval)}", hold.decision, hold.rule)
            seconds = min(deadline - time.monotonic(), POLL_SECONDS_MAX)
            if seconds <= 0:
                held = Held(f"{start} is pending.", hold.decision, hold.rule)
                held.call = call
                raise held

    def _release(self, call: Call, request_id: str, hold: Answer) -> Steps[Answer]:
        # The arguments are read again, so that the gate refuses any that have changed during the wait.
        release = {"kind": "release", "id": uuid.uuid4().hex, "decision": hold.decision, **self._tenant}
        message = _encode(release | {"proposal": self._proposal(call, request_id)})
        answer: Answer = (yield from _ask(Send(message, call.session)))[0]
        return answer

    def _proposal(self, call: Call, request_id: str) -> dict[str, Any]:
        fields = {"id": request_id, "agent": call.agent, "session": call.session, "action": call.action}
        return fields | self._tenant | {"args": call.args, "context": call.context, "tool_call": True}

    def add_prompt(self, session: str, agent: str, text: str, identity: object) -> None:
        """A prompt with the same session, text and `identity` as an earlier one is not recorded again."""
        prompt = {"kind": "prompt", "id": f"prompt_{digest(session, agent, identity, text)}", "text": text}
        self._add(prompt | {"agent": agent, "session": session}, session)

    def add_receipt(self, clearance: Clearance, status: str, result: Any) -> None:
        try:
            text = dumps(result, strict=False)
        except (RecursionError, ValueError):
            result = text = "(a value that cannot be written as JSON)"
        body = {"result": result}
        if len(text) > RESULT_BYTES_MAX:
            body = {"digest": hashlib.sha256(text.encode()).hexdigest()}
        receipt = {"kind": "receipt", "id": clearance.decision, "decision": clearance.decision, "status": status}
        self._add(receipt | body, clearance.call.session)

    def _add(self, message: dict[str, Any], session: str | None) -> None:
        if not self._outbox.add(message["id"], session, dumps(message | self._tenant, strict=False)):
            log.error("too many prompts and receipts wait for the gate, so the oldest is lost")

    def try_flush(self, session: str | None) -> Steps[None]:
        try:
            yield from self._flush(session)
        except Blocked as failure:
            log.warning("a prompt or a receipt is kept until its session's next call: %s", failure.__cause__)

    def _flush(self, session: str | None) -> Steps[None]:
        for key, message in self._outbox.waiting(session):
            answer, _ = yield from _ask(Send(message, session))
            if answer.error:
                log.error("a prompt or a receipt is not recorded: %s", answer.error)
            self._outbox.mark_sent(key)


def _ask(step: Send | Poll) -> Steps[tuple[Any, bool]]:
    """The step's result, and whether the first try gave it. Each try sends the very same message, with the same id."""
    result = yield step
    is_first_try = not isinstance(result, Unavailable)
    for seconds in RETRY_PAUSES:
        if isinstance(result, Unavailable):
            yield Pause(seconds)
            result = yield step
    if isinstance(result, Unavailable):
        raise _failure(result) from result
    return result, is_first_try


def _encode(message: dict[str, Any]) -> str:
    try:
        return dumps(message)
    except (RecursionError, ValueError) as error:
        raise _failure(f"its arguments cannot be written as JSON: {error}") from error


def _failure(cause: object) -> Blocked:
    return Blocked(f"precedent could not clear this call, so it is blocked: {cause}")


def _why(answer: Answer) -> str:
    return ": ".join(filter(None, [answer.rule, answer.reason])) or "by the policy's default"


def _denial(approval: Approval) -> str:
    by = f" It was denied by {approval.denied_by}." if approval.denied_by else ""
    return by + (f" The comment is: {approval.comment}" if approval.comment else "")
