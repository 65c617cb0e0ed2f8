"""Looks a graph over: which agents it has, which tools each may call, and who hears whom."""

import itertools
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    LLMToolSelectorMiddleware,
    ModelFallbackMiddleware,
    ProviderToolSearchMiddleware,
)
from langchain.agents.middleware.shell_tool import _ShellToolInput
from langchain.chat_models.base import _ConfigurableModel
from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol
from pydantic import PydanticUserError

from .._errors import Error
from . import Seat, _langgraph_chat, _langgraph_direct
from ._langgraph_code import Code
from ._langgraph_guarded import GuardedModel
from ._langgraph_model import ModelGuard
from ._langgraph_parts import agent_cells, edges_into, is_prebuilt_agent, parts_of, steps_of
from ._langgraph_pause import allow_dropped_calls
from ._langgraph_provider import HOLDERS, require_local
from ._langgraph_scope import Place, Placed, Terms, keep_streams_in_their_teams
from ._langgraph_tools import ToolGuard
from ._plan import Plan, is_accepted, require_accepted, role_name

Graph = Pregel[Any, Any, Any, Any]
Peers = Mapping[str, Sequence[Seat]]

CHAT_MODELS = (BaseChatModel, _ConfigurableModel)
PARTS = (BaseLanguageModel, _ConfigurableModel, PregelProtocol, GuardedModel, ToolNode)
# Code with one of these names makes a model or an agent as it runs.
MAKES_A_MODEL = re.compile(
    r"init_chat_model|create_(react_|deep_)?agent|(Azure)?Chat(?!Prompt|Message|State)[A-Z]\w+"
)
# These don't pass context variables on, by which a call is known to be a node's.
THREADS = {"Pool", "ProcessPoolExecutor", "Thread", "ThreadPool", "ThreadPoolExecutor"}
THREADS |= {"run_in_executor"}
CALLS = {"invoke", "ainvoke", "stream", "astream", "batch", "abatch"}


class Node:
    """What a node's code and its conditional edges refer to."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.name, steps = name, steps_of(graph, name)
        self.code = Code(*steps, graph.context_schema)
        self.parts = list(parts_of(steps, (*PARTS, BaseTool, AgentMiddleware)))
        self.models = [part for part in self.parts if isinstance(part, CHAT_MODELS)]
        self.tools = [part for part in self.parts if isinstance(part, BaseTool)]
        self.tool_nodes = [part for part in self.parts if isinstance(part, ToolNode)]
        self.steps, names = steps, self.code.names
        # If it calls something and refers to nothing, it may well take a model from its context.
        self.speaks = bool(
            self.models
            or any(map(MAKES_A_MODEL.fullmatch, names))
            or (names & CALLS and not self.parts)
        )
        self.runs_calls = bool(self.tool_nodes or (self.tools and "tool_calls" in names))


class GraphPlan(Plan):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._graphs: dict[int, list[Seat]] = {}
        self._terms = Terms(self.accept)
        self._codes: list[Code] = []
        self._has_declared = self._has_bare = False

    def add_model(self, model: object, name: str, prompt: str, node: ToolNode | None) -> ModelGuard:
        guard = ModelGuard(self.seat(name), self.accept, Code(), prompt)
        require_local(name, model, {}, self.accept)
        self._has_declared = True
        if node:
            self._require_unprotected(node, name)
            self._add_tools(node.tools_by_name.values(), [guard.seat])
            place = Place(name, guard.seat, guard, self._terms)
            self.steps.append(ToolGuard(node, place, fixed=True).install)
        return guard

    def add_graph(
        self, graph: Graph, name: str | None, parent: Seat | None, peers: Peers
    ) -> list[Seat]:
        """Returns the seats that hear what the graph is given.

        `name` is that of the node or the tool that holds it, and `peers` are the nodes beside that.
        """
        # Copies of a graph, as `with_config` makes them, share its nodes.
        key = id(next(iter(graph.nodes.values())))
        if key not in self._graphs:
            seats = self._graphs[key] = []
            if cells := agent_cells(graph):
                self._add_agent(graph, cells, name, parent, peers, seats)
            else:
                self._add_nodes(graph, name, parent, peers, seats)
        return self._graphs[key]

    def carry_out(self) -> None:
        self._terms.thorough = self._has_bare or not self._has_declared
        shared = Code()
        for code in self._codes:
            shared.take_templates(code)
        for code in self._codes:
            code.take_templates(shared)
        self.steps[:0] = [
            _langgraph_chat.install,
            _langgraph_direct.install,
            keep_streams_in_their_teams,
        ]
        super().carry_out()

    def _add_agent(
        self,
        graph: Graph,
        cells: Mapping[str, Any],
        holder: str | None,
        parent: Seat | None,
        peers: Peers,
        seats: list[Seat],
    ) -> None:
        name, self._has_declared = cells["name"].cell_contents or holder or "agent", True
        # An app that builds its graph for each request may keep the agents in it.
        earlier = ModelGuard.of(cells)
        if earlier and not holder:
            raise Error("bad_setup", f"{name} is protected already: protect a graph only once")
        seat = self.seat(name, parent)
        if earlier and earlier.seat._path != seat._path:
            raise Error("bad_setup", f"{name} is protected already, in another place or role")
        seat = earlier.seat if earlier else seat
        seats.append(seat)
        model, tools = cells["model"].cell_contents, cells["default_tools"].cell_contents
        require_local(name, model, {"tools": tools}, self.accept)
        hooks = [cells["wrap_model_call_handler"].cell_contents]
        hooks += [node.bound for key, node in graph.nodes.items() if key not in ("model", "tools")]
        tool_nodes = [n.bound for n in graph.nodes.values() if isinstance(n.bound, ToolNode)]
        for node in tool_nodes:
            if not earlier:
                self._require_unprotected(node, name)
            self._add_tools(node.tools_by_name.values(), [seat])
            hooks.append(node._wrap_tool_call)
        found = parts_of(hooks, (*PARTS, AgentMiddleware))
        middleware = [part for part in found if isinstance(part, AgentMiddleware)]
        accepted = [self._add_middleware(each, seat) for each in middleware]
        prompt = cells["system_message"].cell_contents
        guard = ModelGuard(seat, self.accept, Code(*middleware), prompt.text if prompt else "")
        self._codes.append(guard.code)
        place = Place(name, seat, None if any(accepted) else guard, self._terms, [seat], peers)
        self.steps += [partial(Placed.install, node, place) for node in graph.nodes.values()]
        self.steps += [ToolGuard(node, place).install for node in tool_nodes]
        if not earlier:
            self.steps.append(partial(guard.install, cells))

    def _add_middleware(self, middleware: AgentMiddleware[Any, Any, Any], seat: Seat) -> bool:
        """Its models act as the agent. Returns whether they were accepted instead."""
        if isinstance(middleware, ModelFallbackMiddleware):
            # Its models take the agent's model's place, inside the guard.
            require_local(seat.name, middleware.models, {}, self.accept)
            return False
        if isinstance(middleware, ProviderToolSearchMiddleware) or hasattr(
            middleware, "classifier"
        ):
            what = f"{seat.name}'s {middleware.name} has a model or a provider's tool of its own"
            require_accepted(middleware.name, what, self.accept)
        if is_accepted(middleware.name, self.accept):
            return True
        self._has_bare |= isinstance(middleware, LLMToolSelectorMiddleware)
        # The hooks that a decorator made are on the class.
        held = [vars(middleware), dict(vars(type(middleware)))]
        self._add_held(parts_of(held, (*PARTS, BaseTool)), middleware.name, seat)
        return False

    def _add_tools(self, tools: Iterable[BaseTool], callers: Sequence[Seat]) -> None:
        for tool in tools:
            functions = [
                getattr(tool, name, None) for name in ("func", "coroutine", "_run", "_arun")
            ]
            self._terms.tools[tool.name] = Code(*functions)
            if tool.args_schema is not _ShellToolInput:
                schema = _schema(tool)
                for seat in callers:
                    self.tool(
                        seat, tool.name, schema, tool.description, functions[0] or functions[1]
                    )
            self._add_held(parts_of(tool, PARTS), tool.name, callers[0])

    def _add_held(self, parts: Iterable[object], name: str, seat: Seat) -> None:
        """In a tool or in middleware, a model acts as the agent, and an agent is its child."""
        for child in self._add_parts(list(parts), name, seat, {}):
            self.edge(seat, child)
            self.edge(child, seat)

    def _add_parts(
        self, parts: Sequence[object], name: str, parent: Seat | None, peers: Peers
    ) -> list[Seat]:
        """Returns the agents among what a node or a tool refers to."""
        seats = []
        for part in parts:
            if isinstance(part, Pregel):
                seats += self.add_graph(part, name, parent, peers)
            elif isinstance(part, GuardedModel):
                seats.append(self.adopt(part.guard.seat))
                self._has_declared = True
            elif is_accepted(name, self.accept):
                continue
            elif isinstance(part, CHAT_MODELS):
                require_local(name, part, {}, self.accept)
                self._has_bare = True
            elif isinstance(part, ToolNode):
                self._has_bare |= not ((guard := ToolGuard.of(part)) and guard.fixed)
            elif isinstance(part, BaseLanguageModel | PregelProtocol):
                what = f"{name} uses a {type(part).__name__}, which the adapter can't see into"
                require_accepted(name, what, self.accept)
        return seats

    def _add_nodes(
        self, graph: Graph, holder: str | None, parent: Seat | None, peers: Peers, seats: list[Seat]
    ) -> None:
        """Each node is an agent, but a prebuilt agent or a subgraph with one model is just one."""
        nodes = [Node(graph, name) for name in graph.nodes]
        guarded = [node for node in nodes if not is_accepted(node.name, self.accept)]
        self._codes += [node.code for node in guarded]
        speakers = [node.name for node in guarded if node.speaks or node.name in self._roles]
        whole = None
        if speakers and (is_prebuilt_agent(graph) or (holder and len(speakers) == 1)):
            named = graph.name if graph.name != "LangGraph" else holder
            whole = self.seat(named or "agent", parent)
            if is_prebuilt_agent(graph):
                self.steps.append(lambda: allow_dropped_calls(graph.nodes["agent"].bound))
        own = {name: whole or self.seat(self._unique(name, holder), parent) for name in speakers}
        heard: dict[str, list[Seat]] = {}
        near: Peers = ChainMap(heard, peers)  # type: ignore[arg-type]
        for node in nodes:
            held = self._add_parts(node.parts, node.name, parent, heard)
            heard[node.name] = [own[node.name], *held] if node.name in own else held
        models = {name: [seat] for name, seat in own.items()}
        for node in nodes:
            declared = [it.guard.seat for it in node.parts if isinstance(it, GuardedModel)]
            models[node.name] = [*models.get(node.name, ()), *declared]
        callers = list(dict.fromkeys(itertools.chain(*models.values())))
        for node in nodes:
            place = None
            if node in guarded:
                feeders = [it for name in edges_into(graph, node.name) for it in models[name]]
                acting = list(dict.fromkeys(feeders)) or callers if node.runs_calls else []
                seat = own.get(node.name) or whole or self._lone(node, holder, parent, acting)
                place = self._add_place(node, seat, acting, callers, near)
                if node.tools and not acting and not heard[node.name]:
                    seats.append(seat)
            self.steps.append(partial(Placed.install, graph.nodes[node.name], place))
        seats[:] = dict.fromkeys([*itertools.chain(*heard.values()), *seats])
        # They share the state, and in a conversation the last one's words reach the first.
        for sender, receiver in itertools.permutations(seats, 2):
            self.edge(sender, receiver)

    def _add_place(
        self, node: Node, seat: Seat, acting: list[Seat], callers: list[Seat], peers: Peers
    ) -> Place:
        """`acting` are the agents whose calls the node runs, if it runs any."""
        threads = set() if "copy_context" in node.code.names else node.code.names & THREADS
        if threads and callers and (node.speaks or node.tools):
            what = f"{node.name} uses `{min(threads)}`, where a model or a tool would be unguarded"
            way = "use `batch`, `asyncio.to_thread` or LangChain's `ContextThreadPoolExecutor`"
            require_accepted(node.name, f"{what}: {way}", self.accept)
        if node.models:
            # Options are bound around a model.
            bound = parts_of(node.steps, (*HOLDERS, *PARTS, BaseTool))
            require_local(
                seat.name, [it for it in bound if isinstance(it, HOLDERS)], {}, self.accept
            )
        guard = ModelGuard(seat, self.accept, node.code)
        owner = acting[0] if acting and not node.speaks else seat
        place = Place(node.name, owner, guard, self._terms, callers, peers)
        if node.tools:
            self._add_tools(node.tools, [seat] if node.speaks else acting or [seat])
        for tool_node in node.tool_nodes:
            if not ((earlier := ToolGuard.of(tool_node)) and earlier.fixed):
                self._add_tools(tool_node.tools_by_name.values(), acting or [seat])
                self.steps.append(ToolGuard(tool_node, place).install)
        return place

    def _lone(
        self, node: Node, holder: str | None, parent: Seat | None, acting: list[Seat]
    ) -> Seat:
        """A node with no model in sight needs a role only if it calls one, or a tool."""
        name = self._unique(node.name, holder)
        bare = [it for it in node.tool_nodes if not ((g := ToolGuard.of(it)) and g.fixed)]
        if (node.tools or bare) and not acting:
            return self.seat(name, parent)
        return Seat(name, role_name(name), self._server, self._tools, parent)

    def _unique(self, name: str, holder: str | None) -> str:
        """Subgraphs often have nodes of the same name, which are different agents."""
        return f"{holder}_{name}" if holder and name not in self._roles else name

    def _require_unprotected(self, node: ToolNode, name: str) -> None:
        if ToolGuard.of(node):
            raise Error("bad_setup", f"the tools of {name} are protected already")


def _schema(tool: BaseTool) -> Mapping[str, Any]:
    """A tool that only code calls may take objects, which no schema describes."""
    try:
        return dict(convert_to_openai_function(tool).get("parameters", {}))
    except PydanticUserError:
        return {}
