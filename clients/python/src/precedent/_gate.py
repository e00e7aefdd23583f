"""The gate, as a Python program uses it."""

import math
import os
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

from . import _scope
from ._call import Call, Clearance
from ._http import HttpTransport
from ._json import digest
from ._protocol import Protocol
from ._steps import arun, run
from ._tool import gated
from ._transport import Transport

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class Gate:
    """Asks precedent before each tool call. One gate can serve many threads and event loops, and reuses connections.

    `url`, `token` and `tenant` default to PRECEDENT_URL, PRECEDENT_TOKEN and PRECEDENT_TENANT. `kafka` names brokers to
    use in place of a URL, and `kafka_settings` are further client properties. `agent` is recorded unless a session or
    the token names another. `timeout` is in seconds, for each of the three tries that a message gets.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        agent: str = "python",
        tenant: str | None = None,
        timeout: float = 8.0,
        kafka: str | None = None,
        topic_prefix: str | None = None,
        kafka_settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.agent = agent
        tenant = tenant or os.environ.get("PRECEDENT_TENANT")
        self._protocol = Protocol(tenant)
        self._transport: Transport
        if kafka:
            from ._kafka import KafkaTransport

            prefix = topic_prefix or os.environ.get("PRECEDENT_TOPIC_PREFIX", "precedent")
            self._transport = KafkaTransport(kafka, prefix, tenant, timeout, kafka_settings or {})
        else:
            self._transport = HttpTransport(_setting(url, "url"), _setting(token, "token"), tenant, timeout)

    def session(self, id: str, *, agent: str | None = None, prompt: str | None = None) -> "Session":
        """For `with` or `async with`. The calls inside belong to this session, whose user has asked for `prompt`."""
        return Session(self, _scope.Scope(id, agent or self.agent), prompt)

    def tool(self, action: str | None = None, *, wait: float | bool = 0) -> Callable[[Function], Function]:
        """Makes a function ask the gate each time it is called, and record its result. It raises `Blocked` if it may not run.

        The action is the function's name unless given. A held call waits for `wait` seconds, or with True until its
        approval ends, and then raises `Held`.
        """
        if callable(action):
            raise TypeError("write @gate.tool(), with parentheses")
        return lambda function: gated(self, function, action or function.__name__, wait)

    def call(
        self,
        action: str,
        args: Mapping[str, Any],
        *,
        call_id: str | None = None,
        session: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Call:
        """A call in the current session, or else in `session`. The same `call_id` and content give an equal call."""
        scope = _scope.current.get()
        session = scope.session or session
        agent = scope.agent or self.agent
        identity = digest(session, agent, call_id, action, dict(sorted(args.items()))) if call_id else uuid.uuid4().hex
        return Call(action=action, args=args, agent=agent, session=session, context=context, id=f"call_{identity}")

    def note_prompts(self, prompts: Iterable[tuple[object, str]], *, session: str | None = None) -> None:
        """Has each text recorded before the session's next call, once for each identity that it is paired with."""
        scope = _scope.current.get()
        session = scope.session or session
        if session and not scope.is_inside_tool:
            for identity, text in prompts:
                if text.strip():
                    self._protocol.add_prompt(session, scope.agent or self.agent, text, identity)

    def clear(self, call: Call, *, wait: float | bool = 0) -> Clearance:
        """Proposes the call, or finds its hold, and releases it if it is approved. It raises `Blocked` otherwise."""
        return run(self._protocol.clear(call, _seconds(wait)), self._transport)

    async def aclear(self, call: Call, *, wait: float | bool = 0) -> Clearance:
        return await arun(self._protocol.clear(call, _seconds(wait)), self._transport)

    def receipt(self, clearance: Clearance, result: Any, *, status: str = "ok") -> None:
        """Records what a tool gave back. If the gate is down, that is done before the session's next call."""
        self._protocol.add_receipt(clearance, status, result)
        self._flush(clearance.call.session)

    async def areceipt(self, clearance: Clearance, result: Any, *, status: str = "ok") -> None:
        self._protocol.add_receipt(clearance, status, result)
        await self._aflush(clearance.call.session)

    def run(self, clearance: Clearance, tool: Callable[[], T], read: Callable[[T], tuple[str, Any]] | None = None) -> T:
        """Runs a cleared tool and sends its receipt. `read` gives the status and the result for the tool's value."""
        try:
            with _scope.entered(_scope.Scope.inside(clearance)):
                value = tool()
        except Exception as error:
            self.receipt(clearance, repr(error), status="error")
            raise
        status, result = read(value) if read else ("ok", value)
        self.receipt(clearance, result, status=status)
        return value

    async def arun(
        self, clearance: Clearance, tool: Callable[[], Awaitable[T]], read: Callable[[T], tuple[str, Any]] | None = None
    ) -> T:
        try:
            with _scope.entered(_scope.Scope.inside(clearance)):
                value = await tool()
        except Exception as error:
            await self.areceipt(clearance, repr(error), status="error")
            raise
        status, result = read(value) if read else ("ok", value)
        await self.areceipt(clearance, result, status=status)
        return value

    def _flush(self, session: str | None) -> None:
        run(self._protocol.try_flush(session), self._transport)

    async def _aflush(self, session: str | None) -> None:
        await arun(self._protocol.try_flush(session), self._transport)

    def close(self) -> None:
        self._transport.close()

    async def aclose(self) -> None:
        await self._transport.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __deepcopy__(self, _: object) -> Self:
        """Frameworks copy their settings, and every copy must use the same connections."""
        return self


class Session:
    """What `Gate.session` gives. A thread that starts inside it needs `contextvars.copy_context` to be part of it."""

    def __init__(self, gate: Gate, scope: _scope.Scope, prompt: str | None) -> None:
        self._gate, self._scope, self._prompt = gate, scope, prompt
        self._outer = _scope.NO_SCOPE

    def _enter(self) -> None:
        self._outer = _scope.current.get()
        _scope.current.set(self._scope)
        self._gate.note_prompts([(uuid.uuid4().hex, self._prompt or "")])

    def __enter__(self) -> Self:
        self._enter()
        self._gate._flush(self._scope.session)
        return self

    async def __aenter__(self) -> Self:
        self._enter()
        await self._gate._aflush(self._scope.session)
        return self

    def __exit__(self, *_: object) -> None:
        _scope.current.set(self._outer)

    async def __aexit__(self, *_: object) -> None:
        _scope.current.set(self._outer)


def _setting(given: str | None, name: str) -> str:
    variable = f"PRECEDENT_{name.upper()}"
    value = (given or os.environ.get(variable, "")).strip()
    if not value:
        raise ValueError(f"the gate's {name} is not known; give Gate({name}=…), or set {variable}")
    return value


def _seconds(wait: float | bool) -> float:
    return math.inf if wait is True else float(wait)
