"""Puts an agent's tool calls behind precedent. `Gate` is the way in; each framework has a module of its own."""

from ._call import Blocked, Call, Clearance, Held
from ._gate import Gate

__all__ = ["Blocked", "Call", "Clearance", "Gate", "Held"]
