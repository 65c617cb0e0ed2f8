"""Accounts for all that goes into a LangChain chat model, and all that comes out."""

import functools
from collections.abc import Collection, Mapping, Sequence
from types import CellType
from typing import Any

from langchain.agents.factory import _patch_invalid_tool_calls
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from .._errors import Error
from . import WITHHELD, Seat, call_text, digest_text, offload
from ._langgraph_pause import close_dropped_calls
from ._langgraph_provider import require_local


class ModelGuard:
    """The graph's state is left as it is. The model gets a copy, made of what was verified."""

    def __init__(self, seat: Seat, prompt: str, accept: Collection[str]) -> None:
        self.seat, self._prompt, self._accept = seat, prompt, accept

    @staticmethod
    def is_in(cells: Mapping[str, CellType]) -> bool:
        return hasattr(cells["_execute_model_sync"].cell_contents, "_leastwise_guard")

    def install(self, cells: Mapping[str, CellType]) -> None:
        step, astep = cells["_execute_model_sync"], cells["_execute_model_async"]
        execute, aexecute = step.cell_contents, astep.cell_contents

        @functools.wraps(execute)
        def guarded(request: ModelRequest[Any]) -> ModelResponse[Any]:
            response: ModelResponse[Any] = execute(self._admit_request(request))
            self.record(response.result)
            return response

        async def aguarded(request: ModelRequest[Any]) -> ModelResponse[Any]:
            admitted = await offload(self._admit_request, request)
            response: ModelResponse[Any] = await aexecute(admitted)
            await offload(self.record, response.result)
            return response

        vars(guarded)["_leastwise_guard"] = self
        step.cell_contents, astep.cell_contents = guarded, aguarded

    def record(self, messages: Sequence[Any]) -> None:
        """The patch is what LangChain will answer to a call that doesn't parse."""
        for message in _patch_invalid_tool_calls(messages):
            self.seat.wrote(message.text)
            if isinstance(message, AIMessage):
                calls = [*message.tool_calls, *message.invalid_tool_calls]
                self.seat.wrote(_fingerprint(message), *map(text_of, calls))

    def admit(self, messages: Sequence[BaseMessage]) -> list[AnyMessage]:
        # Even with nothing to read, no model is called outside a team.
        self.seat.read("")
        calls: dict[str | None, str | None] = {}
        admitted: list[AnyMessage] = []
        for at, message in enumerate(messages):
            if isinstance(message, SystemMessage) and at == 0 and self._is_own(message):
                admitted.append(self._system(message))
            elif isinstance(message, AIMessage):
                admitted += self._answer(message, calls)
            elif not isinstance(message, ToolMessage):
                admitted.append(self._human(message))
            elif (id := message.tool_call_id) in calls:
                text = self.seat.read(message.text).text
                name, status = calls.pop(id), message.status
                admitted.append(ToolMessage(text, tool_call_id=id, name=name, status=status))
        return close_dropped_calls(admitted)

    def _admit_request(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        # Middleware may have changed the model or the tools since set-up.
        name, accept = self.seat.name, self._accept
        require_local(name, request.model, {"tools": request.tools}, accept, ensure_config())
        require_local(name, None, request.model_settings, accept)
        system = request.system_message and self._system(request.system_message)
        return request.override(messages=self.admit(request.messages), system_message=system)

    def _is_own(self, message: SystemMessage) -> bool:
        return bool(self._prompt) and message.text == self._prompt

    def _system(self, message: SystemMessage) -> SystemMessage:
        text = self.seat.read_prompt(message.text, self._prompt)
        # Text blocks that passed keep their options, such as `cache_control`.
        if text == message.text and all(_text_in(part) is not None for part in _parts(message)):
            return SystemMessage(message.content)
        return SystemMessage(text)

    def _answer(self, message: AIMessage, calls: dict[str | None, str | None]) -> list[AIMessage]:
        """`calls` has the names of the calls so far that were kept and still lack their results."""
        said = self.seat.read(message.text)
        made = [*message.tool_calls, *message.invalid_tool_calls]
        shown = [self.seat.read(text_of(call)) for call in made]
        kept = [call for call, each in zip(made, shown, strict=True) if each.whole]
        calls.update((call["id"], call["name"]) for call in kept)
        authors = [each.author for each in (said, *shown) if each.text.strip()]
        name = self.seat.name
        # A provider wants its own reasoning and signatures back, so what is intact stays whole.
        if set(authors) == {name} and self.seat.read(_fingerprint(message)).author == name:
            return [message.model_copy(update={"name": name})]
        if not kept and not said.text.strip():
            return []
        valid = [call for call in message.tool_calls if call in kept]
        invalid = [{**c, "error": None} for c in message.invalid_tool_calls if c in kept]
        return [AIMessage(said.text, name=authors[0], tool_calls=valid, invalid_tool_calls=invalid)]

    def _human(self, message: BaseMessage) -> HumanMessage:
        """A system message in the history doesn't get to speak as the system."""
        if isinstance(message.content, str):
            shown = self.seat.read(message.content)
            return HumanMessage(shown.text, name=None if shown.author == "user" else shown.author)
        return HumanMessage([self._part(part) for part in message.content])

    def _part(self, part: str | dict[Any, Any]) -> str | dict[Any, Any]:
        if (text := _text_in(part)) is not None:
            return {"type": "text", "text": self.seat.read(text).text}
        return (
            part if self.seat.read(digest_text(part)).whole else {"type": "text", "text": WITHHELD}
        )


class GuardedModel(Runnable[LanguageModelInput, AIMessage]):
    """Its `stream` gives one piece. A graph still streams tokens, since those go by callbacks."""

    def __init__(self, model: Runnable[LanguageModelInput, AIMessage], guard: ModelGuard) -> None:
        self._model, self.guard = model, guard

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        admitted = self._admit(input, config, kwargs)
        return self._record(self._model.invoke(admitted, config, **kwargs))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        admitted = await offload(self._admit, input, config, kwargs)
        return await offload(self._record, await self._model.ainvoke(admitted, config, **kwargs))

    def _admit(
        self, input: LanguageModelInput, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> list[AnyMessage]:
        name, accept = self.guard.seat.name, self.guard._accept
        require_local(name, self._model, kwargs, accept, ensure_config(config))
        if isinstance(input, PromptValue):
            return self.guard.admit(input.to_messages())
        return self.guard.admit(convert_to_messages([input] if isinstance(input, str) else input))

    def _record(self, answer: object) -> AIMessage:
        if not isinstance(answer, AIMessage):
            raise Error("bad_setup", "`protect_model` takes a chat model: put parsers after it")
        self.guard.record([answer])
        return answer


def text_of(call: Mapping[str, Any]) -> str:
    return call_text(call["name"] or "", call["args"] or {}, call["id"] or "")


def _parts(message: BaseMessage) -> Sequence[str | dict[Any, Any]]:
    return [message.content] if isinstance(message.content, str) else message.content


def _text_in(part: str | dict[Any, Any]) -> str | None:
    if isinstance(part, str):
        return part
    return str(part.get("text", "")) if part.get("type") == "text" else None


def _fingerprint(message: AIMessage) -> str:
    calls = [*map(text_of, message.tool_calls), *message.invalid_tool_calls]
    return digest_text(
        [message.content, message.additional_kwargs, message.response_metadata, calls]
    )
