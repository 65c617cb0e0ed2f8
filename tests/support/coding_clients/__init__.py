"""The real coding clients, headless and wide open, against a scripted model.

with Claude(folder) as client:
    shown = client.converse([Read(".env"), Subagent([Run("id")])])
    more = client.resume([Write("notes.txt", "hello")])
"""

from support.coding_clients.claude import Claude
from support.coding_clients.codex import Codex
from support.coding_clients.gemini import Gemini
from support.coding_clients.opencode import Opencode
from support.coding_clients.steps import Call, Read, Run, Subagent, Write

CLIENTS = {client.name: client for client in (Claude, Codex, Gemini, Opencode)}

__all__ = ["CLIENTS", "Call", "Read", "Run", "Subagent", "Write"]
