"""Passes each call of a LangGraph tool node through the runtime."""

from dataclasses import replace
from typing import Any

from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from . import Outcome, Ticket, offload
from . import _langgraph_pause as pause
from ._langgraph_call import Call, is_pause
from ._langgraph_context import text_of
from ._langgraph_scope import PLACE, Place


class ToolGuard:
    """Several agents can share a tool node, so a call belongs to the place that runs the node.

    A node that is `fixed` to one agent, or that runs outside any place, has the one given here.
    """

    def __init__(self, node: ToolNode, place: Place, *, fixed: bool = False) -> None:
        self._node, self._place, self.fixed = node, place, fixed
        self._execute, self._aexecute = node._execute_tool_sync, node._execute_tool_async

    @staticmethod
    def of(node: ToolNode) -> "ToolGuard | None":
        return getattr(node, "_leastwise_guard", None)

    def install(self) -> None:
        if not ToolGuard.of(self._node):
            vars(self._node).update(
                _execute_tool_sync=self._run, _execute_tool_async=self._arun, _leastwise_guard=self
            )
            pause.install(self._node)

    def _run(self, request: ToolCallRequest, *rest: Any) -> Any:
        call, ticket = self._permit(request)
        if isinstance(ticket, Outcome):
            pause.pause_if_asked(ticket)
            return call.message(ticket)
        try:
            with call.running(ticket):
                result = self._execute(_checked(request, ticket), *rest)
        except Exception as error:
            if is_pause(error):
                raise
            return call.message(call.fail(ticket, error))
        return call.finish(ticket, result, self._node._messages_key)

    async def _arun(self, request: ToolCallRequest, *rest: Any) -> Any:
        call, ticket = await offload(self._permit, request)
        if isinstance(ticket, Outcome):
            pause.pause_if_asked(ticket)
            return call.message(ticket)
        try:
            with call.running(ticket):
                result = await self._aexecute(_checked(request, ticket), *rest)
        except Exception as error:
            if is_pause(error):
                raise
            return call.message(await offload(call.fail, ticket, error))
        return await offload(call.finish, ticket, result, self._node._messages_key)

    def _permit(self, request: ToolCallRequest) -> tuple[Call, Ticket | Outcome]:
        text, place = text_of(request.tool_call), PLACE.get() or self._place
        if self.fixed:
            place = replace(self._place, peers=place.peers)
        call = Call(place, place.caller(text) or place.seat, request.tool_call)
        # The node takes its calls from the state, which any node can write.
        if refusal := call.seat.vet(text):
            return call, refusal
        if request.tool is None:
            complaint = self._node._validate_tool_call(request.tool_call)
            said = complaint.text if complaint else "Error: no such tool."
            return call, call.seat.answer(said, failed=True)
        return call, call.permit(request.tool)


def _checked(request: ToolCallRequest, ticket: Ticket) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": ticket.args})
