"""A plain call of the newer era skips `rmcp`'s HTTP service, and nobody can tell."""

import json

import pytest

from support.harness import role
from support.raw_mcp import ERAS, META, NEW

# The same meaning in another spelling, which sends a request the long way.
LONG_WAY = {"Accept": "text/event-stream, application/json"}
VERSION, OFFERS = f"{META}protocolVersion", f"{META}clientCapabilities"
WHOLE = {VERSION: NEW, OFFERS: {}}


def call(name="echo", meta=WHOLE, **arguments):
    params = {"name": name, "arguments": arguments, "_meta": meta}
    return {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}


def both_ways(client, message, headers=None):
    def seen(status, replies):
        return status, json.dumps(replies).partition("call_")[0]

    headers = headers or {}
    short, long = (seen(*client.post(message, headers | way)) for way in ({}, LONG_WAY))
    assert short == long
    return short[0]


@pytest.fixture(params=ERAS)
def server(request, puppet):
    return puppet(era=request.param)


def test_results_errors_and_refusals_are_the_same_both_ways(install, server):
    leastwise = install(server.table() + role("worker", "puppet.*", deny=["puppet.die"]))
    client = leastwise.connect("worker", era=NEW)
    assert "Hello" in json.dumps(client.post(call(text="Hello"))[1])
    for message in (call(text="Hello"), call("die"), call("missing"), call(undeclared=1)):
        assert both_ways(client, message) == 200
    codes = (-32002, -32020, -32021, -32022, -32601, -32602, 5)
    statuses = [both_ways(client, call("fail", code=code)) for code in codes]
    assert statuses == [200, 200, 400, 200, 404, 200, 200]


def test_a_request_that_breaks_the_protocol_is_refused_both_ways(install, server):
    client = install(server.table() + role("worker", "puppet.*")).connect("worker", era=NEW)
    good = call("append", text="once")
    for message, headers in [
        (good, {"Host": "localhost/x"}),
        (good, {"Mcp-Name": None}),
        (good, {"Mcp-Method": None}),
        (good, {"MCP-Protocol-Version": None}),
        (good | {"jsonrpc": "1.0"}, {}),
        (call("append", {VERSION: NEW}), {}),
        (call("append", {OFFERS: {}}), {}),
        (call("append", WHOLE | {VERSION: "2099-01-01"}), {}),
    ]:
        assert both_ways(client, message, headers) >= 400
    assert server.effects() == []
    assert client.post(good)[0] == 200
    assert server.effects() == ["once"]


def test_an_argument_that_a_header_must_mirror_is_compared_both_ways(install, server):
    text = {"type": "string", "x-mcp-header": "Text"}
    server.redefine("append", inputSchema={"type": "object", "properties": {"text": text}})
    client = install(server.table() + role("worker", "puppet.*")).connect("worker", era=NEW)
    message = call("append", text="yes")
    assert both_ways(client, message, {"Mcp-Param-Text": "yes"}) == 200
    assert both_ways(client, message, {"Mcp-Param-Text": "no"}) == both_ways(client, message) == 400
    assert server.effects() == ["yes", "yes"]
