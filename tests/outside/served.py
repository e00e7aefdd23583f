"""Runs `serve` for a gate, makes tokens, and sends JSON requests."""

import http.client
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

from gate import PATIENCE, until


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Served:
    """A server on a free loopback port. `tls` is the client's SSL context, where `args` turn TLS on.

    With no `admin` token, one is made, which adds an event to the trail.
    """

    def __init__(self, gate, *args, tls=None, admin=None):
        self.gate, self.args, self.tls, self.admin = gate, args, tls, admin

    def __enter__(self):
        self.process = self.gate.start("serve", "--listen", "127.0.0.1:0", "--json", *self.args)
        greeting = until(self.greeting, "the server to listen")
        self.url, self.sign_in = greeting["url"], greeting.get("sign_in")
        self.port = urlsplit(self.url).port
        self.admin = self.admin or self.token("admin")
        return self

    def __exit__(self, *_):
        self.gate.stop(self.process)

    def greeting(self):
        text = self.process.log.read_text()
        assert self.process.poll() is None, f"serve ended:\n{text}"
        for start in (at for at, character in enumerate(text) if character == "{"):
            try:
                value, _ = json.JSONDecoder().raw_decode(text, start)
            except ValueError:
                continue
            if "url" in value:
                return value
        return None

    def token(self, *scopes, **options):
        """A new token. The options are those of `token create`, such as tenant="acme"."""
        args = [part for scope in scopes for part in ("--scope", scope)]
        args += [part for name, value in options.items() for part in (f"--{name}", value)]
        return self.gate.json("token", "create", *args)["token"]

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE, context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)

    def send(self, method, path, body=None, *, token=..., headers=None):
        """The connection, with the request sent. The token is the admin's unless given; None sends none."""
        token = self.admin if token is ... else token
        usual = {"Authorization": f"Bearer {token}"} if token else {}
        if body is not None:
            usual["Content-Type"] = "application/json"
            body = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        connection = self.connect()
        connection.request(method, path, body, usual | (headers or {}))
        return connection

    def request(self, method, path, body=None, **options):
        """The whole answer, whatever its status. A body of bytes goes as it is."""
        connection = self.send(method, path, body, **options)
        try:
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def call(self, method, path, body=None, *, status=200, **options):
        """The JSON of an answer that must have this status."""
        answer = self.request(method, path, body, **options)
        assert answer.status == status, f"{method} {path} gave {answer.status}: {answer.text}"
        return answer.json if answer.text else None

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)
