"""The values that the runtime answers with, and their JSON forms."""

import dataclasses
import decimal
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

Duration = float | str
"""Seconds, or text such as `"5m"`."""

Remember = Literal["run", "always"]


@dataclass(frozen=True)
class Handle:
    """Stands for text that the agent hasn't seen. Pass it on as content, or `reveal` it."""

    id: str

    def __str__(self) -> str:
        return self.id


@dataclass(frozen=True)
class Result:
    """`value` is for code, and `text`, in its label if it is untrusted, is for a model."""

    value: Any
    text: str
    untrusted: bool = False
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Execution:
    """What code did in the sandbox. Only `text` is labelled. `limit` is the one that ended it."""

    exit_code: int
    stdout: str
    stderr: str
    text: str
    limit: str | None = None
    findings: tuple[Mapping[str, Any], ...] = ()
    withheld: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Permit:
    """An allowed call of a host tool. Run the tool with `args`, then report its outcome."""

    id: str
    args: dict[str, Any]


@dataclass(frozen=True)
class Sent:
    """A message that waits in its recipient's inbox. Its `envelope` can cross any channel too."""

    id: str
    envelope: str = field(repr=False)


@dataclass(frozen=True)
class Message:
    """A message that was verified and opened. `sender` is an agent's id, and `role` its role."""

    id: str
    kind: str
    sender: str
    role: str
    body: Any
    text: str
    task: str | None = None
    reply_to: str | None = None


@dataclass(frozen=True)
class Approval:
    """A call that waits for a person. `values` says where each target and link came from.

    `remember` is what a remembered yes would cover, or None if it can't be remembered. It and the
    members after it keep their defaults where an older runtime doesn't send them.
    """

    id: str
    run: str
    agent: str
    role: str
    call: str
    tool: str
    args: dict[str, Any]
    reason: str
    values: list[dict[str, Any]]
    handles: list[str]
    expires: str
    remember: dict[str, Any] | None = None
    remembering: str = ""
    summary: str = ""
    why: str = ""
    outward: bool = True
    edits: list[dict[str, Any]] = field(default_factory=list)
    read: list[dict[str, Any]] = field(default_factory=list)
    status: str = "pending"
    user: str | None = None


@dataclass(frozen=True)
class Answer:
    """A yes that is remembered. `id` is its question's, and `run` the run where it was given."""

    id: str
    remember: Remember
    run: str
    role: str
    user: str | None
    covers: list[dict[str, Any]]
    private: bool
    by: str
    expires: str


Listed = TypeVar("Listed", Approval, Answer)


def from_json(kind: type[Listed], members: Mapping[str, Any]) -> Listed:
    """A runtime of another version may send more members, or fewer."""
    names = {each.name for each in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in members.items() if name in names})


def _plain(value: object) -> object:
    if isinstance(value, Handle):
        return {"$handle": value.id}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} can't be sent to Leastwise, which takes JSON")


def _plain_outcome(value: object) -> object:
    if isinstance(value, Handle | os.PathLike | Mapping):
        return _plain(value)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    dump = getattr(value, "model_dump", None)
    return dump(mode="json") if callable(dump) else str(value)


_strict = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain)
_lenient = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain_outcome)


def encode(value: object) -> bytes:
    # A lone surrogate has no UTF-8 form, and the runtime takes no other.
    return _strict.encode(value).encode(errors="replace")


def decode(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        return json.loads(data, parse_int=_integer)


def _integer(digits: str) -> int | decimal.Decimal:
    try:
        return int(digits)
    except ValueError:
        # Python makes no `int` of more than 4,300 digits.
        return decimal.Decimal(digits)


def as_json(outcome: object) -> Any:
    """A tool has had its effect by now, so whatever it returned must find a form."""
    if isinstance(outcome, str):
        return outcome
    try:
        return json.loads(_lenient.encode(outcome))
    except (TypeError, ValueError):
        return str(outcome)


def with_handles(value: Any) -> Any:
    if isinstance(value, list):
        return [with_handles(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$handle"} and isinstance(value["$handle"], str):
        return Handle(value["$handle"])
    return {key: with_handles(item) for key, item in value.items()}
