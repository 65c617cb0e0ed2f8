"""A naive model of a team, written from the manual and not from the runtime's source.

An operation is a dict with `op` and a number, `n`. Whatever it makes (an agent, a message, a call,
a question, a handle) is known by that number. Its outcome is a string, whose first word is the
verdict. This file adds calls, and what they store and ask, to the agents and their messages.
"""

from dataclasses import dataclass
from typing import NamedTuple

from model_agents import OK, REFUSED, marks_for
from model_messages import Handle, Messages, handles_in
from model_rules import ASK, DENY, NOTED, Call, Layer, is_outward, judge
from team_tools import MEMORY, STORED, TOOLS, kinds_of


class Unanswered(NamedTuple):
    """An allowed call whose result the host has yet to post."""

    by: int
    tool: str
    reads: list
    handle: Handle | None  # What its handle has so far, if the result is to be one.


@dataclass
class Question:
    call: tuple
    about: tuple  # The call with its handles' text, and the policy.
    state: str = "open"


class Model(Messages):
    def __init__(self, policy):
        super().__init__(policy)
        self.unanswered, self.questions = {}, {}
        # Other budgets that may have paid for the last call, as a run and all that it has spent.
        self.doubts = []

    def apply(self, op):
        self.doubts = []
        if op.get("by") is not None and self.status(op["by"]) != "active":
            return REFUSED
        return getattr(self, op["op"])(**{k: v for k, v in op.items() if k != "op"})

    def call(self, n, by, tool, args):
        agent, run, profile = self.agents[by], self.run_of(by), TOOLS.get(tool, {})
        if "extra" in args or isinstance(args.get("to"), dict):
            return "deny"
        if not handles_in(args) <= agent.handles:
            return "deny"
        held = [self.handles[handle] for handle in handles_in(args)]
        carried = {mark for handle in held for mark in handle.marks}
        call = self.facts(by, tool, args, carried)
        verdict, ways_to_pay, hidden = judge(self.judging(agent), call)
        if verdict == DENY:
            return "deny"
        if verdict == ASK and (outcome := self.ask(n, by, tool, args)) != "allow":
            return outcome
        run.spent, *others = (charged(run.spent, way, args.get("amount", 0)) for way in ways_to_pay)
        self.doubts = [(agent.line[0], spent) for spent in others]
        writers = [writer for handle in held for writer in handle.writers]
        if "private" in carried and not profile.get("outward", tool not in MEMORY):
            agent.marks.add("private")
        if tool == MEMORY[0]:
            return self.read_memory(n, by, args["key"], hidden)
        if tool == MEMORY[1]:
            text = held[0].text if held else n
            run.memory[args["key"]] = (self.writer(by, carried), writers, text)
            return "allow"
        reads = list(places(tool, args).values()) if reads_its_paths(profile) else []
        read = self.writers_at(by, reads)
        if profile["effect"] != "read":
            self.store(by, tool, args, [self.writer(by, carried), *writers])
        marks = call.marks | ({"private"} if profile.get("private") else set())
        marks |= set() if profile.get("returns") == "trusted" else {"tainted"}
        handle = None
        if hidden or held:
            handle = Handle(marks, writers + read, n)
        else:
            agent.marks |= marks
            self.inform(by, read)
        self.unanswered[n] = Unanswered(by, tool, reads, handle)
        return "allow"

    def facts(self, by, tool, args, carried=frozenset()):
        agent, run = self.agents[by], self.run_of(by)
        marks = agent.marks | carried
        if tool in TOOLS and is_outward(TOOLS[tool]):
            marks |= marks_for(by, self.writers_at(by, places(tool, args).values()))
        found = {pair for other in agent.line for pair in self.agents[other].found}
        return Call(tool, args, marks, run.requested, run.params, found, run.spent)

    def judging(self, agent):
        own = Layer("own", agent.role, agent.version, vouches=True)
        return self.in_force([own, *self.layers(agent)])

    def result(self, n, by, call, names, error):
        if call not in self.unanswered or self.unanswered[call].by != by:
            return REFUSED
        _, tool, reads, handle = self.unanswered.pop(call)
        if not error:
            kinds = TOOLS[tool].get("vouches", {}).values()
            self.agents[by].found |= {(kind, name) for kind in kinds for name in names}
        read = self.writers_at(by, reads)
        if handle is None:
            self.inform(by, read)
            return OK
        writers = [self.writer(by), *handle.writers, *read]
        return self.give_handle(n, by, Handle(handle.marks | marks_for(by, writers), writers, n))

    def writers_at(self, by, wanted):
        return [
            writer
            for place, writers in self.run_of(by).stored.items()
            if any(overlap(place, other) for other in wanted)
            for writer in writers
        ]

    def store(self, by, tool, args, writers):
        named, stored = places(tool, args), self.run_of(by).stored
        noted = {
            place: writers + self.writers_at(by, [p for a, p in named.items() if a != argument])
            for argument, place in named.items()
        }
        for place, new in noted.items():
            stored[place] = list(dict.fromkeys(stored.get(place, []) + new))

    def read_memory(self, n, by, key, hidden):
        if key not in self.run_of(by).memory:
            return "allow"
        writer, earlier, text = self.run_of(by).memory[key]
        if writer.agent != by:
            roles = (self.agents[agent].role for agent in (by, writer.agent))
            if self.status(writer.agent) == "revoked" or not self.heeds(*roles):
                return "deny"
            self.take_on(by, writer.layers, NOTED)
        if hidden:
            handle = Handle(writer.marks | {"tainted"}, [self.writer(by), *earlier], text)
            self.give_handle(n, by, handle)
            return "allow found handle"
        self.agents[by].marks |= writer.marks
        self.inform(by, earlier)
        return "allow found"

    def ask(self, n, by, tool, args):
        text = {k: self.handles[v["$handle"]].text for k, v in args.items() if isinstance(v, dict)}
        about = (by, tool, args | text, self.version)
        for question in self.questions.values():
            if question.about == about and question.state != "used":
                if question.state == "approved":
                    return self.spend(question)
                return "ask again" if question.state == "open" else "deny"
        agent = self.agents[by]
        if self.pending(agent.asked | agent.inherited) >= self.max_pending:
            return "deny"
        for depth, above in enumerate(agent.line[:-1]):
            beneath = [a for a in self.agents.values() if above in a.line[:-1]]
            share = max(self.max_pending, 10 * self.max_pending >> depth)
            if sum(self.pending(a.asked) for a in beneath) >= share:
                return "deny"
        self.questions[n] = Question((by, tool, args), about)
        agent.asked.add(n)
        return "ask"

    def spend(self, question):
        question.state = "used"
        return "allow"

    def pending(self, questions):
        return sum(self.questions[q].state in ("open", "refused") for q in questions)

    def answer(self, n, by, question, approve):
        """`by` is None for the approver."""
        asked = self.questions[question]
        if by is not None or asked.state != "open" or self.status(asked.call[0]) != "active":
            return REFUSED
        asked.state = "approved" if approve else "refused"
        return OK


def charged(spent, paying, amount):
    before = {name: spent.get(name, (0, 0)) for name in paying}
    return spent | {name: (calls + 1, total + amount) for name, (calls, total) in before.items()}


def places(tool, args):
    """The stored things that a call names, by argument."""
    return {a: (kind, args[a]) for a, kind in kinds_of(tool).items() if kind in STORED}


def reads_its_paths(profile):
    return profile["effect"] == "read" or profile.get("returns") != "trusted" or is_outward(profile)


def overlap(one, other):
    shorter, longer = sorted([f"{one[1]}/", f"{other[1]}/"], key=len)
    return one[0] == other[0] and longer.startswith(shorter)
