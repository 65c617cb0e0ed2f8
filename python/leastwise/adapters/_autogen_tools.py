"""An AutoGen workbench and a code executor whose effects pass through the runtime."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from autogen_agentchat.base import TaskResult
from autogen_agentchat.messages import BaseChatMessage
from autogen_agentchat.tools._task_runner_tool import TaskRunnerTool
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from autogen_core.tools import TextResultContent, ToolResult, ToolSchema, Workbench

from . import Outcome, Seat, current_team, offload
from ._autogen_chat import WAITING
from ._seat import NOT_AN_OBJECT


@dataclass(frozen=True)
class Delegation:
    """An agent or a team as a tool, and the seats that hear its task."""

    tool: TaskRunnerTool
    seats: Sequence[Seat]


class GuardedWorkbench(Workbench):
    def __init__(
        self,
        bench: Workbench,
        seat: Seat,
        delegations: Mapping[str, Delegation],
        executors: Mapping[str, str],
        outline: Callable[[ToolSchema], None],
    ) -> None:
        self._bench, self._seat, self._outline = bench, seat, outline
        self._delegations, self._executors = delegations, executors

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> ToolResult:
        token, args = cancellation_token or CancellationToken(), arguments or {}
        if not isinstance(args, Mapping):
            outcome = await offload(self._seat.answer, NOT_AN_OBJECT, failed=True)
        elif name in self._delegations:
            outcome = await self._delegate(name, str(args.get("task", "")), token)
        elif name in self._executors:
            outcome = await _execute(self._seat, args.get("code", ""), self._executors[name], token)
        else:
            outcome = await self._call(name, args, token, call_id)
        content = TextResultContent(content=outcome.text)
        return ToolResult(name=name, result=[content], is_error=outcome.failed)

    async def _call(
        self, name: str, args: Mapping[str, Any], token: CancellationToken, call_id: str | None
    ) -> Outcome:
        deciding = asyncio.ensure_future(offload(self._seat.permit, name, args))
        token.link_future(deciding)
        ticket = await deciding
        if isinstance(ticket, Outcome):
            return self._seat.pause(ticket)
        try:
            result = await self._bench.call_tool(name, ticket.args, token, call_id)
        except Exception as error:
            return await offload(ticket.report, error=error)
        if result.is_error:
            return await offload(ticket.report, error=result.to_text())
        return await offload(ticket.report, result.to_text())

    async def _delegate(self, name: str, task: str, token: CancellationToken) -> Outcome:
        delegation = self._delegations[name]
        if not delegation.seats:
            return await self._call(name, {"task": task}, token, None)
        # Who will speak in a chat isn't known yet. Each that does is spawned then, and reads it.
        is_lazy = len(delegation.seats) > 1 and current_team()._pauses
        if is_lazy:
            await offload(self._seat.wrote, task)
        for seat in () if is_lazy else delegation.seats:
            if refusal := await offload(self._seat.delegate, seat, task):
                return refusal
        try:
            result = await delegation.tool.run_json({"task": task}, token)
        except Exception as error:
            return await offload(self._seat.hear_failure, name, error)
        if result.messages and result.messages[-1].to_text() == WAITING:
            return await offload(self._seat.answer, WAITING, failed=True)
        return await offload(self._hear, delegation.tool, result)

    def _hear(self, tool: TaskRunnerTool, result: TaskResult) -> Outcome:
        said = [message for message in result.messages[1:] if isinstance(message, BaseChatMessage)]
        if tool._return_value_as_last_message:
            text = self._seat.read(said[-1].to_model_text() if said else "").text
        else:
            heard = [self._seat.read(message.to_model_text()) for message in said]
            text = "\n\n".join(f"{shown.author}: {shown.text}" for shown in heard)
        return self._seat.answer(text)

    async def list_tools(self) -> list[ToolSchema]:
        tools = await self._bench.list_tools()
        for tool in tools:
            self._outline(tool)
        return tools

    async def calls(self) -> list[tuple[str, Callable[[dict[str, Any]], Any]]]:
        """Each tool's guarded call, for `resume`."""
        call = partial(self._call, token=CancellationToken(), call_id=None)
        return [(tool["name"], partial(call, tool["name"])) for tool in await self.list_tools()]

    async def start(self) -> None:
        await self._bench.start()

    async def stop(self) -> None:
        await self._bench.stop()

    async def reset(self) -> None:
        await self._bench.reset()

    async def save_state(self) -> Mapping[str, Any]:
        return await self._bench.save_state()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        await self._bench.load_state(state)


class Sandbox(CodeExecutor):
    """Like AutoGen's own executors, it stops at the first block that fails."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CodeResult:
        texts = []
        for block in code_blocks:
            outcome = await _execute(self._seat, block.code, block.language, cancellation_token)
            texts.append(outcome.text)
            if outcome.failed:
                return CodeResult(outcome.exit_code or 1, "\n".join(texts))
        return CodeResult(0, "\n".join(texts))

    async def start(self) -> None:
        """The runtime starts and stops the sandbox."""

    async def stop(self) -> None:
        """The runtime starts and stops the sandbox."""

    async def restart(self) -> None:
        """The runtime starts and stops the sandbox."""


async def _execute(seat: Seat, code: str, language: str, token: CancellationToken) -> Outcome:
    running = asyncio.ensure_future(offload(seat.execute, code, language))
    token.link_future(running)
    return seat.pause(await running)
