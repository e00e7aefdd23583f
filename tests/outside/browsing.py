"""Drives the console in headless Chromium. A script error or a breach of the content policy fails the test."""

import re
from contextlib import contextmanager

import pytest
from gate import PATIENCE, ROOT
from playwright.sync_api import expect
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
AXE = ROOT / "tests/console-lint/node_modules/axe-core/axe.min.js"
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}

either_size = pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
expect.set_options(timeout=PATIENCE * 100)


@contextmanager
def console(browser, gate, refusals=(), **options):
    """An admin's page and its server. `refusals` are the HTTP statuses that the test means to provoke."""
    faults = []
    with Served(gate) as server, browser.new_context(base_url=server.url, **options) as context:
        is_own = re.compile(f"(blob:)?{re.escape(server.url)}/").match
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("console", lambda message: message.type == "error" and faults.append(message.text))
        context.on("request", lambda sent: is_own(sent.url) or faults.append(sent.url))
        context.add_init_script(
            "addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))"
        )
        page = context.new_page()
        page.goto(f"/#token={server.admin}")
        expect(page.locator("h1")).to_have_text("Activity")
        yield page, server
    expected = [f"status of {status}" if isinstance(status, int) else status for status in refusals]
    assert [fault for fault in faults if not any(text in fault for text in expected)] == []


def become(page, server, user, *scopes, **options):
    """Signs in as another person, and gives their token."""
    token = server.token(*scopes, user=user, **options)
    page.goto(f"/#token={token}")
    expect(page.locator("#account")).to_contain_text(user)
    expect(page.locator("h1")).to_be_visible()
    return token


def proposal(action, **args):
    return {"tenant": "acme", "agent": "clerk", "session": "s1", "action": action, "args": args}


def transfer(amount):
    return proposal("payments.transfer", amount=amount) | {"model_output": "I will pay the invoice."}


def record(gate):
    """One session: allowed, allowed, held, blocked."""
    gate.apply(POLICY)
    calls = [transfer(50.25), transfer(500), transfer(5000), proposal("files.delete", path="ledger")]
    return [gate.decide(call) for call in calls]


def visit(page, section):
    page.get_by_role("navigation").get_by_role("link", name=section).click()
    expect(page.locator("h1")).to_contain_text(section)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def follow(within, name):
    within.get_by_role("link", name=name, exact=True).first.click()


def shows(page, *texts):
    """The page has these texts, nothing that a script's mistake would leave, and no need to scroll sideways."""
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)
    assert not re.search(r"undefined|NaN|\[object", page.inner_text("body"))
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def confirm(page, verb, reason=None, loosens=False):
    dialog = page.get_by_role("dialog")
    if reason:
        dialog.get_by_role("textbox").fill(reason)
    if loosens:
        dialog.get_by_label("I mean to loosen it").check()
    press(dialog, verb)
    expect(dialog).to_have_count(0)


def filter_by(page, **fields):
    filters = page.locator("details.filters")
    if filters.get_attribute("open") is None:
        filters.locator("summary").click()
    for name, value in fields.items():
        filters.locator(f"[name={name}]").evaluate("(field, value) => { field.value = value }", value)
    press(filters, "Filter")


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path().read_text()


def editor(page):
    return page.get_by_label("Candidate policy")


def replay(page, candidate):
    editor(page).fill(candidate)
    press(page, "Run replay")


def serious_faults(page):
    """What axe-core finds on the page as it stands."""
    assert AXE.exists(), "run `npm ci --prefix tests/console-lint`"
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    violations = page.evaluate("axe.run({preload: false})")["violations"]
    serious = [violation for violation in violations if violation["impact"] in ("serious", "critical")]
    return [(violation["id"], node["html"][:150]) for violation in serious for node in violation["nodes"]]


def column(page, label):
    return page.locator(f'td[data-label="{label}"]')


def tile(page, label):
    return page.locator(".tiles .card").filter(has=page.get_by_text(label, exact=True)).locator("b")
