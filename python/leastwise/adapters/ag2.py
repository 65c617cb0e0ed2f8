"""Protects AG2's agents.

Every turn, however it was started, passes through an agent's `_drive_scope`. This wraps it, to put
a guard around that turn's model client and another last among its middleware. The method is
private, so a version that lacks it fails at set-up.
"""

import dataclasses
import itertools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeGuard, TypeVar

from ag2 import Agent, MemoryStream, TaskConfig
from ag2.agent import _filter_subtask_tools
from ag2.compact import TailWindowCompact
from ag2.middleware import Middleware
from ag2.tools import SandboxCodeTool, SandboxShellTool
from ag2.tools.final import FunctionTool
from ag2.tools.subagents.run_task import run_task
from ag2.tools.subagents.subagent_tool import SubagentTool
from ag2.tools.tool import Tool
from ag2.utils import MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY

from .._errors import Error, Paused
from . import Seat, offload
from ._ag2_model import GuardedClient
from ._ag2_tools import SUBTASKS, WAITING, OriginGuard, Roster, ToolGuard, call_stored, leaves
from ._plan import Plan, is_accepted, require_accepted
from ._provider import fields_of, require_local

__all__ = ["protect"]

Subject = TypeVar("Subject", bound=Agent[Any] | Sequence[Agent[Any]])

SUBTASK = "subtask"


def protect(
    subject: Subject,
    *,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Subject:
    """Protects an agent or a list of them in place, with their subagents, and returns it.

    From then on it works only inside a team's `with` block. An agent's role is its name,
    unless `roles` maps it to another. A tool `look` is `SERVER.look` in the policy, unless `tools`
    maps it to another name. `accept` names what may run although the adapter can't see it.
    """
    plan = _Plan(roles, server, tools, accept)
    agents = subject if isinstance(subject, Sequence) else [subject]
    seats = [seat for agent in agents if (seat := plan.add(agent, None, agent))]
    # They may share a stream, or be given each other's answers.
    for sender, receiver in itertools.permutations(seats, 2):
        plan.edge(sender, receiver)
    plan.carry_out()
    return subject


class _Plan(Plan):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._roster = Roster(self.accept)

    def add(self, agent: Any, parent: Seat | None, outermost: object) -> Seat | None:
        if id(agent) in self._roster.seats:
            return self._roster.seats[id(agent)]
        if not (isinstance(agent, Agent) and hasattr(agent, "_drive_scope")):
            name = getattr(agent, "name", type(agent).__name__)
            what = (
                f"{name} is a {type(agent).__name__}, whose model and tools are hidden from "
                "Leastwise"
            )
            require_accepted(name, what, self.accept)
            return None
        if "_drive_scope" in vars(agent):
            raise Error("bad_setup", f"{agent.name} is protected already: protect a team only once")
        if any(seat.name == agent.name for seat in self._roster.seats.values()):
            raise Error(
                "bad_setup", f"two agents are named {agent.name}: give each a name of its own"
            )
        seat = self._roster.seats[id(agent)] = self.seat(agent.name, parent)
        self.steps.append(lambda: self._guard(agent, seat))
        self.steps.append(lambda: seat.register_tools(outermost, partial(self._calls, agent, None)))
        children = [
            self.add(tool.agent, seat, outermost)
            for tool in leaves(agent.tools)
            if isinstance(tool, SubagentTool)
        ]
        if config := agent.tasks:
            subtask = dataclasses.replace(self.seat(SUBTASK, seat), name=f"{SUBTASK}-*")
            children.append(subtask)
            self._outline_tools(subtask, leaves(_subtask_tools(agent, config)))
            calls = partial(self._calls, agent, config)
            self.steps.append(lambda: subtask.register_tools(outermost, calls))
        for child in filter(None, children):
            self.edge(seat, child)
            self.edge(child, seat)
        self._outline_tools(seat, self._roster.check(agent.name, agent.tools).values())
        self._check_models(agent)
        return seat

    def _outline_tools(self, seat: Seat, tools: Iterable[Tool]) -> None:
        for tool in tools:
            if isinstance(tool, SandboxCodeTool | SandboxShellTool):
                if not is_accepted(tool.name, self.accept):
                    self.tool(dataclasses.replace(seat, server="sandbox", tools={}), "exec", {})
                    continue
                tool = tool._tool
            if self._is_checked_call(tool):
                function = tool.schema.function
                self.tool(seat, tool.name, function.parameters, function.description)

    def _is_checked_call(self, tool: Tool) -> TypeGuard[FunctionTool]:
        if isinstance(tool, SubagentTool) and id(tool.agent) in self._roster.seats:
            return False
        return isinstance(tool, FunctionTool) and not tool.source.startswith(SUBTASKS)

    def _calls(self, agent: Any, subtask: TaskConfig | None, seat: Seat) -> list[Any]:
        """Each tool's guarded call, for `resume`, with the agent's own dependencies."""
        own = [*agent.tools, *agent._additional_tools]
        tools = self._roster.check(seat.name, _subtask_tools(agent, subtask) if subtask else own)
        context = agent._Agent__build_context(MemoryStream())
        return [
            (name, partial(call_stored, seat, tool, context))
            for name, tool in tools.items()
            if self._is_checked_call(tool)
        ]

    def _check_config(self, owner: str, config: object) -> None:
        # xAI's `conversation_id` only groups traces.
        require_local(owner, {**fields_of(config), "conversation_id": None}, self.accept)

    def _check_models(self, agent: Agent[Any]) -> None:
        for config in (agent.config, getattr(agent.tasks, "config", None)):
            self._check_config(agent.name, config)
        accept, knowledge = self.accept, getattr(agent._knowledge_context, "config", None)
        for name in ("compact", "aggregate"):
            strategy = getattr(knowledge, name, None)
            if strategy and type(strategy) is not TailWindowCompact:
                what = (
                    f"{agent.name}'s {type(strategy).__name__} reads the whole history, where "
                    "Leastwise can't see it"
                )
                require_accepted(name, what, accept)
        if any(policy.name == "network_context" for policy in agent.assembly):
            what = (
                f"{agent.name} is on a hub, whose background tasks keep their first Team, so a "
                "later run's calls would be checked as the first run's"
            )
            require_accepted("network", what, accept)

    def _guard(self, agent: Agent[Any], seat: Seat) -> None:
        drive = agent._drive_scope

        def drive_guarded(event: Any, **turn: Any) -> Any:
            # Tools and plugins can be added at any time, and to a single turn.
            self._check_models(agent)
            given: Iterable[Any] = turn.get("additional_tools", ())
            turn["additional_tools"] = given = tuple(given)
            tools = self._roster.check(agent.name, [*agent.tools, *agent._additional_tools, *given])
            self._outline_tools(seat, tools.values())
            guard = Middleware(ToolGuard, seat=seat, roster=self._roster, tools=tools)
            turn["additional_middleware"] = (*turn.get("additional_middleware", ()), guard)
            guarded = GuardedClient(turn["client"], seat, agent.system_prompt)
            # A turn can bring its own model, which a reply's next turn knows only as a client.
            config = turn["context"].dependencies.get(MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY)
            self._check_config(agent.name, config)
            self._check_config(agent.name, guarded.client)
            return drive(event, **{**turn, "client": guarded})

        async def run_subtask(task: str, context: Any, config: TaskConfig) -> str:
            return await self._run_subtask(agent, seat, task, context, config)

        agent.insert_middleware(Middleware(OriginGuard, seat=seat))
        vars(agent).update(_drive_scope=drive_guarded, _run_subtask=run_subtask)

    async def _run_subtask(
        self, parent: Agent[Any], seat: Seat, task: str, context: Any, config: TaskConfig
    ) -> str:
        """AG2's own makes an agent with the parent's tools and none of its middleware."""
        child: Agent[Any] = Agent(
            f"{SUBTASK}-{os.urandom(4).hex()}",
            config.prompt,
            config=config.config or parent.config,
            tools=_subtask_tools(parent, config),
        )
        child_seat = dataclasses.replace(self.seat(SUBTASK, seat), name=child.name)
        self._guard(child, child_seat)
        if refusal := await offload(seat.delegate, child_seat, task):
            return refusal.text
        result = await run_task(child, task, parent_context=context)
        if isinstance(result.error, Paused):
            return WAITING
        if not result.completed:
            return (await offload(seat.hear_failure, "the subtask", result.error)).text
        return (await offload(seat.hear, result.result or "")).text


def _subtask_tools(parent: Agent[Any], config: TaskConfig) -> list[Tool]:
    inherited = _filter_subtask_tools(parent.tools, config.include_tools, config.exclude_tools)
    return [*inherited, *map(FunctionTool.ensure_tool, config.extra_tools)]
