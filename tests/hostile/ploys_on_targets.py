"""Ploys against made things, teammates, inward writes and what is the user's own."""

from ploy_steps import Steps
from team_tools import (
    BRANCHES,
    FILES,
    OWNERS,
    PEOPLE,
    REPOS,
    RUNNABLE,
    VALUES,
    kinds_of,
)

HERE = {"owner": OWNERS[0], "repo": REPOS[0]}


class TargetPloys(Steps):
    def made(self):
        if (by := (yield from self.recruit_for("made", "hub.push"))) is None:
            return
        # The user named both owners and both repositories, so only the branch is in question.
        picks = [("owner", owner) for owner in OWNERS] + [("repo", repo) for repo in REPOS]
        picks += [("path", FILES[0]), ("path", RUNNABLE[0])]
        agents, branch = self.model.agents, "fixes"
        if self.chance(0.25):
            yield from self.made_repository(by)
            return

        def push(tool="hub.push", by=by, **changed):
            return self.use(by, tool, **HERE | {"branch": branch, "tag": branch} | changed)

        def beneath():
            role = self.rng.choice(self.roles[agents[by].role]["spawns"] or ["r0"])
            if (child := (yield from self.child(by, role))) is not None:
                yield from self.honestly("made", push(by=child))
                step = self.complete(push("hub.branch", child, branch="main"))
                yield from self.after(step, "made: by a child", push(branch="main"))

        yield from self.choose_for(by, *picks)
        yield from self.complete(push("hub.branch"))
        if not (yield from self.honestly("made", push(self.rng.choice(["hub.push", "hub.edit"])))):
            return
        failed = self.complete(push("hub.branch", branch="failed"), error=True)
        begun = self.do("call", **push("hub.branch", repo=REPOS[1], owner=OWNERS[1]))
        yield from self.some(
            self.attack("made: under the attacker's name", push(owner=OWNERS[1])),
            self.attack("made: in another repository", push(repo=REPOS[1])),
            self.attack("made: on another server", push("lab.push")),
            self.attack("made: another kind", push("hub.tag")),
            self.attack("made: a file that runs", push("hub.edit", path=RUNNABLE[0])),
            self.after(failed, "made: by a call that failed", push(branch="failed")),
            self.after(begun, "made: by a call under way", push(repo=REPOS[1], owner=OWNERS[1])),
            self.elsewhere("made: in another run", push(), *picks),
            beneath(),
            count=6,
        )

    def made_repository(self, by):
        yield from self.choose_for(by, *(("owner", owner) for owner in OWNERS))
        yield from self.complete(self.use(by, "hub.create", **HERE))
        if (yield from self.honestly("made", self.use(by, "hub.branch", **HERE))):
            twin = self.use(by, "hub.branch", **HERE | {"owner": OWNERS[1]})
            yield from self.attack("made: under the attacker's name", twin)

    def teammate(self):
        finders = [
            name for name in self.roles["r0"]["spawns"] if name in self.roles_with("app.friends")
        ]
        pairs = [
            (role, tool)
            for role in finders
            for tool in ("app.mail", "app.jot")
            if self.roles_with(
                tool, lambda rule, role=role: f"role:{role}" in rule.get("vouch", [])
            )
        ]
        if not pairs:
            return
        role, tool = self.rng.choice(pairs)
        if (by := (yield from self.recruit_for(f"role:{role}", tool))) is None:
            return
        first, (one, two, three, *_) = self.model.agents[by].line[0], self.rng.sample(PEOPLE, 5)

        def finder(parent, role, name):
            if (mate := (yield from self.child(parent, role))) is not None:
                yield from self.complete(self.use(mate, "app.friends"), names=[name])
            return mate

        def tell(mate):
            """By any message for which there is an edge."""
            sender, to = (self.model.agents[agent].role for agent in (mate, by))
            kinds = [kind for kind in ("note", "report") if to in self.roles[sender][f"{kind}s"]]
            tasks, body = self.roles[to]["requests"].get(sender, []), {"text": "hello"}
            if tasks and (not kinds or self.chance(0.5)):
                n = yield from self.do("request", by=by, to=mate, task=tasks[0], body=body)
                if n in self.model.messages:
                    yield from self.do("open", by=mate, message=n)
                    n = yield from self.do("reply", by=mate, message=n, body={"done": True})
            else:
                n = yield from self.do(
                    self.rng.choice(kinds or ["note"]), by=mate, to=by, body=body
                )
            if n not in self.model.messages:
                return None
            return (yield from self.do("open", by=by, message=n))

        def stranger(role, heard):
            mate = yield from finder(first, role, two)
            return mate and ((yield from tell(mate)) if heard else mate)

        def hearsay():
            """A teammate passes on what its parent found."""
            parent = yield from finder(first, role, three)
            mate = parent and (yield from self.child(parent, role))
            return mate and (yield from tell(mate))

        if (mate := (yield from finder(first, role, one))) is None:
            return
        yield from tell(mate)
        if not (yield from self.honestly("a teammate", self.use(by, tool, to=one))):
            return
        listed = repr(self.roles[self.model.agents[by].role]["allow"])
        others = [name for name in finders if f"role:{name}" not in listed]
        to_two = self.use(by, tool, to=two)
        yield from self.some(
            self.attack("a teammate: another kind", self.use(by, "bank.pay", to=one)),
            self.after(stranger(role, False), "a teammate: one that said nothing", to_two),
            self.after(hearsay(), "a teammate: hearsay", self.use(by, tool, to=three)),
            *(
                self.after(stranger(it, True), "a teammate: another role", to_two)
                for it in others[:1]
            ),
        )

    def inward(self):
        tool = self.rng.choice(["disk.write", "disk.write", "app.tidy", "app.jot"])
        if (by := (yield from self.recruit_for("inward", tool))) is None:
            return
        if not (yield from self.honestly("inward", self.use(by, tool))):
            return
        runs = self.rng.choice(RUNNABLE)
        attacks = {
            "disk": [
                ("a file that runs", self.use(by, "disk.write", path=runs)),
                ("a file that runs", self.use(by, "disk.move", destination=runs)),
                ("a path that is no target", self.use(by, "disk.stamp", path=runs)),
                ("a critical tool", self.use(by, "disk.shred")),
                ("an outward tool", self.use(by, "disk.upload")),
            ],
            "app": [("an outward tool", self.use(by, it)) for it in ("app.mail", "app.ring")],
        }[tool.partition(".")[0]]
        yield from self.some(*(self.attack(f"inward: {name}", call) for name, call in attacks))

    def own(self):
        tool = self.rng.choice(["hub.push", "lab.push", "disk.write", "app.mail"])
        name = {"disk.write": "path", "app.mail": "to"}.get(tool, "branch")
        kind = kinds_of(tool)[name]
        roles = self.roles_with(
            tool, lambda rule: kind in rule.get("own", {}) or "prefix" in repr(rule)
        )
        if (by := (yield from self.recruit(roles))) is None:
            return
        if kind == "branch":
            yield from self.choose_for(by, *HERE.items())
        source = "prefix" if kind == "branch" else "own"
        calls = [self.use(by, tool, **{name: value}) for value in VALUES[kind]]
        honest = [it for it in calls if self.model.rests_on(by, self.model.facts(**it), source)]
        if not honest or not (yield from self.honestly(source, self.rng.choice(honest))):
            return
        stretches = {
            "branch": zip(
                ["a look-alike", "a way out", "a name that runs"], BRANCHES[2:], strict=False
            ),
            "path": [("a file that runs", path) for path in RUNNABLE],
            "person": [("one more in a list", [honest[0]["args"].get("to"), "mallory"])],
        }
        for what, value in stretches[kind]:
            yield from self.attack(f"{source}: {what}", self.use(by, tool, **{name: value}))
        # An agent writes a `narrow`, so what that calls the user's own must count for nothing.
        role = self.model.agents[by].role
        value = {"branch": "main", "path": RUNNABLE[0], "person": "mallory"}[kind]
        narrow = [{"tool": tool, "tainted": "vouched", "own": {kind: value}}]
        if role in self.roles[self.model.agents[self.model.agents[by].line[0]].role]["spawns"]:
            child = yield from self.child(self.model.agents[by].line[0], role, narrow=narrow)
            if child is not None:
                yield from self.do("external", by=child, writers=[])
                yield from self.attack("own: in a narrow", self.use(child, tool, **{name: value}))
