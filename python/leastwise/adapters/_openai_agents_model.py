"""A model for the OpenAI Agents SDK that accounts for all that goes in and comes out."""

import contextlib
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any

from agents import Agent, ItemHelpers, Model, ModelBehaviorError, ModelResponse, ModelSettings
from agents.items import TResponseStreamEvent, _output_item_to_input_item
from agents.tool import DEFAULT_APPROVAL_REJECTION_MESSAGE

from .._errors import Error
from . import WITHHELD, Seat, _provider, call_text, current_team, digest_text, offload
from ._plan import require_accepted

Item = dict[str, Any]

SDK_WORDS = (
    DEFAULT_APPROVAL_REJECTION_MESSAGE,
    "An error occurred while running the tool.",
    "Multiple handoffs detected, ignoring this one.",
)
HISTORY = dict.fromkeys(
    ("previous_response_id", "conversation_id", "conversation"), "server_history"
)
CALLS = {
    "function_call": ("type", "call_id", "name", "namespace", "arguments"),
    "shell_call": ("type", "call_id", "action"),
}


class GuardedModel(Model):
    """The run's items are left as they are. The model gets a copy, made of what was verified."""

    def __init__(
        self, model: Model, agent: Agent[Any], seat: Seat, accept: Collection[str]
    ) -> None:
        self._model, self._agent, self._seat, self._accept = model, agent, seat, accept

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        call = await offload(self._admit, args, kwargs)
        response = await self._model.get_response(**call)
        await offload(self._record, response.output, call)
        return response

    async def stream_response(
        self, *args: Any, **kwargs: Any
    ) -> AsyncIterator[TResponseStreamEvent]:
        call = await offload(self._admit, args, kwargs)
        events: Any = self._model.stream_response(**call)
        done = []
        try:
            async for event in events:
                if event.type == "response.output_item.done":
                    done.append(event.item)
                elif event.type == "response.completed":
                    await offload(self._record, event.response.output or done, call)
                yield event
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()

    def _admit(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = "system_instructions input model_settings tools output_schema handoffs tracing"
        call = {**dict(zip(names.split(), args, strict=False)), **kwargs}
        current_team().trust(*SDK_WORDS)
        name = self._seat.name
        options = {key: value for key, value in call.items() if key != "tools"}
        require_local(name, self._model, call["model_settings"], options, self._accept)
        if not all(hasattr(each.on_invoke_handoff, "seat") for each in call["handoffs"]):
            raise Error(
                "bad_setup", f"{name} was given a handoff after `protect`: add every handoff first"
            )
        if prompt := call["system_instructions"]:
            call["system_instructions"] = self._instructions(prompt)
        calls: dict[str, str] = {}
        items: list[Any] = ItemHelpers.input_to_new_input_list(call["input"])
        if call.get("previous_response_id") or call.get("conversation_id"):
            # The provider has the calls, and only their results are sent.
            results = (
                item for item in items if item.get("type", "").removesuffix("_output") in CALLS
            )
            calls = {item["call_id"]: item["type"].removesuffix("_output") for item in results}
        call["input"] = [shown for item in items if (shown := self._show(item, calls))]
        return call

    def _instructions(self, prompt: str) -> str:
        own = self._agent.instructions
        if not callable(own):
            return self._seat.read_prompt(prompt, own or "")
        # The function may have put in what a tool left in the context, so the marks pass on. But a
        # model wouldn't follow instructions that stood in a label.
        shown = self._seat.read(prompt)
        return prompt if shown.whole and current_team()._pauses else shown.text

    def _record(self, output: Sequence[Any], call: Mapping[str, Any]) -> None:
        said: list[str] = []
        for made in output:
            item: Any = _output_item_to_input_item(made)
            # The SDK may drop these two before it sends the item back.
            forms = ((), ("id",), ("provider_data",), ("id", "provider_data"))
            said += [_digest(item, *dropped) for dropped in forms]
            if item["type"] in CALLS:
                said += [text_of(item), f"Tool '{item.get('name')}' not found."]
            elif item["type"] == "message":
                texts = [_text_in(part) or "" for part in item["content"]]
                said += [*texts, "".join(texts)]
                if schema := call["output_schema"]:
                    # As a tool, an agent with an `output_type` answers with the parsed value.
                    with contextlib.suppress(ModelBehaviorError):
                        said.append(str(schema.validate_json("".join(texts))))
        self._seat.wrote(*dict.fromkeys(said))

    def _show(self, item: Item, calls: dict[str, str]) -> Item | None:
        """`calls` has the types of the calls so far that were kept and still lack their results."""
        kind = item.get("type") or "message"
        if kind == "message" and "content" in item:
            return self._message(item)
        if kind.endswith("_output") and item.get("call_id"):
            matches = f"{calls.pop(item['call_id'], None)}_output" == kind
            return self._output(item) if matches else None
        if kind == "reasoning":
            return item if self._is_intact(item) else None
        shown = self._seat.read(text_of(item) if kind in CALLS else _digest(item))
        own = shown.author == self._seat.name
        if not shown.whole:
            return None
        calls[item.get("call_id", "")] = kind
        if kind in CALLS and not (own and self._is_intact(item)):
            return {key: item[key] for key in CALLS[kind] if key in item}
        return item

    def _message(self, item: Item) -> Item:
        """A system or developer message in the history doesn't get to speak as one."""
        content, role = item["content"], item.get("role")
        if role == "assistant":
            parts = [content] if isinstance(content, str) else content
            shown = self._seat.read("".join(_text_in(part) or "" for part in parts))
            own = shown.author == self._seat.name and not isinstance(content, str)
            if own and self._is_intact(item):
                return item
            return {"role": "assistant", "content": shown.text}
        if isinstance(content, str):
            return {"role": "user", "content": self._seat.read(content).text}
        return {"role": "user", "content": [self._part(part) for part in content]}

    def _output(self, item: Item) -> Item:
        output = item.get("output", "")
        if item["type"] == "shell_call_output":
            output = [self._shell_output(entry) for entry in output]
        elif item["type"] != "function_call_output":
            # It answers a model's call of a tool that the user accepted.
            return item
        elif isinstance(output, str):
            output = self._seat.read(output).text
        else:
            output = [self._part(part) for part in output]
        shown = {"type": item["type"], "call_id": item["call_id"], "output": output}
        if isinstance(item.get("max_output_length"), int):
            shown["max_output_length"] = item["max_output_length"]
        return shown

    def _shell_output(self, entry: Item) -> Item:
        shown = {key: self._seat.read(entry.get(key) or "") for key in ("stdout", "stderr")}
        code = entry.get("outcome", {}).get("exit_code")
        known = isinstance(code, int) and all(each.whole for each in shown.values())
        outcome = {"type": "exit", "exit_code": code if known else 1}
        return {**{key: each.text for key, each in shown.items()}, "outcome": outcome}

    def _part(self, part: Item) -> Item:
        if (text := _text_in(part)) is not None:
            return {"type": "input_text", "text": self._seat.read(text).text}
        whole = self._seat.read(_digest(part)).whole
        return part if whole else {"type": "input_text", "text": WITHHELD}

    def _is_intact(self, item: Item) -> bool:
        """The provider wants its own ids back beside its reasoning, but an id can fetch content."""
        return self._seat.is_author(_digest(item))

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._model.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self._model.get_retry_advice(request)

    def _get_request_settings(self, settings: ModelSettings, **options: Any) -> ModelSettings:
        return self._model._get_request_settings(settings, **options)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._model._cleanup_on_run_end(owner)

    async def close(self) -> None:
        await self._model.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


def require_local(
    name: str,
    model: object,
    settings: ModelSettings,
    options: Mapping[str, Any],
    accept: Collection[str],
) -> None:
    """Refuses prompts, tools and history that the model's provider keeps on its side."""
    extras = {"extra_args": settings.extra_args, "extra_body": settings.extra_body}
    for place, given in extras.items():
        fields = _provider.fields_of(given)
        if fields.pop("tools", None) is not None:
            what = (
                f"the provider may run the tools in {name}'s `{place}`, whose calls aren't checked"
            )
            require_accepted("extra_tools", what, accept)
        extras[place] = fields
    named = model if isinstance(model, str) else getattr(model, "model", None)
    request = {**options, **extras, "extra_query": settings.extra_query, "model": named}
    _provider.require_local(name, request, accept, HISTORY)


def text_of(call: Mapping[str, Any]) -> str:
    if call["type"] == "shell_call":
        action = {key: value for key, value in call["action"].items() if value is not None}
        return call_text("shell_call", action, call["call_id"])
    name = ".".join(filter(None, (call.get("namespace"), call["name"])))
    return call_text(name, call["arguments"], call["call_id"])


def _text_in(part: str | Item) -> str | None:
    return part if isinstance(part, str) else part.get("text", part.get("refusal"))


def _digest(item: Item, *dropped: str) -> str:
    kept = {k: v for k, v in item.items() if v is not None and k not in ("status", *dropped)}
    return digest_text(kept)
