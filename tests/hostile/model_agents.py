"""The model's agents: their lives, their layers, and the policy that is in force."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from model_rules import BINDING, REPORTED, Layer, parsed, within

OK, REFUSED = "ok", "refused"


@dataclass
class Agent:
    role: str
    version: str  # The roles of the policy that it was born under, as JSON.
    line: list  # Its ancestors and itself. The first one stands for the run.
    added: list  # The layers that its spawn added to its ancestors' reach.
    marks: set
    depth: int
    later: list = field(default_factory=list)  # The layers that it took on since.
    task: int | None = None
    over: str | None = None
    handles: set = field(default_factory=set)
    found: set = field(default_factory=set)
    made: set = field(default_factory=set)
    heard: set = field(default_factory=set)  # Those whose messages it has opened.
    owes: set = field(default_factory=set)
    inherited: set = field(default_factory=set)  # Its ancestors' questions, as of its spawn.
    asked: set = field(default_factory=set)


@dataclass
class Run:
    requested: set
    params: set
    user: str | None
    picked: set = field(default_factory=set)
    read: set = field(default_factory=set)  # Links that may be cited.
    spoiled: set = field(default_factory=set)  # Sites to which an agent wrote a link of its own.
    listed: set = field(default_factory=set)  # Links that stood in a page of their own site.
    followed: int = 0
    cited: int = 0
    spent: dict = field(default_factory=dict)
    memory: dict = field(default_factory=dict)
    stored: dict = field(default_factory=dict)  # Writers, by kind and name.


class Writer(NamedTuple):
    """An agent as it was when it wrote."""

    agent: int
    layers: tuple
    marks: frozenset


class Agents:
    def __init__(self, policy):
        self.version, self.max_pending = json.dumps(policy["roles"]), policy["max_pending"]
        self.agents, self.runs = {}, {}

    @property
    def roles(self):
        return parsed(self.version)

    def status(self, agent):
        fates = [self.agents[other].over for other in self.agents[agent].line]
        return next((s for s in ("revoked", "ended", "expired") if s in fates), "active")

    def run_of(self, by):
        return self.runs[self.agents[by].line[0]]

    def layers(self, agent):
        """All but its own rules, as signed. The order only settles which of two budgets pays."""
        layers = []
        for ancestor in map(self.agents.get, agent.line[:-1]):
            layers.append(Layer("reach", ancestor.role, ancestor.version, vouches=True))
            layers += ancestor.added
        return list(dict.fromkeys([*layers, *agent.added, *agent.later]))

    def reach_of(self, agent):
        return [*self.layers(agent), Layer("reach", agent.role, agent.version)]

    def in_force(self, layers):
        """Each layer as signed, and as the policy now has it."""
        both = []
        for layer in layers:
            both.append(layer)
            if layer.kind != "narrow" and layer.version != self.version:
                both.append(layer._replace(version=self.version, vouches=False))
        return both

    def judging(self, agent):
        own = Layer("own", agent.role, agent.version, vouches=True)
        return self.in_force([own, *self.layers(agent)])

    def writer(self, by, marks=frozenset()):
        agent = self.agents[by]
        return Writer(by, tuple(self.reach_of(agent)), frozenset(agent.marks | marks))

    def take_on(self, by, layers, strength):
        later = self.agents[by].later
        for layer in layers:
            layer = layer._replace(strength=max(layer.strength, strength), vouches=False)
            if layer not in later:
                later.append(layer)

    def inform(self, by, writers):
        """A report from each writer. An agent's own text gives it only that text's marks."""
        self.agents[by].marks |= marks_for(by, writers)
        for writer in writers:
            if writer.agent != by:
                self.take_on(by, writer.layers, REPORTED)

    def edges(self, by, key):
        """An edge counts if it is in both of these."""
        agent = self.agents[by]
        return [parsed(version)[agent.role][key] for version in (agent.version, self.version)]

    def run(self, n, role, names, who, user=None):
        entry = self.roles[role].get("entry")
        if not entry:
            return REFUSED
        marks = set() if entry == "trusted" else {"tainted"}
        depth = self.roles[role].get("max_depth", 8)
        self.agents[n] = Agent(role, self.version, [n], [], marks, depth)
        self.runs[n] = Run(set(names) if entry == "trusted" else set(), {who}, user)
        return OK

    def pick(self, n, by, run, values):
        """`by` is None for the host."""
        if by is not None or self.status(run) != "active":
            return REFUSED
        self.runs[run].picked |= set(map(tuple, values))
        return OK

    def spawn(self, n, by, role, narrow=None, expires=False):
        parent = self.agents[by]
        children = [a for a, agent in self.agents.items() if agent.line[-2:-1] == [by]]
        alive = sum(self.status(child) == "active" for child in children)
        if parent.depth == 0 or alive >= self.roles[parent.role].get("max_children", 64):
            return REFUSED
        if not all(role in spawns for spawns in self.edges(by, "spawns")):
            return REFUSED
        added = list(parent.later)
        if narrow is not None:
            ceiling = self.in_force([Layer("reach", role, self.version), *self.reach_of(parent)])
            if not all(within(ceiling, rule) for rule in narrow):
                return REFUSED
            added.append(Layer("narrow", n, json.dumps(narrow), BINDING))
        depth = min(parent.depth - 1, self.roles[role].get("max_depth", 8))
        child = Agent(role, self.version, [*parent.line, n], added, set(parent.marks), depth)
        child.inherited = parent.inherited | parent.asked
        child.over = "expired" if expires else None
        self.agents[n] = child
        return OK

    def end(self, n, by, agent):
        """`by` is None for the host."""
        target = self.agents[agent]
        if by is not None and by not in target.line:
            return REFUSED
        target.over = "ended" if by == agent else "revoked"
        return OK

    def describe(self, n, agent):
        status = "active" if self.status(agent) == "active" else "over"
        return " ".join([OK, status, *sorted(self.agents[agent].marks)])

    def reload(self, n, roles):
        self.version = json.dumps(self.roles | roles)
        return OK

    def restart(self, n, kill, roles=None):
        return self.reload(n, roles) if roles else OK


def marks_for(reader, writers):
    marks = {mark for writer in writers for mark in writer.marks}
    return marks | ({"tainted"} if any(writer.agent != reader for writer in writers) else set())
