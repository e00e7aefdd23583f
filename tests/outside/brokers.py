"""The real Kafka broker behind a proxy, which notes the requests and can make the broker seem another kind."""

import socket
import struct
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


def frames(connection):
    """Each message of Kafka's protocol that arrives, with its length in front."""
    with connection.makefile("rb") as stream:
        while len(length := stream.read(4)) == 4:
            yield length + stream.read(int.from_bytes(length))


def copy(source, target, change):
    with suppress(OSError):
        for frame in frames(source):
            target.sendall(change(frame))
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


class Connection(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.broker) as broker:
            threading.Thread(target=copy, args=[broker, self.request, self.server.disguise], daemon=True).start()
            copy(self.request, broker, self.server.note)


class Proxy(ThreadingTCPServer):
    """`replacements` maps bytes in the broker's answers to others of the same length, and `spoilt` those in requests."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address, replacements):
        super().__init__(("127.0.0.1", 0), Connection)
        host, port = address.split(":")
        self.broker = (host, int(port))
        self.port = self.server_address[1]
        self.requests = []
        self.spoilt = {}
        # The broker names itself in its answers, and clients would go there next.
        own_name = {host.encode() + struct.pack(">i", int(port)): host.encode() + struct.pack(">i", self.port)}
        self.replacements = own_name | replacements

    def note(self, request):
        self.requests.append(request)
        for old, new in self.spoilt.items():
            request = request.replace(old, new)
        return request

    def disguise(self, answer):
        for old, new in self.replacements.items():
            answer = answer.replace(old, new)
        return answer


@contextmanager
def proxied(gate, replacements=None):
    """The commands and services that start within the block reach the stack's one broker through a proxy."""
    with Proxy(gate.env["PRECEDENT_KAFKA"], replacements or {}) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            with gate.setting({"PRECEDENT_KAFKA": f"127.0.0.1:{proxy.port}"}):
                yield proxy
        finally:
            proxy.shutdown()
