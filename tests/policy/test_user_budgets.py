"""With `per_user`, a rule's budgets count for the run's user, over a sliding window."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import role, rule, wait_for
from support.host_tools import APP, outcome, problem, try_spawn
from support.processes import beside, sql, through
from support.reloading import reload

HOUR = 3_600_000


def daily(calls, *more, **keys):
    limited = rule("app.wipe", max_calls=calls, per_user="1d", **keys)
    return APP + role("lead", *more, limited, spawns=["lead"])


def wipe(leastwise, **opening):
    return outcome(leastwise.open_run("lead", **opening), "app.wipe")


def test_a_user_has_one_budget_whatever_the_run_the_agent_or_the_process(serve):
    leastwise = serve(daily(2))
    child = leastwise.open_run("lead", user="ada").spawn("lead")
    assert outcome(child, "app.wipe") == wipe(leastwise, user="ada") == "allow"
    leastwise.restart()
    assert outcome(child.spawn("lead"), "app.wipe") == wipe(leastwise, user="ada") == "budget_spent"
    assert wipe(leastwise, user="bo") == "allow"
    assert [wipe(leastwise) for _ in range(3)] == ["allow", "allow", "budget_spent"]


def test_racing_runs_in_two_processes_get_exactly_each_users_budget(serve, puppet, cleanup):
    server = puppet()
    limited = rule("puppet.append", max_calls=3, per_user="1d")
    leastwise = serve(server.table() + role("lead", limited))
    doors = [leastwise, beside(leastwise, cleanup)]
    callers = [
        (through(door, leastwise.open_run("lead", user=user)), user)
        for user in ["ada", "bo"] * 6
        for door in doors
    ]
    with ThreadPoolExecutor(len(callers)) as pool:
        list(pool.map(lambda it: it[0].call("puppet.append", text=it[1]), callers))
    assert sorted(server.effects()) == ["ada"] * 3 + ["bo"] * 3


def test_an_edit_keeps_the_count_unless_it_changes_which_calls_are_counted(serve):
    leastwise = serve(daily(2))
    live = leastwise.open_run("lead", user="ada")
    assert outcome(live, "app.wipe") == "allow"
    assert reload(leastwise, daily(1, "app.look", deliver="handle"))
    assert outcome(live, "app.wipe") == wipe(leastwise, user="ada") == "budget_spent"
    assert reload(leastwise, daily(3))
    assert [wipe(leastwise, user="ada") for _ in range(3)] == ["allow", "allow", "budget_spent"]


def test_totals_count_for_the_user_in_whatever_order_they_are_written(serve):
    def policy(**args):
        return APP + role("lead", rule("app.pay", args=args, per_user="1h"))

    def pay(amount):
        return leastwise.open_run("lead", user="ada").call("app.pay", amount=amount, items=0)

    leastwise = serve(policy(amount={"max_total": 10}, items={"max_total": 5}))
    assert pay(6)["decision"] == "allow"
    assert reload(leastwise, policy(items={"max_total": 5}, amount={"max_total": 9}))
    assert "there is room again in" in pay(4)["message"]
    assert "this call alone is more than the whole budget" in pay(9.5)["message"]
    assert pay(3)["decision"] == "allow"


def test_the_window_slides_and_the_refusal_says_when_there_is_room(serve):
    leastwise = serve(daily(2))
    agent = leastwise.open_run("lead", user="ada")

    def pass_hours(hours):
        sql(leastwise, "UPDATE charges SET expires = expires - ?", int(hours * HOUR))

    assert outcome(agent, "app.wipe") == "allow"
    pass_hours(20)
    assert outcome(agent, "app.wipe") == "allow"
    refused = agent.call("app.wipe")
    assert "a budget of 2 for each user in any 1d" in refused["reason"]
    assert re.search(r"there is room again in (4h|3h 5\dm)\)", refused["message"])
    pass_hours(5)
    assert outcome(agent, "app.wipe") == "allow"
    assert re.search(r"there is room again in (19h|18h 5\dm)\)", agent.call("app.wipe")["message"])
    assert sql(leastwise, "SELECT sum(amount) FROM charges") == [(2,)]


def test_room_comes_back_by_itself(serve):
    leastwise = serve(APP + role("lead", rule("app.wipe", max_calls=1, per_user="100ms")))
    agent = leastwise.open_run("lead", user="ada")
    for _ in range(2):
        wait_for(lambda: outcome(agent, "app.wipe") == "allow")


def test_a_narrowing_neither_lifts_a_users_budget_nor_makes_one(serve):
    lead = serve(daily(1)).open_run("lead", user="ada")
    generous = lead.spawn("lead", narrow=[rule("app.wipe", max_calls=9)])
    assert [outcome(generous, "app.wipe") for _ in range(2)] == ["allow", "budget_spent"]
    refused = try_spawn(lead, "lead", narrow=[rule("app.wipe", max_calls=9, per_user="1d")])
    assert problem(refused) == (400, "malformed")
    assert "only the policy can give a user a budget" in refused.json()["detail"]


def test_explain_judges_a_user_who_has_spent_nothing(install):
    for calls, says in [(1, "allow"), (0, "for each user in any 1d")]:
        assert (
            says in install(daily(calls)).cli("explain", "--role", "lead", "app.wipe", "{}").stdout
        )


@pytest.mark.parametrize(
    ("keys", "says"),
    [({"per_user": "1d"}, "this rule has none"), ({"per_user": True, "max_calls": 1}, "duration")],
)
def test_a_window_needs_a_budget_and_a_length(install, keys, says):
    done = install(APP + role("lead", rule("app.wipe", **keys))).cli("check")
    assert done.returncode == 2
    assert says in done.stderr
