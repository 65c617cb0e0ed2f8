"""The entries of a team's history, in the one order in which every process takes them in."""

import json
import threading
from collections.abc import Callable
from typing import Any

from ._errors import Error

VERSION = 1
# The runtime takes no more in one request.
MAX_AT_ONCE = 4096

JournalEntry = list[Any]
Exchange = Callable[[dict[str, Any]], dict[str, Any]]


class Journal:
    """With an `exchange`, the runtime's store keeps it. Otherwise nothing does."""

    def __init__(self, apply: Callable[[JournalEntry], None], exchange: Exchange | None) -> None:
        self._apply, self._exchange = apply, exchange
        self._unsent: list[JournalEntry] = []
        self._applied = 0
        self._lock = threading.Lock()

    def add(self, *entries: JournalEntry) -> None:
        """They are stored when this returns, and all that other processes added is taken in."""
        with self._lock:
            if self._exchange is None:
                for entry in entries:
                    self._apply(entry)
                return
            unsent, self._unsent = [*self._unsent, *entries], []
            while True:
                batch, unsent = unsent[:MAX_AT_ONCE], unsent[MAX_AT_ONCE:]
                texts = [json.dumps([VERSION, *it], separators=(",", ":")) for it in batch]
                page = self._exchange({"after": self._applied, "entries": texts})
                self._take_in(page["entries"])
                if not unsent and self._applied >= page["length"]:
                    return

    def note(self, entry: JournalEntry) -> None:
        """For what is safe to lose and to take in twice. It is stored with the next `add`."""
        with self._lock:
            self._apply(entry)
            if self._exchange:
                self._unsent.append(entry)

    def flush(self) -> None:
        if self._unsent:
            self.add()

    def _take_in(self, texts: list[str]) -> None:
        for text in texts:
            version, *entry = json.loads(text)
            if version != VERSION:
                raise Error(
                    "bad_setup",
                    "a newer `leastwise` package wrote this conversation: upgrade to go on with it",
                )
            self._apply(entry)
            self._applied += 1
