"""Protects the agents of the OpenAI Agents SDK.

A `RunConfig` can replace an agent's model, and no hook is told of history that the provider keeps.
So `protect` wraps the function with which the runner finds a model, which changes nothing for other
agents. That function is private, so a version that lacks it fails at import.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from agents import Agent, FunctionTool, Handoff, Model, RunConfig, RunContextWrapper, Tool, handoff
from agents.run_internal import run_loop
from agents.run_internal.turn_preparation import get_model

from .._errors import Error
from . import Seat
from ._openai_agents_model import GuardedModel, require_local
from ._openai_agents_tools import Transfer, guard_tool, require_guardable, seat_of
from ._plan import Plan, require_accepted

__all__ = ["protect"]

Subject = TypeVar("Subject", bound=Agent[Any])

_find_model = vars(run_loop)[get_model.__name__]


def protect(
    subject: Subject,
    *,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Subject:
    """Protects an agent in place, with each that it can hand off to or call, and returns it.

    From then on it works only inside `with leastwise.Team(lead):`. An agent's role is its name,
    unless `roles` maps it to another. A tool `look` is `SERVER.look` in the policy, unless `tools`
    maps it to another name. `accept` names what may run although the adapter can't see it.
    """
    if seat_of(subject):
        raise Error("bad_setup", f"{subject.name} is protected already")
    plan = Plan(roles, server, tools, accept)
    found: set[int] = set()
    waiting: list[tuple[Any, Seat | None]] = [(subject, None)]
    while waiting:
        agent, parent = waiting.pop(0)
        if id(agent) in found or seat_of(agent) or not _look_over(agent, accept):
            continue
        seat = plan.seat(agent.name, parent)
        found.add(id(agent))
        plan.steps.append(functools.partial(_guard, agent, seat, accept))
        waiting += [(to, parent) for each in agent.handoffs if (to := _target(each))]
        called = [tool._agent_instance for tool in agent.tools if isinstance(tool, FunctionTool)]
        waiting += [(child, seat) for child in called if child]
    vars(run_loop)[get_model.__name__] = _find_guarded_model
    plan.carry_out()
    return subject


def _look_over(agent: Any, accept: Collection[str]) -> bool:
    """False for an agent that is accepted as it is."""
    if not isinstance(agent, Agent) or type(agent).get_all_tools is not Agent.get_all_tools:
        what = f"{agent.name} is a {type(agent).__name__}, which gets its tools its own way"
        require_accepted(agent.name, what, accept)
        return False
    require_local(agent.name, agent.model, agent.model_settings, {"prompt": agent.prompt}, accept)
    for tool in agent.tools:
        require_guardable(tool, agent.name, accept)
    for each in agent.handoffs:
        if isinstance(each, Handoff) and not _target(each):
            what = f"{agent.name}'s handoff {each.tool_name} doesn't say where it leads"
            require_accepted(each.tool_name, what, accept)
    return True


def _target(each: Agent[Any] | Handoff[Any, Any]) -> Any:
    if isinstance(each, Handoff):
        return each._agent_ref() if each._agent_ref else None
    return each


def _guard(agent: Agent[Any], seat: Seat, accept: Collection[str]) -> None:
    async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Tool]:
        # Asked at each turn, so it takes in MCP tools and tools that were added later.
        tools = await Agent.get_all_tools(agent, run_context)
        return [guard_tool(tool, seat, accept) for tool in tools]

    def clone(**changes: Any) -> Agent[Any]:
        # It keeps the seat, so that no copy sheds a mark.
        copy = type(agent).clone(agent, **changes)
        _guard(copy, seat, accept)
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
