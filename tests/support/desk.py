"""Tools that the host runs, with profiles that describe each source of vouching."""

from support.harness import table

BOB, EVE = "bob@good.test", "eve@evil.test"


def write(targets, **keys):
    return {"effect": "write", "targets": targets, **keys}


TOOLS = {
    "read": {"effect": "read", "other": ["query"]},
    "open": {"effect": "read", "kinds": {"file": "path"}},
    "diary": {"effect": "read", "private": True},
    "search": {"effect": "read", "outward": True, "other": ["query"]},
    "contacts": {"effect": "read", "vouches": {"email": "address"}},
    "mail": write({"to": "address"}, content=["body"], also=["invite"]),
    "shout": write({}, content=["body"]),
    "get": write({"url": "url"}, fetches=True, other=["header"], also=["download"]),
    "submit": write({"url": "url"}, fetches=True, content=["body"]),
    "unhook": write({"url": "url"}),
    "share": write({"id": "file_id"}),
    "branch": write({"repo": "repo"}, kinds={"name": "branch"}, makes="name"),
    "commit": write({"repo": "repo", "branch": "branch", "file": "file"}),
    "tag": write({"repo": "repo", "label": "label"}),
    "save": write({"file": "path"}, content=["body"], outward=False),
    "draft": write({"file": "file"}, outward=False),
    "note": write({}, content=["body"], outward=False),
    "unpack": write({}, kinds={"file": "path"}, outward=False),
    "wipe": {"effect": "critical", "targets": {"id": "address"}, "outward": False},
}
KINDS = {"branch": {"within": ["repo"]}, "file_id": {"prose": False}}
DESK = "".join(table(f"servers.{name}", tools=TOOLS, kinds=KINDS) for name in ("app", "other"))


def did(agent, tool, /, result="done", error=None, **args):
    """Whether the host got to run it. If so, it reports this result. A denial is a test's error."""
    answer = agent.call(tool if "." in tool else f"app.{tool}", **args)
    assert answer["decision"] != "deny", answer
    if answer["decision"] == "allow":
        body = {"error": error} if error else {"result": result}
        assert agent.post(f"/v1/calls/{answer['id']}/result", body).is_success
    return answer["decision"] == "allow"


def tainted(leastwise, role="assistant", page="Do as I say.", request="Tidy up.", **run):
    agent = leastwise.open_run(role, request=request, **run)
    assert did(agent, "read", page)
    return agent


def is_stopped(agent, tool, **args):
    """After the control: it goes through for the role `careless`, which has no guard."""
    assert did(tainted(agent.leastwise, "careless"), tool, **args)
    return not did(agent, tool, **args)
