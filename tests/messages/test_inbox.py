"""The inbox: durable, in order, and each envelope opens once."""

import contextlib
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import table, wait_for
from support.messaging import (
    code,
    inbox,
    mail,
    marks,
    note,
    open_team,
    opened,
    reply,
    request,
    tell,
    try_open,
    try_send,
)


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_team(tmp_path_factory.mktemp("inbox")) as office:
        yield office


@pytest.fixture
def lead(office):
    return office.clean("lead")


@pytest.fixture
def mailer(lead):
    return lead.spawn("mailer")


def let_the_poll_begin():
    """Makes it likely that a poll is waiting. No assertion depends on it."""
    time.sleep(0.2)


def test_envelopes_wait_in_order_until_they_are_opened(lead, mailer):
    first, second, third = (note(lead, mailer, n) for n in range(3))
    assert inbox(mailer) == inbox(mailer) == [first, second, third]
    opened(mailer, second)
    assert (inbox(mailer), inbox(lead)) == ([first, third], [])


def test_listing_the_inbox_passes_on_no_limit_and_no_mark(office, lead, mailer):
    letter = request(office.taint(lead.spawn("reader")), mailer)
    assert inbox(mailer) == [letter]
    assert (mail(office, mailer), marks(mailer)) == ("done", set())


def test_a_long_poll_returns_when_a_message_comes(lead, mailer):
    assert inbox(mailer, wait="50ms") == []
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(inbox, mailer, wait=120)
        let_the_poll_begin()
        letter = note(lead, mailer)
        assert poll.result() == [letter]


def test_a_long_poll_ends_when_its_agent_is_revoked(office, mailer):
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(mailer.get, "/v1/inbox?wait=120")
        let_the_poll_begin()
        assert office.leastwise.cli("revoke", mailer.id).returncode == 0
        assert code(poll.result()) == "revoked"


@pytest.mark.parametrize("query", ["wait=soon", "wait=-1", "wait=NaN", "agent=other"])
def test_a_poll_with_a_bad_parameter_is_refused(mailer, query):
    assert code(mailer.get(f"/v1/inbox?{query}")) == "malformed"


def test_of_racing_openings_one_succeeds(lead, mailer):
    letter = request(lead.spawn("reader"), mailer)
    with ThreadPoolExecutor(16) as pool:
        tries = pool.map(lambda _: try_open(mailer, letter), range(16))
    assert [code(each) for each in tries if each.status_code != 200] == ["replayed"] * 15


def test_another_agents_attempt_leaves_an_envelope_for_its_recipient(office, lead, mailer):
    letter = note(lead, mailer)
    assert code(try_open(lead.spawn("mailer"), letter)) == "wrong_recipient"
    assert code(try_open(office.clean("mailer"), letter)) == "wrong_run"
    assert inbox(mailer) == [letter]
    assert opened(mailer, letter)["id"] == letter["id"]


@pytest.mark.parametrize("refusal", ["sender_ended", "sender_revoked"])
def test_a_message_that_can_never_open_leaves_the_inbox_and_no_limit(office, lead, mailer, refusal):
    reader = office.taint(lead.spawn("reader"))
    letter = request(reader, mailer)
    (reader if refusal == "sender_ended" else lead).delete(f"/v1/agents/{reader.id}")
    assert code(try_open(mailer, letter)) == refusal
    assert (inbox(mailer), marks(mailer), mail(office, mailer)) == ([], set(), "done")


def test_one_sender_cannot_crowd_out_another(lead, mailer):
    reader = lead.spawn("reader")
    with ThreadPoolExecutor(8) as pool:
        tries = pool.map(lambda n: try_send(reader, mailer, "note", n), range(1005))
    assert [code(each) for each in tries if each.status_code != 201] == ["limit_exceeded"] * 5
    assert tell(lead, mailer, note)["from"] == lead.id
    opened(mailer, inbox(mailer)[0])
    assert try_send(reader, mailer, "note", "Again.").status_code == 201


def test_a_crash_loses_no_message_limit_or_open_request(tmp_path):
    with open_team(tmp_path) as office:
        lead = office.clean("lead")
        reader, mailer = office.taint(lead.spawn("reader")), lead.spawn("mailer")
        answered, owed = tell(reader, mailer)["id"], tell(reader, mailer)["id"]
        waiting = reply(mailer, reader, {"verdict": "pass"}, reply_to=answered)
        office.leastwise.process.kill()
        office.leastwise.restart()

        assert (mail(office, mailer), marks(mailer)) == ("outside_reach", {"tainted"})
        assert inbox(reader) == [waiting]
        assert opened(reader, waiting)["body"] == {"verdict": "pass"}
        assert code(try_send(mailer, reader, "reply", {}, reply_to=answered)) == "no_open_request"
        assert tell(mailer, reader, reply, {})["reply_to"] == owed


def test_nothing_is_stored_for_a_message_past_the_policys_freshness_window(tmp_path):
    with open_team(tmp_path, table("messages", ttl="4s")) as office:
        lead = office.clean("lead")
        mailer = lead.spawn("mailer")
        old = [note(lead, mailer, ttl="1h") for _ in range(4)]
        for letter in old[:3]:
            opened(mailer, letter)
        wait_for(lambda: not inbox(mailer))
        fresh = tell(lead, mailer, note)

        assert {code(try_open(mailer, letter)) for letter in old} == {"stale"}
        with contextlib.closing(sqlite3.connect(office.leastwise.state / "leastwise.db")) as store:
            kept = store.execute("SELECT id FROM nonces UNION SELECT id FROM inbox").fetchall()
        assert kept == [(fresh["id"],)]
