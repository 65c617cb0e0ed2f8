"""Runs the stored calls of a paused team, with the app's own tools."""

import dataclasses
import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._errors import Error
from ._pause import Progress
from ._threads import offload
from ._values import Approval

if TYPE_CHECKING:
    from ._team import Team
    from .adapters import Outcome, Seat

# Decides a call, runs it if it is allowed, and reports it.
GuardedCall = Callable[[dict[str, Any]], "Outcome | Awaitable[Outcome]"]
NamedCalls = Iterable[tuple[str, GuardedCall]]
Tools = Callable[["Seat"], NamedCalls | Awaitable[NamedCalls]]

HELD = "_leastwise_resumes"
NOTHING_WAITS = "Leastwise: no call is waiting, and none was made just now. Go on with the task."

log = logging.getLogger("leastwise")


def register(subject: object, seat: "Seat", tools: Tools) -> None:
    """On the object itself, since another request's copy of the app may hold another user's."""
    vars(subject).setdefault(HELD, []).append((seat, tools))


async def resume(
    team: "Team", subjects: Sequence[object], progress: Mapping[str, Any] | None
) -> str:
    pause, history = team._pause, team._roster.history
    pause.progress = Progress(progress or pause.progress.to_json())
    questions = [it for it in await offload(team.questions) if it.id not in history.resumed]
    pause.questions = {it.id: it for it in questions if it.status == "pending"}
    pause.check()
    held = [each for subject in subjects for each in _held_by(subject)]
    texts = []
    for question, (seat, tools) in [(it, _asker(team, it, held)) for it in questions]:
        # A call can ask again, if its agent has since read something else. Of two requests that
        # resume at once, only one may go on: a remembered yes would pass both.
        if not pause.is_on and await offload(history.claim, question.id):
            text = await _settle(team, question, seat, tools)
            await offload(seat.wrote, text)
            pause.progress.add_resumed(seat.name, text)
            texts.append(text)
    if not texts:
        team.trust(NOTHING_WAITS)
    pause.resumed = "\n\n".join(texts) or NOTHING_WAITS
    return pause.resumed


def _held_by(subject: object) -> list[tuple["Seat", Tools]]:
    if isinstance(subject, list | tuple):
        return [held for each in subject for held in getattr(each, "__dict__", {}).get(HELD, ())]
    if HELD not in getattr(subject, "__dict__", ()):
        raise Error("bad_setup", f"resume takes what `protect` returned, not {type(subject)}")
    return list(vars(subject)[HELD])


def _asker(
    team: "Team", question: Approval, held: Sequence[tuple["Seat", Tools]]
) -> tuple["Seat", list[Tools]]:
    found = [(seat, tools) for seat, tools in held if _sits_in(team, question.agent, seat)]
    if not found:
        reason = (
            f"an agent in the role {question.role} asked to call {question.tool}, and resume "
            "wasn't given it: pass that agent to `resume`"
        )
        raise Error("bad_setup", reason)
    name = team._roster.history.places[question.agent].name
    return dataclasses.replace(found[0][0], name=name), [tools for _, tools in found]


def _sits_in(team: "Team", agent: str, seat: "Seat") -> bool:
    """A seat whose name ends in `*` stands for those that an adapter makes as it goes."""
    place = team._roster.history.places.get(agent)
    if not place or place.role != seat.role:
        return False
    is_one_of_many = seat.name.endswith("*") and place.name.startswith(seat.name[:-1])
    if place.name != seat.name and not is_one_of_many:
        return False
    if seat.parent:
        return _sits_in(team, place.parent, seat.parent)
    return place.parent == team.lead.id


async def _settle(team: "Team", question: Approval, seat: "Seat", tools: list[Tools]) -> str:
    call = f"{seat.name}'s call of {question.tool} with {_json(question.args)}"
    if question.status != "approved":
        told = team._told.get("approval_refused", "Don't try it again.")
        return f"Leastwise: a person refused {call}. It was not made. {told}"
    run = await _tool(question, seat, tools)
    if run is None:
        log.warning("resume can't tell which of %s's tools is %s", seat.name, question.tool)
        return f"Leastwise: a person approved {call}. It was not made yet. Make that very call now."
    outcome: Outcome = seat.pause(await _result(run, question.args))
    fate = "It was tried, and failed" if outcome.failed else "It is done, so don't repeat it"
    return f"Leastwise: a person approved {call}. {fate}. Its result:\n{outcome.text}"


async def _tool(question: Approval, seat: "Seat", tools: list[Tools]) -> GuardedCall | None:
    if question.tool == "sandbox.exec":
        return lambda args: seat.execute(args.get("code", ""), args.get("language", "python"))
    runs = [
        run
        for listing in tools
        for name, run in await _result(listing, seat)
        if seat.tools.get(name, f"{seat.server}.{name}") == question.tool
    ]
    return runs[0] if len(runs) == 1 else None


async def _result(function: Callable[..., Any], *args: object) -> Any:
    result = await offload(function, *args)
    return await result if inspect.isawaitable(result) else result


def _json(args: Mapping[str, Any]) -> str:
    return json.dumps(args, ensure_ascii=False)
