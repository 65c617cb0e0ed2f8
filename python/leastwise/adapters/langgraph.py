"""Protects LangChain's agents and LangGraph's graphs.

A compiled graph takes no more middleware, and other middleware could change a call after ours had
checked it. So this wraps the innermost step of the model node and of the tool node. Those are
private, so a version that lacks one fails at set-up.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from langchain.agents.middleware import (
    AgentMiddleware,
    LLMToolSelectorMiddleware,
    ModelFallbackMiddleware,
    ProviderToolSearchMiddleware,
)
from langchain.chat_models.base import _ConfigurableModel
from langchain_core.language_models import BaseLanguageModel, LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from .._errors import Error
from . import Seat
from ._langgraph_model import GuardedModel, ModelGuard
from ._langgraph_parts import agent_cells, parts_of
from ._langgraph_provider import require_local
from ._langgraph_tools import ToolGuard
from ._plan import Plan, require_accepted

__all__ = ["protect", "protect_model"]

Graph = TypeVar("Graph", bound=Pregel[Any, Any, Any, Any])

MODELS = (BaseLanguageModel, _ConfigurableModel)
PARTS = (*MODELS, PregelProtocol, GuardedModel, ToolNode, AgentMiddleware)


def protect(
    subject: Graph,
    *,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Graph:
    """Protects what `create_agent` returned, or a compiled graph of such agents, in place.

    From then on it works only inside `with leastwise.Team(lead):`. An agent's role is its name,
    unless `roles` maps it to another. A tool `look` is `SERVER.look` in the policy, unless `tools`
    maps it to another name. `accept` names what may run although the adapter can't see it.
    """
    if not isinstance(subject, Pregel):
        raise Error("bad_setup", "`protect` takes an agent or a compiled graph")
    plan = _Plan(roles, server, tools, accept)
    plan.add_graph(subject, "agent", None, {})
    plan.carry_out()
    return subject


def protect_model(
    model: Runnable[LanguageModelInput, AIMessage],
    name: str,
    *,
    prompt: str = "",
    tool_node: ToolNode | None = None,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Runnable[LanguageModelInput, AIMessage]:
    """Makes one agent of a chat model, with its tools bound, and the node that runs those tools.

    Call the result in place of the model. `prompt` is the agent's own system prompt.
    """
    plan = _Plan(roles, server, tools, accept)
    seat = plan.seat(name)
    require_local(name, model, {}, accept)
    if tool_node:
        plan.add_tools(tool_node, seat, {})
    plan.carry_out()
    return GuardedModel(model, ModelGuard(seat, prompt, accept))


class _Plan(Plan):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._graphs: dict[int, list[Seat]] = {}

    def add_graph(
        self,
        graph: Pregel[Any, Any, Any, Any],
        name: str,
        parent: Seat | None,
        peers: Mapping[str, list[Seat]],
    ) -> list[Seat]:
        """Returns the seats that hear what the graph is given. `peers` are the nodes beside it."""
        # Copies of a graph, as `with_config` makes them, share its nodes.
        key = id(next(iter(graph.nodes.values())))
        if key in self._graphs:
            return self._graphs[key]
        seats = self._graphs[key] = []
        if cells := agent_cells(graph):
            seats.append(self.seat(cells["name"].cell_contents or name, parent))
            self._add_agent(graph, cells, seats[0], peers)
        else:
            nodes: dict[str, list[Seat]] = {}
            for node_name, node in graph.nodes.items():
                nodes[node_name] = self._add_parts(node.bound, node_name, parent, nodes)
                seats += nodes[node_name]
        return seats

    def add_tools(self, node: ToolNode, seat: Seat, peers: Mapping[str, list[Seat]]) -> None:
        if ToolGuard.of(node):
            raise Error("bad_setup", f"the tools of {seat.name} are protected already")
        children = {
            name: self._add_parts(tool, name, seat, {}) for name, tool in node.tools_by_name.items()
        }
        self.steps.append(ToolGuard(node, seat, children, peers).install)

    def _add_agent(
        self,
        graph: Pregel[Any, Any, Any, Any],
        cells: Mapping[str, Any],
        seat: Seat,
        peers: Mapping[str, list[Seat]],
    ) -> None:
        if ModelGuard.is_in(cells):
            raise Error("bad_setup", f"{seat.name} is protected already: protect a graph only once")
        model, tools = cells["model"].cell_contents, cells["default_tools"].cell_contents
        require_local(seat.name, model, {"tools": tools}, self.accept)
        hooks = [cells["wrap_model_call_handler"].cell_contents]
        for name, node in graph.nodes.items():
            if isinstance(node.bound, ToolNode):
                self.add_tools(node.bound, seat, peers)
                hooks.append(node.bound._wrap_tool_call)
            elif name != "model":
                hooks.append(node.bound)
        for part in parts_of(hooks, PARTS):
            if isinstance(part, ModelFallbackMiddleware):
                require_local(seat.name, part.models, {}, self.accept)
            if isinstance(part, AgentMiddleware) and _has_a_model(part):
                what = f"{seat.name}'s {part.name} has a model or a provider's tool of its own"
                require_accepted(part.name, what, self.accept)
        prompt = cells["system_message"].cell_contents
        guard = ModelGuard(seat, prompt.text if prompt else "", self.accept)
        self.steps.append(lambda: guard.install(cells))

    def _add_parts(
        self, holder: object, name: str, parent: Seat | None, peers: Mapping[str, list[Seat]]
    ) -> list[Seat]:
        """Takes in what a node or a tool refers to."""
        seats = []
        for part in parts_of(holder, PARTS):
            if isinstance(part, Pregel):
                seats += self.add_graph(part, name, parent, peers)
            elif isinstance(part, GuardedModel):
                seats.append(self.adopt(part.guard.seat))
            elif isinstance(part, ToolNode) and (guard := ToolGuard.of(part)):
                self.steps.append(functools.partial(setattr, guard, "peers", peers))
            elif isinstance(part, (*MODELS, ToolNode, PregelProtocol)):
                what = f"{name} uses a {type(part).__name__} that is no part of a protected agent"
                require_accepted(name, f"{what}: see `protect_model`", self.accept)
        return seats


def _has_a_model(middleware: AgentMiddleware[Any, Any, Any]) -> bool:
    if isinstance(middleware, ModelFallbackMiddleware):
        # Its models take the agent's model's place, inside the guard.
        return False
    if isinstance(middleware, LLMToolSelectorMiddleware | ProviderToolSearchMiddleware):
        return True
    # The hooks that a decorator made are on the class.
    held = parts_of([vars(middleware), dict(vars(type(middleware)))], PARTS)
    return hasattr(middleware, "classifier") or any(
        isinstance(part, (*MODELS, PregelProtocol)) for part in held
    )
