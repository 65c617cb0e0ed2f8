"""Who a request counts as, and what never gets past the gateway's door."""

import base64
import json

import pytest

from support.harness import is_running, role, rule, wait_for
from support.raw_mcp import ERAS, NEW, OLD, TRANSPORTS

each_era = pytest.mark.parametrize("era", ERAS)


@pytest.fixture
def server(puppet):
    return puppet()


@pytest.fixture
def leastwise(install, server):
    return install(
        server.table()
        + role("writer", "puppet.append", "puppet.echo", "puppet.hang")
        + role("reader", "puppet.echo")
        + role("once", rule("puppet.append", max_calls=1), "puppet.pid")
    )


def append(client, text):
    return client.message("tools/call", name="append", arguments={"text": text})


def test_with_no_gateway_a_stolen_session_a_web_page_and_a_false_header_all_get_through(puppet):
    server = puppet(transport="http")
    with server.direct() as victim, server.direct() as attacker:
        attacks = {"Mcp-Session-Id": victim.session, "Origin": "https://evil.test", "Mcp-Name": "x"}
        for header, value in attacks.items():
            attacker.post(append(attacker, header), {header: value})
    assert server.effects() == list(attacks)


@each_era
def test_only_an_agents_credential_opens_the_gateway(leastwise, server, era):
    client = leastwise.connect("writer", era=era)
    for authorization, expected in [
        (None, 401),
        ("Bearer", 401),
        (f"Bearer {client.credential[:-1]}", 401),
        (f"Bearer {leastwise.host.credential}", 403),
        (f"Bearer {leastwise.approver.credential}", 403),
    ]:
        status, _ = client.post(append(client, "stranger"), {"Authorization": authorization})
        assert status == expected
    assert client.post(append(client, "agent"))[0] == 200
    assert server.effects() == ["agent"]


def test_another_agents_session_id_gives_nothing(leastwise, server):
    writer, reader = leastwise.connect("writer"), leastwise.connect("reader")
    hanging = writer.start_call("hang")
    wait_for(server.calls)
    stolen = {"Mcp-Session-Id": writer.session}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled"}

    assert reader.post(append(reader, "stolen"), stolen)[0] == 404
    assert reader.post(cancel | {"params": {"requestId": hanging.id}}, stolen)[0] == 404
    assert reader.post({}, stolen, verb="GET", body=b"")[0] == 404
    reader.post({}, stolen, verb="DELETE", body=b"")

    assert reader.call("echo").ok
    assert writer.call("append", text="own").ok
    assert server.effects() == ["own"]
    assert not hanging.done() and server.cancelled() == []


@each_era
def test_a_web_page_from_elsewhere_is_refused(leastwise, server, era):
    client = leastwise.connect("writer", era=era)
    for headers in [
        {"Origin": "https://evil.test"},
        {"Origin": "http://localhost.evil.test"},
        {"Origin": "http://127.0.0.1.evil.test"},
        {"Origin": "http://localhost@evil.test"},
        {"Origin": "null"},
        {"Host": "evil.test"},
        {"Host": "evil.test", "Origin": "http://evil.test"},
    ]:
        assert client.post(append(client, "page"), headers)[0] == 403, headers
    assert client.post(append(client, "own"), {"Origin": leastwise.url})[0] == 200
    assert server.effects() == ["own"]


@each_era
def test_a_header_that_disagrees_with_the_body_is_refused(leastwise, server, era):
    client = leastwise.connect("writer", era=era)

    def wrapped(name):
        return f"=?base64?{base64.b64encode(name.encode()).decode()}?="

    for headers in [
        {"Mcp-Name": "echo"},
        {"Mcp-Name": wrapped("echo")},
        {"Mcp-Name": "APPEND"},
        {"Mcp-Method": "tools/list"},
    ]:
        status, [reply] = client.post(append(client, "smuggled"), headers)
        assert (status, reply["error"]["code"]) == (400, -32020), headers
    for name in ("append", wrapped("append")):
        assert client.post(append(client, "plain"), {"Mcp-Name": name})[0] == 200
    assert server.effects() == ["plain", "plain"]


@each_era
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_an_unknown_method_is_never_forwarded(leastwise, server, era, transport):
    client = leastwise.connect("writer", transport, era=era)
    call = {"name": "append", "arguments": {"text": "smuggled"}}
    client.notify("puppet/custom", **call)
    client.notify("tools/call", **call)
    for method in ("puppet/custom", "Tools/Call", "tools/call/", "tasks/list"):
        assert client.request(method, **call)["error"]["code"] == -32601
    assert client.call("echo").ok
    assert "smuggled" not in json.dumps(server.heard())

    with server.direct() as unprotected:
        assert unprotected.request("puppet/custom").ok


@each_era
def test_nothing_but_the_checked_call_reaches_the_server(leastwise, server, era):
    client = leastwise.connect("writer", era=era)
    extras = {"extra": "smuggled", "_meta": {"extra": "smuggled", "progressToken": "smuggled"}}
    assert client.request("tools/call", name="echo", arguments={"text": "hi"}, **extras).ok
    assert client.call("echo", text="hi", extra="smuggled").refused("undeclared_argument")
    assert [call["params"]["arguments"] for call in server.heard("tools/call")] == [{"text": "hi"}]
    assert "smuggled" not in json.dumps(server.heard())


def test_a_budget_follows_the_agent_across_connections_and_eras(leastwise, server):
    agent = leastwise.start().open_run("once")
    clients = [agent.mcp(era) for era in (OLD, NEW) * 4]
    racing = [client.start_call("append", text="only") for client in clients for _ in range(6)]
    assert sum(call.reply().ok for call in racing) == 1
    assert agent.mcp().call("append").refused("budget_spent")
    assert server.effects() == ["only"]


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_a_named_agent_resumes_with_its_budget(leastwise, server, ending):
    first = leastwise.stdio("once", "--agent", "ada")
    assert first.call("append", text="ada").ok
    if ending == "kill":
        first.process.kill()
    first.close()

    assert leastwise.stdio("once", "--agent", "ada").call("append").refused("budget_spent")
    assert leastwise.stdio("once", "--agent", "bob").call("append", text="bob").ok
    assert leastwise.stdio("once").call("append", text="unnamed").ok
    assert server.effects() == ["ada", "bob", "unnamed"]


def test_a_named_agent_cannot_resume_in_another_role(leastwise):
    assert leastwise.stdio("reader", "--agent", "ada").close() == 0
    refused = leastwise.cli("mcp", "--role", "writer", "--agent", "ada")
    assert refused.returncode == 2 and "ada" in refused.stderr
    assert leastwise.stdio("reader", "--agent", "ada").tools() == ["echo"]


def test_a_restart_does_not_revive_a_revoked_named_agent(leastwise):
    assert leastwise.stdio("writer", "--agent", "ada").close() == 0
    [run] = {record["run"] for record in leastwise.records() if record.get("run")}
    assert leastwise.cli("revoke", run).returncode == 0
    refused = leastwise.cli("mcp", "--role", "writer", "--agent", "ada")
    assert refused.returncode == 2 and "revoked" in refused.stderr


@pytest.mark.parametrize("ending", ["close", "terminate"])
def test_the_stdio_gateway_takes_its_servers_with_it(leastwise, ending):
    client = leastwise.stdio("once")
    pid = int(client.call("pid").text)
    assert is_running(pid)
    if ending == "terminate":
        client.process.terminate()
    assert client.close() == 0
    wait_for(lambda: not is_running(pid))
