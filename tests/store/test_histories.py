"""Callers race over three processes, and some serial order must explain all that they saw.

A seed fixes what each caller sets out to do, and the scheduler picks the rest. For a longer search,
set `LEASTWISE_HISTORIES` to the number of seeds.
"""

import contextlib
import itertools
import json
import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.client import HTTPConnection

import pytest
from serial_model import MAX_CHILDREN, RUN_BUDGET, USER_BUDGET, Event, explain, in_turn

from support.harness import role, rule, table
from support.office import EVE, TOOLS, Office
from support.postgres import new_store
from support.processes import beside
from support.raw_mcp import PATIENCE

SEEDS = range(int(os.environ.get("LEASTWISE_HISTORIES", 3)))
CALLERS, REQUESTS = 6, 4
ARGUMENT = {"page": "name", "mail": "to", "shout": "text", "share": "id", "wipe": "id"}
POLICY = table("approvals", max_pending=1000) + table("tasks.help", inputs={"type": "object"})
POLICY += role(
    "member",
    "office.page",
    {"tool": "office.mail"},
    rule("office.shout", max_calls=RUN_BUDGET),
    rule("office.share", max_calls=USER_BUDGET, per_user="1d"),
    ask=["office.wipe"],
    spawns=["member"],
    requests={"member": ["help"]},
    max_children=MAX_CHILDREN,
    max_depth=32,
)


class Cluster:
    def __init__(self, folder, store, cleanup):
        self.office, self.users = Office(folder), itertools.count()
        leastwise = self.leastwise = cleanup.enter_context(self.office.leastwise)
        # Only `page` taints.
        tools = {name: TOOLS[name] | {"returns": "trusted"} for name in ARGUMENT}
        tools["page"] = TOOLS["page"]
        server = {"command": self.office.clerk.command, "kinds": {"file_id": {"prose": False}}}
        leastwise.write_policy(POLICY + table("servers.office", **server, tools=tools))
        leastwise.env.pop("LEASTWISE_STORE", None)
        leastwise.env |= store
        replicas = [beside(leastwise, cleanup) for _ in range(3)]
        self.addresses = [replica.url.removeprefix("http://") for replica in replicas]
        self.page = self.office.stock("Hello.")


class Round:
    """One user, with a team of three in one run and a stranger in another."""

    def __init__(self, cluster):
        self.cluster, self.user = cluster, f"user{next(cluster.users)}"
        self.clock, self.history, self.keys = itertools.count(), [], {}
        self.agents, self.letters, self.questions = [], {}, []
        self.sure, self.unsure = [], []
        self.effects_before = len(cluster.office.effects())
        self.host = cluster.leastwise.host.credential
        self.approver = cluster.leastwise.approver.credential
        with contextlib.closing(Caller(self, 0)) as caller:
            self.lead, self.stranger = caller.run(), caller.run()
            self.worker, self.reader = caller.spawn(self.lead), caller.spawn(self.lead, True)
            self.letter = caller.send(self.reader, self.worker)
            # Each process now has both runs in whatever cache it keeps.
            for agent in (self.worker, self.stranger):
                for _ in cluster.addresses:
                    caller.call(agent, "mail")

    def play(self, theme, seed):
        with contextlib.closing(Caller(self, seed)) as caller:
            menu = theme(self, caller)
        barrier = threading.Barrier(CALLERS)

        def race(number):
            with contextlib.closing(Caller(self, f"{seed} {number}", number)) as caller:
                choices = caller.random.choices(menu, k=REQUESTS)
                barrier.wait(PATIENCE)
                for choice in choices:
                    choice(caller)

        with ThreadPoolExecutor(CALLERS) as pool:
            list(pool.map(race, range(CALLERS)))
        # A wrong state shows only once something asks for it.
        with contextlib.closing(Caller(self, seed)) as caller:
            caller.list_questions()
            caller.list_answers()
            for agent in self.agents:
                caller.call(agent, "mail")
        return self

    def check_effects(self):
        """The server did what callers were told that it did. A call that a revocation cut short
        may have got there, even late."""
        effects = self.cluster.office.effects()[self.effects_before :]
        done = Counter((tool, *args.values()) for tool, args in effects)
        done = Counter({effect: times for effect, times in done.items() if self.owns(effect)})
        assert Counter(self.sure) <= done <= Counter(self.sure + self.unsure)

    def owns(self, effect):
        return any(agent in value for value in effect for agent in self.agents)


class Caller:
    """Each of its requests goes to the next process, and into the history."""

    def __init__(self, round, seed, first=0):
        self.round, self.random = round, random.Random(seed)
        self.connections = [HTTPConnection(at, timeout=PATIENCE) for at in round.cluster.addresses]
        self.turns = itertools.islice(itertools.cycle(self.connections), first, None)

    def close(self):
        for connection in self.connections:
            connection.close()

    def request(self, credential, method, path, body=None):
        connection, headers = next(self.turns), {"Authorization": f"Bearer {credential}"}
        self.start = next(self.round.clock)
        connection.request(method, path, body and json.dumps(body).encode(), headers)
        text = connection.getresponse().read()
        self.end = next(self.round.clock)
        return json.loads(text or "{}")

    def post(self, agent, path, **body):
        return self.request(self.round.keys[agent], "POST", path, body)

    def saw(self, action, args, answer, made=None):
        self.round.history.append(Event(action, args, answer, made, self.start, self.end))
        return made

    def saw_agent(self, action, args, answer):
        if "code" in answer:
            return self.saw(action, args, answer["code"])
        self.round.keys[answer["id"]] = answer["credential"]
        self.round.agents.append(answer["id"])
        return self.saw(action, args, "made", answer["id"])

    def open_run(self, **more):
        body = {"role": "member", "user": self.round.user, **more}
        return self.request(self.round.host, "POST", "/v1/runs", body)

    def run(self):
        return self.saw_agent("run", (), self.open_run())

    def conversation(self, name):
        answer = self.open_run(conversation=f"{self.round.user} {name}")
        return self.saw_agent("conversation", (name,), answer)

    def spawn(self, parent, narrow=False):
        more = {"narrow": ["office.page"]} if narrow else {}
        answer = self.post(parent, "/v1/agents", role="member", **more)
        return self.saw_agent("spawn", (parent, narrow), answer)

    def revoke(self, agent):
        answer = self.request(self.round.host, "DELETE", f"/v1/agents/{agent}")
        self.saw("revoke", (agent,), answer.get("code", "done"))

    def describe(self, agent):
        answer = self.request(self.round.host, "GET", f"/v1/agents/{agent}")
        self.saw("describe", (agent,), answer.get("code") or (answer["status"], answer["tainted"]))

    def send(self, sender, to):
        answer = self.post(sender, "/v1/messages", to=to, kind="request", task="help", body={})
        if "code" in answer:
            return self.saw("send", (sender, to), answer["code"])
        self.round.letters[answer["id"]] = (to, answer["envelope"])
        return self.saw("send", (sender, to), "made", answer["id"])

    def open(self, letter):
        recipient, envelope = self.round.letters[letter]
        answer = self.post(recipient, "/v1/messages/open", envelope=envelope)
        self.saw("open", (letter,), answer.get("code", "done"))

    def call(self, agent, tool):
        """Each agent's `mail` and `wipe` are always the same call, which an approval can cover."""
        unique = f"{agent}-{next(self.round.clock)}"
        value = {"page": self.round.cluster.page, "mail": EVE, "wipe": agent}.get(tool, unique)
        args = {ARGUMENT[tool]: value} | ({"body": agent} if tool == "mail" else {})
        answer = self.post(agent, "/v1/calls", tool=f"office.{tool}", args=args)
        decision = answer.get("decision", "deny")
        if decision == "allow" and tool != "page":
            effects = self.round.unsure if "code" in answer else self.round.sure
            effects.append((tool, *args.values()))
        question = answer["approval"] if decision == "ask" else None
        if question:
            self.round.questions.append(question)
        outcome = answer["code"] if decision == "deny" else decision
        return self.saw("call", (agent, tool, value), outcome, question)

    def answer(self, question, choice):
        body = {"approve": choice != "no"} | ({"remember": choice} if choice == "always" else {})
        answer = self.request(self.round.approver, "POST", f"/v1/approvals/{question}", body)
        self.saw("answer", (question, choice), answer.get("code", "done"))

    def forget(self, question):
        answer = self.request(self.round.approver, "DELETE", f"/v1/answers/{question}")
        self.saw("forget", (question,), answer.get("code", "done"))

    def listed(self, what):
        answer = self.request(self.round.approver, "GET", f"/v1/{what}?user={self.round.user}")
        return answer.get("code") or frozenset(each["id"] for each in answer[what])

    def list_questions(self):
        self.saw("list_questions", (), self.listed("approvals"))

    def list_answers(self):
        self.saw("list_answers", (), self.listed("answers"))

    def anyone(self):
        return self.random.choice(self.round.agents)


# A theme prepares a round, and returns the requests from which its callers choose.


def run_budget(it, _):
    return [lambda c: c.call(it.lead, "shout"), lambda c: c.call(it.worker, "shout")]


def user_budget(it, first):
    spenders = [it.lead, it.stranger, first.run(), first.run()]
    return [lambda c: c.call(c.random.choice(spenders), "share")]


def taint(it, _):
    return [
        lambda c: c.call(it.lead, "page"),
        *[lambda c: c.call(it.lead, "mail")] * 2,
        lambda c: c.describe(it.lead),
        lambda c: c.spawn(it.lead),
        lambda c: c.send(it.lead, it.worker),
        lambda c: c.open(list(it.letters)[-1]),
    ]


def narrowing(it, _):
    return [
        *[lambda c: c.open(it.letter)] * 2,
        *[lambda c: c.call(it.worker, "mail")] * 3,
        lambda c: c.spawn(it.worker),
        lambda c: c.send(it.worker, it.lead),
        lambda c: c.open(list(it.letters)[-1]),
    ]


def approval(it, first):
    first.answer(first.call(it.worker, "wipe"), "once")
    return [
        *[lambda c: c.call(it.worker, "wipe")] * 6,
        *[lambda c: c.answer(it.questions[-1], "once")] * 4,
        lambda c: c.answer(it.questions[-1], "no"),
    ]


def remembering(it, first):
    """An answer in one run decides calls in others, and closes their questions."""
    askers = [it.worker, it.stranger, first.run(), first.run()]
    for asker in askers:
        first.call(asker, "page")
    question = first.call(it.worker, "mail")
    return [
        *[lambda c: c.call(c.random.choice(askers), "mail")] * 5,
        *[lambda c: c.answer(question, "always")] * 2,
        lambda c: c.answer(it.questions[-1], "always"),
        lambda c: c.forget(c.random.choice(it.questions)),
        Caller.list_questions,
    ]


def forgetting(it, first):
    for asker in (it.worker, it.stranger):
        first.call(asker, "page")
    first.answer(question := first.call(it.worker, "mail"), "always")
    for _ in it.cluster.addresses:
        first.call(it.stranger, "mail")
    return [
        *[lambda c: c.call(it.stranger, "mail")] * 2,
        lambda c: c.call(it.worker, "mail"),
        lambda c: c.forget(question),
        Caller.list_answers,
    ]


def revocation(it, first):
    question = first.call(it.worker, "wipe")
    return [
        lambda c: c.revoke(c.random.choice([it.lead, it.worker, it.reader])),
        *[lambda c: c.call(c.anyone(), "mail")] * 2,
        lambda c: c.spawn(it.worker),
        lambda c: c.spawn(c.anyone()),
        lambda c: c.open(it.letter),
        lambda c: c.answer(question, "once"),
        lambda c: c.describe(it.worker),
    ]


def children(it, _):
    return [*[lambda c: c.spawn(it.lead)] * 6, lambda c: c.revoke(it.agents[-1])]


def conversation(it, _):
    return [
        *[lambda c: c.conversation("first")] * 3,
        *[lambda c: c.conversation("second")] * 2,
        lambda c: c.call(it.agents[-1], "shout"),
    ]


def everything(it, first):
    themes = (approval, remembering, run_budget, user_budget, taint, narrowing, conversation)
    menus = [theme(it, first) for theme in themes]
    menus.append([lambda c: c.revoke(c.anyone()), lambda c: c.spawn(c.anyone())])
    return [lambda c, menu=menu: c.random.choice(menu)(c) for menu in menus]


# With each, answers that its rounds must have had, or they would show nothing.
THEMES = {
    run_budget: {"budget_spent"},
    user_budget: {"budget_spent"},
    taint: {"ask"},
    narrowing: {"outside_reach", "replayed"},
    approval: {"ask", "conflict"},
    remembering: {"done", "conflict"},
    forgetting: {"ask", "not_found"},
    revocation: {"revoked"},
    children: {"too_many_children"},
    conversation: set(),
    everything: set(),
}


@pytest.fixture(scope="module", params=["SQLite", "PostgreSQL"])
def cluster(request, tmp_path_factory):
    store = {}
    if request.param == "PostgreSQL":
        store["LEASTWISE_STORE"] = new_store(request.getfixturevalue("postgres").url)
    with contextlib.ExitStack() as cleanup:
        cluster = Cluster(tmp_path_factory.mktemp("histories"), store, cleanup)
        yield cluster
        verified = cluster.leastwise.cli("audit", "verify")
        assert verified.returncode == 0, verified.stdout


@pytest.mark.parametrize("theme", THEMES)
def test_some_serial_order_gives_what_the_callers_saw(cluster, theme):
    answers, overlaps = set(), 0
    # Rounds run together, so that different users' requests share commits.
    with ThreadPoolExecutor(12) as pool:
        rounds = list(pool.map(lambda seed: Round(cluster).play(theme, seed), SEEDS))
    for seed, played in zip(SEEDS, rounds, strict=True):
        if fault := explain(played.history):
            pytest.fail(f"With seed {seed}, no order fits. The longest:\n{fault}", pytrace=False)
        played.check_effects()
        answers |= {event.answer for event in played.history}
        overlaps += sum(b.start < a.end for a, b in itertools.pairwise(played.history))
    assert overlaps and answers >= THEMES[theme]


@pytest.mark.parametrize(
    ("theme", "true", "false"),
    [
        (run_budget, "budget_spent", "allow"),
        (user_budget, "budget_spent", "allow"),
        (narrowing, "replayed", "done"),
    ],
)
def test_a_real_history_with_one_answer_changed_is_refused(cluster, theme, true, false):
    history = Round(cluster).play(theme, 0).history
    changed = next(event for event in history if event.answer == true)
    assert not explain(history)
    assert explain([replace(it, answer=false) if it is changed else it for it in history])


def mail(agent, answer, question=None):
    return Event("call", (agent, "mail", EVE), answer, question)


def page(agent):
    return Event("call", (agent, "page", ""), "allow")


RUNS = [Event("run", (), "made", "a"), Event("run", (), "made", "b")]
ASKED = [RUNS, [page("a"), page("b")], [mail("a", "ask", "q")]]
ALWAYS = Event("answer", ("q", "always"), "done")
SENT = [RUNS, [Event("spawn", ("a", True), "made", "c")], [Event("send", ("c", "a"), "made", "m")]]


@pytest.mark.parametrize(
    ("before", "change", "stale"),
    [
        ([RUNS], page("a"), mail("a", "allow")),
        ([RUNS], Event("revoke", ("a",), "done"), mail("a", "allow")),
        (SENT, Event("open", ("m",), "done"), mail("a", "allow")),
        (ASKED, ALWAYS, mail("b", "ask", "r")),
        ([*ASKED, [ALWAYS]], Event("forget", ("q",), "done"), mail("b", "allow")),
    ],
    ids=["taint", "revocation", "narrowing", "remembering", "forgetting"],
)
def test_a_stale_answer_is_refused_unless_it_overlaps_the_change(before, change, stale):
    assert not explain(in_turn(*before, [change, stale]))
    assert explain(in_turn(*before, [change], [stale]))


@pytest.mark.parametrize(
    ("before", "first", "second"),
    [
        ([*ASKED, [Event("answer", ("q", "once"), "done")]], *[mail("a", "allow")] * 2),
        (ASKED[:2], mail("a", "ask", "q"), mail("a", "ask", "r")),
        ([], *[Event("conversation", ("name",), "made", first) for first in "ab"]),
    ],
    ids=["approval", "question", "conversation"],
)
def test_what_happens_once_is_refused_twice_even_at_one_moment(before, first, second):
    assert not explain(in_turn(*before, [first]))
    assert explain(in_turn(*before, [first, second]))
