"""Malformed, oversized and deeply nested input gets a clear error, and everyone carries on."""

import json

import pytest

from support.harness import role, wait_for
from support.raw_mcp import ERAS, TRANSPORTS

each_era = pytest.mark.parametrize("era", ERAS)
each_transport = pytest.mark.parametrize("transport", TRANSPORTS)
WORKER = role("worker", "puppet.*")


def bad_requests(message):
    """By name: a spoilt copy of a call whose text is "TEXT", and a word that its error holds."""
    good = json.dumps(message).encode()

    def with_text(text):
        return good.replace(b'"TEXT"', text)

    return {
        "not JSON": (b"hello", "expected"),
        "cut short": (good[:-2], "EOF"),
        "trailing bytes": (good + good, "trailing"),
        "not UTF-8": (with_text(b'"\xff"'), "unicode"),
        "a key twice": (with_text(b'"a", "text": "b"'), "duplicate"),
        "a key twice but for case": (with_text(b'"a", "Text": "b"'), "duplicate"),
        "a name twice": (good.replace(b'"name"', b'"name": "echo", "name"', 1), "duplicate"),
        "deep": (with_text(b"[" * 100_000 + b"]" * 100_000), "nest"),
        "wide": (with_text(b"[" + b"0," * 300_000 + b"0]"), "values"),
        "oversized": (with_text(b'"' + b"x" * (17 << 20) + b'"'), "16 MiB"),
        "a batch": (b"[" + good + b"]", "JSON-RPC"),
        "no message": (b"{}", "JSON-RPC"),
    }


@each_era
def test_bad_input_over_http_is_refused_while_another_agent_carries_on(serve, puppet, era):
    server = puppet()
    leastwise = serve(server.table() + WORKER)
    client, other = leastwise.connect("worker", era=era), leastwise.connect("worker")
    message = client.message("tools/call", name="append", arguments={"text": "TEXT"})
    for name, (body, word) in bad_requests(message).items():
        status, replies = client.post(message, body=body)
        assert status == (413 if name == "oversized" else 400), name
        assert word in json.dumps(replies), name
        assert other.call("echo").ok
    assert client.post(message)[0] == 200
    assert server.effects() == ["TEXT"]


@each_era
def test_a_bad_line_on_stdio_is_refused_and_the_next_is_served(install, puppet, era):
    server = puppet()
    client = install(server.table() + WORKER).stdio("worker", era=era)
    message = client.message("tools/call", name="append", arguments={"text": "TEXT"})
    for name, (line, word) in bad_requests(message).items():
        client.write(line)
        reply = wait_for(lambda: client.strays).pop()
        assert reply["error"]["code"] in (-32700, -32600) and word in reply.text, name
        if name in ("deep", "oversized", "a key twice"):
            assert reply["id"] == message["id"], "the client would wait for ever"
        assert client.call("echo").ok
    client.write(json.dumps(message).encode())
    assert wait_for(lambda: client.strays).pop().ok
    assert server.effects() == ["TEXT"]


@each_era
@each_transport
def test_a_call_of_the_wrong_shape_is_an_error(install, puppet, era, transport):
    server = puppet()
    client = install(server.table() + WORKER).connect("worker", transport, era=era)
    for arguments in ("text", ["text"], 7):
        assert not client.request("tools/call", name="append", arguments=arguments).ok
    assert not client.request("tools/call", arguments={}).ok
    assert client.call("echo").ok
    assert server.calls() == ["echo"]


@each_transport
def test_a_large_call_within_the_limit_passes_whole(install, puppet, transport):
    client = install(puppet().table() + WORKER).connect("worker", transport)
    text = "large " * 200_000
    assert client.call("echo", text=text).text == text


@each_era
@each_transport
@pytest.mark.parametrize("tool", ["garbage", "huge", "deep"])
def test_an_unreadable_answer_fails_only_its_own_call(serve, puppet, era, transport, tool):
    server = puppet(era=era, transport=transport)
    leastwise = serve(server.table() + WORKER)
    client, other = leastwise.connect("worker"), leastwise.connect("worker")
    under_way = other.start_call("hang")
    wait_for(server.calls)

    assert client.call(tool).refused("upstream_failed")
    assert client.call("echo").ok and other.call("echo").ok
    assert not under_way.done()
    assert server.calls() == ["hang", tool, "echo", "echo"]


@each_transport
def test_an_answer_that_is_no_tool_result_is_an_error(serve, puppet, transport):
    client = serve(puppet(transport=transport).table() + WORKER).connect("worker")
    for result in ("null", "7", '"text"', "[]"):
        assert not client.call("raw", text=result).ok, result
    assert client.call("raw", text='{"content": []}').ok


def test_a_banner_on_a_servers_output_does_no_harm(serve, puppet):
    server = puppet()
    command = ["sh", "-c", 'echo "Starting up..."; exec "$@"', "sh", *server.command]
    assert serve(server.table(command=command) + WORKER).connect("worker").call("echo").ok


def test_an_invalid_definition_costs_only_its_own_tool(serve, puppet):
    server = puppet(tools=["append", "echo"])
    server.redefine("append", inputSchema="not a schema")
    client = serve(server.table() + WORKER).connect("worker")
    assert client.tools() == ["echo"]
    assert client.call("echo").ok and not client.call("append").ok
    assert server.calls() == ["echo"]
