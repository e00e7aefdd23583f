"""Whatever shows an event as evidence checks its hashes first."""

import shutil

import pyarrow.parquet as pq
import pytest
from gate import PATIENCE, Gate
from playwright.sync_api import expect, sync_playwright
from served import Served
from test_archive import second_day
from test_mcp import CANDIDATE, converse, refusal
from trails import clone, fill, parquet_files, rewrite

# The edited event is #14 of acme, in the session acme-s2.
EDITED = "acme-12"
ROW = 2


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fill(Gate(tmp_path_factory.mktemp("original")))


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    """An edit for each fault. The same event of another trail has sound hashes of its own, but does not link."""
    other = fill(Gate(tmp_path_factory.mktemp("other")))
    return {
        "payload-mismatch": {"args": '{"amount":1,"note":"edited"}'},
        "content-mismatch": {"agent": "edited"},
        "prev-hash-mismatch": pq.ParquetFile(second_day(other)).read().to_pylist()[ROW],
    }


@pytest.fixture(params=["payload-mismatch", "content-mismatch", "prev-hash-mismatch"])
def fault(request):
    return request.param


@pytest.fixture
def edited(original, changes, fault, tmp_path):
    with clone(original, tmp_path) as gate:
        rewrite(second_day(gate), lambda rows: rows[ROW].update(changes[fault]))
        yield gate


@pytest.mark.parametrize(
    "command",
    [["explain", EDITED], ["--json", "explain", EDITED], ["audit", "--session", "acme-s2"], ["replay", "acme-s2"]],
    ids=["explain", "explain-json", "list", "timeline"],
)
def test_a_command_names_the_fault_and_shows_nothing_of_the_edit(edited, fault, command):
    done = edited.run(*command, status=1)
    assert fault in done.stderr
    assert "agrees" not in done.stdout
    assert "edited" not in done.stdout
    assert "agrees with the record" in edited.run("explain", "42-12").stdout


def test_each_route_names_the_fault(edited, fault):
    paths = [f"/v1/events/{EDITED}", f"/v1/events/{EDITED}/explain", "/v1/events?session=acme-s2"]
    paths.append("/v1/sessions/acme-s2")
    with Served(edited) as served:
        answers = {path: served.request("GET", path) for path in paths}
        assert served.get("/v1/events/42-12/explain")["agrees"] is True
    assert {path: answer.status for path, answer in answers.items()} == dict.fromkeys(paths, 500)
    for answer in answers.values():
        assert fault in answer.json["detail"]


@pytest.mark.parametrize("fault", ["payload-mismatch"])
def test_each_mcp_tool_names_the_fault(edited, fault):
    async def talk(client):
        assert fault in await refusal(client, "explain", id=EDITED)
        assert fault in await refusal(client, "search_events", session="acme-s2")
        assert fault in await refusal(client, "session", action="replay", session_id="acme-s2", yml=CANDIDATE)

    with Served(edited) as served:
        converse(served, "http", talk)


@pytest.mark.parametrize("fault", ["payload-mismatch"])
def test_the_event_page_names_the_fault(edited, fault):
    with Served(edited) as served, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(served.sign_in)
        expect(page.get_by_role("navigation")).to_be_visible(timeout=PATIENCE * 1000)
        with page.expect_response(lambda response: "/explain" in response.url) as explained:
            page.goto(f"{served.url}/#/events/{EDITED}")
        assert explained.value.status == 500
        expect(page.locator("body")).to_contain_text(fault, timeout=PATIENCE * 1000)
        expect(page.locator("body")).not_to_contain_text("Agrees with the record")


def test_a_held_action_is_not_shown_to_its_approver_with_edited_arguments(original, tmp_path):
    with clone(original, tmp_path) as gate:
        held = gate.decide({"tenant": "acme", "agent": "billing", "action": "pay", "args": {"amount": 9000}})["id"]
        gate.run("archive")
        rewrite(parquet_files(gate, "acme")[-1], lambda rows: rows[-1].update(args='{"amount":1001}'))
        assert "payload-mismatch" in gate.run("approvals", "list", status=1).stderr
        with Served(gate) as served:
            assert "payload-mismatch" in served.get(f"/v1/approvals/{held}", status=500)["detail"]
