"""The tools that a protected CrewAI agent holds in place of its own.

CrewAI runs a tool when a hook raises. So the check is no hook: it is the only way to the tool.
"""

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.tools import BaseTool
from crewai.tools.agent_tools.ask_question_tool import AskQuestionTool
from crewai.tools.agent_tools.delegate_work_tool import DelegateWorkTool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import Field

from . import Outcome, Seat
from ._crewai_pause import Work, stop_if_paused
from ._plan import Plan

Delegation = DelegateWorkTool | AskQuestionTool
Perform = Callable[[dict[str, Any]], Outcome]


def guarded(
    tool: BaseTool, seat: Seat, work: Work, role_of: Callable[[BaseAgent], str]
) -> BaseTool:
    """`role_of` gives a coworker's role as this agent may read it."""
    description, perform = tool.description, checked(tool, seat)
    if _is_between_members(tool):
        roles = [(role_of(agent), agent) for agent in tool.agents]
        stock = ", ".join(agent.role for agent in tool.agents)
        description = description.replace(stock, ", ".join(role for role, _ in roles))
        perform = _delegated(tool, seat, dict(reversed(roles)))

    def perform_unless_paused(args: dict[str, Any]) -> Outcome:
        stop_if_paused()
        outcome = perform(args)
        work.called(sanitize_tool_name(tool.name), args, outcome)
        return outcome

    return _Guarded(
        name=tool.name,
        description=description,
        args_schema=tool.args_schema,
        result_as_answer=tool.result_as_answer,
        tool_failure_policy=tool.tool_failure_policy,
        perform=perform_unless_paused,
    )


def outline(plan: Plan, seat: Seat, tool: BaseTool) -> None:
    if not _is_between_members(tool):
        schema = tool.args_schema.model_json_schema()
        description = tool.description.rpartition("Tool Description: ")[2]
        plan.tool(seat, sanitize_tool_name(tool.name), schema, description)


def _is_between_members(tool: BaseTool) -> TypeGuard[Delegation]:
    """A delegation to an agent with no seat is a call like any other, which needs a rule."""
    return isinstance(tool, Delegation) and all(seat_of(agent) for agent in tool.agents)


def seat_of(agent: BaseAgent) -> Seat | None:
    seat: Seat | None = vars(agent).get("_leastwise_seat")
    return seat


class _Guarded(BaseTool):
    """It leaves the arguments as the model gave them, so that a default is no part of the call."""

    perform: Perform = Field(exclude=True)

    def run(self, /, **args: Any) -> str | ToolFailure:
        return self._run(**args)

    def _run(self, /, **args: Any) -> str | ToolFailure:
        outcome = self.perform(args)
        # As a failure, a denial can't become the answer of a `result_as_answer` tool.
        return ToolFailure(message=outcome.text) if outcome.failed else outcome.text

    def to_structured_tool(self) -> CrewStructuredTool:
        return _Unparsed(**dict(super().to_structured_tool()))


class _Unparsed(CrewStructuredTool):
    """What CrewAI calls for a model that writes its calls as text."""

    def _parse_args(self, raw_args: str | dict[str, Any]) -> dict[str, Any]:
        return dict(json.loads(raw_args) if isinstance(raw_args, str) else raw_args)


def checked(tool: BaseTool, seat: Seat) -> Perform:
    def perform(args: dict[str, Any]) -> Outcome:
        ticket = seat.permit(sanitize_tool_name(tool.name), args)
        if isinstance(ticket, Outcome):
            return ticket
        try:
            result = tool.run(**ticket.args)
            if isinstance(result, ToolFailure):
                return ticket.report(error=result.as_agent_message())
            return ticket.report(_value(tool, result))
        except Exception as error:
            return ticket.report(error=error)

    return perform


def _value(tool: BaseTool, result: object) -> object:
    """A structure stays one, since a profile's `vouches` names its fields."""
    text = tool.format_output_for_agent(result)
    if tool.result_schema:
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return result if isinstance(result, dict | list) and text == str(result) else text


def _delegated(tool: Delegation, seat: Seat, coworkers: Mapping[str, BaseAgent]) -> Perform:
    by_role = {tool.sanitize_agent_name(role): agent for role, agent in coworkers.items()}
    field = "task" if isinstance(tool, DelegateWorkTool) else "question"

    def perform(args: dict[str, Any]) -> Outcome:
        asked, context, role = (str(args.get(key) or "") for key in (field, "context", "coworker"))
        coworker = by_role.get(tool.sanitize_agent_name(tool._get_coworker(role) or ""))
        to = seat_of(coworker) if coworker else None
        if not (coworker and to and asked):
            return Outcome(f"Give a {field}, and one of these coworkers: {list(by_role)}", True)
        if refusal := seat.delegate(to, asked):
            return refusal
        seat.wrote(context)
        alone = tool.model_copy(update={"agents": [coworker]})
        said = str(alone._execute(coworker.role, asked, context))
        stop_if_paused()
        answer = seat.read(said)
        return Outcome(answer.text, failed=answer.empty)

    return perform
