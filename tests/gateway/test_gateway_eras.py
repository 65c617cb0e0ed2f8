"""What must hold in every mix of eras and transports on the gateway's two sides."""

import itertools
import json
from typing import NamedTuple

import pytest

from support.harness import role, rule, wait_for
from support.raw_mcp import ERAS, NEW, TRANSPORTS

SAMPLED = {"role": "assistant", "model": "scripted", "content": {"type": "text", "text": "Hello"}}
ELICITED = {"action": "accept", "content": {"name": "Ada"}}
ANSWERS = {"sampling/createMessage": SAMPLED, "elicitation/create": ELICITED}
QUESTIONS = dict(zip(("sample", "elicit"), ANSWERS, strict=True))
ASKING = ("puppet:sampling", "puppet:elicitation")


class Mix(NamedTuple):
    client_era: str
    client_transport: str
    server_era: str
    server_transport: str


MIXES = [Mix(*mix) for mix in itertools.product(ERAS, TRANSPORTS, repeat=2)]
every_mix = pytest.mark.parametrize("mix", MIXES, ids="-".join)


@pytest.fixture
def server(puppet, mix):
    return puppet(era=mix.server_era, transport=mix.server_transport)


@pytest.fixture
def connect(install, server, mix):
    def connect(*allow, answers=None, **keys):
        leastwise = install(server.table(**keys) + role("worker", *allow))
        options = {"era": mix.client_era, "answers": answers}
        return leastwise.connect("worker", mix.client_transport, **options)

    return connect


@every_mix
def test_only_allowed_tools_are_listed_and_reach_the_server(server, connect):
    client = connect(rule("puppet.append", args={"text": "honest"}), "puppet.echo")
    assert client.tools() == ["append", "echo"]
    assert client.call("echo", text='naïve "☃"\n').text == 'naïve "☃"\n'
    assert client.call("append", text="honest").ok
    assert client.call("append", text="other").refused("constraint")
    assert client.call("pid").refused("not_allowed")
    assert server.calls() == ["echo", "append"]
    assert server.effects() == ["honest"]


@every_mix
def test_progress_arrives_in_order_before_the_result_under_the_clients_token(connect):
    client = connect("puppet.progress")
    assert client.call("progress").text == "done"
    assert client.heard("notifications/progress") == []

    client.result("tools/call", name="progress", arguments={}, _meta={"progressToken": "mine"})
    heard = client.heard("notifications/progress")
    steps = [(note["progressToken"], note["progress"], note["total"]) for note in heard]
    assert steps == [("mine", 1, 3), ("mine", 2, 3), ("mine", 3, 3)]


@pytest.mark.parametrize("mix", [Mix(era, "http", NEW, "stdio") for era in ERAS], ids="-".join)
def test_progress_comes_on_the_calls_own_stream(connect):
    client, meta = connect("puppet.progress"), {"progressToken": "mine"}
    _, stream = client.post(client.message("tools/call", name="progress", arguments={}, _meta=meta))
    assert [message.get("method") for message in stream] == ["notifications/progress"] * 3 + [None]


@every_mix
def test_cancellation_reaches_the_server(server, connect):
    client = connect("puppet.*")
    other, hanging = client.start_call("sleep", seconds=600), client.start_call("hang")
    wait_for(lambda: len(server.calls()) == 2)
    client.cancel(hanging)
    assert wait_for(server.cancelled) == ["hang"]
    assert client.call("echo", text="next").text == "next"
    assert not other.done()
    client.cancel(other)


@every_mix
def test_granted_sampling_and_elicitation_are_bridged_and_charged_once(connect):
    tools = [f"puppet.{tool}" for tool in QUESTIONS]
    once = [rule(tool, max_calls=1) for tool in (*tools, *ASKING)]
    client = connect(*once, answers=ANSWERS, per_agent=True)
    for tool, method in QUESTIONS.items():
        reply = client.call(tool)
        assert reply.ok and json.loads(reply.text) == ANSWERS[method]
        assert client.call(tool).refused("budget_spent")
    assert client.asked == list(ANSWERS)


@every_mix
def test_a_server_can_ask_the_client_nothing_without_a_grant(server, connect):
    with server.direct(ANSWERS) as unprotected:
        for tool in QUESTIONS:
            unprotected.call(tool)
        assert unprotected.asked == list(ANSWERS)

    client = connect("puppet.*", answers=ANSWERS, per_agent=True)
    assert json.loads(client.call("capabilities").text) == {}
    for tool in QUESTIONS:
        reply = client.call(tool)
        assert reply.text == "refused" or reply.refused("not_allowed")
    assert client.asked == []


@pytest.mark.parametrize("era", ERAS)
def test_a_grant_of_sampling_is_no_grant_of_elicitation(serve, puppet, era):
    policy = puppet(era=era).table(per_agent=True) + role("worker", "puppet.*", "puppet:sampling")
    client = serve(policy).connect("worker", answers=ANSWERS)
    client.call("elicit")
    client.call("sample")
    assert client.asked == ["sampling/createMessage"]


@pytest.mark.parametrize("era", ERAS)
def test_a_client_that_offers_no_sampling_is_not_asked_for_it(serve, puppet, era):
    policy = puppet(era=era).table(per_agent=True) + role("worker", "puppet.*", *ASKING)
    client = serve(policy).connect("worker")
    reply = client.call("sample")
    assert reply.text == "refused" or reply.refused("upstream_failed")
    assert client.asked == []


@pytest.mark.parametrize("era", ERAS)
def test_a_request_state_works_once_for_its_own_call_and_agent(serve, puppet, era):
    server = puppet(era=era)
    leastwise = serve(server.table(per_agent=True) + role("worker", "puppet.*", *ASKING))
    owner, other = (leastwise.connect("worker", era=NEW, answers=ANSWERS) for _ in range(2))

    def pause():
        paused = owner.start_call("sample").reply()["result"]
        answers = dict.fromkeys(paused["inputRequests"], SAMPLED)
        return {"requestState": paused["requestState"], "inputResponses": answers}

    def resume(client, retry, tool="sample"):
        return client.start("tools/call", name=tool, arguments={}, **retry).reply()

    retry = pause()
    assert "error" in resume(other, retry)
    assert json.loads(resume(owner, retry).text) == SAMPLED
    assert "error" in resume(owner, retry)
    assert "error" in resume(owner, pause(), tool="append")
    assert server.effects() == []


@every_mix
def test_a_subscriber_hears_only_of_resources_that_it_may_read(server, connect, mix):
    readable = rule("puppet:resources", args={"uri": "puppet://open"})
    client = connect("puppet.announce", readable)
    if mix.client_era == NEW:
        closed, opened = ({"resourceSubscriptions": [f"puppet://{x}"]} for x in ("closed", "open"))
        assert not client.request("subscriptions/listen", notifications=closed).ok
        client.start("subscriptions/listen", notifications=opened)
    else:
        assert not client.request("resources/subscribe", uri="puppet://closed").ok
        assert client.request("resources/subscribe", uri="puppet://open").ok
    assert "puppet://closed" not in json.dumps(server.heard())

    def announce():
        for name in ("closed", "open"):
            assert client.call("announce", uri=f"puppet://{name}").ok
        return client.heard("notifications/resources/updated")

    assert {note["uri"] for note in wait_for(announce)} == {"puppet://open"}
