"""Passes each call of a LangGraph tool node through the runtime."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain.agents.middleware.shell_tool import _ShellToolInput
from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, Send

from . import Outcome, Seat, Ticket, offload
from . import _langgraph_pause as pause
from ._langgraph_model import text_of

log = logging.getLogger("leastwise")


class ToolGuard:
    """`children` has the agents that each tool runs, and `peers` those in each node in reach."""

    def __init__(
        self,
        node: ToolNode,
        seat: Seat,
        children: Mapping[str, Sequence[Seat]],
        peers: Mapping[str, Sequence[Seat]],
    ) -> None:
        self._node, self._seat, self._children, self.peers = node, seat, children, peers
        self._execute, self._aexecute = node._execute_tool_sync, node._execute_tool_async

    @staticmethod
    def of(node: ToolNode) -> "ToolGuard | None":
        return getattr(node, "_leastwise_guard", None)

    def install(self) -> None:
        vars(self._node).update(
            _execute_tool_sync=self._run, _execute_tool_async=self._arun, _leastwise_guard=self
        )
        pause.install(self._node)

    def _run(self, request: ToolCallRequest, *rest: Any) -> Any:
        ticket = self._permit(request)
        if isinstance(ticket, Outcome):
            pause.pause_if_asked(ticket)
            return _message(request, ticket)
        try:
            result = self._execute(_checked(request, ticket), *rest)
        except Exception as error:
            if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
                pause.hold(ticket)
                raise
            return self._fail(request, ticket, error)
        return self._finish(request, ticket, result)

    async def _arun(self, request: ToolCallRequest, *rest: Any) -> Any:
        ticket = await offload(self._permit, request)
        if isinstance(ticket, Outcome):
            pause.pause_if_asked(ticket)
            return _message(request, ticket)
        try:
            result = await self._aexecute(_checked(request, ticket), *rest)
        except Exception as error:
            if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
                pause.hold(ticket)
                raise
            return await offload(self._fail, request, ticket, error)
        return await offload(self._finish, request, ticket, result)

    def _permit(self, request: ToolCallRequest) -> Ticket | Outcome:
        call = request.tool_call
        # The node takes its calls from the state, which any node can write.
        if refusal := self._seat.vet(text_of(call)):
            return refusal
        if request.tool is None:
            complaint = self._node._validate_tool_call(call)
            return self._seat.answer(
                complaint.text if complaint else "Error: no such tool.", failed=True
            )
        if request.tool.args_schema is _ShellToolInput:
            if call["args"].get("command") is None:
                return self._seat.answer("Each command runs in a new shell.")
            return self._seat.execute(call["args"]["command"], "bash")
        if resumed := self._seat.resume(pause.held(), request.tool.name, call["args"]):
            return resumed
        ticket = self._seat.permit(request.tool.name, call["args"])
        if isinstance(ticket, Ticket):
            children = self._children.get(request.tool.name, ())
            if refusal := self._direct(children, request):
                ticket.report(error=refusal.text)
                return refusal
        return ticket

    def _direct(self, seats: Sequence[Seat], request: ToolCallRequest) -> Outcome | None:
        """The notes hold the model's own arguments, so what a handle stood for isn't among them."""
        call = request.tool_call
        texts = [value for value in call["args"].values() if isinstance(value, str) and value]
        for seat in seats:
            for text in texts or [text_of(call)]:
                if seat is not self._seat and (refusal := self._seat.delegate(seat, text)):
                    return refusal
        return None

    def _fail(self, request: ToolCallRequest, ticket: Ticket, error: Exception) -> ToolMessage:
        if self._children.get(request.tool_call["name"]):
            # Its words could hold anything that the other agent saw.
            log.warning("%s failed", request.tool_call["name"], exc_info=error)
            return _message(request, ticket.report(error=type(error).__name__))
        return _message(request, ticket.report(error=error))

    def _finish(self, request: ToolCallRequest, ticket: Ticket, result: Any) -> Any:
        results = result if isinstance(result, list) else [result]
        id = request.tool_call["id"]
        answers = [m for m in self._messages(results) if m.tool_call_id == id]
        text = "\n".join(answer.text for answer in answers)
        failed = any(answer.status == "error" for answer in answers)
        if self._children.get(request.tool_call["name"]):
            outcome = self._hear(ticket, text, failed)
        else:
            outcome = ticket.report(error=text) if failed else ticket.report(_value(text))
        targets = [seat for node in _destinations(results) for seat in self.peers.get(node, ())]
        if refusal := self._direct(targets, request):
            return _message(request, refusal)
        for answer in answers:
            answer.content, answer.status = outcome.text, "error" if outcome.failed else "success"
        return result

    def _hear(self, ticket: Ticket, text: str, failed: bool) -> Outcome:
        """What a tool has from another agent is a note from that agent."""
        shown = self._seat.read(text)
        outcome = ticket.report(text if shown.whole else shown.text)
        return outcome if outcome.failed else self._seat.answer(shown.text, failed=failed)

    def _messages(self, results: list[Any]) -> Iterator[ToolMessage]:
        """Those in a command's update too, which the node has copied, so they are ours to edit."""
        key = self._node._messages_key
        for result in results:
            messages = result.update if isinstance(result, Command) else [result]
            if isinstance(messages, dict):
                messages = messages.get(key)
            if isinstance(messages, list):
                messages[:] = convert_to_messages(messages)
                yield from (each for each in messages if isinstance(each, ToolMessage))


def _checked(request: ToolCallRequest, ticket: Ticket) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": ticket.args})


def _message(request: ToolCallRequest, outcome: Outcome) -> ToolMessage:
    call, status = request.tool_call, "error" if outcome.failed else "success"
    return ToolMessage(outcome.text, tool_call_id=call["id"], name=call["name"], status=status)


def _value(text: str) -> object:
    """LangChain has made text of a structure, whose fields a profile's `vouches` may name."""
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict | list) and json.dumps(value, ensure_ascii=False) == text:
            return value
    return text


def _destinations(results: list[Any]) -> Iterator[str]:
    for command in (each for each in results if isinstance(each, Command)):
        for to in [command.goto] if isinstance(command.goto, str | Send) else command.goto:
            yield to.node if isinstance(to, Send) else to
