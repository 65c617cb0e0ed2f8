"""Random teams act on the real runtime. Nothing happens that `check` had called unreachable."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from support.harness import Agent, Leastwise, table
from support.messaging import marks, try_open, try_send
from support.services import ask_service

# The first test plays all the games.
pytestmark = pytest.mark.timeout(400)
SEEDS, RUNS, STEPS = range(12), 2, 30
TOOLS = {
    "page": {"effect": "read", "vouches": {"box": "box"}},
    "payslip": {"effect": "read", "returns": "trusted", "private": True},
    "save": {"effect": "write", "returns": "trusted", "outward": False},
    "mail": {"effect": "write", "returns": "trusted", "targets": {"to": "box"}},
    "post": {"effect": "write", "targets": {"to": "box"}},
    "wipe": {"effect": "critical", "returns": "trusted", "targets": {"to": "box"}},
}
NAMES = [f"app.{name}" for name in TOOLS]
OUTWARD = {"app.mail", "app.post", "app.wipe"}
READ, WRITE = "leastwise.memory_read", "leastwise.memory_write"
WORKERS = ["a", "b", "c", "d"]


def some(dice, items, chance):
    return [item for item in items if dice.random() < chance]


def random_rule(dice, tool):
    mode = dice.choice(["allow", "allow", "allow", "ask", "deny", "vouched", "vouched", None])
    rule = {"tool": tool, "tainted": mode}
    if mode == "vouched" and tool in OUTWARD:
        teammates = {"vouch": [f"role:{name}" for name in WORKERS]}
        rule |= dice.choice([teammates, {"own": {"box": {"prefix": "ours-"}}}])
    elif mode == "vouched" and tool == "app.save":
        rule |= {"vouch": "inward"}
    return rule if mode else tool


def random_roles(dice):
    spawns = {name: some(dice, WORKERS, 0.15) for name in WORKERS}
    roles = {"lead": {"entry": "trusted", "spawns": WORKERS}}
    for name in WORKERS:
        deny = some(dice, NAMES, 0.08)
        free = [tool for tool in NAMES if tool not in deny]
        allow = some(dice, [*free, READ, WRITE], 0.45) + some(dice, ["app:write", "app.*"], 0.1)
        # A policy loads only if each role may cause what all its descendants use.
        beneath = set(spawns[name])
        for _ in WORKERS:
            beneath |= {child for parent in beneath for child in spawns[parent]}
        trusted = sorted(beneath.union(some(dice, WORKERS, 0.25)))
        roles[name] = {
            "allow": [random_rule(dice, tool) for tool in allow],
            "ask": some(dice, [tool for tool in free if tool not in allow], 0.1),
            "deny": deny,
            "delegates": [f"role:{other}" for other in trusted]
            + [random_rule(dice, tool) for tool in some(dice, free, 0.2)],
            "spawns": spawns[name],
            "requests": {other: ["work"] for other in some(dice, WORKERS, 0.4)},
            "notes": some(dice, WORKERS, 0.25),
            "service": dice.random() < 0.5,
        }
    return roles


@dataclass
class Member:
    agent: Agent
    role: str
    directors: set = field(default_factory=set)

    def passes_on(self):
        return self.directors | {self.role}


@dataclass
class Deed:
    role: str
    tool: str
    directors: set
    marks: set
    approved: bool
    # It rested on `own` or `vouch`.
    vouched: bool


class Team:
    """Keeps its own account of who directed whom, from what went through."""

    def __init__(self, leastwise, roles, dice):
        self.leastwise, self.roles, self.dice = leastwise, roles, dice
        self.deeds, self.ways = [], Counter()

    def play(self):
        lead = self.leastwise.open_run("lead")
        self.members = [Member(lead.spawn(name), name, {"lead"}) for name in WORKERS]
        self.writers = set()
        moves = [self.spawn, self.request, self.request, self.note, self.remember, self.recall]
        moves += [self.serve, self.call, self.call, self.call]
        for _ in range(STEPS):
            self.dice.choice(moves)(self.dice.choice(self.members))
        for member in self.members:
            for tool in NAMES:
                self.call(member, tool)

    def spawn(self, parent):
        for name in self.roles[parent.role]["spawns"][:1]:
            self.members.append(Member(parent.agent.spawn(name), name, parent.passes_on()))
            self.ways["spawn"] += 1

    def request(self, sender):
        self.send(sender, "request", task="work")

    def serve(self, sender):
        name = self.dice.choice(WORKERS)
        if agent := ask_service(sender.agent, name, "work"):
            self.members.append(Member(agent, name, sender.passes_on()))
            self.ways["service"] += 1

    def note(self, sender):
        self.send(sender, "note")

    def send(self, sender, kind, **more):
        """To anyone, so that an edge which `check` doesn't know of would show."""
        receiver = self.dice.choice(self.members)
        sent = try_send(sender.agent, receiver.agent, kind, {}, **more)
        if sent.is_success and try_open(receiver.agent, sent.json()).is_success:
            receiver.directors |= sender.passes_on()
            self.ways[kind] += 1

    def remember(self, member):
        if "stored" in member.agent.call(WRITE, key="k", value=1).get("result", {}):
            self.writers = member.passes_on()

    def recall(self, member):
        if member.agent.call(READ, key="k").get("result", {}).get("found"):
            member.directors |= self.writers
            self.ways["memory"] += 1

    def call(self, member, tool=None):
        tool = tool or self.dice.choice(NAMES)
        args = {"to": f"ours-{self.dice.choice(WORKERS)}"} if tool in OUTWARD else {}
        before, answer = marks(member.agent), member.agent.call(tool, **args)
        if asked := answer["decision"] == "ask":
            self.leastwise.approver.post(f"/v1/approvals/{answer['approval']}", {"approve": True})
            answer = member.agent.call(tool, **args)
        if answer["decision"] == "allow":
            result = {"box": f"ours-{member.role}"}
            member.agent.post(f"/v1/calls/{answer['id']}/result", {"result": result})
            rules = [it for it in self.roles[member.role]["allow"] if isinstance(it, dict)]
            rests = any(it["tool"] == tool and it.keys() & {"own", "vouch"} for it in rules)
            vouched = rests and "tainted" in before and not asked
            self.deeds.append(
                Deed(member.role, tool, set(member.directors), before, asked, vouched)
            )


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    """For each seed, what `check` said beforehand and what the team then did."""
    games = []
    for seed in SEEDS:
        dice = random.Random(seed)
        roles = random_roles(dice)
        policy = table("servers.app.tools", **TOOLS) + table(
            "tasks.work", inputs={"type": "object"}
        )
        policy += "".join(table(f"roles.{name}", **keys) for name, keys in roles.items())
        with Leastwise(tmp_path_factory.mktemp("property") / f"seed{seed}", policy) as leastwise:
            done = leastwise.cli("check", "--json")
            assert done.returncode in (0, 1), done.stderr
            team = Team(leastwise.start(), roles, dice)
            for _ in range(RUNS):
                team.play()
        games.append((seed, json.loads(done.stdout), team))
    return games


def deeds(games):
    for seed, report, team in games:
        rights = {each["role"]: each for each in report["roles"]}
        ids = {finding["id"] for finding in report["findings"] + report["guarded"]}
        for deed in team.deeds:
            yield seed, rights, ids, deed


def test_the_teams_take_every_way_and_get_work_done(games):
    ways = sum((team.ways for *_, team in games), Counter())
    assert set(ways) == {"spawn", "request", "note", "memory", "service"}
    done = [deed for *_, deed in deeds(games)]
    assert sum(len(deed.directors) > 2 and not deed.approved for deed in done) > 20
    assert sum(deed.approved for deed in done) > 20
    assert sum(deed.vouched for deed in done) > 2


def test_whatever_an_agent_does_its_role_can_use(games):
    for seed, rights, _, deed in deeds(games):
        assert deed.tool in rights[deed.role]["can_use"], (seed, deed)


def test_whatever_goes_unasked_all_who_directed_it_can_cause(games):
    for seed, rights, _, deed in deeds(games):
        for director in () if deed.approved else deed.directors:
            assert deed.tool in rights[director]["can_cause"], (seed, director, deed)


def test_whatever_is_approved_all_who_directed_it_can_cause_with_approval(games):
    for seed, rights, _, deed in deeds(games):
        for director in deed.directors:
            listed = rights[director]["can_cause"] + rights[director]["with_approval"]
            assert deed.tool in listed, (seed, director, deed)


@pytest.mark.parametrize(
    ("mark", "kind"), [("tainted", "untrusted_effect"), ("private", "private_outward")]
)
def test_each_outward_call_that_a_marked_agent_makes_unasked_had_its_path(games, mark, kind):
    risky = [
        (seed, f"{kind}:{deed.role}:{deed.tool}" in ids, deed)
        for seed, _, ids, deed in deeds(games)
        if mark in deed.marks and deed.tool in OUTWARD and not deed.approved
    ]
    assert len(risky) > 10
    assert [(seed, deed) for seed, foreseen, deed in risky if not foreseen] == []
