"""A policy of any number of tools, each under a rule with a pattern of its own."""

from support.harness import role, rule, table


def large_policy(tools, **lead):
    """A `lead` and its `worker` may call each `app.toolN` with a `name` such as `nN-abc`."""
    names = [f"tool{number}" for number in range(tools)]
    rules = [
        rule(f"app.{name}", args={"name": {"pattern": f"n{number}-[a-z]{{1,20}}"}})
        for number, name in enumerate(names)
    ]
    described = (table(f"servers.app.tools.{it}", effect="read", other=["name"]) for it in names)
    team = {"spawns": ["worker"], "notes": ["worker"], "max_children": 1000}
    return "".join(described) + role("lead", **team | lead) + role("worker", *rules, **team)
