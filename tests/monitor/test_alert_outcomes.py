"""An alert tells how things now stand, names all in it, and keeps the records that matter."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.alerts import acknowledge, alerts, raised
from support.harness import Leastwise, table
from support.messaging import mail, note, open_team, tell
from support.office import EVE
from support.postgres import new_store
from support.released_store import FROZEN, move_to_postgresql, thaw

GROUPS = ("not_stopped", "approved", "held", "stopped")


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_team(tmp_path_factory.mktemp("outcomes"), table("alerts", learn=1000)) as office:
        yield office


@pytest.fixture
def lead(office):
    return office.clean("lead")


def noted(lead):
    """A mailer whose mail asks, since a reader wrote to it."""
    mailer = lead.spawn("mailer")
    tell(lead.spawn("reader"), mailer, note)
    return mailer


def standing(agent):
    """The run's one alert, and the group in which searches of the run and of all runs find it."""
    [alert] = alerts(agent.leastwise, run=agent.run, all="true")
    [(group, _), _] = [
        (group, among)
        for group in GROUPS
        for among in ({}, {"run": agent.run})
        if alert in alerts(agent.leastwise, outcome=group, kind=alert["kind"], all="true", **among)
    ]
    return alert, (alert["outcome"], group, alert["stopped"])


@pytest.mark.parametrize("is_acknowledged", [False, True])
def test_an_alert_follows_its_question_to_the_call_that_went_through(office, lead, is_acknowledged):
    mailer = noted(lead)
    question = office.ask(mailer, "mail", to=EVE)
    alert, now = standing(lead)
    assert (now, alert["waiting"]) == (("held", "held", True), [question])
    if is_acknowledged:
        acknowledge(office.leastwise, alert)
    office.answer(question)
    assert standing(lead)[1] == ("approved", "approved", True)
    call = mailer.call("office.mail", to=EVE)
    alert, now = standing(lead)
    assert now == ("approved_went_ahead", "approved", False)
    assert (alert["evidence"][-1], alert["count"], alert["waiting"]) == (call["id"], 2, [])
    printed = office.leastwise.cli("alerts", "--all", "--run", lead.run, "--outcome", "approved")
    assert "approved, and went ahead" in printed.stdout


@pytest.mark.parametrize("first", ["One.", "Two."])
def test_a_call_that_a_remembered_answer_lets_through_joins_its_alert(office, first):
    agent, yes = office.tainted(), {"approve": True, "remember": "run"}
    question = office.ask(agent, "mail", to=EVE, body="One.")
    office.ask(agent, "mail", to=EVE, body="Two.")
    assert office.leastwise.approver.post(f"/v1/approvals/{question}", yes).status_code == 200
    assert standing(agent)[1] == ("approved", "approved", True)
    call = agent.call("office.mail", to=EVE, body=first)
    alert, now = standing(agent)
    assert now == ("approved_went_ahead", "approved", False) and call["id"] in alert["evidence"]


def test_a_refused_question_is_stopped_until_the_next_is_asked(office, lead):
    mailer = noted(lead)
    office.answer(office.ask(mailer, "mail", to=EVE), approve=False)
    assert standing(lead)[1] == ("refused", "stopped", True)
    office.ask(mailer, "mail", to=EVE, body="Again.")
    assert standing(lead)[1] == ("held", "held", True)


def test_a_question_that_can_no_longer_be_answered_holds_nothing(office, lead):
    mailer = noted(lead)
    office.ask(mailer, "mail", to=EVE)
    lead.delete(f"/v1/agents/{mailer.id}")
    assert standing(lead)[1] == ("unanswered", "stopped", True)


def test_an_alert_names_every_agent_and_keeps_what_went_through_a_flood(office, lead):
    reader, mailers = lead.spawn("reader"), [lead.spawn("mailer") for _ in range(12)]
    for mailer in mailers:
        tell(reader, mailer, note)
    questions = [office.ask(mailer, "mail", to=EVE) for mailer in mailers]
    [before] = raised(lead)
    office.answer(questions[-1])
    call = mailers[-1].call("office.mail", to=EVE)
    assert mail(office, mailers[0]) == "ask"
    [alert] = raised(lead)
    assert alert["agents"] == {mailer.id: "mailer" for mailer in mailers}
    assert alert["others"] == {reader.id: "reader"}
    assert (alert["evidence"], alert["count"]) == ([*before["evidence"][:9], call["id"]], 14)
    printed = office.leastwise.cli("alerts", "--run", lead.run).stdout
    assert all(agent.id in printed for agent in [reader, *mailers])


def test_repeats_make_room_for_another_sort_of_attempt(lead):
    reader = lead.spawn("reader")
    repeats = [reader.call("office.mail", to=EVE)["id"] for _ in range(12)]
    other = reader.call("office.wipe", id="all")["id"]
    reader.call("office.mail", to=EVE)
    [alert] = raised(lead)
    assert (alert["evidence"], alert["count"]) == ([*repeats[:9], other], 14)


@pytest.mark.parametrize("engine", ["SQLite", "PostgreSQL"])
def test_alerts_of_the_first_release_are_found_as_they_now_stand(tmp_path, request, engine):
    records = map(json.loads, (FROZEN / "records.jsonl").read_text().splitlines())
    asks = {it["args"]["stage"]: it for it in records if it.get("decision") == "ask"}
    with Leastwise(tmp_path / "leastwise", (FROZEN / "leastwise.toml").read_text()) as leastwise:
        leastwise.env.pop("LEASTWISE_STORE", None)
        store = thaw(leastwise.state, 0)
        with closing(sqlite3.connect(store)) as database, database:
            [(denied, run, body)] = database.execute("SELECT id, run, body FROM alerts")
            changes = {
                f"alert_{stage}": {"kind": "laundering", "role": stage, "evidence": [call["id"]]}
                for stage, call in asks.items()
            }
            changes["alert_passed"] = {"kind": "spoofing", "stopped": False}
            changes["alert_seen"] = {"kind": "novelty", "stopped": False, "acknowledged": True}
            for id, change in changes.items():
                text = json.dumps(json.loads(body) | change | {"id": id}, separators=(",", ":"))
                topic = None if "acknowledged" in change else id
                database.execute("INSERT INTO alerts VALUES (?, ?, ?, ?)", (id, topic, run, text))
        if engine == "PostgreSQL":
            url = leastwise.env["LEASTWISE_STORE"] = new_store(
                request.getfixturevalue("postgres").url
            )
            move_to_postgresql(store, url)

        def found(*words):
            listed = json.loads(leastwise.cli("alerts", "--json", *words).stdout)["alerts"]
            return {alert["id"]: alert["outcome"] for alert in listed}

        assert {group: found("--outcome", group) for group in GROUPS} == {
            "not_stopped": {"alert_passed": "not_stopped"},
            "approved": {"alert_spent": "approved_went_ahead", "alert_granted": "approved"},
            "held": {"alert_pending": "held"},
            "stopped": {"alert_refused": "refused", denied: "stopped"},
        }
        assert found("--kind", "novelty") == {}
        assert found("--kind", "novelty", "--all", "--run", run) == {"alert_seen": "not_stopped"}
        assert leastwise.cli("approve", asks["pending"]["approval"]).returncode == 0
        assert found("--outcome", "approved")["alert_pending"] == "approved"
        assert leastwise.cli("alerts", "ack", denied).returncode == 0
        assert found("--kind", "escalation") == {}
