"""Finds the agents, models and tool nodes that a compiled graph holds."""

import dis
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel
from langgraph.pregel._utils import get_function_nonlocals

from .._errors import Error

CELLS = {
    "_execute_model_async",
    "_execute_model_sync",
    "default_tools",
    "model",
    "name",
    "system_message",
    "wrap_model_call_handler",
}


def agent_cells(graph: Pregel[Any, Any, Any, Any]) -> dict[str, CellType] | None:
    """The variables of `create_agent` that its model node uses, if it made this graph."""
    node: Any = graph.nodes["model"].bound if "model" in graph.nodes else None
    if getattr(getattr(node, "func", None), "__module__", None) != "langchain.agents.factory":
        return None
    cells = cells_of(node.func) | cells_of(node.afunc)
    if step := cells.get("_execute_model_sync"):
        cells = cells_of(getattr(step.cell_contents, "__wrapped__", step.cell_contents)) | cells
    if missing := CELLS - cells.keys():
        raise Error(
            "bad_setup",
            "the adapter doesn't support the installed LangChain: this version's `create_agent` "
            f"has no {min(missing)}",
        )
    return cells


def is_prebuilt_agent(graph: Pregel[Any, Any, Any, Any]) -> bool:
    """Whether `create_react_agent` made it."""
    node: Any = graph.nodes["agent"].bound if "agent" in graph.nodes else None
    module = getattr(getattr(node, "func", None), "__module__", None)
    return module == "langgraph.prebuilt.chat_agent_executor"


def steps_of(graph: Pregel[Any, Any, Any, Any], name: str) -> list[object]:
    """A node's own code, and its conditional edges."""
    return [graph.nodes[name].bound, *(branch.path for branch in _branches(graph, name))]


def edges_into(graph: Pregel[Any, Any, Any, Any], name: str) -> list[str]:
    """The nodes that are known to lead to this one, or else those that may lead anywhere."""
    fixed = getattr(getattr(graph, "builder", None), "edges", ())
    ends = [(start, branch.ends) for start in graph.nodes for branch in _branches(graph, start)]
    known = sorted(start for start, end in fixed if end == name)
    known += [start for start, to in ends if to and name in to.values()]
    return known or [start for start, to in ends if not to]


def _branches(graph: Pregel[Any, Any, Any, Any], name: str) -> list[Any]:
    return list(getattr(getattr(graph, "builder", None), "branches", {}).get(name, {}).values())


def parts_of(holder: object, kinds: tuple[type, ...]) -> Iterator[object]:
    """Follows closures, the globals that a function names, containers and runnables."""
    seen: dict[int, object] = {}
    waiting = [holder]
    while waiting:
        each = waiting.pop()
        if id(each) not in seen:
            seen[id(each)] = each
            if isinstance(each, kinds):
                yield each
            else:
                waiting += _held_by(each, kinds)


def _held_by(each: object, kinds: tuple[type, ...]) -> list[object]:
    if isinstance(each, MethodType):
        if isinstance(each.__self__, kinds):
            return [each.__self__]
        return [each.__self__, each.__func__, getattr(each.__self__, "__dict__", None)]
    if isinstance(each, FunctionType):
        held = [getattr(each, "__wrapped__", None), each.__defaults__, each.__kwdefaults__]
        # LangGraph's own search can miss a global that is a dict or a list, such as one of tools.
        held += [each.__globals__.get(name) for name in _globals_loaded(each.__code__)]
        return [*held, *get_function_nonlocals(each)]
    if isinstance(each, partial):
        return [each.func, each.args, each.keywords]
    if isinstance(each, dict):
        return list(each.values())
    if isinstance(each, list | tuple):
        return list(each)
    if isinstance(each, Runnable) or (callable(each) and not isinstance(each, type)):
        return list(getattr(each, "__dict__", {}).values())
    return []


@lru_cache(4096)
def _globals_loaded(code: CodeType) -> tuple[str, ...]:
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    for inner in code.co_consts:
        names += _globals_loaded(inner) if isinstance(inner, CodeType) else ()
    return tuple(dict.fromkeys(names))


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
