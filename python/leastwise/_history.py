"""What a team knows of its past: who wrote which text, and what each member was shown.

It holds no text. Each change is an entry of the journal, so any process comes to the same history.
"""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from ._digests import Digest, digest, letters
from ._errors import Error
from ._journal import Exchange, Journal, JournalEntry
from ._ledger import DISTINCTIVE, Ledger
from ._trail import Trail


@dataclass(frozen=True)
class Place:
    """Where a member stands. `parent` is the id of the agent that spawns it."""

    parent: str
    role: str
    name: str


@dataclass
class View:
    """What one member has been shown. Times are on the trail's clock."""

    # What stood before and after each text that the runtime delivered, such as a label.
    frames: dict[str, tuple[str, str]] = field(default_factory=dict)
    # When it was last shown each unknown text.
    shown_at: dict[str, int] = field(default_factory=dict)
    # When it last took on each other agent's marks and reach.
    carried: dict[str, int] = field(default_factory=dict)
    prompts: set[str] = field(default_factory=set)


class History:
    def __init__(self, trail: Trail, exchange: Exchange | None = None) -> None:
        self.trail, self.ledger = trail, Ledger()
        self.journal = Journal(self._apply, exchange)
        self.places: dict[str, Place] = {}
        self.views: defaultdict[str, View] = defaultdict(View)
        # The ids of the labels that the runtime gave to members.
        self.labels: set[str] = set()
        # The hashes of the letters of each text that every member may read.
        self.common: list[str] = []
        self.began_tainted: bool | None = None
        # For each question or paused call that was taken up, the first claim to it.
        self.resumed: dict[str, str] = {}

    def wrote(self, author: str, text: str, *, original: bool = True) -> list[JournalEntry]:
        """The entries for a text that others may be shown as it is."""
        entry = ["said", author, *_measured(text)]
        return [*self.put_out(author, text, original=original), entry]

    def put_out(self, author: str, text: str, *, original: bool) -> list[JournalEntry]:
        """The entries for a text that may turn up inside another, in any spelling."""
        if not (text := text.strip()):
            return []
        return [["output", author, self._spelt(text), len(text) >= DISTINCTIVE, original]]

    def share(self, text: str, *, by_user: bool) -> None:
        spelt, known = self._spelt(text), self.ledger.entry(text)
        if not (known and (known.by_user if by_user else known.by_host)):
            self.journal.note(["common", *_measured(text), spelt.sha256, by_user])

    def attribute(self, text: str, sources: list[str]) -> None:
        measured = _measured(text)
        self.journal.add(*(["source", source, *measured] for source in sources))

    def claim(self, what: str) -> bool:
        """Of all the requests that would take this up, in any process, it is true for one."""
        claim = os.urandom(8).hex()
        self.journal.add(["resumed", what, claim])
        return self.resumed[what] == claim

    def _spelt(self, text: str) -> Digest:
        spelt = letters(text)
        known = digest(spelt)
        self.trail.spelt[known.sha256] = spelt
        return known

    def _apply(self, entry: JournalEntry) -> None:
        match entry:
            case ["output", author, spelt, distinctive, original]:
                self.trail.add(author, Digest(*spelt), distinctive=distinctive, original=original)
            case ["said" | "source" as kind, author, text, distinctive]:
                self.ledger.add(Digest(*text), distinctive, author, as_source=kind == "source")
            case ["common", text, distinctive, spelt, by_user]:
                self.ledger.add_common(Digest(*text), distinctive, by_user=by_user)
                self.common.append(spelt)
            case ["label", label]:
                self.labels.add(label)
            case ["frame", reader, key, before, after]:
                self.views[reader].frames.setdefault(key, (before, after))
            case ["shown", reader, key, time]:
                _advance(self.views[reader].shown_at, key, time)
            case ["carried", reader, writer, time]:
                _advance(self.views[reader].carried, writer, time)
            case ["prompt", reader, key]:
                self.views[reader].prompts.add(key)
            case ["member", agent, parent, role, name]:
                self.places.setdefault(agent, Place(parent, role, name))
            case ["resumed", question, claim]:
                self.resumed.setdefault(question, claim)
            case ["began", tainted]:
                self.began_tainted = tainted if self.began_tainted is None else self.began_tainted
            case _:
                raise Error(
                    "bad_setup",
                    "this conversation's saved history (its journal) has an entry that this "
                    "package can't read",
                )


def _measured(text: str) -> tuple[Digest, bool]:
    text = text.strip()
    return digest(text), len(text) >= DISTINCTIVE


def _advance(times: dict[str, int], key: str, time: int) -> None:
    times[key] = max(times.get(key, 0), time)
