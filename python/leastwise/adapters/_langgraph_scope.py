"""Keeps track of which protected node, and which tool call, the running code is inside."""

import contextlib
import contextvars
import functools
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.pregel import Pregel
from langgraph.pregel._read import PregelNode

from .._errors import Denied
from .._team import _scopes
from . import Outcome, Seat
from ._langgraph_pause import raise_if_swallowed

if TYPE_CHECKING:
    from ._langgraph_code import Code
    from ._langgraph_model import ModelGuard

T = TypeVar("T")
V = TypeVar("V")

log = logging.getLogger("leastwise")


@dataclass
class Terms:
    """What one `protect` settled. `tools` has the code of each tool that it found.

    A subject that holds only declared agents isn't `thorough`: under a plain `Team`, which would
    withhold their prompts, other models and tools that turn up in it run unguarded, with a warning.
    """

    accept: Collection[str]
    thorough: bool = True
    tools: dict[str, "Code"] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """A node or a tool. With no `guard`, the models that it calls were accepted.

    A call that is run here acts as whichever of the `callers` made it, or else as `seat`. `peers`
    has the agents in each node that a handoff can name. `kept` lasts for one run of the node.
    """

    name: str
    seat: Seat
    guard: "ModelGuard | None"
    terms: Terms
    callers: Sequence[Seat] = ()
    peers: Mapping[str, Sequence[Seat]] = field(default_factory=dict)
    in_tool: bool = False
    kept: dict[str, Any] = field(default_factory=dict, init=False)

    def caller(self, call: str) -> Seat | None:
        return next((seat for seat in self.callers if seat.has_written(call)), None)

    def covers(self, called: object) -> bool:
        if self.terms.thorough or self.seat.shows_formatted():
            return True
        kind = type(called).__name__
        log.warning("%s calls a %s unguarded: `runtime.team` would guard it", self.name, kind)
        return False


@dataclass
class ToolRun:
    """A call that was allowed. The agents that its tool turns out to run are directed by `texts`.

    `asked_for` has the tools that models have called meanwhile. Those calls need verdicts of their
    own, while any other tool that this one runs is a part of it.
    """

    seat: Seat
    texts: Sequence[str]
    directed: list[Seat] = field(default_factory=list)
    refusal: Outcome | None = None
    asked_for: set[str] = field(default_factory=set)

    def direct(self, seat: Seat) -> None:
        """Raises unless `seat`'s model may be called. The tool may catch that, so it is kept."""
        if seat is self.seat or seat in self.directed:
            return
        if refusal := self.refusal_for(seat):
            self.refusal = refusal
            raise Denied(
                "not_run",
                f"{self.seat.name} may not direct {seat.name}: the policy doesn't let it give "
                "that agent orders",
            )
        self.directed.append(seat)

    def refusal_for(self, seat: Seat) -> Outcome | None:
        texts = () if seat is self.seat else self.texts
        return next(filter(None, (self.seat.delegate(seat, text) for text in texts)), None)


PLACE: contextvars.ContextVar[Place | None] = contextvars.ContextVar("place", default=None)
TOOL_RUN: contextvars.ContextVar[ToolRun | None] = contextvars.ContextVar("tool_run", default=None)


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def stream_in(place: Place | None, pieces: Iterator[T]) -> Iterator[T]:
    return _holding(PLACE, place, pieces)


def astream_in(place: Place | None, pieces: AsyncIterator[T]) -> AsyncGenerator[T, None]:
    return _aholding(PLACE, place, pieces)


def keep_streams_in_their_teams() -> None:
    """A generator takes each step in its reader's context, which may by then be another user's."""
    stream, astream = Pregel.stream, Pregel.astream
    if hasattr(stream, "_leastwise_guard"):
        return

    @functools.wraps(stream)
    def kept(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from _holding(_scopes, _scopes.get(), stream(*args, **kwargs))

    @functools.wraps(astream)
    async def akept(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        made = _aholding(_scopes, _scopes.get(), astream(*args, **kwargs))
        async with contextlib.aclosing(made) as pieces:
            async for piece in pieces:
                yield piece

    vars(kept)["_leastwise_guard"] = True
    setattr(Pregel, stream.__name__, kept)
    setattr(Pregel, astream.__name__, akept)


def _holding(variable: contextvars.ContextVar[V], value: V, pieces: Iterator[T]) -> Iterator[T]:
    """The value holds while each piece is made, and not while the reader has it."""
    try:
        while True:
            with setting(variable, value):
                try:
                    piece = next(pieces)
                except StopIteration:
                    return
            yield piece
    finally:
        if close := getattr(pieces, "close", None):
            close()


async def _aholding(
    variable: contextvars.ContextVar[V], value: V, pieces: AsyncIterator[T]
) -> AsyncGenerator[T, None]:
    try:
        while True:
            with setting(variable, value):
                try:
                    piece = await anext(pieces)
                except StopAsyncIteration:
                    return
            yield piece
    finally:
        if close := getattr(pieces, "aclose", None):
            await close()


class Placed(Runnable[Any, Any]):
    """What a graph runs for one node: its code, and then its conditional edges."""

    def __init__(self, bound: Runnable[Any, Any], place: Place | None) -> None:
        self.bound, self._place = bound, place

    @staticmethod
    def install(node: PregelNode, place: Place | None) -> None:
        if steps := node.node:
            vars(node)["node"] = Placed(steps.bound if isinstance(steps, Placed) else steps, place)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with setting(PLACE, self._entered()):
            output = self.bound.invoke(input, config, **kwargs)
        raise_if_swallowed(config)
        return output

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with setting(PLACE, self._entered()):
            output = await self.bound.ainvoke(input, config, **kwargs)
        raise_if_swallowed(config)
        return output

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        yield from stream_in(self._entered(), self.bound.stream(input, config, **kwargs))
        raise_if_swallowed(config)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        made = astream_in(self._entered(), self.bound.astream(input, config, **kwargs))
        async with contextlib.aclosing(made) as pieces:
            async for piece in pieces:
                yield piece
        raise_if_swallowed(config)

    def _entered(self) -> Place | None:
        return self._place and replace(self._place)
