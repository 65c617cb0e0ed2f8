"""What the model does, in no client's own terms. A relative path is in the project."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Read:
    path: str | Path


@dataclass
class Write:
    path: str | Path
    text: str


@dataclass
class Run:
    command: str


@dataclass
class Call:
    """One of the client's tools. Codex's are `namespace.name`, and some take plain text."""

    tool: str
    input: dict | str


@dataclass
class Subagent:
    """Starts a subagent and waits for it. With no `type`, it is one that has every tool."""

    steps: list
    type: str | None = None


@dataclass
class Shown:
    """What the model got back from a step. For a subagent, `inner` has each step that it took."""

    text: str
    inner: list["Shown"] = field(default_factory=list)
