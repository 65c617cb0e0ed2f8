"""What each agent of a run has put out, and when: who could be behind text that has no author.

The ledger knows text that is intact. This is for text that code has cut, wrapped or rewritten.
"""

import functools
import re
import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ._ledger import DISTINCTIVE

Author = TypeVar("Author", bound=Hashable)

_NO_LETTER = re.compile(r"(?:\\[nrt]|[\W_])+")


@dataclass
class _Output:
    """`first` and `last` are times on the trail's clock."""

    text: str
    first: int
    last: int
    original: bool

    @functools.cached_property
    def letters(self) -> str:
        return _letters(self.text)


class Trail(Generic[Author]):
    def __init__(self) -> None:
        self.now = 0
        self._outputs: dict[Author, dict[str, _Output]] = {}
        self._latest: dict[Author, int] = {}
        self._lock = threading.Lock()

    def add(self, author: Author, text: str, *, original: bool) -> None:
        """`original` is false for text that others could come by without this author."""
        if text := text.strip():
            with self._lock:
                self.now = self._latest[author] = self.now + 1
                outputs = self._outputs.setdefault(author, {})
                outputs.setdefault(text, _Output(text, self.now, 0, original)).last = self.now

    def latest(self) -> dict[Author, int]:
        """Each that has put anything out, and when it last did."""
        with self._lock:
            return dict(self._latest)

    def repeats(self, author: Author, text: str, since: int) -> bool:
        """Whether the author may have brought back text that existed at `since`.

        It may if it has since said a part of that text, or all of it, or what it had said before.
        """
        recent = [output for output in self._of(author) if output.last > since]
        letters = _letters(text) if recent else ""
        return any(
            output.first <= since
            or _holds(letters, output.letters)
            or _holds(output.letters, letters)
            for output in recent
        )

    def quoted(
        self, text: str, reader: Author, known: dict[Author, int], common: Iterable[str], since: int
    ) -> list[Author]:
        """The authors whose own words, later than what is `known` of them, stand in this text.

        Short words count only if they came after `since`. Words that the reader has put out, or
        that stand in a `common` text, don't count.
        """
        found = []
        letters = functools.cache(_letters)
        for author in self.latest().keys() - {reader}:
            quotes = (
                output.letters
                for output in self._of(author)
                if output.original
                and output.last > known.get(author, 0)
                and (len(output.text) >= DISTINCTIVE or output.last > since)
                and _holds(letters(text), output.letters)
            )
            own = [output.text for output in self._of(reader) if output.original]
            if any(all(quote not in letters(t) for t in (*own, *common)) for quote in quotes):
                found.append(author)
        return found

    def _of(self, author: Author) -> list[_Output]:
        with self._lock:
            return list(self._outputs.get(author, {}).values())


def _letters(text: str) -> str:
    """What is left of a text after quoting, escaping, wrapping lines or a change of case."""
    return _NO_LETTER.sub("", text).casefold()


def _holds(whole: str, part: str) -> bool:
    return bool(part) and part in whole
