"""One call of a LangChain tool, from its verdict to what the model is given for it."""

import contextlib
import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from langchain.agents.middleware.shell_tool import _ShellToolInput
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.types import Command, Send

from . import Outcome, Seat, Ticket, call_text
from . import _langgraph_pause as pause
from ._langgraph_code import Code
from ._langgraph_model import ModelGuard
from ._langgraph_scope import PLACE, TOOL_RUN, Place, ToolRun, setting
from ._plan import is_accepted

log = logging.getLogger("leastwise")


class Call:
    def __init__(self, place: Place, seat: Seat, call: Mapping[str, Any]) -> None:
        self._place, self.seat = place, seat
        self.name, self.args, self.id = call["name"], call["args"], call["id"]
        # The notes hold the model's own arguments, so what a handle stood for isn't among them.
        texts = [value for value in self.args.values() if isinstance(value, str) and value]
        self._run = ToolRun(seat, texts or [call_text(self.name, self.args, self.id or "")])

    def permit(self, tool: BaseTool) -> Ticket | Outcome:
        if tool.args_schema is _ShellToolInput:
            if self.args.get("command") is None:
                return self.seat.answer("Each command runs in a new shell.")
            return self.seat.execute(self.args["command"], "bash")
        id, pauses = pause.held()
        resumed = self.seat.resume(id, tool.name, self.args, pauses)
        return resumed or self.seat.permit(tool.name, self.args)

    @contextlib.contextmanager
    def running(self, ticket: Ticket) -> Iterator[None]:
        """A model that the tool calls acts as the tool's caller."""
        terms, inner = self._place.terms, None
        if not is_accepted(self.name, terms.accept):
            guard = ModelGuard(self.seat, terms.accept, terms.tools.get(self.name) or Code())
            inner = Place(self.name, self.seat, guard, terms, [self.seat], in_tool=True)
        with setting(PLACE, inner), setting(TOOL_RUN, self._run):
            try:
                yield
            except Exception as error:
                if is_pause(error):
                    pause.hold(ticket, error)
                raise

    def fail(self, ticket: Ticket, error: Exception) -> Outcome:
        if refusal := self._refusal(ticket):
            return refusal
        if self._run.directed:
            # Its words could hold anything that the other agent saw.
            log.warning("%s failed", self.name, exc_info=error)
            return ticket.report(error=type(error).__name__)
        return ticket.report(error=error)

    def report(self, ticket: Ticket, value: object, failed: bool = False) -> Outcome:
        """What a tool has from another agent is a note from that agent."""
        if refusal := self._refusal(ticket):
            return refusal
        if not self._run.directed:
            return ticket.report(error=value) if failed else ticket.report(value)
        text = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )
        shown = self.seat.read(text)
        outcome = ticket.report(text if shown.whole else shown.text)
        return outcome if outcome.failed else self.seat.answer(shown.text, failed=failed)

    def finish(self, ticket: Ticket, result: Any, key: str = "messages") -> Any:
        """Takes messages and commands. The tool has just made its answers, so they are edited."""
        results = result if isinstance(result, list) else [result]
        answers = list(self._answers(results, key))
        text = "\n".join(answer.text for answer in answers)
        failed = any(answer.status == "error" for answer in answers)
        outcome = self.report(ticket, text if failed else _value(text), failed)
        if refusal := self._run.refusal or self._hand_over(results):
            return self.message(refusal)
        for answer in answers:
            answer.content, answer.status = outcome.text, "error" if outcome.failed else "success"
        return result

    def message(self, outcome: Outcome) -> ToolMessage:
        status = "error" if outcome.failed else "success"
        return ToolMessage(outcome.text, tool_call_id=self.id, name=self.name, status=status)

    def _refusal(self, ticket: Ticket) -> Outcome | None:
        if refusal := self._run.refusal:
            ticket.report(error=refusal.text)
        return refusal

    def _hand_over(self, results: list[Any]) -> Outcome | None:
        nodes = [to.node if isinstance(to, Send) else to for to in _destinations(results)]
        seats = (seat for node in nodes for seat in self._place.peers.get(node, ()))
        return next(filter(None, map(self._run.refusal_for, seats)), None)

    def _answers(self, results: list[Any], key: str) -> Iterator[ToolMessage]:
        held = [each.update if isinstance(each, Command) else [each] for each in results]
        held += [to.arg for to in _destinations(results) if isinstance(to, Send)]
        for each in held:
            messages = each.get(key) if isinstance(each, dict) else each
            if not isinstance(messages, list):
                continue
            # A handoff's update is the whole history, and the answer is near its end.
            for at in reversed(range(len(messages))):
                message = messages[at]
                if isinstance(message, dict) and message.get("tool_call_id") == self.id:
                    [message] = messages[at : at + 1] = convert_to_messages([message])
                if isinstance(message, ToolMessage) and message.tool_call_id == self.id:
                    yield message
                    break


def is_pause(error: Exception) -> bool:
    """LangGraph's own signals, which are no outcome of the call."""
    return isinstance(error, GraphBubbleUp) or is_invalid_resume(error)


def _value(text: str) -> object:
    """LangChain has made text of a structure, whose fields a profile's `vouches` may name."""
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict | list) and json.dumps(value, ensure_ascii=False) == text:
            return value
    return text


def _destinations(results: list[Any]) -> Iterator[str | Send]:
    for command in (each for each in results if isinstance(each, Command)):
        yield from [command.goto] if isinstance(command.goto, str | Send) else command.goto
