"""An agent that waits costs the store nothing, and another process's news wakes it."""

import json
import select
import time
from http.client import HTTPConnection

import pytest

from support.harness import role, wait_for
from support.messaging import note
from support.postgres import Relay, new_store
from support.processes import beside, through
from support.raw_mcp import PATIENCE


class Pending:
    """A request that has been sent, and whose answer can be read later."""

    def __init__(self, agent, path, body, cleanup):
        self.connection = HTTPConnection(agent.leastwise.url.removeprefix("http://"))
        self.connection.timeout = PATIENCE
        cleanup.callback(self.connection.close)
        headers = {"Authorization": f"Bearer {agent.credential}"}
        self.connection.request("POST", path, json.dumps(body).encode(), headers)

    def is_answered(self):
        return bool(select.select([self.connection.sock], [], [], 0)[0])

    def answer(self):
        return json.load(self.connection.getresponse())


class Pair:
    """Agents wait `here`, far longer than a test's patience. The news comes from `there`."""

    def __init__(self, install, server, cleanup, here=None, there=None):
        policy = role("lead", "puppet.hang", ask=["puppet.append"], spawns=["lead"], notes=["lead"])
        leastwise = install(server.table(timeout="5m") + policy)
        self.server, self.cleanup, env = server, cleanup, leastwise.env
        env.pop("LEASTWISE_STORE", None)
        leastwise.env = env | ({"LEASTWISE_STORE": here} if here else {})
        self.here = beside(leastwise, cleanup)
        leastwise.env = env | ({"LEASTWISE_STORE": there} if there else {})
        self.there = beside(leastwise, cleanup)

    def on_inbox(self, agent):
        return Pending(agent, "/v1/inbox/open", {"wait": "5m"}, self.cleanup)

    def on_approval(self, agent):
        """The request, and its question."""
        call = {"tool": "puppet.append", "args": {"text": agent.id}, "wait": "5m"}
        pending = Pending(agent, "/v1/calls", call, self.cleanup)
        route = f"/v1/runs/{agent.run}/approvals"
        [question] = wait_for(lambda: self.there.host.get(route).json()["approvals"])
        return pending, question["id"]

    def on_server(self, agent):
        calls = len(self.server.calls())
        pending = Pending(agent, "/v1/calls", {"tool": "puppet.hang"}, self.cleanup)
        wait_for(lambda: len(self.server.calls()) > calls)
        return pending


class Waiters:
    """One of each kind, each in a run of its own."""

    def __init__(self, pair):
        self.pair = pair
        self.sender = pair.there.open_run("lead")
        self.recipient = through(pair.here, self.sender.spawn("lead"))
        self.asker, *self.doomed = (pair.here.open_run("lead") for _ in range(4))
        self.pending = {
            "message": pair.on_inbox(self.recipient),
            "revoked inbox": pair.on_inbox(self.doomed[0]),
            "revoked question": pair.on_approval(self.doomed[1])[0],
            "revoked call": pair.on_server(self.doomed[2]),
        }
        self.pending["approval"], self.question = pair.on_approval(self.asker)

    def are_waiting(self):
        return not any(pending.is_answered() for pending in self.pending.values())

    def send_news(self):
        assert self.are_waiting()
        there, self.cancelled = self.pair.there, len(self.pair.server.cancelled())
        note(self.sender, self.recipient, "Wake up.")
        there.approver.post(f"/v1/approvals/{self.question}", {"approve": True}).raise_for_status()
        for agent in self.doomed:
            there.host.delete(f"/v1/agents/{agent.id}").raise_for_status()

    def assert_woken(self):
        answers = {name: pending.answer() for name, pending in self.pending.items()}
        assert answers.pop("message")["body"] == "Wake up."
        assert answers.pop("approval")["decision"] == "allow"
        assert {answer["code"] for answer in answers.values()} <= {"revoked", "cancelled"}, answers
        effects = self.pair.server.effects()
        assert effects.count(self.asker.id) == 1 and self.doomed[1].id not in effects
        wait_for(lambda: len(self.pair.server.cancelled()) == self.cancelled + 1)


@pytest.fixture
def relay(postgres, cleanup):
    return cleanup.enter_context(Relay(postgres.port))


@pytest.fixture
def pair(install, puppet, postgres, relay, cleanup):
    url = new_store(postgres.url)
    return Pair(install, puppet(), cleanup, relay.before(url), url)


def falls_silent(relay):
    """A second passes with no statement. A replica's chores are rarer than that."""

    def is_silent():
        before = relay.statements
        time.sleep(1)
        return relay.statements == before

    return relay.statements > 0 and wait_for(is_silent)


def test_on_sqlite_a_message_an_approval_and_a_revocation_wake_them(install, puppet, cleanup):
    pair = Pair(install, puppet(), cleanup)
    # Whatever carries the news must go on working after its first use.
    for _ in range(2):
        waiters = Waiters(pair)
        waiters.send_news()
        waiters.assert_woken()


def test_on_postgresql_they_cause_no_statement_until_they_are_woken(pair, relay):
    others = [pair.on_inbox(pair.here.open_run("lead")) for _ in range(50)]
    waiters = Waiters(pair)
    assert falls_silent(relay)
    before = relay.statements
    waiters.send_news()
    waiters.assert_woken()
    assert falls_silent(relay) and not any(other.is_answered() for other in others)
    woken = relay.statements - before

    # The same news costs as much when nobody else waits, so it didn't make the others look.
    for other in others:
        other.connection.close()
    waiters = Waiters(pair)
    assert falls_silent(relay)
    before = relay.statements
    waiters.send_news()
    waiters.assert_woken()
    assert woken < relay.statements - before + len(others)


def test_news_that_came_while_the_listener_was_cut_off_still_wakes_them(pair, relay):
    waiters, later = Waiters(pair), Waiters(pair)
    wait_for(relay.listeners)
    relay.cut_listeners()
    waiters.send_news()
    relay.mend()
    waiters.assert_woken()

    wait_for(relay.listeners)
    assert falls_silent(relay)
    later.send_news()
    later.assert_woken()
