"""An AG2 model client that accounts for all that goes in and comes out."""

import copy
import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ag2 import Context, ToolResult
from ag2.compact import CompactionSummary
from ag2.config import LLMClient
from ag2.events import (
    BaseEvent,
    BuiltinToolCallEvent,
    BuiltinToolResultEvent,
    Input,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallsEvent,
    ToolErrorEvent,
    ToolResultEvent,
    ToolResultsEvent,
)
from ag2.events.base import ProviderReplay
from ag2.exceptions import ToolNotFoundError

from . import WITHHELD, Seat, digest_text, offload
from ._ag2_tools import parts_text, text_in, text_of

# A provider's own state, such as signed reasoning. It must get that back unaltered.
REPLAYED = (ProviderReplay, BuiltinToolCallEvent, BuiltinToolResultEvent)
# What AG2's own policies add to the prompt when they trim the history: fixed words and counts.
NOTICE = re.compile(
    r"\[sliding_window] Showing last \d{1,9} of \d{1,9} events\."
    r"|\[token_budget] Showing \d{1,9} of \d{1,9} events \(token budget\)\."
    r"|\[episodic_memory] Injected \d{1,9} past conversation summaries\."
)


class GuardedClient:
    def __init__(self, client: LLMClient, seat: Seat, prompt: Collection[str]) -> None:
        # A reply keeps its turn's client for the next one.
        self.client: LLMClient = client.client if isinstance(client, GuardedClient) else client
        self._seat, self._prompt = seat, prompt

    async def __call__(
        self, messages: Sequence[BaseEvent], context: Context, **options: Any
    ) -> ModelResponse:
        prompt, events = await offload(self._admit, context.prompt, messages)
        replayed: list[BaseEvent] = []

        async def keep(event: BaseEvent) -> None:
            replayed.append(event)

        with context.stream.where(REPLAYED).sub_scope(keep):
            admitted = dataclasses.replace(context, prompt=prompt)
            response = await self.client(events, admitted, **options)
        await offload(self._record, response, replayed)
        return response

    def _record(self, response: ModelResponse, replayed: Sequence[BaseEvent]) -> None:
        texts = [response.content or "", *map(_digest, replayed)]
        for call in response.tool_calls.calls:
            missing = ToolErrorEvent.from_call(call, ToolNotFoundError(call.name))
            texts += text_of(call), parts_text(missing.result.parts)
        self._seat.wrote(*texts)

    def _admit(
        self, prompt: Sequence[str], history: Sequence[BaseEvent]
    ) -> tuple[list[str], list[BaseEvent]]:
        # Even with nothing to read, no model is called outside a team.
        self._seat.prompted(*self._prompt)
        kept: list[str] = []
        events: list[BaseEvent] = []
        for piece in prompt:
            is_own = piece in self._prompt or NOTICE.fullmatch(piece)
            text = piece if is_own else self._seat.read(piece).text
            if text == piece:
                kept.append(piece)
            else:
                # Memory arrives in the prompt, and doesn't get to speak as the system.
                events.append(ModelRequest([TextInput(text)]))
        calls: dict[str, str] = {}
        return kept, events + [shown for event in history for shown in self._show(event, calls)]

    def _show(self, event: BaseEvent, calls: dict[str, str]) -> Iterator[BaseEvent]:
        """`calls` has the names of the calls so far that were kept. Other events are dropped."""
        if isinstance(event, REPLAYED):
            if self._seat.read(_digest(event)).whole:
                yield event
        elif isinstance(event, ModelRequest):
            yield ModelRequest([self._part(part) for part in event.parts])
        elif isinstance(event, ModelResponse):
            yield from self._response(event, calls)
        elif isinstance(event, ToolResultsEvent):
            if results := [self._result(r, calls) for r in event.results if r.parent_id in calls]:
                yield ToolResultsEvent(results)
        elif isinstance(event, ToolResultEvent) and event.parent_id in calls:
            yield self._result(event, calls)
        elif isinstance(event, CompactionSummary):
            summary = copy.copy(event)
            summary.summary = self._seat.read(event.summary).text
            yield summary

    def _response(self, event: ModelResponse, calls: dict[str, str]) -> Iterator[BaseEvent]:
        kept = [call for call in event.tool_calls.calls if self._seat.read(text_of(call)).whole]
        calls.update((call.id, call.name) for call in kept)
        shown = self._seat.read(event.content or "")
        own = shown.author == self._seat.name
        if shown.text and not own:
            # On a shared stream, every agent's words look like this model's own.
            yield ModelRequest([TextInput(shown.text)])
        if kept or own:
            response = copy.copy(event)
            response.message = ModelMessage(shown.text, metadata=event.metadata) if own else None
            response.tool_calls, response.files = ToolCallsEvent(kept), []
            yield response

    def _result(self, event: ToolResultEvent, calls: dict[str, str]) -> ToolResultEvent:
        text, result = self._seat.read(parts_text(event.result.parts)).text, copy.copy(event)
        result.name, result.result = calls[event.parent_id], ToolResult(text)
        if isinstance(result, ToolErrorEvent):
            result.error = RuntimeError(text)
        return result

    def _part(self, part: Input) -> Input:
        text = text_in(part)
        if text is None:
            return part if self._seat.read(_digest(part)).whole else TextInput(WITHHELD)
        return TextInput(self._seat.read(text).text, metadata=part.metadata)


def _digest(event: BaseEvent) -> str:
    return digest_text([type(event).__name__, event.to_dict()])
