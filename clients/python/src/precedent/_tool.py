"""Wraps a function of any kind so that it asks the gate first."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ._call import Call

if TYPE_CHECKING:
    from ._gate import Gate

Function = TypeVar("Function", bound=Callable[..., Any])


def gated(gate: "Gate", function: Function, action: str, wait: float | bool) -> Function:
    signature = inspect.signature(function)

    def call_of(args: Any, kwargs: Any) -> Call:
        return gate.call(action, _named_arguments(signature.bind(*args, **kwargs)))

    def plain(*args: Any, **kwargs: Any) -> Any:
        clearance = gate.clear(call_of(args, kwargs), wait=wait)
        return gate.run(clearance, lambda: function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        clearance = await gate.aclear(call_of(args, kwargs), wait=wait)
        return await gate.arun(clearance, lambda: function(*args, **kwargs))

    # A generator's receipt has what it has yielded, also if its caller stops early.
    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        clearance = gate.clear(call_of(args, kwargs), wait=wait)
        items, status = [], "ok"
        try:
            for item in function(*args, **kwargs):
                items.append(item)
                yield item
        except Exception:
            status = "error"
            raise
        finally:
            gate.receipt(clearance, items, status=status)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        clearance = await gate.aclear(call_of(args, kwargs), wait=wait)
        items, status = [], "ok"
        try:
            async for item in function(*args, **kwargs):
                items.append(item)
                yield item
        except Exception:
            status = "error"
            raise
        finally:
            await gate.areceipt(clearance, items, status=status)

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return cast(Function, functools.wraps(function)(wrapper))


def _named_arguments(bound: inspect.BoundArguments) -> dict[str, Any]:
    """Every argument by its name, with the defaults, and without a method's own object."""
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for position, (name, value) in enumerate(bound.arguments.items()):
        is_rest = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        if is_rest and named.keys().isdisjoint(value):
            named |= value
        elif position > 0 or name not in ("self", "cls"):
            named[name] = value
    return named
