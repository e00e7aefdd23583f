"""An auditor's work in the console."""

import json

from browsing import (
    POLICY,
    become,
    column,
    console,
    downloaded,
    either_size,
    filter_by,
    follow,
    press,
    proposal,
    record,
    shows,
    tile,
    visit,
)
from playwright.sync_api import expect


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".heading")).to_contain_text(f"Search{text}")


@either_size
def test_from_a_past_hour_to_a_proof_that_verifies(browser, running, viewport):
    running.apply(POLICY)
    times = [f"2020-01-06T{hour:02}:{minute:02}:00Z" for hour in (8, 9, 10) for minute in range(60)]
    running.ingest(proposal("files.read") | {"session": f"night-run-{time[11:13]}", "time": time} for time in times)
    blocked = running.decide(proposal("files.delete", path="ledger"))
    running.run("archive")
    with console(browser, running, viewport=viewport) as (page, server):
        become(page, server, "dana", "read:sessions")
        filter_by(page, since="2020-01-06 09:00", until="2020-01-06 10:00")
        expect(tile(page, "allowed")).to_have_text("60")
        expect(page.locator(".legend")).to_contain_text("require approval")
        expect(column(page, "Time (UTC)").first).to_have_text("2020-01-06 09:59:00")
        follow(page, "Next page")
        expect(column(page, "Time (UTC)").last).to_have_text("2020-01-06 09:00:00")
        listed = [json.loads(line) for line in downloaded(page, "Download JSON Lines").splitlines()]
        assert listed == running.events("--since", "2020-01-06T09:00:00Z", "--until", "2020-01-06T10:00:00Z")

        search(page, "run-09")
        filter_by(page, since="2020-01-01")
        follow(page, "night-run-09")
        shows(page, "Timeline")
        search(page, "lerk")
        expect(column(page, "Agent")).to_have_text("clerk")
        for key in (blocked["hash"], blocked["id"]):
            search(page, key)
            expect(column(page, "Action")).to_have_text("files.delete")
        follow(page, "files.delete")
        shows(page, "Hashes checked", "Agrees with the record", "ledger")
        proof = running.write("event.proof", downloaded(page, "Download proof"))
        running.run("audit", "verify", proof)

        visit(page, "Chain")
        shows(page, "Not verified yet")
        press(page, "Verify all")
        expect(tile(page, "status")).to_have_text("Intact")


def test_activity_is_live_and_keeps_to_its_filter(browser, embedded):
    record(embedded)
    with console(browser, embedded) as (page, server):
        filter_by(page, outcome="block")
        expect(column(page, "Action")).to_have_text(["files.delete"])
        server.post("/v1/decisions", [proposal("files.read"), proposal("files.delete")])
        expect(column(page, "Action")).to_have_text(["files.delete"] * 2)
        expect(tile(page, "blocked")).to_have_text("2")
