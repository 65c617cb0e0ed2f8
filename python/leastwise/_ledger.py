"""Who really produced each piece of text in a run. Only an adapter's own hooks write here."""

import itertools
import re
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Author = TypeVar("Author", bound=Hashable)

# Inside other text a shorter piece counts only as whole lines. Otherwise a stranger could spell
# anything from words that members happened to say.
DISTINCTIVE = 24


@dataclass(frozen=True)
class Utterance:
    """`body` is what a message carries. `number` grows, so saying it again sends a new one."""

    number: int
    body: str


@dataclass
class Entry(Generic[Author]):
    authors: dict[Author, Utterance] = field(default_factory=dict)
    by_user: bool = False
    by_host: bool = False


class Ledger(Generic[Author]):
    def __init__(self) -> None:
        self._entries: dict[str, Entry[Author]] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def add(self, text: str, author: Author, body: str) -> Utterance:
        with self._lock:
            utterance = Utterance(next(self._numbers), body)
            self._entry(text).authors[author] = utterance
            return utterance

    def add_users(self, text: str) -> None:
        with self._lock:
            self._entry(text).by_user = True

    def add_hosts(self, text: str) -> None:
        with self._lock:
            self._entry(text).by_host = True

    def common(self) -> list[str]:
        """The texts that every member may read."""
        with self._lock:
            return [text for text, entry in self._entries.items() if entry.by_user or entry.by_host]

    def split(self, text: str) -> list[tuple[str, Entry[Author] | None]]:
        """Cuts text into the pieces that are known, the longest first, and what lies between."""
        with self._lock:
            whole = text.strip()
            if whole in self._entries:
                start = text.index(whole)
                spans = [(start, start + len(whole))]
            else:
                spans = self._spans(text)
            parts: list[tuple[str, Entry[Author] | None]] = []
            done = 0
            for start, end in spans:
                entry = self._entries[text[start:end]]
                copy = Entry(dict(entry.authors), entry.by_user, entry.by_host)
                parts += [(text[done:start], None), (text[start:end], copy)]
                done = end
        return [part for part in [*parts, (text[done:], None)] if part[0]]

    def _entry(self, text: str) -> Entry[Author]:
        return self._entries.setdefault(text.strip(), Entry())

    def _spans(self, text: str) -> list[tuple[int, int]]:
        spans, taken = [], bytearray(len(text))
        present = [piece for piece in self._entries if piece and piece in text]
        for piece in sorted(present, key=len, reverse=True):
            anywhere = len(piece) >= DISTINCTIVE or self._entries[piece].by_host
            start = text.find(piece)
            while start >= 0:
                end = start + len(piece)
                fits = anywhere or _is_whole_lines(text, start, end)
                if fits and taken.find(1, start, end) < 0:
                    spans.append((start, end))
                    taken[start:end] = b"\1" * len(piece)
                start = text.find(piece, start + 1)
        return sorted(spans)


_LINE_END = re.compile(r"[ \t\r]*(\n|\Z)")


def _is_whole_lines(text: str, start: int, end: int) -> bool:
    return (start == 0 or text[start - 1] == "\n") and _LINE_END.match(text, end) is not None
