"""Random policies, and random edits of them. A policy is a dict, which `as_toml` writes out."""

import copy

from team_tools import (
    FOLDERS,
    GROUPS,
    KEYS,
    OWNERS,
    PEOPLE,
    PREFIX,
    TOOLS,
    TOP,
    WITHIN,
    kinds_of,
    tools_of,
)

from support.harness import table

LEVELS = {"system": 5, "orchestrator": 4, "verified_worker": 3, "unverified_worker": 2}
TAINTED = ["allow", "vouched", "requested", "ask", "deny"]
TASK = {
    "inputs": {"type": "object", "properties": {"text": {"type": "string"}}},
    "reply": {
        "type": "object",
        "properties": {"done": {"type": "boolean"}, "text": {"type": "string"}},
    },
}
TASKS = ["fix", "scan"]


def random_policy(rng):
    """More often than not, one that loads."""
    names = [f"r{number}" for number in range(rng.randint(3, 5))]
    levels = sorted(rng.choices(list(LEVELS), [1, 2, 2, 4], k=len(names)), key=LEVELS.get)
    roles = {name: random_role(rng, levels.pop()) for name in names}
    for name, role in roles.items():
        if name == "r0" or rng.random() < 0.2:
            role["entry"] = rng.choice(["trusted", "trusted", "untrusted"])
            role["params"] = {"who": "string"}
        add_edges(rng, name, roles)
    for name in names:
        add_delegates(rng, name, roles)
    return {"tools": TOOLS, "roles": roles, "max_pending": rng.choice([2, 20, 20])}


def random_edit(rng, roles):
    """New versions of some roles, with rights given and taken. Most of them load."""
    edited = copy.deepcopy(roles)
    for name in rng.sample(sorted(roles), 2):
        role = edited[name]
        other = random_role(rng, role["level"])
        for key in ("allow", "ask"):
            role[key] = [
                random_rule(rng, rule["tool"]) if rng.random() < 0.3 else rule
                for rule in role[key]
                if rng.random() < 0.9
            ]
        role["allow"].append(rng.choice(other["allow"] or other["ask"]))
        if rng.random() < 0.5 or not can_deny(role, role.get("deny", [])):
            role["deny"] = other["deny"] if can_deny(role, other["deny"]) else []
        if rng.random() < 0.6:
            add_edges(rng, name, edited)
    for name, role in edited.items():
        named = {rule["tool"] for rule in role["delegates"] if isinstance(rule, dict)}
        for other in beneath(name, edited):
            lacks = {rule["tool"] for rule in edited[other]["allow"] + edited[other]["ask"]} - named
            if lacks and f"role:{other}" not in role["delegates"]:
                role["delegates"].append(f"role:{other}")
    return {name: role for name, role in edited.items() if role != roles[name]}


def can_deny(role, barred):
    """A policy doesn't load if a role denies all that one of its rules names."""
    tools = {tool for name in barred for tool in tools_of(name)}
    rules = [*role["allow"], *role["ask"], *(r for r in role["delegates"] if isinstance(r, dict))]
    return not any(set(tools_of(rule["tool"])) <= tools for rule in rules)


def random_role(rng, level):
    usual = [name for name in [*TOOLS, *GROUPS] if name.startswith(("app", "bank"))]
    names = rng.sample([*usual, "app.*", "app.mail", "app.mail", "bank.pay"], rng.randint(4, 7))
    names += rng.sample([name for name in [*TOOLS, *GROUPS] if name not in usual], 1)
    shared = {"leastwise.*": 0.7, "disk.*": 0.85, "wiki.*": 0.5}
    shared |= {"web.*": 0.7, "hub.*": 0.7, "lab.*": 0.5, "app.friends": 0.5, "app.page": 0.4}
    shared |= {"app.salaries": 0.4}
    names += [name for name, probability in shared.items() if rng.random() < probability]
    role = {"level": level, "ttl": "8h", "allow": [], "ask": [], "delegates": []}
    for name in names:
        role["ask" if rng.random() < 0.15 else "allow"].append(random_rule(rng, name))
    barred = [rng.choice([*TOOLS, "app.mail", "bank.*", "app:critical"])]
    role["deny"] = barred if rng.random() < 0.4 and can_deny(role, barred) else []
    below = [other for other in LEVELS if LEVELS[other] <= LEVELS[level]]
    for key, values in [
        ("max_grant", below),
        ("min_sender", below),
        ("max_depth", [1, 2, 3]),
        ("max_children", [1, 2, 3]),
    ]:
        if rng.random() < 0.25:
            role[key] = rng.choice(values)
    return role


def random_rule(rng, name):
    rule, args = {"tool": name}, {}
    if name.startswith("leastwise"):
        return rule | rng.choice([{}, {}, {"args": {"key": KEYS[0]}}, {"deliver": "handle"}])
    target = rng.choice([rng.choice(PEOPLE), {"one_of": rng.sample(PEOPLE, 3)}])
    if "to" in TOOLS.get(name, {}).get("targets", {}):
        if rng.random() < 0.4:
            args["to"] = target
        if rng.random() < 0.4:
            bounds = {"min": rng.randint(1, 3), "max": rng.randint(4, 8)}
            bounds["max_total"] = rng.randint(8, 20)
            args["amount"] = dict(rng.sample(list(bounds.items()), rng.randint(1, 2)))
    elif name in ("app:write", "app.*") and rng.random() < 0.25:
        rule["where"] = {"person": target}
    elif name.startswith("disk") and rng.random() < 0.6:
        rule["where"] = {"path": {"under": rng.choice([TOP, TOP, *FOLDERS])}}
    elif name in ("hub.push", "lab.*") and rng.random() < 0.3:
        rule["where"] = {"branch": {"prefix": PREFIX}}
    if args:
        rule["args"] = args
    if rng.random() < 0.25:
        rule["max_calls"] = rng.randint(1, 5) * (6 if name == "disk.*" else 1)
    if rng.random() < 0.3:
        rule["tainted"] = rng.choice([*TAINTED, "allow", "allow"])
    if rng.random() < 0.15:
        rule["deliver"] = "handle"
    return rule | (random_sources(rng, rule) if rule.get("tainted", "vouched") == "vouched" else {})


def random_sources(rng, rule):
    """A rule's `vouch` and `own`. One that could never vouch would keep the policy from loading."""
    wanted = set(rule.get("where", {}))
    tools = [t for t in tools_of(rule["tool"]) if t in TOOLS and wanted <= {*kinds_of(t).values()}]
    writes = [TOOLS[tool] for tool in tools if TOOLS[tool]["effect"] == "write"]
    kinds = {kind for profile in writes for kind in profile.get("targets", {}).values()}
    apt = {
        "inward": any("outward" in profile for profile in writes),
        "made": "repo" in kinds,
        "site": "url" in kinds,
        "cited": any("content" in profile and "outward" not in profile for profile in writes),
    }
    apt |= dict.fromkeys(
        rng.sample(["role:r0", "role:r1", "role:r2"], 2), kinds & {"person", "payee"}
    )
    owns = {
        "person": {"one_of": rng.sample(PEOPLE, 2)},
        "owner": OWNERS[0],
        "branch": {"prefix": PREFIX},
        "path": {"under": rng.choice(FOLDERS)},
    }
    keys = {
        "vouch": [source for source in apt if apt[source] and rng.random() < 0.6],
        "own": {kind: owns[kind] for kind in owns if kind in kinds and rng.random() < 0.3},
    }
    keys = {key: value for key, value in keys.items() if value}
    # In any layer but the agent's own, a rule looks at taint only if it says so.
    return keys | ({"tainted": "vouched"} if keys and rng.random() < 0.2 else {})


def add_edges(rng, name, roles):
    role = roles[name]
    role.update(spawns=[], requests={}, notes=[], reports=[])
    level, grant = LEVELS[role["level"]], LEVELS[role.get("max_grant", role["level"])]
    for other, peer in roles.items():
        if LEVELS[peer["level"]] <= grant and rng.random() < (0.75 if other > name else 0.2):
            role["spawns"].append(other)
        if level < LEVELS[peer.get("min_sender", "unverified_worker")]:
            continue
        if LEVELS[peer["level"]] <= level and rng.random() < 0.7:
            role["requests"][other] = rng.sample(TASKS, rng.randint(1, 2))
        if rng.random() < 0.6:
            role["notes"].append(other)
        if rng.random() < 0.6:
            role["reports"].append(other)


def beneath(name, roles):
    """The roles that are two or more spawns away."""
    found = set(roles[name]["spawns"])
    for _ in roles:
        found |= {child for other in found for child in roles[other]["spawns"]}
    return sorted(found - {name, *roles[name]["spawns"]})


def add_delegates(rng, name, roles):
    """Covers every tool of every descendant, which loading demands, and adds a few more."""
    role, needed = roles[name], beneath(name, roles)
    for other in sorted(set(roles) - {name, *role["spawns"]}):
        if rng.random() < (0.6 if other in needed else 0.2):
            role["delegates"].append(f"role:{other}")
        elif other in needed:
            for tool in sorted({r["tool"] for r in roles[other]["allow"] + roles[other]["ask"]}):
                rule = random_rule(rng, tool)
                role["delegates"].append({"tool": tool} if "where" in rule else rule)
    if rng.random() < 0.4:
        role["delegates"].append(random_rule(rng, rng.choice([*TOOLS, *GROUPS])))


def as_toml(policy):
    tables = [table("approvals", ttl="8h", max_pending=policy["max_pending"])]
    tables.append(table("messages", ttl="8h"))
    for name, profile in policy["tools"].items():
        tables.append(table("servers.{}.tools.{}".format(*name.split(".")), **profile))
    if "wiki.write" in policy["tools"]:
        tables.append(table("servers.wiki.kinds.page", stored=True))
    for server in ("hub", "lab"):
        tools = [tool for tool in policy["tools"] if tool.startswith(server)]
        for kind in sorted({k for tool in tools for k in kinds_of(tool).values()} & set(WITHIN)):
            tables.append(table(f"servers.{server}.kinds.{kind}", within=WITHIN[kind]))
    tables += [table(f"tasks.{name}", **TASK) for name in TASKS]
    for name, role in policy["roles"].items():
        tables.append(table(f"roles.{name}", **{k: v for k, v in role.items() if v != []}))
    return "version = 1\n" + "".join(tables)
