"""Reaches the gate over its REST API."""

import asyncio
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from ._transport import Answer, Approval, Unavailable

# The server closes a connection that has been idle for ten seconds. Held calls must not use up the pool.
LIMITS = httpx.Limits(max_connections=320, max_keepalive_connections=32, keepalive_expiry=5)


class HttpTransport:
    def __init__(self, url: str, token: str, tenant: str | None, timeout: float) -> None:
        self._timeout = timeout
        self._tenant = {"tenant": tenant} if tenant else {}
        self._settings: dict[str, Any] = {
            "base_url": url,
            "headers": {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            "timeout": timeout,
            "limits": LIMITS,
            "verify": httpx.create_ssl_context(),
        }
        self._client = httpx.Client(**self._settings)
        # A connection belongs to the event loop that opened it.
        self._async_clients: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}
        self._lock = threading.Lock()

    def send(self, message: str, session: str | None) -> Answer:
        with _as_unavailable():
            return _answer(self._client.send(self._message_request(message)))

    async def asend(self, message: str, session: str | None) -> Answer:
        with _as_unavailable():
            return _answer(await self._async_client().send(self._message_request(message)))

    def approval(self, decision: str, seconds: float) -> Approval:
        with _as_unavailable():
            return _approval(self._client.send(self._approval_request(decision, seconds)))

    async def aapproval(self, decision: str, seconds: float) -> Approval:
        with _as_unavailable():
            return _approval(await self._async_client().send(self._approval_request(decision, seconds)))

    def close(self) -> None:
        self._client.close()

    async def aclose(self) -> None:
        await self._async_client().aclose()
        self.close()

    def _message_request(self, message: str) -> httpx.Request:
        return self._client.build_request("POST", "v1/messages", content=message, params=self._tenant)

    def _approval_request(self, decision: str, seconds: float) -> httpx.Request:
        query = self._tenant | {"wait": str(math.ceil(seconds))}
        path = f"v1/approvals/{quote(decision, safe='')}"
        return self._client.build_request("GET", path, params=query, timeout=self._timeout + seconds + 1)

    def _async_client(self) -> httpx.AsyncClient:
        loop = asyncio.get_running_loop()
        with self._lock:
            if loop not in self._async_clients:
                self._async_clients = {key: each for key, each in self._async_clients.items() if not key.is_closed()}
                self._async_clients[loop] = httpx.AsyncClient(**self._settings)
            return self._async_clients[loop]


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise Unavailable(f"the gate cannot be reached: {error!r}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Unavailable("the gate's answer is unreadable; check its URL") from error


def _answer(response: httpx.Response) -> Answer:
    if response.is_client_error and response.status_code not in (408, 429):
        return Answer(error=_problem(response))
    event = _body(response)
    return Answer(
        is_repeat=event["status"] == "duplicate",
        goes_ahead=event["goes_ahead"] is True,
        decision=event["id"],
        outcome=event.get("outcome"),
        rule=event.get("rule"),
        reason=event.get("reason"),
    )


def _approval(response: httpx.Response) -> Approval:
    approval = _body(response)
    denial = approval.get("denial") or {}
    return Approval(approval["status"], denial.get("by"), denial.get("comment"))


def _body(response: httpx.Response) -> Any:
    if not response.is_success:
        raise Unavailable(_problem(response))
    # No number is read here, and Python refuses to convert a very long one.
    return response.json(parse_int=str)


def _problem(response: httpx.Response) -> str:
    is_document = response.headers.get("Content-Type") == "application/problem+json"
    detail = response.json()["detail"] if is_document else response.reason_phrase
    return f"the gate answered {response.status_code}: {detail}"
