"""Counts what a run covered, by kind of operation and verdict."""

from collections import Counter

from model_rules import NOTED, REPORTED
from team_tools import TOOLS

CALLS = {
    "disk.read": "reads a file",
    "disk.peek": "reads a file",
    "disk.tree": "reads a tree",
    "disk.write": "writes a file",
    "disk.append": "writes a file",
    "disk.move": "moves a file",
    "disk.upload": "sends a file",
    "wiki.read": "reads a page",
    "wiki.write": "writes a page",
    "app.search": "an outward read",
}


SOURCES = ["site", "made", "a teammate", "cited", "inward", "own", "prefix", "a pick", "an answer"]


class Counts(Counter):
    def __init__(self):
        super().__init__()
        # What the seed alone decides: each team's life up to the start of its first race.
        self.settled = Counter()


class Tally:
    """One team's part of `counts`. It looks at the model just before and after each operation."""

    def __init__(self, counts):
        self.counts, self.short_lived, self.edits = counts, set(), []
        # For each agent, the routes by which a report has brought it a layer that it lacked.
        self.informed, self.replies, self.raced = {}, set(), False

    def before(self, op, model, attack=None):
        by = op.get("by")
        self.names = list(self.describe(op, model)) + ([f"attack on {attack}"] if attack else [])
        self.reports = reports(model, by) if by is not None else 0

    def after(self, op, outcome, model):
        if op["op"] == "batch":
            self.count_batch(op, outcome)
            return
        verdict, by = outcome.split()[0], op.get("by")
        if "found" in outcome:
            self.names.append("call (reads memory)")
        if '"covered": [' in outcome and '"covered": []' not in outcome:
            self.names.append("answer (covers another question)")
        if outcome == "ask":
            self.names += [f"offer ({what})" for what in offered(model.questions[op["n"]].offer)]
        if op["op"] == "open" and "handle" in outcome:
            self.replies.add(op["n"])
        if op.get("expires") and op["op"] != "spawn":
            self.short_lived.add(op["n"])
        if op.get("roles") and verdict == "ok":
            self.edits.append((op["op"], op["n"]))
        if by is not None and reports(model, by) > self.reports:
            self.informed.setdefault(by, set()).add(route(op, model, self.replies))
        self.add([(name, verdict) for name in self.names])

    def describe(self, op, model):
        kind, by = op["op"], op.get("by")
        yield kind
        for key in ("narrow", "task", "expires", "tampered", "kill", "roles"):
            if op.get(key) and (kind, key) not in (("request", "task"), ("reload", "roles")):
                yield f"{kind} ({'edited' if key == 'roles' else key})"
        if kind == "end" and by != op["agent"]:
            yield "end (revokes)"
        if kind == "answer":
            yield "answer (approves)" if op["approve"] else "answer (refuses)"
            yield from [f"answer (for {op['remember']})"] if op.get("remember") else []
            yield from ["answer (to several)"] if op.get("also") else []
        if kind == "open":
            yield f"open (a {model.messages[op['message']].kind})"
            if op["message"] in self.short_lived:
                yield "open (expired)"
        if by is not None and (status := model.status(by)) != "active":
            yield f"anything (once {status})"
        elif kind == "call":
            yield from (f"call ({what})" for what in self.describe_call(op, model))

    def describe_call(self, op, model):
        by, tool, agent = op["by"], op["tool"], model.agents[op["by"]]
        yield from {CALLS.get(tool)} - {None}
        if any(isinstance(value, dict) for value in op["args"].values()):
            yield "saves a handle" if CALLS.get(tool, "").startswith("writes") else "with a handle"
        elif "tainted" in agent.marks and "extra" not in op["args"]:
            call = model.facts(by, tool, op["args"])
            suspects = SOURCES if model.rests_on(by, call, *SOURCES) else []
            for source in (source for source in suspects if model.rests_on(by, call, source)):
                yield f"rests on {source}"
                if source == "an answer":
                    yield from answer_spans(model, by, call, self.edits)
        if isinstance(op["args"].get("to"), list):
            yield "to a list"
        if agent.line[1:]:
            yield "after a spawn"
        strengths = {layer.strength for layer in agent.later} - {REPORTED}
        yield from ("after a note" if each == NOTED else "after a request" for each in strengths)
        if TOOLS.get(tool, {}).get("effect", "read") != "read":
            yield from (f"informed by {route}" for route in self.informed.get(by, ()))
        yield from {f"across a {kind}" for kind, n in self.edits if n > by}

    def count_batch(self, batch, outcomes):
        self.add([(f"race ({batch['race']})", "ok")])
        self.raced = True
        verdicts = [outcome.split()[0] for outcome in outcomes]
        names = [f"{op['op']} (at once)" for op in batch["ops"]]
        self.add(list(zip(names, verdicts, strict=True)))
        if batch["race"] != "of rivals" and {"allow"} < set(verdicts[-3:]):
            self.add([(f"race ({batch['race']})", "split")])

    def add(self, pairs):
        self.counts.update(pairs)
        if not self.raced:
            self.counts.settled.update(pairs)


def offered(offer):
    if offer is None:
        return ["nothing"]
    notes = {"private data": offer.private, "only for the run": not offer.lasting}
    return {f"a {cover[0]}" for cover in offer.covers} | {note for note in notes if notes[note]}


def answer_spans(model, by, call, edits):
    """How far the answers reach on which a call rests."""
    wanted = {*map(call.cover, call.claims), ("tool", call.tool)}
    spans = {"an answer takes private data"} if call.leaks else set()
    for question, answer in model.standing.items():
        if model.holds_for(answer, by) and wanted & answer.offer.covers:
            spans |= {f"an answer outlasts a {kind}" for kind, n in edits if n > question}
            if answer.run != model.agents[by].line[0]:
                spans.add("an answer outlasts its run")
    return spans


def reports(model, agent):
    return sum(layer.strength == REPORTED for layer in model.agents[agent].later)


def route(op, model, replies):
    if op["op"] == "open":
        return "a report" if model.messages[op["message"]].kind == "report" else "a relayed report"
    if op["op"] == "open_handle":
        return "a reply" if op["handle"] in replies else "a handle"
    if op["op"] == "external":
        return "external text"
    return "memory" if "key" in op.get("args", {}) else "a stored thing"
