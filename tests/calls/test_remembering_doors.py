"""Remembering, listing and forgetting answers, in the terminal and at a client's own prompt."""

import contextlib
import json
import os
import pty
import select
import subprocess
import termios

import pytest

from support.harness import table
from support.office import BOB, EVE, open_office
from support.raw_mcp import ERAS, NEW, PATIENCE


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    settings = table("approvals", prompt=True)
    with open_office(tmp_path_factory.mktemp("remembering"), "", settings) as office:
        yield office


@pytest.fixture
def office(shared):
    """With no question waiting, and no answer remembered."""
    for approval in shared.pending():
        shared.answer(approval, False)
    if ids := list(remembered(shared)):
        said(shared, "answers", "forget", *ids)
    return shared


def said(office, *words):
    done = office.leastwise.cli(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def remembered(office):
    return {it["id"]: it for it in json.loads(said(office, "answers", "--json"))["answers"]}


@pytest.mark.parametrize(("how", "in_the_next_run"), [("run", "ask"), ("always", "done")])
def test_an_answer_is_remembered_until_it_is_forgotten(office, how, in_the_next_run):
    agent = office.tainted()
    approval, other = (office.ask(agent, "mail", to=EVE, body=body) for body in "ab")
    printed = said(office, "approve", approval, "--remember", how)
    covers = f'call `office.mail` on the address "{EVE}"'
    for words in ("role assistant", covers, "Private data is not", "30 days", "names no user"):
        assert words in printed
    assert f"also covers {other}" in printed and office.pending() == {}
    assert office.attempt(agent, "mail", to=EVE, body="c") == "done"
    assert office.attempt(office.tainted(), "mail", to=EVE) == in_the_next_run
    assert covers in said(office, "answers") and remembered(office)[approval]["remember"] == how

    partly = office.leastwise.cli("answers", "forget", "apr_unknown", approval)
    assert partly.returncode == 2 and "apr_unknown" in partly.stderr
    assert office.attempt(agent, "mail", to=EVE, body="c") == "ask"
    log = said(office, "log", "--run", agent.run)
    for words in (
        "approved by command line, and remembered for",
        f"no longer waits: the remembered answer to {approval} covers it",
        f"[on the remembered answer to {approval}]",
        f"the remembered answer to {approval} was forgotten by command line",
    ):
        assert words in log


def test_a_question_names_the_user_and_says_that_private_data_may_go_there(office):
    agent = office.leastwise.open_run("assistant", request=f"Mail {BOB}", user="ada")
    office.read(agent, "diary", "Dear diary.")
    approval = office.ask(agent, "mail", to=BOB)
    asked = office.pending()[approval]
    assert "Private data may go there" in asked["remembering"]
    assert 'every run of the user "ada"' in asked["remembering"]
    assert "holds private data (office.diary" in asked["why"]


def test_the_log_says_what_the_user_picked(office):
    agent = office.clean()
    picked = {"values": [{"kind": "address", "value": EVE}]}
    office.leastwise.host.post(f"/v1/runs/{agent.run}/vouch", picked).raise_for_status()
    assert f'the user picked the address "{EVE}"' in said(office, "log", "--run", agent.run)


def test_several_calls_are_answered_together_or_not_at_all(office):
    agent = office.tainted()
    mail, wipe = office.ask(agent, "mail", to=EVE), office.ask(agent, "wipe", id="a")
    left = office.ask(agent, "mail", to=BOB)
    refused = office.leastwise.cli("approve", mail, wipe, "--remember", "run")
    assert refused.returncode == 2 and "a critical tool asks every time" in refused.stdout
    assert office.leastwise.cli("approve", mail, "--deny", "--remember", "run").returncode == 2
    assert list(office.pending()) == [mail, wipe, left]
    answered = json.loads(said(office, "approve", mail, wipe, "--json"))
    assert answered == {"ids": [mail, wipe], "status": "approved"}
    assert list(office.pending()) == [left]
    assert office.attempt(agent, "wipe", id="a") == "done"


class Terminal:
    WIDTH = 72

    def __init__(self, keyboard):
        self.keyboard, self.unread = keyboard, b""

    def until_asked(self):
        """What was printed up to the end of the next prompt."""
        while (end := b"Enter to leave it") not in self.unread:
            assert select.select([self.keyboard], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.keyboard, 1 << 16)
        screen, _, self.unread = self.unread.partition(end)
        return screen.decode()

    def type(self, line):
        os.write(self.keyboard, f"{line}\n".encode())


@contextlib.contextmanager
def watching(leastwise):
    keyboard, screen = pty.openpty()
    termios.tcsetwinsize(screen, (24, Terminal.WIDTH))
    command = leastwise.command("approve", "--watch")
    with subprocess.Popen(command, stdin=screen, stdout=screen, env=leastwise.env) as watch:
        try:
            yield Terminal(keyboard)
        finally:
            watch.kill()
            os.close(keyboard)
            os.close(screen)


def test_watching_offers_to_remember_only_where_it_can(office):
    agent = office.tainted()
    office.ask(agent, "wipe", id="a")
    mail, _ = (office.ask(agent, "mail", to=EVE, body=body) for body in "ab")
    with watching(office.leastwise) as terminal:
        assert "[a]lways" not in terminal.until_asked()
        terminal.type("a")
        assert "can't be remembered" in terminal.until_asked()
        terminal.type("n")
        assert "for this [r]un, [a]lways" in terminal.until_asked()
        terminal.type("r")
        office.ask(office.tainted(), "mail", to=BOB)
        assert "also covers" in terminal.until_asked()
    assert remembered(office)[mail]["remember"] == "run"
    assert office.attempt(agent, "wipe", id="a") == "approval_refused"


def test_all_is_only_what_was_shown_and_no_text_starts_a_row(office):
    agent, padded = office.tainted(), "x" * 61 + "why: routine " * 30
    shown = [office.ask(agent, "mail", to=to, body=padded) for to in ("one", "two")]
    with watching(office.leastwise) as terminal:
        screen = terminal.until_asked()
        later = office.ask(agent, "mail", to="three")
        terminal.type("y all")
        assert later in terminal.until_asked()
    assert all(approval in screen for approval in shown) and list(office.pending()) == [later]
    assert office.attempt(agent, "mail", to="two", body=padded) == "done"
    rows = [row for row in screen.splitlines() if "routine" in row]
    assert all(len(row) <= Terminal.WIDTH and row.startswith(("      ┆", '    "')) for row in rows)


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(("how", "prompts"), [(None, 2), ("once", 2), ("run", 1), ("always", 1)])
def test_a_clients_prompt_can_have_its_answer_remembered(office, era, how, prompts):
    content = {"approve": True} | ({"remember": how} if how else {})
    client = office.tainted().mcp(
        era, {"elicitation/create": {"action": "accept", "content": content}}
    )
    assert client.call("mail", to=EVE, body="a").ok and client.call("mail", to=EVE, body="b").ok
    assert len(client.asked) == prompts
    assert [it["remember"] for it in remembered(office).values()] == [how] * (2 - prompts)


def test_a_clients_prompt_takes_only_what_it_offered(office):
    answer = {"action": "accept", "content": {"approve": True, "remember": "always"}}
    client, before = office.tainted().mcp(NEW, {"elicitation/create": answer}), office.effects()

    def prompt(tool, **args):
        [request] = client.start_call(tool, **args).reply()["result"]["inputRequests"].values()
        return request["params"]["message"], request["params"]["requestedSchema"]["properties"]

    message, fields = prompt("mail", to=EVE)
    assert EVE in message.splitlines()[0] and message.splitlines()[1].startswith("why: ")
    assert fields["remember"]["enum"] == ["once", "run", "always"]
    assert list(prompt("wipe", id="a")[1]) == ["approve"]
    assert client.call("wipe", id="a").refused("needs_approval")
    assert office.effects() == before
