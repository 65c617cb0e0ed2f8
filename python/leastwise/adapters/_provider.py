"""Finds what a model's provider would run, keep or add on its own side, where no hook sees it.

Every framework hands the same few APIs the same options, so every adapter uses this one check.
"""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ._plan import require_accepted

RUNS = "runs a tool itself, so Leastwise can't check its calls or treat its results as untrusted"
STORES = "uses a prompt or an agent that it stores, which can hold tools that it runs"
KEEPS = "adds content that it stores, so Leastwise can't tell whether that is untrusted or private"

OPTIONS = {
    **dict.fromkeys(
        (
            "builtin_tools",
            "compound_custom",
            "connectors",
            "container",
            "data_sources",
            "mcp_servers",
            "plugins",
            "search_options",
            "search_parameters",
            "search_settings",
            "vector_store_ids",
        ),
        RUNS,
    ),
    **dict.fromkeys(
        (
            "agent",
            "agent_id",
            "agent_reference",
            "assistant_id",
            "preset",
            "prompt",
            "prompt_id",
            "prompt_variables",
        ),
        STORES,
    ),
    **dict.fromkeys(
        (
            "auto_chain",
            "auto_chain_reasoning",
            "cached_content",
            "conversation",
            "conversation_id",
            "previous_interaction_id",
            "previous_response_id",
            "thread",
        ),
        KEEPS,
    ),
}
# Providers spell these switches in many ways, such as `enable_search` or `web_search_options`.
SWITCH = re.compile(
    r"(web|google|file|x)_?search|web_(fetch|scraping)|grounding|url_context"
    r"|code_(interpreter|execution)$|^(enable|use)_(search|browsing)"
)
SEARCHING_MODEL = re.compile(
    r"-search-(preview|api)|deep-research|:online|@preset/|(^|[/:])(sonar|compound)(-|$)"
)
MODEL_NAMES = ("model", "model_id", "model_name", "models", "resolved_model")
# What these hold goes into the request too. Other mappings, such as a schema, are only data.
NESTED = re.compile(
    r"extra(_args|_body|_query|_create_args)?|(default_query|fallbacks|google|extension_data)"
    r"|additional_(params|properties|model_request_fields)|model_(kwargs|extras)|venice_parameters"
    r"|create_(args|config|options)|client_(kwargs|params)|prompt_settings"
    r"|(generation_|tool_)?config"
)
SCHEMAS = ("function", "input_schema", "parameters", "toolSpec")
DECLARATIONS = ("function_declarations", "functionDeclarations")


def require_local(
    owner: str, holder: object, accept: Collection[str], names: Mapping[str, str] | None = None
) -> None:
    """Refuses a request's options, or a client's, that have the provider act for `owner`'s model.

    `accept` takes an option's name, a tool's type or a model's name. `names` maps one to another.
    """
    for name, where, what in _found(holder, "", {}):
        reason = f"because of {where}, the provider of {owner}'s model {what}"
        require_accepted((names or {}).get(name, name), reason, accept)


def fields_of(holder: object) -> dict[str, Any]:
    """A mapping's items or an object's attributes, by their names in lower snake case."""
    if isinstance(holder, Mapping):
        fields = dict(holder)
    elif dataclasses.is_dataclass(holder):
        fields = {f.name: getattr(holder, f.name, None) for f in dataclasses.fields(holder)}
    else:
        extra = getattr(holder, "__pydantic_extra__", None) or {}
        fields = {**getattr(holder, "__dict__", {}), **extra}
    named: dict[str, Any] = {}
    for key, value in fields.items():
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)).lower().lstrip("_")
        # Of two spellings, one that is off mustn't hide the other.
        if _is_on(value) or name not in named:
            named[name] = value
    return named


def _found(holder: object, path: str, seen: dict[int, object]) -> Iterator[tuple[str, str, str]]:
    """Each finding's name for `accept`, where it is, and what the provider then does."""
    if id(holder) in seen:
        return
    seen[id(holder)] = holder
    fields = fields_of(holder)
    if not isinstance(holder, Mapping) and "agent_config" not in fields:
        # On any client but Gemini's, it is whatever the client's author meant by the word.
        fields.pop("agent", None)
    for key, value in fields.items():
        if not _is_on(value):
            continue
        where = f"`{path}{key}`"
        each = value if isinstance(value, list | tuple) else [value]
        if key == "tools":
            for kind in (kind for tool in each for kind in _hosted_kinds(tool)):
                yield kind, f"{kind} in {where}", RUNS
        elif key in MODEL_NAMES or (key == "fallbacks" and isinstance(each[0], str)):
            for model in each:
                if isinstance(model, str) and SEARCHING_MODEL.search(model):
                    yield model, f"{model} in {where}", RUNS
        elif key.startswith("use_previous_"):
            yield key.removeprefix("use_"), where, KEEPS
        elif key == "prompt" and isinstance(value, str):
            # Plain text is the host's own.
            continue
        elif key in OPTIONS or SWITCH.search(key):
            yield key, where, OPTIONS.get(key, RUNS)
        if NESTED.fullmatch(key):
            for inner in each:
                yield from _found(inner, f"{path}{key}.", seen)


def _is_on(value: object) -> bool:
    """An empty mapping turns an option on, with its defaults."""
    if isinstance(value, Mapping):
        return value.get("mode") != "off"
    if isinstance(value, str):
        return value not in ("", "off")
    try:
        return bool(value)
    except (TypeError, ValueError):
        return True


def _hosted_kinds(tool: object) -> list[str]:
    """The provider's tools in one entry of `tools`. Gemini's can have several, beside functions."""
    if isinstance(tool, str):
        return [tool] if SWITCH.search(tool) else []
    if not isinstance(tool, Mapping) and not hasattr(tool, "function_declarations"):
        return []
    given = tool if isinstance(tool, Mapping) else vars(tool)
    keys = [str(key) for key, value in given.items() if value is not None]
    kind = given.get("type")
    if kind in (None, "function", "custom") and any(key in keys for key in SCHEMAS):
        return []
    return [str(kind)] if kind else [key for key in keys if key not in DECLARATIONS]
