"""Agent Framework middleware that accounts for all that goes into a model and comes out."""

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any

from agent_framework import ChatContext, ChatMiddleware, ChatResponse, Content, Message
from agent_framework._sessions import is_local_history_conversation_id

from .._errors import Unguarded
from . import WITHHELD, Seat, current_team, digest_text, offload
from ._agent_framework_pause import Next
from ._agent_framework_tools import WAITING, Roster, continuation_names, text_of

# What the framework puts in the place of a tool's result, an answer or a prompt.
STOCK_WORDS = (
    "Error: Tool call invocation was rejected by user.",
    "Error: Tool execution was aborted by middleware before a result was produced.",
    "Error: Tool call was cancelled.",
    "Error: Function failed.",
    "Error: Argument parsing failed.",
    "Error: Function invocation limit reached before the deferred tool could run.",
    "Function invocation limit reached before a final answer could be produced.",
    "please continue.",
)


class ModelGuard(ChatMiddleware):
    """It serves one turn of one agent."""

    def __init__(self, seat: Seat, roster: Roster, prompt: object) -> None:
        self._seat, self._roster, self._prompt = seat, roster, prompt
        self._said = ""
        self.made: dict[str | None, Content] = {}

    async def process(self, context: ChatContext, call_next: Next) -> None:
        for options in (context.options or {}, context.kwargs):
            self._roster.check(self._seat.name, context.client, options)
        await offload(self._admit, context)
        admitted = list(context.messages)

        async def record(response: ChatResponse[Any]) -> None:
            await offload(self._record, context, admitted, response)

        if context.stream:
            context.stream_result_hooks.append(record)
        await call_next()
        if isinstance(context.result, ChatResponse):
            await record(context.result)

    def _admit(self, context: ChatContext) -> None:
        current_team().trust(*STOCK_WORDS, WAITING, *self._roster.words)
        self._seat.prompted(str(self._prompt or ""))
        options = dict(context.options or {})
        continued = self._is_continued(context)
        messages = list(self._take_additions(options))
        calls: set[str | None] = set()
        for message in context.messages:
            if shown := self._show(message, calls, continued):
                if shown is not message:
                    context.record_message_replacement(shown, message)
                messages.append(shown)
        context.messages, context.options = messages, options

    def _is_continued(self, context: ChatContext) -> bool:
        """A conversation that the provider keeps can't be altered, so it passes whole or not."""
        names = continuation_names(context.client)
        sources = (context.options or {}, context.kwargs)
        keys = [source[name] for source in sources for name in names if source.get(name)]
        keys = [k for k in keys if not (isinstance(k, str) and is_local_history_conversation_id(k))]
        if not all(self._seat.read(_conversation(key)).whole for key in keys):
            raise Unguarded(
                "unguarded",
                f"{self._seat.name} would continue a conversation that the provider keeps from "
                'outside this run\n  use a new session, or Team(lead, unknown="external")',
            )
        return bool(keys)

    def _take_additions(self, options: dict[str, Any]) -> Iterator[Message]:
        """A run and a context provider append to the instructions, memory among other things."""
        given, own = options.get("instructions"), self._prompt
        if not given or given == own:
            return
        added = given if isinstance(given, str) else json.dumps(given, default=str)
        if isinstance(own, str):
            added = added.removeprefix(f"{own}\n")
        shown = self._seat.read(added)
        if shown.text != added:
            del options["instructions"]
            if own:
                options["instructions"] = own
            yield Message("user", [shown.text], author_name=shown.author)

    def _show(self, message: Message, calls: set[str | None], continued: bool) -> Message | None:
        """`calls` has the ids of the calls so far that were kept."""
        contents, authors = [], set()
        for content in message.contents:
            if content.type == "function_result":
                if continued or content.call_id in calls:
                    contents.append(self._result(content))
                continue
            shown = self._seat.read(_identity(content))
            if content.type == "text":
                same = shown.text == content.text
                contents.append(content if same else Content.from_text(shown.text))
            elif shown.whole:
                contents.append(content)
                calls.add(content.call_id)
            elif message.role == "user":
                contents.append(Content.from_text(WITHHELD))
            else:
                continue
            authors.add(shown.author)
        if not contents:
            return None
        shown_message = copy.copy(message)
        shown_message.contents = contents
        if authors:
            shown_message.author_name = authors.pop() if len(authors) == 1 else "leastwise"
        spoke = message.role == "assistant" and shown_message.author_name == self._seat.name
        if not spoke and all(content.type in ("text", "data", "uri") for content in contents):
            # Nothing gets to speak as the system, or as this model, by saying that it is.
            shown_message.role = "user"
        elif message.role not in ("user", "assistant", "tool"):
            shown_message.role = "assistant"
        return message if vars(shown_message) == vars(message) else shown_message

    def _result(self, result: Content) -> Content:
        text = self._seat.read(str(result.result or "")).text
        parts = [(item.type, item.text) for item in result.items or ()]
        # Comparing a copy with it would cost more than all the rest of reading it again.
        if parts == [("text", text)] and text == result.result and not result.exception:
            return result
        return Content.from_function_result(
            result.call_id or "",
            id=result.id,
            result=text,
            exception=result.exception and "failed",
            additional_properties=result.additional_properties,
        )

    def _record(
        self, context: ChatContext, admitted: Sequence[Message], response: ChatResponse[Any]
    ) -> None:
        # The client compacts the list in place, so its summaries come of what was admitted.
        known = set(map(id, admitted))
        summaries = [message for message in context.messages if id(message) not in known]
        said: list[str] = []
        for message in (*summaries, *response.messages):
            said += [message.text, *map(_identity, message.contents)]
            for call in message.contents:
                if call.type == "function_call":
                    self.made[call.call_id] = call
                    said.append(f'Error: Requested function "{call.name}" not found.')
        # A turn's `text` runs its messages together.
        self._said += "".join(message.text for message in response.messages)
        keys = (response.conversation_id, response.response_id, response.continuation_token)
        said += [self._said, *(_conversation(key) for key in keys if key)]
        self._seat.wrote(*dict.fromkeys(said))


def _identity(content: Content) -> str:
    """The text by which the ledger knows it."""
    if content.type == "text":
        return content.text or ""
    if content.type == "function_call":
        return text_of(content)
    return digest_text(content.to_dict(exclude={"additional_properties"}))


def _conversation(key: object) -> str:
    return digest_text({"conversation": key})
