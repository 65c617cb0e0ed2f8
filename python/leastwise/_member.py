"""One framework agent in one run, and all the ways in which text reaches it."""

import logging
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._agent import Agent
from ._delivery import ATTRIBUTION, Delivery
from ._digests import digest
from ._errors import Denied
from ._ledger import Entry
from ._tools import LABEL

if TYPE_CHECKING:
    from ._roster import Roster

WITHHELD = "[Leastwise withheld this content.]"

log = logging.getLogger("leastwise")


@dataclass(frozen=True)
class Shown:
    """What a model may be given in place of some text.

    `author` is a member's name, `user`, `external` or, for a mixture, `leastwise`. `whole` is
    false if any of it was withheld, and `empty` true if all of it was.
    """

    text: str
    author: str
    whole: bool = True
    empty: bool = False


_NOTHING = Shown(WITHHELD, "leastwise", whole=False, empty=True)


class Member:
    """A seat in one run. Content reaches it only as the runtime delivers it."""

    def __init__(self, roster: "Roster", name: str, agent: Agent) -> None:
        self.name, self.agent = name, agent
        self._roster, self._history = roster, roster.history
        self._trail, self._view = roster.history.trail, roster.history.views[agent.id]
        self._delivery = Delivery(roster, agent)
        # What it was shown of each intact text, and how often that text's entry had changed.
        self._intact: dict[str, tuple[Entry, int, Shown]] = {}
        self._withheld: set[str] = set()
        # Held while a message is opened, so that no other thread shows its text any sooner.
        self._reading = threading.RLock()

    def wrote(self, *texts: str, original: bool = True) -> None:
        history, me = self._history, self.agent.id
        history.journal.add(*(e for it in texts for e in history.wrote(me, it, original=original)))

    def is_author(self, text: str) -> bool:
        entry = self._history.ledger.entry(text)
        return entry is not None and self.agent.id in entry.authors

    def passes(self, args: object) -> int:
        """A tool is about to get these arguments, and may store them. Returns the trail's time."""
        history, me = self._history, self.agent.id
        entries = history.put_out(me, repr(args), original=False)
        for text in _strings(args):
            # One word is a name or an address, which other tools can well return by themselves.
            entries += history.put_out(me, text, original=len(text.split(maxsplit=1)) > 1)
        history.journal.add(*entries)
        return self._trail.now

    def was_given(self, text: str, *, untrusted: bool) -> None:
        """A tool's outcome, which is this member's to pass on."""
        for label in LABEL.findall(text) if untrusted else ():
            self._history.journal.note(["label", label])
        # Others can get the same outcome from a tool, but not in the same label.
        self.wrote(text, original=untrusted)

    def take(self, text: str, *, untrusted: bool, since: int) -> str:
        """What may be shown of the outcome of a tool that was called at `since`.

        A tool can read what the framework shares. So if its outcome holds the words of another
        member, it is a report from that member, as a file would be.
        """
        with self._reading:
            if writers := self._quoted(text, since):
                try:
                    # A label inside another would be screened as a forgery.
                    body = ATTRIBUTION if untrusted else text
                    labelled = self._delivery.external("tool", body, writers)
                    text, untrusted = text if untrusted else labelled, True
                except Denied as denied:
                    text, untrusted = self._withhold(text, denied.code).text, False
        self.was_given(text, untrusted=untrusted)
        return text

    def prompted(self, text: str) -> None:
        """Its own prompt, which the host may have made from what another member said."""
        key = digest(text).sha256
        with self._reading:
            if key not in self._view.prompts:
                writers = self._quoted(text, self._trail.now)
                if reporters := self._delivery.take_notes(writers):
                    self._delivery.external("prompt", ATTRIBUTION, reporters)
                self._history.journal.note(["prompt", self.agent.id, key])

    def read(self, text: str) -> Shown:
        # A long history is read again before each call of the model.
        known = self._intact.get(text)
        if known and known[0].changes == known[1]:
            return known[2]
        with self._reading:
            # What it was shown as unknown stays shown, whoever repeats it.
            if self._roster.unknown == "show" and digest(text).sha256 in self._view.shown_at:
                return self._show_external(text)
            if (entry := self._history.ledger.entry(text)) is None:
                return self._show_composed(text)
            changes = entry.changes
            shown = self._show_parts(text)
            self._intact[text] = entry, changes, shown
            return shown

    def read_filling(self, text: str) -> Shown:
        with self._reading:
            entry = self._history.ledger.entry(text) if text.strip() else None
            if entry and self._roster.unknown == "show" and not self._can_show(entry):
                return self._show_external(text)
            return self.read(text)

    def open(self, author: "Member", text: str) -> Denied | None:
        """Takes a text from the member that has just written it, and says why if it can't."""
        with self._reading:
            entry = self._history.ledger.entry(text)
            number = entry.authors[author.agent.id] if entry else 0
            opened = self._delivery.open(author.agent.id, number, text.strip())
            return opened if isinstance(opened, Denied) else None

    def _show_composed(self, text: str) -> Shown:
        """Text that nobody said as it stands."""
        if self._roster.unknown == "show" and text.strip():
            # Another process may know it, or have a member that could have written it.
            self._history.journal.add()
            parts = self._history.ledger.split(text)
            said = [entry for piece, entry in parts if piece.strip()]
            # In `f"Query: {request}"`, a model that heeds labels must still do as the user asked.
            is_headed = len(said) == 2 and any(entry and entry.by_user for entry in said)
            if is_headed and None in said:
                return self._show_parts(text)
            if not all(entry and (len(said) == 1 or self._can_show(entry)) for entry in said):
                return self._show_external(text)
        return self._show_parts(text)

    def _can_show(self, entry: Entry) -> bool:
        is_free = entry.by_user or entry.by_host or entry.sources or self.agent.id in entry.authors
        return bool(is_free) or any(map(self._delivery.kinds_from, entry.authors))

    def _show_parts(self, text: str) -> Shown:
        parts = [self._show(*part) for part in self._history.ledger.split(text)]
        said = [part for part in parts if part.text.strip()]
        if said and all(part.empty for part in said):
            return _NOTHING
        authors = {part.author for part in said}
        author = authors.pop() if len(authors) == 1 else "leastwise"
        return Shown("".join(part.text for part in parts), author, all(p.whole for p in parts))

    def _show(self, text: str, entry: Entry | None) -> Shown:
        if not text.strip():
            return Shown(text, "leastwise")
        if entry is None:
            is_shown = self._roster.unknown != "withhold"
            return self._show_external(text) if is_shown else self._withhold(text, "unknown_origin")
        me, delivery = self.agent.id, self._delivery
        if me in entry.authors and not entry.sources:
            return Shown(text, self.name)
        # Equal text has no one author, so each that has an edge passes on its marks and reach.
        notes = {it: delivery.open(it, n, text) for it, n in entry.authors.items() if it != me}
        if entry.sources:
            return self._show_attributed(text, entry)
        if entry.by_user:
            return self._show_users(text)
        if entry.by_host:
            return Shown(text, "leastwise")
        refusals = {}
        for author, note in notes.items():
            if isinstance(note, str):
                return Shown(note, self._history.places[author].name)
            refusals[author] = note.code
        writer, code = refusals.popitem()
        return self._withhold(text, code, writer)

    def _show_users(self, text: str) -> Shown:
        try:
            # A later turn of an untrusted entry marks only the lead, so it is passed on here.
            if self._history.began_tainted:
                self._delivery.external("user", text)
        except Denied as denied:
            return self._withhold(text, denied.code)
        return Shown(text, "user")

    def _show_attributed(self, text: str, entry: Entry) -> Shown:
        versions = [text]
        for source, number in entry.sources.items():
            if source != self.agent.id:
                opened = self._delivery.open(source, number, text, needs_edge=False)
                if isinstance(opened, Denied):
                    return self._withhold(text, opened.code, source)
                versions.append(opened)
        return Shown(next(filter(LABEL.match, versions), versions[-1]), "leastwise")

    def _show_external(self, text: str) -> Shown:
        """It is a note from each possible writer that can send one, and a report from the rest."""
        now, key, journal = self._trail.now, digest(text).sha256, self._history.journal
        since = self._view.shown_at.get(key)
        writers, lead = self._possible_writers(text, since), self._roster.lead.id
        try:
            reporters = self._delivery.take_notes(writers)
            if since is None and lead not in (self.agent.id, *reporters):
                # The host's own code acts as the lead, with no hook to say when.
                reporters.append(lead)
            labelled = self._delivery.external("external", text, reporters)
        except Denied as denied:
            return self._withhold(text, denied.code)
        if since is None:
            journal.note(["shown", self.agent.id, key, now])
        self._view.shown_at[key] = now
        for writer in writers:
            journal.note(["carried", self.agent.id, writer, now])
        return Shown(labelled, "external")

    def _possible_writers(self, text: str, since: int | None) -> list[str]:
        """Leaves out each that has put nothing out since this member took on its marks and reach.

        A history is shown again at each turn, and nobody wrote it by acting afterwards.
        """
        return [
            agent
            for agent, latest in self._trail.latest().items()
            if agent != self.agent.id
            and latest > self._view.carried.get(agent, 0)
            and (since is None or self._trail.repeats(agent, text, since))
        ]

    def _quoted(self, text: str, since: int) -> list[str]:
        known, common = self._view.carried, self._history.common
        return self._trail.quoted(text, self.agent.id, known, common, since)

    def _withhold(self, text: str, why: str, writer: str | None = None) -> Shown:
        key = digest(text).sha256
        if key not in self._withheld:
            whose = (
                "neither the run's request nor a member's words; if you wrote that text, pass it "
                "to `team.trust`"
            )
            if writer or why != "unknown_origin":
                whose = f"not to be delivered ({why})"
            log.warning("withheld from %s %d characters that are %s", self.name, len(text), whose)
            self._delivery.record_withheld(key, len(text), why, writer)
            self._withheld.add(key)
        return _NOTHING


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)
