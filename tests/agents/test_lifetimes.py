"""An agent that expires, ends or is revoked takes its subtree with it, for good."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import role, wait_for
from support.host_tools import outcome, problem, try_call, try_spawn
from support.processes import beside, sql, through


@pytest.fixture
def server(puppet):
    return puppet()


@pytest.fixture
def leastwise(serve, server):
    return serve(server.table() + role("lead", "puppet.*", spawns=["lead"], ttl="10m"))


@pytest.fixture
def lead(leastwise):
    return leastwise.open_run("lead")


def status(agent):
    return agent.leastwise.host.get(f"/v1/agents/{agent.id}").json()["status"]


def assert_over(agent, code):
    assert problem(try_call(agent, "puppet.append", text="late")) == (401, code)
    assert problem(try_spawn(agent, "lead")) == (401, code)
    assert problem(agent.get(f"/v1/agents/{agent.id}")) == (401, code)
    assert status(agent) == code


@pytest.mark.parametrize("by", ["itself", "parent", "grandparent", "host", "command line"])
def test_ending_an_agent_ends_its_subtree_and_nothing_else(leastwise, lead, server, by):
    parent = lead.spawn("lead")
    target, sibling = parent.spawn("lead"), parent.spawn("lead")
    child = target.spawn("lead")
    subtree = [target, child, child.spawn("lead")]
    if by == "command line":
        done = leastwise.cli("revoke", target.id, "--json")
        assert set(json.loads(done.stdout)["revoked"]) == {agent.id for agent in subtree}
    else:
        callers = {"itself": target, "parent": parent, "grandparent": lead, "host": leastwise.host}
        assert callers[by].delete(f"/v1/agents/{target.id}").status_code == 204
    for agent in subtree:
        assert_over(agent, "ended" if by == "itself" else "revoked")
    for agent in (lead, parent, sibling):
        agent.call("puppet.append", text="alive")
    assert server.effects() == ["alive"] * 3


def test_only_those_above_may_end_an_agent(leastwise, lead):
    target = lead.spawn("lead")
    route = f"/v1/agents/{target.id}"
    for caller in (target.spawn("lead"), lead.spawn("lead"), leastwise.approver):
        assert problem(caller.delete(route)) == (403, "forbidden")
    assert problem(leastwise.open_run("lead").delete(route)) == (404, "not_found")
    assert problem(lead.delete(f"/v1/agents/{lead.run}")) == (404, "not_found")
    assert status(target) == "active"


def test_revoking_a_run_spares_other_runs_and_can_be_repeated(leastwise, lead):
    child, other = lead.spawn("lead"), leastwise.open_run("lead")
    assert [leastwise.cli("revoke", lead.run).returncode for _ in range(2)] == [0, 0]
    assert [status(agent) for agent in (lead, child, other)] == ["revoked", "revoked", "active"]
    assert leastwise.cli("revoke", "ag_nobody").returncode == 2


def test_revoking_works_while_the_policy_is_broken(leastwise, lead):
    leastwise.write_policy("[broken")
    assert leastwise.cli("revoke", lead.id).returncode == 0
    assert_over(lead, "revoked")


def test_a_revocation_in_one_process_stops_the_next_call_in_another(
    leastwise, lead, server, cleanup
):
    child = through(beside(leastwise, cleanup), lead.spawn("lead"))
    child.call("puppet.append", text="early")
    leastwise.host.delete(f"/v1/agents/{lead.id}")
    assert_over(child, "revoked")
    assert server.effects() == ["early"]


def test_revoking_ends_a_call_in_flight(leastwise, lead, server):
    child = lead.spawn("lead")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(try_call, child, "puppet.hang")
        wait_for(server.calls)
        leastwise.cli("revoke", lead.id)
        assert answer.result().json()["code"] == "revoked"
    assert wait_for(server.cancelled) == ["hang"]


def test_no_spawn_slips_past_a_revocation(leastwise, lead, cleanup):
    twin, born = through(beside(leastwise, cleanup), lead), []

    def spawn_until_refused():
        while (response := try_spawn(twin, "lead")).status_code == 201:
            born.append(response.json()["id"])

    with ThreadPoolExecutor() as pool:
        spawners = [pool.submit(spawn_until_refused) for _ in range(3)]
        wait_for(lambda: born)
        leastwise.host.delete(f"/v1/agents/{lead.id}")
        for spawner in spawners:
            spawner.result()
    assert {leastwise.host.get(f"/v1/agents/{id}").json()["status"] for id in born} == {"revoked"}


def test_a_restart_loses_no_agent_and_revives_none(leastwise, lead):
    revoked, brief = lead.spawn("lead"), lead.spawn("lead", ttl="1ms")
    lead.delete(f"/v1/agents/{revoked.id}")
    leastwise.process.kill()
    leastwise.restart()
    assert_over(revoked, "revoked")
    assert_over(brief, "expired")
    assert outcome(lead, "puppet.echo") == "allow"


def test_a_child_never_outlives_its_parent(lead):
    assert lead.spawn("lead", ttl="9h").info["expires"] == lead.info["expires"]
    parent = lead.spawn("lead", ttl="5m")
    assert parent.info["expires"] < lead.info["expires"]
    assert parent.spawn("lead").info["expires"] == parent.info["expires"]


@pytest.mark.parametrize("ttl", ["300ms", 1, 0.1 + 0.2, 1e-7])
def test_an_expired_agent_can_do_nothing(lead, server, ttl):
    child = lead.spawn("lead", ttl=ttl)
    wait_for(lambda: status(child) == "expired")
    assert_over(child, "expired")
    assert server.effects() == []


OVERFLOWS = ["18446744073709551615s 1000ms", "1844674407 3709551615s 1000ms"]


def test_a_refused_call_of_a_revoked_agent_names_its_record(lead):
    lead.leastwise.host.delete(f"/v1/agents/{lead.id}")
    refused = try_call(lead, "puppet.append", text="late").json()
    assert lead.leastwise.host.get(f"/v1/trace/{refused['id']}").status_code == 200


def test_a_ttl_must_be_a_duration_above_zero(lead):
    for ttl in [0, -1, "0s", "forever", "9999y", True, {}, *OVERFLOWS]:
        assert problem(try_spawn(lead, "lead", ttl=ttl)) == (400, "malformed"), ttl


def test_an_edit_of_the_store_cannot_extend_a_life(leastwise, lead):
    child = lead.spawn("lead", ttl="1ms")
    sql(leastwise, "UPDATE agents SET expires = expires + 86400000 WHERE id = ?", child.id)
    leastwise.restart()
    wait_for(lambda: try_call(child, "puppet.echo").json().get("code") == "expired")
