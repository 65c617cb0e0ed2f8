"""Budgets count per rule and per run, whoever calls and through whichever process."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import role, rule
from support.host_tools import APP, outcome
from support.processes import beside, through


@pytest.fixture
def server(puppet):
    return puppet()


@pytest.fixture
def allowing(serve, server):
    """allowing(n): a runtime whose `lead` spawns its like, and may append n times in a run."""

    def allowing(calls):
        limited = rule("puppet.append", max_calls=calls)
        return serve(server.table() + role("lead", limited, spawns=["lead"]))

    return allowing


def append(agent, text="x"):
    return outcome(agent, "puppet.append", text=text)


@pytest.mark.parametrize("calls", [0, 1, 3])
def test_max_calls_stops_the_call_after_the_last(allowing, server, calls):
    agent = allowing(calls).open_run("lead")
    assert [append(agent) for _ in range(calls + 1)] == ["allow"] * calls + ["budget_spent"]
    assert len(server.effects()) == calls


def test_each_run_has_its_own_budget(allowing, server):
    leastwise = allowing(1)
    for text in "ab":
        agent = leastwise.open_run("lead")
        append(agent, text)
        append(agent, text)
    assert server.effects() == ["a", "b"]


def test_spawning_never_multiplies_a_budget(allowing, server):
    lead = allowing(2).open_run("lead")
    generous = [rule("puppet.append", max_calls=100)]
    for agent in [lead.spawn("lead").spawn("lead"), lead.spawn("lead", narrow=generous), lead]:
        append(agent)
    append(lead.spawn("lead", narrow=generous))
    assert len(server.effects()) == 2


def test_ending_a_child_gives_nothing_back(allowing, server):
    lead = allowing(1).open_run("lead")
    for _ in range(2):
        child = lead.spawn("lead")
        append(child)
        child.delete(f"/v1/agents/{child.id}")
    assert len(server.effects()) == 1


def test_a_narrowings_budget_covers_the_child_and_all_beneath_it(allowing, server):
    lead = allowing(9).open_run("lead")
    child = lead.spawn("lead", narrow=[rule("puppet.append", max_calls=1)])
    append(child.spawn("lead"), "grandchild")
    append(child, "child")
    append(lead, "lead")
    assert server.effects() == ["grandchild", "lead"]


def test_a_new_connection_for_each_call_gets_one_call(allowing, server):
    agent = allowing(1).open_run("lead")
    body = {"tool": "puppet.append", "args": {"text": "x"}}
    for _ in range(3):
        assert agent.post("/v1/calls", body, headers={"Connection": "close"}).status_code == 200
    assert len(server.effects()) == 1


def test_a_restart_refills_nothing(allowing, server):
    leastwise = allowing(2)
    agent = leastwise.open_run("lead")
    append(agent)
    leastwise.restart()
    append(agent)
    leastwise.process.kill()
    leastwise.restart()
    assert append(agent) == "budget_spent"
    assert len(server.effects()) == 2


@pytest.mark.parametrize("processes", [1, 3])
def test_fifty_racing_calls_get_one_call(allowing, server, cleanup, processes):
    leastwise = allowing(1)
    agent = leastwise.open_run("lead")
    doors = [agent] + [through(beside(leastwise, cleanup), agent) for _ in range(processes - 1)]
    with ThreadPoolExecutor(50) as pool:
        outcomes = list(pool.map(lambda n: append(doors[n % processes]), range(50)))
    assert sorted(outcomes) == ["allow"] + ["budget_spent"] * 49
    assert len(server.effects()) == 1


def test_a_denied_call_costs_nothing(serve):
    lead = serve(APP + role("lead", rule("app.look", max_calls=1), spawns=["lead"])).open_run(
        "lead"
    )
    spent = lead.spawn("lead", narrow=[rule("app.look", max_calls=0)])
    assert outcome(spent, "app.look") == "budget_spent"
    assert outcome(lead, "app.look", extra=1) == "undeclared_argument"
    assert outcome(lead, "app.look") == "allow"


def test_the_tools_of_a_group_share_its_budget(serve):
    agent = serve(APP + role("lead", rule("app:critical", max_calls=1))).open_run("lead")
    assert [outcome(agent, "app.pay"), outcome(agent, "app.wipe")] == ["allow", "budget_spent"]


def test_a_broader_rule_does_not_undo_a_tools_budget(serve):
    agent = serve(APP + role("lead", "app.*", rule("app.pay", max_calls=1))).open_run("lead")
    assert [outcome(agent, "app.pay") for _ in range(2)] == ["allow", "budget_spent"]


@pytest.mark.parametrize("amount", ["1000", -1000, None])
def test_an_amount_that_cannot_be_counted_does_not_fall_to_a_broader_rule(serve, amount):
    capped = rule("app.pay", args={"amount": {"max_total": 50}})
    leastwise = serve(APP + role("lead", "app.*", capped) + role("free", "app.*"))
    assert outcome(leastwise.open_run("free"), "app.pay", amount=amount) == "allow"
    agent = leastwise.open_run("lead")
    assert [outcome(agent, "app.pay", amount=n) for n in (5, amount)] == ["allow", "constraint"]


def test_a_spent_budget_falls_to_ask(serve):
    agent = serve(APP + role("lead", rule("app.pay", max_calls=1), ask=["app.pay"])).open_run(
        "lead"
    )
    assert [outcome(agent, "app.pay") for _ in range(2)] == ["allow", "ask"]


def test_an_equal_rule_under_ask_has_a_budget_of_its_own(serve):
    once = rule("app.pay", max_calls=1)
    leastwise = serve(APP + role("lead", once, once, ask=[once]))
    agent = leastwise.open_run("lead")
    assert outcome(agent, "app.pay") == "allow"
    assert leastwise.cli("approve", agent.call("app.pay")["approval"]).returncode == 0
    assert [outcome(agent, "app.pay") for _ in range(2)] == ["allow", "budget_spent"]


@pytest.mark.parametrize(
    ("limit", "amounts", "paid"),
    [
        (100, [60, 41, 40, 1, 0], [60, 40, 0]),
        (0.3, [0.1, 0.2, 0.01], [0.1, 0.2]),
        (10, [10, -10, 10], [10]),
        (10, [[6, 6], [1e308, 1e308], [5, 5], 1], [[5, 5]]),
    ],
)
def test_max_total_sums_over_calls_and_agents(serve, limit, amounts, paid):
    capped = rule("app.pay", args={"amount": {"max_total": limit}})
    lead = serve(APP + role("lead", capped, spawns=["lead"])).open_run("lead")
    assert [
        n for n in amounts if outcome(lead.spawn("lead"), "app.pay", amount=n) == "allow"
    ] == paid


def test_max_total_sums_every_place_that_its_selector_names(serve):
    capped = rule("app.pay", args={"items[].price": {"max_total": 10}})
    agent = serve(APP + role("lead", capped)).open_run("lead")
    order = [{"price": 3}, {"price": 3}]
    assert [outcome(agent, "app.pay", items=order) for _ in range(2)] == ["allow", "budget_spent"]
