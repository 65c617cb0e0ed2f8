"""Tools that the host runs, for tests of the verdict alone, and checks on the API's answers."""

from support.harness import table

APP = "".join(
    table(f"servers.app.tools.{name}", **keys)
    for name, keys in {
        "look": {"effect": "read", "other": ["value", "more"]},
        "open": {"effect": "read", "kinds": {"file": "path"}},
        "save": {"effect": "write", "targets": {"file": "path"}, "content": ["text"]},
        "copy": {"effect": "write", "targets": {"source": "path", "copies[]": "path"}},
        "mail": {"effect": "write", "targets": {"to": "address"}, "content": ["body"]},
        "pay": {"effect": "critical", "other": ["amount", "items"]},
        "wipe": {"effect": "critical"},
    }.items()
)


def outcome(agent, tool, /, **args):
    """`allow`, `ask`, or the code of the denial."""
    answer = agent.call(tool, **args)
    return answer["code"] if answer["decision"] == "deny" else answer["decision"]


def problem(response):
    """The status and code of a refusal, which must be a problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def try_call(caller, tool="app.look", /, **args):
    return caller.post("/v1/calls", {"tool": tool, "args": args})


def try_spawn(caller, role, **body):
    return caller.post("/v1/agents", {"role": role, **body})
