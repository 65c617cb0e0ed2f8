"""How often a replica waits for PostgreSQL, counted at a relay."""

import pytest

from support.harness import role, rule, table
from support.host_tools import APP, outcome
from support.postgres import Relay, new_store

CONTACTS = table("servers.app.tools.contacts", effect="read", vouches={"[]": "address"})
BUDGET = rule("app.wipe", max_calls=1000)
USERS_BUDGET = rule("app.pay", max_calls=1000, per_user="1d")
POLICY = APP + CONTACTS
POLICY += role("lead", "app.look", "app.contacts", {"tool": "app.mail"}, BUDGET, USERS_BUDGET)


@pytest.fixture
def relay(postgres, cleanup):
    return cleanup.enter_context(Relay(postgres.port))


@pytest.fixture
def agent(serve, postgres, relay):
    store = {"LEASTWISE_STORE": relay.before(new_store(postgres.url))}
    return serve(POLICY, store).open_run("lead", user="ada")


def test_a_lone_call_takes_at_most_three(agent, relay):
    def fewest(tool):
        """A connection prepares each statement once, and the replica has chores of its own."""

        def call():
            assert outcome(agent, tool) == "allow"

        for _ in range(20):
            call()
        return min(relay.round_trips(call) for _ in range(3))

    counts = {tool: fewest(tool) for tool in ("app.wipe", "app.pay", "app.look")}
    assert all(1 <= count <= 3 for count in counts.values()), counts


def test_a_result_that_vouches_for_2500_values_takes_a_few(agent, relay):
    def reporting(addresses):
        route = f"/v1/calls/{agent.call('app.contacts')['id']}/result"
        return lambda: agent.post(route, {"result": addresses}).raise_for_status()

    for number in range(20):
        reporting([f"first{number}@good.test"])()
    books = [[f"{book}{number}@good.test" for number in range(2500)] for book in "ab"]
    before = relay.statements
    reporting([f"c{number}@good.test" for number in range(2500)])()
    assert relay.statements - before < 100
    assert 1 <= min(relay.round_trips(reporting(book)) for book in books) <= 6
    for to in ("a0", "a2499", "b1234"):
        assert outcome(agent, "app.mail", to=f"{to}@good.test") == "allow"
    assert outcome(agent, "app.mail", to="a2500@good.test") == "ask"
