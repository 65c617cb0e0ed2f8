"""The set-up that each adapter's `protect` goes through."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from .._errors import Error, Unguarded
from .._outline import SEEN
from ._seat import Seat

ROLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Plan:
    """Everything is looked over first, so that an error leaves nothing half protected.

    It takes the options of `protect`. Put each change in `steps`, and then call `carry_out`.
    """

    def __init__(
        self,
        roles: Mapping[str, str] | None,
        server: str,
        tools: Mapping[str, str] | None,
        accept: Collection[str],
    ) -> None:
        self.accept = accept
        self.steps: list[Callable[[], object]] = []
        self._roles, self._server, self._tools = roles or {}, server, tools or {}
        self._names: set[str] = set()
        self._holders: dict[str, str] = {}
        self._guards_something = self._carried_out = False

    def seat(self, name: str, parent: Seat | None = None) -> Seat:
        self._names.add(name)
        role = self._roles.get(name) or self._own_role(name)
        return self.adopt(Seat(name, role, self._server, self._tools, parent))

    def adopt(self, seat: Seat) -> Seat:
        """Counts a seat as part of the subject, such as one that `protect_model` made earlier."""
        self._guards_something = True
        parent = seat.parent.role if seat.parent else None
        # What was accepted unguarded can bring outsiders' text to any agent of the subject.
        self._outline(partial(SEEN.add_role, seat.role, parent, seat.server, bool(self.accept)))
        return seat

    def tool(
        self,
        seat: Seat,
        name: str,
        parameters: Mapping[str, Any],
        description: str = "",
        function: Callable[..., object] | None = None,
    ) -> None:
        """Tells `draft` of a tool, by the framework's name for it and its JSON schema."""
        described = description or getattr(function, "__doc__", None) or ""
        known_as = seat.tools.get(name, f"{seat.server}.{name}")
        self._outline(partial(SEEN.add_tool, seat.role, known_as, parameters or {}, described))

    def edge(self, sender: Seat, receiver: Seat) -> None:
        """Tells `draft` that the sender's words reach the receiver."""
        if sender is not receiver:
            self._outline(partial(SEEN.add_edge, sender.role, receiver.role))

    def carry_out(self) -> None:
        if strays := self._roles.keys() - self._names:
            raise Error("bad_setup", f"`roles` names no agent here: {', '.join(sorted(strays))}")
        if not self._guards_something:
            raise Unguarded(
                "guards_nothing",
                "`protect` found no agent that it can guard, so no call would be checked\n"
                "  `accept` lets a part run unguarded, but only beside an agent that is guarded",
            )
        self._carried_out = True
        for step in self.steps:
            step()

    def _outline(self, add: Callable[[], None]) -> None:
        """A `protect` that fails adds nothing. Tools that turn up in a run are added at once."""
        if self._carried_out:
            add()
        else:
            self.steps.append(add)

    def _own_role(self, name: str) -> str:
        role = role_name(name)
        if (holder := self._holders.setdefault(role, name)) != name:
            clash = f"{holder!r} and {name!r} would share the role {role}"
            raise Error("bad_setup", f"{clash}: give one of them another in `roles`")
        return role


def role_name(name: str) -> str:
    """The name itself if a role may have it. "Senior Researcher" becomes `senior_researcher`."""
    if ROLE_NAME.fullmatch(name):
        return name
    role = "_".join(re.findall(r"[a-z0-9]+", name.lower()))
    if name.isascii() and ROLE_NAME.fullmatch(role):
        return role
    # Letters were lost, so a digest keeps such names apart.
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{role[:55] or 'agent'}_{digest}"


def is_accepted(name: str, accept: Collection[str]) -> bool:
    """A bare string is one name, and accepts none of its substrings."""
    return name in ([accept] if isinstance(accept, str) else accept)


def require_accepted(name: str, what: str, accept: Collection[str]) -> None:
    """Stops the set-up for something that the adapter can't see, unless the user named it."""
    if not is_accepted(name, accept):
        raise Unguarded("unguarded", f"{what}\n  to run it unguarded: accept=[{name!r}]")
