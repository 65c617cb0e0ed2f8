"""A framework agent's place in whichever team is in scope."""

import contextlib
import functools
import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import _resume, _tools
from .._agent import segment
from .._errors import Denied, Error, NeedsApproval, ToolError
from .._member import Member, Shown
from .._team import current_team
from .._values import Approval, Permit, Result, from_json, with_handles

NOT_AN_OBJECT = "Error: the arguments must be a JSON object."
LANGUAGES = {"py": "python", "python3": "python", "sh": "bash", "shell": "bash"}

log = logging.getLogger("leastwise")


@dataclass(frozen=True)
class Outcome:
    """A tool result for the model. `exit_code` is that of code that ran.

    With a `question`, the call waits for a person, and the app should pause. It is JSON, and its
    `approval` is the question's id. On resuming, have the same call decided again.
    """

    text: str
    failed: bool = False
    exit_code: int | None = None
    question: dict[str, Any] | None = None


@dataclass(frozen=True)
class Ticket:
    """An allowed call. Run the tool with `args`, and then `report`."""

    args: dict[str, Any]
    _member: Member = field(repr=False)
    _permit: Permit = field(repr=False)
    _since: int = field(repr=False)

    @property
    def id(self) -> str:
        """The call's id, by which `Seat.resume` finds it again."""
        return self._permit.id

    def report(self, result: object = None, *, error: object = None) -> Outcome:
        """Records what the tool returned or raised, and labels it. It never raises."""
        agent = self._member.agent
        try:
            if error is not None:
                failure = _tools.failure(agent, self._permit, error)
                return _tool_failed(self._member, failure, self._since)
            outcome = _tools.success(agent, self._permit, result)
            return _delivered(self._member, outcome, self._since)
        except Exception as stopped:
            return _failed(self._member, stopped, ran=True)


@dataclass(frozen=True, eq=False)
class Seat:
    """It holds nothing of any run, so runs that share a framework agent share no mark or right.

    A tool `look` is `SERVER.look` in the policy, unless `tools` maps it to another name. The agent
    is spawned by `parent`'s, or else by the team's lead.
    """

    name: str
    role: str
    server: str = "app"
    tools: Mapping[str, str] = field(default_factory=dict)
    parent: "Seat | None" = None

    def read(self, text: str) -> Shown:
        """What the model may see of text that is about to enter its context.

        Another member's text is sent and opened once: as a note, or else as a report. Text made of
        several pieces is taken piece by piece, so give a template's own words to `Team.trust`.
        For what can't be altered, such as an image's digest, keep it only if the answer is `whole`.

        It raises if there is no team or no verdict. The model must not be called then.
        """
        return self._member().read(text)

    def wrote(self, *texts: str) -> None:
        """Records this agent's output. Pass only what came of content that it has `read`."""
        self._member().wrote(*texts)

    def is_author(self, text: str) -> bool:
        """Whether this agent wrote just this text. Unlike `read`, it changes nothing."""
        return self._member().is_author(text)

    def has_written(self, text: str) -> bool:
        """As `is_author`, but it spawns nobody, so it can be asked of a seat that may never act."""
        return current_team()._roster.has_written(self, text)

    def knows(self, text: str) -> bool:
        """Whether the user, the host or a member said just this text."""
        return current_team()._roster.history.ledger.entry(text) is not None

    def is_hosts(self, text: str) -> bool:
        """Whether the host gave just this text to `Team.trust`."""
        entry = current_team()._roster.history.ledger.entry(text)
        return entry is not None and entry.by_host

    def shows_formatted(self) -> bool:
        """Whether the team is one of `Runtime.team`, which shows text that code put together."""
        return current_team()._roster.unknown == "show"

    def read_filling(self, text: str) -> Shown:
        """As `read`, for what code filled into a template. That needs no edge to be shown."""
        return self._member().read_filling(text)

    def permit(self, tool: str, args: Mapping[str, Any]) -> Ticket | Outcome:
        """Decides a call. Given an outcome, don't run the tool. It never raises.

        The outcome is a refusal, or the result of an upstream tool, which the runtime has run.
        """
        member, name = None, self.tools.get(tool, f"{self.server}.{tool}")
        try:
            member = self._unpaused_member()
            since = member.passes(args)
            try:
                decided = member.agent._decide(name, args, current_team()._wait)
            except ToolError as failure:
                return _tool_failed(member, failure, since)
            if isinstance(decided, Permit):
                return Ticket(decided.args, member, decided, member.passes(args))
            return _delivered(member, decided, since)
        except Exception as error:
            return _failed(member, error)

    def resume(
        self, id: str | None, tool: str, args: Mapping[str, Any], pauses: int = 1
    ) -> Ticket | None:
        """The ticket of a call that was paused inside its tool, in any process. It never raises.

        With none, have the call decided again. `id` may come from anywhere, since the record must
        show that this live agent was allowed this very call, and that it has no result yet.
        `pauses` is how often the call has paused. Only one request goes on from each pause.
        """
        if id is None:
            return None
        with contextlib.suppress(Error):
            member, lead = self._member(), current_team().lead
            trace = lead._pool.request(lead._host, "GET", f"/v1/trace/{segment(id)}")
            name, record = self.tools.get(tool, f"{self.server}.{tool}"), trace["causes"][0]
            wanted = {"agent": member.agent.id, "tool": name, "args": args, "decision": "allow"}
            is_open = wanted.items() <= record.items() and "result" not in trace
            # What a handle stood for isn't in the record.
            is_open = is_open and with_handles(record["args"]) == args
            history = current_team()._roster.history
            if is_open and member.agent.describe() and history.claim(f"{id} {pauses}"):
                return Ticket(record["args"], member, Permit(id, dict(args)), member.passes(args))
        return None

    def execute(self, code: str, language: str = "python") -> Outcome:
        """Runs code in the role's sandbox. It never raises."""
        language = LANGUAGES.get(language.lower(), language.lower())
        member = None
        try:
            member = self._unpaused_member()
            args = {"language": language, "code": code}
            since = member.passes(args)
            result = member.agent.call("sandbox.exec", args, wait=current_team()._wait)
            exit_code = result.value["exit_code"] if isinstance(result.value, dict) else None
            return Outcome(_delivered(member, result, since).text, bool(exit_code), exit_code)
        except Exception as error:
            return _failed(member, error)

    def delegate(self, to: "Seat", text: str) -> Outcome | None:
        """Directs another agent, with `text` as a note, or else as a report. It never raises.

        Given an outcome, which is a refusal, don't start the other agent.
        """
        member = None
        try:
            member = self._unpaused_member()
            member.wrote(text)
            denied = to._member().open(member, text)
            return _failed(member, denied) if denied else None
        except Exception as error:
            return _failed(member, error)

    def pause(self, outcome: Outcome) -> Outcome:
        """For a framework with no pause of its own. A `question` in the outcome pauses the team.

        From then on no call is allowed, `prompted` raises `Paused`, and so does the team's block.
        """
        if outcome.question and "id" in outcome.question:
            question = from_json(Approval, outcome.question)
            current_team()._pause.questions[question.id] = question
        return outcome

    def register_tools(self, protected: object, tools: _resume.Tools) -> None:
        """Says how `team.resume(protected)` finds this agent's tools.

        `tools(seat)` gives pairs of a tool's name and a function. That takes the arguments, goes
        through `permit` and `report`, and returns the `Outcome`. Either may be async.
        """
        _resume.register(protected, self, tools)

    def answer(self, text: str, *, failed: bool = False) -> Outcome:
        """A tool result that the adapter makes, of fixed words or of what this agent has `read`."""
        self.wrote(text)
        return Outcome(text, failed)

    def hear(self, text: str) -> Outcome:
        """The answer of an agent that this one delegated to, as a tool result."""
        return self.answer(self.read(text).text)

    def hear_failure(self, name: str, error: BaseException | None) -> Outcome:
        """The error's words could hold anything that the other agent saw, so they go to the log."""
        log.warning("%s failed", name, exc_info=error)
        return self.answer(f"Error: {name} failed with {type(error).__name__}.", failed=True)

    def prompted(self, *texts: str) -> None:
        """The agent's own prompt is about to be shown. If it quotes a member, its marks pass on.

        Like `read`, it raises if there is no team or no verdict. In a paused team it raises too.
        """
        member = self._unpaused_member()
        for text in texts:
            member.prompted(text)

    def read_prompt(self, text: str, own: str) -> str:
        """A system prompt that hooks may have added to. What isn't the agent's `own` is `read`."""
        self.prompted(own)
        pieces = text.split(own) if own else [text]
        return own.join(self.read(piece).text for piece in pieces)

    def vet(self, call: str) -> Outcome | None:
        """Reads the `call_text` of a call that is taken from state that others can write.

        Given an outcome, which is a refusal, don't run the tool. It never raises.
        """
        member = None
        try:
            member = self._member()
            if member.read(call).whole:
                return None
            raise Denied(
                "unknown_call",
                "this tool call didn't come from the agent's model, or from a model that may "
                "give it orders, in this run",
            )
        except Exception as error:
            return _failed(member, error)

    def _unpaused_member(self) -> Member:
        current_team()._pause.check()
        return self._member()

    def _member(self) -> Member:
        return current_team()._member(self)

    @functools.cached_property
    def _path(self) -> tuple[str, ...]:
        """What it is known by from one request to the next."""
        return (*(self.parent._path if self.parent else ()), self.role, self.name)


def call_text(name: str, args: str | Mapping[str, Any], id: str = "") -> str:
    """A model's tool call as one piece of text, the same however its arguments are spelt."""
    value: object = args
    if isinstance(args, str):
        with contextlib.suppress(ValueError):
            value = json.loads(args)
    return json.dumps({"call": id, "tool": name, "args": value}, sort_keys=True, default=str)


def digest_text(value: object) -> str:
    """The text by which the ledger knows what can't be altered, such as an image."""
    text = json.dumps(value, sort_keys=True, default=str)
    return f"content with sha256 {hashlib.sha256(text.encode()).hexdigest()}"


def _delivered(member: Member, result: Result, since: int) -> Outcome:
    return Outcome(member.take(result.text, untrusted=result.untrusted, since=since))


def _tool_failed(member: Member, error: ToolError, since: int) -> Outcome:
    text = member.take(error.text, untrusted=_tools.is_labelled(error.text), since=since)
    return Outcome(text, failed=True)


def _failed(member: Member | None, error: Exception, *, ran: bool = False) -> Outcome:
    text, question = "Leastwise: failed (hook_failed).", None
    if isinstance(error, Error):
        text = error.text
        # With no team or no runtime, the refusal's own words have to do.
        with contextlib.suppress(Error):
            team = current_team()
            text = text if isinstance(error, ToolError) else team._told.get(error.code, text)
            question = team._question(error.approval) if isinstance(error, NeedsApproval) else None
    if not isinstance(error, ToolError):
        who, level = (
            member.name if member else "an agent",
            logging.INFO if question else logging.WARNING,
        )
        log.log(level, "stopped %s: %s", who, error, exc_info=not isinstance(error, Error))
        if ran:
            text += " The tool ran, but its outcome is withheld."
    if member:
        with contextlib.suppress(Error):
            member.was_given(text, untrusted=_tools.is_labelled(text))
    return Outcome(text, failed=True, question=question)
