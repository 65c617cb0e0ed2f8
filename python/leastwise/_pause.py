"""Whether a request is paused, in a framework that has no pause of its own, and how far it got."""

import copy
import threading
from collections.abc import Mapping
from typing import Any

from ._errors import Error, Paused
from ._values import Approval


class Progress:
    """The work of a framework that saves none itself. The host keeps it, so none of it is trusted.

    A task is known by a key that its adapter makes. A note is a member's name and a text of its.
    """

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        try:
            saved = saved or {"answers": {}, "calls": {}, "resumed": []}
            self._answers = {key: list(map(str, it)) for key, it in saved["answers"].items()}
            self._calls = {key: _notes(it) for key, it in saved["calls"].items()}
            self._resumed = _notes(saved["resumed"])
        except (AttributeError, KeyError, TypeError, ValueError):
            raise Error(
                "bad_setup", "`progress` must be the `progress` of a `Paused` exception, unchanged"
            ) from None
        self._earlier_answers, self._earlier_calls = copy.deepcopy((self._answers, self._calls))
        self._lock = threading.Lock()

    def earlier_answer(self, task: str) -> str | None:
        """What came of this task before the pause. Each is given once."""
        with self._lock:
            answers = self._earlier_answers.get(task)
            return answers.pop(0) if answers else None

    def earlier_calls(self, task: str, member: str) -> list[str]:
        """What this member did for the task before the pause, and what `resume` did for it."""
        with self._lock:
            notes = [*self._earlier_calls.get(task, ()), *self._resumed]
            return [text for name, text in notes if name == member]

    def add_call(self, task: str, member: str, text: str) -> None:
        with self._lock:
            self._calls.setdefault(task, []).append([member, text])

    def add_resumed(self, member: str, text: str) -> None:
        with self._lock:
            self._resumed.append([member, text])

    def add_answer(self, task: str, answer: str) -> None:
        with self._lock:
            self._answers.setdefault(task, []).append(answer)
            self._calls.pop(task, None)
            self._earlier_calls.pop(task, None)

    def to_json(self) -> dict[str, Any]:
        with self._lock:
            saved = {"answers": self._answers, "calls": self._calls, "resumed": self._resumed}
            return copy.deepcopy(saved)


class Pause:
    """`resumed` is the text that `resume` gave the host in this request."""

    def __init__(self) -> None:
        self.questions: dict[str, Approval] = {}
        self.progress = Progress()
        self.resumed = ""

    @property
    def is_on(self) -> bool:
        return bool(self.questions)

    def check(self) -> None:
        if self.is_on:
            raise Paused(list(self.questions.values()), self.progress.to_json())


def _notes(saved: Any) -> list[list[str]]:
    return [[str(member), str(text)] for member, text in saved]
