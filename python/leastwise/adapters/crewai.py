"""Protects CrewAI's agents and crews.

CrewAI's hooks fail open, and see a prompt only once it is put together. So this replaces the
methods by which an agent is set to work, and each then works as a `Turn`. That wraps private
methods, so a version that lacks one fails at set-up.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from crewai import Agent, Crew, Process, Task
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.hooks.dispatch import InterceptionPoint, get_hooks, get_scoped_hooks
from crewai.tasks.llm_guardrail import LLMGuardrail
from crewai.utilities.agent_utils import is_inside_event_loop
from crewai.utilities.i18n import I18N_DEFAULT

from .._errors import Error, Unguarded
from . import Seat, offload
from ._crewai_tools import seat_of
from ._crewai_turn import ENTRIES, WRAPPED, Turn, templates_of
from ._plan import Plan, require_accepted
from ._provider import require_local

__all__ = ["protect"]

Subject = TypeVar("Subject", bound=Crew | Agent)

HOOKS = (
    InterceptionPoint.PRE_MODEL_CALL,
    InterceptionPoint.POST_MODEL_CALL,
    InterceptionPoint.POST_TOOL_CALL,
)


def protect(
    subject: Subject,
    *,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Subject:
    """Protects a crew or an agent in place, and returns it.

    From then on it works only inside `with leastwise.Team(lead):`. An agent's name is its CrewAI
    `role` as written, and that is its role in the policy unless `roles` maps it to another. A tool
    `look` is `SERVER.look` in the policy, unless `tools` maps it to another name. `accept` names
    what may run although the adapter can't see it.
    """
    if missing := [name for name in (*ENTRIES, *WRAPPED) if not hasattr(Agent, name)]:
        raise Error("bad_setup", f"this version of CrewAI has no Agent.{missing[0]}")
    plan = Plan(roles, server, tools, accept)
    agents: list[BaseAgent] = []
    templates = {I18N_DEFAULT.slice("manager_request")}
    if isinstance(subject, Crew):
        _make_manager(subject)
        _check_crew(subject, accept)
        agents += _agents_of(subject)
        templates.update(text for task in subject.tasks for text in templates_of(task))
    elif isinstance(subject, BaseAgent):
        agents.append(subject)
    else:
        raise Error("bad_setup", f"protect takes a Crew or an Agent, not {type(subject).__name__}")

    for agent in agents:
        name = _name(agent)
        templates.update(templates_of(agent))
        if seat_of(agent):
            raise Error("bad_setup", f"{name} is protected already: protect a crew only once")
        if isinstance(agent, Agent) and _is_stock(agent):
            _check_agent(agent, accept)
            plan.steps.append(partial(_guard_agent, agent, plan.seat(name), templates, accept))
        else:
            require_accepted(name, f"{name} works its own way, with model and tools hidden", accept)
    plan.carry_out()
    if isinstance(subject, Crew):
        _guard_crew(subject, accept)
    return subject


def _guard_agent(
    agent: Agent, seat: Seat, templates: Collection[str], accept: Collection[str]
) -> Agent:
    def begin() -> Turn:
        _check_agent(agent, accept)
        return Turn(agent, seat, templates, accept)

    def execute_task(task: Task, context: str | None = None, tools: Any = None) -> Any:
        with begin() as turn:
            return turn.answered(turn.agent.execute_task(*turn.assignment(task, context), tools))

    async def aexecute_task(task: Task, context: str | None = None, tools: Any = None) -> Any:
        with await offload(begin) as turn:
            assignment = await offload(turn.assignment, task, context)
            return await offload(turn.answered, await turn.agent.aexecute_task(*assignment, tools))

    def kickoff(*args: Any, **options: Any) -> Any:
        if is_inside_event_loop():
            return kickoff_async(*args, **options)
        _refuse_restoring(args, options)
        with begin() as turn:
            return turn.agent.kickoff(*args, **options)

    async def kickoff_async(*args: Any, **options: Any) -> Any:
        _refuse_restoring(args, options)
        with await offload(begin) as turn:
            return await turn.agent.kickoff_async(*args, **options)

    vars(agent).update(
        execute_task=execute_task,
        aexecute_task=aexecute_task,
        kickoff=kickoff,
        kickoff_async=kickoff_async,
        copy=lambda: _guard_agent(type(agent).copy(agent), seat, templates, accept),
        _leastwise_seat=seat,
    )
    return agent


def _guard_crew(crew: Crew, accept: Collection[str]) -> Crew:
    def checked(kickoff: Callable[..., Any]) -> Callable[..., Any]:
        def check_first(*args: Any, **options: Any) -> Any:
            _refuse_restoring(args, options)
            _check_crew(crew, accept)
            for agent in _agents_of(crew):
                if not seat_of(agent):
                    require_accepted(_name(agent), f"{_name(agent)} isn't protected", accept)
            return kickoff(crew, *args, **options)

        return check_first

    for name in ("kickoff", "kickoff_async", "akickoff"):
        vars(crew)[name] = checked(getattr(type(crew), name))
    vars(crew)["copy"] = lambda: _guard_crew(type(crew).copy(crew), accept)
    return crew


def _make_manager(crew: Crew) -> None:
    """CrewAI would make it from `manager_llm` at kickoff, unprotected."""
    if crew.process == Process.hierarchical and not crew.manager_agent:
        crew._create_manager_agent()


def _agents_of(crew: Crew) -> Iterator[BaseAgent]:
    every = [*crew.agents, crew.manager_agent, *(task.agent for task in crew.tasks)]
    return iter({id(agent): agent for agent in every if agent}.values())


def _name(agent: BaseAgent) -> str:
    return (agent._original_role or agent.role).strip()


def _is_stock(agent: Agent) -> bool:
    """One that starts its work its own way could pass anything off as its model's."""
    return not agent.a2a and all(
        getattr(type(agent), name) is getattr(Agent, name) for name in ENTRIES
    )


def _check_crew(crew: Crew, accept: Collection[str]) -> None:
    if crew.process == Process.hierarchical and not crew.manager_agent:
        raise Error("bad_setup", "the crew became hierarchical after it was protected")
    _check_model("the crew", crew.function_calling_llm, accept)
    if crew.memory:
        require_accepted("memory", "the crew's memory has a model that reads all tasks", accept)
    if crew.planning:
        require_accepted("planning", "the crew's planner is an agent that reads all tasks", accept)
    for task in crew.tasks:
        _check_guardrails([task._guardrail, *task._guardrails], accept)


def _check_agent(agent: Agent, accept: Collection[str]) -> None:
    name = _name(agent)
    for model in (
        agent.llm,
        agent.function_calling_llm,
        getattr(agent.planning_config, "llm", None),
    ):
        _check_model(name, model, accept)
    if agent.memory:
        require_accepted("memory", f"{name}'s memory has a model of its own", accept)
    if any(get_hooks(point) or get_scoped_hooks(point) for point in HOOKS):
        require_accepted("hooks", f"a hook can add to what {name}'s model reads", accept)
    _check_guardrails([agent.guardrail], accept)


def _check_model(owner: str, model: object, accept: Collection[str]) -> None:
    require_local(owner, {"model": model} if isinstance(model, str) else model, accept)


def _check_guardrails(guardrails: list[Any], accept: Collection[str]) -> None:
    if any(isinstance(guardrail, str | LLMGuardrail) for guardrail in guardrails):
        require_accepted("guardrail", "a guardrail in words is judged by another agent", accept)


def _refuse_restoring(args: tuple[Any, ...], options: Mapping[str, Any]) -> None:
    if any(getattr(value, "restore_from", None) for value in (*args, *options.values())):
        reason = (
            "a checkpoint restores unprotected agents\n  use protect(Crew.from_checkpoint(...))"
        )
        raise Unguarded("unguarded", reason)
