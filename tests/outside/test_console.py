"""The console, in headless Chromium. Every test also fails on a script error or a breach of the content policy."""

import asyncio
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import quote

import httpx2
import pytest
from gate import PATIENCE
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect, sync_playwright
from served import Served

POLICY = """\
version: 1
default: allow
rules:
  - id: large-transfer
    match: {action: payments.transfer}
    when:
      args.amount: {gt: 1000}
    outcome: require_approval
    decision: two-pairs-of-eyes
    reason: Large transfers need a second pair of eyes.
  - id: no-deletes
    match: {action: files.delete}
    outcome: block
  - id: budget
    match: {action: payments.transfer}
    limit: {sum: args.amount, max: 1000000, per: [agent], window: 24h}
    outcome: block
decisions:
  - id: two-pairs-of-eyes
    statement: A person confirms every large transfer.
    approver: finance-lead
    source: {kind: chat, url: "https://chat.example.com/p17"}
"""
CANDIDATE = POLICY.replace("gt: 1000", "gt: 100").replace("files.delete", "files.shred")
SECTIONS = ["Activity", "Sessions", "Replay", "Approvals", "Policies", "Chain"]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium if there is one, or else Playwright's own."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def console(browser, gate, refusals=(), **options):
    """A signed-in page and its server. `refusals` are the HTTP statuses that the test means to provoke."""
    faults = []
    with Served(gate) as server, browser.new_context(base_url=server.url, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(f"{server.url}/") or faults.append(sent.url))
        page.add_init_script("addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))")
        page.goto(server.sign_in)
        expect(page.locator("h1")).to_have_text("Activity")
        yield page, server
    assert [fault for fault in faults if not any(f"status of {status}" in fault for status in refusals)] == []


def proposal(action, **args):
    return {"tenant": "acme", "agent": "clerk", "session": "s1", "action": action, "args": args}


def transfer(amount):
    return proposal("payments.transfer", amount=amount) | {"model_output": "I will pay the invoice."}


@pytest.fixture
def recorded(embedded):
    """One session: allowed, allowed, held, blocked."""
    embedded.apply(POLICY)
    for each in [transfer(50.25), transfer(500), transfer(5000), proposal("files.delete", path="ledger")]:
        embedded.decide(each)
    return embedded


def visit(page, section):
    page.get_by_role("navigation").get_by_role("link", name=section).click()
    expect(page.locator("h1")).to_contain_text(section)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def replay(page, candidate):
    page.get_by_label("Candidate policy").fill(candidate)
    press(page, "Run replay")


def column(page, label):
    return page.locator(f'td[data-label="{label}"]')


def tile(page, label):
    return page.locator(".tiles .card").filter(has=page.get_by_text(label, exact=True)).locator("b")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_screen_shows_the_trail_and_fits(browser, recorded, width, scheme):
    with console(browser, recorded, viewport={"width": width, "height": 800}, color_scheme=scheme) as (page, _):

        def shows(*texts):
            for text in texts:
                expect(page.locator("main")).to_contain_text(text)
            assert not re.search(r"undefined|NaN|\[object", page.inner_text("main"))
            assert page.evaluate("document.documentElement.scrollWidth") <= width

        expect(tile(page, "allowed")).to_have_text("2")
        expect(page.get_by_role("img", name="Decisions over time")).to_be_visible()
        shows("no-deletes")
        page.locator("tr", has_text="large-transfer").get_by_role("link").click()
        shows("Rule by rule", "5000", "I will pay the invoice.", "Agrees with the record")
        expect(page.locator('a[href="https://chat.example.com/p17"]')).to_be_visible()
        visit(page, "Sessions")
        shows("2 allow", "1 block")
        page.get_by_role("link", name="s1").click()
        shows("Timeline", "with 4 events")
        visit(page, "Replay")
        replay(page, CANDIDATE)
        shows("4 decisions replayed", "Loosened: 1", "Tightened: 1")
        page.locator(".alarm").get_by_role("link").click()
        shows("What was proposed", "ledger")
        visit(page, "Approvals")
        shows("second pair of eyes")
        visit(page, "Policies")
        shows("In force", "id: large-transfer")
        visit(page, "Chain")
        shows("Intact", "acme")


def test_empty_screens_say_what_to_do(browser, embedded):
    with console(browser, embedded) as (page, _):
        hints = ["precedent demo", "No session matches", "Run replay", "Nothing is waiting", "precedent init", "Intact"]
        for section, hint in zip(SECTIONS, hints, strict=True):
            visit(page, section)
            expect(page.locator("main")).to_contain_text(hint)


def test_activity_is_live_filtered_and_paged(browser, recorded):
    recorded.ingest(proposal("files.read", n=n) | {"tenant": "past", "time": "2020-01-06T09:00:00Z"} for n in range(60))
    with console(browser, recorded) as (page, server):
        expect(column(page, "Action")).to_have_count(50)
        press(page, "Show more")
        expect(column(page, "Action")).to_have_count(len(server.get("/v1/events?limit=1000")["events"]))
        page.get_by_label("Outcome").select_option("block")
        press(page, "Filter")
        expect(column(page, "Action")).to_have_text(["files.delete"])
        server.post("/v1/decisions", proposal("files.read"))
        server.post("/v1/decisions", proposal("files.delete"))
        expect(column(page, "Action")).to_have_text(["files.delete"] * 2)
        expect(tile(page, "blocked")).to_have_text("2")


def test_signing_in_and_out_by_keyboard(browser, embedded):
    with console(browser, embedded, refusals=[401]) as (page, server):
        assert "token" not in page.url
        press(page, "Sign out")
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_contain_text("unknown, revoked or expired")
        page.keyboard.type(server.token("read:sessions", user="dana") + "\n")
        expect(page.locator("#account")).to_contain_text("dana")
        expect(page.locator("main")).to_be_focused()


def test_recorded_markup_links_and_invisible_characters_show_as_text(browser, embedded):
    markup, script = "<img src=x onerror=alert(1)>", "javascript:alert(1)"
    hidden = "\u202e\u200b\u3164\ufe0f\U000e0041"
    text, spelt = f"{markup}{script}{hidden}", markup + script + r"\u{202e}\u{200b}\u{3164}\u{fe0f}\u{e0041}"
    quoted = json.dumps(text, ensure_ascii=False)
    rule = {"id": "hold", "match": {"action": "*"}, "outcome": "require_approval", "decision": "d"}
    embedded.apply(
        f"version: 1\nrules:\n  - {json.dumps(rule)[:-1]}, reason: {quoted}}}\ndecisions:\n"
        f'  - {{id: d, statement: {quoted}, approver: {quoted}, source: {{kind: chat, url: "{script}"}}}}\n'
    )
    # The gate refuses invisible characters in names, so those carry only the markup.
    names = dict.fromkeys(["agent", "session", "action", "target", "on_behalf_of"], markup + script)
    event = embedded.decide(names | {"args": {text: text}, "context": {"note": text}, "model_output": text})
    with console(browser, embedded) as (page, _):

        def inert(shown):
            expect(page.locator("main")).to_contain_text(shown)
            assert not set(hidden) & set(page.inner_text("main"))
            assert page.locator('main img, main a:not([href^="#/"])').count() == 0

        inert(markup)
        for place, title, shown in [
            (f"events/{event['id']}", "What was proposed", spelt),
            ("sessions", "Sessions", markup),
            (f"sessions/{quote(markup + script, safe='')}", "Timeline", markup),
            ("approvals", "Approvals", spelt),
            ("policies", "Policies", spelt),
        ]:
            page.goto(f"/#/{place}")
            expect(page.get_by_role("heading", name=title)).to_be_visible()
            inert(shown)
        visit(page, "Replay")
        replay(page, "version: 1\ndefault: allow\n")
        expect(page.locator("main")).to_contain_text("Loosened: 1")
        inert(markup)


def test_numbers_keep_the_digits_that_were_sent(browser, embedded):
    embedded.apply(POLICY)
    amounts = ["0.00000001", "50.10", "12345678901234567891"]
    events = [embedded.decide(json.dumps(transfer(0)).replace(": 0", f": {amount}")) for amount in amounts]
    with console(browser, embedded) as (page, _):
        for event, amount in zip(events, amounts, strict=True):
            page.goto(f"/#/events/{event['id']}")
            expect(page.locator("main")).to_contain_text(f'"amount": {amount}')


def test_the_page_has_a_strict_policy_and_other_sites_cannot_write(recorded):
    with Served(recorded) as server:
        policy = server.request("GET", "/", token=None).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        before = recorded.events()
        server.post("/v1/decisions", transfer(1), headers={"Origin": "https://other.example"}, status=403)
        assert recorded.events() == before


@pytest.mark.parametrize("place", ["sessions/s1", "replay"])
def test_a_candidates_error_is_shown_at_its_line(browser, recorded, place):
    with console(browser, recorded, refusals=[422]) as (page, _):
        page.goto(f"/#/{place}")
        replay(page, POLICY.replace("outcome: require_approval", "outcome: aprove"))
        expect(page.get_by_role("alert")).to_contain_text("aprove")
        expect(page.locator("pre")).to_have_text("8 | outcome: aprove")
        selected = page.locator("textarea").evaluate("(a) => a.value.slice(a.selectionStart, a.selectionEnd)")
        assert selected == "    outcome: aprove"
        replay(page, CANDIDATE)
        expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize(("button", "kind"), [("Approve", "approval.granted"), ("Deny", "approval.denied")])
def test_a_held_action_is_settled_from_the_inbox(browser, recorded, button, kind):
    with console(browser, recorded) as (page, server):
        page.goto(f"/#token={server.token('read:sessions', 'write:approvals', user='dana')}")
        expect(page.locator("#account")).to_contain_text("dana")
        visit(page, "Approvals")
        for text in ["second pair of eyes", '"amount": 5000', "I will pay the invoice."]:
            expect(page.locator("main")).to_contain_text(text)
        page.get_by_label("Comment").fill("I rang the payee.")
        press(page, button)
        expect(page.locator("main")).to_contain_text("is recorded")
        expect(page.get_by_role("button", name=button)).to_be_hidden()
        assert [event["actor"] for event in recorded.events("--kind", kind)] == ["dana"]
        page.get_by_role("link", name="payments.transfer").click()
        expect(page.locator("tr", has_text=kind)).to_contain_text("I rang the payee.")


def test_a_policy_is_compared_and_rolled_back(browser, recorded):
    recorded.apply(CANDIDATE)
    with console(browser, recorded) as (page, server):
        visit(page, "Policies")
        column(page, "Version").last.get_by_role("link").click()
        expect(column(page, "In force").filter(has_text="files.shred")).to_have_count(1)
        expect(column(page, "This version").filter(has_text="files.delete")).to_have_count(1)
        page.once("dialog", lambda dialog: dialog.dismiss())
        press(page, "Roll back to this version")
        assert server.get("/v1/policies/current")["yml"] == CANDIDATE
        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Roll back to this version")
        expect(column(page, "Note").first).to_contain_text("Rollback")
        assert server.get("/v1/policies/current")["yml"] == POLICY
        assert server.post("/v1/decisions", proposal("files.delete"))["outcome"] == "block"


async def replay_over_mcp(server, candidate):
    headers = {"Authorization": f"Bearer {server.admin}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client,
    ):
        result = await client.call_tool("session", {"action": "replay", "session_id": "s1", "yml": candidate})
        return result.structured_content


def test_every_interface_gives_the_same_diff_and_leaves_the_trail_unchanged(browser, recorded):
    with console(browser, recorded) as (page, server):
        before = recorded.run("audit", "export").stdout

        rest = server.post("/v1/sessions/s1/replay", {"yml": CANDIDATE})
        assert [(line["original"], line["replayed"], line["changed"]) for line in rest["decisions"]] == [
            ("allow", "allow", False),
            ("allow", "require_approval", True),
            ("require_approval", "require_approval", False),
            ("block", "allow", True),
        ]

        command = recorded.json("replay", "s1", "--policy", recorded.write("candidate.yaml", CANDIDATE))
        assert {name: command[name] for name in rest} == rest

        # Playwright holds this thread's event loop.
        with ThreadPoolExecutor() as pool:
            assert pool.submit(asyncio.run, replay_over_mcp(server, CANDIDATE)).result() == rest

        page.goto("/#/sessions/s1")
        replay(page, CANDIDATE)
        expect(page.locator("main")).to_contain_text(f"2 changed under the candidate {rest['policy_hash']}")
        for label, name in [("Recorded", "original"), ("Replayed", "replayed")]:
            expect(column(page, label)).to_have_text([line[name].replace("_", " ") for line in rest["decisions"]])
        marks = ["Changed" if line["changed"] else "Unchanged" for line in rest["decisions"]]
        expect(column(page, "Result").locator(".badge")).to_have_text(marks)

        assert recorded.run("audit", "export").stdout == before
        recorded.run("audit", "verify")
