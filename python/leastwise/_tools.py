"""A Python function as a host tool, and an upstream's result as text."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec

from ._errors import Denied, ToolError
from ._threads import offload
from ._values import Duration, Handle, Permit, Result

if TYPE_CHECKING:
    from ._agent import Agent

P = ParamSpec("P")

LABEL = re.compile(r"<untrusted-([0-9a-f]+) [^>\n]*>\n")


def guard(
    agent: "Agent", name: str, function: Callable[P, Any], wait: Duration | None
) -> Callable[P, Any]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"{name} can't be a generator, since it would do its work after its call was recorded "
            "as done: return the whole result"
        )
    parameters = _Parameters(name, function)
    run: Callable[..., Any] = function

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> Any:
        permit = agent.permit(name, parameters.by_name(args, kwargs), wait=wait)
        try:
            result = run(**permit.args)
        except Exception as error:
            raise failure(agent, permit, error) from error
        return success(agent, permit, result).value

    @functools.wraps(function)
    async def guarded_async(*args: P.args, **kwargs: P.kwargs) -> Any:
        permit = await offload(agent.permit, name, parameters.by_name(args, kwargs), wait=wait)
        try:
            result = await run(**permit.args)
        except Exception as error:
            raise await offload(failure, agent, permit, error) from error
        return (await offload(success, agent, permit, result)).value

    return guarded_async if inspect.iscoroutinefunction(function) else guarded


def success(agent: "Agent", permit: Permit, result: object) -> Result:
    try:
        return agent.report(permit, result)
    except Denied as denied:
        raise _unreported(permit, denied) from None


def failure(agent: "Agent", permit: Permit, error: object) -> ToolError:
    described = f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else error
    try:
        text = agent.report(permit, error=described).text
    except Denied as denied:
        return _unreported(permit, denied)
    return ToolError("tool_failed", text, text, permit.id)


def _unreported(permit: Permit, denied: Denied) -> ToolError:
    """`Denied` would say that nothing was done."""
    text = f"Leastwise: the tool ran, but its outcome is withheld ({denied.code})."
    return ToolError(denied.code, f"the tool ran, but {denied.reason}", text, permit.id)


class _Parameters:
    """A call's arguments by name. One that is left to its default isn't part of the call."""

    def __init__(self, tool: str, function: Callable[..., Any]) -> None:
        self._signature = inspect.signature(function)
        self._rest: str | None = None
        for parameter in self._signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise TypeError(
                    f"{tool} must take `{parameter.name}` by name, since the policy's rules name "
                    "arguments: use no *args or positional-only parameter"
                )
            if parameter.kind is parameter.VAR_KEYWORD:
                self._rest = parameter.name

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(self._signature.bind(*args, **kwargs).arguments)
        if self._rest:
            named.update(named.pop(self._rest, {}))
        return named


def is_labelled(text: str) -> bool:
    return LABEL.match(text) is not None


def upstream_result(result: dict[str, Any]) -> Result:
    if "$handle" in result:
        return Result(Handle(result["$handle"]), json.dumps({"$handle": result["$handle"]}))
    if "content" not in result and isinstance(result.get("text"), str):
        return Result(result, result["text"], is_labelled(result["text"]))
    blocks = [block.get("resource", block) for block in result.get("content", ())]
    texts = [block["text"] for block in blocks if isinstance(block.get("text"), str)]
    text = "\n".join(texts) or json.dumps(result.get("structuredContent", result))
    label = result.get("_meta", {}).get("leastwise/untrusted")
    flags = label.get("flags", ()) if isinstance(label, dict) else ()
    return Result(result, text, label is not None, tuple(flags))
