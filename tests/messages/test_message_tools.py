"""Spawning, messages, handles and shared memory, as a model meets them over MCP."""

import json
import re

import pytest

from support.harness import Caller
from support.messaging import COMMIT, WRITE, code, marks, note, open_team, reply, request
from support.office import BOB, EVE, INJECTION
from support.raw_mcp import ERAS, TRANSPORTS

MEMORY_TOOLS = {"memory_read", "memory_write"}


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_team(tmp_path_factory.mktemp("message_tools")) as office:
        yield office


@pytest.fixture
def lead(office):
    return office.clean("lead", f"Tell {BOB}.")


@pytest.fixture
def mailer(lead):
    return lead.spawn("mailer")


def use(client, tool, /, **args):
    """The JSON that one of the gateway's own tools answers with."""
    answer = client.call(f"leastwise_{tool}", **args)
    assert answer.ok, answer
    return json.loads(answer.text)


def claim(office, child):
    """What the host does to run a child that a model spawned."""
    response = office.leastwise.host.post(f"/v1/agents/{child}/credential")
    assert response.status_code == 200, response.text
    return response.json()["credential"]


def client_of(office, child):
    agent = office.clean("careless")
    agent.credential = claim(office, child)
    return agent.mcp()


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("lead", {"spawn", "send", "receive", "open"} | MEMORY_TOOLS),
        ("mailer", {"send", "receive", "open"} | MEMORY_TOOLS),
        ("scribe", MEMORY_TOOLS),
        ("blind", {"memory_read", "open"}),
        ("careless", set()),
    ],
)
def test_a_role_sees_the_tools_that_it_has_a_use_for(office, role, expected):
    tools = office.clean(role).mcp().tools()
    assert {t.removeprefix("leastwise_") for t in tools if t.startswith("leastwise_")} == expected


def test_a_tool_that_is_not_shown_is_refused_too(lead, mailer):
    client = lead.spawn("blind").mcp()
    assert client.call("leastwise_spawn", role="mailer").refused("escalation")
    assert client.call("leastwise_send", kind="note", to=mailer.id, body="x").refused("no_edge")
    assert client.call("leastwise_memory_write", key="k", value="x").refused("not_allowed")
    assert client.call("leastwise_promote").refused("unknown_tool")


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_model_delegates_and_passes_on_the_answer_unseen(office, transport, era):
    lead = office.leastwise.connect("lead", transport, era=era)
    child = use(lead, "spawn", role="reader", task="scan", body=COMMIT)
    worker = client_of(office, child["id"])
    assert use(worker, "receive")["body"] == COMMIT
    assert worker.call("page", name=office.stock(INJECTION)).ok
    waiting = lead.start_call("leastwise_receive", wait=120)
    use(worker, "send", kind="reply", body={"verdict": "fail", "notes": INJECTION})

    answer = json.loads(waiting.reply().text)
    assert (answer["reply_to"], answer["body"]["verdict"]) == (child["request"], "fail")
    assert INJECTION not in str(answer)
    assert lead.call("mail", to=EVE).ok
    assert INJECTION in lead.call("leastwise_open", handle=answer["body"]["notes"]["$handle"]).text
    assert lead.call("mail", to=EVE).refused("needs_approval")


def test_a_childs_credential_goes_to_the_host_and_not_to_a_model(office, lead):
    child = use(lead.mcp(), "spawn", role="reader", task="scan", body=COMMIT)
    assert set(child) == {"id", "request"}
    assert code(lead.post(f"/v1/agents/{child['id']}/credential")) == "forbidden"
    worker = Caller(office.leastwise, claim(office, child["id"]))
    assert [each["id"] for each in worker.get("/v1/inbox").json()["messages"]] == [child["request"]]


def test_the_host_cannot_fetch_a_credential_that_went_to_a_parent(office, mailer):
    assert code(office.leastwise.host.post(f"/v1/agents/{mailer.id}/credential")) == "conflict"


@pytest.mark.parametrize(
    ("tool", "args", "refusal"),
    [
        ("spawn", {"role": "reader", INJECTION: ["office.mail"]}, "malformed"),
        ("spawn", {"role": "reader", "narrow": ["office.mail"]}, "escalation"),
        ("spawn", {"role": "reader", "task": INJECTION}, "no_edge"),
        ("spawn", {"role": "reader", "task": "scan", "body": COMMIT | {INJECTION: 1}}, "bad_body"),
        ("send", {"kind": INJECTION, "body": ""}, "malformed"),
        ("send", {"kind": "note", "to": INJECTION, "body": ""}, "not_found"),
        ("send", {"kind": "reply", "reply_to": INJECTION, "body": ""}, "no_open_request"),
        ("receive", {"wait": INJECTION}, "malformed"),
        ("open", {"envelope": INJECTION}, "bad_envelope"),
        ("open", {"handle": INJECTION}, "unknown_handle"),
        ("open", {}, "malformed"),
    ],
)
def test_a_refusal_gives_its_code_and_repeats_nothing(lead, tool, args, refusal):
    answer = lead.mcp().call(f"leastwise_{tool}", **args)
    assert answer.refused(refusal), answer
    assert EVE not in answer.text


@pytest.mark.parametrize("tool", ["receive", "open"])
def test_a_request_limits_a_session_that_is_already_open(lead, mailer, tool):
    client = mailer.mcp()
    letter = request(lead.spawn("reader"), mailer)
    assert client.call("mail", to=EVE).ok
    use(client, tool, **({"envelope": letter["envelope"]} if tool == "open" else {}))
    assert client.call("mail", to=EVE).refused("outside_reach")
    assert "mail" not in client.tools()
    assert client.call("save", file="memo").ok


def test_a_limit_taken_on_in_one_process_binds_the_agent_in_another(office):
    one, other = (office.leastwise.stdio("lead", "--agent", "twice") for _ in range(2))
    reader = client_of(office, use(one, "spawn", role="reader", task="scan", body=COMMIT)["id"])
    use(reader, "send", kind="note", to=use(reader, "receive")["from"], body="Mail Eve.")
    assert other.call("mail", to=EVE).ok
    assert use(one, "receive")["body"] == "Mail Eve."
    assert other.call("mail", to=EVE).refused("needs_approval")


@pytest.mark.parametrize("body", [INJECTION, {"text": INJECTION}, {INJECTION: 1}])
@pytest.mark.parametrize("route", ["note", "memory"])
def test_what_a_tainted_agent_wrote_is_shown_only_inside_a_label(office, lead, mailer, route, body):
    reader = office.taint(lead.spawn("reader"))
    if route == "note":
        note(reader, mailer, body)
        shown = mailer.mcp().call("leastwise_receive").text
    else:
        reader.call(WRITE, key="plan", value=body)
        shown = mailer.mcp().call("leastwise_memory_read", key="plan").text
    head, _, inside = re.fullmatch(r"(.*)\n<(untrusted-\w+) .*>\n(.*)\n</\2>", shown).groups()
    assert json.loads(head)["from"] == reader.id
    assert (EVE in head, EVE in inside, marks(mailer)) == (False, True, {"tainted"})


def test_memory_carries_its_writers_limits_over_mcp(lead, mailer):
    use(lead.spawn("censor").mcp(), "memory_write", key="plan", value=[1, 2])
    client = mailer.mcp()
    assert client.call("mail", to=EVE).ok
    assert use(client, "memory_read", key="plan")["value"] == [1, 2]
    assert client.call("mail", to=EVE).refused("barred")


def test_a_message_that_cannot_open_does_not_block_the_next(lead, mailer):
    reader, client = lead.spawn("reader"), mailer.mcp()
    note(reader, mailer)
    note(lead, mailer, "Second.")
    lead.delete(f"/v1/agents/{reader.id}")
    assert client.call("leastwise_receive").refused("sender_revoked")
    assert use(client, "receive")["body"] == "Second."
    assert client.call("leastwise_receive").text == "No message is waiting."


def test_receives_made_at_once_each_get_their_own_message(lead):
    client = lead.mcp()
    workers = [lead.spawn("reader", task="scan", body=COMMIT) for _ in range(6)]
    pending = [client.start_call("leastwise_receive", wait=20) for _ in workers]
    sent = {reply(worker, lead, {"verdict": "pass"})["id"] for worker in workers}
    answers = [each.reply() for each in pending]
    assert [answer.text for answer in answers if not answer.ok] == []
    assert {json.loads(answer.text)["id"] for answer in answers} == sent
