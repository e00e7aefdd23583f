"""Keeps a call's clearance between a framework's callback before the tool and its callback after."""

from collections import OrderedDict
from collections.abc import Hashable

from . import _scope
from ._call import Clearance

# A call whose second callback never comes is forgotten once this many later ones are running.
RUNNING_MAX = 10_000


class RunningCalls:
    def __init__(self) -> None:
        self._calls: OrderedDict[Hashable, tuple[Clearance, _scope.Scope]] = OrderedDict()

    def start(self, key: Hashable, clearance: Clearance) -> None:
        self._calls[key] = clearance, _scope.current.get()
        _scope.current.set(_scope.Scope.inside(clearance))
        if len(self._calls) > RUNNING_MAX:
            self._calls.popitem(last=False)

    def finish(self, key: Hashable) -> Clearance | None:
        """None for a call that was not cleared, and so did not run."""
        if key not in self._calls:
            return None
        clearance, outer = self._calls.pop(key)
        _scope.current.set(outer)
        return clearance
