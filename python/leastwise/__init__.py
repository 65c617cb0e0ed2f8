"""The client of Leastwise, a security runtime for teams of LLM agents. It decides nothing.

with leastwise.start("leastwise.toml") as runtime, runtime.run("lead", request=text) as lead:
    reader = lead.spawn("reader")

`leastwise.aio` is the same for asyncio, and `leastwise.adapters` protects a framework's agents.
`leastwise.a2a` carries messages between agents on different machines.
"""

from . import aio
from ._agent import Agent
from ._draft import draft
from ._errors import Denied, Error, NeedsApproval, Paused, ToolError, Unavailable, Unguarded
from ._key import Key
from ._runtime import Runtime, connect, current, start
from ._team import Team
from ._values import Answer, Approval, Execution, Handle, Message, Permit, Result, Sent

__all__ = [
    "Agent",
    "Answer",
    "Approval",
    "Denied",
    "Error",
    "Execution",
    "Handle",
    "Key",
    "Message",
    "NeedsApproval",
    "Paused",
    "Permit",
    "Result",
    "Runtime",
    "Sent",
    "Team",
    "ToolError",
    "Unavailable",
    "Unguarded",
    "aio",
    "connect",
    "current",
    "draft",
    "start",
]
