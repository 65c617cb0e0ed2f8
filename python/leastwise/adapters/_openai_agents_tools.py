"""Tools and handoffs for the OpenAI Agents SDK whose effects pass through the runtime."""

import contextlib
import copy
import functools
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agents import (
    FunctionTool,
    Handoff,
    RunContextWrapper,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
    Tool,
)
from agents.items import ItemHelpers, _output_item_to_input_item
from agents.tool import _FailureHandlingFunctionToolInvoker, default_tool_timeout_error_message
from agents.tool_context import ToolContext
from pydantic import BaseModel

from . import WITHHELD, Outcome, Seat, Ticket, offload
from ._openai_agents_model import text_of
from ._openai_agents_pause import unless_it_asks
from ._plan import require_accepted
from ._seat import NOT_AN_OBJECT


def seat_of(agent: object) -> Seat | None:
    return getattr(agent, "_leastwise_seat", None)


def require_guardable(tool: Tool, owner: str, accept: Collection[str]) -> None:
    if isinstance(tool, FunctionTool):
        if tool._is_codex_tool:
            require_accepted(
                tool.name,
                f"{owner}'s {tool.name} has a model and a shell of its own, which Leastwise can't "
                "see",
                accept,
            )
        elif tool._agent_instance and set(tool.params_json_schema["properties"]) != {"input"}:
            what = (
                f"{owner}'s {tool.name} has `parameters`, so the SDK writes its agent's input, "
                "and Leastwise can't tell whose text that is"
            )
            require_accepted(tool.name, what, accept)
    elif not (isinstance(tool, ShellTool) and tool.executor):
        what = f"{owner}'s {tool.name} is a {type(tool).__name__}, whose calls aren't checked"
        require_accepted(tool.name, what, accept)


def guard_tool(tool: Tool, seat: Seat, accept: Collection[str], shells: dict[int, Any]) -> Tool:
    """Returns a copy, since agents share tools.

    `shells` keeps the copies of shell tools, whose calls the SDK resumes only on the same object.
    """
    require_guardable(tool, seat.name, accept)
    if isinstance(tool, FunctionTool):
        if tool._agent_instance and not seat_of(tool._agent_instance):
            name = tool._agent_instance.name
            require_accepted(name, f"{seat.name} calls {name}, which isn't protected", accept)
        guarded = copy.copy(tool)
        guarded.on_invoke_tool = _Invoker(tool, seat)
        # A labelled result or a denial fits no schema.
        guarded.output_json_schema = guarded._output_type_adapter = None
        return guarded
    if isinstance(tool, ShellTool) and tool.executor:
        settings, shell = shells.get(id(tool), (None, None))
        if settings != vars(tool):
            shell = copy.copy(tool)
            shell.executor = functools.partial(_execute, seat)
            shells[id(tool)] = dict(vars(tool)), shell
        tool = shell
    return tool


class _Invoker(_FailureHandlingFunctionToolInvoker):
    """Of this class, so that a `needs_approval` function still gets validated arguments."""

    def __init__(self, tool: FunctionTool, seat: Seat) -> None:
        self._tool, self._seat, self._child = tool, seat, seat_of(tool._agent_instance)
        self._invoke_tool_impl = getattr(tool.on_invoke_tool, "_invoke_tool_impl", self)

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> "_Invoker":
        return self

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        if self._child:
            return await self._delegate(self._child, ctx, input)
        ticket = unless_it_asks(await offload(self._permit, ctx, input))
        if isinstance(ticket, Outcome):
            return ticket.text
        # The SDK refuses another spelling of the arguments that `needs_approval` was shown.
        same = _spelt(ticket.args) == _spelt(_arguments(input))
        try:
            result = await self._tool.on_invoke_tool(ctx, input if same else _spelt(ticket.args))
        except Exception as error:
            return (await offload(ticket.report, error=error)).text
        return (await offload(ticket.report, _value(result))).text

    def _permit(self, ctx: ToolContext[Any], input: str) -> Ticket | Outcome:
        return self._vet(ctx, input) or self._seat.permit(
            self._tool.qualified_name, _arguments(input) or {}
        )

    def _vet(self, ctx: ToolContext[Any], input: str) -> Outcome | None:
        """A resumed run takes its calls from a saved state, which knows nothing of marks."""
        made = ctx.tool_call.model_dump() if ctx.tool_call else {"name": self._tool.name}
        call = {**made, "type": "function_call", "call_id": ctx.tool_call_id, "arguments": input}
        if refusal := self._seat.vet(text_of(call)):
            return refusal
        if seconds := self._tool.timeout_seconds:
            name = self._tool.name
            self._seat.wrote(
                default_tool_timeout_error_message(tool_name=name, timeout_seconds=seconds)
            )
        if _arguments(input) is None:
            return self._seat.answer(NOT_AN_OBJECT, failed=True)
        return None

    async def _delegate(self, child: Seat, ctx: ToolContext[Any], input: str) -> str | None:
        args = _arguments(input) or {}
        task = str(args.get("input", input))
        refusal = await offload(self._vet, ctx, input)
        if refusal := refusal or await offload(self._seat.delegate, child, task):
            return refusal.text
        try:
            answer = await self._tool.on_invoke_tool(ctx, input)
        except Exception as error:
            return (await offload(self._seat.hear_failure, self._tool.name, error)).text
        # There is none while the other agent waits for one of the SDK's own approvals.
        if answer is None:
            return None
        return (await offload(self._seat.hear, str(answer))).text


class _Refused(Exception):
    """Its text is for the model."""


@dataclass(frozen=True)
class Transfer:
    """Takes the place of a handoff's `on_invoke_handoff`."""

    handoff: Handoff[Any, Any]
    seat: Seat
    target: object

    @classmethod
    def guard(cls, handoff: Handoff[Any, Any], seat: Seat, target: object) -> Handoff[Any, Any]:
        if isinstance(handoff.on_invoke_handoff, cls):
            handoff = handoff.on_invoke_handoff.handoff
        guarded, transfer = copy.copy(handoff), cls(handoff, seat, target)
        guarded.on_invoke_handoff, guarded.failure_error_function = transfer, transfer._explain
        return guarded

    async def __call__(self, ctx: RunContextWrapper[Any], input: str) -> Any:
        # Where the target is known, a refusal comes before the user's `on_handoff` runs.
        if self.target:
            await offload(self._direct, self.target)
        agent = await self.handoff.on_invoke_handoff(ctx, input)
        if agent is not self.target:
            await offload(self._direct, agent)
        return agent

    def _direct(self, agent: Any) -> None:
        text, to = self.handoff.get_transfer_message(agent), seat_of(agent)
        if to is None or to is self.seat:
            self.seat.wrote(text)
        elif refusal := self.seat.delegate(to, text):
            raise _Refused(refusal.text)

    def _explain(self, ctx: RunContextWrapper[Any], error: Exception) -> Any:
        if isinstance(error, _Refused):
            return str(error)
        if self.handoff.failure_error_function is None:
            raise error
        return self.handoff.failure_error_function(ctx, error)


async def _execute(seat: Seat, request: ShellCommandRequest) -> ShellResult:
    """The commands of one call are one script, since the sandbox keeps no shell between calls."""
    action = request.data.action
    call: Any = _output_item_to_input_item(request.data.raw)
    refusal = await offload(seat.vet, text_of(call))
    script = "\n".join(action.commands)
    outcome = refusal or unless_it_asks(await offload(seat.execute, script, "bash"))
    # Cut here, or the SDK's cut would leave text that nobody wrote.
    text = outcome.text[: action.max_output_length]
    if text != outcome.text:
        await offload(seat.wrote, text)
    exit = ShellCallOutcome("exit", outcome.exit_code or int(outcome.failed))
    return ShellResult([ShellCommandOutput(stdout=text, outcome=exit)])


def _arguments(input: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(args := json.loads(input or "{}"), dict):
            return args
    return None


def _spelt(args: object) -> str:
    return json.dumps(args, sort_keys=True)


def _value(result: object) -> object:
    """Of the SDK's content parts, only text can be recorded and labelled."""
    parts: Any = ItemHelpers._convert_tool_output_as_structured(result)
    if parts:
        return "\n".join(part.get("text", WITHHELD) for part in parts)
    return result.model_dump(mode="json") if isinstance(result, BaseModel) else result
