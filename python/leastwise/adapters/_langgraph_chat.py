"""Guards whichever chat model is called inside a protected node, wherever the node got it.

The methods below are every way into a model. They are replaced on LangChain's base classes, and
outside a protected node they do what they did. Inside one they leave the node's place while the
model runs, so a model that falls back on another method, or wraps a model, is guarded only once.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import AnyMessage
from langchain_core.outputs import LLMResult

from .._errors import Error, Unguarded
from . import offload
from ._langgraph_model import ModelGuard, Recorder
from ._langgraph_scope import PLACE, astream_in, setting, stream_in

Method = Callable[..., Any]


def install() -> None:
    for name, guarded in CHAT.items():
        replace(BaseChatModel, name, guarded)
    for name in ("generate", "agenerate", "stream", "astream"):
        replace(BaseLLM, name, _refuse)


def replace(kind: type, name: str, guarded: Method) -> None:
    """Inside a place, `guarded` is called in the method's stead, and is given the method first."""
    method = getattr(kind, name, None)
    if method is None:
        raise Error(
            "bad_setup",
            "the adapter doesn't support the installed LangChain or LangGraph: this version's "
            f"`{kind.__name__}` has no {name}",
        )

    @functools.wraps(method)
    def either(*args: Any, **kwargs: Any) -> Any:
        return guarded(method, *args, **kwargs) if PLACE.get() else method(*args, **kwargs)

    # Callers ask whether a method is a coroutine function.
    @functools.wraps(method)
    async def aeither(*args: Any, **kwargs: Any) -> Any:
        return await either(*args, **kwargs)

    if not hasattr(method, "_leastwise_guard"):
        chosen = aeither if inspect.iscoroutinefunction(method) else either
        vars(chosen)["_leastwise_guard"] = True
        setattr(kind, name, chosen)


def _for_models(guarded: Method) -> Method:
    def chosen(method: Method, model: object, /, *args: Any, **kwargs: Any) -> Any:
        if (place := PLACE.get()) and place.guard and place.covers(model):
            return guarded(place.guard, method, model, *args, **kwargs)
        return method(model, *args, **kwargs)

    return chosen


def _admit(
    guard: ModelGuard, model: BaseChatModel, inputs: list[Any], options: dict[str, Any]
) -> list[list[AnyMessage]]:
    guard.require_local(model, options)
    return [guard.admit(model._convert_input(each).to_messages()) for each in inputs]


@_for_models
def _generate(
    guard: ModelGuard, method: Method, model: BaseChatModel, messages: Any, *args: Any, **kw: Any
) -> LLMResult:
    admitted = _admit(guard, model, messages, kw)
    with setting(PLACE, None):
        result: LLMResult = method(model, admitted, *args, **kw)
    guard.record_result(result)
    return result


@_for_models
async def _agenerate(
    guard: ModelGuard, method: Method, model: BaseChatModel, messages: Any, *args: Any, **kw: Any
) -> LLMResult:
    admitted = await offload(_admit, guard, model, messages, kw)
    with setting(PLACE, None):
        result: LLMResult = await method(model, admitted, *args, **kw)
    await offload(guard.record_result, result)
    return result


@_for_models
def _events(
    guard: ModelGuard, method: Method, model: Any, input: Any, config: Any = None, **kw: Any
) -> Any:
    [admitted] = _admit(guard, model, [input], kw)
    return method(model, admitted, Recorder(guard).added_to(config), **kw)


@_for_models
async def _aevents(
    guard: ModelGuard, method: Method, model: Any, input: Any, config: Any = None, **kw: Any
) -> Any:
    [admitted] = await offload(_admit, guard, model, [input], kw)
    return await method(model, admitted, Recorder(guard).added_to(config), **kw)


@_for_models
def _stream(
    guard: ModelGuard, method: Method, model: Any, input: Any, config: Any = None, **kw: Any
) -> Iterator[Any]:
    [admitted] = _admit(guard, model, [input], kw)
    yield from stream_in(None, method(model, admitted, Recorder(guard).added_to(config), **kw))


@_for_models
async def _astream(
    guard: ModelGuard, method: Method, model: Any, input: Any, config: Any = None, **kw: Any
) -> AsyncIterator[Any]:
    [admitted] = await offload(_admit, guard, model, [input], kw)
    pieces = astream_in(None, method(model, admitted, Recorder(guard).added_to(config), **kw))
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            yield piece


def _refuse(method: Method, model: BaseLLM, *args: Any, **kwargs: Any) -> Any:
    if (place := PLACE.get()) and place.guard and place.covers(model):
        what = (
            f"{place.name} calls a {type(model).__name__}, which is not a chat model, so "
            "Leastwise can't see what it reads"
        )
        raise Unguarded("unguarded", f"{what}\n  to run it unguarded: accept=[{place.name!r}]")
    return method(model, *args, **kwargs)


CHAT = {
    "generate": _generate,
    "agenerate": _agenerate,
    "stream": _stream,
    "astream": _astream,
    "_chat_model_stream_v3": _events,
    "_achat_model_stream_v3": _aevents,
}
