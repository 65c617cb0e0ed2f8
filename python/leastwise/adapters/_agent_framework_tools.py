"""Agent Framework middleware that passes tools, delegations and handoffs through the runtime."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_framework import (
    Content,
    FunctionInvocationContext,
    FunctionMiddleware,
    FunctionTool,
    MiddlewareFailure,
    MiddlewareTermination,
)
from agent_framework.exceptions import UserInputRequiredException
from pydantic_core import to_jsonable_python

from . import Outcome, Seat, call_text, current_team, offload
from ._agent_framework_pause import Delegation, Next, may_pause_for, pause
from ._plan import is_accepted, require_accepted
from ._provider import require_local

# These end or pause the run. They aren't a tool's failure, for the model to read.
SIGNALS = (MiddlewareFailure, MiddlewareTermination, UserInputRequiredException)
WAITING = "Error: the agent is waiting for a person's approval."


@dataclass(frozen=True)
class Roster:
    """What one `protect` found. `seats` is by an agent's `id()`. `words` are fixed prompts."""

    accept: Collection[str]
    seats: dict[int, list[Seat]] = field(default_factory=dict)
    peers: dict[str, Seat] = field(default_factory=dict)
    words: set[str] = field(default_factory=set)

    def check(self, owner: str, client: object, options: Mapping[str, Any]) -> None:
        """Refuses what would act with no middleware around it."""
        # The model's guard accounts for a conversation that the framework knows it continues.
        apart = ("tools", *continuation_names(client))
        require_local(owner, {k: v for k, v in options.items() if k not in apart}, self.accept)
        require_local(owner, client, self.accept)
        for tool in options.get("tools") or ():
            if not isinstance(tool, FunctionTool):
                kind = tool.get("type") if isinstance(tool, Mapping) else getattr(tool, "type", "")
                name, why = (
                    str(kind or type(tool).__name__),
                    "is run by the provider, where Leastwise can't check it",
                )
            elif tool.declaration_only:
                name, why = (
                    tool.name,
                    "is run by whoever calls the agent, where Leastwise can't check it",
                )
            elif (agent := agent_in(tool)) and id(agent) not in self.seats:
                name, why = tool.name, "is an agent that `protect` wasn't given"
            elif tool.kind == "shell" and "command" not in tool.parameters().get("properties", ()):
                name, why = tool.name, "is a shell with no `command` to give the sandbox"
            else:
                continue
            require_accepted(name, f"{owner}'s tool {name} {why}", self.accept)


class ToolGuard(FunctionMiddleware):
    """`made` has the calls that the model has made in this turn, by their ids."""

    def __init__(self, seat: Seat, roster: Roster, made: Mapping[str | None, Content]) -> None:
        self._seat, self._roster, self._made = seat, roster, made

    async def process(self, context: FunctionInvocationContext, call_next: Next) -> None:
        tool, args = context.function, to_jsonable_python(context.arguments)
        if refusal := await self._vet(context):
            outcome = refusal
        elif (agent := agent_in(tool)) and (seats := self._roster.seats.get(id(agent))):
            [task] = tool.parameters()["properties"]
            outcome = await self._delegate(seats, str(args.get(task, "")), context, call_next)
        elif tool.kind == "shell" and not is_accepted(tool.name, self._roster.accept):
            outcome = await offload(self._seat.execute, args.get("command", ""), "bash")
        else:
            outcome = await self._call(args, context, call_next)
        asked = outcome.question
        if asked and may_pause_for(asked) and (call := self._call_in(context)):
            raise pause(context, call, asked)
        context.result = [Content.from_text(outcome.text)]

    def _call_in(self, context: FunctionInvocationContext) -> Content | None:
        approval = context.metadata.get("approval_response")
        return approval.function_call if approval else self._made.get(context.metadata["call_id"])

    async def _vet(self, context: FunctionInvocationContext) -> Outcome | None:
        """An approval arrives as a message, and runs the call in it before any model reads it."""
        approval = context.metadata.get("approval_response")
        if approval is None:
            return None
        return await offload(self._seat.vet, text_of(approval.function_call))

    async def _call(
        self, args: dict[str, Any], context: FunctionInvocationContext, call_next: Next
    ) -> Outcome:
        ticket = await offload(self._seat.permit, context.function.name, args)
        if isinstance(ticket, Outcome):
            return ticket
        if ticket.args != args:
            context.arguments = ticket.args
        try:
            await call_next()
        except Exception as error:
            outcome = await offload(ticket.report, error=error)
            if isinstance(error, SIGNALS):
                raise
            return outcome
        return await offload(ticket.report, _result(context))

    async def _delegate(
        self, seats: list[Seat], task: str, context: FunctionInvocationContext, call_next: Next
    ) -> Outcome:
        if len(seats) > 1 and current_team()._pauses:
            # A workflow may run only some of its agents. Each opens the task when it reads it.
            seats = []
            await offload(self._seat.wrote, task)
        for seat in seats:
            if refusal := await offload(self._seat.delegate, seat, task):
                return refusal
        with Delegation.of(agent_in(context.function), context) as delegation:
            try:
                await call_next()
            except SIGNALS:
                raise
            except Exception as error:
                if asked := delegation.save(context):
                    return Outcome(WAITING, failed=True, question=asked)
                return await offload(self._seat.hear_failure, context.function.name, error)
        return await offload(self._seat.hear, _result(context))


class HandoffGuard(FunctionMiddleware):
    """It goes first, since the framework's own middleware answers a handoff and calls no other."""

    def __init__(self, seat: Seat, roster: Roster, others: Iterable[object]) -> None:
        self._seat, self._roster = seat, roster
        self._targets: dict[str, str] = {}
        for other in others:
            self._targets.update(getattr(other, "_handoff_functions", {}))
        for target in self._targets.values():
            if target not in roster.peers:
                what = f"{seat.name} can hand off to {target}, which wasn't protected with it"
                require_accepted(target, what, roster.accept)

    async def process(self, context: FunctionInvocationContext, call_next: Next) -> None:
        target = self._targets.get(context.function.name)
        if target is None:
            await call_next()
            return
        peer, note = self._roster.peers.get(target), f"{self._seat.name} hands off to {target}."
        if peer and (refusal := await offload(self._seat.delegate, peer, note)):
            context.result = [Content.from_text(refusal.text)]
            return
        try:
            await call_next()
        except MiddlewareTermination:
            await offload(self._seat.wrote, _result(context))
            raise


def continuation_names(client: object) -> Collection[str]:
    return getattr(client, "SERVICE_CONTINUATION_OPTION_NAMES", ("conversation_id",))


def agent_in(tool: object) -> object:
    """The agent whose `as_tool` made this, if one did."""
    return getattr(tool, "_wrapped_agent", None)


def text_of(call: Content) -> str:
    return call_text(call.name or "", call.arguments or {}, call.call_id or "")


def _result(context: FunctionInvocationContext) -> str:
    items = FunctionTool.parse_result(context.result) if context.result != [] else []
    return "\n".join(
        item.text or "" if item.type == "text" else f"[{item.type} content is left out]"
        for item in items
    )
