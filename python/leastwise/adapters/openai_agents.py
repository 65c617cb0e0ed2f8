"""Protects the agents of the OpenAI Agents SDK.

A `RunConfig` can replace an agent's model, and no hook is told of history that the provider keeps.
So `protect` wraps the function with which the runner finds a model, which changes nothing for other
agents. That function is private, so a version that lacks it fails at import.
"""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from agents import Agent, FunctionTool, Handoff, Model, RunConfig, RunContextWrapper, Tool, handoff
from agents.run_internal import run_loop
from agents.run_internal.turn_preparation import get_model

from .._errors import Error
from . import Seat, _openai_agents_pause
from ._openai_agents_model import GuardedModel, require_local
from ._openai_agents_pause import question
from ._openai_agents_tools import Transfer, guard_tool, require_guardable, seat_of
from ._plan import Plan, require_accepted

__all__ = ["protect", "question"]

Subject = TypeVar("Subject", bound=Agent[Any] | Sequence[Agent[Any]])

_find_model = vars(run_loop)[get_model.__name__]


def protect(
    subject: Subject,
    *,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Subject:
    """Protects an agent, or a list of them, in place, with each that it can hand off to or call.

    From then on it works only inside `with runtime.team(...):`. An agent's role is its name,
    unless `roles` maps it to another. A tool `look` is `SERVER.look` in the policy, unless `tools`
    maps it to another name. `accept` names what may run although the adapter can't see it.
    """
    starts: list[Any] = list(subject) if isinstance(subject, list | tuple) else [subject]
    if protected := next(filter(seat_of, starts), None):
        raise Error("bad_setup", f"{protected.name} is protected already")
    plan = Plan(roles, server, tools, accept)
    found: dict[int, tuple[Agent[Any], Seat]] = {}
    waiting: list[tuple[Any, Seat | None]] = [(agent, None) for agent in starts]
    while waiting:
        agent, parent = waiting.pop(0)
        if id(agent) in found or seat_of(agent) or not _look_over(agent, accept):
            continue
        seat = plan.seat(agent.name, parent)
        found[id(agent)] = agent, seat
        plan.steps.append(functools.partial(_guard, agent, seat, plan))
        for tool in agent.tools:
            _outline_tool(plan, seat, tool)
        waiting += [(to, parent) for to in _handoffs(agent)]
        waiting += [(child, seat) for child in _called(agent)]
    _outline_edges(plan, starts, found)
    vars(run_loop)[get_model.__name__] = _find_guarded_model
    _openai_agents_pause.install()
    plan.carry_out()
    return subject


def _outline_tool(plan: Plan, seat: Seat, tool: Tool) -> None:
    if isinstance(tool, FunctionTool) and not tool._agent_instance:
        plan.tool(seat, tool.qualified_name, tool.params_json_schema, tool.description)


def _outline_edges(
    plan: Plan, starts: list[Any], found: Mapping[int, tuple[Agent[Any], Seat]]
) -> None:
    """Agents that handoffs join share a history, and a session takes it back to the first."""

    def joined(agents: list[Any]) -> list[Seat]:
        seats: dict[int, Seat] = {}
        while agents:
            agent = agents.pop(0)
            seat = found[id(agent)][1] if id(agent) in found else seat_of(agent)
            if seat and id(agent) not in seats:
                seats[id(agent)] = seat
                agents += _handoffs(agent)
        return list(seats.values())

    groups = [joined(list(starts))]
    for agent, seat in found.values():
        groups += [[seat, *joined([child])] for child in _called(agent)]
    for group in groups:
        for sender, receiver in itertools.permutations(group, 2):
            plan.edge(sender, receiver)


def _handoffs(agent: Agent[Any]) -> list[Any]:
    return [to for each in agent.handoffs if (to := _target(each))]


def _called(agent: Agent[Any]) -> list[Any]:
    tools = (tool for tool in agent.tools if isinstance(tool, FunctionTool))
    return [tool._agent_instance for tool in tools if tool._agent_instance]


def _look_over(agent: Any, accept: Collection[str]) -> bool:
    """False for an agent that is accepted as it is."""
    if not isinstance(agent, Agent) or type(agent).get_all_tools is not Agent.get_all_tools:
        what = (
            f"{agent.name} is a {type(agent).__name__}, which gets its tools in a way that "
            "Leastwise can't check"
        )
        require_accepted(agent.name, what, accept)
        return False
    require_local(agent.name, agent.model, agent.model_settings, {"prompt": agent.prompt}, accept)
    for tool in agent.tools:
        require_guardable(tool, agent.name, accept)
    for each in agent.handoffs:
        if isinstance(each, Handoff) and not _target(each):
            what = f"{agent.name}'s handoff {each.tool_name} doesn't say which agent it leads to"
            require_accepted(each.tool_name, what, accept)
    return True


def _target(each: Agent[Any] | Handoff[Any, Any]) -> Any:
    if isinstance(each, Handoff):
        return each._agent_ref() if each._agent_ref else None
    return each


def _guard(agent: Agent[Any], seat: Seat, plan: Plan) -> None:
    accept, outlined = plan.accept, {tool.name for tool in agent.tools}
    shells: dict[int, Any] = {}

    async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
        # Asked at each turn, so it takes in MCP tools and tools that were added later.
        tools = await Agent.get_all_tools(agent, run_context)
        for tool in tools:
            if tool.name not in outlined:
                outlined.add(tool.name)
                _outline_tool(plan, seat, tool)
        return [guard_tool(tool, seat, accept, shells) for tool in tools]

    def clone(**changes: Any) -> Agent[Any]:
        # It keeps the seat, so that no copy sheds a mark.
        copy = type(agent).clone(agent, **changes)
        _guard(copy, seat, plan)
        return copy

    handoffs = [each if isinstance(each, Handoff) else handoff(each) for each in agent.handoffs]
    agent.handoffs = [Transfer.guard(each, seat, _target(each)) for each in handoffs]
    model = functools.partial(GuardedModel, agent=agent, seat=seat, accept=accept)
    vars(agent).update(
        get_all_tools=get_all_tools, clone=clone, _leastwise_seat=seat, _leastwise_model=model
    )


def _find_guarded_model(agent: Agent[Any], run_config: RunConfig) -> Model:
    model: Model = _find_model(agent, run_config)
    return vars(agent)["_leastwise_model"](model) if seat_of(agent) else model
