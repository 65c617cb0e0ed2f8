"""Calls are committed together, and one that the store refuses takes no other with it."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import role, rule
from support.host_tools import APP, try_call
from support.postgres import Relay, new_store, open_transaction, psql
from support.processes import sql

RUNS, CALLS = 24, 3


def refuse_on_sqlite(leastwise, runs):
    refusal = "BEGIN SELECT RAISE(ABORT, 'refused'); END"
    when = f"WHEN NEW.run IN ({runs})"
    sql(leastwise, f"CREATE TRIGGER refuse BEFORE INSERT ON approvals {when} {refusal}")
    return lambda: sql(leastwise, "DROP TRIGGER refuse")


def refuse_on_postgresql(leastwise, runs):
    url = leastwise.env["LEASTWISE_STORE"]
    trigger = f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'refused'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON approvals
            FOR EACH ROW WHEN (NEW.run IN ({runs})) EXECUTE FUNCTION refuse()"""
    psql(url, trigger)
    return lambda: psql(url, "DROP TRIGGER refuse ON approvals")


@pytest.mark.parametrize("refuse", [refuse_on_sqlite, refuse_on_postgresql])
def test_a_job_that_fails_fails_no_call_of_another_run(install, puppet, request, cleanup, refuse):
    server = puppet()
    policy = role("lead", rule("puppet.append", max_calls=CALLS), ask=["puppet.echo"])
    leastwise = install(server.table() + policy)
    leastwise.env.pop("LEASTWISE_STORE", None)
    pacing = contextlib.nullcontext()
    if refuse is refuse_on_postgresql:
        postgres = request.getfixturevalue("postgres")
        relay = cleanup.enter_context(Relay(postgres.port))
        leastwise.env["LEASTWISE_STORE"] = relay.before(new_store(postgres.url))
        # Calls share a commit only while all connections are busy, as with a distant database.
        pacing = relay.pacing(0.005)
    leastwise.start()
    agents = [leastwise.open_run("lead") for _ in range(RUNS)]
    unlucky = agents[3::4]
    others = [agent for agent in agents if agent not in unlucky]
    accept = refuse(leastwise, ", ".join(f"'{agent.run}'" for agent in unlucky))

    def outcome(agent, tool, text):
        answer = try_call(agent, f"puppet.{tool}", text=text).json()
        return answer.get("code", "allow")

    def work(agent):
        tool = "echo" if agent in unlucky else "append"
        return {outcome(agent, tool, f"{agent.id} {number}") for number in range(CALLS)}

    with pacing, ThreadPoolExecutor(RUNS) as pool:
        outcomes = list(pool.map(work, agents))
    assert outcomes == [{"store_unavailable" if it in unlucky else "allow"} for it in agents]

    # Each was done, charged and recorded once, whatever had to be tried again.
    texts = sorted(f"{agent.id} {number}" for agent in others for number in range(CALLS))
    calls = [record for record in leastwise.records() if record["kind"] == "call"]
    assert sorted(server.effects()) == sorted(call["args"]["text"] for call in calls) == texts
    assert {outcome(agent, "append", "more") for agent in others} == {"budget_spent"}
    assert leastwise.approver.get("/v1/approvals").json()["approvals"] == []
    accept()
    assert outcome(unlucky[0], "echo", f"{unlucky[0].id} 0") == "needs_approval"
    verified = leastwise.cli("audit", "verify")
    assert verified.returncode == 0, verified.stdout


def test_a_statement_that_cannot_be_prepared_undoes_no_other_job(install, postgres, puppet):
    server, url = puppet(), new_store(postgres.url)
    policy = role("lead", "app.look", rule("puppet.append", max_calls=1), ask=["puppet.echo"])
    leastwise = install(APP + server.table() + policy, {"LEASTWISE_STORE": url})
    leastwise.start()
    try_call(leastwise.open_run("lead"), "puppet.append", text="first")
    agent = leastwise.open_run("lead")
    name = f"hashtextextended(current_schema() || ' {agent.run}', 0)"
    hold_the_run = f"DO $$ BEGIN PERFORM pg_advisory_xact_lock({name}); END $$"
    with ThreadPoolExecutor(3) as pool, open_transaction(url, "LOCK approvals"):
        # The first call waits for the run, and the others gather behind it for one commit.
        with open_transaction(url, hold_the_run):
            calls = []
            for tool, args in [
                ("app.look", {}),
                ("puppet.append", {"text": "second"}),
                ("puppet.echo", {"text": "asks"}),
            ]:
                calls.append(pool.submit(try_call, agent, tool, **args))
                time.sleep(0.5)
        codes = [call.result().json().get("code", "allow") for call in calls]
    assert codes == ["allow", "allow", "store_unavailable"]
    assert try_call(agent, "puppet.append", text="third").json()["code"] == "budget_spent"
    recorded = [
        it["args"]["text"]
        for it in leastwise.records()
        if it.get("decision") == "allow" and it.get("tool") == "puppet.append"
    ]
    assert server.effects() == recorded == ["first", "second"]
