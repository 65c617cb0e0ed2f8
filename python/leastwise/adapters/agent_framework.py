"""Protects Microsoft Agent Framework's agents and workflows.

An agent's own middleware is outside a run's and a context provider's, which could change what it
had checked. So this wraps the agent's chat client, which adds the guards as the last middleware of
each request, and which a handoff's clone of the agent keeps.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from agent_framework import (
    Agent,
    BaseAgent,
    BaseChatClient,
    ChatMiddlewareLayer,
    FunctionInvocationLayer,
    FunctionTool,
    RawAgent,
    SupportsAgentRun,
    Workflow,
    WorkflowAgent,
)

from .._errors import Error
from . import Seat
from ._agent_framework_model import ModelGuard
from ._agent_framework_pause import Resumer, question
from ._agent_framework_tools import HandoffGuard, Roster, ToolGuard, agent_in
from ._plan import Plan, require_accepted

__all__ = ["protect", "question"]

Subject = TypeVar("Subject", bound=SupportsAgentRun | Workflow | Sequence[SupportsAgentRun])

# By name, since their package is optional.
MANAGERS = {"AgentBasedGroupChatOrchestrator", "MagenticOrchestrator"}


def protect(
    subject: Subject,
    *,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Subject:
    """Protects an agent, a list of them or a workflow in place, with every agent that it holds.

    From then on it works only inside `with runtime.team(...):`. An agent's role is its name,
    unless `roles` maps it to another. A tool `look` is `SERVER.look` in the policy, unless `tools`
    maps it to another name. `accept` names what may run although the adapter can't see it.
    """
    plan = _Plan(roles, server, tools, accept)
    plan.add(subject, None)
    plan.carry_out()
    return subject


class _Plan(Plan):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._roster = Roster(self.accept)

    def add(self, subject: object, parent: Seat | None) -> list[Seat]:
        """Returns the seats that hear a task that is given to the subject."""
        if id(subject) in self._roster.seats:
            return self._roster.seats[id(subject)]
        if isinstance(subject, list | tuple):
            parts = [self.add(each, parent) for each in subject]
            for senders, receivers in itertools.permutations(parts, 2):
                self._join(senders, receivers)
            return [seat for part in parts for seat in part]
        if isinstance(subject, Workflow):
            return self._add_workflow(subject, parent)
        seats = self._roster.seats[id(subject)] = []
        if isinstance(subject, WorkflowAgent):
            seats += self.add(subject.workflow, parent)
        elif isinstance(subject, RawAgent) and _runs_middleware(subject.client):
            self._add_agent(subject, parent, seats)
        else:
            name = getattr(subject, "name", None) or type(subject).__name__
            what = (
                f"{name} is not an Agent with a client that runs chat and function middleware, so "
                "Leastwise can't check its calls"
            )
            require_accepted(name, what, self.accept)
        return seats

    def _add_workflow(self, workflow: Workflow, parent: Seat | None) -> list[Seat]:
        """A conversation flows on, so an agent's words reach each that comes after it."""
        held = {
            id: self.add(self._held_by(step), parent) for id, step in workflow.executors.items()
        }
        edges = [edge for group in workflow.edge_groups for edge in group.edges]
        for start, senders in held.items():
            reached, last = set[str](), {start}
            while last:
                last = {edge.target_id for edge in edges if edge.source_id in last} - reached
                reached |= last
            self._join(senders, [seat for id in held if id in reached for seat in held[id]])
        return [seat for seats in held.values() for seat in seats]

    def _join(self, senders: list[Seat], receivers: list[Seat]) -> None:
        for sender, receiver in itertools.product(senders, receivers):
            self.edge(sender, receiver)

    def _add_agent(self, agent: RawAgent[Any], parent: Seat | None, seats: list[Seat]) -> None:
        name = agent.name
        if not name or name in self._roster.peers:
            raise Error("bad_setup", f"each agent needs a name of its own, and one has {name!r}")
        if type(agent.client) is _GuardedClient:
            raise Error("bad_setup", f"{name} is protected already: protect a team only once")
        seat = self.seat(name, parent)
        seats.append(seat)
        self._roster.peers[name] = seat
        self.steps.append(
            lambda: setattr(agent, "client", _GuardedClient(agent, seat, self._roster))
        )
        for tool in agent.default_options.get("tools", ()):
            if child := agent_in(tool):
                called = self.add(child, seat)
                self._join([seat], called)
                self._join(called, [seat])
                self.steps.append(functools.partial(_make_resumable, child))
            elif isinstance(tool, FunctionTool) and tool.kind != "shell":
                self.tool(seat, tool.name, tool.parameters(), tool.description, tool.func)
        self._roster.check(name, agent.client, agent.default_options)

    def _held_by(self, step: Any) -> list[object]:
        if MANAGERS & {kind.__name__ for kind in type(step).__mro__}:
            what = (
                f"the model of {step.id} reads the whole chat, and picks who speaks, with no "
                "check by Leastwise"
            )
            require_accepted("manager", what, self.accept)
            return []
        if nudge := getattr(step, "_autonomous_mode_prompt", None):
            self._roster.words.add(nudge)
        # A bare client is a model outside any agent, which `add` refuses.
        kinds = BaseAgent | BaseChatClient | SupportsAgentRun | Workflow
        return [each for each in vars(step).values() if isinstance(each, kinds)]


def _make_resumable(agent: object) -> None:
    if isinstance(agent, Agent):
        others = [each for each in agent.middleware or () if not isinstance(each, Resumer)]
        agent.middleware = [Resumer(), *others]


def _runs_middleware(client: object) -> bool:
    """Other clients ignore middleware, or run it once around the whole loop of tool calls."""
    layers = [FunctionInvocationLayer, ChatMiddlewareLayer]
    return [kind for kind in client.__class__.__mro__ if kind in layers] == layers


class _GuardedClient:
    """One agent's view of a client that others may share."""

    def __init__(self, agent: RawAgent[Any], seat: Seat, roster: Roster) -> None:
        self._client: Any = agent.client
        self._seat, self._roster = seat, roster
        self._prompt: Callable[[], object] = lambda: agent.default_options.get("instructions")
        self.additional_properties: dict[str, Any] = self._client.additional_properties

    def get_response(self, *args: Any, **options: Any) -> Any:
        extra = dict(options.pop("client_kwargs", None) or {})
        others = [*extra.get("middleware", ()), *(options.pop("middleware", None) or ())]
        model = ModelGuard(self._seat, self._roster, self._prompt())
        extra["middleware"] = [
            HandoffGuard(self._seat, self._roster, others),
            *others,
            ToolGuard(self._seat, self._roster, model.made),
            model,
        ]
        return self._client.get_response(*args, client_kwargs=extra, **options)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # The framework picks how to finish a stream by the client's class.
        return type(self._client)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_client"), name)

    async def __aenter__(self) -> "_GuardedClient":
        await self._client.__aenter__()
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self._client.__aexit__(*failure)
