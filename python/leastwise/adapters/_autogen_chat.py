"""The manager of an AutoGen group chat: it stops at a pause, and goes on from there."""

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

from autogen_agentchat.base import Response, TaskResult, TerminationCondition
from autogen_agentchat.messages import BaseChatMessage, StopMessage, TextMessage
from autogen_agentchat.teams import GraphFlow, MagenticOneGroupChat
from autogen_agentchat.teams._group_chat._base_group_chat import BaseGroupChat
from autogen_agentchat.teams._group_chat._base_group_chat_manager import BaseGroupChatManager
from autogen_agentchat.teams._group_chat._events import GroupChatAgentResponse, GroupChatStart
from autogen_core import AgentId, DefaultTopicId, MessageContext, rpc

from .._errors import Error
from . import current_team

WAITING = "Leastwise: this turn is paused, and waits for a person."
MARK = {"leastwise": "paused"}


def waiting(name: str) -> Response:
    """Ends a turn that a pause cut short, so that the chat's state can be saved."""
    current_team().trust(WAITING)
    return Response(chat_message=TextMessage(content=WAITING, source=name, metadata=dict(MARK)))


def guard_chat(
    chat: BaseGroupChat, guard_manager: Callable[[Any], None] | None, *, is_outermost: bool
) -> None:
    """AutoGen makes the manager at the first run, or when a state is loaded before `protect`."""
    run = chat.run_stream

    async def run_stream(**options: Any) -> AsyncGenerator[Any, None]:
        if guard_manager or _can_pause():
            manager = await _manager_of(chat)
            if not vars(manager).get("_leastwise_guarded"):
                if guard_manager:
                    guard_manager(manager)
                _make_pausable(chat, manager)
                manager._leastwise_guarded = True
        result = None
        async for event in run(**options):
            if isinstance(event, TaskResult):
                result = event
            else:
                yield event
        # By now the chat has stopped running. An inner chat just ends, and the outer one follows.
        if is_outermost and _can_pause():
            current_team()._pause.check()
        yield result

    vars(chat)["run_stream"] = run_stream


def _can_pause() -> bool:
    try:
        return current_team()._pauses
    except Error:
        return False


async def _manager_of(chat: BaseGroupChat) -> Any:
    if not chat._initialized:
        await chat._init(chat._runtime)
    id = AgentId(chat._group_chat_manager_topic_type, chat._team_id)
    return await chat._runtime.try_get_underlying_agent_instance(id, BaseGroupChatManager)


def _make_pausable(chat: BaseGroupChat, manager: Any) -> None:
    manager._termination_condition = _OrPaused(manager._termination_condition)
    if isinstance(chat, MagenticOneGroupChat):
        manager._handlers[GroupChatStart].insert(0, _go_on_with_the_plan)
    elif isinstance(chat, GraphFlow):
        _stay_at_the_node(chat, manager)
    else:
        _give_back_the_floor(chat, manager)


class _OrPaused(TerminationCondition):
    def __init__(self, own: TerminationCondition | None) -> None:
        self._own = own

    @property
    def terminated(self) -> bool:
        return bool(self._own and self._own.terminated)

    async def __call__(self, messages: Sequence[Any]) -> StopMessage | None:
        if not _can_pause():
            return await self._own(messages) if self._own else None
        if current_team()._pause.is_on:
            return StopMessage(content=WAITING, source="leastwise")
        # A word such as TERMINATE in a call's arguments isn't meant for the chat.
        others = [message for message in messages if not _is_resumption(message)]
        return await self._own(others) if self._own and others else None

    async def reset(self) -> None:
        if self._own:
            await self._own.reset()


def _give_back_the_floor(chat: BaseGroupChat, manager: Any) -> None:
    select = manager.select_speaker

    async def select_speaker(thread: Sequence[Any]) -> Any:
        if len(thread) > 1 and _is_resumption(thread[-1]) and (name := _waiter(chat, thread[-2])):
            return [name]
        return await select(thread)

    manager.select_speaker = select_speaker


def _stay_at_the_node(chat: BaseGroupChat, manager: Any) -> None:
    advance = manager.update_message_thread

    async def update_message_thread(messages: Sequence[Any]) -> None:
        if name := _waiter(chat, messages[-1]):
            await BaseGroupChatManager.update_message_thread(manager, messages)
            manager._ready.append(name)
        else:
            await advance(messages)

    manager.update_message_thread = update_message_thread


def _resumes(start: GroupChatStart, _: MessageContext) -> bool:
    return any(map(_is_resumption, start.messages or ()))


@rpc(match=_resumes)
async def _go_on_with_the_plan(self: Any, message: GroupChatStart, ctx: MessageContext) -> None:
    """Magentic-One takes any other input for a new task, and forgets all that was done."""
    if not self._task:
        raise Error("bad_setup", "load the state that was saved at the pause before going on")
    for each in message.messages or ():
        await self.update_message_thread([each])
        await self._output_message_queue.put(each)
        said = GroupChatAgentResponse(response=Response(chat_message=each), name=self._name)
        await self.publish_message(said, DefaultTopicId(type=self._group_topic_type))
    await self._orchestrate_step(ctx.cancellation_token)


def _is_resumption(message: object) -> bool:
    resumed = current_team()._pause.resumed if _can_pause() else ""
    return bool(resumed) and isinstance(message, BaseChatMessage) and resumed in message.to_text()


def _waiter(chat: BaseGroupChat, message: Any) -> str | None:
    """The participant whose turn this message cut short."""
    if message.metadata != MARK:
        return None
    return next((each.name for each in chat._participants if _holds(each, message.source)), None)


def _holds(participant: Any, name: str) -> bool:
    if isinstance(participant, BaseGroupChat):
        return any(_holds(each, name) for each in participant._participants)
    return bool(participant.name == name)
