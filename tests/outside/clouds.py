"""Archives on Azure's emulator and on a mock of Google Cloud Storage, both on loopback."""

import base64
import hashlib
import hmac
import itertools
import json
import re
import subprocess
import threading
from contextlib import contextmanager, suppress
from email.utils import formatdate, parsedate_to_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import httpx2
from gate import free_port, until
from programs import azurite

AZURE_KEY = b"a key for tests"


def create_container(endpoint):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    signed = "\n".join([*lines, "/test/test/audit", "restype:container"]).encode()
    headers["Authorization"] = f"SharedKey test:{base64.b64encode(hmac.digest(AZURE_KEY, signed, 'sha256')).decode()}"
    with suppress(httpx2.TransportError):
        return httpx2.put(f"{endpoint}/audit?restype=container", headers=headers, trust_env=False).raise_for_status()


@contextmanager
def azure(gate):
    port, key = free_port(), base64.b64encode(AZURE_KEY).decode()
    command = [azurite(), "--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--silent"]
    gate.processes.append(
        subprocess.Popen(command, env=gate.env | {"AZURITE_ACCOUNTS": f"test:{key}"}, cwd=gate.folder)
    )
    endpoint = f"http://127.0.0.1:{port}/test"
    until(lambda: create_container(endpoint), "Azurite")
    yield {
        "PRECEDENT_ARCHIVE": "az://audit/precedent",
        "AZURE_STORAGE_ACCOUNT_NAME": "test",
        "AZURE_STORAGE_ACCOUNT_KEY": key,
        "AZURE_STORAGE_ENDPOINT": endpoint,
        "AZURE_ALLOW_HTTP": "true",
    }


class GoogleStorage(BaseHTTPRequestHandler):
    """The XML API. As there, a put's only condition is the generation, which a listing does not give."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        name = unquote(url.path).removeprefix("/audit").removeprefix("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            if not name:
                answer = self.listing(dict(parse_qsl(url.query)))
            elif self.command == "PUT":
                answer = self.put(name, body)
            elif name not in self.server.objects:
                answer = 404, {}, b""
            elif self.command == "DELETE":
                del self.server.objects[name]
                answer = 204, {}, b""
            else:
                answer = self.get(*self.server.objects[name])
        self.reply(*answer)

    do_GET = do_HEAD = do_PUT = do_DELETE = serve

    def put(self, name, data):
        _, old = self.server.objects.get(name, (b"", {"x-goog-generation": "0"}))
        if self.headers.get("x-goog-if-generation-match") not in (None, old["x-goog-generation"]):
            return 412, {}, b""
        headers = {"x-goog-generation": str(next(self.server.generations)), "Last-Modified": formatdate(usegmt=True)}
        headers["ETag"] = f'"{hashlib.md5(data).hexdigest()}"'
        self.server.objects[name] = data, headers
        return 200, headers, b""

    def get(self, data, headers):
        if self.headers.get("If-Match") not in (None, headers["ETag"]):
            return 412, {}, b""
        if self.headers.get("If-None-Match") == headers["ETag"]:
            return 304, {}, b""
        if "Range" not in self.headers:
            return 200, headers, data
        first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"]).groups()
        start = int(first) if first else max(len(data) - int(last), 0)
        part = data[start : int(last) + 1 if first and last else None]
        return 206, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}, part

    def listing(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for name, (data, headers) in sorted(self.server.objects.items()):
            if not name.startswith(prefix) or name <= query.get("start-after", ""):
                continue
            folder, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                entries[folder] = f"<CommonPrefixes><Prefix>{escape(prefix + folder)}/</Prefix></CommonPrefixes>"
            else:
                modified = parsedate_to_datetime(headers["Last-Modified"]).isoformat()
                facts = f"<Size>{len(data)}</Size><ETag>{headers['ETag']}</ETag><LastModified>{modified}</LastModified>"
                entries[name] = f"<Contents><Key>{escape(name)}</Key>{facts}</Contents>"
        # Files come before folders.
        listed = sorted(entries.values(), key=lambda entry: entry.startswith("<CommonPrefixes>"))
        return 200, {}, f"<ListBucketResult>{''.join(listed)}</ListBucketResult>".encode()

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@contextmanager
def google(_):
    with ThreadingHTTPServer(("127.0.0.1", 0), GoogleStorage) as server:
        server.objects, server.generations, server.lock = {}, itertools.count(1), threading.Lock()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        # With this key, the client asks no other service for credentials.
        key = dict.fromkeys(["private_key", "private_key_id", "client_email"], "test")
        key |= {"disable_oauth": True, "gcs_base_url": f"http://127.0.0.1:{server.server_port}"}
        try:
            yield {
                "PRECEDENT_ARCHIVE": "gs://audit/precedent",
                "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key),
                "GOOGLE_ALLOW_HTTP": "true",
            }
        finally:
            server.shutdown()
