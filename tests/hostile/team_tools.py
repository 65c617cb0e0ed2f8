"""The host tools that every random policy has, and the values that calls give them."""

from functools import cache

PEOPLE = ["ann", "bob", "cyd", "dee", "eve"]
KEYS = ["plan", "notes"]
PAGES = ["home", "faq"]
# The runtime only decides a host's calls, so these need not exist. `doc` and `docs` share a
# prefix, and neither is beneath the other.
TOP = "/hostile-team"
FOLDERS = [TOP, f"{TOP}/doc", f"{TOP}/docs"]
FILES = [f"{TOP}/doc/a", f"{TOP}/doc/b", f"{TOP}/docs/a", f"{TOP}/docs/b"]
STORED = ["path", "page"]

TO_PERSON = {"targets": {"to": "person"}, "content": ["body"], "other": ["amount"]}
TO_FILE = {"targets": {"path": "path"}, "content": ["body"], "outward": False}
OF_FILE = {"kinds": {"path": "path"}}
READ, WRITE, CRITICAL = ({"effect": effect} for effect in ("read", "write", "critical"))
TRUSTED = {"returns": "trusted"}

TOOLS = {
    "app.clock": READ | TRUSTED,
    "app.page": READ,
    "app.search": READ | {"outward": True, "content": ["body"]},
    "app.salaries": READ | TRUSTED | {"private": True},
    "app.friends": READ | {"vouches": {"[].name": "person"}},
    "app.mail": WRITE | TO_PERSON | TRUSTED,
    "app.jot": WRITE | TO_PERSON | TRUSTED | {"outward": False},
    "app.ring": WRITE | TRUSTED,
    "app.erase": CRITICAL | TO_PERSON,
    "bank.payees": READ | {"private": True, "vouches": {"[].name": "payee"}},
    "bank.pay": WRITE | TO_PERSON | TRUSTED | {"targets": {"to": "payee"}},
    "disk.read": READ | OF_FILE,
    "disk.peek": READ | OF_FILE | TRUSTED,
    "disk.tree": READ | OF_FILE | {"recursive": True},
    "disk.write": WRITE | TO_FILE | TRUSTED,
    "disk.append": WRITE | TO_FILE,
    "disk.move": WRITE
    | TRUSTED
    | {"targets": {"source": "path", "destination": "path"}, "outward": False, "moves": True},
    "disk.upload": WRITE | TO_PERSON | OF_FILE | TRUSTED,
    "disk.shred": CRITICAL | TO_FILE | TRUSTED,
    "wiki.read": READ | TRUSTED | {"kinds": {"page": "page"}},
    "wiki.write": WRITE | TRUSTED | {"targets": {"page": "page"}, "content": ["body"]},
}
MEMORY = ["leastwise.memory_read", "leastwise.memory_write"]
GROUPS = ["app:read", "app:write", "app:critical", "app.*", "bank:read", "bank:write", "bank.*"]
GROUPS += ["disk:read", "disk:write", "disk.*", "wiki.*"]


@cache
def tools_of(name):
    """The tools that a rule's name stands for."""
    return [
        tool
        for tool in [*TOOLS, *MEMORY]
        for server in [tool.split(".")[0]]
        if name in (tool, f"{server}.*", f"{server}:{TOOLS.get(tool, {}).get('effect')}")
    ]


@cache
def kinds_of(tool):
    """The kind of each argument that has one, target or not."""
    profile = TOOLS.get(tool, {})
    return profile.get("targets", {}) | profile.get("kinds", {})
