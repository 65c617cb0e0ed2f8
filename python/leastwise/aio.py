"""The client for asyncio. Each method is that of the same name in `leastwise`, awaited.

What `start`, `run`, `team` and `spawn` return can be awaited, or used in `async with`.
"""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar
from uuid import UUID

from . import _agent, _draft, _runtime
from ._agent import Handler, Rule
from ._key import Key
from ._runtime import StrPath
from ._team import Team
from ._threads import offload
from ._values import (
    Answer,
    Approval,
    Duration,
    Execution,
    Handle,
    Message,
    Permit,
    Remember,
    Result,
    Sent,
)

__all__ = ["Agent", "Opening", "Runtime", "connect", "current", "draft", "start"]

P = ParamSpec("P")
T = TypeVar("T", "Agent", "Runtime", Team)


def start(
    policy: StrPath = "leastwise.toml", state: StrPath | None = None, *, observe: bool = False
) -> "Opening[Runtime]":
    return Opening(lambda: Runtime(_runtime.start(policy, state, observe=observe)))


def connect(
    url: str,
    *,
    state: StrPath | None = None,
    host_key: str | None = None,
    approver_key: str | None = None,
) -> "Opening[Runtime]":
    keys = {"host_key": host_key, "approver_key": approver_key}
    return Opening(lambda: Runtime(_runtime.connect(url, state=state, **keys)))


def current() -> "Opening[Agent]":
    return Opening(lambda: Agent(_runtime.current()))


async def draft(path: StrPath = "leastwise.toml") -> bool:
    return await offload(_draft.draft, path)


class Opening(Generic[T]):
    """An agent or a runtime to come. Await it, or enter it with `async with`."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make: Callable[[], T] = make

    def __await__(self) -> Generator[Any, None, T]:
        return offload(self._make).__await__()

    async def __aenter__(self) -> T:
        self._made: T = await self
        await self._made.__aenter__()
        return self._made

    async def __aexit__(self, *raised: object) -> None:
        await self._made.__aexit__(*raised)


class Runtime:
    """`sync` is the same runtime for blocking code."""

    def __init__(self, sync: _runtime.Runtime) -> None:
        self.sync, self.url = sync, sync.url

    def run(
        self,
        role: str,
        *,
        request: str | None = None,
        params: Mapping[str, Any] | None = None,
        key: Key | str | None = None,
        user: str | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> "Opening[Agent]":
        run = functools.partial(self.sync.run, role, request=request, params=params)
        return Opening(lambda: Agent(run(key=key, user=user, secrets=secrets)))

    def team(
        self,
        role: str,
        *,
        request: str | None = None,
        conversation: str | int | UUID | None = None,
        user: str | None = None,
        params: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        wait: Duration | None = None,
        tell: Mapping[str, str] | None = None,
    ) -> "Opening[Team]":
        team = functools.partial(self.sync.team, role, request=request, conversation=conversation)
        team = functools.partial(team, user=user, params=params, wait=wait, tell=tell)
        return Opening(lambda: team(secrets=secrets))

    def attach(self, credential: str, *, key: Key | None = None) -> "Opening[Agent]":
        return Opening(lambda: Agent(self.sync.attach(credential, key=key)))

    def claim(self, agent: str, *, key: Key | None = None) -> "Opening[Agent]":
        return Opening(lambda: Agent(self.sync.claim(agent, key=key)))

    async def agents(self, run: str) -> list[dict[str, Any]]:
        return await offload(self.sync.agents, run)

    async def revoke(self, agent: "Agent | str") -> None:
        await offload(self.sync.revoke, _id(agent))

    async def trace(self, id: str) -> dict[str, Any]:
        return await offload(self.sync.trace, id)

    async def records(
        self, user: str, *, after: str | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        return await offload(self.sync.records, user, after=after, limit=limit)

    async def approvals(self, *, user: str | None = None) -> list[Approval]:
        return await offload(self.sync.approvals, user=user)

    async def approve(
        self,
        approval: Approval | str,
        *more: Approval | str,
        remember: Remember | None = None,
        user: str | None = None,
    ) -> None:
        await offload(self.sync.approve, approval, *more, remember=remember, user=user)

    async def refuse(
        self, approval: Approval | str, *more: Approval | str, user: str | None = None
    ) -> None:
        await offload(self.sync.refuse, approval, *more, user=user)

    async def answers(self, *, user: str | None = None) -> list[Answer]:
        return await offload(self.sync.answers, user=user)

    async def forget(self, answer: Answer | str, *, user: str | None = None) -> None:
        await offload(self.sync.forget, answer, user=user)

    async def close(self) -> None:
        await offload(self.sync.close)

    async def __aenter__(self) -> "Runtime":
        return self

    async def __aexit__(self, *_: object) -> None:
        await _finish(self.sync.close)

    def __repr__(self) -> str:
        return repr(self.sync)


class Agent:
    """`sync` is the same agent for blocking code."""

    def __init__(self, sync: _agent.Agent) -> None:
        self.sync = sync
        self.id, self.run, self.role, self.tools = sync.id, sync.run, sync.role, sync.tools
        self._handlers: dict[str, Handler] = {}

    @property
    def credential(self) -> str:
        return self.sync.credential

    def spawn(
        self,
        role: str,
        *,
        task: str | None = None,
        body: object = None,
        narrow: Sequence[Rule] | None = None,
        ttl: Duration | None = None,
        key: Key | str | None = None,
    ) -> "Opening[Agent]":
        spawn = functools.partial(self.sync.spawn, role, task=task, body=body)
        return Opening(lambda: Agent(spawn(narrow=narrow, ttl=ttl, key=key)))

    async def turn(self, request: str) -> None:
        await offload(self.sync.turn, request)

    async def vouch(self, kind: str, *values: str | int) -> None:
        await offload(self.sync.vouch, kind, *values)

    async def describe(self) -> dict[str, Any]:
        return await offload(self.sync.describe)

    async def end(self) -> None:
        await offload(self.sync.end)

    def tool(
        self, name: str, *, wait: Duration | None = None
    ) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
        return self.sync.tool(name, wait=wait)

    async def call(
        self, tool: str, args: Mapping[str, Any] | None = None, *, wait: Duration | None = None
    ) -> Result:
        return await offload(self.sync.call, tool, args, wait=wait)

    async def permit(
        self, tool: str, args: Mapping[str, Any] | None = None, *, wait: Duration | None = None
    ) -> Permit:
        return await offload(self.sync.permit, tool, args, wait=wait)

    async def report(
        self, permit: Permit, result: object = None, *, error: object = None
    ) -> Result:
        return await offload(self.sync.report, permit, result, error=error)

    async def execute(
        self, code: str | Handle, language: str = "python", *, wait: Duration | None = None
    ) -> Execution | Handle:
        return await offload(self.sync.execute, code, language, wait=wait)

    async def reveal(self, handle: Handle | str) -> Result:
        return await offload(self.sync.reveal, handle)

    async def external(
        self, source: str, content: object, *, writers: Iterable["Agent | str"] = ()
    ) -> Result:
        return await offload(self.sync.external, source, content, writers=map(_id, writers))

    async def remember(self, key: str, value: object) -> None:
        await offload(self.sync.remember, key, value)

    async def recall(self, key: str) -> Result | None:
        return await offload(self.sync.recall, key)

    async def request(
        self, to: "Agent | str", task: str, body: object, *, ttl: Duration | None = None
    ) -> Sent:
        return await offload(self.sync.request, _id(to), task, body, ttl=ttl)

    async def note(self, to: "Agent | str", body: object, *, ttl: Duration | None = None) -> Sent:
        return await offload(self.sync.note, _id(to), body, ttl=ttl)

    async def send_report(
        self, to: "Agent | str", body: object, *, ttl: Duration | None = None
    ) -> Sent:
        return await offload(self.sync.send_report, _id(to), body, ttl=ttl)

    async def reply(
        self, request: Message | str, body: object, *, ttl: Duration | None = None
    ) -> Sent:
        return await offload(self.sync.reply, request, body, ttl=ttl)

    async def open(self, envelope: Sent | str) -> Message:
        return await offload(self.sync.open, envelope)

    async def receive(self, wait: Duration = 0) -> Message | None:
        return await offload(self.sync.receive, wait)

    def handler(
        self, task: str
    ) -> Callable[[Handler], Callable[[Sent | str], Coroutine[Any, Any, Sent]]]:
        def register(function: Handler) -> Callable[[Sent | str], Coroutine[Any, Any, Sent]]:
            @functools.wraps(function)
            async def handle(envelope: Sent | str) -> Sent:
                request = await offload(self.sync._open_request, envelope, task)
                return await self.reply(request, await _settled(function(request)))

            self._handlers[task] = function
            return handle

        return register

    async def serve(self, wait: Duration | None = None) -> Message | None:
        while message := await offload(self.sync._next, wait):
            if message.kind != "request" or message.task not in self._handlers:
                return message
            body = await _settled(self._handlers[message.task](message))
            await offload(self.sync._answer, message, body)
        return None

    async def __aenter__(self) -> "Agent":
        return self

    async def __aexit__(self, *raised: object) -> None:
        await _finish(functools.partial(self.sync.__exit__, *raised))

    def __repr__(self) -> str:
        return repr(self.sync)


def _id(agent: Agent | str) -> str:
    return agent if isinstance(agent, str) else agent.id


async def _settled(value: Awaitable[object] | object) -> object:
    return await value if inspect.isawaitable(value) else value


async def _finish(ending: Callable[[], None]) -> None:
    """A second cancellation must not leave an agent alive."""
    await asyncio.shield(offload(ending))
