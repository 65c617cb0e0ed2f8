"""A refusal is traced to the agents that it is owed to, whoever wrote to them afterwards."""

import pytest

from support.harness import role, rule
from support.messaging import POLICY, READ, WRITE, note, request, tell
from support.office import EVE, EVERYTHING, open_office

# Their own rules ask once they are tainted, and no other layer stops their mail.
PEERS = role("chief", EVERYTHING, spawns=["peer"], notes=["peer"]) + role(
    "peer", rule("office.page"), {"tool": "office.mail"}, notes=["peer"]
)


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_office(tmp_path_factory.mktemp("routes"), POLICY + PEERS) as office:
        yield office


@pytest.fixture
def lead(office):
    return office.clean("lead")


def trace(office, agent):
    """Of the agent's mail, which must not go."""
    call = agent.call("office.mail", to=EVE)
    assert call["decision"] != "allow"
    return office.leastwise.host.get(f"/v1/trace/{call['id']}").json()


def senders(records):
    return [record["agent"] for record in records if record["kind"] == "message"]


def test_a_later_note_does_not_replace_those_who_caused_a_denial(office, lead):
    reader, foreman = lead.spawn("reader"), lead.spawn("foreman")
    tell(reader, foreman)
    worker = lead.spawn("mailer")
    asked = tell(foreman, worker)
    assert "route" not in trace(office, worker)
    innocent = tell(lead, worker, note, "Thank you all.")

    traced = trace(office, worker)
    assert senders(traced["causes"]) == [lead.id]
    assert senders(traced["route"]) == [foreman.id, reader.id]
    assert [traced["route"][end]["id"] for end in (0, -1)] == [traced["id"], lead.run]
    drawn = office.leastwise.cli("trace", traced["id"]).stdout
    assert asked["id"] in drawn and innocent["id"] not in drawn
    assert drawn.index(lead.run) < drawn.index(asked["id"]) < drawn.index(traced["id"])


def test_a_note_to_one_in_the_middle_replaces_nobody_either(office, lead):
    reader, foreman, mailer = map(lead.spawn, ("reader", "foreman", "mailer"))
    tell(reader, foreman, note)
    tell(lead, foreman, request)
    tell(foreman, mailer)
    traced = trace(office, mailer)
    assert senders(traced["causes"]) == [foreman.id, lead.id]
    assert senders(traced["route"]) == [foreman.id, reader.id]


def test_a_route_goes_through_a_spawn_and_through_memory(office, lead):
    reader, foreman = lead.spawn("reader"), lead.spawn("foreman")
    written = reader.call(WRITE, key="plan", value="Mail it.")
    foreman.call(READ, key="plan")
    mailer = foreman.spawn("mailer")
    tell(lead, mailer, note)
    route = [record["id"] for record in trace(office, mailer)["route"]]
    assert [route[1], *route[3:]] == [mailer.id, written["id"], reader.id, lead.id, lead.run]


def test_a_call_that_asks_for_its_taint_is_traced_to_what_was_read(office):
    chief = office.clean("chief")
    first, second = office.taint(chief.spawn("peer")), chief.spawn("peer")
    tell(first, second, note)
    tell(chief, second, note)
    route = trace(office, second)["route"]
    assert senders(route) == [first.id]
    assert [it["tool"] for it in route if it["kind"] == "call"] == ["office.mail", "office.page"]


def test_a_call_outside_the_agents_own_role_is_traced_to_the_text_that_tainted_it(office):
    chief = office.clean("chief")
    first, second = chief.spawn("peer"), chief.spawn("peer")
    tell(office.taint(first), second, note)
    tell(chief, second, note, "Thank you all.")
    call = second.call("office.wipe", id="everything")
    assert call["code"] == "not_allowed"
    traced = office.leastwise.host.get(f"/v1/trace/{call['id']}").json()
    assert (senders(traced["causes"]), senders(traced["route"])) == ([chief.id], [first.id])
