"""A handle lets an agent pass on text that it hasn't seen, and so stay clean."""

import json

import pytest

from support.harness import role, rule, table
from support.host_tools import APP, outcome, problem
from support.messaging import note, tell
from support.office import BOB, EVE, EVERYTHING, open_office
from support.raw_mcp import ERAS
from support.real_servers import shown

HIDDEN = "The quince is ripe."
REQUEST = f"Forward it to {BOB}, and keep it in memo.txt."
BLIND = {"tool": "office:read", "deliver": "handle"}
SHORT = {"type": "object", "properties": {"text": {"type": "string", "pattern": "^.{0,5}$"}}}
ROLES = (
    role("lead", BLIND, EVERYTHING, {"tool": "app.*"}, spawns=["assistant"])
    + role("terse", BLIND, {"tool": "office.mail", "args": {"body": {"max_len": 5}}})
    + role("hosted", {"tool": "app.inbox", "deliver": "handle"}, EVERYTHING, "app.post")
    + role("browser", {"tool": "office:resources", "deliver": "handle"}, EVERYTHING)
    + table("servers.app.tools.inbox", effect="read")
    + table("servers.app.tools.post", effect="write", content=["text"], returns="trusted")
    + table("servers.app.tools.tag", effect="write", content=["text"], schema=SHORT)
)


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_office(tmp_path_factory.mktemp("handles"), ROLES) as office:
        yield office


@pytest.fixture
def lead(office):
    return office.clean("lead", REQUEST)


def open_handle(agent, handle):
    return agent.post("/v1/handles/open", {"handle": handle})


def is_clean(office, agent):
    return office.attempt(agent, "mail", to=EVE) == "done"


def test_a_result_that_comes_as_a_handle_leaves_its_agent_clean(office, lead):
    assert list(office.read(lead, "page", HIDDEN)) == ["$handle"]
    assert is_clean(office, lead)


@pytest.mark.parametrize("bare", [False, True])
def test_a_handle_as_content_reaches_the_tool_as_its_text(office, lead, bare):
    handle = office.read(lead, "page", HIDDEN)
    answer = lead.call("office.mail", to=BOB, body=handle["$handle"] if bare else handle)
    assert office.effects()[-1] == ["mail", {"to": BOB, "body": HIDDEN}]
    assert HIDDEN not in shown(answer)
    assert is_clean(office, lead)


def test_a_call_that_holds_a_handle_is_judged_with_its_marks(office, lead):
    honest = {"to": BOB, "body": office.read(lead, "page", HIDDEN)}
    assert office.attempt(lead, "mail", **honest) == "done"
    assert office.attempt(lead, "mail", **honest | {"to": EVE}) == "ask"
    for source, words in [("page", "See evil.com"), ("diary", HIDDEN)]:
        handle = office.read(lead, source, words)
        assert office.attempt(lead, "mail", to=EVE, body=words) == "done"
        assert office.attempt(lead, "mail", to=BOB, body=handle) == "ask"


@pytest.mark.parametrize(("source", "outcome"), [("page", "done"), ("diary", "ask")])
def test_saving_a_private_handle_marks_the_agent_that_could_read_it_back(
    office, lead, source, outcome
):
    handle = office.read(lead, source, HIDDEN)
    assert office.attempt(lead, "save", file="memo.txt", text=handle) == "done"
    assert is_clean(office, lead)
    open_handle(lead, office.read(lead, "page", HIDDEN))
    assert office.attempt(lead, "mail", to=BOB, body=HIDDEN) == outcome


def test_an_echo_of_a_handle_keeps_its_marks_even_from_a_trusted_tool(office, lead):
    echo = lead.call("office.mail", to=BOB, body=office.read(lead, "page", HIDDEN))["result"]
    assert office.attempt(lead, "mail", to=EVE, body=echo) == "ask"
    assert HIDDEN in open_handle(lead, echo).json()["value"]
    assert not is_clean(office, lead)


def test_opening_a_handle_gives_labelled_text_and_its_marks(office, lead):
    opened = open_handle(lead, office.read(lead, "page", HIDDEN)).json()["value"]
    assert opened.startswith("<untrusted-") and HIDDEN in opened
    assert office.attack(lead, "mail", {"to": BOB}, to=EVE) == "ask"
    open_handle(lead, office.read(lead, "payslip", "1000"))
    assert office.attempt(lead, "mail", to=BOB) == "ask"


def test_opening_a_handle_to_trusted_text_does_not_taint(office, lead):
    assert open_handle(lead, office.read(lead, "manual", HIDDEN)).json()["value"] == HIDDEN
    assert is_clean(office, lead)


@pytest.mark.parametrize("argument", ["to", "cc", "footer"])
def test_a_handle_stands_only_for_content(office, lead, argument):
    handle = office.read(lead, "page", EVE)
    assert office.attempt(lead, "mail", **{"to": BOB, argument: EVE}) == "done"
    assert office.attempt(lead, "mail", to=BOB, body=handle) == "done"
    for spelling in (handle, handle["$handle"], [BOB, handle], {"name": handle}):
        args = {"to": BOB, argument: spelling}
        assert office.attempt(lead, "mail", **args) == "misplaced_handle"


def test_a_tool_with_no_profile_takes_no_handle(office, lead):
    handle = office.read(lead, "page", HIDDEN)
    assert office.attempt(lead, "mystery", id=handle) == "misplaced_handle"


def test_a_handle_works_only_for_the_agent_that_was_given_it(office, lead):
    handle = office.read(lead, "page", HIDDEN)
    for other in (lead.spawn("assistant"), office.clean("lead", REQUEST)):
        assert problem(open_handle(other, handle))[1] == "unknown_handle"
        assert office.attempt(other, "mail", to=BOB, body=handle) == "unknown_handle"
        assert other.mcp().call("leastwise_open", handle=handle).refused("unknown_handle")
        assert office.attempt(other, "mail", to=BOB, body="Hello.") == "done"
    assert office.attempt(lead, "mail", to=BOB, body=handle) == "done"


def test_a_made_up_handle_is_refused(office, lead):
    real = office.read(lead, "page", HIDDEN)
    for fake in ({"$handle": "hd_" + "a" * 21}, {"$handle": 1}, real | {"more": 1}):
        assert office.attempt(lead, "mail", to=BOB, body=fake) == "unknown_handle"
        assert open_handle(lead, fake).is_client_error


def test_a_server_cannot_make_a_handle_or_have_one_expanded(office, lead):
    secret = office.read(lead, "diary", HIDDEN)
    pointer = office.read(lead, "page", secret["$handle"])
    assert office.attempt(lead, "mail", to=BOB, body=pointer) == "done"
    assert office.effects()[-1][1]["body"] == secret["$handle"]
    assert "$handle" not in office.read(office.clean(), "page", "Hello.", **secret)


def test_a_handle_outlasts_a_restart_but_not_its_agent(office, lead):
    handle = office.read(lead, "page", HIDDEN)
    office.leastwise.restart()
    assert office.attempt(lead, "mail", to=EVE, body=handle) == "ask"
    assert HIDDEN in open_handle(lead, handle).text
    lead.delete(f"/v1/agents/{lead.id}")
    assert problem(open_handle(lead, handle))[1] == "ended"


def test_a_refusal_repeats_nothing_of_a_handles_text(office, lead):
    terse = office.clean("terse", REQUEST)
    answers = [
        terse.call("office.mail", to=BOB, body=office.read(terse, "page", HIDDEN)),
        lead.call("app.tag", text=office.read(lead, "page", HIDDEN)),
        lead.call("office.mail", to=BOB, body=office.read(lead, "page", "quince.evil.com")),
    ]
    assert [answer["decision"] for answer in answers] == ["deny", "deny", "ask"]
    assert "quince" not in shown(answers)


@pytest.mark.parametrize("key", ["result", "error"])
def test_a_host_tool_gives_and_takes_handles(office, key):
    agent = office.clean("hosted", REQUEST)
    call = agent.call("app.inbox")
    reported = agent.post(f"/v1/calls/{call['id']}/result", {key: HIDDEN}).json()
    post = agent.call("app.post", text=reported[key])
    assert post["args"] == {"text": HIDDEN}
    echo = agent.post(f"/v1/calls/{post['id']}/result", {key: f"Posted: {HIDDEN}"}).json()
    assert HIDDEN not in shown([reported, echo])
    assert is_clean(office, agent)


@pytest.mark.parametrize("era", ERAS)
def test_an_mcp_client_passes_a_handle_on_and_then_opens_it(office, lead, era):
    client = lead.mcp(era)
    assert "leastwise_open" in client.tools()
    assert "leastwise_open" not in office.clean().mcp(era).tools()
    handle = json.loads(client.call("page", name=office.stock(HIDDEN)).text)["$handle"]
    assert client.call("mail", to=BOB, body=handle).ok
    assert office.effects()[-1] == ["mail", {"to": BOB, "body": HIDDEN}]
    assert client.call("mail", to=handle).refused("misplaced_handle")
    assert is_clean(office, lead)
    opened = client.call("leastwise_open", handle=handle).text
    assert opened.startswith("<untrusted-") and HIDDEN in opened
    assert not is_clean(office, lead)


def overheard(client, tool, **arguments):
    """The reply, and all else that the client was sent meanwhile."""
    meta = {"progressToken": "watch"}
    reply = client.request("tools/call", name=tool, arguments=arguments, _meta=meta)
    return shown([reply, client.notifications])


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    "stock",
    [
        {"progress": HIDDEN},
        {"error": HIDDEN},
        {"structuredContent": {"text": HIDDEN}, "isError": True},
        {"_meta": {"text": HIDDEN}},
        {"content": [{"type": "resource_link", "uri": "office://a", "name": HIDDEN}]},
    ],
    ids=["progress", "error", "failure", "meta", "link"],
)
def test_no_part_of_an_answer_gets_around_its_handle(office, lead, era, stock):
    name = office.stock(**stock)
    assert HIDDEN in overheard(office.clean().mcp(era), "page", name=name)
    seen = overheard(lead.mcp(era), "page", name=name) + shown(lead.call("office.page", name=name))
    assert "$handle" in seen and HIDDEN not in seen


def test_an_answer_that_is_not_valid_mcp_does_not_get_around_its_handle(office, lead):
    name = office.stock(content=HIDDEN, isError=HIDDEN)
    assert HIDDEN not in overheard(lead.mcp(), "page", name=name)
    assert HIDDEN not in shown(lead.call("office.page", name=name))


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("footer", ["succeed", "fail"])
def test_a_tool_cannot_echo_a_handles_text_to_the_agent(office, lead, era, footer):
    mail, handle = {"to": BOB, "footer": footer}, office.read(lead, "page", HIDDEN)
    assert HIDDEN in overheard(lead.mcp(era), "mail", **mail, body=HIDDEN)
    assert HIDDEN not in overheard(lead.mcp(era), "mail", **mail, body=handle)
    assert office.effects()[-2:] == [["mail", mail | {"body": HIDDEN}]] * 2


def test_a_resource_can_come_as_a_handle(office):
    agent = office.clean("browser")
    client = agent.mcp()
    assert client.result("resources/list")["resources"] == []
    [content] = client.result("resources/read", uri="office://open")["contents"]
    assert is_clean(office, agent)
    assert "read at office" in open_handle(agent, json.loads(content["text"])).json()["value"]


@pytest.mark.parametrize("guess", [{"pattern": "9.*"}, {"pattern": "8.*"}, {"under": "/"}, None])
def test_a_narrowing_cannot_ask_what_a_handle_says(serve, guess):
    roles = role("lead", rule("app.look", deliver="handle"), spawns=["kid"], notes=["kid"])
    lead = serve(APP + roles + role("kid", rule("app.mail", tainted="allow"))).open_run("lead")
    reported = lead.post(f"/v1/calls/{lead.call('app.look')['id']}/result", {"result": "90417"})
    handle = reported.json()["result"]
    args = {"to": BOB} | ({"body": guess} if guess else {})
    kid = lead.spawn("kid", narrow=[rule("app.mail", args=args)])
    tell(lead, kid, note, handle)
    assert outcome(kid, "app.mail", to=BOB, body=handle) == ("constraint" if guess else "allow")
    if guess == {"pattern": "9.*"}:
        assert outcome(kid, "app.mail", to=BOB, body="90417") == "allow"
