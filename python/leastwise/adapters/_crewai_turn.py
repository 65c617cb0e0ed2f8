"""One task or kickoff of a protected CrewAI agent, which a copy of the agent carries out.

CrewAI pastes inputs and other agents' output into templates, and then rewrites the result. So each
piece is read before it is pasted, and the copy holds only what its seat was shown. Being new, it
has no executor, cache or tool result from another task, agent or run.
"""

import contextlib
import re
from collections.abc import Callable, Collection
from typing import Any

from crewai import Agent, Crew, Task
from crewai.agents.agent_builder.base_agent import BaseAgent
from crewai.agents.agent_executor import AgentExecutor
from crewai.agents.tools_handler import ToolsHandler
from crewai.events.base_events import BaseEvent
from crewai.events.event_bus import crewai_event_bus
from crewai.events.types.agent_events import AgentExecutionErrorEvent, LiteAgentExecutionErrorEvent
from crewai.lite_agent_output import LiteAgentOutput
from crewai.utilities.agent_utils import (
    message_content_text,
    parse_tools,
    render_text_description_and_args,
)
from crewai.utilities.file_store import get_all_files
from crewai.utilities.formatter import DIVIDERS
from crewai.utilities.i18n import I18N_DEFAULT
from pydantic import BaseModel

from . import Seat, current_team
from ._crewai_pause import Stop, Work, stop_if_paused
from ._crewai_tools import guarded, outline
from ._plan import Plan, require_accepted

PERSONA = ("role", "goal", "backstory")
ENTRIES = ("execute_task", "aexecute_task", "kickoff", "kickoff_async")
WRAPPED = (
    "_retrieve_memory_context",
    "_finalize_task_prompt",
    "_prepare_kickoff",
    "_build_output_from_result",
)
PLACEHOLDER = re.compile(r"\{([A-Za-z_][A-Za-z0-9_-]*)}")


class Turn:
    """`templates` are the texts that the user's code had written when it called `protect`.

    `given` is the task or the messages, by which work from before a pause is known again.
    """

    def __init__(
        self, agent: Agent, seat: Seat, templates: Collection[str], plan: Plan, given: object
    ) -> None:
        # With no team, a paused one, or no agent for this role, it raises before any model runs.
        seat.prompted()
        current_team().trust(
            DIVIDERS, *re.split(r"\{\w+}", I18N_DEFAULT.errors("validation_error"))
        )
        self._original, self._seat, self._templates, self._plan = agent, seat, templates, plan
        self._work = Work(seat, [given, *(getattr(agent, field) for field in PERSONA)])
        self.earlier = self._work.earlier_answer()
        self._crew = agent.crew if isinstance(agent.crew, Crew) else None
        self._inputs = (self._crew._inputs if self._crew else None) or {}
        self._prompt = ""
        self._tasks: tuple[Task, Task] | None = None
        own: dict[str, Any] = {field: self._field(agent, field) for field in PERSONA}
        own.update(agent_executor=None, tools_handler=ToolsHandler(), tools_results=[])
        self.agent = agent.model_copy(update={**own, "tools": list(agent.tools or ())})
        for name in ENTRIES:
            del vars(self.agent)[name]
        for name in WRAPPED:
            vars(self.agent)[name] = getattr(self, name)

    def assignment(self, task: Task, context: str | None) -> tuple[Task, str | None]:
        """A task and its context as this agent may read them."""
        if self._crew and get_all_files(self._crew.id, task.id):
            self._require_files()
        texts = {field: self._field(task, field) for field in ("description", "expected_output")}
        payload = self._inputs.get("crewai_trigger_payload")
        if task.allow_crewai_trigger_context and payload is not None:
            texts["description"] += f"\n\nTrigger Payload: {self._read(payload)}"
        texts["description"] += self._work.so_far()
        shown = task.model_copy(update={**texts, "allow_crewai_trigger_context": False})
        self._tasks = task, shown
        return shown, context and self._read(context)

    def answered(self, answer: Any) -> Any:
        self._seat.wrote(_text_of(answer))
        return answer

    def finished(self, answer: Any) -> Any:
        self._work.answered(_text_of(answer))
        return answer

    def earlier_answer(self, form: type[BaseModel] | None) -> Any:
        """It isn't recorded as this agent's, since the host kept it. Readers look it up."""
        with contextlib.suppress(ValueError):
            if form and self.earlier:
                return form.model_validate_json(self.earlier)
        return self.earlier

    def earlier_output(self, form: type[BaseModel] | None) -> LiteAgentOutput:
        answer = self.earlier_answer(form)
        structured = answer if isinstance(answer, BaseModel) else None
        role = self._original.role
        return LiteAgentOutput(raw=self.earlier or "", pydantic=structured, agent_role=role)

    def __enter__(self) -> "Turn":
        self._work.begin()
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _trace: object) -> None:
        self._work.end()
        self._report()
        if isinstance(raised, Stop):
            self._close_as_failed()
            current_team()._pause.check()

    def _close_as_failed(self) -> None:
        """What CrewAI would have done for an `Exception`. Its listeners expect each start's end."""
        self.agent._cleanup_mcp_clients()
        event: BaseEvent
        if self._tasks:
            event = AgentExecutionErrorEvent(agent=self.agent, task=self._tasks[1], error="paused")
        else:
            about = {"id": self.agent.id, "role": self.agent.role}
            event = LiteAgentExecutionErrorEvent(agent_info=about, error="paused")
        crewai_event_bus.emit(self.agent, event)

    def _report(self) -> None:
        """CrewAI reports these from the originals."""
        self._original._last_messages = self.agent._last_messages
        self._original._tool_failures = self.agent._tool_failures
        if self._tasks:
            for counter in ("used_tools", "tools_errors", "delegations"):
                setattr(self._tasks[0], counter, getattr(self._tasks[1], counter))

    def _read(self, value: object) -> str:
        return self._seat.read(str(value)).text

    def _field(self, owner: BaseAgent | Task, field: str) -> str:
        """A template's own words, with each input as it may be read."""
        text: str = getattr(owner, field)
        template = _template(owner, field)
        if template in self._templates:
            self._seat.prompted(template)
            if text == template:
                return text
            filled = self._fill(template, str)
            if text.startswith(filled):
                return self._fill(template, self._read) + self._added(text.removeprefix(filled))
        return self._read(text)

    def _fill(self, template: str, show: Callable[[object], str]) -> str:
        return PLACEHOLDER.sub(
            lambda hole: show(self._inputs[hole[1]]) if hole[1] in self._inputs else hole[0],
            template,
        )

    def _added(self, text: str) -> str:
        return f"\n\n{self._read(text.strip())}" if text.strip() else ""

    def _extended(self, prompt: str) -> str:
        """Reads what CrewAI has appended to the prompt: memory, knowledge or training data."""
        if prompt.startswith(self._prompt):
            self._prompt += self._added(prompt.removeprefix(self._prompt))
        else:
            self._prompt = self._read(prompt)
        return self._prompt

    def _guard(self, executor: AgentExecutor) -> None:
        keep_to_limit = executor.request_within_rpm_limit

        def before_each_model_call() -> bool:
            is_within = keep_to_limit() if keep_to_limit else True
            stop_if_paused()
            return is_within

        executor.request_within_rpm_limit = before_each_model_call
        for tool in executor.original_tools:
            outline(self._plan, self._seat, tool)
        executor.original_tools = [
            guarded(tool, self._seat, self._work, lambda coworker: self._field(coworker, "role"))
            for tool in executor.original_tools
        ]
        executor.tools = parse_tools(executor.original_tools)
        executor.tools_description = render_text_description_and_args(executor.tools)

    def _require_files(self) -> None:
        what = f"{self._seat.name} is given input files, which go straight to its model"
        require_accepted("input_files", what, self._plan.accept)

    def _retrieve_memory_context(self, task: Task, prompt: str) -> str:
        # Up to here the prompt is made of the assignment and CrewAI's fixed words.
        self._prompt = prompt
        return self._extended(type(self.agent)._retrieve_memory_context(self.agent, task, prompt))

    def _finalize_task_prompt(self, prompt: str, tools: Any, task: Task) -> str:
        prompt = type(self.agent)._finalize_task_prompt(self.agent, prompt, tools, task)
        if self.agent.agent_executor:
            self._guard(self.agent.agent_executor)
        return self._extended(prompt)

    def _prepare_kickoff(self, *args: Any, **options: Any) -> Any:
        prepared = type(self.agent)._prepare_kickoff(self.agent, *args, **options)
        executor, inputs = prepared[:2]
        if inputs.get("files"):
            self._require_files()
        self._guard(executor)
        request = self._read(inputs["input"]) + self._work.so_far()
        inputs.update(input=request, tools=executor.tools_description)
        for part in inputs.keys() & {"history", "trailing"}:
            inputs[part] = [self._message(message) for message in inputs[part]]
        return prepared

    def _message(self, message: Any) -> dict[str, str]:
        """Only its text is kept, since anyone can give a message a role, a name or a tool call."""
        shown = self._seat.read(message_content_text(message))
        role = "assistant" if shown.author == self._seat.name else "user"
        return {"role": role, "content": shown.text}

    def _build_output_from_result(self, *args: Any, **options: Any) -> Any:
        output = type(self.agent)._build_output_from_result(self.agent, *args, **options)
        self.answered(output.raw)
        return output


def _text_of(answer: object) -> str:
    if isinstance(answer, LiteAgentOutput):
        return answer.raw
    return answer.model_dump_json() if isinstance(answer, BaseModel) else str(answer)


def templates_of(owner: BaseAgent | Task) -> list[str]:
    fields = ("description", "expected_output") if isinstance(owner, Task) else PERSONA
    return [_template(owner, field) for field in fields]


def _template(owner: BaseAgent | Task, field: str) -> str:
    return str(getattr(owner, f"_original_{field}") or getattr(owner, field))
