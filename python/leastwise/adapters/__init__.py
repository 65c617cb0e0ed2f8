"""What every adapter stands on. Each module here protects one framework, with `protect`.

At set-up, an adapter makes a `Seat` for each framework agent. It is used in five places:

- just before each model call, `prompted` on the agent's own prompt, and `read` on all else;
- just after it, `wrote` on each text, and on the `call_text` of each tool call;
- before each tool, `permit`, and after it the ticket's `report`;
- in place of any code executor, `execute`;
- at a handoff or a delegation, `delegate`.

A seat's methods block. From async code, await them through `offload`.
"""

from .._member import WITHHELD, Shown
from .._team import current_team
from .._threads import offload
from ._seat import Outcome, Seat, Ticket, call_text, digest_text

__all__ = [
    "WITHHELD",
    "Outcome",
    "Seat",
    "Shown",
    "Ticket",
    "call_text",
    "current_team",
    "digest_text",
    "offload",
]
