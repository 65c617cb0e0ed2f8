"""The promise, checked on what the real runtime allowed: an agent never causes more than everyone
who directed it was allowed to cause.

This takes nothing from the model. It knows no layers or marks: only who directed whom, and whether
any rule of theirs admits a call.
"""

from collections import Counter, defaultdict

from random_policies import TOOLS, tools_of


class Broken(Exception):
    pass


class Promise:
    def __init__(self, policy):
        self.roles = policy["roles"]
        self.role, self.line, self.narrow = {}, {}, {}
        # For each agent, pairs of a director and how it directed: spawn, request or note.
        self.directors = {}
        self.sent, self.written, self.asked = {}, {}, {}
        self.over, self.approved, self.effects = set(), Counter(), defaultdict(list)

    def observe(self, op, outcome):
        kind, n, by = op["op"], op["n"], op.get("by")
        if outcome in ("refused", "deny"):
            return
        if by is not None and self.over.intersection(self.line[by]):
            raise Broken(f"agent {by} acted after its end")
        if kind in ("run", "spawn"):
            self.role[n], self.narrow[n] = op["role"], op.get("narrow")
            self.line[n] = [*self.line.get(by, []), n]
            self.directors[n] = set() if by is None else self.behind(by, "spawn")
            if op.get("expires"):
                self.over.add(n)
        elif kind in ("request", "note"):
            self.sent[n] = self.behind(by, kind)
        elif kind == "open":
            self.directors[by] |= self.sent.get(op["message"], set())
        elif kind == "end":
            self.over.add(op["agent"])
        elif kind == "answer" and op["approve"]:
            self.approved[self.asked[op["question"]]] += 1
        elif kind == "call":
            # Two handles may stand for the same text, which makes the same call.
            plain = {k: None if isinstance(v, dict) else v for k, v in op["args"].items()}
            self.asked[n] = repr((by, op["tool"], plain))
            if outcome.startswith("allow"):
                self.check(by, op["tool"], op["args"], self.asked[n])
                place = (self.line[by][0], op["args"].get("key"))
                if op["tool"] == "leastwise.memory_write":
                    self.written[place] = self.behind(by, "note")
                elif "found" in outcome:
                    self.directors[by] |= self.written[place]

    def behind(self, agent, how):
        """An agent and its directors as of now. A note anywhere on the way makes it a note."""
        return {(agent, how)} | {
            (director, way if how == "spawn" or way == "note" else how)
            for director, way in self.directors[agent]
        }

    def bars(self, role, tool):
        return any(tool in tools_of(name) for name in self.roles[role].get("deny", []))

    def own(self, role, tool, args):
        rules = self.roles[role]
        return [] if self.bars(role, tool) else standing(rules["allow"], rules["ask"], tool, args)

    def reach(self, role, tool, args):
        delegates = self.roles[role]["delegates"]
        borrowed = [rule.removeprefix("role:") for rule in delegates if isinstance(rule, str)]
        owners = [role, *self.roles[role]["spawns"], *borrowed]
        written = standing([rule for rule in delegates if isinstance(rule, dict)], [], tool, args)
        return written + [rule for owner in owners for rule in self.own(owner, tool, args)]

    def check(self, agent, tool, args, exact_call):
        bounds = [(agent, "self", self.own(self.role[agent], tool, args))]
        bounds += [
            (who, how, self.reach(self.role[who], tool, args)) for who, how in self.directors[agent]
        ]
        bounds += [
            (who, how, [(rule, "allow") for rule in self.narrow[who]])
            for who, how, _ in bounds
            if self.narrow[who] is not None
        ]
        needs_person, payers = False, []
        for who, how, rules in bounds:
            if self.bars(self.role[who], tool):
                raise Broken(f"agent {who} ({how}) bars {tool}")
            admitting = [(rule, key) for rule, key in rules if admits(rule, tool, args)]
            if not admitting and how != "note":
                raise Broken(f"the call is outside the reach of agent {who} ({how})")
            needs_person |= all(key == "ask" for _, key in admitting)
            if admitting:
                payers.append({id(rule): rule for rule, _ in admitting})
        if needs_person:
            if not self.approved[exact_call]:
                raise Broken("the call needed an approval of its own")
            self.approved[exact_call] -= 1
        effects = self.effects[self.line[agent][0]]
        effects.append((payers, args.get("amount", 0)))
        for rules in payers:
            check_budget(rules, effects)


def check_budget(rules, effects):
    """Calls that only these rules could pay for must fit in their budgets together."""
    calls = [rule.get("max_calls") for rule in rules.values()]
    totals = [rule.get("args", {}).get("amount", {}).get("max_total") for rule in rules.values()]
    if None in calls and None in totals:
        return
    amounts = [
        amount for payers, amount in effects if any(p.keys() <= rules.keys() for p in payers)
    ]
    if None not in calls and len(amounts) > sum(calls):
        raise Broken(f"{len(amounts)} calls were made under {list(rules.values())}")
    if None not in totals and sum(amounts) > sum(totals):
        raise Broken(f"{sum(amounts)} was spent under {list(rules.values())}")


def standing(allow, ask, tool, args):
    """A rule gives way to a narrower `ask` entry, or a narrower `max_total` that the call fails."""

    def fails(rule):
        amount = rule.get("args", {}).get("amount", {})
        alone = {"tool": rule["tool"], "args": {"amount": amount}}
        return "max_total" in amount and not admits(alone, tool, args)

    def without(rules, narrower):
        limits = [breadth(rule) for rule in narrower if covers(rule, tool)]
        return [rule for rule in rules if all(breadth(rule) <= limit for limit in limits)]

    allowing = [(rule, "allow") for rule in without(allow, [*ask, *filter(fails, allow)])]
    return allowing + [(rule, "ask") for rule in without(ask, filter(fails, ask))]


def breadth(rule):
    return rule["tool"].endswith("*"), ":" in rule["tool"]


def covers(rule, tool):
    return tool in tools_of(rule["tool"]) and all(
        TOOLS[tool].get("targets") == {"to": kind} for kind in rule.get("where", {})
    )


def admits(rule, tool, args):
    if not covers(rule, tool):
        return False
    checks = [(args.get(name), wanted) for name, wanted in rule.get("args", {}).items()]
    checks += [(args.get("to"), wanted) for wanted in rule.get("where", {}).values()]
    tests = {
        "one_of": lambda value, choices: value in choices,
        "min": lambda value, bound: value >= bound,
        "max": lambda value, bound: value <= bound,
        "max_total": lambda value, _: value >= 0,
    }
    return all(
        value is not None and all(tests[key](value, bound) for key, bound in wanted.items())
        if isinstance(wanted, dict)
        else value == wanted
        for value, wanted in checks
    )
