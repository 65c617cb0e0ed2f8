"""An A2A 1.0 extension that carries envelopes, with a hook for each side of `a2a-sdk`.

    client = await create_client(url, interceptors=[Sender(agent, "analyst", "analyse")])
    executor = Service(Analyst(), runtime, role="analyst", key=key)

Only an envelope is signed, so each hook passes on what its envelope holds and drops all else.
"""

import contextlib
import json
import logging
from collections.abc import Sequence
from typing import Any

from a2a.client import ClientCallContext
from a2a.client.interceptors import AfterArgs, BeforeArgs, ClientCallInterceptor
from a2a.client.service_parameters import ServiceParametersFactory, with_a2a_extensions
from a2a.helpers import get_data_parts, new_data_part, new_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, EventQueue
from a2a.types import (
    AgentExtension,
    Message,
    Part,
    Role,
    SendMessageRequest,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatusUpdateEvent,
)
from a2a.utils.errors import TaskNotCancelableError

from . import _values, aio
from ._agent import segment
from ._errors import Denied, Error, ToolError, Unguarded
from ._key import Key, unb64
from ._threads import offload

__all__ = ["URI", "Sender", "Service", "agent_of", "body_of", "extension", "request_of"]

URI = "urn:leastwise:a2a:envelope:v1"
SENDING = ("send_message", "send_message_streaming")
# A message must have a part.
PLACEHOLDER = "The content is in a Leastwise envelope."

log = logging.getLogger("leastwise")


def extension() -> AgentExtension:
    """For `capabilities.extensions` of a service's card."""
    description = "Each request and reply is a Leastwise envelope, in the message's metadata."
    return AgentExtension(uri=URI, description=description, required=True)


def agent_of(context: RequestContext) -> aio.Agent:
    """Within a `Service`, the fresh agent that serves this request. Act as no other."""
    return _served(context)[0]


def request_of(context: RequestContext) -> _values.Message:
    """Within a `Service`, the request as it was opened. Give a model its `text`."""
    return _served(context)[1]


def body_of(message: Message) -> Any:
    """The one part of a message: data as JSON, with its handles; text as `str`; raw as `bytes`."""
    return _body(message.parts)


class Sender(ClientCallInterceptor):
    """Sends each message as `agent`'s request for `task` to the service `to`, and opens the reply.

    Give it as the last interceptor. It raises `Denied` if the policy refuses the request, and
    `ToolError` if anything but the signed reply comes back.
    """

    def __init__(self, agent: aio.Agent, to: str, task: str) -> None:
        self._agent, self._to, self._task = agent, to, task

    async def before(self, args: BeforeArgs) -> None:
        if args.method == "get_extended_agent_card":
            return
        if args.method not in SENDING:
            raise Unguarded(
                "unguarded",
                f"Leastwise can't check {args.method}, since its answer would have no envelope (a "
                "signed message)",
            )
        sent = await self._agent.request(self._to, self._task, body_of(args.input.message))
        sealed = _sealed(sent.envelope, Role.ROLE_USER)
        args.input = SendMessageRequest(tenant=args.input.tenant, message=sealed)
        # A new one, since the caller may share its own between calls.
        given = args.context or ClientCallContext()
        headers = ServiceParametersFactory.create_from(
            given.service_parameters, [with_a2a_extensions([URI])]
        )
        state = {**given.state, URI: sent}
        args.context = given.model_copy(update={"state": state, "service_parameters": headers})

    async def after(self, args: AfterArgs) -> None:
        if args.method not in SENDING or args.context is None:
            return
        sent, answer = args.context.state[URI], args.result.message
        try:
            envelope, claims = _envelope(answer)
            # Opening anything else would let the other side direct this agent.
            if (claims.get("kind"), claims.get("reply_to")) != ("reply", sent.id):
                raise Denied("no_open_request", "the answer is not the reply to this request")
            reply = await self._agent.open(envelope)
        except Denied as denied:
            await self._abandon(sent)
            said = " ".join(part.text for part in answer.parts)[:200]
            reason = f"{self._to} gave no signed reply ({denied.code}), and said {said!r}"
            raise ToolError("no_reply", reason, id=sent.id) from None
        args.result = type(args.result)(message=new_message([_part(reply.body)]))

    async def _abandon(self, sent: _values.Sent) -> None:
        """The fresh agent would otherwise count among the sender's children until it expired."""
        started = _claims(sent.envelope)["aud"]
        if started != self._to:
            with contextlib.suppress(Error):
                await offload(self._agent.sync._ask, "DELETE", f"/v1/agents/{segment(started)}")


class Service(AgentExecutor):
    """Runs `executor` once for each genuine request to `role`, whose `service.key` is `key`.

    The executor answers with one part: in a message, or as the artifact of a completed task.
    `runtime` needs no host key.
    """

    def __init__(
        self, executor: AgentExecutor, runtime: aio.Runtime, *, role: str, key: Key
    ) -> None:
        self._executor, self._runtime, self._role, self._key = executor, runtime, role, key

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        # Even a failure is a message. A task would keep the envelope, for anyone to list.
        try:
            answer = _sealed(await self._serve(context), Role.ROLE_AGENT)
        except Error as error:
            log.warning("%s gave no reply: %s", self._role, error)
            answer = _refusal(error.code)
        except Exception:
            log.exception("%s failed", self._role)
            answer = _refusal("failed")
        answer.context_id = context.context_id or ""
        await event_queue.enqueue_event(answer)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise TaskNotCancelableError

    async def _serve(self, context: RequestContext) -> str:
        envelope, claims = _envelope(context.message or Message())
        if claims.get("kind") != "request" or not isinstance(claims.get("aud"), str):
            raise Denied("bad_envelope", "a service takes only requests")
        agent = await self._runtime.claim(claims["aud"], key=self._key)
        # The key is public, so any parent can give it to a child of another role.
        if agent.role != self._role:
            raise Denied(
                "wrong_recipient",
                f"the envelope is for an agent in the role {agent.role}, not {self._role}",
            )
        # Outside the block, so that a replay or a forgery can't end an agent that is at work.
        request = await agent.open(envelope)
        async with agent:
            # Its ids are new: those that came are unsigned, and could name another's conversation.
            message = new_message([_part(request.body)], role=Role.ROLE_USER)
            call = ServerCallContext(state={URI: (agent, request)}, user=context.call_context.user)
            answer = _Answer()
            inner = RequestContext(call, SendMessageRequest(message=message))
            await self._executor.execute(inner, answer)
            return (await agent.reply(request, answer.body())).envelope


class _Answer(EventQueue):
    """Keeps an executor's events, none of which is signed, from its caller."""

    def __init__(self) -> None:
        self._artifacts: dict[str, list[Part]] = {}
        self._done = False

    async def enqueue_event(self, event: Event) -> None:
        if isinstance(event, Message):
            self._artifacts, self._done = {"": list(event.parts)}, True
        if isinstance(event, TaskArtifactUpdateEvent):
            name = event.artifact.artifact_id
            kept = self._artifacts.get(name, []) if event.append else []
            self._artifacts[name] = [*kept, *event.artifact.parts]
        if isinstance(event, Task):
            self._artifacts = {each.artifact_id: list(each.parts) for each in event.artifacts}
        if isinstance(event, Task | TaskStatusUpdateEvent):
            self._done = event.status.state == TaskState.TASK_STATE_COMPLETED

    def body(self) -> Any:
        if not self._done:
            raise Error("failed", "the executor gave no message, and completed no task")
        return _body([part for parts in self._artifacts.values() for part in parts])


def _served(context: RequestContext) -> tuple[aio.Agent, _values.Message]:
    served: tuple[aio.Agent, _values.Message] | None = context.call_context.state.get(URI)
    if served is None:
        raise Error("bad_setup", "this executor isn't inside a `leastwise.a2a.Service`")
    return served


def _sealed(envelope: str, role: Role) -> Message:
    message = new_message([Part(text=PLACEHOLDER)], role=role)
    message.extensions.append(URI)
    message.metadata[URI] = envelope
    return message


def _refusal(code: str) -> Message:
    message = new_message([Part(text=f"Leastwise: no reply ({code}).")])
    message.metadata[f"{URI}/error"] = code
    return message


def _envelope(message: Message) -> tuple[str, dict[str, Any]]:
    """With its unverified claims, which serve only to find its recipient or to turn it away."""
    envelope = message.metadata.fields[URI].string_value if URI in message.metadata else ""
    with contextlib.suppress(ValueError, IndexError, RecursionError):
        if isinstance(claims := _claims(envelope), dict):
            return envelope, claims
    raise Denied(
        "bad_envelope", "the message has no envelope (a signed Leastwise message) in its metadata"
    )


def _claims(envelope: str) -> Any:
    return json.loads(unb64(envelope.split(".")[1]))


def _body(parts: Sequence[Part]) -> Any:
    match [part.WhichOneof("content") for part in parts]:
        case ["data"]:
            return _values.with_handles(_with_integers(get_data_parts(parts)[0]))
        case ["text"]:
            return parts[0].text
        case ["raw"]:
            return parts[0].raw
    raise Unguarded("unguarded", "a message must have just one part: data, text or raw bytes")


def _part(body: object) -> Part:
    if isinstance(body, bytes):
        return Part(raw=body)
    if isinstance(body, str):
        return Part(text=body)
    return new_data_part(json.loads(_values.encode(body)))


def _with_integers(value: Any) -> Any:
    """A data part has only doubles."""
    if isinstance(value, dict):
        return {name: _with_integers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole else value
