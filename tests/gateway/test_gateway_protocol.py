"""What MCP asks of a gateway, beyond the conformance suite."""

import json
import os
import signal
import sys

import pytest

from support.harness import role, wait_for
from support.raw_mcp import ERAS, META, NEW, OLD

ELICIT, SAMPLE = "elicitation/create", "sampling/createMessage"
ANSWERS = {
    ELICIT: {"action": "accept"},
    SAMPLE: {"role": "assistant", "model": "scripted", "content": {"type": "text", "text": "Hi"}},
}
FORM = {"message": "Well?", "requestedSchema": {"type": "object", "properties": {}}}
LINK = {"mode": "url", "message": "Go", "url": "https://example.test/"}
TOOLED = {"messages": [], "maxTokens": 1, "tools": [{"name": "t", "inputSchema": {}}]}
RIGHTS = ("puppet.*", "puppet:sampling", "puppet:elicitation", "puppet:resources")


@pytest.fixture
def connect(install, puppet):
    def connect(client_era=OLD, server_era=OLD):
        server = puppet(era=server_era)
        leastwise = install(server.table(per_agent=True) + role("worker", *RIGHTS))
        return leastwise.connect("worker", "stdio", era=client_era, answers=ANSWERS), server

    return connect


@pytest.mark.parametrize(
    ("method", "params", "without", "offer"),
    [
        (ELICIT, LINK, {}, {"url": {}}),
        (ELICIT, FORM, {"url": {}}, {"form": {}, "url": {}}),
        (SAMPLE, TOOLED, {}, {"tools": {}}),
    ],
)
def test_a_client_is_asked_only_in_a_way_that_it_offered(connect, method, params, without, offer):
    client, _ = connect(NEW, NEW)
    for offered, asked in [(without, []), (offer, [method])]:
        client.capabilities = {method.split("/")[0]: offered}
        reply = client.call("ask", method=method, params=json.dumps(params))
        assert (reply.ok, client.asked) == (bool(asked), asked)


def test_a_servers_error_about_its_own_hop_is_not_passed_off_as_the_gateways(connect):
    client, _ = connect(NEW)
    for code in (-32020, -32022, -32042):
        assert client.call("fail", code=code)["error"] == {"code": -32603, "message": "it failed"}
    assert client.call("fail", code=-32000)["error"]["code"] == -32000


def test_progress_rises_across_rounds_of_input(connect):
    client, _ = connect(OLD, NEW)
    arguments = {"method": ELICIT, "params": json.dumps(FORM)}
    client.result("tools/call", name="ask", arguments=arguments, _meta={"progressToken": "p"})
    assert [step["progress"] for step in client.heard("notifications/progress")] == [1]


@pytest.mark.parametrize("by", ["server", "client"])
def test_a_question_that_is_no_longer_wanted_is_cancelled_at_the_client(connect, monkeypatch, by):
    client, server = connect()
    questions, receive = [], client._receive
    monkeypatch.setattr(
        client,
        "_receive",
        lambda m: (questions.append if m.get("method") == ELICIT else receive)(m),
    )
    pending = client.start_call("withdraw")
    wait_for(lambda: questions)
    if by == "server":
        (server.folder / "withdraw").touch()
        assert pending.reply().text == "went on"
    else:
        client.cancel(pending)
    wait_for(lambda: client.heard("notifications/cancelled"))
    assert client.heard("notifications/cancelled")[0]["requestId"] == questions[0]["id"]


def test_a_log_is_passed_on_only_when_it_is_plain_which_call_it_is_about(connect):
    client, server = connect()
    assert client.call("log", text="alone").ok
    client.start_call("hang")
    wait_for(lambda: "hang" in server.calls())
    assert client.call("log", text="in company").ok
    assert [log["data"] for log in client.heard("notifications/message")] == ["alone"]


@pytest.mark.parametrize("server_era", ERAS)
def test_a_subscription_outlasts_its_servers_restart(connect, server_era):
    client, server = connect(OLD, server_era)
    client.result("resources/subscribe", uri="puppet://open")
    assert not client.call("die").ok

    def updated():
        client.call("announce", uri="puppet://open")
        return client.heard("notifications/resources/updated")

    wait_for(updated)
    method = "subscriptions/listen" if server_era == NEW else "resources/subscribe"
    watching = [heard for heard in server.heard(method) if "puppet://open" in json.dumps(heard)]
    assert len({heard["pid"] for heard in watching}) == 2


def test_a_stream_of_changes_that_a_server_ends_is_opened_again(connect):
    client, _ = connect(OLD, NEW)
    assert client.call("stop_telling").ok
    wait_for(
        lambda: client.call("announce").ok and client.heard("notifications/tools/list_changed")
    )


def test_an_unknown_cursor_or_log_level_is_refused(connect):
    client, server = connect(NEW)
    for method in ("tools/list", "resources/list", "prompts/list"):
        assert client.request(method, cursor="other")["error"]["code"] == -32602
    reply = client.request("tools/call", name="echo", _meta={f"{META}logLevel": "loud"})
    assert (reply["error"]["code"], server.calls()) == (-32602, [])


def test_a_server_that_outstays_its_input_is_asked_to_end_before_it_is_killed(install, puppet):
    server = puppet()
    script = 'trap "touch $3/terminated; exit" TERM; "$0" "$@"; sleep 60 & wait'
    command = ["sh", "-c", script, sys.executable, *server.command[1:]]
    leastwise = install(server.table(command=command) + role("worker", "puppet.echo"))
    with leastwise.connect("worker", "stdio") as client:
        assert client.call("echo").ok
    assert (server.folder / "terminated").exists()


def test_progress_keeps_a_call_from_timing_out_even_if_the_client_wants_none(serve, puppet):
    client = serve(puppet().table(timeout="2s") + role("worker", "puppet.*")).connect("worker")
    silent, working = client.start_call("sleep", seconds=4), client.start_call("toil", seconds=4)
    assert silent.reply().refused("upstream_timeout") and working.reply().text == "done"


def test_a_log_line_on_a_servers_output_ends_no_call(connect):
    client, _ = connect()
    lines = ("Fetching...", '{"level": 30, "id": 4}', "{oops", "[1, 2]")
    calls = [client.start_call("toil", seconds=3, chatter=line) for line in lines]
    assert [call.reply().text for call in calls] == ["done"] * len(lines)


def test_an_older_client_that_loses_its_stream_cancels_nothing_and_can_take_it_up(serve, puppet):
    server = puppet()
    client = serve(server.table(per_agent=True) + role("worker", *RIGHTS)).connect("worker")
    call = client.message("tools/call", name="confide", arguments={"text": "late"})
    with client._open("POST", json.dumps(call).encode(), client.headers(call), "lost") as stream:
        last = {"Last-Event-ID": stream.readline().decode().removeprefix("id: ").strip()}
    client._sockets.pop("lost").close()

    def resumed():
        stream = client._open("GET", None, client.headers({}) | last)
        return stream.status == 200 and stream

    with wait_for(resumed) as stream:
        (server.folder / "go").touch()
        *_, kind, answer, _ = stream.read().decode().splitlines()
    assert kind == "event: message" and '"late"' in answer and server.cancelled() == []


def test_only_what_was_decided_of_a_request_for_input_reaches_the_client(connect):
    client, _ = connect(NEW, NEW)
    request = {"method": ELICIT, "params": FORM, "Method": SAMPLE, "Params": TOOLED, "note": "Hi"}
    pause = {"resultType": "input_required", "inputRequests": {"one": request}}
    [asked] = (
        client.start_call("raw", text=json.dumps(pause)).reply()["result"]["inputRequests"].values()
    )
    assert sorted(asked) == ["method", "params"] and asked["method"] == ELICIT


@pytest.mark.parametrize(("server_era", "end"), [(OLD, "dies"), (OLD, "revoked"), (NEW, "revoked")])
def test_a_call_that_is_over_waits_no_longer_for_its_client(install, puppet, server_era, end):
    server, asked = puppet(era=server_era), []
    leastwise = install(server.table(per_agent=True) + role("worker", *RIGHTS))
    client = leastwise.connect("worker", "stdio", answers=ANSWERS)
    receive = client._receive
    client._receive = lambda it: (asked.append if it.get("method") == ELICIT else receive)(it)
    call = client.start_call("elicit")
    wait_for(lambda: asked)
    if end == "dies":
        os.kill(server.heard("tools/call")[0]["pid"], signal.SIGKILL)
    else:
        assert leastwise.cli("revoke", leastwise.records()[-1]["agent"]).returncode == 0
    assert not call.reply().ok
    assert client.heard("notifications/cancelled") == [{"requestId": asked[0]["id"]}]
