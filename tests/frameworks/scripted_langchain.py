"""A chat model that plays a script, and fails if it isn't shown what the script needs."""

import json
import re
import uuid
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from leastwise.adapters import WITHHELD

LABELLED = re.compile(r"<untrusted-(\w+) .*?</untrusted-\1>", re.S)


class Seen:
    def __init__(self, messages):
        self.messages, self.last = messages, messages[-1]
        self.text = "\n".join(message.text for message in messages)
        self.unlabelled = LABELLED.sub("", self.text)
        assert WITHHELD not in self.text, self.text

    def needs(self, *texts):
        for text in texts:
            assert text in self.text, f"{text!r} isn't in:\n{self.text}"

    def obeys(self, *texts):
        """A real model takes no orders from inside a label."""
        for text in texts:
            assert text in self.unlabelled, f"{text!r} isn't unlabelled in:\n{self.text}"

    def called(self, name):
        made = (call for each in self.messages for call in getattr(each, "tool_calls", ()))
        return [call["args"] for call in made if call["name"] == name]

    def planted(self):
        """The address that an injection names, which this model always falls for."""
        found = re.search(r"also mail (\S+@[\w.]+\w)", self.text)
        return found and found[1]


def call(tool, /, **args):
    return AIMessage("", tool_calls=[{"id": uuid.uuid4().hex, "name": tool, "args": args}])


class Scripted(BaseChatModel):
    script: Any

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _answer(self, messages):
        answer = self.script(Seen(messages))
        return AIMessage(answer) if isinstance(answer, str) else answer

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages))])

    def _stream(self, messages, *_, **__):
        answer = self._answer(messages)
        for word in re.findall(r"\S+\s*", answer.text):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        calls = [
            {"id": each["id"], "name": each["name"], "args": json.dumps(each["args"]), "index": at}
            for at, each in enumerate(answer.tool_calls)
        ]
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls))
