"""Has the runtime deliver text to one member, once, with the marks and reach of its writers."""

import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._agent import Agent
from ._digests import digest
from ._errors import OVER, Denied
from ._tools import LABEL

if TYPE_CHECKING:
    from ._roster import Roster

# The body of a message that is sent only for the marks and the reach that it carries.
ATTRIBUTION = "Text that reached you another way may be mine."
# A note that is refused for one of these can never be sent, so a report has to do.
NO_NOTE = ("no_edge", "level_too_low", "ended", "expired")

_TAG = re.compile(rf"{LABEL.pattern}|\n</untrusted-([0-9a-f]+)>")

log = logging.getLogger("leastwise")


class Delivery:
    """Agents are named by their ids. Its member keeps two threads from using it at once."""

    def __init__(self, roster: "Roster", reader: Agent) -> None:
        self._roster, self._reader = roster, reader
        self._history, self._journal = roster.history, roster.history.journal
        self._frames = roster.history.views[reader.id].frames
        # What no frame can give again: a refusal, or text that the runtime altered.
        self._outcomes: dict[str, str | Denied] = {}
        self._edges: dict[str, list[str]] = {}

    def open(self, author: str, number: int, text: str, *, needs_edge: bool = True) -> str | Denied:
        """The author's marks and reach can only have grown since it wrote, so none is missed."""
        key, body = str(number), self._unlabelled(text)
        if (earlier := self._earlier(key, body)) is not None:
            return earlier
        try:
            receive = self._receive if needs_edge else self._receive_anyhow
            return self._keep(key, body, receive(author, body))
        except Denied as denied:
            log.info("%r can't take what %s wrote: %s", self._reader, author, denied)
            self._outcomes[key] = denied
            return denied

    def external(self, source: str, text: str, writers: Sequence[str] = ()) -> str:
        """Labels a text, which taints the reader, and is a report from each of `writers`."""
        key, body = f"{source} {digest(text).sha256}", self._unlabelled(text)
        earlier = self._earlier(key, body)
        if writers or not isinstance(earlier, str):
            labelled = self._reader.external(source, body, writers=writers).text
            # It keeps its first label, so that a provider's cache of the history still fits.
            return earlier if isinstance(earlier, str) else self._keep(key, body, labelled)
        return earlier

    def take_notes(self, writers: Sequence[str]) -> list[str]:
        """Takes a note from each writer that can send one, and returns the others."""
        return [writer for writer in writers if not self._take_note(writer)]

    def kinds_from(self, sender: str) -> list[str]:
        """The kinds of free text that it may have an edge for. Trying one in vain is an alert."""
        if sender not in self._edges:
            role, kinds = self._reader.role, ("note", "report")
            try:
                described = self._roster.agent(sender).describe()
            except Denied as denied:
                if denied.code not in NO_NOTE:
                    raise
                return []
            self._edges[sender] = [k for k in kinds if role in described.get(f"{k}s", [role])]
        return self._edges[sender]

    def record_withheld(self, sha256: str, characters: int, why: str, writer: str | None) -> None:
        withheld = {"content_sha256": sha256, "characters": characters, "why": why, "from": writer}
        try:
            self._reader._ask("POST", "/v1/withheld", withheld)
        except Denied as denied:
            # An older runtime lacks the route, and an agent that is over can record nothing.
            if denied.code not in ("not_found", *OVER):
                raise

    def _receive(self, sender: str, body: str) -> str:
        """By a note, or else by a report. With neither edge, the runtime refuses the note."""
        now, refusals = self._history.trail.now, []
        for kind in list(self.kinds_from(sender)) or ["note"]:
            try:
                text = self._send(sender, kind, body)
            except Denied as denied:
                if denied.code != "no_edge":
                    raise
                refusals.append(denied)
            else:
                self._journal.note(["carried", self._reader.id, sender, now])
                return text
        raise refusals[0]

    def _receive_anyhow(self, sender: str, body: str) -> str:
        try:
            if self.kinds_from(sender):
                return self._receive(sender, body)
        except Denied as denied:
            if denied.code not in NO_NOTE:
                raise
        return self._reader.external("external", body, writers=[sender]).text

    def _take_note(self, writer: str) -> bool:
        try:
            if "note" not in self.kinds_from(writer):
                return False
            self._send(writer, "note", ATTRIBUTION)
        except Denied as denied:
            if denied.code not in NO_NOTE:
                raise
            return False
        return True

    def _send(self, sender: str, kind: str, body: str) -> str:
        try:
            sent = self._roster.agent(sender)._send(kind, body, to=self._reader.id)
        except Denied as denied:
            # A live agent never gains an edge.
            if denied.code == "no_edge" and kind in self._edges.get(sender, ()):
                self._edges[sender].remove(kind)
            raise
        return self._reader.open(sent).text

    def _earlier(self, key: str, body: str) -> str | Denied | None:
        if frame := self._frames.get(key):
            return frame[0] + body + frame[1]
        return self._outcomes.get(key)

    def _keep(self, key: str, body: str, delivered: str) -> str:
        before = after = ""
        if delivered != body and (label := LABEL.match(delivered)):
            self._journal.note(["label", label[1]])
            before, after = label[0], delivered[delivered.rindex("\n") :]
        if before + body + after == delivered:
            self._journal.note(["frame", self._reader.id, key, before, after])
        else:
            self._outcomes[key] = delivered
        return delivered

    def _unlabelled(self, text: str) -> str:
        """Whoever was given a label is tainted, so its text gets a new one. Inside that, the old
        one would be screened as a forgery."""
        labels = self._history.labels
        return _TAG.sub(lambda tag: "" if (tag[1] or tag[2]) in labels else tag[0], text)
