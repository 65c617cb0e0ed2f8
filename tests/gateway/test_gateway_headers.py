"""The statuses and the headers of the newer era over HTTP."""

import json

import pytest

from support.harness import role
from support.raw_mcp import ERAS, META, NEW

VERSION, OFFERS = f"{META}protocolVersion", f"{META}clientCapabilities"
WHOLE = {VERSION: NEW, OFFERS: {}}


def call(name="echo", meta=WHOLE, **arguments):
    params = {"name": name, "arguments": arguments, "_meta": meta}
    return {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}


def status(client, message, headers=None):
    return client.post(message, headers)[0]


@pytest.fixture(params=ERAS)
def server(request, puppet):
    return puppet(era=request.param)


def test_only_two_of_a_servers_errors_have_a_status_of_their_own(install, server):
    leastwise = install(server.table() + role("worker", "puppet.*", deny=["puppet.die"]))
    client = leastwise.connect("worker", era=NEW)
    assert "Hello" in json.dumps(client.post(call(text="Hello"))[1])
    for message in (call(text="Hello"), call("die"), call("missing"), call(undeclared=1)):
        assert status(client, message) == 200
    codes = (-32002, -32020, -32021, -32022, -32601, -32602, 5)
    statuses = [status(client, call("fail", code=code)) for code in codes]
    assert statuses == [200, 200, 400, 200, 404, 200, 200]


def test_a_request_that_breaks_the_protocol_is_refused(install, server):
    client = install(server.table() + role("worker", "puppet.*")).connect("worker", era=NEW)
    good = call("append", text="once")
    for message, headers in [
        (good, {"Mcp-Name": None}),
        (good, {"Mcp-Method": None}),
        (good, {"MCP-Protocol-Version": None}),
        (good | {"jsonrpc": "1.0"}, {}),
        (call("append", {VERSION: NEW}), {}),
        (call("append", {OFFERS: {}}), {}),
        (call("append", WHOLE | {VERSION: "2099-01-01"}), {}),
    ]:
        assert status(client, message, headers) == 400
    assert server.effects() == []
    assert client.post(good)[0] == 200
    assert server.effects() == ["once"]


def test_an_argument_that_a_header_must_mirror_is_compared(install, server):
    text = {"type": "string", "x-mcp-header": "Text"}
    server.redefine("append", inputSchema={"type": "object", "properties": {"text": text}})
    client = install(server.table() + role("worker", "puppet.*")).connect("worker", era=NEW)
    message = call("append", text="yes")
    assert status(client, message, {"Mcp-Param-Text": "yes"}) == 200
    assert status(client, message, {"Mcp-Param-Text": "no"}) == status(client, message) == 400
    assert server.effects() == ["yes"]
