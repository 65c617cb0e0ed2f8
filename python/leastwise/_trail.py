"""What each agent of a run has put out, and when: who could be behind text that has no author.

The ledger knows text that is intact. This is for text that code has cut, wrapped or rewritten. It
knows a text by the digest of its letters, and an agent by its id.
"""

import itertools
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._digests import Digest, Finder, letters, to_bytes

if TYPE_CHECKING:
    from ._agent import Agent


@dataclass
class _Output:
    """`first` and `last` are times on the trail's clock."""

    letters: Digest
    distinctive: bool
    original: bool
    first: int
    last: int


class Trail:
    def __init__(self) -> None:
        self.now = 0
        # Those that this process can act as.
        self.agents: dict[str, Agent] = {}
        # The letters behind a hash, while this process has them. No digest shows a text's parts.
        self.spelt: dict[str, str] = {}
        # Each author's, from the one that it said longest ago.
        self._outputs: dict[str, dict[tuple[str, bool], _Output]] = {}
        self._latest: dict[str, int] = {}
        self._lock = threading.Lock()

    def add(self, author: str, text: Digest, *, distinctive: bool, original: bool) -> None:
        """`original` is false for text that others could come by without this author."""
        with self._lock:
            self.now = self._latest[author] = self.now + 1
            outputs, key = self._outputs.setdefault(author, {}), (text.sha256, original)
            first = outputs.pop(key).first if key in outputs else self.now
            outputs[key] = _Output(text, distinctive, original, first, self.now)

    def latest(self) -> dict[str, int]:
        """Each that has put anything out, and when it last did."""
        with self._lock:
            return dict(self._latest)

    def repeats(self, author: str, text: str, since: int) -> bool:
        """Whether the author may have brought back text that existed at `since`.

        It may if it has since said a part of that text, or all of it, or what it had said before.
        """
        recent = self._since(author, since)
        if not recent or any(output.first <= since for output in recent):
            return bool(recent)
        spelt = letters(text)
        if spelt and any(spelt in self.spelt.get(it.letters.sha256, "") for it in recent):
            return True
        return any(Finder(*(output.letters for output in recent)).find(to_bytes(spelt)))

    def quoted(
        self, text: str, reader: str, known: Mapping[str, int], common: Iterable[str], since: int
    ) -> list[str]:
        """The authors whose own words, later than what is `known` of them, stand in this text.

        Short words count only if they came after `since`. Words that the reader has put out don't
        count, nor those in a text whose hash is among `common`.
        """
        said = [
            (author, output.letters)
            for author in self.latest().keys() - {reader}
            for output in self._since(author, known.get(author, 0))
            if output.original and (output.distinctive or output.last > since)
        ]
        if not said:
            return []
        data = to_bytes(letters(text))
        found = Finder(*(spelt for _, spelt in said)).find(data)
        quotes = {sha256: data[start:end] for start, end, sha256 in found}
        if quotes:
            own = (output.letters.sha256 for output in self._since(reader, 0) if output.original)
            for sha256 in [*own, *common]:
                whole = to_bytes(self.spelt.get(sha256, ""))
                quotes = {
                    key: it for key, it in quotes.items() if key != sha256 and it not in whole
                }
        return list(dict.fromkeys(author for author, spelt in said if spelt.sha256 in quotes))

    def _since(self, author: str, time: int) -> list[_Output]:
        with self._lock:
            newest_first = reversed(self._outputs.get(author, {}).values())
            return list(itertools.takewhile(lambda output: output.last > time, newest_first))
