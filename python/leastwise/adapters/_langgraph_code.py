"""Reads, at set-up, the fixed words and the names in the code of a node, tool or middleware."""

import ast
import contextlib
import dataclasses
import functools
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType

from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.prompts.message import BaseMessagePromptTemplate
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel.protocol import PregelProtocol

from ._wording import HOLE, Template, Wording, templates_of

# A collection or an object may as well hold documents, so only its name makes its strings prompts.
PROMPT_NAME = re.compile(r"prompt|instruction|template|system|persona$|prefix|suffix", re.I)
FRAMEWORK = re.compile(r"lang(chain|graph|smith)|deepagents|leastwise")
# These have code and words of their own.
OTHERS = (PregelProtocol, ToolNode, BaseTool, BaseLanguageModel)
PROMPTS = (BaseMessage, BasePromptTemplate, BaseMessagePromptTemplate)

_templates_of = functools.lru_cache(4096)(templates_of)

# A value, and whether a string in its place is fixed text.
Held = tuple[object, bool]


class Code:
    """What stands in some functions, in the app's helpers that they name, and in their prompts."""

    def __init__(self, *holders: object) -> None:
        self.names: set[str] = set()
        self._templates: set[Template] = set()
        seen: dict[tuple[int, bool], object] = {}
        waiting: list[Held] = [(holder, True) for holder in holders]
        while waiting:
            each, fixed = waiting.pop()
            if isinstance(each, str):
                self._templates.update(_templates_of(each) if fixed else ())
            elif (id(each), fixed) not in seen and not isinstance(each, OTHERS):
                seen[id(each), fixed] = each
                waiting += self._held_by(each, fixed)

    def take_templates(self, other: "Code") -> None:
        """One node may fill in a template, and leave the text in the state for another's model."""
        self._templates.update(each for each in other._templates if len(each) > 1)

    @functools.cached_property
    def wording(self) -> Wording:
        return Wording(self._templates)

    def _held_by(self, each: object, fixed: bool) -> Iterator[Held]:
        if isinstance(each, FunctionType):
            yield from self._function(each)
        elif isinstance(each, MethodType):
            yield from ((each.__func__, False), (each.__self__, False))
        elif isinstance(each, functools.partial):
            yield each.func, False
            yield from (_variable(*item) for item in each.keywords.items())
        elif isinstance(each, BaseMessage):
            yield each.text, each.type == "system" or fixed
        elif isinstance(each, dict):
            for key, value in each.items():
                yield value, fixed or _is_prompt(key)
        elif isinstance(each, list | tuple):
            yield from ((value, fixed) for value in each)
        elif isinstance(each, PROMPTS):
            yield from ((value, True) for value in vars(each).values())
        elif isinstance(each, Runnable):
            yield from ((value, False) for value in getattr(each, "__dict__", {}).values())
        elif isinstance(each, type):
            yield from _class(each)
        elif isinstance(each, AgentMiddleware) or _is_apps(type(each).__module__):
            yield from ((getattr(each, "__dict__", None), False), (type(each), False))

    def _function(self, function: FunctionType) -> Iterator[Held]:
        code, module = function.__code__, function.__module__ or ""
        names, templates = _read(code, code.co_filename)
        self._templates.update(templates)
        if not FRAMEWORK.match(module):
            self.names.update(names, *(t for t in templates if t[0].isidentifier()))
        yield getattr(function, "__wrapped__", None), False
        yield from ((value, True) for value in function.__defaults__ or ())
        yield function.__kwdefaults__, True
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                yield _variable(name, cell.cell_contents)
        for name, value in _globals(function.__globals__, names):
            code_of_its_own = isinstance(value, FunctionType | type)
            if not code_of_its_own or _is_apps(value.__module__, module):
                yield _variable(name, value)


def _globals(space: Mapping[str, object], names: frozenset[str]) -> Iterator[tuple[str, object]]:
    for name in names & space.keys():
        value = space[name]
        if not isinstance(value, ModuleType):
            yield name, value
        elif _is_apps(value.__name__, str(space.get("__name__"))):
            yield from ((inner, vars(value)[inner]) for inner in names & vars(value).keys())


def _variable(name: str, value: object) -> Held:
    return value, isinstance(value, str) or _is_prompt(name)


def _is_prompt(name: object) -> bool:
    return isinstance(name, str) and PROMPT_NAME.search(name) is not None


def _class(kind: type) -> Iterator[Held]:
    """Its methods, and its fields' defaults, where a graph's context keeps its prompts."""
    for base in kind.__mro__:
        if _is_apps(base.__module__) or AgentMiddleware in base.__mro__[1:]:
            members = dict(vars(base))
            members |= {k: v.__func__ for k, v in members.items() if isinstance(v, staticmethod)}
            yield {k: v for k, v in members.items() if k == "__call__" or k[:2] != "__"}, False
    if dataclasses.is_dataclass(kind):
        yield {field.name: field.default for field in dataclasses.fields(kind)}, False
    for name, field in vars(kind).get("__pydantic_fields__", {}).items():
        yield field.default, _is_prompt(name)


def _is_apps(module: str | None, beside: str = "") -> bool:
    """An installed package is the app's if the code that names it is in it too."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names or FRAMEWORK.match(package):
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == beside.partition(".")[0] or not re.search(r"(site|dist)-packages", path)


@functools.lru_cache(4096)
def _read(code: CodeType, path: str) -> tuple[frozenset[str], frozenset[Template]]:
    """An f-string is taken from the source, since compiled code has lost its pieces' order."""
    names: set[str] = set()
    texts: list[str] = []
    lines: set[int | None] = set()
    waiting: list[object] = [code]
    while waiting:
        each = waiting.pop()
        if isinstance(each, CodeType):
            names.update(each.co_names)
            lines.update(line for *_, line in each.co_lines())
            waiting += each.co_consts
        elif isinstance(each, tuple):
            waiting += each
        elif isinstance(each, str):
            texts.append(each)
    texts += [text for line, text in _f_strings(path) if line in lines]
    return frozenset(names), frozenset().union(*map(templates_of, texts))


@functools.lru_cache(256)
def _f_strings(path: str) -> list[tuple[int, str]]:
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
    except (SyntaxError, ValueError):
        return []
    return [
        (node.lineno, "".join(_piece(value) for value in node.values))
        for node in ast.walk(tree)
        if isinstance(node, ast.JoinedStr)
    ]


def _piece(node: ast.expr) -> str:
    return str(node.value) if isinstance(node, ast.Constant) else HOLE
