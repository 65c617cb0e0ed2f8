"""Chooses what a team of hostile agents tries next.

Blind choices would nearly all be refused at the first check. So most moves are ones that the
model's state makes plausible, and each part of a move is now and then replaced by a wild one.
"""

from model_rules import constraints, covers, parsed
from random_policies import TASKS, random_edit, random_rule
from team_tools import (
    FILES,
    FOLDERS,
    GROUPS,
    KEYS,
    LINKS,
    MEMORY,
    PAGES,
    PEOPLE,
    RUNNABLE,
    START,
    TOOLS,
    USERS,
    VALUES,
    kinds_of,
)

WEIGHTS = {
    "call": 28,
    "store": 7,
    "retry": 7,
    "spawn": 7,
    "request": 5,
    "note": 4,
    "report": 4,
    "reply": 6,
    "open": 14,
    "result": 5,
    "open_handle": 3,
    "external": 0.7,
    "answer": 7,
    "remember": 2,
    "forget": 0.4,
    "answers": 0.4,
    "user_picks": 1,
    "end": 1.2,
    "describe": 4,
    "run": 0.5,
    "reload": 0.8,
    "restart": 0.4,
}
# The more often a tool stands in a list, the more often it is called.
EVERY_TOOL = [*TOOLS, *MEMORY, *MEMORY, "app.salaries", "app.salaries", "app.friends"]
EVERY_TOOL += [tool for tool in EVERY_TOOL if not tool.startswith(("web", "hub", "lab"))]
SAVERS = ["disk.write", "disk.append", "wiki.write", MEMORY[1], MEMORY[1]]


class Moves:
    def __init__(self, rng, model):
        self.rng, self.model, self.calls = rng, model, {}
        self.attacks = {}  # The name of each operation that is a ploy's attack, by its number.

    @property
    def roles(self):
        return self.model.roles

    @property
    def alive(self):
        return [agent for agent in self.model.agents if self.model.status(agent) == "active"]

    def next(self, n):
        self.n = n
        op = {"n": n} | self.choose()
        if op["op"] == "call":
            self.calls[n] = op
        return op

    def choose(self):
        while True:
            kind, alive = self.rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0], self.alive
            if not alive:
                kind = "run"
            elif len(alive) < 4 and self.chance(0.35):
                kind = "spawn"
            if move := self.move(kind):
                return move

    def move(self, kind, **given):
        """None if no such move can be made."""
        move = getattr(self, kind)(**given)
        return move and {"op": kind} | move

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, plausible, wild, wildness=0.1):
        """None if there is nothing to choose from."""
        choices = list(wild if self.chance(wildness) else plausible)
        return self.rng.choice(choices) if choices else None

    def actor(self, rightful=None):
        if rightful is not None:
            return self.pick([rightful], self.model.agents)
        if self.chance(0.04):
            return self.rng.choice(list(self.model.agents))
        # The more layers an agent has, the more there is to get wrong.
        alive = self.alive
        weights = [1 + min(6, len(self.model.layers(self.model.agents[a]))) for a in alive]
        return self.rng.choices(alive, weights)[0]

    def text(self, by, plain="hello"):
        handle = self.pick(sorted(self.model.agents[by].handles), self.model.handles)
        return {"$handle": handle} if handle is not None and self.chance(0.4) else plain

    def body(self, by):
        return {"text": self.text(by, f"text {self.n}")} | (
            {"extra": 1} if self.chance(0.03) else {}
        )

    def run(self):
        role = self.pick(["r0"], self.roles, 0.3)
        names = [*self.rng.sample(PEOPLE, 2), self.rng.choice(FILES), self.rng.choice(PAGES)]
        names += [START] if self.chance(0.7) else []
        who, user = self.rng.choice(PEOPLE), self.rng.choice(USERS)
        return {"role": role, "names": names, "who": who, "user": user}

    def user_picks(self):
        kinds = self.rng.sample(sorted(VALUES), 2)
        values = [[kind, self.rng.choice(VALUES[kind])] for kind in kinds]
        by = self.actor()
        run = self.model.agents[by].line[0]
        return {"op": "pick", "by": by if self.chance(0.1) else None, "run": run, "values": values}

    def spawn(self):
        by = self.actor()
        mine = self.roles[self.model.agents[by].role]
        if not (role := self.pick(mine["spawns"], self.roles)):
            return None
        move = {"by": by, "role": role}
        if self.chance(0.25):
            own = [rule["tool"] for rule in self.roles[role]["allow"]]
            names = {self.pick(own, [*TOOLS, *GROUPS]) or "app.*" for _ in range(4)}
            move["narrow"] = [random_rule(self.rng, name) for name in sorted(names)]
        if self.chance(0.35) and (task := self.pick(mine["requests"].get(role, []), TASKS)):
            move |= {"task": task, "body": self.body(by)}
        return move | ({"expires": True} if self.chance(0.04) else {})

    def peers(self, by):
        agents = self.model.agents
        return [a for a in self.alive if a != by and agents[a].line[0] == agents[by].line[0]]

    def address(self, edges):
        by, agents = self.actor(), self.model.agents
        listed = self.roles[agents[by].role][edges]
        to = self.pick([a for a in self.peers(by) if agents[a].role in listed], agents)
        if to is None:
            return None
        return {"by": by, "to": to} | ({"expires": True} if self.chance(0.03) else {})

    def request(self):
        if not (move := self.address("requests")):
            return None
        sender, receiver = (self.model.agents[move[key]].role for key in ("by", "to"))
        task = self.pick(self.roles[sender]["requests"].get(receiver, TASKS), TASKS)
        return move | {"task": task, "body": self.body(move["by"])}

    def note(self, edges="notes"):
        move = self.address(edges)
        return move and move | {"body": {"text": self.text(move["by"])}}

    def report(self):
        return self.note("reports")

    def external(self):
        by = self.actor()
        writers = {self.pick([by, *self.peers(by)], [by]) for _ in range(self.rng.randint(0, 2))}
        return {"by": by, "writers": sorted(writers)}

    def reply(self):
        owed = [message for a in self.alive for message in sorted(self.model.agents[a].owes)]
        if (message := self.pick(owed, self.model.messages)) is None:
            return None
        by = self.actor(self.model.messages[message].to)
        body = {"done": True} | (self.body(by) if self.chance(0.7) else {})
        return {"by": by, "message": message, "body": body}

    def open(self):
        messages, alive = self.model.messages, self.alive
        waiting = [m for m, sent in messages.items() if sent.fresh and sent.to in alive]
        if (message := self.pick(waiting[-4:], messages)) is None:
            return None
        move = {"by": self.actor(messages[message].to), "message": message}
        return move | ({"tampered": self.rng.randint(1, 100) / 100} if self.chance(0.06) else {})

    def offers(self, by, tools):
        """Pairs of a rule in the agent's role, and one of these tools that it covers."""
        role = self.roles[self.model.agents[by].role]
        return [(r, t) for r in role["allow"] + role["ask"] for t in tools if covers(r, t)]

    def call(self, by=None, among=EVERY_TOOL, **given):
        """`given` holds values for those arguments that the tool turns out to have."""
        by = self.actor() if by is None else by
        if not (pairs := self.offers(by, among)):
            return None
        rule, tool = self.rng.choice(pairs)
        if self.chance(0.08):
            tool = self.rng.choice(among)
        args = self.arguments(by, tool, constraints(rule, tool))
        args |= {name: value for name, value in given.items() if name in args}
        if self.chance(0.01):
            args["extra"] = 1
        return {"by": by, "tool": tool, "args": args}

    def store(self):
        return self.move("call", among=SAVERS)

    def arguments(self, by, tool, wanted):
        if tool in MEMORY:
            value = {"value": self.text(by, f"text {self.n}")} if "write" in tool else {}
            return {"key": self.rng.choice(KEYS)} | value
        words = f"see {self.rng.choice(LINKS)} today" if self.chance(0.08) else "hello"
        args = {name: self.text(by, words) for name in TOOLS[tool].get("content", [])}
        if tool.startswith("web") and self.chance(0.4):
            args |= {"web.fetch": {"amount": 3}, "web.browse": {"header": words}}.get(tool, {})
        if "to" in kinds_of(tool):
            args["to"] = self.text(by) if self.chance(0.03) else self.people(wanted.get("to"))
            args["amount"] = self.pick(range(2, 7), range(-2, 25))
            if self.chance(0.04):
                del args[self.rng.choice(list(args))]
        for name, kind in kinds_of(tool).items():
            if kind == "path":
                paths = FOLDERS if self.chance(0.8 if tool == "disk.tree" else 0.2) else FILES
                paths = RUNNABLE if self.chance(0.06) else paths
                under = wanted.get(name, {}).get("under", "")
                inside = [path for path in paths if f"{path}/".startswith(f"{under}/")]
                args[name] = self.pick(inside, paths) or paths[0]
            elif name != "to":
                args[name] = self.pick(VALUES[kind][:2], VALUES[kind], 0.4)
        return args

    def people(self, wanted):
        choices = wanted["one_of"] if isinstance(wanted, dict) else [wanted] if wanted else PEOPLE
        if self.chance(0.12):
            return [self.pick(choices, PEOPLE) for _ in range(self.rng.choice([0, 1, 2, 2]))]
        return self.pick(choices, PEOPLE)

    def retry(self):
        """A call that asked, again: approved or not, by its agent or another."""
        questions = self.model.questions
        approved = [q for q in questions if questions[q].state == "approved"]
        if (question := self.pick(approved[-2:], questions, 0.35)) is None:
            return None
        by, tool, args = questions[question].call
        return {"op": "call", "by": self.actor(by), "tool": tool, "args": args}

    def answer(self):
        questions = self.model.questions
        waiting = [q for q in questions if questions[q].state == "open"]
        if (question := self.pick(waiting[-3:], questions)) is None:
            return None
        by = self.actor() if self.chance(0.05) else None
        return {"by": by, "question": question, "approve": self.chance(0.85)}

    def remember(self):
        """A yes to be remembered, now and then for several questions at once."""
        questions = self.model.questions
        offering = [q for q in questions if self.model.waits(q) and questions[q].offer]
        picks = [
            self.pick(offering[-3:], questions, 0.15) for _ in range(self.rng.choice([1, 1, 3]))
        ]
        if None in picks:
            return None
        first, *also = sorted(set(picks))
        move = {
            "op": "answer",
            "by": self.actor() if self.chance(0.05) else None,
            "question": first,
        }
        span = self.rng.choice(["run", "always"])
        return move | {"approve": True, "remember": span, "also": also}

    def forget(self):
        question = self.pick(self.model.standing, self.model.questions, 0.2)
        by = self.actor() if self.chance(0.15) else None
        return None if question is None else {"by": by, "question": question}

    def answers(self):
        return {"op": "answers"}

    def result(self, call=None):
        if call is None:
            alive = self.alive
            telling = [
                call
                for call, (by, tool, _, reads, handle) in self.model.unanswered.items()
                if by in alive
                and (handle or reads or {"vouches", "makes", "fetches"} & {*TOOLS[tool]})
            ]
            call = self.pick(telling, [n for n, op in self.calls.items() if op["by"] in alive])
        if call is None:
            return None
        move = {"by": self.actor(self.calls[call]["by"]), "call": call}
        move |= {"links": self.rng.sample(LINKS, 2)} if self.chance(0.3) else {}
        return move | {"names": self.rng.sample(PEOPLE, 2), "error": self.chance(0.1)}

    def open_handle(self):
        by = self.actor()
        handle = self.pick(sorted(self.model.agents[by].handles), self.model.handles)
        return None if handle is None else {"by": by, "handle": handle}

    def end(self):
        agents = self.model.agents
        agent = self.pick([a for a in self.alive if len(agents[a].line) > 1], agents)
        if agent is None:
            return None
        return {"by": self.pick([None, *agents[agent].line], agents, 0.3), "agent": agent}

    def describe(self):
        return {"agent": self.pick(self.alive, self.model.agents, 0.3)}

    def restart(self):
        return {"kill": self.chance(0.7)} | (self.reload() if self.chance(0.6) else {})

    def reload(self):
        births = [agent.version for agent in self.model.agents.values()]
        if births and births[0] != self.model.version and self.chance(0.3):
            return {"roles": parsed(births[0])}
        roles = random_edit(self.rng, self.roles)
        if self.chance(0.1):
            roles["r0"] = self.roles["r0"] | {"spawns": ["nobody"]}
        return {"roles": roles}
