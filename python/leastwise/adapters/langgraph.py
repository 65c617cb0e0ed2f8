"""Protects LangChain's agents and LangGraph's graphs.

A compiled graph takes no more middleware, and other middleware could change a call after ours had
checked it. So this wraps each node, and the innermost step of a model and of a tool. Some of those
are private, so a version that lacks one fails at set-up.
"""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from .._errors import Error
from ._langgraph_guarded import GuardedModel
from ._langgraph_plan import GraphPlan

__all__ = ["protect", "protect_model"]

Graph = TypeVar("Graph", bound=Pregel[Any, Any, Any, Any])


def protect(
    subject: Graph,
    *,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Graph:
    """Protects an agent or a compiled graph, in place. It then works only inside a team.

    A node that calls a chat model is an agent too. An agent's role is its name, unless `roles` maps
    it to another. A tool `look` is `SERVER.look` in the policy, unless `tools` maps it to another
    name. `accept` names what may run unguarded.
    """
    if not isinstance(subject, Pregel):
        raise Error("bad_setup", "`protect` takes an agent or a compiled graph")
    plan = GraphPlan(roles, server, tools, accept)
    plan.add_graph(subject, None, None, {})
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
    plan = GraphPlan(roles, server, tools, accept)
    guard = plan.add_model(model, name, prompt, tool_node)
    plan.carry_out()
    return GuardedModel(model, guard)
