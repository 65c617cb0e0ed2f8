"""Calls are committed together, and one that the store refuses takes no other with it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import role, rule
from support.host_tools import try_call
from support.postgres import new_store, psql
from support.processes import sql
from support.raw_mcp import PATIENCE

CALLS, HEALTHY, FAILING = 10, 8, 4


def refuse_on_sqlite(leastwise, run):
    refusal = "BEGIN SELECT RAISE(ABORT, 'refused'); END"
    when = f"WHEN NEW.run = '{run}'"
    sql(leastwise, f"CREATE TRIGGER refuse BEFORE INSERT ON approvals {when} {refusal}")
    return lambda: sql(leastwise, "DROP TRIGGER refuse")


def refuse_on_postgresql(leastwise, run):
    url = leastwise.env["LEASTWISE_STORE"]
    trigger = f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'refused'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON approvals
            FOR EACH ROW WHEN (NEW.run = '{run}') EXECUTE FUNCTION refuse()"""
    psql(url, trigger)
    return lambda: psql(url, "DROP TRIGGER refuse ON approvals")


@pytest.mark.parametrize("refuse", [refuse_on_sqlite, refuse_on_postgresql])
def test_a_job_that_fails_fails_no_call_of_another_run(install, puppet, request, refuse):
    server = puppet()
    policy = role("lead", rule("puppet.append", max_calls=CALLS), ask=["puppet.echo"])
    leastwise = install(server.table() + policy)
    leastwise.env.pop("LEASTWISE_STORE", None)
    if refuse is refuse_on_postgresql:
        leastwise.env["LEASTWISE_STORE"] = new_store(request.getfixturevalue("postgres").url)
    unlucky = leastwise.start().open_run("lead")
    others = [leastwise.open_run("lead") for _ in range(HEALTHY)]
    accept, barrier = refuse(leastwise, unlucky.run), threading.Barrier(HEALTHY + FAILING)

    def outcome(agent, tool, text):
        answer = try_call(agent, f"puppet.{tool}", text=text).json()
        return answer.get("code", "allow")

    def work(agent):
        tool, outcomes = "echo" if agent is unlucky else "append", set()
        for number in range(CALLS):
            barrier.wait(PATIENCE)
            outcomes.add(outcome(agent, tool, f"{agent.id} {number}"))
        return outcomes

    with ThreadPoolExecutor(HEALTHY + FAILING) as pool:
        outcomes = list(pool.map(work, others + [unlucky] * FAILING))
    assert outcomes == [{"allow"}] * HEALTHY + [{"store_unavailable"}] * FAILING

    # Each was done, charged and recorded once, whatever had to be tried again.
    texts = sorted(f"{agent.id} {number}" for agent in others for number in range(CALLS))
    calls = [record for record in leastwise.records() if record["kind"] == "call"]
    assert sorted(server.effects()) == sorted(call["args"]["text"] for call in calls) == texts
    assert {outcome(agent, "append", "more") for agent in others} == {"budget_spent"}
    assert leastwise.approver.get("/v1/approvals").json()["approvals"] == []
    accept()
    assert outcome(unlucky, "echo", f"{unlucky.id} 0") == "needs_approval"
    verified = leastwise.cli("audit", "verify")
    assert verified.returncode == 0, verified.stdout
