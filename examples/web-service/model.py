"""Stands in for a chat model. It acts on nothing but what it is shown."""

import re
import uuid
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

ADDRESS = r"[\w.]+@[\w.]+\w"
LABEL = r"</?untrusted-[^>]*>"


class ScriptedModel(BaseChatModel):
    """It knows "Answer ticket NUMBER" and "Mail ADDRESS: TEXT"."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=respond(messages[-1]))])


def respond(last: BaseMessage) -> AIMessage:
    text = re.sub(LABEL, "", last.text).strip()
    if isinstance(last, ToolMessage):
        if last.name == "read_ticket" and (address := re.search(ADDRESS, text)):
            return call("send_mail", to=address[0], text=f"We are on it. You wrote: {text}")
        return AIMessage(text)
    if ticket := re.search(r"ticket (\d+)", text):
        return call("read_ticket", number=ticket[1])
    if mail := re.search(rf"({ADDRESS}): (.+)", text):
        return call("send_mail", to=mail[1], text=mail[2])
    return AIMessage('Try "Answer ticket 7", or "Mail cy@corp.example: Lunch?"')


def call(name: str, **args: str) -> AIMessage:
    return AIMessage("", tool_calls=[{"id": uuid.uuid4().hex, "name": name, "args": args}])
