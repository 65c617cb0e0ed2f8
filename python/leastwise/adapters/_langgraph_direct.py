"""Guards a LangChain tool that a protected node's own code runs, with no `ToolNode`."""

from typing import Any

from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool

from .._errors import Denied
from . import WITHHELD, Outcome, Ticket, call_text, offload
from . import _langgraph_pause as pause
from ._langgraph_call import Call, is_pause
from ._langgraph_chat import Method, replace
from ._langgraph_context import Context
from ._langgraph_scope import PLACE, TOOL_RUN, Place

UNACCOUNTED = (
    "its arguments come neither from the user nor from an agent that may give this node orders"
)


def install() -> None:
    replace(BaseTool, "run", _run)
    replace(BaseTool, "arun", _arun)


class DirectCall:
    """The code gets a string in its label, and a structure as it is, as from `Agent.tool`."""

    def __init__(self, place: Place, tool: BaseTool, given: Any, id: str | None) -> None:
        self._place, self._tool, self._given = place, tool, given
        if isinstance(given, dict):
            args = tool._filter_injected_args(given)
        else:
            args = {next(iter(tool.args), "input"): given}
        self._text = call_text(tool.name, args)
        self._author = place.caller(self._text)
        self.made = {"name": tool.name, "args": args, "id": id}
        self.call = Call(place, self._author or place.seat, self.made)

    def permit(self) -> Ticket | Outcome:
        if not self._author and not self._accounts_for_arguments():
            raise Denied(
                "unknown_call", f"{self._place.name} tried to run {self._tool.name}: {UNACCOUNTED}"
            )
        return self.call.permit(self._tool)

    def checked(self, ticket: Ticket) -> Any:
        if isinstance(self._given, dict):
            return {**self._given, **ticket.args}
        return next(iter(ticket.args.values()))

    def answer(self, outcome: Outcome) -> Any:
        """A model is told of a refusal. Code that made the call up expects data, so it raises."""
        if self.call.id:
            return self.call.message(outcome)
        if outcome.failed and not self._author:
            raise Denied("not_run", f"{self._place.name} ran {self._tool.name}: {outcome.text}")
        return outcome.text

    def finish(self, ticket: Ticket, result: Any) -> Any:
        if self.call.id or isinstance(result, ToolOutputMixin):
            return self.call.finish(ticket, result)
        outcome = self.call.report(ticket, result)
        hidden = outcome.failed or WITHHELD in outcome.text or '"$handle"' in outcome.text
        return self.answer(outcome) if hidden or isinstance(result, str) else result

    def _accounts_for_arguments(self) -> bool:
        """The code took them from the state, so the node reads them as its model would."""
        values = list(self.call.args.values())
        texts = values if all(isinstance(each, str) for each in values) else [self._text]
        guard = self._place.guard
        return Context(self.call.seat, "", guard.code.wording if guard else None).takes(texts)


def _place_for(tool: BaseTool) -> Place | None:
    place, run = PLACE.get(), TOOL_RUN.get()
    if place is None or (run and place.in_tool and tool.name not in run.asked_for):
        return None
    return place if place.covers(tool) else None


def _run(method: Method, tool: BaseTool, /, tool_input: Any, *args: Any, **options: Any) -> Any:
    if not (place := _place_for(tool)):
        return method(tool, tool_input, *args, **options)
    direct = DirectCall(place, tool, tool_input, options.get("tool_call_id"))
    with pause.by_hand(place.kept, direct.made, options) as progress:
        if "result" not in progress:
            ticket = direct.permit()
            if isinstance(ticket, Outcome):
                pause.pause_if_asked(ticket)
                progress["result"] = direct.answer(ticket)
                return progress["result"]
            try:
                with direct.call.running(ticket):
                    result = method(tool, direct.checked(ticket), *args, **options)
            except Exception as error:
                if not is_pause(error):
                    direct.call.fail(ticket, error)
                raise
            progress["result"] = direct.finish(ticket, result)
    return progress["result"]


async def _arun(
    method: Method, tool: BaseTool, /, tool_input: Any, *args: Any, **options: Any
) -> Any:
    if not (place := _place_for(tool)):
        return await method(tool, tool_input, *args, **options)
    direct = DirectCall(place, tool, tool_input, options.get("tool_call_id"))
    with pause.by_hand(place.kept, direct.made, options) as progress:
        if "result" not in progress:
            ticket = await offload(direct.permit)
            if isinstance(ticket, Outcome):
                pause.pause_if_asked(ticket)
                progress["result"] = direct.answer(ticket)
                return progress["result"]
            try:
                with direct.call.running(ticket):
                    result = await method(tool, direct.checked(ticket), *args, **options)
            except Exception as error:
                if not is_pause(error):
                    await offload(direct.call.fail, ticket, error)
                raise
            progress["result"] = await offload(direct.finish, ticket, result)
    return progress["result"]
