"""Upstreams that hang, die or belong to one agent, and calls that outlive their agent."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import is_running, role, table, wait_for
from support.raw_mcp import ERAS, TRANSPORTS

each_era = pytest.mark.parametrize("era", ERAS)
each_transport = pytest.mark.parametrize("transport", TRANSPORTS)
WORKER = role("worker", "puppet.*")


def pid(client):
    return int(client.call("pid").text)


@each_era
@each_transport
def test_a_call_that_hangs_times_out_and_is_cancelled(serve, puppet, era, transport):
    server = puppet(era=era, transport=transport)
    client = serve(server.table(timeout="1s") + WORKER).connect("worker")
    before = pid(client)
    assert client.call("hang").refused("upstream_timeout")
    assert wait_for(server.cancelled) == ["hang"]
    assert pid(client) == before
    assert server.calls().count("hang") == 1


def test_a_hanging_call_holds_up_nobody_else(serve, puppet):
    server = puppet()
    leastwise = serve(server.table() + WORKER)
    waiting, other = leastwise.connect("worker"), leastwise.connect("worker")
    hanging = waiting.start_call("hang")
    wait_for(server.calls)
    assert other.call("echo").ok and waiting.call("echo").ok
    assert not hanging.done()


def test_a_server_that_answers_nothing_any_more_is_replaced(serve, puppet):
    client = serve(puppet().table(timeout="1s") + WORKER).connect("worker")
    stuck = pid(client)
    assert client.call("freeze").refused("upstream_timeout")
    wait_for(lambda: not is_running(stuck))
    assert pid(client) != stuck


@each_era
@each_transport
def test_a_server_that_dies_comes_back_and_its_effect_is_not_repeated(
    serve, puppet, era, transport
):
    server = puppet(era=era, transport=transport)
    leastwise = serve(server.table() + WORKER)
    client = leastwise.connect("worker")
    reply = client.call("die", text="paid")
    assert reply.refused("upstream_failed") and "may or may not have taken effect" in reply.text
    assert client.call("append", text="next").ok
    assert server.effects() == ["paid", "next"]


def test_a_death_fails_every_call_in_flight_and_repeats_none(serve, puppet):
    server = puppet()
    leastwise = serve(server.table() + WORKER)
    bystander, killer = leastwise.connect("worker"), leastwise.connect("worker")
    hanging = bystander.start_call("hang")
    wait_for(server.calls)
    killer.call("die")
    assert hanging.reply().refused("upstream_failed")
    assert bystander.call("echo").ok
    assert server.calls() == ["hang", "die", "echo"]


def test_a_server_that_is_down_costs_only_its_own_tools_until_it_is_back(serve, puppet):
    flaky, steady = puppet("flaky", tools=["append"]), puppet("steady", tools=["echo"])
    ready = flaky.folder / "ready"
    command = ["sh", "-c", 'test -e "$0" && exec "$@"', ready, *flaky.command]
    policy = flaky.table(command=command) + steady.table()
    client = serve(policy + role("worker", "flaky.append", "steady.echo")).connect("worker")
    assert client.tools() == ["echo"] and client.call("echo").ok
    assert client.call("append", text="early").refused("upstream_unavailable")
    ready.touch()
    wait_for(lambda: client.call("append", text="late").ok)
    assert flaky.effects() == ["late"]


def test_a_missing_program_stops_the_start_and_says_which(install):
    policy = table("servers.puppet", command=["no-such-mcp-server"]) + WORKER
    failed = install(policy).cli("serve", "--listen", "127.0.0.1:0")
    assert failed.returncode == 2
    assert "leastwise.toml:" in failed.stderr and "no-such-mcp-server" in failed.stderr


@pytest.mark.parametrize(("per_agent", "processes"), [(False, 1), (True, 2)])
def test_a_server_runs_once_or_once_for_each_agent(serve, puppet, per_agent, processes):
    leastwise = serve(puppet().table(per_agent=per_agent) + WORKER)
    agents = [leastwise.open_run("worker") for _ in range(2)]
    pids = {pid(agent.mcp(era)) for agent in agents for era in ERAS}
    assert len(pids) == processes
    assert leastwise.stop() == 0
    wait_for(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("ending", ["end", "revoke", "expire"])
def test_an_agents_own_server_ends_with_it(serve, puppet, ending):
    ttl = "5s" if ending == "expire" else "1h"
    policy = puppet().table(per_agent=True) + role("lead", spawns=["worker"], ttl=ttl) + WORKER
    leastwise = serve(policy)
    bystander = leastwise.connect("worker")
    kept = pid(bystander)
    lead = leastwise.open_run("lead")
    doomed = pid(lead.spawn("worker").mcp())

    if ending == "end":
        assert lead.delete(f"/v1/agents/{lead.id}").status_code == 204
    elif ending == "revoke":
        assert leastwise.cli("revoke", lead.id).returncode == 0
    wait_for(lambda: not is_running(doomed))
    assert pid(bystander) == kept


def test_a_server_behind_a_launcher_ends_with_its_agent_even_when_stuck(serve, puppet):
    server = puppet()
    # The launcher outlasts the end of its input, and so does the process that it leaves behind.
    script = 'sleep 600 & echo $! > "$0"; "$@"; wait'
    straggler = server.folder / "straggler"
    command = ["sh", "-c", script, straggler, *server.command]
    leastwise = serve(server.table(command=command, per_agent=True) + WORKER)
    agent = leastwise.open_run("worker")
    pids = [pid(agent.mcp()), int(straggler.read_text())]
    assert all(map(is_running, pids))
    agent.delete(f"/v1/agents/{agent.id}")
    wait_for(lambda: not any(map(is_running, pids)))


@each_era
@each_transport
def test_revocation_ends_a_call_in_flight(install, puppet, era, transport):
    server = puppet()
    leastwise = install(server.table() + WORKER)
    client = leastwise.connect("worker", transport, era=era)
    [run] = {record["run"] for record in leastwise.records() if record.get("run")}
    bystander = leastwise.connect("worker")
    doomed, kept = client.start_call("hang"), bystander.start_call("sleep", seconds=600)
    wait_for(lambda: len(server.calls()) == 2)

    assert leastwise.cli("revoke", run).returncode == 0
    assert "revoked" in doomed.reply().text
    assert wait_for(server.cancelled) == ["hang"]
    assert bystander.call("echo").ok and not kept.done()


def test_revocation_ends_an_api_call_in_flight(serve, puppet):
    server = puppet()
    leastwise = serve(server.table() + WORKER)
    agent = leastwise.open_run("worker")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(agent.post, "/v1/calls", {"tool": "puppet.hang", "args": {}})
        wait_for(server.calls)
        assert leastwise.cli("revoke", agent.id).returncode == 0
        assert call.result().json()["code"] == "revoked"
    assert wait_for(server.cancelled) == ["hang"]
