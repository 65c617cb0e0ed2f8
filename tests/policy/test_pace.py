"""An agent's rate and concurrency, and the drain at shutdown."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import role, wait_for
from support.host_tools import outcome, problem, try_spawn
from support.raw_mcp import ERAS, PATIENCE


@pytest.fixture
def server(puppet):
    return puppet()


def append(agent, text):
    return outcome(agent, "puppet.append", text=text)


def test_an_agent_past_its_rate_is_refused_and_no_other_is(serve, server):
    slow = role("slow", "puppet.append", max_rate=0.001, spawns=["slow"])
    leastwise = serve(server.table() + slow)
    agent = leastwise.open_run("slow")
    assert [append(agent, "first"), append(agent, "second")] == ["allow", "limit_exceeded"]
    assert agent.mcp().call("append", text="by MCP").refused("limit_exceeded")
    assert problem(try_spawn(agent, "slow")) == (429, "limit_exceeded")
    assert append(leastwise.open_run("slow"), "other") == "allow"
    assert server.effects() == ["first", "other"]


def test_a_refusal_names_a_record_only_if_there_is_one(serve, server):
    leastwise = serve(server.table() + role("slow", "puppet.append", max_rate=0.001))
    client = leastwise.connect("slow")
    denied, limited = client.call("pid"), client.call("append", text="x")
    assert leastwise.cli("trace", denied.text.rpartition("leastwise trace ")[2]).returncode == 0
    assert limited.refused("limit_exceeded") and "trace" not in limited.text


def test_a_rate_comes_back_with_time(serve, server):
    agent = serve(server.table() + role("brisk", "puppet.append", max_rate=2)).open_run("brisk")
    wait_for(lambda: append(agent, "x") == "limit_exceeded")
    wait_for(lambda: append(agent, "x") == "allow")


def test_an_agent_has_only_so_many_calls_under_way(serve, server):
    leastwise = serve(server.table() + role("lead", "puppet.*", max_concurrent=2))
    agent = leastwise.open_run("lead")
    client = agent.mcp()
    first, _ = client.start_call("hang"), client.start_call("hang")
    wait_for(lambda: server.calls() == ["hang"] * 2)
    assert append(agent, "third") == "limit_exceeded"
    assert append(leastwise.open_run("lead"), "other") == "allow"
    client.cancel(first)
    wait_for(lambda: append(agent, "freed") == "allow")
    assert server.effects() == ["other", "freed"]


@pytest.mark.parametrize("key", ["max_rate", "max_concurrent"])
def test_a_limit_of_zero_is_a_load_error(install, key):
    done = install(role("lead", **{key: 0})).cli("mcp", "--role", "lead")
    assert done.returncode == 2 and "leastwise.toml:" in done.stderr


def accepts(leastwise):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(leastwise.url.rpartition(":")[2]))) == 0


def test_a_drain_takes_no_new_work_and_finishes_what_is_under_way(install, server):
    leastwise = install(server.table() + role("lead", "puppet.*")).start("--drain", "1h")
    agent = leastwise.open_run("lead")
    clients = [agent.mcp(era) for era in ERAS]
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(agent.get, "/v1/inbox?wait=300")
        by_api = pool.submit(agent.call, "puppet.sleep", seconds=2)
        by_mcp = [client.start_call("sleep", seconds=2) for client in clients]
        wait_for(lambda: server.calls() == ["sleep"] * 3)
        leastwise.process.terminate()
        wait_for(lambda: not accepts(leastwise))
        assert poll.result().json() == {"messages": []}
        assert "result" in by_api.result() and not by_api.result().get("code")
        assert all(pending.reply().ok for pending in by_mcp)
    assert leastwise.process.wait(PATIENCE) == 0
    assert [record["kind"] for record in leastwise.records()].count("result") == 3


def test_a_drain_gives_up_on_a_call_that_never_ends(install, server):
    policy = server.table(timeout="1h") + role("lead", "puppet.*")
    leastwise = install(policy).start("--drain", "0s")
    leastwise.open_run("lead").mcp().start_call("hang")
    wait_for(server.calls)
    assert leastwise.stop() == 0
