"""The section that times the console's screens in a browser, on the demo's data and on a large store."""

import contextlib
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from client import Client
from measure import once, running
from playwright.sync_api import Browser, sync_playwright
from report import Section
from rest import await_listening, free_address
from trail import link_or_copy

HOLDS = 5000
HOLDS_AT_ONCE = 1000
HELD = {"tenant": "banking", "agent": "bench", "action": "banking.update_password", "args": {"password": "new"}}
SHOWN = "main:not([aria-busy]) h1"


@contextlib.contextmanager
def served(bench: Bench, data: Path) -> Iterator[Client]:
    token = json.loads(once(bench.command(data, "token", "create", "--scope", "admin", "--user", "approver")).output)
    address = free_address()
    with running(bench.command(data, "serve", "--listen", address), data.with_suffix(".log")) as server:
        await_listening(server, address)
        yield Client(address, token["token"])


def screens(client: Client) -> dict[str, str]:
    """Each screen's address."""
    event = client.call("/v1/events?outcome=block&limit=1")["events"][0]
    addresses = {
        name.title(): name for name in ("activity", "approvals", "sessions", "policies", "replay", "stops", "chain")
    }
    return addresses | {
        "An event": f"events/{event['id']}?tenant={event['tenant']}",
        "A session": f"sessions/{event['session']}?tenant={event['tenant']}",
        "Search": f"search?q={event['id']}",
    }


def first_load(browser: Browser, client: Client, address: str) -> float:
    """The seconds until a browser with an empty cache shows the screen."""
    with browser.new_context() as context:
        context.add_init_script(f"localStorage.setItem('token', {json.dumps(client.token)})")
        page = context.new_page()
        started = time.perf_counter()
        page.goto(f"http://{client.address}/#/{address}")
        page.wait_for_function(f"() => document.querySelector('{SHOWN}')", polling="raf")
        seconds = time.perf_counter() - started
        assert not page.get_by_role("alert").count(), page.inner_text("main")
        return seconds


def console(bench: Bench, out: Section) -> None:
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch, sync_playwright() as playwright:
        demo, large = Path(scratch, "demo"), Path(scratch, "large")
        once(bench.command(demo, "demo"))
        shutil.copytree(bench.store(min(bench.count, 1_000_000)).data, large, copy_function=link_or_copy)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with served(bench, demo) as on_demo, served(bench, large) as on_large:
            for _ in range(HOLDS // HOLDS_AT_ONCE):
                on_large.call("/v1/decisions", [HELD] * HOLDS_AT_ONCE)
            demo_screens, large_screens = screens(on_demo), screens(on_large)
            for name, address in demo_screens.items():
                pairs = [
                    (first_load(browser, on_demo, address), first_load(browser, on_large, large_screens[name]))
                    for _ in range(bench.repeat)
                ]
                small, big = map(statistics.median, zip(*pairs, strict=True))
                out.figure(f"{name}, on the large store against the demo", big / small, most=2)
                out.figure(f"{name}, on the large store", big * 1000, "ms")
