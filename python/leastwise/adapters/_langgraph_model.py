"""Accounts for all that goes into a LangChain chat model, and all that comes out."""

import functools
from collections.abc import Collection, Mapping, Sequence
from types import CellType
from typing import Any

from langchain.agents.factory import _patch_invalid_tool_calls
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs

from . import Seat, call_text, offload
from ._langgraph_code import Code
from ._langgraph_context import Context, fingerprint, text_of
from ._langgraph_provider import require_local
from ._langgraph_scope import PLACE, TOOL_RUN, setting


class ModelGuard:
    """`prompt` is the agent's system prompt, and `code` has the other words that are its own.

    An agent of `create_agent` or `protect_model` declares its prompt, if only as "". Under a
    plain `Team`, its prompt is all that it has of its own.
    """

    def __init__(
        self, seat: Seat, accept: Collection[str], code: Code, prompt: str | None = None
    ) -> None:
        self.seat, self.code, self._accept = seat, code, accept
        self._prompt, self._declared = prompt or "", prompt is not None

    @staticmethod
    def of(cells: Mapping[str, CellType]) -> "ModelGuard | None":
        return getattr(cells["_execute_model_sync"].cell_contents, "_leastwise_guard", None)

    def install(self, cells: Mapping[str, CellType]) -> None:
        """Wraps the innermost step of `create_agent`'s model node."""
        step, astep = cells["_execute_model_sync"], cells["_execute_model_async"]
        execute, aexecute = step.cell_contents, astep.cell_contents

        @functools.wraps(execute)
        def guarded(request: ModelRequest[Any]) -> ModelResponse[Any]:
            admitted = self._admit_request(request)
            with setting(PLACE, None):
                response: ModelResponse[Any] = execute(admitted)
            self.record(response.result)
            return response

        async def aguarded(request: ModelRequest[Any]) -> ModelResponse[Any]:
            admitted = await offload(self._admit_request, request)
            with setting(PLACE, None):
                response: ModelResponse[Any] = await aexecute(admitted)
            await offload(self.record, response.result)
            return response

        vars(guarded)["_leastwise_guard"] = self
        step.cell_contents, astep.cell_contents = guarded, aguarded

    def require_local(
        self, model: object, options: Mapping[str, Any], config: RunnableConfig | None = None
    ) -> None:
        require_local(self.seat.name, model, options, self._accept, config)

    def admit(self, messages: Sequence[BaseMessage], code: Code | None = None) -> list[AnyMessage]:
        return self._context(code or self.code).admit(messages)

    def record(self, messages: Sequence[Any]) -> None:
        """The patch is what LangChain will answer to a call that doesn't parse."""
        texts: list[str] = []
        for message in _patch_invalid_tool_calls(messages):
            texts.append(message.text)
            if isinstance(message, AIMessage):
                calls = [*message.tool_calls, *message.invalid_tool_calls]
                texts += [fingerprint(message), *map(text_of, calls)]
                # Code that runs a tool itself passes on no id.
                texts += [call_text(call["name"], call["args"]) for call in message.tool_calls]
                if run := TOOL_RUN.get():
                    run.asked_for.update(call["name"] for call in message.tool_calls)
        self.seat.wrote(*texts)

    def record_result(self, result: LLMResult) -> list[BaseMessage]:
        made = [each for choices in result.generations for each in choices]
        messages = [each.message for each in made if isinstance(each, ChatGeneration)]
        self.record(messages)
        return messages

    def _context(self, code: Code) -> Context:
        if run := TOOL_RUN.get():
            run.direct(self.seat)
        lasting = not self._declared or self.seat.shows_formatted()
        return Context(self.seat, self._prompt, code.wording if lasting else None)

    def _admit_request(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        # Middleware may have changed the model or the tools since set-up.
        self.require_local(request.model, {"tools": request.tools}, ensure_config())
        self.require_local(None, request.model_settings)
        context = self._context(self.code)
        system = request.system_message and context.system(request.system_message)
        return request.override(messages=context.admit(request.messages), system_message=system)


class Recorder(BaseCallbackHandler):
    """Records an answer that the caller gets only in pieces, or parsed."""

    raise_error = True

    def __init__(self, guard: ModelGuard) -> None:
        self._guard = guard
        self.heard: list[BaseMessage] = []

    def added_to(self, config: RunnableConfig | None) -> RunnableConfig:
        return merge_configs(ensure_config(config), {"callbacks": [self]})

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        self.heard += self._guard.record_result(response)

    def on_llm_error(self, error: BaseException, **details: Any) -> None:
        """A stream that was cut short has given out its pieces all the same."""
        if isinstance(partial := details.get("response"), LLMResult):
            self._guard.record_result(partial)
