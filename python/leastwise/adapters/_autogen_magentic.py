"""Magentic-One's manager as a member.

It pastes the task and its own plan into fixed prompts. So each piece is read before it is pasted,
and the prompt then counts as the manager's own words.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from autogen_core import CancellationToken
from autogen_core.models import CreateResult, LLMMessage, UserMessage
from autogen_core.utils import extract_json_from_str

from . import Seat, offload
from ._autogen_model import GuardedModel

# The methods that make a prompt for the manager's model, and which of their arguments to read.
PROMPTS = {
    "_get_task_ledger_facts_prompt": (0,),
    "_get_task_ledger_plan_prompt": (),
    "_get_progress_ledger_prompt": (0,),
    "_get_task_ledger_facts_update_prompt": (0, 1),
    "_get_task_ledger_plan_update_prompt": (),
    "_get_final_answer_prompt": (0,),
}


def guard_manager(manager: Any, seat: Seat, accept: Collection[str]) -> None:
    model = _ManagersModel(manager._model_client, seat, lambda: (), accept)
    for name, pasted in PROMPTS.items():
        setattr(manager, name, model.noting(getattr(manager, name), pasted))
    manager._model_client = model
    announce, write = manager._reenter_outer_loop, manager._get_task_ledger_full_prompt

    def briefing() -> str:
        pieces = manager._task, manager._facts, manager._plan
        task, facts, plan = (seat.read(piece).text for piece in pieces)
        text = str(write(task, manager._team_description, facts, plan))
        seat.wrote(text)
        return text

    async def announce_as_its_own(cancellation_token: CancellationToken) -> None:
        text = await offload(briefing)
        manager._get_task_ledger_full_prompt = lambda *_: text
        await announce(cancellation_token)

    manager._reenter_outer_loop = announce_as_its_own


class _ManagersModel(GuardedModel):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._latest: dict[Callable[..., str], tuple[str, Callable[[], str]]] = {}

    def noting(self, write: Callable[..., str], pasted: Sequence[int]) -> Callable[..., str]:
        """Reading blocks, so it is put off until the model is called."""

        def prompt(*args: Any) -> str:
            def as_read() -> str:
                read = self._seat.read
                return write(*(read(it).text if at in pasted else it for at, it in enumerate(args)))

            self._latest[write] = write(*args), as_read
            return self._latest[write][0]

        return prompt

    def _show(self, message: LLMMessage, calls: dict[str, str]) -> Iterable[LLMMessage]:
        for text, as_read in self._latest.values():
            if isinstance(message, UserMessage) and message.content == text:
                return [UserMessage(content=as_read(), source=self._seat.name)]
        return super()._show(message, calls)

    def _texts_of(self, result: CreateResult) -> list[str]:
        """A worker is sent one field of the manager's answer."""
        texts = super()._texts_of(result)
        with contextlib.suppress(ValueError, LookupError, TypeError):
            ledger = extract_json_from_str(str(result.content))[0]
            texts.append(str(ledger["instruction_or_question"]["answer"]))
        return texts
