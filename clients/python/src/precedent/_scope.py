"""The session to which the calls of the current thread or task belong."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ._call import Clearance


@dataclass(frozen=True)
class Scope:
    session: str | None = None
    agent: str | None = None
    is_inside_tool: bool = False
    """An agent that a tool starts is told what to do by a model, so its prompts are not the user's."""

    @classmethod
    def inside(cls, clearance: Clearance) -> "Scope":
        return cls(clearance.call.session, clearance.call.agent, is_inside_tool=True)


NO_SCOPE = Scope()
current: ContextVar[Scope] = ContextVar("precedent_scope", default=NO_SCOPE)


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    outer = current.get()
    current.set(scope)
    try:
        yield
    finally:
        current.set(outer)
