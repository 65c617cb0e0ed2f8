"""Looks for a provider's own tools in each model that a LangChain runnable can end up calling."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from langchain.chat_models.base import _ConfigurableModel
from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.tools import BaseTool

from . import _provider
from ._langgraph_parts import parts_of

HOLDERS = (BaseLanguageModel, RunnableBindingBase, DynamicRunnable, _ConfigurableModel)
# Anthropic defines these tools, and leaves running them to the caller.
RUN_HERE = ("bash_", "computer_", "memory_", "text_editor_")


def require_local(
    owner: str,
    model: object,
    options: Mapping[str, Any],
    accept: Collection[str],
    config: RunnableConfig | None = None,
) -> None:
    """With a call's `config` it checks what that selects. With none, it checks every choice."""
    for request in (options, *_requests(model, config, {})):
        _provider.require_local(owner, request, accept)
        if isinstance(request, Mapping) and isinstance(request.get("tools"), list | tuple):
            definitions = list(map(_definition, request["tools"]))
            _provider.require_local(owner, {"tools": definitions}, accept)


def _requests(
    holder: object, config: RunnableConfig | None, seen: dict[int, object]
) -> Iterator[object]:
    """Each model in the holder, and each set of options that is bound to one."""
    for part in parts_of(holder, HOLDERS):
        if isinstance(part, BaseLanguageModel):
            if id(part) not in seen:
                seen[id(part)] = part
                yield part
                yield from _requests(_runnables(vars(part).values()), config, seen)
        elif isinstance(part, RunnableBindingBase):
            yield part.kwargs
            bound = None if config is None else part._merge_configs(config)
            if config is None and part.config.get("configurable"):
                yield from _requests(part.bound, part.config, seen)
            yield from _requests(part.bound, bound, seen)
        elif isinstance(part, DynamicRunnable):
            yield from _choices(part, config, seen)
        elif isinstance(part, _ConfigurableModel):
            yield {**part._default_config, **part._model_params(config or {})}
            for method, args, kwargs in part._queued_declarative_operations:
                yield {"tools": args[0], **kwargs} if method == "bind_tools" and args else kwargs


def _choices(
    part: DynamicRunnable[Any, Any], config: RunnableConfig | None, seen: dict[int, object]
) -> Iterator[object]:
    # A choice that can't be made here fails in the call too, or is checked before it.
    chosen: list[object] = [part.default]
    with contextlib.suppress(Exception):
        chosen.append(part.prepare(merge_configs(config))[0])
    if config is None:
        for other in vars(part).get("alternatives", {}).values():
            with contextlib.suppress(Exception):
                chosen.append(other if isinstance(other, Runnable) else other())
        for name, field in vars(part).get("fields", {}).items():
            yield from ({name: value} for value in getattr(field, "options", {}).values())
    yield from _requests(chosen, config, seen)


def _runnables(values: Iterable[object]) -> list[object]:
    """The models that one model wraps."""
    held: list[object] = []
    for value in values:
        if isinstance(value, dict):
            held += value.values()
        else:
            held += value if isinstance(value, list | tuple) else [value]
    return [each for each in held if isinstance(each, Runnable) and not isinstance(each, BaseTool)]


def _definition(tool: object) -> object:
    """A tool of LangChain's can stand for one of the provider's."""
    extras = tool.extras if isinstance(tool, BaseTool) else None
    given = (extras or {}).get("provider_tool_definition")
    return given if given and not str(given.get("type")).startswith(RUN_HERE) else None
