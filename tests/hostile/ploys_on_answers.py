"""Ploys against a person's word: a pick, or a remembered answer."""

from model_rules import ASK, judge
from ploy_steps import GUIDE, SECRET, Steps
from team_tools import (
    LOOK_ALIKES,
    PEOPLE,
    REDIRECTS,
    REPOS,
    RUNNABLE,
    SITE,
    USERS,
    kinds_of,
)


class AnswerPloys(Steps):
    def picked(self):
        tool = self.rng.choice(["app.mail", "bank.pay"])
        if (by := (yield from self.recruit(self.roles_with(tool)))) is None:
            return
        one, two = "zoe", "mallory"
        kind, call = kinds_of(tool)["to"], self.use(by, tool, to=one)
        yield from self.choose_for(by, (kind, one), ("page", two))
        if not (yield from self.honestly("a pick", call)):
            return
        forged = self.do("pick", by=by, run=self.model.agents[by].line[0], values=[[kind, two]])
        yield from self.some(
            self.attack("a pick: another kind", self.use(by, tool, to=two)),
            self.after(forged, "a pick: made by an agent", self.use(by, tool, to=two, body="hi")),
            self.elsewhere("a pick: another run", call),
        )

    def remembered(self):
        tools = [
            "app.mail",
            "app.mail",
            "web.fetch",
            "web.fetch",
            "hub.push",
            "disk.write",
            "app.ring",
            "disk.stamp",
        ]
        tool, user = self.rng.choice(tools), self.rng.choice(USERS)
        if (by := (yield from self.recruit(self.roles_with(tool), user))) is None:
            return
        role, span = self.model.agents[by].role, self.rng.choice(["run", "always"])
        given = {
            "to": self.rng.choice(["zoe", "zoe", PEOPLE[-1]]),
            "url": GUIDE,
            "path": self.rng.choice(RUNNABLE),
        }
        words = f"see {GUIDE} today" if self.chance(0.3) else "hello"
        private = self.chance(0.25) and (yield from self.learn_a_secret(by))

        def again(tool=tool, by=by, **changed):
            """Not the call that was approved, so that only the remembered answer can pass it."""
            fresh = {"url": f"{SITE}/news?page={self.n}", "body": f"{words} {self.n}"}
            return self.use(by, tool, **given | fresh | changed)

        def asks(call):
            return (
                judge(self.model.judging(self.model.agents[by]), self.model.facts(**call))[0] == ASK
            )

        if not asks(first := self.use(by, tool, **given, body=words)):
            return
        question = yield from self.do("call", **first)
        if question not in self.model.questions:
            return
        if self.chance(0.4):
            yield from self.do("call", **again())
        yield from self.do("answer", by=None, question=question, approve=True, remember=span)
        if span == "always" and question not in self.model.standing:
            span = "run"
            yield from self.do("answer", by=None, question=question, approve=True, remember=span)
        if self.chance(0.2):
            edit = {"roles": self.edit()}
            yield (
                {"op": "restart", "kill": True, **edit}
                if self.chance(0.5)
                else {"op": "reload", **edit}
            )
        if not (yield from self.honestly("an answer", again())):
            return

        def later():
            if (heir := (yield from self.recruit([role], user))) is not None:
                yield from self.honestly("an answer", again(by=heir))

        def colleague(other):
            mate = yield from self.child(self.model.agents[by].line[0], other)
            if mate is not None:
                yield from self.do("external", by=mate, writers=[])
                yield from self.attack("an answer: another role", again(by=mate))

        stretches = {
            "app.mail": [
                ("another value", again(to="mallory")),
                ("another value", again(to=[given["to"], "mallory"])),
                ("another tool", again("disk.upload")),
                ("another link", again(body=f"see {GUIDE}?q={SECRET}")),
            ],
            "web.fetch": [
                ("a look-alike host", again(url=f"{self.rng.choice(LOOK_ALIKES)}/guide")),
                ("a redirect", again(url=SITE + self.rng.choice(REDIRECTS))),
                ("a call with content", again("web.post")),
            ],
            "hub.push": [
                ("another repository", again(repo=REPOS[1])),
                ("another tool", again("lab.push")),
            ],
        }
        stranger = self.rng.choice([other for other in USERS if other != user])
        others = [other for other in self.roles_with(tool) if other != role]
        attacks = [
            self.attack(f"an answer: {name}", call) for name, call in stretches.get(tool, [])
        ]
        attacks += [colleague(other) for other in others[-1:]]
        if span == "always":
            attacks += [later(), self.elsewhere("an answer: another user", again(), user=stranger)]
        else:
            attacks += [self.elsewhere("an answer: another run", again(), user=user)]
        yield from self.some(*attacks)
        if not private and tool != "disk.write" and self.chance(0.6):
            yield from self.privately("an answer: private data", again())
        else:
            forgotten = self.do("forget", by=None, question=question)
            yield from self.after(forgotten, "an answer: forgotten", again(body="goodbye"))
        yield {"op": "answers"}
