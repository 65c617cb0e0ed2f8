"""Measures what the LangGraph adapter adds to a late turn of a conversation and to an early one."""

import argparse
import contextlib
import gc
import json
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import leastwise
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_swarm import create_handoff_tool, create_swarm
from leastwise.adapters import WITHHELD
from leastwise.adapters.langgraph import protect

POLICY = Path(__file__).with_name("leastwise.toml")
EARLY = 10
LIMIT = 2.0


@tool
def look_up(order: str) -> str:
    """Finds an order."""
    return f"Order {order} left the warehouse on Tuesday in two parcels, and is due on Friday."


class Model(BaseChatModel):
    """It hands the user to its `peer`, if it has one, or looks up the order and then answers."""

    peer: str = ""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if any(WITHHELD in message.content for message in messages):
            sys.exit("a part of the history was withheld")
        order = next(it for it in reversed(messages) if isinstance(it, HumanMessage)).text[-32:]
        call = {"id": uuid.uuid4().hex, "name": "look_up", "args": {"order": order}}
        if self.peer and isinstance(messages[-1], HumanMessage):
            call |= {"name": f"transfer_to_{self.peer}", "args": {}}
        answer = AIMessage("", tool_calls=[call])
        if messages[-1].name == "look_up":
            if "left the warehouse" not in messages[-1].text:
                sys.exit(f"the tool didn't run: {messages[-1].text}")
            answer = AIMessage(f"Your order {order} is on its way, and should arrive on Friday.")
        return ChatResult(generations=[ChatGeneration(message=answer)])


def one_agent() -> Any:
    return create_agent(Model(), [look_up], name="support", checkpointer=InMemorySaver())


def swarm() -> Any:
    agents: list[Any] = [
        create_agent(Model(peer=peer), [look_up, create_handoff_tool(agent_name=peer)], name=name)
        for name, peer in (("sales", "support"), ("support", "sales"))
    ]
    return create_swarm(agents, default_active_agent="sales").compile(checkpointer=InMemorySaver())


class Conversation:
    """With no runtime it is plain."""

    def __init__(self, graph: Any, runtime: leastwise.Runtime | None, turns: int) -> None:
        self.graph, self.runtime, self.id = graph, runtime, uuid.uuid4().hex
        for _ in range(turns):
            self.turn()

    def turn(self) -> float:
        """In milliseconds."""
        text = f"Could you tell me what became of my order {uuid.uuid4().hex}"
        start = time.perf_counter()
        team: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if self.runtime:
            team = self.runtime.team("team", request=text, conversation=self.id, user="ada")
        with team:
            config = {"configurable": {"thread_id": self.id}}
            self.graph.invoke({"messages": [("user", text)]}, config, durability="exit")
        return (time.perf_counter() - start) * 1000


def measure(build: Callable[[], Any], state: Path, late: int, samples: int) -> dict[str, float]:
    """The turns that are timed lie around the early and the late one, and take turns."""
    with leastwise.start(POLICY, state) as runtime:
        sides = {"plain": (build(), None), "protected": (protect(build()), runtime)}
        old = {side: Conversation(*made, late - samples // 2 - 1) for side, made in sides.items()}
        times: dict[str, list[float]] = {}
        for sample in range(samples):
            # Each early conversation is timed at its 8th to 12th turn.
            if sample % 5 == 0:
                young = {side: Conversation(*made, EARLY - 3) for side, made in sides.items()}
            cases = [(f"early_{side}", each) for side, each in young.items()]
            cases += [(f"late_{side}", each) for side, each in old.items()]
            # What the checkpointer has piled up would be searched in whichever turn came next.
            gc.collect()
            gc.freeze()
            for name, conversation in random.sample(cases, len(cases)):
                times.setdefault(name, []).append(conversation.turn())
        for _ in range(5):
            with leastwise.start(POLICY, state) as old["protected"].runtime:
                times.setdefault("cold_protected", []).append(old["protected"].turn())
            times.setdefault("cold_plain", []).append(old["plain"].turn())
    figures = {name: statistics.median(each) for name, each in times.items()}
    for age in ("early", "late", "cold"):
        figures[f"{age}_added"] = figures[f"{age}_protected"] - figures[f"{age}_plain"]
    return figures | {"ratio": figures["late_added"] / figures["early_added"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turn", type=int, default=200, help="the late turn")
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        results = {
            build.__name__: measure(build, Path(folder, "state"), options.turn, options.samples)
            for build in (one_agent, swarm)
        }
    if options.json:
        print(json.dumps(results))
    else:
        turns = {"early": EARLY, "late": options.turn, "cold": f"{options.turn}, cold"}
        print(f"{'p50 ms':10} {'turn':>10} {'plain':>8} {'protected':>10} {'added':>8}")
        for name, figures in results.items():
            for age, turn in turns.items():
                plain, protected = figures[f"{age}_plain"], figures[f"{age}_protected"]
                print(
                    f"{name:10} {turn:>10} {plain:8.1f} {protected:10.1f} {protected - plain:8.1f}"
                )
            print(f"{name:10} late against early: {figures['ratio']:.2f}")
    if any(figures["ratio"] > LIMIT for figures in results.values()):
        sys.exit(f"the late turn costs the adapter more than {LIMIT:g} times the early one")


if __name__ == "__main__":
    main()
