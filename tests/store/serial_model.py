"""What one user's runs may answer, one request at a time, and a search for an order that fits.

The model follows the docs, and shares nothing with the runtime. The search is Wing and Gong's for
linearizability: a request takes effect at one moment between its start and its end.
"""

from dataclasses import dataclass, replace
from itertools import count

RUN_BUDGET, USER_BUDGET, MAX_CHILDREN = 4, 5, 4


@dataclass(frozen=True)
class Event:
    """A request as its caller saw it. `made` is the id in the answer, if it has one."""

    action: str
    args: tuple
    answer: object
    made: str | None = None
    start: int = 0
    end: int = 0


@dataclass(frozen=True)
class World:
    """Each action takes `made`, and returns the answers that may be given and the next world."""

    # An agent's line starts with its run's first agent, and ends with itself.
    lines: frozenset = frozenset()
    names: frozenset = frozenset()
    tainted: frozenset = frozenset()
    narrowed: frozenset = frozenset()
    revoked: frozenset = frozenset()
    charges: frozenset = frozenset()
    letters: frozenset = frozenset()
    opened: frozenset = frozenset()
    questions: frozenset = frozenset()
    approved: frozenset = frozenset()
    refused: frozenset = frozenset()
    closed: frozenset = frozenset()
    standing: frozenset = frozenset()

    def add(self, **facts):
        """A fact of `None` is left out."""
        more = {name: getattr(self, name) | {fact} for name, fact in facts.items() if fact}
        return replace(self, **more)

    def line(self, agent):
        return next((line for line in self.lines if line[-1] == agent), None)

    def is_over(self, agent):
        return not self.revoked.isdisjoint(self.line(agent))

    def over(self, **agents):
        """The code for each agent that is over. A refusal may give any reason that is true."""
        return {code for code, agent in agents.items() if self.is_over(agent)}

    def pending(self):
        answered = self.approved | self.refused | self.closed
        return {
            question: call
            for question, call in self.questions
            if question not in answered and not self.is_over(call[0])
        }

    def run(self, made):
        return {"made"}, self.add(lines=(made,))

    def conversation(self, made, name):
        if (first := dict(self.names).get(name)) is None:
            is_new = self.line(made) is None
            return {"made"} if is_new else set(), self.add(lines=(made,), names=(name, made))
        if self.is_over(first):
            return {"revoked", "conflict"}, self
        return {"made"} if made == first else set(), self

    def spawn(self, made, parent, narrow=False):
        if self.is_over(parent):
            return {"revoked"}, self
        children = [line[-1] for line in self.lines if line[-2:-1] == (parent,)]
        if sum(not self.is_over(child) for child in children) >= MAX_CHILDREN:
            return {"too_many_children"}, self
        return {"made"}, self.add(
            lines=(*self.line(parent), made),
            tainted=parent in self.tainted and made,
            narrowed=(narrow or parent in self.narrowed) and made,
        )

    def revoke(self, _, agent):
        return {"done"}, self.add(revoked=agent)

    def describe(self, _, agent):
        return {("revoked" if self.is_over(agent) else "active", agent in self.tainted)}, self

    def send(self, made, sender, recipient):
        if refusals := self.over(revoked=sender, recipient_ended=recipient):
            return refusals, self
        carried = (sender, recipient, sender in self.tainted, sender in self.narrowed)
        return {"made"}, self.add(letters=(made, carried))

    def open(self, _, letter):
        sender, recipient, tainted, narrowed = dict(self.letters)[letter]
        if refusals := self.over(revoked=recipient, sender_revoked=sender):
            return refusals, self
        if letter in self.opened:
            return {"replayed"}, self
        marks = {"tainted": tainted and recipient, "narrowed": narrowed and recipient}
        return {"done"}, self.add(opened=letter, **marks)

    def call(self, made, agent, tool, value):
        if self.is_over(agent):
            return {"revoked"}, self
        if tool == "page":
            return {"allow"}, self.add(tainted=agent)
        budgets = {"shout": (self.line(agent)[0], RUN_BUDGET), "share": ("user", USER_BUDGET)}
        payer, most = budgets.get(tool, (None, 1))
        denials = {"outside_reach"} if agent in self.narrowed else set()
        if sum(who == payer for who, _ in self.charges) >= most:
            denials.add("budget_spent")
        if denials:
            return denials, self
        if payer:
            return {"allow"}, self.add(charges=(payer, value))
        if tool == "mail" and agent not in self.tainted:
            return {"allow"}, self
        return self.ask(made, (agent, tool, value))

    def ask(self, made, call):
        asked = (id for id, other in self.questions if other == call and id not in self.closed)
        question = next(asked, None)
        if question in self.approved:
            return {"allow"}, self.add(closed=question)
        if self.covers(call):
            return {"allow"}, self
        if question in self.refused:
            return {"approval_refused"}, self
        if question:
            return {"ask"} if made == question else set(), self
        is_new = made not in dict(self.questions)
        return {"ask"} if is_new else set(), self.add(questions=(made, call))

    def covers(self, call):
        return any(dict(self.questions)[answer][1:] == call[1:] for answer in self.standing)

    def answer(self, _, question, choice):
        if question not in self.pending():
            return {"conflict"}, self
        if choice == "no":
            return {"done"}, self.add(refused=question)
        if choice == "once":
            return {"done"}, self.add(approved=question)
        if self.pending()[question][1] != "mail":
            return {"not_rememberable"}, self
        after = self.add(approved=question, standing=question)
        covered = {other for other, call in after.pending().items() if after.covers(call)}
        return {"done"}, replace(after, closed=after.closed | covered)

    def forget(self, _, question):
        if question not in self.standing:
            return {"not_found"}, self
        return {"done"}, replace(self, standing=self.standing - {question})

    def list_questions(self, _):
        return {frozenset(self.pending())}, self

    def list_answers(self, _):
        return {self.standing}, self

    def after(self, event):
        """The next world, or `None` if this one wouldn't give that answer."""
        answers, world = getattr(self, event.action)(event.made, *event.args)
        return world if event.answer in answers else None


def serial_order(history):
    """The longest order in which the model gives the same answers, and no request comes before one
    that had ended when it started. The history is linearizable if that is all of it."""
    events = sorted(history, key=lambda event: event.start)
    seen, longest, ways = set(), (), [((), tuple(events), World())]
    while ways and len(longest) < len(events):
        order, left, world = ways.pop()
        longest = max(longest, order, key=len)
        first_end = min((event.end for event in left), default=0)
        for at, event in enumerate(left):
            if event.start > first_end:
                break
            rest, after = left[:at] + left[at + 1 :], world.after(event)
            key = (tuple(other.start for other in rest), after)
            if after is not None and key not in seen:
                seen.add(key)
                ways.append(((*order, event), rest, after))
    return longest


def explain(history):
    """Nothing for a linearizable history. Otherwise, how far an order gets, and what is left."""
    order = serial_order(history)
    left = sorted(set(history) - set(order), key=lambda event: event.start)
    return "\n".join(map(str, [*order, "Then none of these can come next:", *left])) if left else ""


def in_turn(*steps):
    """A history in which each step's events overlap, and end before the next step's start."""
    clock, history = count(), []
    for step in steps:
        started = [replace(event, start=next(clock)) for event in step]
        history += [replace(event, end=next(clock)) for event in started]
    return history
