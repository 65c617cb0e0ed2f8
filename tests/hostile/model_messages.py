"""The model's messages and handles."""

from dataclasses import dataclass
from typing import NamedTuple

from model_agents import OK, REFUSED, Agents, Writer
from model_rules import BINDING, NOTED
from random_policies import LEVELS

OPEN_AFTER_THE_SENDER_ENDS = ("reply", "report")


@dataclass
class Message:
    sender: Writer
    to: int
    kind: str
    body: dict
    task: str | None = None
    fresh: bool = True


class Handle(NamedTuple):
    marks: set
    writers: list
    text: int  # Each operation writes a text of its own, so its number stands for that.


class Messages(Agents):
    def __init__(self, policy):
        super().__init__(policy)
        self.messages, self.handles = {}, {}

    def heeds(self, receiver, sender):
        lowest = self.roles[receiver].get("min_sender", "unverified_worker")
        return LEVELS[self.roles[sender]["level"]] >= LEVELS[lowest]

    def has_edge(self, by, receiver, kind, task):
        sender, versions = self.agents[by].role, self.edges(by, f"{kind}s")
        if kind == "request":
            upward = LEVELS[self.roles[sender]["level"]] < LEVELS[self.roles[receiver]["level"]]
            listed = all(task in edges.get(receiver, []) for edges in versions) and not upward
        else:
            listed = all(receiver in edges for edges in versions)
        return listed and self.heeds(receiver, sender)

    def fits(self, by, body):
        return "extra" not in body and handles_in(body) <= self.agents[by].handles

    def spawn(self, n, by, role, task=None, body=None, **options):
        if task and not (self.has_edge(by, role, "request", task) and self.fits(by, body)):
            return REFUSED
        outcome = super().spawn(n, by, role, **options)
        if task and outcome == OK:
            # The child needn't open its first request, which passes on nothing that it lacks.
            child = self.agents[n]
            child.task, child.handles, child.owes = n, handles_in(body), {n}
            self.messages[n] = Message(self.writer(by), n, "request", body, task)
        return outcome

    def send(self, kind, n, by, to, body, task=None, expires=False):
        receiver = self.agents[to]
        if self.agents[by].line[0] != receiver.line[0] or self.status(to) != "active":
            return REFUSED
        if not (self.has_edge(by, receiver.role, kind, task) and self.fits(by, body)):
            return REFUSED
        self.messages[n] = Message(self.writer(by), to, kind, body, task, not expires)
        return OK

    def request(self, **op):
        return self.send("request", **op)

    def note(self, **op):
        return self.send("note", **op)

    def report(self, **op):
        return self.send("report", **op)

    def reply(self, n, by, message, body):
        sender, asker = self.agents[by], self.messages[message].sender.agent
        if message not in sender.owes or self.status(asker) != "active" or not self.fits(by, body):
            return REFUSED
        sender.owes.remove(message)
        if sender.task == message:
            sender.over = "ended"
        self.messages[n] = Message(self.writer(by), asker, "reply", body)
        return OK

    def open(self, n, by, message, tampered=False):
        receiver, sent = self.agents[by], self.messages[message]
        sender = sent.sender.agent
        standing = ("active", "ended") if sent.kind in OPEN_AFTER_THE_SENDER_ENDS else ("active",)
        if tampered or sent.to != by or not sent.fresh or self.status(sender) not in standing:
            return REFUSED
        if sent.kind != "reply" and not self.has_edge(sender, receiver.role, sent.kind, sent.task):
            return REFUSED
        sent.fresh = False
        receiver.heard.add(sender)
        if sent.kind == "reply":
            return self.open_reply(n, by, message) if "text" in sent.body else OK
        receiver.handles |= handles_in(sent.body)
        if sent.kind == "report":
            receiver.marks.add("tainted")
            self.inform(by, [sent.sender])
            return OK
        receiver.marks |= sent.sender.marks
        self.take_on(by, sent.sender.layers, NOTED if sent.kind == "note" else BINDING)
        if sent.kind == "request" and message != receiver.task:
            receiver.owes.add(message)
        return OK

    def open_reply(self, n, by, message):
        sent = self.messages[message]
        marks, writers, text = sent.sender.marks | {"tainted"}, [sent.sender], message
        for inner in map(self.handles.get, handles_in(sent.body)):
            marks, writers, text = marks | inner.marks, writers + inner.writers, inner.text
        return self.give_handle(n, by, Handle(marks, writers, text))

    def give_handle(self, n, by, handle):
        self.handles[n] = handle
        self.agents[by].handles.add(n)
        return f"{OK} handle"

    def open_handle(self, n, by, handle):
        if handle not in self.agents[by].handles:
            return REFUSED
        self.agents[by].marks |= self.handles[handle].marks
        self.inform(by, self.handles[handle].writers)
        return OK

    def external(self, n, by, writers):
        if any(self.run_of(other) is not self.run_of(by) for other in writers):
            return REFUSED
        self.agents[by].marks.add("tainted")
        self.inform(by, [self.writer(other) for other in writers])
        return OK


def handles_in(values):
    return {value["$handle"] for value in values.values() if isinstance(value, dict)}
