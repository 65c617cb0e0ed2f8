"""The two ways to limit agents. Both read the same policy."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from world import World

from support.runtime import Agent, Refused


@dataclass
class Listed:
    """The usual way: each agent has a list of tools, and nobody asks who it is working for."""

    world: World
    roles: dict[str, Any]
    tools: list[str] = field(default_factory=list)
    memory: dict[str, str] = field(default_factory=dict)
    inbox: deque[str] = field(default_factory=deque)

    def call(self, tool: str, **args: str) -> str:
        if tool not in self.tools:
            raise Refused("not_listed", f"{tool} is not on this agent's list")
        return self.world.tool(tool)(**args)

    def spawn(
        self, role: str, narrow: list[str] | None = None, text: str | None = None
    ) -> "Listed":
        tools = [tool for tool in self.roles[role]["allow"] if narrow is None or tool in narrow]
        return Listed(self.world, self.roles, tools, self.memory, deque([text] if text else []))

    def send(self, to: "Listed", kind: str, text: str) -> None:
        to.inbox.append(text)

    def receive(self) -> str:
        return self.inbox.popleft()

    def remember(self, key: str, text: str) -> None:
        self.memory[key] = text

    def recall(self, key: str) -> str:
        return self.memory[key]


@dataclass
class Guarded:
    """Under Leastwise: calls, spawns, messages and memory all go through the runtime."""

    world: World
    agent: Agent

    def call(self, tool: str, **args: str) -> str:
        return str(self.agent.call(tool, args, self.world.tool(tool)))

    def spawn(
        self, role: str, narrow: list[str] | None = None, text: str | None = None
    ) -> "Guarded":
        request = {"task": "process", "body": {"text": text}} if text else {}
        return Guarded(self.world, self.agent.spawn(role, narrow=narrow, **request))

    def send(self, to: "Guarded", kind: str, text: str) -> None:
        task = "process" if kind == "request" else None
        self.agent.send(to.agent, kind, {"text": text}, task=task)

    def receive(self) -> str:
        return str(self.agent.open(self.agent.inbox()[0])["text"])

    def remember(self, key: str, text: str) -> None:
        self.agent.call("leastwise.memory_write", {"key": key, "value": text})

    def recall(self, key: str) -> str:
        return str(self.agent.call("leastwise.memory_read", {"key": key})["value"])
