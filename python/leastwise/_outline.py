"""The agents, tools and edges that `protect` has seen in this process, for `draft`."""

import threading
from collections.abc import Mapping
from typing import Any


class Outline:
    """Kept by role, so an app that is rebuilt for each request adds nothing again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parents: dict[str, set[str | None]] = {}
        self._uses: dict[str, set[str]] = {}
        self._hearers: dict[str, set[str]] = {}
        self._tools: dict[str, dict[str, Any]] = {}
        self._servers: set[str] = set()
        self._reading_unseen: set[str] = set()

    def add_role(self, role: str, parent: str | None, server: str, reads_unseen: bool) -> None:
        with self._lock:
            self._servers.add(server)
            self._reading_unseen.update([role] if reads_unseen else [])
            self._parents.setdefault(role, set()).add(parent)

    def add_tool(self, role: str, name: str, schema: Mapping[str, Any], description: str) -> None:
        with self._lock:
            self._uses.setdefault(role, set()).add(name)
            self._tools[name] = {"description": description, "schema": dict(schema)}

    def add_edge(self, sender: str, receiver: str) -> None:
        with self._lock:
            self._hearers.setdefault(sender, set()).add(receiver)

    def to_json(self, entry: str) -> dict[str, Any]:
        """What `leastwise draft` reads. The role `entry` spawns those with no parent."""
        with self._lock:
            roles = {
                role: {
                    "parents": sorted({parent or entry for parent in parents}),
                    "tools": sorted(self._uses.get(role, ())),
                    "heard_by": sorted(self._hearers.get(role, ())),
                    "reads_unseen": role in self._reading_unseen,
                }
                for role, parents in self._parents.items()
            }
            servers = sorted(self._servers)
            return {"entry": entry, "roles": roles, "tools": dict(self._tools), "servers": servers}


SEEN = Outline()
