"""The model's questions: what each offers to remember, and the answers that stand."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from model_agents import OK, REFUSED
from model_messages import Messages
from model_rules import ALLOW, judge, unvouched
from team_tools import MAY_RUN


class Offer(NamedTuple):
    covers: frozenset
    private: bool
    lasting: bool  # It may be remembered beyond the run.


@dataclass
class Question:
    call: tuple
    about: tuple  # The call with its handles' text, and the policy.
    offer: Offer | None
    state: str = "open"


class Answer(NamedTuple):
    span: str  # run or always
    run: int
    user: str | None
    role: str
    offer: Offer


def least_offer(layers, call):
    """The least that, remembered, would let the call through."""
    if call.profile["effect"] == "critical" or (call.writes_anywhere and not call.targets):
        return None
    strange = [claim for claim in call.claims if not call.is_users_word(claim)]
    doubted = unvouched(layers, call)
    for claims, private in [(doubted, False), (strange, False), (call.targets + strange, True)]:
        if any(claim.value is None for claim in claims):
            continue
        covers = {call.cover(claim) for claim in claims}
        covers |= set() if call.targets else {("tool", call.tool)}
        supposed = replace(call, remembered=call.remembered | {(c, private) for c in covers})
        if covers and judge(layers, supposed)[0] == ALLOW:
            lasting = not any(claim.value in MAY_RUN for claim in claims)
            return Offer(frozenset(covers), private, lasting)
    return None


def spelled(covers):
    """As the HTTP API has them."""
    keys = {
        "target": ["tool", "kind", "value", "within"],
        "link": ["tool", "link"],
        "site": ["site"],
        "tool": ["tool"],
    }
    found = []
    for name, *values in covers:
        fields = dict(zip(keys[name], values, strict=True))
        for key in {"link", "value"} & set(fields):
            fields[key] = fields[key].removeprefix("https://")
        if name == "target":
            fields["within"] = {kind: [value] for kind, value in fields["within"]}
        found.append({name: fields})
    return sorted(found, key=lambda cover: json.dumps(cover, sort_keys=True))


def telling(**facts):
    return f"{OK} {json.dumps(facts, sort_keys=True)}"


class Answers(Messages):
    def __init__(self, policy):
        super().__init__(policy)
        self.questions, self.standing = {}, {}

    def holds_for(self, answer, by):
        agent = self.agents[by]
        if answer.span == "run":
            return (answer.role, answer.run) == (agent.role, agent.line[0])
        return (answer.role, answer.user) == (agent.role, self.run_of(by).user)

    def remembered(self, by):
        offers = [answer.offer for answer in self.standing.values() if self.holds_for(answer, by)]
        return {(cover, offer.private) for offer in offers for cover in offer.covers}

    def subject(self, by, call):
        handles = {k: v["$handle"] for k, v in call.args.items() if isinstance(v, dict)}
        text = {k: self.handles[handle].text for k, handle in handles.items()}
        return by, call.tool, call.args | text, self.version

    def use_up(self, by, call):
        """A call that an answer lets through spends its yes, or forgetting would leave it one."""
        for question in self.questions.values():
            if question.state == "approved" and question.about == self.subject(by, call):
                self.spend(question)

    def ask(self, n, by, call):
        about = self.subject(by, call)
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
        self.questions[n] = Question((by, call.tool, call.args), about, self.offer(by, call))
        agent.asked.add(n)
        return "ask"

    def offer(self, by, call):
        return least_offer(self.judging(self.agents[by]), call)

    def spend(self, question):
        question.state = "used"
        return "allow"

    def pending(self, questions):
        return sum(self.questions[q].state in ("open", "refused") for q in questions)

    def waits(self, question):
        asked = self.questions[question]
        return asked.state == "open" and self.status(asked.call[0]) == "active"

    def shown(self, question):
        asked = self.questions[question]
        return asked.offer and {
            "covers": spelled(asked.offer.covers),
            "private": asked.offer.private,
            "always": asked.offer.lasting,
            "user": self.run_of(asked.call[0]).user,
        }

    def show(self, n, question):
        return telling(offer=self.shown(question))

    def answer(self, n, by, question, approve, remember=None, also=()):
        """`by` is None for the approver. Those in `also` are answered with it, or none is."""
        chosen = [question, *also]
        if by is not None or not all(map(self.waits, chosen)):
            return REFUSED
        offers = [self.questions[each].offer for each in chosen]
        if remember and not all(it and (it.lasting or remember == "run") for it in offers):
            return REFUSED
        for each in chosen:
            self.questions[each].state = "approved" if approve else "refused"
        if not remember:
            return OK
        for each, offer in zip(chosen, offers, strict=True):
            asker = self.agents[self.questions[each].call[0]]
            run = asker.line[0]
            self.standing[each] = Answer(remember, run, self.runs[run].user, asker.role, offer)
        covered = [other for other in self.questions if self.is_covered(other)]
        for other in covered:
            self.questions[other].state = "used"
        return telling(offers=[self.shown(each) for each in chosen], covered=covered)

    def is_covered(self, question):
        asked = self.questions[question]
        if not (self.waits(question) and asked.offer):
            return False
        known = self.remembered(asked.call[0])
        flags = {True, asked.offer.private}
        return all(any((cover, flag) in known for flag in flags) for cover in asked.offer.covers)

    def forget(self, n, by, question):
        return OK if by is None and self.standing.pop(question, None) else REFUSED

    def answers(self, n):
        return telling(
            answers=[
                [question, *answer[:4], spelled(answer.offer.covers), answer.offer.private]
                for question, answer in sorted(self.standing.items())
            ]
        )
