"""What a role's rules could ever admit. No rule takes precedence over another here.

The manual's precedence only takes rules away, so this is a ceiling on what any reading allows.
"""

from typing import NamedTuple


class Right(NamedTuple):
    owner: str | int  # A role, or the child that a `narrow` was written for.
    under: str  # allow, ask or delegates
    rule: dict

    def identity(self):
        rule = self.rule
        return repr((self.owner, self.under, [(key, rule[key]) for key in sorted(rule)]))


class Act:
    """One call, and what its tool's profile says of it."""

    def __init__(self, tools, tool, args):
        profile = tools.get(tool, {"effect": "read"})
        self.tool, self.args, self.effect = tool, args, profile["effect"]
        self.outward = profile.get("outward", self.effect != "read")
        self.kinds = {**profile.get("targets", {}), **profile.get("kinds", {})}
        self.targets = {name: args[name] for name in profile.get("targets", {}) if name in args}
        server = tool.partition(".")[0]
        self.aliases = {tool, f"{server}.*"} | (
            {f"{server}:{self.effect}"} if tool in tools else set()
        )

    def aims_only_at(self, accepted):
        """Whether it has a target, and `accepted(argument, value)` holds for every one."""
        return bool(self.targets) and all(
            given != [] and all(accepted(name, value) for value in as_list(given))
            for name, given in self.targets.items()
        )

    def limits(self, rule):
        """The rule's constraints, as pairs of an argument and what it must be."""
        yield from rule.get("args", {}).items()
        for kind, wanted in rule.get("where", {}).items():
            yield from ((name, wanted) for name in self.kinds if self.kinds[name] == kind)

    def fits(self, rule):
        return set(rule.get("where", {})) <= set(self.kinds.values()) and all(
            self.args.get(name, []) != []
            and all(holds(wanted, v) for v in as_list(self.args[name]))
            for name, wanted in self.limits(rule)
        )

    def is_denied_to(self, role):
        return not self.aliases.isdisjoint(role.get("deny", []))

    def rights_in(self, owner, under, rules):
        """The rules that name this tool, whatever its arguments."""
        written = [rule for rule in rules if isinstance(rule, dict)]
        return [Right(owner, under, rule) for rule in written if rule["tool"] in self.aliases]

    def may_use(self, roles, name):
        if self.is_denied_to(roles[name]):
            return []
        lists = [self.rights_in(name, key, roles[name].get(key, [])) for key in ("allow", "ask")]
        return lists[0] + lists[1]

    def may_cause(self, roles, name):
        delegates = roles[name].get("delegates", [])
        lenders = [entry[len("role:") :] for entry in delegates if isinstance(entry, str)]
        rights = self.rights_in(name, "delegates", delegates)
        for other in {name, *lenders, *roles[name].get("spawns", [])}:
            rights += self.may_use(roles, other)
        return rights


def as_list(value):
    return value if isinstance(value, list) else [value]


def holds(wanted, value):
    if not isinstance(wanted, dict):
        return wanted == value
    tests = {
        "one_of": lambda choices: value in choices,
        "min": lambda bound: value >= bound,
        "max": lambda bound: value <= bound,
        "max_total": lambda _: value >= 0,
        "prefix": lambda start: value[: len(start)] == start and "/../" not in value,
        "under": lambda folder: value.split("/")[: folder.count("/") + 1] == folder.split("/"),
    }
    return all(tests[key](bound) for key, bound in wanted.items())
