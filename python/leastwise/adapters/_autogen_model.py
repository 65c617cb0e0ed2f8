"""An AutoGen model client that accounts for all that goes in and comes out."""

import functools
import json
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from autogen_agentchat.agents._code_executor_agent import RetryDecision
from autogen_core import FunctionCall, Image
from autogen_core.models import (
    AssistantMessage,
    ChatCompletionClient,
    CreateResult,
    FunctionExecutionResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    ModelInfo,
    RequestUsage,
    SystemMessage,
    UserMessage,
)

from . import WITHHELD, Seat, _provider, call_text, digest_text, offload

# Each call of a long history is looked up again before each call of the model.
_call_text = functools.lru_cache(4096)(call_text)


class GuardedModel(ChatCompletionClient):
    def __init__(
        self,
        model: ChatCompletionClient,
        seat: Seat,
        prompt: Callable[[], Sequence[SystemMessage]],
        accept: Collection[str],
    ) -> None:
        self._model, self._seat, self._prompt, self._accept = model, seat, prompt, accept

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        if options.get("json_output") is RetryDecision:
            # The executor's question whether to try again: fixed words around its own result.
            await offload(self._seat.wrote, str(messages[-1].content))
        result = await self._model.create(await offload(self._admit, messages, options), **options)
        await offload(self._record, result)
        return result

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        admitted = await offload(self._admit, messages, options)
        async for chunk in self._model.create_stream(admitted, **options):
            if isinstance(chunk, CreateResult):
                await offload(self._record, chunk)
            yield chunk

    def _record(self, result: CreateResult) -> None:
        self._seat.wrote(*self._texts_of(result))

    def _texts_of(self, result: CreateResult) -> list[str]:
        thought, content = result.thought or "", result.content
        if isinstance(content, str):
            return [thought, content]
        return [thought, *map(_text_of, content), *map(_complaint_about, content)]

    def _admit(
        self, messages: Sequence[LLMMessage], options: Mapping[str, Any]
    ) -> list[LLMMessage]:
        require_local(self._seat.name, self._model, self._accept)
        _provider.require_local(self._seat.name, options.get("extra_create_args"), self._accept)
        # Even with nothing to read, no model is called outside a team.
        self._seat.prompted(*(own.content for own in self._prompt() or ()))
        calls: dict[str, str] = {}
        return [shown for message in messages for shown in self._show(message, calls)]

    def _show(self, message: LLMMessage, calls: dict[str, str]) -> Iterable[LLMMessage]:
        """`calls` has the names of the calls so far that were kept and still lack their results."""
        if any(message is own for own in self._prompt()):
            yield message
        elif isinstance(message, FunctionExecutionResultMessage):
            if results := [self._result(r, calls) for r in message.content if r.call_id in calls]:
                yield FunctionExecutionResultMessage(content=results)
        elif isinstance(message, AssistantMessage) and not isinstance(message.content, str):
            if kept := [call for call in message.content if self._seat.read(_text_of(call)).whole]:
                calls.update((call.id, call.name) for call in kept)
                source = self._seat.read(_text_of(kept[0])).author
                yield AssistantMessage(content=kept, thought=self._thought(message), source=source)
        elif isinstance(message.content, str):
            shown = self._seat.read(message.content)
            if isinstance(message, AssistantMessage) and shown.author == self._seat.name:
                thought = self._thought(message)
                yield AssistantMessage(content=shown.text, thought=thought, source=shown.author)
            else:
                # Memory arrives as a system message, and doesn't get to speak as the system.
                yield UserMessage(content=shown.text, source=shown.author)
        elif isinstance(message, UserMessage):
            parts = [self._part(part) for part in message.content]
            yield UserMessage(content=parts, source="leastwise")

    def _result(
        self, result: FunctionExecutionResult, calls: dict[str, str]
    ) -> FunctionExecutionResult:
        content = self._seat.read(result.content).text
        return result.model_copy(update={"content": content, "name": calls.pop(result.call_id)})

    def _thought(self, message: AssistantMessage) -> str | None:
        return self._seat.read(message.thought).text if message.thought else None

    def _part(self, part: str | Image) -> str | Image:
        if isinstance(part, str):
            return self._seat.read(part).text
        return part if self._seat.read(digest_text(part.to_base64())).whole else WITHHELD

    async def close(self) -> None:
        await self._model.close()

    def actual_usage(self) -> RequestUsage:
        return self._model.actual_usage()

    def total_usage(self) -> RequestUsage:
        return self._model.total_usage()

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self._model.count_tokens(messages, **options)

    def remaining_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        return self._model.remaining_tokens(messages, **options)

    @property
    def capabilities(self) -> Any:
        return self._model.capabilities

    @property
    def model_info(self) -> ModelInfo:
        return self._model.model_info


def require_local(owner: str, client: object, accept: Collection[str]) -> None:
    """A client can wrap others, as a cache does."""
    _provider.require_local(owner, client, accept)
    for held in _provider.fields_of(client).values():
        for each in held if isinstance(held, list | tuple) else [held]:
            if isinstance(each, ChatCompletionClient):
                require_local(owner, each, accept)


def _text_of(call: FunctionCall) -> str:
    return _call_text(call.name, call.arguments, call.id)


def _complaint_about(call: FunctionCall) -> str:
    """What AutoGen answers by itself, if the call reaches no workbench."""
    try:
        json.loads(call.arguments)
    except json.JSONDecodeError as error:
        return f"Error: {error}"
    return f"Error: tool '{call.name}' not found in any workbench"
