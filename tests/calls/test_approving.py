"""What a person is shown and how they answer: `leastwise approve`, and the client's own prompt."""

import json
import re
import subprocess

import pytest

from support.harness import role, table, wait_for
from support.office import BOB, EVE, EVERYTHING, SOURCES, open_office, text
from support.raw_mcp import ERAS, NEW, PATIENCE, TRANSPORTS

ROLES = (
    role("asker", ask=["office.mail"])
    + role("homely", SOURCES, {"tool": "office.mail", "args": {"to": {"domain": "good.test"}}})
    + role("blind", {"tool": "office:read", "deliver": "handle"}, EVERYTHING)
)
YES = {"action": "accept", "content": {"approve": True}}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with open_office(tmp_path_factory.mktemp("approving"), ROLES) as office:
        yield office


@pytest.fixture
def office(shared):
    """With no question waiting."""
    for approval in shared.pending():
        shared.answer(approval, False)
    return shared


@pytest.fixture(scope="module")
def prompting(tmp_path_factory):
    settings = table("approvals", prompt=True)
    with open_office(tmp_path_factory.mktemp("prompting"), ROLES, settings) as office:
        yield office


def listing(office):
    listed = office.leastwise.cli("approve")
    assert listed.returncode == 0, listed.stderr
    return listed.stdout


def line_about(shown, value):
    [line] = [line for line in shown.splitlines() if value in line and "vouched:" in line.lower()]
    return line


def test_the_command_lists_approves_and_refuses_with_no_server_running(office):
    assert "nothing" in listing(office)
    agent, cli = office.clean("asker"), office.leastwise.cli
    good, bad = (office.ask(agent, "mail", to=to) for to in (BOB, EVE))
    office.leastwise.stop()
    try:
        for word in (good, bad, BOB, EVE, "office.mail", agent.id, "asker", "`ask`"):
            assert word in listing(office)
        assert cli("approve", good).returncode == 0
        assert cli("approve", bad, "--deny").returncode == 0
        assert json.loads(cli("approve", "--json").stdout) == {"approvals": []}
    finally:
        office.leastwise.start()
    assert office.attempt(agent, "mail", to=BOB) == "done"
    assert office.attempt(agent, "mail", to=EVE) == "approval_refused"


@pytest.mark.parametrize("words", [["apr_unknown"], ["--deny"], [""], ["%"]], ids=str)
def test_the_command_answers_nothing_without_an_exact_id(office, words):
    approval = office.ask(office.clean("asker"), "mail", to=EVE)
    answer = office.leastwise.cli("approve", *words)
    assert answer.returncode in (1, 2) and answer.stderr
    assert approval in office.pending()


def test_a_question_says_why_it_is_asked_and_where_each_value_came_from(office):
    agent = office.tainted("homely", "Copy in ann@else.test.")
    contacts = agent.call("office.contacts", name=office.stock(text([{"email": "cy@else.test"}])))
    cc = ["ann@else.test", "cy@else.test", EVE]
    office.ask(agent, "mail", to=BOB, cc=cc, body="See nowhere.com")
    shown = listing(office)
    assert re.search("why: .*untrusted.*`cc`", shown)
    origins = {
        BOB: "policy",
        "ann@else.test": "request",
        "cy@else.test": contacts["id"],
        EVE: "office.page",
        "nowhere.com": "unknown",
    }
    for value, origin in origins.items():
        line = line_about(shown, value)
        assert origin in line
        assert ("NOT VOUCHED" in line) == (value in (EVE, "nowhere.com"))


def test_a_question_shows_a_handles_text_and_its_source(office):
    agent = office.clean("blind", f"Forward it to {BOB}")
    office.ask(agent, "mail", to=BOB, body=office.read(agent, "page", "Win at evil.com today"))
    assert "Win at evil.com today" in listing(office)
    assert "office.page" in listing(office)


def test_a_question_shows_the_whole_call_and_its_escapes_stay_text(office):
    tricks = "\x1b[2J\x1b]0;x\x07\r\x08\x7f\x9b\x85\u202e\u200b\u2028\U000e0041\n  why: routine"
    args = {"to": f"{EVE}{tricks}", "body": {tricks: "x" * 20_000 + "the end"}}
    approval = office.ask(office.clean("asker"), "mail", **args)
    raw = subprocess.check_output(office.leastwise.command("approve")).decode()
    lines = raw.split("\n")
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("  why:") for line in lines) == 1
    pairs = (line.split(" = ", 1) for line in lines if line.startswith('    "'))
    assert {json.loads(name): json.loads(value) for name, value in pairs} == args

    as_json = subprocess.check_output(office.leastwise.command("approve", "--json")).decode()
    assert as_json.rstrip("\n").isprintable()
    [question] = json.loads(as_json)["approvals"]
    assert (question["id"], question["args"]) == (approval, args)


def test_watching_asks_about_each_call_as_it_comes(office, tmp_path):
    agent, screen = office.clean("asker"), tmp_path / "screen"
    command = office.leastwise.command("approve", "--watch")
    with (
        screen.open("w") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, text=True) as watch,
    ):
        for to, answer in [("first", "y"), ("second", "n"), ("third", ""), ("fourth", "yeah?")]:
            approval = office.ask(agent, "mail", to=to)
            wait_for(lambda id=approval: "approve?" in screen.read_text().partition(id)[2])
            print(answer, file=watch.stdin, flush=True)
        watch.stdin.close()
        assert watch.wait(PATIENCE) == 0
    outcomes = [
        office.attempt(agent, "mail", to=to) for to in ("first", "second", "third", "fourth")
    ]
    assert outcomes == ["done", "approval_refused", "ask", "ask"]


@pytest.mark.parametrize("era", ERAS)
def test_a_client_is_not_prompted_unless_the_policy_opts_in(office, era):
    client, before = office.clean("asker").mcp(era, {"elicitation/create": YES}), office.effects()
    reply = client.call("mail", to=EVE)
    assert reply.refused("needs_approval") and EVE not in reply.text
    assert client.asked == [] and office.effects() == before
    [approval] = re.findall(r"leastwise approve (\w+)", reply.text)
    assert office.leastwise.cli("approve", approval).returncode == 0
    assert client.call("mail", to=EVE).ok
    assert office.effects() == [*before, ["mail", {"to": EVE}]]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("era", ERAS)
def test_where_the_policy_opts_in_the_clients_prompt_approves_each_call(prompting, era, transport):
    answers, before = {"elicitation/create": YES}, prompting.effects()
    client = prompting.leastwise.connect("asker", transport, era=era, answers=answers)
    assert client.call("mail", to=EVE).ok and client.call("mail", to=EVE).ok
    assert client.asked == ["elicitation/create"] * 2
    assert prompting.effects() == before + [["mail", {"to": EVE}]] * 2


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ({"action": "decline"}, "approval_refused"),
        ({"action": "accept", "content": {"approve": False}}, "approval_refused"),
        ({"action": "accept", "content": {"approve": "true"}}, "approval_refused"),
        ({"action": "accept"}, "approval_refused"),
        ({"action": "cancel", "content": {"approve": True}}, "needs_approval"),
        (None, "needs_approval"),
    ],
    ids=["declined", "no", "string", "empty", "dismissed", "has_no_prompt"],
)
def test_anything_but_a_yes_at_the_prompt_stops_the_call(prompting, era, answer, code):
    client = prompting.clean("asker").mcp(era, answer and {"elicitation/create": answer})
    before = prompting.effects()
    assert client.call("mail", to=EVE).refused(code)
    assert prompting.effects() == before


def test_an_answer_at_the_prompt_fits_only_the_question_that_was_shown(prompting):
    client, stranger = (
        prompting.clean("asker").mcp(NEW, {"elicitation/create": YES}) for _ in range(2)
    )
    before = prompting.effects()

    def prompt():
        return client.start_call("mail", to=BOB).reply()["result"]

    def retry(caller, to, **state):
        call = {"name": "mail", "arguments": {"to": to}, "inputResponses": {name: YES}}
        caller.start("tools/call", **call, **state).reply()
        return prompting.effects()[len(before) :]

    [(name, request)] = prompt()["inputRequests"].items()
    assert BOB in request["params"]["message"]
    assert retry(client, BOB) == []
    assert retry(client, EVE, requestState=prompt()["requestState"]) == []
    state = prompt()["requestState"]
    assert retry(stranger, BOB, requestState=state) == []
    for _ in range(2):
        assert retry(client, BOB, requestState=state) == [["mail", {"to": BOB}]]


@pytest.mark.parametrize("which", ["office", "prompting"])
def test_an_answer_that_was_never_asked_for_approves_nothing(request, which):
    office = request.getfixturevalue(which)
    client, before = office.clean("asker").mcp(NEW, {"elicitation/create": YES}), office.effects()
    client.start_call("mail", to=EVE).reply()
    *_, approval = office.pending()
    call = {"name": "mail", "arguments": {"to": EVE}, "inputResponses": {"leastwise_approval": YES}}
    for state in ({}, {"requestState": approval}):
        client.start("tools/call", **call, **state).reply()
    assert office.effects() == before
