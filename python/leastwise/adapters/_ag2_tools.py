"""AG2 middleware that passes tools, code and subagents through the runtime."""

import copy
import functools
import json
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ag2 import Context, Toolkit, ToolResult
from ag2.events import (
    BaseEvent,
    DataInput,
    Input,
    TextInput,
    ToolCallEvent,
    ToolErrorEvent,
    ToolResultEvent,
)
from ag2.exceptions import HumanInputError
from ag2.middleware import BaseMiddleware, ToolExecution, ToolResultType
from ag2.tools import SandboxCodeTool, SandboxShellTool
from ag2.tools.builtin.tool_search import ToolSearchTool
from ag2.tools.final import ClientTool, FunctionTool
from ag2.tools.subagents.subagent_tool import SubagentTool
from ag2.tools.tool import Tool
from pydantic_core import to_json

from . import Outcome, Seat, call_text, current_team, offload
from ._plan import is_accepted, require_accepted
from ._seat import NOT_AN_OBJECT

WAITING = "Leastwise: this task is paused, and waits for a person."

# Each call of a long history is looked up again before each call of the model.
_call_text = functools.lru_cache(4096)(call_text)

# How a function tool's `source` starts, for those of AG2's own that run agents.
SUBTASKS = "function:ag2.agent:_build_subtask_toolkit"
HIDDEN_AGENTS = ("function:ag2.tools.subagents.background:", "function:ag2.tools.dynamic.")


@dataclass(frozen=True)
class Roster:
    """What one `protect` found. `seats` is by an agent's `id()`."""

    accept: Collection[str]
    seats: dict[int, Seat] = field(default_factory=dict)

    def check(self, owner: str, tools: Iterable[Tool]) -> dict[str, Tool]:
        """Refuses what would act with no middleware around it, and returns the tools by name."""
        named: dict[str, Tool] = {}
        for tool in leaves(tools):
            if why := self._hidden(tool):
                require_accepted(tool.name, f"{owner}'s tool {tool.name} {why}", self.accept)
            # As in AG2, the last of a name wins, unless a remote peer supplied it.
            if tool.declared_in_code or tool.name not in named:
                named[tool.name] = tool
        return named

    def _hidden(self, tool: Tool) -> str | None:
        if isinstance(tool, SubagentTool):
            return None if id(tool.agent) in self.seats else "is an agent that isn't protected"
        if isinstance(tool, FunctionTool):
            return (
                "runs an agent that Leastwise can't see"
                if tool.source.startswith(HIDDEN_AGENTS)
                else None
            )
        if isinstance(tool, ClientTool):
            return "is run by whoever calls the agent, where Leastwise can't check it"
        # By name, since its module needs `mcp`.
        if isinstance(tool, SandboxCodeTool | SandboxShellTool) or _is(tool, "_MCPProxyTool"):
            return None
        return f"is a {type(tool).__name__}, which the provider runs or which may skip middleware"


class OriginGuard(BaseMiddleware):
    """A call is an event, which a resumed history or anything else on the stream can supply."""

    def __init__(self, event: BaseEvent, context: Context, seat: Seat) -> None:
        super().__init__(event, context)
        self._seat = seat

    async def on_tool_execution(
        self, call_next: ToolExecution, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        if refusal := await offload(self._seat.vet, text_of(event)):
            return ToolResultEvent.from_call(event, refusal.text)
        return await call_next(event, context)


class ToolGuard(BaseMiddleware):
    def __init__(
        self,
        event: BaseEvent,
        context: Context,
        seat: Seat,
        roster: Roster,
        tools: Mapping[str, Tool],
    ) -> None:
        super().__init__(event, context)
        self._seat, self._roster, self._tools = seat, roster, tools

    async def on_tool_execution(
        self, call_next: ToolExecution, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        tool = self._tools.get(event.name)
        if not _has_arguments(event):
            return await _say(self._seat, event, NOT_AN_OBJECT)
        if isinstance(tool, SubagentTool) and id(tool.agent) in self._roster.seats:
            return await self._delegate(self._roster.seats[id(tool.agent)], call_next, event)
        if isinstance(tool, FunctionTool) and tool.source.startswith(SUBTASKS):
            # Each answer in it has been read already.
            return await _say(self._seat, event, _text(await call_next(event, context)))
        runs_code = isinstance(tool, SandboxCodeTool | SandboxShellTool)
        if runs_code and not is_accepted(event.name, self._roster.accept):
            return await self._in_sandbox(tool)(event, context)
        return await self._call(call_next, event, context)

    async def _call(
        self, call_next: ToolExecution, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        ticket = await offload(self._seat.permit, event.name, event.serialized_arguments)
        if isinstance(ticket, Outcome):
            return ToolResultEvent.from_call(event, self._seat.pause(ticket).text)
        checked = copy.copy(event)
        checked.arguments, checked.serialized_arguments = json.dumps(ticket.args), ticket.args
        try:
            result = await call_next(checked, context)
        except HumanInputError as error:
            await offload(ticket.report, error=error)
            raise
        except Exception as error:
            result = ToolErrorEvent.from_call(event, error)
        if isinstance(result, ToolErrorEvent):
            outcome = await offload(ticket.report, error=result.error)
            result.result = ToolResult(outcome.text)
        elif isinstance(result, ToolResultEvent):
            outcome = await offload(ticket.report, _text(result))
            raw = result.result
            result.result = ToolResult(outcome.text, final=raw.final, metadata=raw.metadata)
        return result

    async def _delegate(
        self, to: Seat, call_next: ToolExecution, event: ToolCallEvent
    ) -> ToolResultType:
        task = str(event.serialized_arguments.get("objective", ""))
        if background := event.serialized_arguments.get("context"):
            task += f"\n\n## Context\n{background}"
        if refusal := await offload(self._seat.delegate, to, task):
            return ToolResultEvent.from_call(event, refusal.text)
        answer = await call_next(event, self.context)
        if current_team()._pause.is_on:
            return await _say(self._seat, event, WAITING)
        heard = await offload(self._seat.hear, _text(answer))
        return ToolResultEvent.from_call(event, heard.text)

    def _in_sandbox(self, tool: Any) -> ToolExecution:
        """Only the environment is replaced. The tool's own hooks, such as an approval, stay."""

        async def execute(event: ToolCallEvent, context: Context) -> ToolResultType:
            outcome = await offload(self._execute, tool, event.serialized_arguments)
            return ToolResultEvent.from_call(event, self._seat.pause(outcome).text)

        return _within(tool._tool._middleware, execute)

    def _execute(self, tool: Any, args: Mapping[str, Any]) -> Outcome:
        if not isinstance(tool, SandboxShellTool):
            return self._seat.execute(args.get("code", ""), str(args.get("language", "python")))
        command, shell = str(args.get("command", "")), tool._adapter
        if not shell.restricted:
            return self._seat.execute(command, "bash")
        # The tool's own filter stays, and what it passed must reach the program unexpanded.
        if not (argv := shell._argv(command)):
            return self._seat.answer("Command not allowed: it doesn't parse.", failed=True)
        if refusal := shell._filter(command, argv):
            return self._seat.answer(refusal, failed=True)
        return self._seat.execute(f"exec -- {shlex.join(argv)}", "bash")


async def call_stored(
    seat: Seat, tool: FunctionTool, context: Context, args: dict[str, Any]
) -> Outcome:
    """For `resume`. The turn's middleware saw this call before it asked."""
    ticket = await offload(seat.permit, tool.name, args)
    if isinstance(ticket, Outcome):
        return ticket
    call = ToolCallEvent(tool.name, arguments=json.dumps(ticket.args))
    try:
        result = await _within(tool._middleware, tool)(call, context)
    except Exception as error:
        return await offload(ticket.report, error=error)
    if isinstance(result, ToolErrorEvent):
        return await offload(ticket.report, error=result.error)
    return await offload(ticket.report, _text(result))


def _within(hooks: Sequence[Any], execution: ToolExecution) -> ToolExecution:
    for hook in reversed(hooks):
        execution = functools.partial(hook, execution)
    return execution


def leaves(tools: Iterable[Tool]) -> Iterator[Tool]:
    for tool in tools:
        if not isinstance(tool, Toolkit):
            yield tool
        if isinstance(tool, Toolkit | ToolSearchTool):
            yield from leaves(tool.tools)


def text_of(call: ToolCallEvent) -> str:
    return _call_text(call.name, call.arguments, call.id)


def text_in(part: Input) -> str | None:
    if isinstance(part, DataInput):
        return to_json(part.data, serialize_unknown=True).decode()
    return part.content if isinstance(part, TextInput) else None


def parts_text(parts: Iterable[Input]) -> str:
    texts = ((part, text_in(part)) for part in parts)
    return "\n".join(f"[{type(p).__name__} is left out]" if t is None else t for p, t in texts)


def _text(result: ToolResultType) -> str:
    return parts_text(result.result.parts) if isinstance(result, ToolResultEvent) else ""


def _is(tool: Tool, kind: str) -> bool:
    return type(tool).__name__ == kind and type(tool).__module__.startswith("ag2.")


def _has_arguments(call: ToolCallEvent) -> bool:
    try:
        return isinstance(call.serialized_arguments, dict)
    except ValueError:
        return False


async def _say(seat: Seat, call: ToolCallEvent, text: str) -> ToolResultEvent:
    await offload(seat.wrote, text)
    return ToolResultEvent.from_call(call, text)
