"""What holds on every screen of the console."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx2
import pytest
from browsing import (
    CANDIDATE,
    DESKTOP,
    PHONE,
    POLICY,
    become,
    column,
    confirm,
    console,
    editor,
    follow,
    press,
    proposal,
    record,
    replay,
    serious_faults,
    shows,
    tile,
    transfer,
    visit,
)
from gate import PATIENCE
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect
from served import Served


@pytest.mark.parametrize(("viewport", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")])
def test_every_screen_fits_and_has_no_serious_fault_of_accessibility(browser, embedded, viewport, scheme):
    held = record(embedded)[2]
    embedded.apply(CANDIDATE)
    faults = []
    with console(browser, embedded, viewport=viewport, color_scheme=scheme) as (page, server):

        def check(*texts):
            shows(page, *texts)
            for each in ("light", "dark"):
                page.emulate_media(color_scheme=each)
                faults.extend(serious_faults(page))

        server.post("/v1/stops", {"match": {"agent": "other"}, "reason": "It loops."}, status=201)
        expect(page.locator("#banner")).to_contain_text("It loops.")
        expect(tile(page, "allowed")).to_have_text("2")
        check("no-deletes", "require approval")
        for place, text in [
            (f"events/{held['id']}", "Agrees with the record"),
            ("approvals", "second pair of eyes"),
            ("sessions", "2 allow"),
            ("sessions/s1", "Timeline"),
            ("search?q=cle", "clerk"),
            ("stops", "It loops."),
            ("chain?verify=all", "Intact"),
            ("policies", "History"),
            ("edit", "Review and apply"),
            ("replay", "Run replay"),
        ]:
            page.goto(f"/#/{place}")
            check(text)
        replay(page, CANDIDATE)
        check("Loosened: 1", "Tightened: 1")
        follow(page, "List all 2")
        check("under both policies")
        page.goto(f"/#/policies/{held['policy_hash']}?tenant=acme")
        press(page, "Roll back to this version")
        expect(page.get_by_role("dialog")).to_contain_text("Effect")
        check("How it differs")
        press(page, "Cancel")
        press(page, "Sign out")
        check("Sign in")
    assert faults == []


def test_empty_screens_say_what_to_do(browser, embedded):
    with console(browser, embedded) as (page, _):
        for section, hint in {
            "Sessions": "No session matches",
            "Replay": "Run replay",
            "Approvals": "Nothing is waiting",
            "Policies": "everything is blocked",
            "Stops": "No stop is in force",
            "Chain": "No tenant has a chain",
        }.items():
            visit(page, section)
            shows(page, hint)


def test_a_mistyped_token_can_be_corrected_and_the_link_still_leads_where_it_should(browser, embedded):
    with console(browser, embedded, refusals=[401]) as (page, server):
        assert "token" not in page.url
        press(page, "Sign out")
        page.goto("/#/sessions")
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type("pt_“wrong”\n")
        expect(page.get_by_role("alert")).to_contain_text("special character")
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("unknown, revoked or expired")
        page.keyboard.type(server.token("read:sessions", user="dana") + "\n")
        expect(page.locator("h1")).to_have_text("Sessions")
        expect(page.locator("main")).to_be_focused()


def test_eight_tabs_stay_live_and_a_revoked_token_signs_them_all_out(browser, embedded):
    record(embedded)
    with console(browser, embedded, refusals=[401]) as (page, server):
        token = become(page, server, "dana", "read:sessions")
        tabs = [page.context.new_page() for _ in range(8)]
        for tab in tabs:
            tab.goto("/#/activity?outcome=block")
            expect(column(tab, "Action")).to_have_count(1)
        server.post("/v1/decisions", proposal("files.delete"))
        for tab in tabs:
            expect(column(tab, "Action")).to_have_count(2)
        server.request("DELETE", f"/v1/tokens/{server.get('/v1/whoami', token=token)['id']}")
        for tab in tabs:
            expect(tab.locator("h1")).to_have_text("Sign in")


def test_a_server_that_cannot_be_reached_is_said_in_plain_words(browser, embedded):
    with console(browser, embedded, refusals=["ERR_INTERNET_DISCONNECTED"]) as (page, _):
        page.context.set_offline(True)
        expect(page.locator("#banner")).to_contain_text("The server cannot be reached")
        page.context.set_offline(False)
        expect(page.locator("#banner")).to_be_empty()


def test_a_reader_is_offered_no_control_that_changes_anything(browser, embedded):
    held = record(embedded)[2]
    embedded.apply(CANDIDATE)
    with console(browser, embedded) as (page, server):
        server.post("/v1/stops", {"match": {"agent": "other"}, "reason": "It loops."}, status=201)
        become(page, server, "dana", "read:sessions")
        for place, text in [
            ("approvals", "second pair of eyes"),
            (f"events/{held['id']}", "second pair of eyes"),
            ("stops", "It loops."),
            ("edit", "Open in Replay"),
            (f"policies/{held['policy_hash']}?tenant=acme", "How it differs"),
        ]:
            page.goto(f"/#/{place}")
            shows(page, text)
            offered = set(page.get_by_role("button").all_inner_texts())
            assert not offered & {"Approve", "Deny", "Resume", "Stop", "Review and apply", "Roll back to this version"}


def test_a_stop_shows_on_every_page_until_it_is_ended(browser, running):
    record(running)
    with console(browser, running) as (page, server):
        visit(page, "Stops")
        page.get_by_label("Agent", exact=True).fill("clerk")
        press(page, "Stop")
        confirm(page, "Stop now", "It pays twice.")
        assert not server.post("/v1/decisions", transfer(1))["goes_ahead"]
        visit(page, "Sessions")
        expect(page.locator("#banner")).to_contain_text("It pays twice.")
        press(page.locator("#banner"), "Resume")
        confirm(page, "End the stop")
        expect(page.locator("#banner")).to_be_empty()
        assert server.post("/v1/decisions", transfer(1))["goes_ahead"]


def test_a_candidate_and_its_report_survive_reload_back_and_another_browser(browser, embedded):
    record(embedded)
    with console(browser, embedded, refusals=[404]) as (page, server):
        visit(page, "Replay")
        replay(page, CANDIDATE)
        shows(page, "Loosened: 1")
        link = page.url
        for leave_and_return in [page.reload, lambda: (visit(page, "Chain"), page.go_back())]:
            leave_and_return()
            shows(page, "Loosened: 1")
            expect(editor(page)).to_have_value(CANDIDATE)
        with browser.new_context() as other:
            theirs = other.new_page()
            theirs.goto(link)
            theirs.get_by_label("Token").fill(server.token("read:sessions", user="dana"))
            press(theirs, "Sign in")
            shows(theirs, "Loosened: 1")

        editor(page).fill(CANDIDATE + "# more\n")
        expect(page.locator("main")).not_to_contain_text("Loosened: 1")
        visit(page, "Chain")
        visit(page, "Replay")
        expect(editor(page)).to_have_value(CANDIDATE + "# more\n")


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
            expect(page.get_by_role("heading", name=title).first).to_be_visible()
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


def test_the_page_has_a_strict_policy_and_other_sites_cannot_write(embedded):
    with Served(embedded) as server:
        policy = server.request("GET", "/", token=None).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        before = embedded.events()
        server.post("/v1/decisions", transfer(1), headers={"Origin": "https://other.example"}, status=403)
        assert embedded.events() == before


async def replay_over_mcp(server, candidate):
    headers = {"Authorization": f"Bearer {server.admin}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client,
    ):
        result = await client.call_tool("session", {"action": "replay", "session_id": "s1", "yml": candidate})
        return result.structured_content


def test_every_interface_gives_the_same_diff_and_leaves_the_trail_unchanged(browser, embedded):
    record(embedded)
    with console(browser, embedded) as (page, server):
        before = embedded.run("audit", "export").stdout

        rest = server.post("/v1/sessions/s1/replay", {"yml": CANDIDATE})
        assert [(line["original"], line["replayed"], line["changed"]) for line in rest["decisions"]] == [
            ("allow", "allow", False),
            ("allow", "require_approval", True),
            ("require_approval", "require_approval", False),
            ("block", "allow", True),
        ]

        command = embedded.json("replay", "s1", "--policy", embedded.write("candidate.yaml", CANDIDATE))
        assert {name: command[name] for name in rest} == rest

        # Playwright holds this thread's event loop.
        with ThreadPoolExecutor() as pool:
            assert pool.submit(asyncio.run, replay_over_mcp(server, CANDIDATE)).result() == rest

        page.goto("/#/sessions/s1")
        page.get_by_text("Try another policy on this session").click()
        replay(page, CANDIDATE)
        shows(page, f"2 changed under the candidate {rest['policy_hash'][:12]}")
        for label, words in [
            ("Recorded", [line["original"] for line in rest["decisions"]]),
            (
                "Under the candidate",
                [line["replayed"] if line["changed"] else "Unchanged" for line in rest["decisions"]],
            ),
        ]:
            expect(column(page, label).locator(".badge:first-child")).to_have_text(
                [word.replace("_", " ") for word in words]
            )

        assert embedded.run("audit", "export").stdout == before
        embedded.run("audit", "verify")
