"""Lets one piece of logic serve both plain and async callers: it yields each step that needs I/O, and gets its result."""

import asyncio
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from ._transport import Transport, Unavailable

T = TypeVar("T")


@dataclass(frozen=True)
class Send:
    message: str
    session: str | None


@dataclass(frozen=True)
class Poll:
    decision: str
    seconds: float


@dataclass(frozen=True)
class Pause:
    seconds: float


Step = Send | Poll | Pause
Steps = Generator[Step, Any, T]
"""A step's result is `Unavailable` if the transport raised that."""


def run(steps: Steps[T], transport: Transport) -> T:
    result: Any = None
    while True:
        try:
            match steps.send(result):
                case Send(message, session):
                    result = transport.send(message, session)
                case Poll(decision, seconds):
                    result = transport.approval(decision, seconds)
                case Pause(seconds):
                    time.sleep(seconds)
        except Unavailable as failure:
            result = failure
        except StopIteration as end:
            value: T = end.value
            return value


async def arun(steps: Steps[T], transport: Transport) -> T:
    result: Any = None
    while True:
        try:
            match steps.send(result):
                case Send(message, session):
                    result = await transport.asend(message, session)
                case Poll(decision, seconds):
                    result = await transport.aapproval(decision, seconds)
                case Pause(seconds):
                    await asyncio.sleep(seconds)
        except Unavailable as failure:
            result = failure
        except StopIteration as end:
            value: T = end.value
            return value
