"""Protects CrewAI's agents and crews.

CrewAI's hooks fail open, and see a prompt only once it is put together. So this replaces the
methods by which an agent is set to work, and each then works as a `Turn`. That wraps private
methods, so a version that lacks one fails at set-up.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from crewai import Agent, Crew, Process, Task
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.hooks.dispatch import InterceptionPoint, get_hooks, get_scoped_hooks
from crewai.tasks.llm_guardrail import LLMGuardrail
from crewai.tools import BaseTool
from crewai.utilities.agent_utils import is_inside_event_loop
from crewai.utilities.constants import NOT_SPECIFIED
from crewai.utilities.i18n import I18N_DEFAULT
from crewai.utilities.string_utils import sanitize_tool_name

from .._errors import Error, Unguarded
from . import Seat, offload
from ._crewai_tools import Delegation, checked, outline, seat_of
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

    From then on it works only inside a team's `with` block. An agent's name is its CrewAI
    `role` as written, and that is its role in the policy unless `roles` maps it to another. A tool
    `look` is `SERVER.look` in the policy, unless `tools` maps it to another name. `accept` names
    what may run although the adapter can't see it.
    """
    if missing := [name for name in (*ENTRIES, *WRAPPED) if not hasattr(Agent, name)]:
        raise Error(
            "bad_setup",
            f"the adapter doesn't support this version of CrewAI, which has no Agent.{missing[0]}",
        )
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

    seats: dict[int, Seat] = {}
    for agent in agents:
        name = _name(agent)
        templates.update(templates_of(agent))
        if seat_of(agent):
            raise Error("bad_setup", f"{name} is protected already: protect a crew only once")
        if isinstance(agent, Agent) and _is_stock(agent):
            _check_agent(agent, accept)
            seats[id(agent)] = plan.seat(name)
            plan.steps.append(partial(_guard_agent, agent, seats[id(agent)], templates, plan))
        else:
            require_accepted(
                name,
                f"{name} is not CrewAI's standard Agent, so its model and tools are hidden from "
                "Leastwise",
                accept,
            )
    plan.carry_out()
    crew = subject if isinstance(subject, Crew) else None
    for agent in agents:
        if seat := seat_of(agent):
            for tool in _tools_of(agent, crew):
                outline(plan, seat, tool)
    if crew:
        for sender, receiver in _hearers(crew):
            if (writer := seat_of(sender)) and (reader := seat_of(receiver)):
                plan.edge(writer, reader)
        _guard_crew(crew, accept)
    return subject


def _guard_agent(agent: Agent, seat: Seat, templates: Collection[str], plan: Plan) -> Agent:
    def begin(*given: object) -> Turn:
        _check_agent(agent, plan.accept)
        return Turn(agent, seat, templates, plan, given)

    def execute_task(task: Task, context: str | None = None, tools: Any = None) -> Any:
        with begin(task.description, task.expected_output, context) as turn:
            if turn.earlier is not None:
                return turn.earlier_answer(task.output_pydantic or task.output_json)
            answer = turn.agent.execute_task(*turn.assignment(task, context), tools)
            return turn.finished(turn.answered(answer))

    async def aexecute_task(task: Task, context: str | None = None, tools: Any = None) -> Any:
        with await offload(begin, task.description, task.expected_output, context) as turn:
            if turn.earlier is not None:
                return turn.earlier_answer(task.output_pydantic or task.output_json)
            assignment = await offload(turn.assignment, task, context)
            answer = await turn.agent.aexecute_task(*assignment, tools)
            return turn.finished(await offload(turn.answered, answer))

    def kickoff(messages: Any, response_format: Any = None, *args: Any, **options: Any) -> Any:
        if is_inside_event_loop():
            return kickoff_async(messages, response_format, *args, **options)
        _refuse_restoring(args, options)
        with begin(messages) as turn:
            if turn.earlier is not None:
                return turn.earlier_output(response_format)
            return turn.finished(turn.agent.kickoff(messages, response_format, *args, **options))

    async def kickoff_async(
        messages: Any, response_format: Any = None, *args: Any, **options: Any
    ) -> Any:
        _refuse_restoring(args, options)
        with await offload(begin, messages) as turn:
            if turn.earlier is not None:
                return turn.earlier_output(response_format)
            output = await turn.agent.kickoff_async(messages, response_format, *args, **options)
            return turn.finished(output)

    seat.register_tools(agent, lambda _: _calls(agent.tools or (), seat))
    vars(agent).update(
        execute_task=execute_task,
        aexecute_task=aexecute_task,
        kickoff=kickoff,
        kickoff_async=kickoff_async,
        copy=lambda: _guard_agent(type(agent).copy(agent), seat, templates, plan),
        _leastwise_seat=seat,
    )
    return agent


def _guard_crew(crew: Crew, accept: Collection[str]) -> Crew:
    def guarded(kickoff: Callable[..., Any]) -> Callable[..., Any]:
        def check_first(*args: Any, **options: Any) -> Any:
            _refuse_restoring(args, options)
            _check_crew(crew, accept)
            for agent in _agents_of(crew):
                if not seat_of(agent):
                    require_accepted(_name(agent), f"{_name(agent)} isn't protected", accept)
            return kickoff(crew, *args, **options)

        return check_first

    for name in ("kickoff", "kickoff_async", "akickoff"):
        vars(crew)[name] = guarded(getattr(type(crew), name))
    vars(crew)["copy"] = lambda: _guard_crew(type(crew).copy(crew), accept)

    def calls(agent: BaseAgent, seat: Seat) -> list[Any]:
        return _calls(_tools_of(agent, crew), seat)

    for agent in _agents_of(crew):
        if seat := seat_of(agent):
            seat.register_tools(crew, partial(calls, agent))
    return crew


def _calls(tools: Iterable[BaseTool], seat: Seat) -> list[Any]:
    """Each tool's guarded call, for `resume`."""
    return [(sanitize_tool_name(tool.name), checked(tool, seat)) for tool in tools]


def _tools_of(agent: BaseAgent, crew: Crew | None) -> Iterable[BaseTool]:
    tasks = [task for task in crew.tasks if _doer(crew, task) is agent] if crew else []
    tools = [*(agent.tools or ()), *(tool for task in tasks for tool in task.tools or ())]
    return {id(tool): tool for tool in tools if not isinstance(tool, Delegation)}.values()


def _doer(crew: Crew, task: Task) -> BaseAgent | None:
    is_managed = crew.process == Process.hierarchical and any(task is it for it in crew.tasks)
    return crew.manager_agent if is_managed else task.agent


def _hearers(crew: Crew) -> Iterator[tuple[BaseAgent, BaseAgent]]:
    """Whose words reach whom, as a task's context or by delegation."""
    for at, task in enumerate(crew.tasks):
        if doer := _doer(crew, task):
            context = crew.tasks[:at] if task.context is NOT_SPECIFIED else task.context
            for earlier in context if isinstance(context, list) else ():
                if writer := _doer(crew, earlier):
                    yield writer, doer
            if doer.allow_delegation or doer is crew.manager_agent:
                for coworker in crew.agents:
                    yield from ((doer, coworker), (coworker, doer))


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
        raise Error(
            "bad_setup",
            "the crew became hierarchical after it was protected: set `process` before you call "
            "`protect`",
        )
    _check_model("the crew", crew.function_calling_llm, accept)
    if crew.memory:
        require_accepted(
            "memory",
            "the crew's memory has a model that reads all tasks, with no check by Leastwise",
            accept,
        )
    if crew.planning:
        require_accepted(
            "planning",
            "the crew's planner is an agent that reads all tasks, with no check by Leastwise",
            accept,
        )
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
        require_accepted(
            "memory", f"{name}'s memory has a model of its own, which Leastwise can't see", accept
        )
    if any(get_hooks(point) or get_scoped_hooks(point) for point in HOOKS):
        require_accepted(
            "hooks",
            f"a hook can add to what {name}'s model reads, with no check by Leastwise",
            accept,
        )
    _check_guardrails([agent.guardrail], accept)


def _check_model(owner: str, model: object, accept: Collection[str]) -> None:
    require_local(owner, {"model": model} if isinstance(model, str) else model, accept)


def _check_guardrails(guardrails: list[Any], accept: Collection[str]) -> None:
    if any(isinstance(guardrail, str | LLMGuardrail) for guardrail in guardrails):
        require_accepted(
            "guardrail",
            "a guardrail written as text is judged by another agent, which Leastwise can't see",
            accept,
        )


def _refuse_restoring(args: tuple[Any, ...], options: Mapping[str, Any]) -> None:
    if any(getattr(value, "restore_from", None) for value in (*args, *options.values())):
        reason = (
            "a checkpoint restores unprotected agents\n  use protect(Crew.from_checkpoint(...))"
        )
        raise Unguarded("unguarded", reason)
