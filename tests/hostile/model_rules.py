"""The manual's verdict on one call, in the plainest code. Nothing here is shared with Rust."""

import itertools
import json
from functools import cache
from typing import NamedTuple

from model_claims import elements, is_outward
from team_tools import RUNNABLE, kinds_of, tools_of

ALLOW, ASK, DENY = range(3)
# A layer's strength, by the weakest hop on its way: a spawn or request, a note, or a report.
BINDING, NOTED, REPORTED = range(3)
DEFAULT_TAINTED = {"read": "allow", "write": "vouched", "critical": "ask"}


class Layer(NamedTuple):
    kind: str  # own, reach or narrow
    source: str | int  # a role, or the spawn that gave the narrow
    version: str  # As JSON: the roles of the policy that it was signed under, or the narrow.
    strength: int = BINDING
    vouches: bool = False  # It is the agent's own or an ancestor's, as signed.


class Entry(NamedTuple):
    """A rule, and the name under which its budget is counted."""

    name: tuple
    rule: dict
    asks: bool
    barred: tuple = ()  # Its role's `deny`, which holds wherever the rule is borrowed.


@cache
def parsed(version):
    return json.loads(version)


@cache
def unfold(kind, source, version):
    """A layer's separate lists of rules, and its `deny`."""
    if kind == "narrow":
        return [[Entry((source, at), rule, False) for at, rule in enumerate(parsed(version))]], []
    roles = parsed(version)
    lists = [own_rules(roles, source)] if kind == "own" else reach(roles, source)
    return lists, roles[source]["deny"]


def budget_name(role, key, rule):
    """Equal rules share a budget, in one version of the policy or in two."""
    return role, key, json.dumps(rule, sort_keys=True)


def own_rules(roles, name):
    return [
        Entry(budget_name(name, key, rule), rule, key == "ask", tuple(roles[name]["deny"]))
        for key in ("allow", "ask")
        for rule in roles[name][key]
    ]


def reach(roles, name):
    """A role's reach, as separate lists of rules."""
    delegates = roles[name]["delegates"]
    written = [
        Entry(budget_name(name, "delegates", rule), rule, False)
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
    kinds = kinds_of(tool).values()
    return names(rule["tool"], tool) and all(kind in kinds for kind in rule.get("where", {}))


def speaks_of(entry, tool):
    return covers(entry.rule, tool) and not any(names(name, tool) for name in entry.barred)


def breadth(entry):
    name = entry.rule["tool"]
    return 2 if name.endswith("*") else 1 if ":" in name else 0


def constraints(rule, tool):
    """By argument."""
    where = rule.get("where", {})
    by_kind = {argument: where[kind] for argument, kind in kinds_of(tool).items() if kind in where}
    return rule.get("args", {}) | by_kind


def passes(constraint, value):
    if not isinstance(constraint, dict):
        return value == constraint
    if "one_of" in constraint:
        return value in constraint["one_of"]
    if "under" in constraint:
        return f"{value}/".startswith(f"{constraint['under']}/")
    if "prefix" in constraint:
        return str(value).startswith(constraint["prefix"]) and ".." not in value.split("/")
    if not isinstance(value, int) or ("max_total" in constraint and value < 0):
        return False
    return constraint.get("min", value) <= value <= constraint.get("max", value)


def failed(entry, call):
    return [
        argument
        for argument, constraint in constraints(entry.rule, call.tool).items()
        if not all(passes(constraint, value) for value in elements(call.args.get(argument)))
    ]


def max_total(entry):
    return entry.rule.get("args", {}).get("amount", {}).get("max_total")


def affordable(entry, call):
    calls, total = call.spent.get(entry.name, (0, 0))
    if calls >= entry.rule.get("max_calls", calls + 1):
        return False
    return max_total(entry) is None or total + call.args["amount"] <= max_total(entry)


def narrowest_matching(entries, call):
    for level in sorted(set(map(breadth, entries))):
        peers = [entry for entry in entries if breadth(entry) == level]
        matching = [entry for entry in peers if not failed(entry, call)]
        if matching or any(max_total(e) and "amount" in failed(e, call) for e in peers):
            return matching
    return []


@cache
def candidates(kind, source, version, tool):
    """The rules of a layer that cover a tool: of each list, those under `allow`, then `ask`."""
    groups = []
    for entries in unfold(kind, source, version)[0]:
        covering = [entry for entry in entries if speaks_of(entry, tool)]
        asking = [entry for entry in covering if entry.asks]
        limit = min(map(breadth, asking), default=2)
        groups += [[e for e in covering if not e.asks and breadth(e) <= limit], asking]
    return [group for group in groups if group]


def matching(layer, call):
    groups = candidates(*layer[:3], call.tool)
    return [entry for group in groups for entry in narrowest_matching(group, call)]


def vouches(constraint, value, call):
    """Whether a constraint that a value passes also vouches for it."""
    if isinstance(constraint, dict) and "prefix" in constraint:
        return "prefix" not in call.ignored and "/." not in value
    return not (isinstance(constraint, dict) and "under" in constraint and value in RUNNABLE)


def pinned(layer, entry, call):
    """The targets for which a matching rule's constraints, or its `own`, vouch."""
    trusting = entry.rule.get("tainted", "vouched") in ("allow", "vouched") and not entry.asks
    if not (layer.vouches and entry.name[0] == layer.source and trusting):
        return []
    wanted = constraints(entry.rule, call.tool)
    own = {} if "own" in call.ignored else entry.rule.get("own", {})
    return [
        claim
        for claim in call.targets
        for constraint in (wanted.get(claim.argument), own.get(claim.kind))
        if constraint and passes(constraint, claim.value) and vouches(constraint, claim.value, call)
    ]


def is_vouched(claim, call, by_policy, sources):
    by_anyone = claim in by_policy or (claim.kind, claim.value) in call.found
    return by_anyone or call.is_users_word(claim) or call.has_a_source(claim, sources)


def rule_verdict(entry, layer, call, by_policy):
    default = DEFAULT_TAINTED[call.profile["effect"]] if layer.kind == "own" else "allow"
    if layer.kind == "own" and call.profile["effect"] == "read" and call.leaks:
        default = "allow" if call.may_take_private_data() else "ask"
    setting = entry.rule.get("tainted", default) if "tainted" in call.marks else "allow"
    if setting == "deny":
        return DENY
    if setting == "ask" or entry.asks:
        return ASK
    if setting == "allow":
        return ALLOW
    sources = entry.rule.get("vouch", [])
    if call.leaks and not call.may_take_private_data():
        return ASK
    if not call.targets and not call.needs_no_target(sources):
        return ASK
    if setting == "requested":
        return ALLOW if all(map(call.is_users_word, call.claims)) else ASK
    return ALLOW if all(is_vouched(c, call, by_policy, sources) for c in call.claims) else ASK


def budgets(entry):
    return ("max_calls" in entry.rule) + (max_total(entry) is not None)


def bars(layer, tool):
    return any(names(name, tool) for name in unfold(*layer[:3])[1])


def layer_verdict(layer, found, call, by_policy):
    """The verdict of one layer by itself, and the budgets of which one must pay."""
    if bars(layer, call.tool):
        return DENY, ()
    said = [(rule_verdict(e, layer, call, by_policy), e) for e in found if affordable(e, call)]
    if not said:
        return (ASK if layer.strength == NOTED and not found else DENY), ()
    mildest = min(word for word, _ in said)
    equals = [entry for word, entry in said if word == mildest]
    equals = sorted(equals, key=budgets) if mildest == ALLOW else equals[:1]
    return mildest, tuple(entry.name for entry in equals) if budgets(equals[0]) else ()


def judge_layer(layer, found, call, by_policy):
    """The same, but that a report never denies, and yields to targets that the user named."""
    word, payers = layer_verdict(layer, found, call, by_policy)
    if layer.strength != REPORTED or word == ALLOW:
        return word, payers
    named = [call.is_users_word(claim) or claim.value in call.params for claim in call.targets]
    if named and all(named):
        return ALLOW, ()
    return ASK, payers if word == ASK else ()


def ways_to_pay(bills):
    """Each layer in turn takes a budget that is already paying, or else its first.

    `bills` maps a layer's budgets to whether it came by a report. The manual doesn't say in what
    order the writers of one text arrive, so those layers may come in any.
    """
    ways, movable = [], [names for names, reported in bills.items() if reported]
    for order in map(iter, itertools.islice(itertools.permutations(movable), 720)):
        paying = set()
        for names in (next(order) if reported else names for names, reported in bills.items()):
            paying |= {names[0]} if paying.isdisjoint(names) else set()
        if paying not in ways:
            ways.append(paying)
    return ways


def heeded(layers, call):
    """A report limits only outward and critical effects."""
    serious = is_outward(call.profile) or call.profile["effect"] == "critical"
    return [layer for layer in layers if serious or layer.strength != REPORTED]


def judge(layers, call):
    """The verdict, each set of budgets that may pay, and whether its result is a handle."""
    matches = [(layer, matching(layer, call)) for layer in heeded(layers, call)]
    pairs = [(layer, entry) for layer, found in matches for entry in found]
    by_policy = {claim for layer, entry in pairs for claim in pinned(layer, entry, call)}
    hidden = any(
        entry.rule.get("deliver") == "handle"
        for layer, entry in pairs
        if layer.kind != "reach" and layer.strength != REPORTED
    )
    verdict, bills = ALLOW, {}
    for layer, found in matches:
        word, payers = judge_layer(layer, found, call, by_policy)
        verdict = max(verdict, word)
        if payers:
            bills.setdefault(payers, layer.strength == REPORTED)
    return verdict, ways_to_pay(bills), hidden


def unvouched(layers, call):
    """The claims for which nobody vouches, under the first rule of the first layer that asks."""
    matches = [(layer, matching(layer, call)) for layer in heeded(layers, call)]
    by_policy = {c for layer, found in matches for e in found for c in pinned(layer, e, call)}
    asking = [found for layer, found in matches if judge_layer(layer, found, call, by_policy)[0]]
    rules = [entry.rule for found in [*asking[:1], matches[0][1]] for entry in found]
    sources = rules[0].get("vouch", [])
    return [claim for claim in call.claims if not is_vouched(claim, call, by_policy, sources)]


def within(layers, rule):
    """Whether every layer has some rule for every tool that a narrow's rule names."""
    # A host server has only the tools that its profile lists.
    tools = [tool for tool in tools_of(rule["tool"]) if covers(rule, tool)]
    return all(
        not bars(layer, tool)
        and (
            layer.strength == NOTED
            or any(speaks_of(entry, tool) for each in unfold(*layer[:3])[0] for entry in each)
        )
        for layer in layers
        if layer.strength != REPORTED
        for tool in tools
    )
