"""Turns a call that asks into one of Agent Framework's function approval requests.

The framework fails an agent that is a tool if it pauses. So its session is kept in its caller's,
and the caller pauses in its place.
"""

import collections
import contextlib
import contextvars
import copy
import json
import uuid
import weakref
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from agent_framework import (
    AgentContext,
    AgentMiddleware,
    AgentResponse,
    AgentSession,
    Content,
    FunctionInvocationContext,
    Message,
    MiddlewareTermination,
)

from . import current_team

FIELD = "leastwise"
# For one question in one request. Middleware that approves by rule would otherwise loop for ever.
MAX_PAUSES = 5

Next = Callable[[], Awaitable[None]]


def question(request: object) -> dict[str, Any] | None:
    """What Leastwise asks in one of `user_input_requests`, or in a request event's `data`.

    Its `approval` is the id for `runtime.approve`. It is None if only the framework asks.
    """
    if isinstance(request, Content) and request.type == "function_approval_request":
        found = request.additional_properties.get(FIELD)
        return found if isinstance(found, dict) else None
    return None


def may_pause_for(asked: dict[str, Any]) -> bool:
    pauses = _pauses.setdefault(current_team(), collections.Counter())
    if _delegation.get() is None:
        pauses[asked["approval"]] += 1
    return _can_resume() and pauses[asked["approval"]] <= MAX_PAUSES


def _can_resume() -> bool:
    delegation = _delegation.get()
    return delegation is None or delegation.resumable


def pause(
    context: FunctionInvocationContext, call: Content, asked: dict[str, Any]
) -> MiddlewareTermination:
    """Raise what this returns. `call` is as the model made it, since a resume starts from that."""
    call = copy.copy(call)
    call.id = id = _occurrence(context)
    properties: dict[str, Any] = {FIELD: asked}
    if "approval_response" in context.metadata:
        # The first request is spent, and this is how the framework marks a further one.
        id = f"{id}:replacement:{uuid.uuid4().hex}"
        properties |= {"_approval_request_id": id, "_replacement_approval_request": True}
    context.result = Content.from_function_approval_request(
        id, call, additional_properties=properties
    )
    return MiddlewareTermination("A person must answer first.")


@dataclass
class Delegation:
    """One call of an agent that is a tool.

    `saved` is where it paused, if this is a resume. `caller` is the id of its caller's session.
    """

    agent: object
    resumable: bool
    saved: str | None
    caller: str | None
    session: AgentSession | None = None
    requests: list[Content] = field(default_factory=list)

    @classmethod
    @contextlib.contextmanager
    def of(cls, agent: object, context: FunctionInvocationContext) -> Iterator["Delegation"]:
        able = any(isinstance(each, Resumer) for each in getattr(agent, "middleware", None) or ())
        if session := context.session:
            saved = session.state.pop(_key(context), None)
            delegation = cls(agent, able and _can_resume(), saved, session.session_id)
        else:
            delegation = cls(agent, False, None, None)
        token = _delegation.set(delegation)
        try:
            yield delegation
        finally:
            _delegation.reset(token)

    def save(self, context: FunctionInvocationContext) -> dict[str, Any] | None:
        """If the agent paused for Leastwise alone, keeps its place. Returns its first question."""
        asked = [question(request) for request in self.requests]
        if not (asked and all(asked) and self.session and context.session):
            return None
        requests = [request.to_dict() for request in self.requests]
        place = {"session": self.session.to_dict(), "requests": requests}
        context.session.state[_key(context)] = json.dumps(place)
        return asked[0]


_pauses = weakref.WeakKeyDictionary[object, collections.Counter[str]]()
_delegation: contextvars.ContextVar[Delegation | None] = contextvars.ContextVar(
    "leastwise.delegation", default=None
)


class Resumer(AgentMiddleware):
    """On an agent that is a tool. Its yes only puts each stored call to the runtime again."""

    async def process(self, context: AgentContext, call_next: Next) -> None:
        delegation = _delegation.get()
        if not (delegation and delegation.agent is context.agent and context.session):
            await call_next()
            return
        delegation.session = context.session
        # With `propagate_session`, its half-done history would be merged into its caller's.
        delegation.resumable &= context.session.session_id != delegation.caller
        if delegation.saved:
            place = json.loads(delegation.saved)
            earlier = AgentSession.from_dict(place["session"])
            context.session.state.update(earlier.state)
            context.session.service_session_id = earlier.service_session_id
            requests = map(Content.from_dict, place["requests"])
            answers = [request.to_function_approval_response(True) for request in requests]
            context.messages = [Message("user", answers)]

        def keep(response: AgentResponse[Any]) -> None:
            delegation.requests = list(response.user_input_requests)

        # `as_tool` always streams.
        context.stream_result_hooks.append(keep)
        await call_next()


def _occurrence(context: FunctionInvocationContext) -> str:
    return str(context.metadata.get("function_call_occurrence_id") or context.metadata["call_id"])


def _key(context: FunctionInvocationContext) -> str:
    return f"{FIELD}:{_occurrence(context)}"
