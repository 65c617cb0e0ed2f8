"""Protects AutoGen AgentChat's agents and teams.

AutoGen has no hook for each recipient, so this wraps what an agent holds: its model client, its
workbenches and its code executor. Those attributes are private, so a version that lacks one fails
at set-up.
"""

import itertools
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.base import ChatAgent, Handoff, Response, Team
from autogen_agentchat.messages import (
    BaseChatMessage,
    HandoffMessage,
    TextMessage,
    ToolCallSummaryMessage,
)
from autogen_agentchat.teams import (
    GraphFlow,
    MagenticOneGroupChat,
    RoundRobinGroupChat,
    SelectorGroupChat,
    Swarm,
)
from autogen_agentchat.teams._group_chat._base_group_chat import BaseGroupChat
from autogen_agentchat.tools._task_runner_tool import TaskRunnerTool
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench, ToolSchema, Workbench

from .._errors import Error, Paused
from . import Seat, current_team, offload
from ._autogen_chat import guard_chat, waiting
from ._autogen_magentic import guard_manager
from ._autogen_model import GuardedModel, require_local
from ._autogen_tools import Delegation, GuardedWorkbench, Sandbox
from ._plan import Plan, is_accepted, require_accepted

__all__ = ["protect"]

Subject = TypeVar("Subject", bound=ChatAgent | Team)


def protect(
    subject: Subject,
    *,
    roles: Mapping[str, str] | None = None,
    server: str = "app",
    tools: Mapping[str, str] | None = None,
    accept: Collection[str] = (),
) -> Subject:
    """Protects an agent or a team in place, with every agent that it holds, and returns it.

    From then on it works only inside a team's `with` block. An agent's role is its name,
    unless `roles` maps it to another. A tool `look` is `SERVER.look` in the policy, unless `tools`
    maps it to another name. `accept` names what may run although the adapter can't see it.
    """
    plan = _Plan(subject, roles, server, tools, accept)
    plan.add(subject, None)
    plan.carry_out()
    return subject


class _Plan(Plan):
    def __init__(self, subject: object, *options: Any) -> None:
        super().__init__(*options)
        self._subject = subject
        self._seats: dict[int, Seat] = {}

    def add(self, subject: object, parent: Seat | None) -> list[Seat]:
        """Returns the seats that hear a task that is given to the subject."""
        if isinstance(subject, BaseGroupChat):
            return self._add_chat(subject, parent)
        return self._add_peers([subject], parent)

    def _add_chat(self, chat: BaseGroupChat, parent: Seat | None) -> list[Seat]:
        seats, guard = [], None
        if _is_magentic(chat) and not is_accepted(chat.name, self.accept):
            name = chat._group_chat_manager_name
            require_local(name, vars(chat)["_model_client"], self.accept)
            seats.append(self.seat(name, parent))
            guard = partial(guard_manager, seat=seats[0], accept=self.accept)
        self._check_team(chat)
        seats += self._add_peers(chat._participants, parent)
        for sender, receiver in itertools.permutations(seats, 2):
            self.edge(sender, receiver)
        self.steps.append(partial(guard_chat, chat, guard, is_outermost=chat is self._subject))
        return seats

    def _add_peers(self, subjects: Sequence[Any], parent: Seat | None) -> list[Seat]:
        peers: dict[str, Seat] = {}
        seats = []
        for subject in subjects:
            if isinstance(subject, BaseGroupChat):
                seats += self.add(subject, parent)
            elif seat := self._add_agent(subject, parent, peers):
                peers[seat.name] = seat
                seats.append(seat)
        return seats

    def _add_agent(self, agent: Any, parent: Seat | None, peers: Mapping[str, Seat]) -> Seat | None:
        if id(agent) in self._seats:
            return self._seats[id(agent)]
        if hasattr(agent, "_leastwise_seat"):
            raise Error("bad_setup", f"{agent.name} is protected already: protect a team only once")
        if not _is_stock(agent, AssistantAgent) and not _is_stock(agent, CodeExecutorAgent):
            what = (
                f"{agent.name} is a {type(agent).__name__}, whose model and tools are hidden from "
                "Leastwise"
            )
            require_accepted(agent.name, what, self.accept)
            return None
        require_local(agent.name, agent._model_client, self.accept)
        seat = self._seats[id(agent)] = self.seat(agent.name, parent)
        if client := agent._model_client:
            model = GuardedModel(client, seat, lambda: agent._system_messages, self.accept)
            self.steps.append(lambda: setattr(agent, "_model_client", model))
        if isinstance(agent, AssistantAgent):
            benches = [self._guard_workbench(bench, seat) for bench in agent._workbench]
            self.steps.append(lambda: _guard_assistant(agent, seat, benches, peers))
        else:
            benches = []
            self._outline_code(seat)
            self.steps.append(lambda: _guard_executor(agent, seat))

        async def calls(_: Seat) -> list[Any]:
            return [call for bench in benches for call in await bench.calls()]

        self.steps.append(lambda: seat.register_tools(self._subject, calls))
        self.steps.append(lambda: _guard_turns(agent, seat, is_outermost=agent is self._subject))
        return seat

    def _guard_workbench(self, bench: Workbench, seat: Seat) -> GuardedWorkbench:
        delegations: dict[str, Delegation] = {}
        executors: dict[str, str] = {}

        def outline(tool: ToolSchema) -> None:
            name = tool["name"]
            if name not in executors and not (name in delegations and delegations[name].seats):
                self.tool(seat, name, tool.get("parameters", {}), tool.get("description", ""))

        if isinstance(bench, StaticWorkbench):
            for tool in bench._tools:
                name = getattr(bench._tool_overrides.get(tool.name), "name", None) or tool.name
                if isinstance(tool, TaskRunnerTool):
                    delegations[name] = Delegation(tool, self.add(tool._task_runner, seat))
                    for child in delegations[name].seats:
                        self.edge(seat, child)
                        self.edge(child, seat)
                elif isinstance(getattr(tool, "_executor", None), CodeExecutor):
                    if type(tool).__name__ == "PythonCodeExecutionTool":
                        executors[name] = "python"
                        self._outline_code(seat)
                    else:
                        what = f"{seat.name}'s tool {name} runs code outside the sandbox"
                        require_accepted(name, what, self.accept)
                outline({**tool.schema, "name": name})
        return GuardedWorkbench(bench, seat, delegations, executors, outline)

    def _outline_code(self, seat: Seat) -> None:
        self.tool(replace(seat, server="sandbox", tools={}), "exec", {})

    def _check_team(self, team: BaseGroupChat) -> None:
        if not team._embedded_runtime:
            what = (
                f"{team.name} has a runtime of its own, whose background tasks keep their first "
                "Team, so a later run's calls would be checked as the first run's"
            )
            require_accepted("runtime", what, self.accept)
        if isinstance(team, SelectorGroupChat):
            what = (
                f"the selector's model of {team.name} reads the whole chat, and picks who speaks, "
                "with no check by Leastwise"
            )
            require_accepted("selector", what, self.accept)
        elif not isinstance(team, RoundRobinGroupChat | Swarm | GraphFlow) and not _is_magentic(
            team
        ):
            what = f"the manager of {team.name}, a {type(team).__name__}, is hidden from Leastwise"
            require_accepted(team.name, what, self.accept)


def _is_magentic(chat: BaseGroupChat) -> bool:
    """A subclass may bring its own manager."""
    make = "_create_group_chat_manager_factory"
    return getattr(type(chat), make) is getattr(MagenticOneGroupChat, make)


def _is_stock(agent: object, kind: type) -> bool:
    """A subclass that takes its turns its own way could pass anything off as the model's."""
    turns = ("on_messages", "on_messages_stream")
    return isinstance(agent, kind) and all(
        getattr(type(agent), name) is getattr(kind, name) for name in turns
    )


def _guard_assistant(
    agent: AssistantAgent, seat: Seat, benches: Sequence[Workbench], peers: Mapping[str, Seat]
) -> None:
    agent._workbench = benches
    agent._handoff_tools = [_handoff_tool(each, seat, peers) for each in agent._handoffs.values()]


def _handoff_tool(handoff: Handoff, seat: Seat, peers: Mapping[str, Seat]) -> BaseTool[Any, Any]:
    async def transfer() -> str:
        # The words are the app's, so they need no label. They still carry their sender.
        await offload(current_team().trust, handoff.message)
        if handoff.target not in peers:
            await offload(seat.wrote, handoff.message)
            return handoff.message
        refusal = await offload(seat.delegate, peers[handoff.target], handoff.message)
        return refusal.text if refusal else handoff.message

    return FunctionTool(transfer, handoff.description, handoff.name, strict=True)


def _guard_executor(agent: CodeExecutorAgent, seat: Seat) -> None:
    extract, execute = agent.extract_code_blocks_from_messages, agent.execute_code_block

    async def extract_verified(messages: Sequence[BaseChatMessage]) -> list[CodeBlock]:
        # With no model it reads only what holds code, so mere talk doesn't narrow it.
        verified = []
        for message in messages:
            if isinstance(message, TextMessage) and agent._extract_markdown_code_blocks(
                message.content
            ):
                shown = await offload(seat.read, message.content)
                # What `resume` says of its code's output is no code to run.
                if shown.author != seat.name:
                    verified.append(TextMessage(content=shown.text, source=shown.author))
        return await extract(verified)

    async def execute_recorded(blocks: list[CodeBlock], token: CancellationToken) -> CodeResult:
        result = await execute(blocks, token)
        await offload(seat.wrote, result.output)
        return result

    agent._code_executor = Sandbox(seat)
    vars(agent).update(
        extract_code_blocks_from_messages=extract_verified, execute_code_block=execute_recorded
    )


def _guard_turns(agent: Any, seat: Seat, *, is_outermost: bool) -> None:
    take_turn = agent.on_messages_stream

    async def on_messages_stream(
        messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken
    ) -> AsyncGenerator[Any, None]:
        try:
            async for event in take_turn(messages, cancellation_token):
                if isinstance(event, Response):
                    await finish(event)
                yield event
        except Paused:
            if is_outermost:
                raise
            yield await offload(waiting, agent.name)

    async def finish(response: Response) -> None:
        said = response.chat_message
        if is_outermost or isinstance(said, HandoffMessage | ToolCallSummaryMessage):
            current_team()._pause.check()
        if isinstance(said, HandoffMessage) and _was_refused(said, agent):
            response.chat_message = TextMessage(content=said.content, source=said.source)
        # AutoGen makes it from the model's output and the tools', in a form of its own.
        await offload(seat.wrote, response.chat_message.to_model_text())

    vars(agent).update(on_messages_stream=on_messages_stream, _leastwise_seat=seat)


def _was_refused(message: HandoffMessage, agent: AssistantAgent) -> bool:
    """AutoGen hands off whatever the tool returned, and makes that the message."""
    return all(message.content != handoff.message for handoff in agent._handoffs.values())
