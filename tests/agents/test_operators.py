"""Named credentials for hosts and approvers."""

import json

import pytest

from support.harness import Agent, Caller, role
from support.host_tools import APP, outcome, problem
from support.processes import beside, sql, through
from support.wire import digest

POLICY = APP + role("lead", "app.look", ask=["app.wipe"])


@pytest.fixture
def leastwise(serve):
    return serve(POLICY)


def add(leastwise, name, duty):
    done = leastwise.cli("operators", "add", name, "--as", duty)
    assert done.returncode == 0, done.stderr
    return Caller(leastwise, done.stdout.strip())


def try_run(host):
    return host.post("/v1/runs", {"role": "lead"})


def test_the_record_names_who_approved(leastwise):
    host, ada = add(leastwise, "ci", "host"), add(leastwise, "ada@good.test", "approver")
    agent = Agent(leastwise, try_run(host))
    for approver in (ada, leastwise.approver):
        approval = agent.call("app.wipe")["approval"]
        assert approver.post(f"/v1/approvals/{approval}", {"approve": True}).status_code == 200
        assert outcome(agent, "app.wipe") == "allow"
    assert [r["by"] for r in leastwise.records() if "by" in r] == ["ada@good.test", "api"]


def test_the_trace_of_an_approved_call_names_its_approval(leastwise):
    agent = Agent(leastwise, try_run(leastwise.host))
    approval = agent.call("app.wipe")["approval"]
    leastwise.approver.post(f"/v1/approvals/{approval}", {"approve": True})
    assert (
        f"[approved in {approval}]" in leastwise.cli("trace", agent.call("app.wipe")["id"]).stdout
    )


def test_the_record_names_who_revoked(leastwise):
    host = add(leastwise, "ci", "host")
    first, second = (Agent(leastwise, try_run(host)) for _ in range(2))
    assert host.delete(f"/v1/agents/{first.id}").status_code == 204
    assert leastwise.cli("revoke", second.id).returncode == 0
    assert [r["by"] for r in leastwise.records() if r["kind"] == "end"] == ["ci", "command line"]


def test_a_credential_is_good_for_its_own_duty_only(leastwise):
    host, ada = add(leastwise, "ci", "host"), add(leastwise, "ada", "approver")
    assert problem(try_run(ada)) == problem(host.get("/v1/approvals")) == (403, "forbidden")
    assert problem(host.post("/v1/calls", {"tool": "app.look"})) == (403, "forbidden")


def test_a_revocation_holds_at_once_in_every_process_and_spares_the_rest(leastwise, cleanup):
    other = beside(leastwise, cleanup)
    old, new = (through(other, add(leastwise, name, "host")) for name in ("old", "new"))
    agent = Agent(other, try_run(old))
    assert leastwise.cli("operators", "revoke", "old").returncode == 0
    assert problem(try_run(old)) == (401, "unauthenticated")
    assert try_run(new).status_code == 201
    assert outcome(agent, "app.look") == "allow"


def test_a_name_is_never_used_again(leastwise):
    add(leastwise, "ada", "approver")
    add(leastwise, "ci", "host")
    assert leastwise.cli("operators", "revoke", "ada").returncode == 0
    for name in ("ada", "ci", "api", "console", "two words", ""):
        assert leastwise.cli("operators", "add", name, "--as", "approver").returncode == 2
    assert leastwise.cli("operators", "revoke", "nobody").returncode == 2
    assert json.loads(leastwise.cli("operators", "--json").stdout)["operators"] == [
        {"name": "ada", "status": "revoked"},
        {"name": "ci", "status": "host"},
    ]


def test_an_edit_of_the_store_cannot_make_a_credential(leastwise):
    assert try_run(add(leastwise, "ci", "host")).status_code == 201
    forged = Caller(leastwise, "chosen-by-the-editor")
    sql(leastwise, "UPDATE operators SET credential = ?", digest(forged.credential))
    assert problem(try_run(forged)) == (401, "unauthenticated")


def test_a_credential_outlasts_its_keys_rotation_and_not_its_revocation(leastwise):
    host = add(leastwise, "ci", "host")
    [key] = json.loads(leastwise.cli("keys", "--json").stdout)["keys"]
    assert leastwise.cli("keys", "rotate", "--overlap", "0s").returncode == 0
    assert try_run(host).status_code == 201
    assert leastwise.cli("keys", "revoke", "--", key["kid"]).returncode == 0
    assert problem(try_run(host)) == (401, "unauthenticated")
