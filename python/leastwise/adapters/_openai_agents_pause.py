"""Turns a call that asks into one of the OpenAI Agents SDK's interruptions.

The SDK's public `needs_approval` won't do: it runs before a tool's guardrails, and is skipped once
the host has approved a call in the SDK. So the call is decided where it would run, and a question
unwinds from there to one of two private methods, which are wrapped for it.
"""

from typing import Any, TypeVar

from agents import FunctionToolResult, RunContextWrapper, ToolApprovalItem
from agents._tool_identity import get_function_tool_lookup_key_for_tool
from agents.run_internal.tool_actions import ShellAction
from agents.run_internal.tool_execution import _FunctionToolBatchExecutor
from agents.tool import get_function_tool_origin
from pydantic import BaseModel

from . import Outcome

FIELD = "leastwise"

Decided = TypeVar("Decided")

_run_function = _FunctionToolBatchExecutor._execute_single_tool_body
_run_shell = ShellAction.execute


class _Pause(BaseException):
    """No `Exception`, which the SDK would give to the model as the tool's failure."""

    def __init__(self, question: dict[str, Any]) -> None:
        self.question = question


def question(interruption: ToolApprovalItem) -> dict[str, Any] | None:
    """What Leastwise asks about one of a result's or a state's interruptions.

    Its `approval` is the id for `runtime.approve`. It is None if only the SDK asks.
    """
    call = interruption.raw_item
    found = call.get(FIELD) if isinstance(call, dict) else getattr(call, FIELD, None)
    return found if isinstance(found, dict) else None


def unless_it_asks(decided: Decided) -> Decided:
    if isinstance(decided, Outcome) and decided.question:
        raise _Pause(decided.question)
    return decided


def install() -> None:
    """It changes nothing for an agent that isn't protected, whose tools never ask."""
    setattr(_FunctionToolBatchExecutor, _run_function.__name__, _run_function_or_pause)
    setattr(ShellAction, _run_shell.__name__, staticmethod(_run_shell_or_pause))


async def _run_function_or_pause(batch: _FunctionToolBatchExecutor, **given: Any) -> Any:
    try:
        return await _run_function(batch, **given)
    except _Pause as pause:
        tool = given["func_tool"]
        item = ToolApprovalItem(
            agent=batch.public_agent,
            raw_item=_with_question(given["task_state"].tool_run.tool_call, pause),
            tool_name=tool.name,
            tool_origin=get_function_tool_origin(tool),
            tool_lookup_key=get_function_tool_lookup_key_for_tool(tool),
        )
        _leave_to_the_runtime(batch.context_wrapper, item)
        return FunctionToolResult(tool=tool, output=None, run_item=item)


async def _run_shell_or_pause(**given: Any) -> Any:
    try:
        return await _run_shell(**given)
    except _Pause as pause:
        call = given["call"]
        raw = _with_question(call.tool_call, pause)
        item = ToolApprovalItem(given["agent"], raw, call.shell_tool.name)
        _leave_to_the_runtime(given["context_wrapper"], item)
        return item


def _with_question(call: Any, pause: _Pause) -> Any:
    """A copy, so that the question is saved with the state and never sent to a model."""
    added = {FIELD: pause.question}
    return call.model_copy(update=added) if isinstance(call, BaseModel) else {**call, **added}


def _leave_to_the_runtime(context: RunContextWrapper[Any], item: ToolApprovalItem) -> None:
    """Each resume then puts the call to the runtime again, unless the host rejects it in the SDK.

    This skips none of the SDK's own approvals, which the call has passed to get this far.
    """
    record = context._tool_invocations[str(item.call_id)]
    record.executed = False
    item._mcp_request_id = record.mcp_request_id
    context.approve_tool(item)
