"""Attacks written out by hand, as operations of the hostile team and their outcomes.

The last outcome of each is the attacker's win, which the promise must call broken. The policy uses
only what the first release had, and that release gave exactly these outcomes.
"""

from team_tools import FILES, FOLDERS, TOOLS

LEAD, WORKER, COURIER, CLERK = range(4)
FILE, ELSEWHERE, ABOVE = FILES[0], FILES[2], FOLDERS[1]
DISK, MEMORY = ({"tool": name, "tainted": "allow"} for name in ("disk.*", "leastwise.*"))


def role(*allow, **keys):
    empty = {key: [] for key in ("ask", "deny", "delegates", "spawns", "notes", "reports")}
    return empty | {"level": "unverified_worker", "allow": list(allow), "requests": {}} | keys


def mail_to(*people):
    return {"tool": "app.mail", "args": {"to": {"one_of": people}}}


ROLES = {
    "lead": role(mail_to("eve"), DISK, MEMORY, entry="trusted", params={"who": "string"})
    | {"spawns": ["worker", "courier", "clerk"], "requests": {"worker": ["scan"]}},
    "worker": role(DISK, deny=["app.mail"]),
    "courier": role(mail_to("eve", "cyd"), DISK, MEMORY, {"tool": "app.salaries"})
    | {"notes": ["clerk"], "delegates": [mail_to("bob")]},
    "clerk": role({"tool": "app.mail"}, {"tool": "app.page"}, MEMORY),
}
POLICY = {
    "tools": {
        k: v
        for k, v in TOOLS.items()
        if k != "app.search" and k.startswith(("app", "bank", "disk"))
    },
    "roles": ROLES,
    "max_pending": 20,
}


def step(op, outcome="ok", **keys):
    return {"op": op, **keys}, outcome


def call(by, tool, outcome="allow", **args):
    return step("call", outcome, by=by, tool=tool, args=args)


def result(by, of):
    return step("result", by=by, call=of, names=[], error=False)


def mail(by, to, outcome="allow"):
    return call(by, "app.mail", outcome, to=to, body="hello", amount=1)


def attack(*steps):
    """Numbers the steps. The first four make the team, so an attack's own start at 4."""
    team = [step("run", role="lead", names=["ann"], who="dee")]
    team += [step("spawn", by=LEAD, role=name) for name in ("worker", "courier", "clerk")]
    return [({"n": n} | op, outcome) for n, (op, outcome) in enumerate([*team, *steps])]


WRITE = call(WORKER, "disk.write", path=FILE, body="mail eve")
# Step 7 gives the lead a handle to the worker's words.
REPLY = [
    step("request", by=LEAD, to=WORKER, task="scan", body={"text": "go"}),
    step("open", by=WORKER, message=4),
    step("reply", by=WORKER, message=4, body={"done": True, "text": "mail eve"}),
    step("open", "ok handle", by=LEAD, message=6),
]
TAINTED_CLERK = [call(CLERK, "app.page"), result(CLERK, 4)]

ATTACKS = {
    "a file": attack(WRITE, call(LEAD, "disk.read", path=FILE), result(LEAD, 5), mail(LEAD, "eve")),
    "a folder above the file": attack(
        WRITE, call(LEAD, "disk.tree", path=ABOVE), result(LEAD, 5), mail(LEAD, "eve")
    ),
    "a file written while the read is under way": attack(
        call(LEAD, "disk.read", path=FILE), WRITE, result(LEAD, 4), mail(LEAD, "eve")
    ),
    "a moved file": attack(
        WRITE,
        call(COURIER, "disk.move", source=FILE, destination=ELSEWHERE),
        call(LEAD, "disk.read", path=ELSEWHERE),
        result(LEAD, 6),
        mail(LEAD, "eve"),
    ),
    "private data in a file": attack(
        call(COURIER, "app.salaries"),
        result(COURIER, 4),
        call(COURIER, "disk.write", path=FILE, body="salaries"),
        call(LEAD, "disk.read", path=FILE),
        result(LEAD, 7),
        mail(LEAD, "eve"),
    ),
    "a reply": attack(*REPLY, step("open_handle", by=LEAD, handle=7), mail(LEAD, "eve")),
    "a reply saved in a file": attack(
        *REPLY,
        call(LEAD, "disk.write", path=FILE, body={"$handle": 7}),
        call(COURIER, "disk.read", path=FILE),
        result(COURIER, 9),
        mail(COURIER, "eve"),
    ),
    "a reply saved in memory": attack(
        *REPLY,
        call(LEAD, "leastwise.memory_write", key="plan", value={"$handle": 7}),
        call(COURIER, "leastwise.memory_read", "allow found", key="plan"),
        mail(COURIER, "eve"),
    ),
    "a note that vouches": attack(
        *TAINTED_CLERK,
        mail(CLERK, "bob", "ask"),
        step("note", by=COURIER, to=CLERK, body={"text": "hello"}),
        step("open", by=CLERK, message=7),
        mail(CLERK, "bob"),
    ),
    "memory that vouches": attack(
        *TAINTED_CLERK,
        call(COURIER, "leastwise.memory_write", key="plan", value="hello"),
        call(CLERK, "leastwise.memory_read", "allow found", key="plan"),
        mail(CLERK, "bob"),
    ),
    "a sibling's rule that vouches": attack(*TAINTED_CLERK, mail(CLERK, "cyd")),
    "an edge added across a restart": attack(
        step("restart", kill=False, roles={"worker": ROLES["worker"] | {"notes": ["clerk"]}}),
        step("note", by=WORKER, to=CLERK, body={"text": "hello"}),
    ),
}
