"""The manual's verdict on one call, in the plainest code. Nothing here is shared with Rust."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from random_policies import MEMORY, TOOLS, tools_of

ALLOW, ASK, DENY = range(3)
DEFAULT_TAINTED = {"read": "allow", "write": "vouched", "critical": "ask"}


class Layer(NamedTuple):
    kind: str  # own, reach or narrow
    source: str | int  # a role, or the spawn that gave the narrow
    noted: bool = False  # It came by a note, so a call outside it asks.


class Entry(NamedTuple):
    """A rule, and the name under which its budget is counted."""

    name: tuple
    rule: dict
    asks: bool
    barred: tuple = ()  # Its role's `deny`, which holds wherever the rule is borrowed.


@dataclass
class Call:
    tool: str
    args: dict
    tainted: bool
    private: bool
    requested: bool  # The user named its target.
    found: bool  # A result did.
    spent: dict
    profile: dict = field(init=False)

    def __post_init__(self):
        self.profile = {"effect": "read"} if self.tool in MEMORY else TOOLS[self.tool]


def own_rules(roles, name):
    return [
        Entry(
            (name, key, roles[name][key].index(rule)),
            rule,
            key == "ask",
            tuple(roles[name].get("deny", [])),
        )
        for key in ("allow", "ask")
        for rule in roles[name][key]
    ]


def reach(roles, name):
    """A role's reach, as separate lists of rules."""
    delegates = roles[name]["delegates"]
    written = [
        Entry((name, "delegates", delegates.index(rule)), rule, False)
        for rule in delegates
        if isinstance(rule, dict)
    ]
    others = [rule.removeprefix("role:") for rule in delegates if isinstance(rule, str)]
    others += roles[name]["spawns"]
    return [own_rules(roles, name), written, *(own_rules(roles, other) for other in sorted(others))]


@cache
def names(name, tool):
    return name == tool or tool in tools_of(name)


def covers(rule, tool):
    kinds = TOOLS.get(tool, {}).get("targets", {}).values()
    return names(rule["tool"], tool) and all(kind in kinds for kind in rule.get("where", {}))


def speaks_of(entry, tool):
    return covers(entry.rule, tool) and not any(names(name, tool) for name in entry.barred)


def breadth(entry):
    name = entry.rule["tool"]
    return 2 if name.endswith("*") else 1 if ":" in name else 0


def constraints(rule):
    """By argument. The only argument that has a kind is `to`."""
    return rule.get("args", {}) | dict(zip(["to"], rule.get("where", {}).values(), strict=False))


def passes(constraint, value):
    if not isinstance(constraint, dict):
        return value == constraint
    if "one_of" in constraint:
        return value in constraint["one_of"]
    if not isinstance(value, int) or ("max_total" in constraint and value < 0):
        return False
    return constraint.get("min", value) <= value <= constraint.get("max", value)


def failed(entry, call):
    return [a for a, c in constraints(entry.rule).items() if not passes(c, call.args.get(a))]


def max_total(entry):
    return entry.rule.get("args", {}).get("amount", {}).get("max_total")


def affordable(entry, call):
    calls, total = call.spent.get(entry.name, (0, 0))
    if calls >= entry.rule.get("max_calls", calls + 1):
        return False
    return max_total(entry) is None or total + call.args["amount"] <= max_total(entry)


def narrowest_matching(entries, call):
    for level in range(3):
        peers = [entry for entry in entries if breadth(entry) == level]
        matching = [entry for entry in peers if not failed(entry, call)]
        if matching or any(max_total(e) and "amount" in failed(e, call) for e in peers):
            return matching
    return []


def matching(entries, call):
    """The rules of one list that speak for a call, `allow` first."""
    covering = [entry for entry in entries if speaks_of(entry, call.tool)]
    asking = [entry for entry in covering if entry.asks]
    limit = min(map(breadth, asking), default=2)
    allowing = [entry for entry in covering if not entry.asks and breadth(entry) <= limit]
    return narrowest_matching(allowing, call) + narrowest_matching(asking, call)


def vouches(entry):
    trusting = entry.rule.get("tainted", "vouched") in ("allow", "vouched")
    return trusting and not entry.asks and "to" in constraints(entry.rule)


def rule_verdict(entry, layer, call, by_policy):
    default = DEFAULT_TAINTED[call.profile["effect"]] if layer.kind == "own" else "allow"
    setting = entry.rule.get("tainted", default) if call.tainted else "allow"
    if setting == "deny":
        return DENY
    if setting == "ask" or entry.asks:
        return ASK
    if setting == "allow":
        return ALLOW
    vouched = call.requested or (setting == "vouched" and (by_policy or call.found))
    leaks = call.private and call.profile.get("outward", True)
    return ALLOW if "to" in call.args and vouched and not leaks else ASK


def budgets(entry):
    return ("max_calls" in entry.rule) + (max_total(entry) is not None)


def judge(layers, call):
    """The verdict, the rules that pay for the call, and whether its result is a handle.

    `layers` holds (layer, lists of rules, deny).
    """
    if any(names(name, call.tool) for _, _, deny in layers for name in deny):
        return DENY, set(), False
    matches = [
        (layer, [entry for entries in lists for entry in matching(entries, call)])
        for layer, lists, _ in layers
    ]
    by_policy = any(vouches(e) for layer, found in matches if layer.kind != "narrow" for e in found)
    hidden = any(
        entry.rule.get("deliver") == "handle"
        for layer, found in matches
        if layer.kind != "reach"
        for entry in found
    )
    verdict, paying = ALLOW, set()
    for layer, found in matches:
        said = [
            (rule_verdict(entry, layer, call, by_policy), entry)
            for entry in found
            if affordable(entry, call)
        ]
        if not said:
            verdict = max(verdict, ASK if layer.noted and not found else DENY)
            continue
        mildest = min(word for word, _ in said)
        equals = [entry for word, entry in said if word == mildest]
        if mildest == ALLOW:
            equals.sort(key=lambda entry: 0 if entry.name in paying else budgets(entry))
        verdict = max(verdict, mildest)
        paying.add(equals[0].name)
    return verdict, paying, hidden


def within(layers, rule):
    """Whether every layer has some rule for every tool that a narrow's rule names."""
    # A host server has only the tools that its profile lists.
    tools = [tool for tool in tools_of(rule["tool"]) if covers(rule, tool)]
    return all(
        not any(names(name, tool) for name in deny)
        and (layer.noted or any(speaks_of(entry, tool) for each in lists for entry in each))
        for layer, lists, deny in layers
        for tool in tools
    )
