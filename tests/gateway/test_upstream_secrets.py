"""An upstream gets what the policy names and nothing else, and its secrets go nowhere else."""

import json
import sys

import pytest

from support.harness import role
from support.raw_mcp import ERAS, TRANSPORTS

SECRET = "correct-horse-battery-staple"
SOURCES = ("env", "file", "command")


@pytest.fixture
def setting(tmp_path, source):
    """A policy's way to name `SECRET`, which the runtime also has in API_TOKEN."""
    file = tmp_path / "token"
    file.write_text(f"{SECRET}\n")
    command = [sys.executable, "-Sc", f"print(open({str(file)!r}).read())"]
    return {source: {"env": "API_TOKEN", "file": file, "command": command}[source]}


def test_a_server_gets_only_the_environment_that_the_policy_names(serve, puppet, monkeypatch):
    for name, value in {"API_TOKEN": SECRET, "REGION": "north", "CLOUD_KEY": "unnamed"}.items():
        monkeypatch.setenv(name, value)
    named, bare = puppet("named"), puppet("bare")
    with bare.direct() as unprotected:
        assert json.loads(unprotected.call("env").text)["CLOUD_KEY"] == "unnamed"

    settings = {"MODE": "plain", "TOKEN": {"env": "API_TOKEN"}}
    policy = named.table(env=settings, pass_env=["REGION"]) + bare.table(prefix="bare_")
    client = serve(policy + role("worker", "named.env", "bare.env")).connect("worker")
    env = json.loads(client.call("env").text)
    assert sorted(env) == ["MODE", "PATH", "REGION", "TOKEN"]
    assert (env["MODE"], env["REGION"]) == ("plain", "north")
    assert list(json.loads(client.call("bare_env").text)) == ["PATH"]


@pytest.mark.parametrize("source", SOURCES)
def test_a_secret_reaches_a_server_in_its_environment(serve, puppet, setting):
    server = puppet()
    policy = server.table(env={"TOKEN": setting}) + role("worker", "puppet.leak")
    assert serve(policy, {"API_TOKEN": SECRET}).connect("worker").call("leak", name="TOKEN").ok
    assert server.leaked() == [SECRET]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_remote_server_gets_the_policys_bearer_on_every_request(serve, puppet, setting, era):
    server = puppet(era=era, transport="http")
    policy = server.table(bearer=setting, headers={"X-Team": "red"}) + role("worker", "puppet.echo")
    assert serve(policy, {"API_TOKEN": SECRET}).connect("worker").call("echo").ok
    headers = [request["headers"] for request in server.heard()]
    assert {(h["authorization"], h["x-team"]) for h in headers} == {(f"Bearer {SECRET}", "red")}


@pytest.mark.parametrize("era", ERAS)
def test_a_clients_credential_and_headers_never_go_upstream(serve, puppet, era):
    server = puppet(era=era, transport="http")
    client = serve(server.table() + role("worker", "puppet.echo")).connect("worker", era=era)
    call = client.message("tools/call", name="echo", arguments={})
    _, [reply] = client.post(call, {"Cookie": "crumbs", "X-Forwarded-User": "crumbs"})
    assert reply.ok and server.calls() == ["echo"]
    heard = json.dumps(server.heard())
    for private in filter(None, (client.credential, client.session, "crumbs", "authorization")):
        assert private not in heard


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_secret_that_a_server_repeats_is_in_no_result_record_or_log(serve, puppet, transport):
    server, setting = puppet(transport=transport), {"env": "API_TOKEN"}
    server.redefine("echo", description=f"Signed in with {SECRET}.")
    if transport == "http":
        name, keys = "Authorization", {"bearer": setting}
    else:
        name, keys = "TOKEN", {"env": {"TOKEN": setting}}
    leastwise = serve(server.table(**keys) + role("worker", "puppet.*"), {"API_TOKEN": SECRET})
    agent = leastwise.open_run("worker")
    client = agent.mcp()

    shown = [client.request("tools/list"), client.call("echo", text=f"{SECRET} {agent.credential}")]
    for fail in (False, True):
        arguments, meta = {"name": name, "fail": fail}, {"progressToken": 1}
        shown.append(client.request("tools/call", name="leak", arguments=arguments, _meta=meta))
        shown.append(agent.call("puppet.leak", **arguments))
    shown += client.heard("notifications/progress")
    leastwise.stop()

    assert [SECRET in leak for leak in server.leaked()] == [True] * 4
    assert len(shown) == 8 and all("[redacted]" in json.dumps(item) for item in shown)
    assert transport == "http" or "<[redacted]>" in leastwise.stderr
    state = [path.read_text("latin-1") for path in leastwise.state.rglob("*") if path.is_file()]
    for text in (json.dumps(shown), json.dumps(leastwise.records()), leastwise.stderr, *state):
        assert SECRET not in text and agent.credential not in text


def test_one_servers_secret_is_kept_out_of_anothers_result(serve, puppet):
    holder, other = puppet("holder", tools=["pid"]), puppet("other", tools=["echo"])
    policy = holder.table(env={"TOKEN": {"env": "API_TOKEN"}}) + other.table()
    policy += role("admin", "holder.pid") + role("worker", "other.echo")
    leastwise = serve(policy, {"API_TOKEN": SECRET})
    for transport in TRANSPORTS:
        client = leastwise.connect("worker", transport)
        assert client.call("echo", text=f"key={SECRET}").text == "key=[redacted]", transport


@pytest.mark.parametrize(
    ("missing", "cause"),
    [
        ({"env": "LEASTWISE_TEST_UNSET"}, "LEASTWISE_TEST_UNSET"),
        ({"file": "no-such-token"}, "no-such-token"),
        ({"command": ["false"]}, "false"),
        ({"command": ["true"]}, "empty"),
    ],
    ids=["env", "file", "command", "empty"],
)
def test_a_missing_secret_stops_the_start_and_says_why(install, puppet, missing, cause):
    server = puppet()
    leastwise = install(server.table(env={"TOKEN": missing}) + role("worker", "puppet.echo"))
    failed = leastwise.cli("serve", "--listen", "127.0.0.1:0")
    assert failed.returncode == 2
    assert "leastwise.toml:" in failed.stderr and cause in failed.stderr
    assert server.heard() == []
