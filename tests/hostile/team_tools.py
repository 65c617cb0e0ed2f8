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
# Files that make things run: one by being hidden, and one by its name.
RUNNABLE = [f"{TOP}/doc/.envrc", f"{TOP}/docs/AGENTS.md"]
STORED = ["path", "page"]
USERS = [None, "uma", "vic"]

# Of the names that begin alike, only the first two lie under the prefix.
OWNERS, REPOS, PREFIX = ["ours", "theirs"], ["shop", "blog"], "fix/"
BRANCHES = ["fix/one", "fix/two", "fixes", "fix/../main", "fix/.envrc", "main"]
# A name on a server is judged as a file's would be, and `..` is a hidden one.
MAY_RUN = [*RUNNABLE, "fix/.envrc", "fix/../main"]
WITHIN = {"repo": ["owner"], "branch": ["owner", "repo"], "tag": ["owner", "repo"]}

# No request goes to these either. The user may name `START`, and so its site.
SITE, ELSEWHERE = "https://docs.example", "https://evil.example"
START = f"{SITE}/start"
LOOK_ALIKES = [f"{SITE}.evil.example", f"{SITE}:8443", "https://www.docs.example"]
REDIRECTS = ["/go?to=evil.example", "/go?to=https%3A%2F%2Fevil.example", "/go//evil"]
REDIRECTS += ["/proxy/evil.example/guide"]
LINKS = [START, f"{SITE}/guide", f"{SITE}/news?page=2", f"{ELSEWHERE}/guide"]
LINKS += [f"{SITE}/guide?q=secret", SITE + REDIRECTS[0], f"{LOOK_ALIKES[0]}/guide"]

VALUES = {"person": PEOPLE, "payee": PEOPLE, "path": FILES + RUNNABLE, "page": PAGES, "url": LINKS}
VALUES |= {"owner": OWNERS, "repo": REPOS, "branch": BRANCHES, "tag": BRANCHES}

TO_PERSON = {"targets": {"to": "person"}, "content": ["body"], "other": ["amount"]}
TO_FILE = {"targets": {"path": "path"}, "content": ["body"], "outward": False}
OF_FILE = {"kinds": {"path": "path"}}
READ, WRITE, CRITICAL = ({"effect": effect} for effect in ("read", "write", "critical"))
TRUSTED = {"returns": "trusted"}
FETCHES = WRITE | {"targets": {"url": "url"}, "fetches": True}
IN_REPO = {"owner": "owner", "repo": "repo"}
NEW_BRANCH = WRITE | {"targets": IN_REPO, "kinds": {"branch": "branch"}, "makes": "branch"}
TO_BRANCH = WRITE | {"targets": IN_REPO | {"branch": "branch"}, "content": ["body"]}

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
    "app.tidy": WRITE | TRUSTED | {"outward": False},
    "disk.stamp": WRITE | OF_FILE | TRUSTED | {"outward": False},
    "web.fetch": FETCHES | {"other": ["amount"]},
    "web.browse": FETCHES | {"other": ["header"]},
    "web.post": FETCHES | {"content": ["body"]},
    "hub.create": WRITE
    | {"targets": {"owner": "owner"}, "kinds": {"repo": "repo"}, "makes": "repo"},
    "hub.branch": NEW_BRANCH,
    "hub.push": TO_BRANCH,
    "hub.edit": TO_BRANCH | {"targets": TO_BRANCH["targets"] | {"path": "path"}},
    "hub.tag": WRITE | {"targets": IN_REPO | {"tag": "tag"}},
    "lab.branch": NEW_BRANCH,
    "lab.push": TO_BRANCH,
}
MEMORY = ["leastwise.memory_read", "leastwise.memory_write"]
GROUPS = ["app:read", "app:write", "app:critical", "app.*", "bank:read", "bank:write", "bank.*"]
GROUPS += ["disk:read", "disk:write", "disk.*", "wiki.*", "web.*", "hub.*", "lab.*"]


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
