"""A policy owner's work in the console."""

import csv

from browsing import (
    CANDIDATE,
    POLICY,
    become,
    column,
    confirm,
    console,
    downloaded,
    editor,
    either_size,
    follow,
    press,
    proposal,
    record,
    replay,
    shows,
    transfer,
    visit,
)
from playwright.sync_api import expect

OPEN = "version: 1\ndefault: allow\n"


def in_force(server, tenant="other"):
    return server.get(f"/v1/policies/current?tenant={tenant}")["yml"]


@either_size
def test_edit_replay_apply_roll_back_and_return_to_the_default(browser, running, viewport):
    record(running)
    with console(browser, running, refusals=[422], viewport=viewport) as (page, server):
        become(page, server, "dana", "read:sessions", "write:policies", tenant="acme")
        visit(page, "Policies")
        follow(page, "Edit")
        editor(page).fill(POLICY.replace("outcome: require_approval", "outcome: aprove"))
        press(page, "Review and apply")
        expect(page.get_by_role("alert")).to_contain_text("Line 8")
        selected = editor(page).evaluate("(area) => area.value.slice(area.selectionStart, area.selectionEnd)")
        assert selected == "    outcome: aprove"

        editor(page).fill(CANDIDATE)
        press(page, "Open in Replay")
        press(page, "Run replay")
        shows(page, "Loosened: 1", "The policy in force", "4 decisions", "no-deletes is weakened")
        follow(page.locator(".alarm"), "List 1")
        follow(page, "files.delete")
        shows(page, "Under the recorded policy", "Under the candidate", "allow by the default")
        page.go_back()
        follow(page, "Back to the report")
        follow(page, "Go on to apply it")
        press(page, "Review and apply")
        dialog = page.get_by_role("dialog")
        for text in ["Only the tenant acme", "1 loosened, 1 tightened", "Baseline", "This loosens the policy"]:
            expect(dialog).to_contain_text(text)
        press(dialog, "Apply")
        assert in_force(server, "acme") == POLICY
        confirm(page, "Apply", "Shredding replaces deleting.", loosens=True)
        shows(page, "It has a policy of its own", "Shredding replaces deleting.")
        assert (in_force(server, "acme"), in_force(server)) == (CANDIDATE, POLICY)

        column(page, "Version").last.get_by_role("link").click()
        press(page, "Roll back to this version")
        confirm(page, "Roll back", "It was too early.", loosens=True)
        shows(page, "Rollback", "It was too early.")
        press(page, "Return to the default")
        confirm(page, "Return to the default", "One policy is enough.")
        shows(page, "It follows the default policy")
        assert in_force(server, "acme") == POLICY


def test_a_rollback_from_an_events_link_changes_only_its_tenant(browser, embedded):
    embedded.apply(POLICY)
    embedded.apply(OPEN, "--tenant", "acme")
    event = embedded.decide(proposal("files.delete"))
    embedded.apply(CANDIDATE, "--tenant", "acme")
    with console(browser, embedded) as (page, server):
        page.goto(f"/#/events/{event['id']}")
        follow(page, event["policy_hash"][:12])
        press(page, "Roll back to this version")
        expect(page.get_by_role("dialog")).to_contain_text("Only the tenant acme")
        confirm(page, "Roll back", "A test.", loosens=True)
        assert (in_force(server, "acme"), in_force(server)) == (OPEN, POLICY)


def test_a_stale_page_undoes_nothing(browser, embedded):
    record(embedded)
    with console(browser, embedded, refusals=[409]) as (page, server):
        page.goto("/#/edit")
        editor(page).fill(CANDIDATE)
        embedded.apply(OPEN)
        press(page, "Review and apply")
        expect(page.get_by_role("alert")).to_contain_text("Someone has changed this policy")
        page.reload()
        shows(page, "The policy has changed since this draft was begun")
        expect(editor(page)).to_have_value(CANDIDATE)
        expect(page.get_by_role("button", name="Review and apply")).to_have_count(0)
        assert in_force(server) == OPEN


def test_every_changed_decision_can_be_listed_and_downloaded(browser, embedded):
    embedded.apply(POLICY)
    embedded.ingest(transfer(200 + number) | {"time": "2020-01-06T09:00:00Z"} for number in range(130))
    with console(browser, embedded) as (page, _):
        visit(page, "Replay")
        replay(page, CANDIDATE)
        follow(page, "List 130")
        for position in ["1 to 50", "51 to 100"]:
            shows(page, f"{position} of 130")
            follow(page, "Next page")
        shows(page, "101 to 130 of 130")
        rows = list(csv.DictReader(downloaded(page, "Download CSV").splitlines()))
        assert len({row["audit_event_id"] for row in rows}) == 130


def test_choosing_a_tenant_loads_its_policy_and_an_empty_editor_gives_no_report(browser, embedded):
    record(embedded)
    embedded.apply(CANDIDATE, "--tenant", "acme")
    with console(browser, embedded) as (page, _):
        visit(page, "Replay")
        expect(editor(page)).to_have_value(POLICY)
        page.get_by_label("Tenant").select_option("acme")
        expect(editor(page)).to_have_value(CANDIDATE)
        replay(page, " ")
        expect(page.get_by_role("alert")).to_contain_text("The editor is empty")
        expect(page.locator(".tiles")).to_have_count(0)


def test_a_suggested_draft_fills_the_editor(browser, embedded):
    record(embedded)
    with console(browser, embedded) as (page, _):
        page.goto("/#/edit?tenant=acme")
        press(page, "Suggest a draft")
        confirm(page, "Suggest")
        shows(page, "The policy is valid", "read it before you apply it")
        assert "payments.transfer" in editor(page).input_value()
        assert editor(page).input_value() != POLICY


def test_a_timeline_has_prompts_results_recorded_reasons_and_warnings(browser, embedded):
    embedded.apply(POLICY + "mode: observe\n")
    with console(browser, embedded) as (page, server):
        prompt = {"kind": "prompt", "tenant": "acme", "agent": "clerk", "session": "s1", "text": "Pay the invoice."}
        server.post("/v1/messages", prompt)
        decision = server.post("/v1/decisions", transfer(5000))
        server.post("/v1/receipts", {"decision": decision["id"], "result": "Paid in full."}, status=201)
        page.goto("/#/sessions/s1")
        shows(page, "Pay the invoice.", "Paid in full.", "observed: would require approval", "second pair of eyes")
        page.get_by_text("Try another policy on this session").click()
        replay(page, POLICY.replace("args.amount: {gt", "args.amont: {gt"))
        shows(page, "No record has args.amont; did you mean args.amount?", "second pair of eyes")
