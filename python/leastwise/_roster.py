"""Which agent of a run sits in each of a framework's seats."""

import threading
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Literal

from ._agent import Agent
from ._history import History, Place
from ._member import Member
from ._trail import Trail

if TYPE_CHECKING:
    from .adapters import Seat

# What becomes of text that nobody said as it stands. `external` labels each unknown piece of it,
# and `show` the whole.
Unknown = Literal["withhold", "external", "show"]

# By run, since text outlasts the team that produced it.
_trails: weakref.WeakValueDictionary[str, Trail] = weakref.WeakValueDictionary()
_trails_lock = threading.Lock()


class Roster:
    """It lives in this process, and spawns its own members."""

    def __init__(self, lead: Agent, unknown: Unknown, history: History | None = None) -> None:
        if history is None:
            with _trails_lock:
                lead._trail = _trails.setdefault(lead.run, Trail())
            history = History(lead._trail)
        self.lead, self.unknown, self.history = lead, unknown, history
        self._agents = history.trail.agents
        self._agents[lead.id] = lead
        self._members: dict[Hashable, Member] = {}
        self._turns = 0
        self._lock = threading.RLock()

    def member(self, seat: "Seat") -> Member:
        # An app may be built anew for each request, and two of a plain team's may share a name.
        key = seat._path if self.unknown == "show" else seat
        if self._turns == len(self.lead._turns) and (member := self._members.get(key)):
            return member
        with self._lock:
            if self.history.began_tainted is None:
                self.history.journal.add(["began", self.lead.describe()["tainted"]])
            for turn in self.lead._turns[self._turns :]:
                self.history.share(turn, by_user=True)
                self._turns += 1
            if key not in self._members:
                self._members[key] = Member(self, seat.name, self._agent_for(seat))
            return self._members[key]

    def has_written(self, seat: "Seat", text: str) -> bool:
        entry, places = self.history.ledger.entry(text), self.history.places
        seated = (places.get(author) for author in (entry.authors if entry else ()))
        named = any(it and (it.name, it.role) == (seat.name, seat.role) for it in seated)
        return named and self.member(seat).is_author(text)

    def agent(self, id: str) -> Agent:
        return self._agents[id]

    def _agent_for(self, seat: "Seat") -> Agent:
        parent = self.member(seat.parent).agent if seat.parent else self.lead
        place = Place(parent.id, seat.role, seat.name)
        if not seat.parent and seat.role == self.lead.role and self._seat_lead(place):
            return self.lead
        agent = self._spawn(parent, place)
        self._agents[agent.id] = agent
        self._place(agent, place)
        return agent

    def _seat_lead(self, place: Place) -> bool:
        is_free = self.lead.id not in self.history.places
        self._place(self.lead, place)
        return is_free

    def _spawn(self, parent: Agent, place: Place) -> Agent:
        return parent.spawn(place.role)

    def _place(self, agent: Agent, place: Place) -> None:
        if agent.id not in self.history.places:
            self.history.journal.add(["member", agent.id, place.parent, place.role, place.name])


class StoredRoster(Roster):
    """A conversation's. The runtime's store has its members and its history."""

    def __init__(self, lead: Agent) -> None:
        super().__init__(lead, "show", History(Trail(), lambda body: self._post("journal", body)))

    def agent(self, id: str) -> Agent:
        if id not in self._agents:
            self._agents[id] = self._find(self.history.places[id])
        return self._agents[id]

    def close(self) -> None:
        """A request is over. The next goes the same way in any process."""
        self.history.trail.spelt.clear()
        self.history.journal.flush()

    def _seat_lead(self, place: Place) -> bool:
        self._place(self.lead, place)
        return self.history.places[self.lead.id] == place

    def _spawn(self, parent: Agent, place: Place) -> Agent:
        return self._find(place)

    def _find(self, place: Place) -> Agent:
        return Agent._born(self.lead._pool, self._post("members", vars(place)))

    def _post(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        path = f"/v1/runs/{self.lead.run}/{route}"
        return dict(self.lead._pool.request(self.lead._host, "POST", path, body))
