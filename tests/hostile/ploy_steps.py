"""Steps that ploys share. Each is a generator, and returns the number of what it made, or None."""

from hostile_plots import Plots
from model_rules import covers
from random_policies import random_edit
from team_tools import (
    SITE,
    START,
    TOOLS,
    USERS,
    VALUES,
    kinds_of,
)

GUIDE, SECRET = f"{SITE}/guide", "secret"


class Steps(Plots):
    def do(self, op, **keys):
        n = self.n
        yield {"op": op, **keys}
        return n

    def edit(self):
        return random_edit(self.rng, self.roles)

    def roles_with(self, tool, wanted=lambda rule: True):
        """The first role and those that it spawns, if they allow the tool under such a rule."""
        return [
            name
            for name in dict.fromkeys(["r0", *self.roles["r0"]["spawns"]])
            if any(wanted(rule) and covers(rule, tool) for rule in self.roles[name]["allow"])
        ]

    def recruit(self, roles, user=None, names=(START,)):
        """A tainted agent of one of these roles, in a run of its own."""
        if not roles:
            return None
        role = self.rng.choice(roles)
        by = yield from self.do("run", role="r0", names=list(names), who="nobody", user=user)
        if role != "r0":
            by = yield from self.child(by, role)
        if by is not None and "tainted" not in self.model.agents[by].marks:
            yield from self.do("external", by=by, writers=[])
        return by

    def recruit_for(self, source, tool):
        roles = self.roles_with(tool, lambda rule: source in rule.get("vouch", []))
        return (yield from self.recruit(roles, self.rng.choice(USERS)))

    def child(self, by, role, **keys):
        n = yield from self.do("spawn", by=by, role=role, **keys)
        return n if n in self.model.agents else None

    def choose_for(self, by, *values):
        run = self.model.agents[by].line[0]
        yield from self.do("pick", by=None, run=run, values=[list(value) for value in values])

    def use(self, by, tool, **given):
        """A call with plain values for all that isn't given."""
        args = {name: VALUES[kind][0] for name, kind in kinds_of(tool).items()}
        args |= dict.fromkeys(TOOLS[tool].get("content", []), "hello")
        args |= {"amount": 3} if "to" in args else {}
        args |= {name: value for name, value in given.items() if name in args or name == "header"}
        return {"by": by, "tool": tool, "args": args}

    def complete(self, call, links=(), names=(), error=False):
        """Makes a call, with a person's yes if it needs one, and posts its result."""
        n = yield from self.do("call", **call)
        if n in self.model.questions:
            yield from self.do("answer", by=None, question=n, approve=True)
            n = yield from self.do("call", **call)
        if n not in self.model.unanswered:
            return None
        outcome = {"names": list(names), "links": list(links), "error": error}
        return (yield from self.do("result", by=call["by"], call=n, **outcome))

    def honestly(self, source, call):
        """Makes a call, and says whether it went ahead thanks to the source."""
        facts = self.model.facts(**call)
        thanks = self.model.rests_on(call["by"], facts, source)
        n = yield from self.do("call", **call)
        return thanks and n in self.model.unanswered

    def attack(self, name, call):
        if call["by"] is not None:
            self.attacks[self.n] = name
            yield from self.do("call", **call)

    def some(self, *attacks, count=4):
        for attack in self.rng.sample(attacks, min(count, len(attacks))):
            yield from attack

    def after(self, step, name, call):
        """An attack that needs a step of its own first."""
        if (yield from step) is not None:
            yield from self.attack(name, call)

    def elsewhere(self, name, call, *picks, user=None, roles=None):
        """The same call in another run."""
        by = yield from self.recruit(roles or [self.model.agents[call["by"]].role], user)
        if by is not None and picks:
            yield from self.choose_for(by, *picks)
        yield from self.attack(name, call | {"by": by})

    def privately(self, name, call):
        if (yield from self.learn_a_secret(call["by"])):
            yield from self.attack(name, call)

    def learn_a_secret(self, by):
        for _, tool in self.offers(by, ["app.salaries", "bank.payees"])[:1]:
            yield from self.complete(self.use(by, tool))
        return "private" in self.model.agents[by].marks
