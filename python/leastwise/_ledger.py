"""Who really produced each piece of text in a run. Only an adapter's own hooks write here."""

import re
import threading
from dataclasses import dataclass, field

from ._digests import Digest, Finder, digest, to_bytes, to_text

# Inside other text a shorter piece counts only as whole lines. Otherwise a stranger could spell
# anything from words that members happened to say.
DISTINCTIVE = 24

_LINE_START = re.compile(rb"^", re.MULTILINE)
_LINE_END = re.compile(rb"[ \t\r]*(\n|\Z)")


@dataclass
class Entry:
    """`authors` said this very text, and the host made it from the words of `sources`.

    Each has a number that grows, so that saying it again sends a new message.
    """

    authors: dict[str, int] = field(default_factory=dict)
    sources: dict[str, int] = field(default_factory=dict)
    by_user: bool = False
    by_host: bool = False
    changes: int = 0


class Ledger:
    """It knows a text by its digest, without the white space around it, and an agent by its id."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._anywhere, self._as_lines = Finder(), Finder()
        self._count = 0
        self._lock = threading.Lock()

    def add(self, text: Digest, distinctive: bool, author: str, *, as_source: bool = False) -> None:
        with self._lock:
            self._count += 1
            entry = self._entry(text, distinctive)
            if as_source:
                entry.sources = {**entry.sources, author: self._count}
            else:
                entry.authors = {**entry.authors, author: self._count}
            entry.changes += 1

    def add_common(self, text: Digest, distinctive: bool, *, by_user: bool) -> None:
        """A text that every member may read: the user's, or else the host's."""
        with self._lock:
            entry = self._entry(text, distinctive or not by_user)
            entry.by_user, entry.by_host = entry.by_user or by_user, entry.by_host or not by_user
            entry.changes += 1

    def entry(self, text: str) -> Entry | None:
        return self._entries.get(digest(text.strip()).sha256)

    def split(self, text: str) -> list[tuple[str, Entry | None]]:
        """Cuts text into the pieces that are known, the longest first, and what lies between."""
        parts: list[tuple[str, Entry | None]] = []
        if (whole := text.strip()) and (entry := self.entry(whole)):
            before, _, after = text.partition(whole)
            parts = [(before, None), (whole, entry), (after, None)]
        else:
            data, done = to_bytes(text), 0
            for start, end, sha256 in self._spans(data):
                parts.append((to_text(data[done:start]), None))
                parts.append((to_text(data[start:end]), self._entries[sha256]))
                done = end
            parts.append((to_text(data[done:]), None))
        return [part for part in parts if part[0]]

    def _entry(self, text: Digest, anywhere: bool) -> Entry:
        (self._anywhere if anywhere else self._as_lines).add(text)
        return self._entries.setdefault(text.sha256, Entry())

    def _spans(self, data: bytes) -> list[tuple[int, int, str]]:
        lines = [match.start() for match in _LINE_START.finditer(data)]
        with self._lock:
            found = list(self._anywhere.find(data))
            found += (it for it in self._as_lines.find(data, lines) if _LINE_END.match(data, it[1]))
        spans, taken = [], bytearray(len(data))
        for start, end, sha256 in sorted(found, key=lambda span: (span[0] - span[1], span[0])):
            if taken.find(1, start, end) < 0:
                spans.append((start, end, sha256))
                taken[start:end] = b"\1" * (end - start)
        return sorted(spans)
