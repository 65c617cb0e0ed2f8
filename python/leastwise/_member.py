"""One framework agent in one run, and all the ways in which text reaches it."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._agent import Agent
from ._errors import Denied
from ._ledger import Entry, Utterance
from ._tools import LABEL

if TYPE_CHECKING:
    from ._team import Team

WITHHELD = "[Leastwise withheld this content.]"
# The body of a message that is sent only for the marks and the reach that it carries.
ATTRIBUTION = "Text that reached you another way may be mine."
# A note that is refused for one of these can never be sent, so a report has to do.
NO_NOTE = ("no_edge", "level_too_low", "ended", "expired")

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

    def __init__(self, team: "Team", name: str, agent: Agent) -> None:
        self.team, self.name, self.agent = team, name, agent
        self._trail = team._trail
        self._opened: dict[int, str | Denied] = {}
        self._externals: dict[tuple[str, str], Shown] = {}
        # Times on the trail: when each unknown text was last shown, and when this member last took
        # on each other agent's marks and reach.
        self._shown_at: dict[str, int] = {}
        self._carried: dict[Agent, int] = {}
        self._edges: dict[Agent, list[str]] = {}
        self._prompts: set[str] = set()
        self._warned: set[str] = set()
        self._labels: set[str] = set()
        # Held while a message is opened, so that no other thread shows its text any sooner.
        self._reading = threading.RLock()

    def wrote(self, text: str, *, original: bool = True) -> Utterance:
        self._trail.add(self.agent, text, original=original)
        return self.team._ledger.add(text, self, self._unlabelled(text))

    def passes(self, args: object) -> int:
        """A tool is about to get these arguments, and may store them. Returns the trail's time."""
        self._trail.add(self.agent, repr(args), original=False)
        for text in _strings(args):
            # One word is a name or an address, which other tools can well return by themselves.
            self._trail.add(self.agent, text, original=len(text.split(maxsplit=1)) > 1)
        return self._trail.now

    def was_given(self, text: str, *, untrusted: bool) -> None:
        """A tool's outcome, which is this member's to pass on."""
        if untrusted:
            self._labels.update(LABEL.findall(text))
        # Others can get the same outcome from a tool, but not in the same label.
        self.wrote(text, original=untrusted)

    def take(self, text: str, *, untrusted: bool, since: int) -> str:
        """What may be shown of the outcome of a tool that was called at `since`.

        A tool can read what the framework shares. So if its outcome holds the words of another
        member, it is a report from that member, as a file would be.
        """
        with self._reading:
            if writers := self._quoted(text, since):
                # A label inside another would be screened as a forgery.
                shown = self._external("tool", ATTRIBUTION if untrusted else text, writers)
                if shown.empty or not untrusted:
                    text, untrusted = shown.text, not shown.empty
        self.was_given(text, untrusted=untrusted)
        return text

    def prompted(self, text: str) -> None:
        """Its own prompt, which the host may have made from what another member said."""
        with self._reading:
            if text not in self._prompts:
                writers = self._quoted(text, self._trail.now)
                if reporters := [writer for writer in writers if not self._take_note(writer)]:
                    self.agent.external("prompt", ATTRIBUTION, writers=reporters)
                self._prompts.add(text)

    def read(self, text: str) -> Shown:
        with self._reading:
            parts = [self._show(*part) for part in self.team._ledger.split(text)]
        said = [part for part in parts if part.text.strip()]
        if said and all(part.empty for part in said):
            return _NOTHING
        authors = {part.author for part in said}
        author = authors.pop() if len(authors) == 1 else "leastwise"
        return Shown("".join(part.text for part in parts), author, all(p.whole for p in parts))

    def open(self, author: "Member", utterance: Utterance) -> str | Denied:
        """The author's marks and reach can only have grown since it wrote, so none is missed."""
        with self._reading:
            if utterance.number not in self._opened:
                try:
                    text = self._receive(author.agent, utterance.body)
                    self._opened[utterance.number] = self._noted(text, text != utterance.body)
                except Denied as denied:
                    log.info("withheld from %s what %s wrote: %s", self.name, author.name, denied)
                    self._opened[utterance.number] = denied
            return self._opened[utterance.number]

    def _receive(self, sender: Agent, body: str) -> str:
        """By a note, or else by a report. With neither edge, the runtime refuses the note."""
        now, refusals = self._trail.now, []
        for kind in list(self._kinds_from(sender)) or ["note"]:
            try:
                text = self._deliver(sender, kind, body)
            except Denied as denied:
                if denied.code != "no_edge":
                    raise
                refusals.append(denied)
            else:
                self._carried[sender] = now
                return text
        raise refusals[0]

    def _deliver(self, sender: Agent, kind: str, body: str) -> str:
        try:
            sent = sender._send(kind, body, to=self.agent.id)
        except Denied as denied:
            # A live agent never gains an edge.
            if denied.code == "no_edge" and kind in self._edges[sender]:
                self._edges[sender].remove(kind)
            raise
        return self.agent.open(sent).text

    def _kinds_from(self, sender: Agent) -> list[str]:
        """The kinds of free text that it may have an edge for. Trying one in vain is an alert."""
        if sender not in self._edges:
            described, role = sender.describe(), self.agent.role
            kinds = ("note", "report")
            self._edges[sender] = [k for k in kinds if role in described.get(f"{k}s", [role])]
        return self._edges[sender]

    def _show(self, text: str, entry: "Entry[Member] | None") -> Shown:
        if not text.strip():
            return Shown(text, "leastwise")
        if entry is None:
            return self._show_unknown(text)
        if self in entry.authors:
            return Shown(text, self.name)
        # Equal text has no one author, so each that has an edge passes on its marks and reach.
        notes = [(author, self.open(author, said)) for author, said in entry.authors.items()]
        if entry.by_user:
            # A later turn of an untrusted entry marks only the lead, so it is passed on here.
            if self.team._began_tainted and self._external("user", text).empty:
                return _NOTHING
            return Shown(text, "user")
        if entry.by_host:
            return Shown(text, "leastwise")
        opened = (Shown(note, author.name) for author, note in notes if isinstance(note, str))
        return next(opened, _NOTHING)

    def _show_unknown(self, text: str) -> Shown:
        if self.team._unknown == "external":
            return self._show_external(text)
        if text not in self._warned:
            self._warned.add(text)
            log.warning(
                "withheld from %s %d characters that are neither the run's request nor a member's",
                self.name,
                len(text),
            )
        return _NOTHING

    def _show_external(self, text: str) -> Shown:
        """It is a note from each possible writer that can send one, and a report from the rest."""
        now = self._trail.now
        writers = self._possible_writers(text)
        try:
            reporters = [writer for writer in writers if not self._take_note(writer)]
        except Denied as denied:
            log.warning("withheld external content from %s: %s", self.name, denied)
            return _NOTHING
        if text not in self._shown_at and self.agent is not self.team._lead:
            # The host's own code acts as the lead, with no hook to say when.
            reporters = list(dict.fromkeys([*reporters, self.team._lead]))
        shown = self._external("external", text, reporters)
        if not shown.empty:
            self._shown_at[text] = now
            self._carried.update(dict.fromkeys(writers, now))
        return shown

    def _possible_writers(self, text: str) -> list[Agent]:
        """Leaves out each that has put nothing out since this member took on its marks and reach.

        A history is shown again at each turn, and nobody wrote it by acting afterwards.
        """
        since = self._shown_at.get(text)
        return [
            agent
            for agent, latest in self._trail.latest().items()
            if agent is not self.agent
            and latest > self._carried.get(agent, 0)
            and (since is None or self._trail.repeats(agent, text, since))
        ]

    def _quoted(self, text: str, since: int) -> list[Agent]:
        return self._trail.quoted(
            text, self.agent, self._carried, self.team._ledger.common(), since
        )

    def _take_note(self, writer: Agent) -> bool:
        try:
            if "note" not in self._kinds_from(writer):
                return False
            self._deliver(writer, "note", ATTRIBUTION)
        except Denied as denied:
            if denied.code not in NO_NOTE:
                raise
            return False
        return True

    def _external(self, source: str, text: str, writers: Sequence[Agent] = ()) -> Shown:
        if writers or (source, text) not in self._externals:
            try:
                labelled = self.agent.external(source, text, writers=writers).text
            except Denied as denied:
                log.warning("withheld external content from %s: %s", self.name, denied)
                return _NOTHING
            # It keeps its first label, so that a provider's cache of the history still fits.
            self._externals.setdefault((source, text), Shown(self._noted(labelled, True), source))
        return self._externals[source, text]

    def _noted(self, text: str, labelled: bool) -> str:
        if labelled and (label := LABEL.match(text)):
            self._labels.add(label[1])
        return text

    def _unlabelled(self, text: str) -> str:
        """Whoever was given a label is tainted, so its messages get a new one. Inside that, the old
        one would be screened as a forgery."""

        def drop(tag: re.Match[str]) -> str:
            return "" if (tag[1] or tag[2]) in self._labels else tag[0]

        return re.sub(rf"{LABEL.pattern}|\n</untrusted-([0-9a-f]+)>", drop, text)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)
