"""Protects AutoGen AgentChat's agents and teams.

AutoGen has no hook for each recipient, so this wraps what an agent holds: its model client, its
workbenches and its code executor. Those attributes are private, so a version that lacks one fails
at set-up.
"""

from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from typing import Any, TypeVar

from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.base import ChatAgent, Handoff, Response, Team
from autogen_agentchat.messages import BaseChatMessage, HandoffMessage, TextMessage
from autogen_agentchat.teams import GraphFlow, RoundRobinGroupChat, SelectorGroupChat, Swarm
from autogen_agentchat.teams._group_chat._base_group_chat import BaseGroupChat
from autogen_agentchat.tools._task_runner_tool import TaskRunnerTool
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench, Workbench

from .._errors import Error
from . import Seat, offload
from ._autogen_model import GuardedModel, require_local
from ._autogen_tools import Delegation, GuardedWorkbench, Sandbox
from ._plan import Plan, require_accepted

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

    From then on it works only inside `with leastwise.Team(lead):`. An agent's role is its name,
    unless `roles` maps it to another. A tool `look` is `SERVER.look` in the policy, unless `tools`
    maps it to another name. `accept` names what may run although the adapter can't see it.
    """
    plan = _Plan(roles, server, tools, accept)
    plan.add(subject, None)
    plan.carry_out()
    return subject


class _Plan(Plan):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._seats: dict[int, Seat] = {}

    def add(self, subject: object, parent: Seat | None) -> list[Seat]:
        """Returns the seats that hear a task that is given to the subject."""
        if isinstance(subject, BaseGroupChat):
            self._check_team(subject)
            return self._add_peers(subject._participants, parent)
        return self._add_peers([subject], parent)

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
            what = f"{agent.name} is a {type(agent).__name__}, whose model and tools are hidden"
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
            self.steps.append(lambda: _guard_executor(agent, seat))
        self.steps.append(lambda: _guard_turns(agent, seat))
        return seat

    def _guard_workbench(self, bench: Workbench, seat: Seat) -> Workbench:
        delegations, executors = {}, {}
        if isinstance(bench, StaticWorkbench):
            for tool in bench._tools:
                name = getattr(bench._tool_overrides.get(tool.name), "name", None) or tool.name
                if isinstance(tool, TaskRunnerTool):
                    delegations[name] = Delegation(tool, self.add(tool._task_runner, seat))
                elif isinstance(getattr(tool, "_executor", None), CodeExecutor):
                    if type(tool).__name__ == "PythonCodeExecutionTool":
                        executors[name] = "python"
                    else:
                        what = f"{seat.name}'s tool {name} runs code outside the sandbox"
                        require_accepted(name, what, self.accept)
        return GuardedWorkbench(bench, seat, delegations, executors)

    def _check_team(self, team: BaseGroupChat) -> None:
        if not team._embedded_runtime:
            what = f"{team.name} has a runtime of its own, whose tasks keep their first Team"
            require_accepted("runtime", what, self.accept)
        if isinstance(team, SelectorGroupChat):
            what = f"the selector's model of {team.name} reads the whole chat, and picks who speaks"
            require_accepted("selector", what, self.accept)
        elif not isinstance(team, RoundRobinGroupChat | Swarm | GraphFlow):
            what = f"the manager of {team.name}, a {type(team).__name__}, is hidden"
            require_accepted(team.name, what, self.accept)


def _is_stock(agent: object, kind: type) -> bool:
    """A subclass that takes its turns its own way could pass anything off as the model's."""
    turns = ("on_messages", "on_messages_stream")
    return isinstance(agent, kind) and all(
        getattr(type(agent), name) is getattr(kind, name) for name in turns
    )


def _guard_assistant(
    agent: AssistantAgent, seat: Seat, benches: list[Workbench], peers: Mapping[str, Seat]
) -> None:
    agent._workbench = benches
    agent._handoff_tools = [_handoff_tool(each, seat, peers) for each in agent._handoffs.values()]


def _handoff_tool(handoff: Handoff, seat: Seat, peers: Mapping[str, Seat]) -> BaseTool[Any, Any]:
    async def transfer() -> str:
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


def _guard_turns(agent: Any, seat: Seat) -> None:
    take_turn = agent.on_messages_stream

    async def on_messages_stream(
        messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken
    ) -> AsyncGenerator[Any, None]:
        async for event in take_turn(messages, cancellation_token):
            if isinstance(event, Response):
                said = event.chat_message
                if isinstance(said, HandoffMessage) and _was_refused(said, agent):
                    event.chat_message = TextMessage(content=said.content, source=said.source)
                # AutoGen makes it from the model's output and the tools', in a form of its own.
                await offload(seat.wrote, event.chat_message.to_model_text())
            yield event

    vars(agent).update(on_messages_stream=on_messages_stream, _leastwise_seat=seat)


def _was_refused(message: HandoffMessage, agent: AssistantAgent) -> bool:
    """AutoGen hands off whatever the tool returned, and makes that the message."""
    return all(message.content != handoff.message for handoff in agent._handoffs.values())
