"""Passes TCP connections on to a loopback port. It counts them, and can lose answers or refuse to work."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self.port, self.connections, self.answers_to_lose, self.is_down = port, 0, 0, False

    def __enter__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                self.connections += 1
                server = socket.create_connection(("127.0.0.1", self.port))
                for source, sink in [(client, server), (server, client)]:
                    threading.Thread(target=self.copy, args=[source, sink, source is server], daemon=True).start()

    def copy(self, source, sink, is_answer):
        with source, suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.is_down:
                if is_answer and self.answers_to_lose:
                    self.answers_to_lose -= 1
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
