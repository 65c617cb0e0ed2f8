"""The scope in which a framework's protected agents act as agents of one run."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Literal

from ._agent import Agent
from ._errors import Error, Unavailable
from ._member import Member
from ._pause import Pause
from ._resume import resume
from ._roster import Roster, StoredRoster
from ._threads import offload
from ._values import Approval, Duration, from_json

if TYPE_CHECKING:
    from . import aio
    from .adapters import Seat

# An app's users have no command line.
TOLD = {"needs_approval": "Leastwise: not done yet (needs_approval). It waits for a person."}

log = logging.getLogger("leastwise")

_scopes: contextvars.ContextVar[tuple[Team, ...]] = contextvars.ContextVar(
    "leastwise.teams", default=()
)


class Team:
    """Inside its `with` block, protected framework agents act as agents of `lead`'s run.

    The first to use `lead`'s role is `lead` itself, and the others are spawned at first use. The
    block sets a context variable, so threads and tasks can each have their own team. One that is
    made with `Team(lead)` lives in this process, and can be entered again. See also `Runtime.team`.

    `unknown` says what happens to content that neither the user nor a member produced as it stands.
    If it is shown, it carries the marks and reach of each member that could have written it. `wait`
    is how long a call that asks waits for the answer.
    """

    def __init__(
        self,
        lead: Agent | aio.Agent,
        *,
        unknown: Literal["withhold", "external"] = "withhold",
        wait: Duration | None = None,
    ) -> None:
        if unknown not in ("withhold", "external"):
            raise ValueError('`unknown` must be "withhold" or "external"')
        self._roster = Roster(lead if isinstance(lead, Agent) else lead.sync, unknown)
        self._wait, self._pauses = wait, False
        self._told: Mapping[str, str] = {}
        self._pause = Pause()

    @classmethod
    def _serving(
        cls, roster: Roster, wait: Duration | None, tell: Mapping[str, str] | None
    ) -> Team:
        """The team of one request."""
        team = cls.__new__(cls)
        team._roster, team._wait, team._pauses = roster, wait, True
        team._told = {**TOLD, **(tell or {})}
        team._pause = Pause()
        return team

    @property
    def lead(self) -> Agent:
        """The run's first agent, or the one that the team was made with."""
        return self._roster.lead

    @property
    def run(self) -> str:
        """The run's id."""
        return self.lead.run

    @property
    def agents(self) -> dict[str, Agent]:
        """The members so far, by their names in the framework."""
        places = dict(self._roster.history.places)
        return {place.name: self._roster.agent(id) for id, place in places.items()}

    def trust(self, *texts: str) -> None:
        """Lets every member read text that your own code wrote. It vouches for nothing."""
        for text in texts:
            self._roster.history.share(text, by_user=False)

    def attribute(self, text: str, *members: str) -> None:
        """Says that your code made this text from its own words, the user's, and these members'.

        It then carries the marks and reach of just those members.
        """
        places = dict(self._roster.history.places)
        names = {place.name for place in places.values()}
        if strays := set(members) - names:
            known = ", ".join(sorted(names)) or "none"
            raise Error(
                "bad_setup",
                f"no member is named {min(strays)!r}. The team's members so far: {known}",
            )
        if not members:
            raise Error(
                "bad_setup",
                "name a member that wrote the text; if your own code wrote it, use `trust`",
            )
        sources = [id for id, place in places.items() if place.name in members]
        self._roster.history.attribute(text, sources)

    def questions(self) -> list[Approval]:
        """The run's questions that wait, or whose answer still stands, oldest first."""
        return [from_json(Approval, question) for question in self._questions()]

    def resume(self, *protected: object, progress: Mapping[str, Any] | None = None) -> str:
        """After `Paused`, runs each approved call once, with the tools of what `protect` returned.

        It returns the app's next input, which says what came of each call. While a question has no
        answer, it runs nothing and raises `Paused` again.
        """
        resuming = self.aresume(*protected, progress=progress)
        # This thread may be running an event loop already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, asyncio.run, resuming).result()

    async def aresume(self, *protected: object, progress: Mapping[str, Any] | None = None) -> str:
        """As `resume`, with async tools on the caller's event loop."""
        if not self._pauses or _scopes.get()[-1:] != (self,):
            raise Error(
                "bad_setup", "call `resume` inside this team's `with runtime.team(...)` block"
            )
        return await resume(self, protected, progress)

    def end(self) -> None:
        """Ends the lead and every member. Nothing resumes a conversation after this."""
        self.lead.end()

    def __enter__(self) -> "Team":  # noqa: UP037 (as released)
        _scopes.set((*_scopes.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()
        self._close()
        self._raise_any_pause(*_)

    async def __aenter__(self) -> "Team":  # noqa: UP037 (as released)
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self._leave()
        if self._pauses:
            # A second cancellation must not leave a run alive.
            await asyncio.shield(offload(self._close))
        self._raise_any_pause(*_)

    def __repr__(self) -> str:
        return f"<Team of {self.run}>"

    def _leave(self) -> None:
        """A block in a generator can end while another request's is the innermost."""
        scopes = list(_scopes.get())
        if self in scopes:
            del scopes[-1 - scopes[::-1].index(self)]
        _scopes.set(tuple(scopes))

    def _close(self) -> None:
        try:
            if isinstance(self._roster, StoredRoster):
                self._roster.close()
            elif self._pauses and self not in _scopes.get():
                self.lead.__exit__(None)
        except Unavailable as error:
            # What is unsent only saves work later, and a run that isn't ended expires.
            log.warning(
                "could not close %r, so its run may stay open until it expires: %s", self, error
            )

    def _raise_any_pause(self, _kind: object = None, error: object = None, *_: object) -> None:
        """A framework, or the app, may have wrapped or swallowed the first `Paused`."""
        if error is None or isinstance(error, Exception):
            self._pause.check()

    def _member(self, seat: Seat) -> Member:
        return self._roster.member(seat)

    def _questions(self) -> list[dict[str, Any]]:
        lead = self.lead
        if lead._host is None:
            raise Error("bad_setup", "only the team of a run's first agent lists its questions")
        return list(
            lead._pool.request(lead._host, "GET", f"/v1/runs/{lead.run}/approvals")["approvals"]
        )

    def _question(self, approval: str) -> dict[str, Any] | None:
        """What the app pauses with, in a team that pauses."""
        if not self._pauses:
            return None
        found = (question for question in self._questions() if question["id"] == approval)
        return {"approval": approval, **next(found, {})}


def current_team() -> Team:
    """The team in scope. With none, it raises, so that nothing runs."""
    if scopes := _scopes.get():
        return scopes[-1]
    raise Error(
        "no_team",
        "a protected agent runs only inside `with runtime.team(...):` or `leastwise.Team(lead)`",
    )
