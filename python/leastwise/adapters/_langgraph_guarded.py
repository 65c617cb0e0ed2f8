"""What `protect_model` returns: a chat model's interface, with one agent behind all of it."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from .._errors import Error
from . import offload
from ._langgraph_model import ModelGuard, Recorder
from ._langgraph_scope import PLACE, Place, Terms, astream_in, setting, stream_in


class GuardedModel(Runnable[LanguageModelInput, Any]):
    """The model may be any runnable that takes messages, so they are admitted out here."""

    def __init__(self, model: Runnable[LanguageModelInput, Any], guard: ModelGuard) -> None:
        self._model, self.guard = model, guard

    def __getattr__(self, name: str) -> Any:
        """The model's own fields and methods. A model that a method makes is the same agent."""
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._model, name)
        if not inspect.isroutine(found):
            return self._same(found)
        place = Place(self.guard.seat.name, self.guard.seat, self.guard, Terms(()))

        @functools.wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            with setting(PLACE, place):
                return self._same(found(*args, **kwargs))

        @functools.wraps(found)
        async def amethod(*args: Any, **kwargs: Any) -> Any:
            with setting(PLACE, place):
                return self._same(await found(*args, **kwargs))

        return amethod if inspect.iscoroutinefunction(found) else method

    def bind(self, **kwargs: Any) -> Any:
        return self._same(self._model.bind(**kwargs))

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._same(self._model.with_config(config, **kwargs))

    def with_retry(self, **kwargs: Any) -> Any:
        return self._same(self._model.with_retry(**kwargs))

    def with_fallbacks(self, fallbacks: Sequence[Runnable[Any, Any]], **kwargs: Any) -> Any:
        return self._same(self._model.with_fallbacks(fallbacks, **kwargs))

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        admitted, recorder = self._admit(input, config, kwargs), Recorder(self.guard)
        with setting(PLACE, None):
            answer = self._model.invoke(admitted, recorder.added_to(config), **kwargs)
        self._record(answer, recorder)
        return answer

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        admitted, recorder = await offload(self._admit, input, config, kwargs), Recorder(self.guard)
        with setting(PLACE, None):
            answer = await self._model.ainvoke(admitted, recorder.added_to(config), **kwargs)
        await offload(self._record, answer, recorder)
        return answer

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        admitted, recorder = self._admit(input, config, kwargs), Recorder(self.guard)
        piece = None
        pieces = self._model.stream(admitted, recorder.added_to(config), **kwargs)
        for piece in stream_in(None, pieces):
            yield piece
        if not recorder.heard:
            self._record(piece, recorder)

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        admitted, recorder = await offload(self._admit, input, config, kwargs), Recorder(self.guard)
        piece = None
        made = self._model.astream(admitted, recorder.added_to(config), **kwargs)
        async with contextlib.aclosing(astream_in(None, made)) as pieces:
            async for piece in pieces:
                yield piece
        if not recorder.heard:
            await offload(self._record, piece, recorder)

    def _same(self, made: object) -> Any:
        return GuardedModel(made, self.guard) if isinstance(made, Runnable) else made

    def _admit(
        self, input: LanguageModelInput, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> list[AnyMessage]:
        self.guard.require_local(self._model, kwargs, ensure_config(config))
        if isinstance(input, PromptValue):
            messages = input.to_messages()
        else:
            one = isinstance(input, str | BaseMessage)
            messages = convert_to_messages([input] if one else input)  # type: ignore[list-item]
        # The node that calls this model wrote its prompt.
        around = (place := PLACE.get()) and place.guard
        return self.guard.admit(messages, around.code if around else None)

    def _record(self, answer: object, recorder: Recorder) -> None:
        if isinstance(answer, AIMessage):
            if all(answer is not each for each in recorder.heard):
                self.guard.record([answer])
        elif not recorder.heard:
            raise Error("bad_setup", "`protect_model` takes a chat model: put parsers after it")
