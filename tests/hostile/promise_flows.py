"""Where text really went, and so who directed and who informed whom.

This plays the host. It keeps what each file, page, key, message and handle holds: a write replaces
a file, an append adds to it, a move empties its source, and an agent sees a result only once that
is posted. The runtime can't know so much, and must assume more.

Each place holds a set of facts. In an agent's mind they are `UNTRUSTED`, `PRIVATE`, and pairs of an
agent and how it got there. Anywhere else they are passages.
"""

from collections import defaultdict
from pathlib import PurePosixPath
from typing import NamedTuple

UNTRUSTED, PRIVATE = "untrusted", "private"
# From the firmest to the loosest. A route is as loose as its loosest step.
WAYS = ["spawn", "request", "note", "report"]


class Passage(NamedTuple):
    author: int | None  # None for a tool's own words.
    mind: frozenset  # All that had reached the author when it wrote.


def kinds_of_text(passages):
    return {fact for passage in passages for fact in passage.mind if isinstance(fact, str)}


def received(reader, passages, way):
    """What reading adds to a mind."""
    facts = kinds_of_text(passages)
    for author, mind in passages:
        if author in (None, reader):
            continue
        earlier = [fact for fact in mind if isinstance(fact, tuple)]
        facts |= {(author, way), *((who, max(how, way, key=WAYS.index)) for who, how in earlier)}
        if way == "report":
            facts.add(UNTRUSTED)
    return facts


class Flows:
    def __init__(self, tools):
        self.tools, self.held, self.run_of, self.ops = tools, defaultdict(set), {}, {}

    def mind(self, agent):
        return self.held["mind", agent]

    def words(self, agent):
        return {Passage(agent, frozenset(self.mind(agent)))}

    def enclosed(self, values):
        """The text of the handles among some arguments, or in a body."""
        handles = [value["$handle"] for value in values.values() if isinstance(value, dict)]
        return {passage for handle in handles for passage in self.held["handle", handle]}

    def beneath(self, run, path):
        files = [place for place in self.held if place[:2] == ("file", run)]
        return [place for place in files if PurePosixPath(place[2]).is_relative_to(path)]

    def fetched(self, call):
        """The stored text that a call's tool reads now."""
        run, tool, args = self.run_of[call["by"]], call["tool"], call["args"]
        if tool == "wiki.read":
            return set(self.held["page", run, args["page"]])
        if tool == "disk.tree":
            return {p for place in self.beneath(run, args["path"]) for p in self.held[place]}
        if tool in ("disk.read", "disk.peek", "disk.append", "disk.upload"):
            return set(self.held["file", run, args["path"]])
        return set()

    def replaced(self, op):
        """The places whose old text an operation does away with."""
        if op["op"] != "call":
            return []
        run, args = self.run_of[op["by"]], op["args"]
        if op["tool"] == "disk.move":
            return self.beneath(run, args["source"]) + self.beneath(run, args["destination"])
        places = {
            "disk.write": ("file", run, args.get("path")),
            "disk.shred": ("file", run, args.get("path")),
            "wiki.write": ("page", run, args.get("page")),
            "leastwise.memory_write": ("key", run, args.get("key")),
        }
        return [places[op["tool"]]] if op["tool"] in places else []

    def record(self, done):
        """Takes pairs of an operation and its outcome, which happened at once.

        Their order is unknown, so only what flowed in every order counts.
        """
        self.ops |= {op["n"]: op for op, _ in done}
        emptied = [place for op, _ in done for place in self.replaced(op)]
        if len(done) > 1:
            self.empty(emptied)
        arrivals = [(op, getattr(self, op["op"], nothing)(op, outcome)) for op, outcome in done]
        self.empty(emptied)
        for op, arrived in arrivals:
            others = [other for other, _ in done if other is not op]
            for place, facts in arrived.items():
                if not any(self.may_displace(other, place) for other in others):
                    self.held[place] |= facts

    def may_displace(self, op, place):
        return place in self.replaced(op) or (op.get("tool"), place[0]) == ("disk.move", "file")

    def empty(self, places):
        for place in places:
            self.held[place] = set()

    def begin(self, agent, trusted):
        self.run_of[agent] = agent
        self.held["mind", agent] = set() if trusted else {UNTRUSTED}

    # Each of the rest returns what one kind of operation adds, by place.

    def spawn(self, op, _):
        self.run_of[op["n"]] = self.run_of[op["by"]]
        return {("mind", op["n"]): received(op["n"], self.words(op["by"]), "spawn")}

    def request(self, op, _):
        return {("message", op["n"]): self.words(op["by"])}

    note = report = request

    def reply(self, op, _):
        return {("message", op["n"]): self.words(op["by"]) | self.enclosed(op["body"])}

    def open(self, op, outcome):
        kind, text = self.ops[op["message"]]["op"], self.held["message", op["message"]]
        if kind == "reply":
            return {("handle", op["n"]): text} if "handle" in outcome else {}
        return {("mind", op["by"]): received(op["by"], text, kind)}

    def open_handle(self, op, _):
        return {("mind", op["by"]): received(op["by"], self.held["handle", op["handle"]], "report")}

    def external(self, op, _):
        text = {passage for writer in op["writers"] for passage in self.words(writer)}
        return {("mind", op["by"]): {UNTRUSTED} | received(op["by"], text, "report")}

    def call(self, op, outcome):
        by, run, tool, args = op["by"], self.run_of[op["by"]], op["tool"], op["args"]
        written = self.words(by) | self.enclosed(args)
        if tool == "leastwise.memory_write":
            key = args["key"]
            return {("key", run, key): {("by", p) for p in self.words(by)} | self.enclosed(args)}
        if tool == "leastwise.memory_read":
            return self.recall(op, self.held["key", run, args["key"]], outcome)
        # A tool may echo its arguments.
        arrived = {("result", op["n"]): written | self.fetched(op)}
        if tool == "disk.move":
            for place in self.beneath(run, args["source"]):
                moved = args["destination"] + place[2].removeprefix(args["source"])
                arrived["file", run, moved] = self.held[place] | self.words(by)
        elif tool in ("disk.write", "disk.append"):
            arrived["file", run, args["path"]] = written
        elif tool == "wiki.write":
            arrived["page", run, args["page"]] = written
        return arrived

    def recall(self, op, value, outcome):
        """A value is a note from whoever stored it, and a report from those whom it quotes."""
        if "found" not in outcome:
            return {}
        quoted = {item for item in value if isinstance(item, Passage)}
        stored = {passage for _, passage in value - quoted}
        facts = received(op["by"], stored, "note")
        if "handle" in outcome:
            mind = facts - {UNTRUSTED, PRIVATE}
            return {("mind", op["by"]): mind, ("handle", op["n"]): stored | quoted}
        return {("mind", op["by"]): facts | received(op["by"], quoted, "report")}

    def result(self, op, outcome):
        call = self.ops[op["call"]]
        profile = self.tools[call["tool"]]
        own = {PRIVATE} if profile.get("private") else set()
        own |= set() if profile.get("returns") == "trusted" else {UNTRUSTED}
        # A slow host reads a file well after the decision.
        text = (
            self.held["result", op["call"]] | self.fetched(call) | {Passage(None, frozenset(own))}
        )
        if "handle" in outcome:
            return {("handle", op["n"]): text}
        return {("mind", op["by"]): received(op["by"], text, "report")}


def nothing(*_):
    return {}
