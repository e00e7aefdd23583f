"""The prompts and receipts that are still to be recorded."""

import threading

# How many messages may wait, and how many sent ones are remembered so that they are not sent again.
WAITING_MAX = 1000
SENT_MAX = 10_000


class Outbox:
    """A rule on where an address came from needs all that a session has read, so its next call waits for these."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, tuple[str | None, str]] = {}
        self._sent: dict[str, None] = {}

    def add(self, key: str, session: str | None, message: str) -> bool:
        """Gives false if the oldest message had to make room."""
        with self._lock:
            if key not in self._sent:
                self._waiting.setdefault(key, (session, message))
            return _trim(self._waiting, WAITING_MAX)

    def waiting(self, session: str | None) -> list[tuple[str, str]]:
        """The key and the text of each of a session's messages, oldest first."""
        with self._lock:
            return [(key, message) for key, (own, message) in self._waiting.items() if own == session]

    def mark_sent(self, key: str) -> None:
        with self._lock:
            self._waiting.pop(key, None)
            self._sent[key] = None
            _trim(self._sent, SENT_MAX)


def _trim(items: "dict[str, tuple[str | None, str]] | dict[str, None]", most: int) -> bool:
    fits = len(items) <= most
    if not fits:
        del items[next(iter(items))]
    return fits
