"""One run's view of a framework's agents: who each is, and what each has been shown."""

import contextvars
import threading
import weakref
from typing import TYPE_CHECKING, Literal

from . import aio
from ._agent import Agent
from ._errors import Error
from ._ledger import Ledger
from ._member import Member
from ._trail import Trail
from ._values import Duration

if TYPE_CHECKING:
    from .adapters import Seat

# By run, since text outlasts the team that produced it.
_trails: weakref.WeakValueDictionary[str, Trail[Agent]] = weakref.WeakValueDictionary()
_trails_lock = threading.Lock()

_scopes: contextvars.ContextVar[tuple["Team", ...]] = contextvars.ContextVar(
    "leastwise.teams", default=()
)


class Team:
    """Inside its `with` block, protected framework agents act as agents of `lead`'s run.

    The first to use `lead`'s role is `lead` itself, and the others are spawned at first use. The
    block sets a context variable and nothing more, so threads and tasks can each have their own
    team, and a team can be entered again.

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
            raise ValueError('`unknown` is "withhold" or "external"')
        self._lead = lead.sync if isinstance(lead, aio.Agent) else lead
        self._unknown, self._wait = unknown, wait
        self._ledger: Ledger[Member] = Ledger()
        with _trails_lock:
            self._trail = self._lead._trail = _trails.setdefault(self._lead.run, Trail())
        self._members: dict[Seat, Member] = {}
        self._lock = threading.RLock()
        self._turns = 0
        self._began_tainted: bool | None = None

    @property
    def agents(self) -> dict[str, Agent]:
        """The members so far, by their names in the framework."""
        with self._lock:
            return {seat.name: member.agent for seat, member in self._members.items()}

    def trust(self, *texts: str) -> None:
        """Lets every member read text that your own code wrote. It vouches for nothing."""
        for text in texts:
            self._ledger.add_hosts(text)

    def __enter__(self) -> "Team":
        _scopes.set((*_scopes.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _scopes.set(_scopes.get()[:-1])

    async def __aenter__(self) -> "Team":
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __repr__(self) -> str:
        return f"<Team of {self._lead.run}>"

    def _member(self, seat: "Seat") -> Member:
        with self._lock:
            if self._began_tainted is None:
                self._began_tainted = self._lead.describe()["tainted"]
            for turn in self._lead._turns[self._turns :]:
                self._ledger.add_users(turn)
                self._turns += 1
            if seat not in self._members:
                self._members[seat] = Member(self, seat.name, self._agent_for(seat))
            return self._members[seat]

    def _agent_for(self, seat: "Seat") -> Agent:
        if seat.parent:
            return self._member(seat.parent).agent.spawn(seat.role)
        taken = any(member.agent is self._lead for member in self._members.values())
        return self._lead.spawn(seat.role) if taken or seat.role != self._lead.role else self._lead


def current_team() -> Team:
    """The team in scope. With none, it raises, so that nothing runs."""
    if scopes := _scopes.get():
        return scopes[-1]
    raise Error("no_team", "a protected agent runs only inside `with leastwise.Team(lead):`")
