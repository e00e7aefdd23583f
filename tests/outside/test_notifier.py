"""The notifier against a real SMTP server and a webhook, both on loopback."""

import base64
import email
import email.policy
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from gate import PATIENCE, free_port, until
from served import Served
from trails import POLICY, history, stamp

KEY = b"a key for the tests"
HELD = {"agent": "billing", "action": "pay", "args": {"amount": 2000, "to": "private-payee"}}
URGENT = {"agent": "triage", "action": "escalate", "args": {"category": "security", "note": "private-note"}}


class Mailbox:
    """It offers no TLS, and takes any password."""

    def __init__(self):
        self.mails, self.refusals = [], 0
        self.passwords = []
        self.controller = Controller(
            self,
            hostname="127.0.0.1",
            port=free_port(),
            server_hostname="localhost",
            ready_timeout=PATIENCE,
            authenticator=self.sign_in,
            auth_require_tls=False,
        )
        self.options = ["--smtp", f"smtp://127.0.0.1:{self.controller.port}", "--mail-to", "team@example.com"]

    def sign_in(self, _server, _session, _envelope, _mechanism, credentials):
        self.passwords.append(credentials.password)
        return AuthResult(success=True)

    async def handle_DATA(self, _server, _session, envelope):
        if self.refusals:
            self.refusals -= 1
            return "451 Try again later"
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients = envelope.rcpt_tos
        self.mails.append(mail)
        return "250 OK"


class Webhook(ThreadingHTTPServer):
    """`script` holds the status for each of the first posts. None never answers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Post)
        self.posts, self.script, self.closed = [], [], threading.Event()
        secret = "whsec_" + base64.b64encode(KEY).decode()
        self.options = ["--webhook", f"http://127.0.0.1:{self.server_port}/hook", "--webhook-secret", secret]

    def event_ids(self):
        return [[event["id"] for event in json.loads(body)["events"]] for _, body in self.posts]


class Post(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.script.pop(0) if self.server.script else 204
        self.server.posts.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
        if status is None:
            self.server.closed.wait()
        else:
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def mailbox():
    mailbox = Mailbox()
    mailbox.controller.start()
    yield mailbox
    mailbox.controller.stop()


@pytest.fixture
def webhook():
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.closed.set()
        server.shutdown()


@pytest.fixture
def ready(embedded):
    embedded.apply(POLICY)
    return embedded


def once(gate, *options, status=0):
    return gate.json("run", "notifier", "--once", *options, status=status)["sent"]


def test_urgent_mail_goes_at_once_and_the_rest_waits_for_the_digest(gate, mailbox):
    gate.apply(POLICY)
    service = gate.start("run", "all", *mailbox.options)
    held = [gate.decide(HELD)["id"] for _ in range(2)]
    gate.decide({"agent": "billing", "action": "db.drop"})
    urgent = gate.decide(URGENT)["id"]
    until(lambda: mailbox.mails, "the urgent mail")
    assert gate.stop(service) == 0
    (mail,) = mailbox.mails
    assert (mail["subject"], mail.recipients) == ("[precedent] Escalation (security) by triage", ["team@example.com"])
    assert f"precedent explain {urgent}" in mail.get_content()

    assert [once(gate, *mailbox.options) for _ in range(2)] == [1, 0]
    digest = mailbox.mails[1]
    assert digest["subject"] == "[precedent] Digest for default: 2 items"
    assert all(f"precedent approvals grant {event}" in digest.get_content() for event in held)
    assert not any("private-" in mail.get_content() for mail in mailbox.mails)


def test_the_digest_goes_out_on_its_schedule(ready, webhook):
    held = [ready.decide(HELD)["id"] for _ in range(2)]
    ready.start("run", "notifier", "--digest-every", "1s", *webhook.options)
    until(lambda: webhook.posts, "the digest")
    assert webhook.event_ids() == [held]
    assert json.loads(webhook.posts[0][1])["route"] == "digest"


def test_mail_goes_to_the_approvers_own_address(ready, mailbox):
    ready.decide(HELD)
    ready.decide(URGENT)
    assert once(ready, *mailbox.options, "--mail-to", "finance=finance@example.com") == 2
    assert {mail.recipients[0]: mail["subject"] for mail in mailbox.mails} == {
        "finance@example.com": "[precedent] Digest for default: 1 item",
        "team@example.com": "[precedent] Escalation (security) by triage",
    }


def test_a_post_is_signed_as_standard_webhooks_says_and_holds_no_input(ready, webhook):
    event = ready.decide(URGENT | {"agent": "prüfer"})
    assert once(ready, *webhook.options) == 1
    ((headers, body),) = webhook.posts
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    del event["args"]
    assert json.loads(body) == {"route": "email-immediate", "events": [event]}


def test_a_slack_post_mentions_no_one(ready, webhook):
    event = ready.decide(URGENT | {"target": "<!channel> & <https://example.com|here>"})
    once(ready, *webhook.options, "--webhook-format", "slack")
    body = json.loads(webhook.posts[0][1])
    assert body["mrkdwn"] is False
    assert "&lt;!channel&gt; &amp; &lt;https://example.com|here&gt;" in body["text"]
    assert event["id"] in body["text"]


def test_a_failed_delivery_is_tried_again(ready, mailbox, webhook):
    mailbox.refusals, webhook.script = 1, [500, 429]
    event = ready.decide(URGENT)["id"]
    service = ready.start("run", "notifier", *mailbox.options, *webhook.options)
    until(lambda: len(webhook.posts) == 3, "the third post")
    assert ready.stop(service) == 0
    assert webhook.event_ids() == [[event]] * 3
    assert len({headers["webhook-id"] for headers, _ in webhook.posts}) == 1
    assert (mailbox.refusals, len(mailbox.mails)) == (0, 1)
    assert once(ready, *mailbox.options, *webhook.options) == 0


def test_a_long_digest_reaches_slack_in_parts_that_it_does_not_cut(ready, webhook):
    # Each ampersand takes five characters once it is escaped.
    with Served(ready) as served:
        held = served.post("/v1/decisions", [HELD | {"target": "&" * 100}] * 200)["decisions"]
    once(ready, *webhook.options, "--webhook-format", "slack")
    texts = [json.loads(body)["text"] for _, body in webhook.posts]
    assert max(map(len, texts)) < 40_000
    assert [sum(event["id"] in text for text in texts) for event in held] == [1] * 200
    assert len({headers["webhook-id"] for headers, _ in webhook.posts}) == len(texts)


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_message_that_the_webhook_will_never_take_is_logged_and_skipped(ready, webhook, status):
    first = ready.decide(URGENT)["id"]
    second = ready.decide(URGENT)["id"]
    webhook.script = [status]
    done = ready.run("run", "notifier", "--once", *webhook.options, status=None)
    assert webhook.event_ids() == [[first], [second]]
    assert str(status) in done.stderr
    assert once(ready, *webhook.options) == 0


def test_only_a_fault_of_the_message_itself_ends_the_tries(ready, webhook):
    event = ready.decide(URGENT)["id"]
    passing_faults = [401, 403, 404, 408, 429, 500, 503]
    webhook.script = [*passing_faults, 400]
    for _ in passing_faults:
        assert once(ready, *webhook.options, status=1) == 0
    ready.run("run", "notifier", "--once", *webhook.options, status=None)
    assert once(ready, *webhook.options) == 0
    assert webhook.event_ids() == [[event]] * 8


@pytest.mark.parametrize("query", ["", "?tls=opportunistic"])
def test_a_mail_password_is_never_sent_without_tls(ready, mailbox, query):
    ready.decide(URGENT)
    url = f"smtp://notifier:mail-secret@127.0.0.1:{mailbox.controller.port}{query}"
    done = ready.run("run", "notifier", "--once", "--smtp", url, "--mail-to", "team@example.com", status=None)
    assert (mailbox.passwords, mailbox.mails) == ([], [])
    assert done.returncode != 0
    assert "TLS" in done.stderr
    assert "mail-secret" not in done.stdout + done.stderr


def test_a_destination_that_is_down_holds_up_no_other(ready, mailbox, webhook):
    mailbox.refusals = 1
    ready.decide(URGENT)
    assert once(ready, *mailbox.options, *webhook.options, status=1) == 1
    assert once(ready, *mailbox.options, *webhook.options) == 1
    assert (len(mailbox.mails), len(webhook.posts)) == (1, 1)


def test_it_resumes_where_it_was_killed(ready, webhook):
    first, second, third = (ready.decide(URGENT)["id"] for _ in range(3))
    webhook.script = [204, None]
    service = ready.start("run", "notifier", *webhook.options)
    until(lambda: len(webhook.posts) == 2, "the post that hangs")
    ready.kill(service)
    fourth = ready.decide(URGENT)["id"]
    assert once(ready, *webhook.options) == 3
    assert webhook.event_ids() == [[first], [second], [second], [third], [fourth]]
    assert webhook.posts[1][0]["webhook-id"] == webhook.posts[2][0]["webhook-id"]


def test_line_breaks_from_an_agent_stay_text(ready, mailbox):
    injected = "x\r\nBcc: other@example.com\r\n\r\n.\r\nRCPT TO:<other@example.com>"
    ready.decide(URGENT | {"target": injected, "session": injected, "args": {"category": injected, "urgent": True}})
    assert once(ready, *mailbox.options) == 1
    (mail,) = mailbox.mails
    assert (mail.recipients, mail["bcc"], mail.defects) == (["team@example.com"], None, [])
    assert "Bcc: other@example.com" in mail["subject"]
    assert not any(line.startswith(("Bcc", "RCPT")) for line in mail.get_content().splitlines())


def test_history_notifies_no_one(ready, mailbox, webhook):
    ready.ingest([*history(10), URGENT | {"time": stamp(0)}])
    assert sorted(event["route"] for event in ready.events() if "route" in event) == [
        "digest",
        "digest",
        "email-immediate",
    ]
    assert once(ready, *mailbox.options, *webhook.options) == 0
    assert (mailbox.mails, webhook.posts) == ([], [])
