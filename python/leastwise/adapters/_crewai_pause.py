"""Stops a CrewAI task at a pause, and keeps what a crew had done, since CrewAI starts afresh."""

import contextvars
import hashlib
import json

from . import Outcome, Seat, current_team

SO_FAR = "This work was paused, and now goes on. These calls are dealt with, so don't repeat them:"

# The key of the task that the host's code started. Delegated work counts as part of it.
_task: contextvars.ContextVar[str | None] = contextvars.ContextVar("leastwise.task", default=None)


class Stop(BaseException):
    """CrewAI hands an `Exception` to the model, or tries the whole task again."""


def stop_if_paused() -> None:
    if current_team()._pause.is_on:
        raise Stop


class Work:
    """One task's part in the team's progress. `given` is all that says which task it is."""

    def __init__(self, seat: Seat, given: object) -> None:
        team = current_team()
        self._seat, self._progress = seat, team._pause.progress
        self._is_kept, self._outer = team._pauses, _task.get()
        named = json.dumps([seat.role, seat.name, given], default=str)
        self._key = self._outer or hashlib.sha256(named.encode()).hexdigest()

    def begin(self) -> None:
        self._token = _task.set(self._key)

    def end(self) -> None:
        _task.reset(self._token)

    def earlier_answer(self) -> str | None:
        return None if self._outer else self._progress.earlier_answer(self._key)

    def so_far(self) -> str:
        """To append to the task."""
        calls = self._progress.earlier_calls(self._key, self._seat.name)
        shown = (self._seat.read(call).text for call in calls)
        return "\n\n".join(["", SO_FAR, *shown]) if calls else ""

    def called(self, tool: str, args: object, outcome: Outcome) -> None:
        if self._seat.pause(outcome).question:
            raise Stop
        if self._is_kept:
            spelt = json.dumps(args, ensure_ascii=False, default=str)
            text = f"You called {tool} with {spelt}. Its result:\n{outcome.text}"
            self._seat.wrote(text)
            self._progress.add_call(self._key, self._seat.name, text)

    def answered(self, answer: str) -> None:
        if self._is_kept and not self._outer:
            self._progress.add_answer(self._key, answer)
