"""`mcp proxy`, with the official client and server on its two sides, and line by line."""

import asyncio
import json
import queue
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from gate import BINARY, as_line, until
from gating import FAULTS, IN_TIME, POLICY, broken_gate, decisions, held, reaching, receipts, review
from mcp import Client, StdioServerParameters
from relay import Relay
from served import Served

SERVER = Path(__file__).with_name("echo_server.py")


def arguments(gate, kind, flags):
    return ["mcp", "proxy", *flags, "--", sys.executable, str(SERVER), kind, str(gate.folder / "seen")]


def seen(gate):
    path = gate.folder / "seen"
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def call(text, number=1):
    params = {"name": "echo", "arguments": {"text": text}}
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}


def cancellation(number):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}}


def text_of(answer):
    assert "result" in answer, answer
    return answer["result"]["content"][0]["text"]


class Wire:
    """The client's end of a proxy's standard streams."""

    def __init__(self, process):
        self.process, self.lines = process, queue.Queue()
        threading.Thread(target=lambda: [self.lines.put(line) for line in process.stdout], daemon=True).start()

    def send(self, message):
        self.process.stdin.write((message if isinstance(message, bytes) else as_line(message).encode()) + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.lines.get(timeout=IN_TIME))

    def ask(self, message):
        self.send(message)
        return self.receive()

    def settle(self):
        """Returns once the server has read all that was forwarded before."""
        assert self.ask({"jsonrpc": "2.0", "id": "last", "method": "ping"})["id"] == "last"


@contextmanager
def proxy(gate, *flags):
    command = [BINARY, *arguments(gate, "plain", flags)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=gate.folder, env=gate.env)
    try:
        yield Wire(process)
    finally:
        gate.kill(process)
        process.stdin.close()


def methods_seen(gate):
    return [json.loads(line)["method"] for line in seen(gate)]


@pytest.fixture
def ruled(embedded):
    embedded.apply(POLICY)
    return embedded


@pytest.mark.parametrize(("way", "mode"), [("local", "legacy"), ("remote", "auto")])
def test_the_official_client_is_allowed_blocked_and_held(embedded, way, mode):
    async def converse(flags):
        args = arguments(embedded, "official", [*flags, "--agent", "bot", "--session", "s1", "--prefix", "demo."])
        server = StdioServerParameters(command=str(BINARY), args=args, env=embedded.env, cwd=embedded.folder)
        async with Client(server, mode=mode, read_timeout_seconds=30) as client:
            assert (client.protocol_version >= "2026") == (mode == "auto")
            assert [tool.name for tool in (await client.list_tools()).tools] == ["echo"]
            results = [await client.call_tool("echo", {"text": text}) for text in ["hello", "wipe", "fail"]]
            waiting = asyncio.create_task(client.call_tool("echo", {"text": "pay"}))
            await asyncio.to_thread(held, embedded)
            results.append(await client.call_tool("echo", {"text": "risky"}))
            assert not waiting.done() and "pay" not in seen(embedded)
            review(embedded, "grant")
            return [*results, await waiting]

    with reaching(embedded, way) as flags:
        allowed, blocked, failed, warned, approved = asyncio.run(converse(flags))
    for result, text in [(allowed, "hello"), (warned, "risky"), (approved, "pay")]:
        assert (result.is_error, result.content[0].text) == (False, text)
    assert blocked.is_error and "no-wiping: Nothing is wiped." in blocked.content[0].text
    assert failed.is_error
    assert seen(embedded) == ["hello", "fail", "risky", "pay"]

    made = decisions(embedded)
    assert [event["outcome"] for event in made] == ["allow", "block", "allow", "require_approval", "warn"]
    assert {(event["agent"], event["session"], event["action"]) for event in made} == {("bot", "s1", "demo.echo")}
    texts, recorded = {event["id"]: event["args"]["text"] for event in made}, receipts(embedded)
    statuses = [(texts[event["ref"]], event["detail"]["status"]) for event in recorded]
    assert statuses == [("hello", "ok"), ("fail", "error"), ("risky", "ok"), ("pay", "ok")]
    assert recorded[0]["args"]["content"][0]["text"] == "hello"


@pytest.mark.parametrize("way", ["local", "remote"])
def test_concurrent_calls_with_one_id_are_separate_decisions(embedded, way):
    with reaching(embedded, way) as flags, proxy(embedded, *flags) as wire:
        wire.send(call("pay"))
        held(embedded)
        wire.send(call("same"))
        wire.send(call("same"))
        answers = [wire.receive(), wire.receive()]
        review(embedded, "grant")
        answers.append(wire.receive())
    assert [(answer["id"], text_of(answer)) for answer in answers] == [(1, "same"), (1, "same"), (1, "pay")]
    made = {event["id"] for event in decisions(embedded)}
    assert len(made) == 3
    assert {event["ref"] for event in receipts(embedded)} == made


def test_what_it_cannot_parse_is_never_forwarded(ruled):
    good = json.dumps(call("wipe"))
    unreadable = ["not json", good[:-1], good + good, b"\xff" + good.encode(), good.replace('"wipe"', "NaN")]
    unreadable += [good.replace('"method"', '"method": "ping", "method"'), good.replace("wipe", r"\ud83d")]
    irregular = [[call("wipe")], "7", call("wipe") | {"method": "Tools/Call"}, call("wipe") | {"method": ["ping"]}]
    irregular += [call("wipe") | {"method": "ping", "Method": "tools/call"}, good.replace("arguments", "Arguments")]
    with proxy(ruled) as wire:
        assert [wire.ask(line)["error"]["code"] for line in unreadable] == [-32700] * len(unreadable)
        assert [wire.ask(line)["error"]["code"] for line in irregular] == [-32600] * len(irregular)
        assert "no-wiping" in text_of(wire.ask(good.replace("tools/call", r"tools\/c\u0061ll")))
        assert wire.ask(call("x") | {"params": {}})["result"]["isError"]
        wire.send(call("x", None))
        wire.send({name: value for name, value in call("x").items() if name != "id"})
        wire.settle()
    assert methods_seen(ruled) == ["ping"]


def test_long_numbers_reach_the_server_unrounded(ruled):
    message = call("hello", 2**70)
    message["params"]["arguments"]["account"] = 2**64 + 1
    with proxy(ruled) as wire:
        assert wire.ask(message)["id"] == 2**70
    assert json.loads(seen(ruled)[0])["params"] == message["params"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_gate_denies_in_time(embedded, fault):
    with broken_gate(fault) as flags, proxy(embedded, *flags) as wire:
        answer = wire.ask(call("hello"))
        wire.settle()
    assert answer["result"]["isError"] and "blocked" in text_of(answer)
    assert methods_seen(embedded) == ["ping"]


def test_a_denied_hold_does_not_run(ruled):
    with proxy(ruled) as wire:
        wire.send(call("pay"))
        review(ruled, "deny")
        answer = wire.receive()
    assert answer["result"]["isError"] and "denied" in text_of(answer)
    assert seen(ruled) == []


def test_a_hold_that_nobody_answers_does_not_run(ruled):
    with proxy(ruled, "--wait", "200ms") as wire:
        answer = wire.ask(call("pay"))
    assert answer["result"]["isError"] and held(ruled) in text_of(answer)
    assert seen(ruled) == []


def test_a_cancelled_hold_does_not_run_when_granted(ruled):
    with proxy(ruled) as wire:
        wire.send(call("pay"))
        held(ruled)
        wire.send(cancellation(1))
        wire.settle()
        review(ruled, "grant")
        time.sleep(0.5)
        wire.process.stdin.close()
        assert wire.process.wait(IN_TIME) == 0
    assert methods_seen(ruled) == ["ping"]


def test_a_hold_ends_with_its_client(ruled):
    with proxy(ruled) as wire:
        wire.send(call("pay"))
        held(ruled)
        wire.process.stdin.close()
        assert wire.process.wait(IN_TIME) == 0
    assert seen(ruled) == []


def test_cancelled_calls_leave_room_for_more(ruled):
    with proxy(ruled) as wire:
        for number in range(256):
            wire.send(call("silence", number))
        until(lambda: len(seen(ruled)) == 256, "the calls to reach the server")
        for number in range(256):
            wire.send(cancellation(number))
        assert text_of(wire.ask(call("hello", 256))) == "hello"
    messages = [json.loads(line) for line in seen(ruled)]
    assert {m["id"] for m in messages[:256]} == {m["params"]["requestId"] for m in messages[256:512]}


def test_a_result_with_half_a_surrogate_pair_comes_back(ruled):
    with proxy(ruled) as wire:
        assert text_of(wire.ask(call("half"))).startswith("cut ")
    assert len(receipts(ruled)) == 1


def test_the_server_inherits_no_settings_and_its_end_is_reported(ruled):
    with proxy(ruled) as wire:
        assert text_of(wire.ask(call("settings"))) == ""
        answer = wire.ask(call("exit", 2))
    assert (answer["id"], answer["error"]["code"]) == (2, -32603)


def answered_with(result, message, **params):
    """The request, with the result that the plain server is to give."""
    return message | {"params": message["params"] | params | {"_meta": {"result": result}}}


def statuses(gate):
    return [(event["detail"]["status"], event["args"]) for event in receipts(gate)]


ASKING = {"resultType": "input_required", "requestState": "state-1"}
ANSWERED = {"requestState": "state-1", "inputResponses": {"sure": True}}


def test_a_retry_with_answers_is_covered_by_its_decision_once(ruled):
    with proxy(ruled) as wire:
        wire.ask(answered_with(ASKING, call("hello")))
        assert receipts(ruled) == []
        assert "no-wiping" in text_of(wire.ask(answered_with({}, call("wipe"), **ANSWERED)))
        for _ in range(2):
            wire.ask(answered_with({"content": []}, call("hello"), **ANSWERED))
    first, _, third = decisions(ruled)
    assert [event["ref"] for event in receipts(ruled)] == [first["id"], third["id"]]


@pytest.mark.parametrize("way", ["local", "remote"])
@pytest.mark.parametrize("change", ["a rule reads the answers", "a stop begins"])
def test_a_retry_is_decided_anew_if_that_could_matter(embedded, way, change):
    rule = "  - {id: unsure, when: {context.input_responses.sure: {exists: true}}, outcome: block}"
    with reaching(embedded, way) as flags, proxy(embedded, *flags) as wire:
        wire.ask(answered_with(ASKING, call("hello")))
        if change == "a stop begins":
            embedded.run("stop", "action=echo", "--reason", "Halt.")
        else:
            embedded.apply(POLICY + rule)
        assert wire.ask(answered_with({}, call("hello"), **ANSWERED))["result"]["isError"]


@pytest.mark.parametrize(
    ("started", "method", "ended"),
    [
        ({"resultType": "task", "taskId": "t"}, "tasks/get", {"status": "completed", "result": {"content": [1]}}),
        ({"task": {"taskId": "t", "status": "working"}}, "tasks/result", {"content": [1]}),
    ],
)
def test_a_task_gets_its_receipt_from_its_final_result(ruled, started, method, ended):
    about = {"jsonrpc": "2.0", "id": 2, "params": {"taskId": "t"}}
    with proxy(ruled) as wire:
        wire.ask(answered_with(started, call("hello")))
        wire.ask(answered_with({"status": "working"}, about | {"method": "tasks/get"}))
        assert receipts(ruled) == []
        for _ in range(2):
            assert wire.ask(answered_with(ended, about | {"method": method}))["id"] == 2
    assert statuses(ruled) == [("ok", {"content": [1]})]


@pytest.mark.parametrize("result", ['{"a": 1, "a": 2}', "[" * 500 + "]" * 500, "NaN"], ids=["twice", "deep", "nan"])
def test_an_unreadable_result_gets_an_error_and_a_receipt(ruled, result):
    with proxy(ruled) as wire:
        answer = wire.ask(call(f'raw {{"jsonrpc": "2.0", "result": {result}, "id": ID}}', 7))
    assert answer["id"] == 7 and "may have run" in answer["error"]["message"]
    assert statuses(ruled) == [("error", answer["error"])]


def test_all_calls_share_one_connection_to_the_gate(ruled):
    with Served(ruled) as served, Relay(served.port) as relay:
        with proxy(ruled, "--url", relay.url, "--token", served.token("write:decisions")) as wire:
            assert [text_of(wire.ask(call("hello"))) for _ in range(5)] == ["hello"] * 5
        assert relay.connections == 1
