"""In a conversation a question waits for days, and neither it nor a no blocks later turns."""

from datetime import UTC, datetime, timedelta

import pytest

from support.harness import Agent, role, table
from support.host_tools import APP, outcome, problem


def policy(lead=None, **approvals):
    return APP + table("approvals", **approvals) + role("lead", ask=["app.pay"], **lead or {})


def turn(leastwise):
    body = {"role": "lead", "conversation": "chat", "request": "Go on."}
    return Agent(leastwise, leastwise.host.post("/v1/runs", body))


def answer(leastwise, question, approve):
    return leastwise.approver.post(f"/v1/approvals/{question}", {"approve": approve})


def waiting(leastwise):
    return leastwise.approver.get("/v1/approvals").json()["approvals"]


@pytest.mark.parametrize(
    ("text", "in_conversation", "elsewhere"),
    [
        (policy(), timedelta(days=7), timedelta(minutes=15)),
        (policy({"ttl": "2d"}), timedelta(days=2), timedelta(minutes=15)),
        (policy(ttl="1h"), timedelta(hours=1), timedelta(hours=1)),
    ],
    ids=["by default", "a shorter run", "a written ttl"],
)
def test_a_question_waits_as_long_as_its_conversation(serve, text, in_conversation, elsewhere):
    leastwise = serve(text)
    before = datetime.now(UTC) - timedelta(seconds=1)
    lives = {turn(leastwise): in_conversation, leastwise.open_run("lead"): elsewhere}
    for agent, life in lives.items():
        asked = agent.call("app.pay", amount=1)["approval"]
        [expires] = [it["expires"] for it in waiting(leastwise) if it["id"] == asked]
        assert before <= datetime.fromisoformat(expires) - life <= datetime.now(UTC)


def test_a_no_stands_until_the_model_is_told_and_the_user_speaks_again(serve):
    leastwise = serve(policy())
    first = turn(leastwise).call("app.pay", amount=1)["approval"]
    assert answer(leastwise, first, False).is_success
    agent = turn(leastwise)
    assert [outcome(agent, "app.pay", amount=1) for _ in range(2)] == ["approval_refused"] * 2

    second = turn(leastwise).call("app.pay", amount=1)["approval"]
    assert second != first
    assert answer(leastwise, second, True).is_success
    agent = turn(leastwise)
    assert [outcome(agent, "app.pay", amount=1) for _ in range(2)] == ["allow", "ask"]


def test_outside_a_conversation_a_turn_lifts_no_refusal(serve):
    leastwise = serve(policy())
    agent = leastwise.open_run("lead")
    answer(leastwise, agent.call("app.pay", amount=1)["approval"], False)
    for _ in range(2):
        assert outcome(agent, "app.pay", amount=1) == "approval_refused"
        assert leastwise.host.post(f"/v1/runs/{agent.run}/turns", {"request": "Do."}).is_success


def test_questions_that_the_user_passed_over_give_way_to_new_ones(serve):
    leastwise = serve(policy(max_pending=2))
    refused = turn(leastwise).call("app.pay", amount=0)["approval"]
    answer(leastwise, refused, False)
    asked = [turn(leastwise).call("app.pay", amount=n)["approval"] for n in range(1, 5)]
    assert {it["id"] for it in waiting(leastwise)} == set(asked[-2:])
    assert problem(answer(leastwise, asked[0], True)) == (409, "conflict")

    agent = turn(leastwise)
    flood = [outcome(agent, "app.pay", amount=n) for n in (5, 6, 7, 0)]
    assert flood == ["ask", "ask", "too_many_approvals", "approval_refused"]
    assert {it["args"]["amount"] for it in waiting(leastwise)} == {5, 6}
