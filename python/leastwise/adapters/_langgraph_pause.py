"""Pauses a LangGraph tool node for a question, and takes up each of its calls where it stopped.

LangGraph runs a whole node again on resume, and hands out resume values and subgraphs' checkpoints
in the order of asking. So a node that stops leaves a memo of its calls in the checkpoint, as one
resume value, and each call has its own order. The memo grants nothing: the runtime knows the answer
to a question, and whether a call is still under way.
"""

import contextlib
import contextvars
import dataclasses
import hashlib
import itertools
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUME_MAP,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    RESUME,
)
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Interrupt

from . import Outcome, Ticket, call_text
from ._langgraph_parts import cells_of

# LangGraph takes a bare resume value only while one id is pending, so all questions share one.
QUESTION_ID = hashlib.sha256(b"leastwise.question").hexdigest()[:32]
DROPPED = "This call has no result, since the user went on. Don't assume whether it ran."
MEMO = "leastwise.calls"
# The n-th call's subgraphs are numbered from n times this.
SUBGRAPHS_PER_CALL = 1_000_000

log = logging.getLogger("leastwise")

_adding = threading.Lock()
_step: contextvars.ContextVar["_Step | None"] = contextvars.ContextVar("leastwise.step")
# The current call's part of the memo: its own `resume` values, its open `permit`, its `result`.
_progress: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar("leastwise.call")
# The questions that the current call has raised, which middleware may take for its errors.
_asked: contextvars.ContextVar[list[GraphInterrupt]] = contextvars.ContextVar("leastwise.asked")


def pause_if_asked(outcome: Outcome) -> None:
    """Without a checkpointer nothing could resume the graph, so the model is told instead."""
    if outcome.question is None:
        return
    if _progress.get(None) is not None:
        _asked.get().append(stop := GraphInterrupt([Interrupt(outcome.question, QUESTION_ID)]))
        raise stop
    log.warning(
        "%s wasn't run: it waits for a person, and a graph with no checkpointer can't pause\n"
        "  details: leastwise trace %s",
        outcome.question.get("tool", "a call"),
        outcome.question.get("call", outcome.question["approval"]),
    )


def raise_if_swallowed(config: RunnableConfig | None) -> None:
    """A node has ended. If its code or a fallback took a question for an error, it pauses now."""
    pad = (config or {}).get(CONF, {}).get(CONFIG_KEY_SCRATCHPAD)
    for memo in pad.resume if pad else ():
        if isinstance(memo, _Claimed) and memo.asked:
            raise GraphInterrupt(memo.asked)


def hold(ticket: Ticket, stop: Exception) -> None:
    """An interrupt came from inside the tool, whose call goes on after the resume."""
    if (progress := _progress.get(None)) is not None:
        if isinstance(stop, GraphInterrupt) and any(it.id == QUESTION_ID for it in stop.args[0]):
            _asked.get().append(stop)
        progress.update(permit=ticket.id, pauses=progress.get("pauses", 0) + 1)


def held() -> tuple[str | None, int]:
    """The id of the current call's ticket, if it was interrupted, and how often it has been."""
    progress = _progress.get(None) or {}
    return progress.pop("permit", None), progress.get("pauses", 0)


def close_dropped_calls(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """New input drops a paused step, and a provider refuses a call that has no result."""
    answered = {each.tool_call_id for each in messages if isinstance(each, ToolMessage)}
    closed: list[AnyMessage] = []
    lacking: list[ToolMessage] = []
    for message in messages:
        if isinstance(message, HumanMessage):
            closed += lacking
            lacking = []
        elif isinstance(message, AIMessage):
            lacking = [
                ToolMessage(DROPPED, tool_call_id=call["id"], name=call["name"], status="error")
                for call in message.tool_calls
                if call["id"] and call["id"] not in answered
            ]
        closed.append(message)
    return closed


def allow_dropped_calls(node: Any) -> None:
    """`create_react_agent` would refuse such a thread for good, before the guard had closed them.

    So this node, and no other, checks the history as its model will get it.
    """
    if cell := cells_of(node.func).get("_get_model_input_state"):
        read = cell.cell_contents
        check = read.__globals__["_validate_chat_history"]
        names = {"_validate_chat_history": lambda messages: check(close_dropped_calls(messages))}
        cell.cell_contents = FunctionType(
            read.__code__, read.__globals__ | names, closure=read.__closure__
        )


def install(node: ToolNode) -> None:
    run_all: Any = node.func
    arun_all: Any = node.afunc
    run_one, arun_one = node._run_one, node._arun_one

    def func(input: Any, config: RunnableConfig, **rest: Any) -> Any:
        with _stepping(node, input, config):
            return run_all(input, config=config, **rest)

    async def afunc(input: Any, config: RunnableConfig, **rest: Any) -> Any:
        with _stepping(node, input, config):
            return await arun_all(input, config=config, **rest)

    def one(call: Any, kind: Any, runtime: Any) -> Any:
        with _calling(call, runtime) as progress:
            if "result" not in progress:
                progress["result"] = run_one(call, kind, runtime)
        return _result(call, progress)

    async def aone(call: Any, kind: Any, runtime: Any) -> Any:
        with _calling(call, runtime) as progress:
            if "result" not in progress:
                progress["result"] = await arun_one(call, kind, runtime)
        return _result(call, progress)

    # Compiling searches a plain function's closure for subgraphs, and would circle here for ever.
    vars(node).update(func=partial(func), afunc=partial(afunc), _run_one=one, _arun_one=aone)


@contextlib.contextmanager
def by_hand(
    kept: dict[str, Any], call: Mapping[str, Any], options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """A call that a node's own code makes, with these `options`. The first to stop ends the node.

    `kept` lasts for one run of the node. Each `@task` in it has its own step.
    """
    runtime = SimpleNamespace(config=ensure_config(options.get("config")))
    if not _is_resumable(conf := runtime.config[CONF]):
        with _set(_progress, None):
            yield {}
        return
    with _adding:
        task = f"step {id(conf[CONFIG_KEY_SCRATCHPAD])}"
        step = kept[task] = kept.get(task) or _Step([], conf)
        step.add(call)
    try:
        with step.calling(call, runtime) as progress:
            if progress.get("call", call["id"]) != call["id"]:
                _readdress(progress, call["id"])
            progress["call"] = call["id"]
            options["config"], is_replayed = runtime.config, "result" in progress
            yield progress
        if not is_replayed:
            step.end()
    finally:
        step.save()


def _readdress(progress: dict[str, Any], id: str) -> None:
    """A command may hold the earlier id anywhere, so its call is decided again."""
    if isinstance(result := progress.pop("result", None), ToolMessage):
        progress["result"] = result.model_copy(update={"tool_call_id": id})


class _Claimed(dict[str, Any]):
    """A memo whose place among the task's resume values has been counted in this run."""

    # The questions that this run of the node has raised. They aren't saved.
    asked: Sequence[Interrupt] = ()


class _Step:
    """One run of a tool node. The memo's `waiting` is the call whose own interrupt is pending."""

    def __init__(self, calls: Sequence[Mapping[str, Any]], conf: Mapping[str, Any]) -> None:
        self._calls, self._conf, self._pad = list(calls), conf, conf[CONFIG_KEY_SCRATCHPAD]
        self._keys = [_key(at, call) for at, call in enumerate(calls)]
        self._stops: dict[int, Sequence[Interrupt]] = {}
        self._memo = self._claim()
        self._kept = bool(self._memo)
        self._memo.setdefault(MEMO, {})

    def add(self, call: Mapping[str, Any]) -> None:
        """The node may call its model again on resume, which gives the same call a new id."""
        self._keys.append(_key(len(self._calls), {**call, "id": None}))
        self._calls.append(call)

    def _claim(self) -> _Claimed:
        values = self._pad.resume
        at = next((n for n, it in enumerate(values) if isinstance(it, dict) and MEMO in it), None)
        if at is None:
            return _Claimed()
        if not isinstance(values[at], _Claimed):
            # A node's own interrupts can come between its first call and the one that stopped.
            memo = _Claimed(values.pop(at))
            values.insert(at := min(self._pad.interrupt_counter(), len(values)), memo)
            self._take_answer(values[at], at)
        claimed: _Claimed = values[at]
        return claimed

    def _take_answer(self, memo: _Claimed, at: int) -> None:
        """No interrupt of the app's may get the value that resumed a question."""
        by_id = self._conf.get(CONFIG_KEY_RESUME_MAP)
        if memo.get("waiting"):
            # LangGraph may have put the answer here, taking it for the task's.
            del self._pad.resume[at + 1 :]
            if by_id and memo["id"] in by_id:
                memo[MEMO][memo["waiting"]]["resume"].append(by_id[memo["id"]])
        # A bare value stays in the checkpoint, so beside a map it is an earlier resume's.
        if by_id or memo.get("id") == QUESTION_ID:
            self._pad.get_null_resume(True)

    @contextlib.contextmanager
    def calling(self, call: Mapping[str, Any], runtime: Any) -> Iterator[dict[str, Any]]:
        """An interrupt is kept until all the calls have ended or stopped."""
        at = next(n for n, each in enumerate(self._calls) if each is call)
        progress = self._memo[MEMO].setdefault(self._keys[at], {"resume": []})
        answered = not self._kept or self._memo.get("waiting") == self._keys[at]
        pad = dataclasses.replace(
            self._pad,
            resume=progress["resume"],
            get_null_resume=self._pad.get_null_resume if answered else lambda _: None,
            interrupt_counter=itertools.count().__next__,
            subgraph_counter=self._subgraph_counter(at),
        )
        conf = {CONFIG_KEY_SCRATCHPAD: pad, CONFIG_KEY_SEND: self._send}
        runtime.config = {**runtime.config, CONF: runtime.config[CONF] | conf}
        with _set(var_child_runnable_config, runtime.config), _set(_progress, progress):
            try:
                asked: list[GraphInterrupt] = []
                with _set(_asked, asked):
                    yield progress
                if asked:
                    progress.pop("result", None)
                    raise asked[-1]
            except GraphInterrupt as stop:
                self._stops[at] = stop.args[0]

    def _subgraph_counter(self, at: int) -> Any:
        if at == 0:
            return self._pad.subgraph_counter
        return itertools.count(at * SUBGRAPHS_PER_CALL).__next__

    def _send(self, writes: Sequence[tuple[str, Any]]) -> None:
        """A call's resume values are saved in the memo, and mustn't replace the task's."""
        self._conf[CONFIG_KEY_SEND]([write for write in writes if write[0] != RESUME])

    def end(self) -> None:
        """Raises every question, or else the first call's own interrupts."""
        stops = [(at, self._stops[at]) for at in sorted(self._stops)]
        self._memo.update(waiting=None, id=None)
        self._memo.asked = ()
        if not stops:
            return
        at, raised = stops[0]
        if asked := [each for _, stop in stops for each in stop if each.id == QUESTION_ID]:
            raised = self._memo.asked = asked
        elif raised:
            self._memo["waiting"] = self._keys[at]
        self._memo["id"] = raised[0].id if raised else None
        if not self._kept:
            self._pad.resume.insert(self._pad.interrupt_counter(), self._memo)
            self._kept = True
        raise GraphInterrupt(raised)

    def save(self) -> None:
        if self._kept:
            self._conf[CONFIG_KEY_SEND]([(RESUME, self._pad.resume)])


@contextlib.contextmanager
def _stepping(node: ToolNode, input: Any, config: RunnableConfig) -> Iterator[None]:
    conf = config.get(CONF, {})
    step = _Step(node._parse_input(input)[0], conf) if _is_resumable(conf) else None
    try:
        with _set(_step, step), _set(_progress, None):
            yield
        if step:
            step.end()
    finally:
        if step:
            step.save()


def _is_resumable(conf: Mapping[str, Any]) -> bool:
    return bool(conf.get(CONFIG_KEY_CHECKPOINTER)) and CONFIG_KEY_SCRATCHPAD in conf


def _calling(call: Any, runtime: Any) -> contextlib.AbstractContextManager[dict[str, Any]]:
    step = _step.get(None)
    return step.calling(call, runtime) if step else contextlib.nullcontext({})


def _result(call: Mapping[str, Any], progress: Mapping[str, Any]) -> Any:
    """The node drops its output if a call has stopped, so nobody sees the blank."""
    if "result" in progress:
        return progress["result"]
    return ToolMessage("", tool_call_id=call["id"] or "")


def _key(at: int, call: Mapping[str, Any]) -> str:
    text = call_text(call["name"] or "", call["args"] or {}, call["id"] or "")
    return hashlib.sha256(f"{at} {text}".encode()).hexdigest()


@contextlib.contextmanager
def _set(variable: contextvars.ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
