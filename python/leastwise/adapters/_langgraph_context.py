"""Makes the messages that a model is given. The graph's state is left as it is."""

import copy
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from .._member import Member, Shown
from .._team import current_team
from . import WITHHELD, Seat, call_text, digest_text
from ._langgraph_pause import close_dropped_calls
from ._wording import Wording

Calls = dict[str | None, str | None]

# `langgraph-supervisor` makes up a call and its result, with these words, after each worker.
HANDED_BACK = re.compile(r"(?:Transferring|Successfully transferred) back to ([\w -]{1,64})")
UUID = re.compile(r"[0-9a-f-]{36}")


class Admitted(NamedTuple):
    """What a member was given for a message that had these `fields`, and the calls in that."""

    fields: tuple[object, ...]
    messages: list[AnyMessage]
    calls: Calls


# By message id. A member has carried a message's writers since it first read it.
_histories: weakref.WeakKeyDictionary[Member, dict[str, Admitted]] = weakref.WeakKeyDictionary()


class Context:
    """For one call of a model. With no `wording`, only `prompt` is the agent's own."""

    def __init__(self, seat: Seat, prompt: str, wording: Wording | None) -> None:
        self._seat, self._prompt, self._wording = seat, prompt, wording
        # It raises outside a team, so that no model is called there.
        self._history = _histories.setdefault(seat._member(), {})
        self._whole = True

    def admit(self, messages: Sequence[BaseMessage]) -> list[AnyMessage]:
        """A long history comes here before every call, so an old message costs one comparison."""
        admitted: list[AnyMessage] = []
        # The names of the calls so far that were kept and still lack their results.
        calls: Calls = {}
        history = self._history
        for message in messages:
            held = message.__dict__
            answers = held.get("tool_call_id")
            if answers is not None and answers not in calls:
                continue
            extra, made = held["additional_kwargs"], held.get("tool_calls")
            fields = (held["type"], held["content"], extra, made, answers)
            known = history.get(held["id"])
            if known is None or known.fields != fields:
                known = self._first_sight(message, fields, calls, first=not admitted)
            admitted += known.messages
            if known.calls:
                calls.update(known.calls)
            elif answers is not None:
                del calls[answers]
        return close_dropped_calls(admitted) if calls else admitted

    def system(self, message: SystemMessage) -> SystemMessage:
        if self._wording is None:
            text = self._seat.read_prompt(message.text, self._prompt)
        else:
            self._seat.prompted(self._prompt)
            pieces = message.text.split(self._prompt) if self._prompt else [message.text]
            text = self._prompt.join(self._read(piece).text for piece in pieces)
        # Text blocks that passed keep their options, such as `cache_control`.
        if text == message.text and all(_text_in(part) is not None for part in _parts(message)):
            return SystemMessage(message.content)
        return SystemMessage(text)

    def takes(self, texts: Sequence[str]) -> bool:
        """Reads what code made a call's arguments of, and says whether none was withheld."""
        for text in texts:
            self._read(text, self._seat.read_filling)
        return self._whole

    def _first_sight(
        self, message: BaseMessage, fields: tuple[object, ...], calls: Calls, *, first: bool
    ) -> Admitted:
        self._whole = True
        shown: list[AnyMessage]
        made: Calls = {}
        if isinstance(message, AIMessage):
            shown = [*self._answer(message, made)]
        elif isinstance(message, ToolMessage):
            id = message.tool_call_id
            fixed = self._is_handed_back(message, calls[id])
            text = message.text if fixed else self._read(message.text).text
            shown = [ToolMessage(text, tool_call_id=id, name=calls[id], status=message.status)]
        elif isinstance(message, SystemMessage) and self._is_own(message, first):
            return Admitted(fields, [self.system(message)], {})
        else:
            shown = [self._human(message)]
        # What was withheld may yet become known.
        if message.id and self._whole:
            self._history[message.id] = Admitted(copy.deepcopy(fields), shown, made)
        return Admitted(fields, shown, made)

    def _read(self, text: str, read: Callable[[str], Shown] | None = None) -> Shown:
        """The agent's own fixed words pass as they are, and what lies between them is read."""
        seat = self._seat
        pieces = list(self._wording.split(text, seat.knows)) if self._wording else []
        if not any(fixed for _, fixed in pieces):
            return self._note((read or seat.read)(text))
        seat.prompted(*(piece for piece, fixed in pieces if fixed))
        texts = (p if fixed else self._note(seat.read_filling(p)).text for p, fixed in pieces)
        return Shown("".join(texts), "user")

    def _note(self, shown: Shown) -> Shown:
        self._whole &= shown.whole
        return shown

    def _is_own(self, message: SystemMessage, first: bool) -> bool:
        """Any other system message doesn't get to speak as the system."""
        text, prompt = message.text, self._prompt
        if self._wording is None:
            return first and bool(prompt) and text == prompt
        if prompt and prompt in text:
            return first
        pieces = [each for each in self._wording.split(text, self._seat.knows) if each[0].strip()]
        own = [fixed or self._seat.is_hosts(piece) for piece, fixed in pieces]
        return any(own) if first else all(own)

    def _answer(self, message: AIMessage, calls: Calls) -> list[AIMessage]:
        made = [*message.tool_calls, *message.invalid_tool_calls]
        id, tool = (made[0]["id"] or "", made[0]["name"]) if len(made) == 1 else ("", None)
        if UUID.fullmatch(id) and self._is_handed_back(message, tool):
            calls[id] = tool
            return [AIMessage(message.text, tool_calls=[{"id": id, "name": tool, "args": {}}])]
        said = self._read(message.text)
        shown = [self._note(self._seat.read(text_of(call))) for call in made]
        kept = [call for call, each in zip(made, shown, strict=True) if each.whole]
        calls.update((call["id"], call["name"]) for call in kept)
        authors = [each.author for each in (said, *shown) if each.text.strip()]
        name = self._seat.name
        # A provider wants its own reasoning and signatures back, so what is intact stays whole.
        if set(authors) == {name} and self._seat.is_author(fingerprint(message)):
            return [message.model_copy(update={"name": _spelt(name)}, deep=True)]
        if not kept and not said.text.strip():
            return []
        valid = copy.deepcopy([call for call in message.tool_calls if call in kept])
        invalid = [{**c, "error": None} for c in message.invalid_tool_calls if c in kept]
        author = _spelt(authors[0])
        return [AIMessage(said.text, name=author, tool_calls=valid, invalid_tool_calls=invalid)]

    def _is_handed_back(self, message: BaseMessage, tool: str | None) -> bool:
        """They must name a member, so that nobody can put words of their own there."""
        said = "__is_handoff_back" in message.response_metadata and message.text
        found = HANDED_BACK.fullmatch(said) if said else None
        if not found or found[1] not in current_team().agents:
            return False
        return tool == "transfer_back_to_" + "_".join(found[1].lower().split())

    def _human(self, message: BaseMessage) -> HumanMessage:
        if isinstance(message.content, str):
            shown = self._read(message.content)
            name = None if shown.author == "user" else _spelt(shown.author)
            return HumanMessage(shown.text, name=name)
        return HumanMessage([self._part(part) for part in message.content])

    def _part(self, part: str | dict[Any, Any]) -> str | dict[Any, Any]:
        if (text := _text_in(part)) is not None:
            return {"type": "text", "text": self._read(text).text}
        if self._note(self._seat.read(digest_text(part))).whole:
            return copy.deepcopy(part)
        return {"type": "text", "text": WITHHELD}


def text_of(call: Mapping[str, Any]) -> str:
    return call_text(call["name"] or "", call["args"] or {}, call["id"] or "")


def fingerprint(message: AIMessage) -> str:
    calls = [*map(text_of, message.tool_calls), *message.invalid_tool_calls]
    return digest_text(
        [message.content, message.additional_kwargs, message.response_metadata, calls]
    )


def _spelt(name: str) -> str:
    """OpenAI refuses a message whose name has one of these, as a node's may."""
    return re.sub(r"[\s<|\\/>]", "_", name)


def _parts(message: BaseMessage) -> Sequence[str | dict[Any, Any]]:
    return [message.content] if isinstance(message.content, str) else message.content


def _text_in(part: str | dict[Any, Any]) -> str | None:
    if isinstance(part, str):
        return part
    return str(part.get("text", "")) if part.get("type") == "text" else None
