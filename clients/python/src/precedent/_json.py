"""Writes Python values as JSON in which every number keeps its digits."""

import base64
import dataclasses
import datetime
import enum
import hashlib
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any


def dumps(value: Any, *, strict: bool = True) -> str:
    """With `strict`, a value that JSON cannot hold exactly is a ValueError. Without it, that value becomes text."""
    if isinstance(value, enum.Enum):
        return dumps(value.value, strict=strict)
    if isinstance(value, str):
        return json.dumps(value if strict else value.encode(errors="replace").decode())
    if value is None or isinstance(value, int):
        return json.dumps(value)
    if isinstance(value, float | Decimal):
        return _number(value, strict)
    if isinstance(value, Mapping):
        members = (f"{dumps(_key(key), strict=strict)}:{dumps(item, strict=strict)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, set | frozenset):
        return "[" + ",".join(sorted(dumps(item, strict=strict) for item in value)) + "]"
    if isinstance(value, list | tuple):
        return "[" + ",".join(dumps(item, strict=strict) for item in value) + "]"
    return dumps(_simplified(value), strict=strict)


def _number(value: float | Decimal, strict: bool) -> str:
    if isinstance(value, Decimal) and value.is_finite():
        return str(value)
    if isinstance(value, float) and math.isfinite(value):
        return json.dumps(value)
    if strict:
        raise ValueError(f"{value} is no number that a rule can compare")
    return json.dumps(str(value))


def _key(key: Any) -> str:
    return str(key.value if isinstance(key, enum.Enum) else key)


def _simplified(value: Any) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, type):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # Pydantic's models have the first of these methods, and NumPy's arrays and numbers the second.
    for method in ("model_dump", "tolist"):
        if callable(getattr(value, method, None)):
            return getattr(value, method)()
    return str(value)


def decoded(result: Any) -> Any:
    """A framework gives a tool's value to the model as text. Text that holds an object or a list becomes that again."""
    if not isinstance(result, str) or not result.lstrip().startswith(("{", "[")):
        return result
    try:
        return json.loads(result, parse_float=Decimal)
    except (ValueError, RecursionError):
        return result


def digest(*parts: Any) -> str:
    return hashlib.sha256(dumps(parts, strict=False).encode()).hexdigest()[:24]
