"""The webhook is signed as Standard Webhooks has it, is tried again, and holds up no call."""

import base64

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from support.alerts import Receiver, alerts
from support.harness import role, table, wait_for
from support.host_tools import APP, outcome
from support.processes import beside, sql

KEY = b"a key for signing test deliveries"
SECRET = "whsec_" + base64.b64encode(KEY).decode()


@pytest.fixture
def hook():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def hooked(install, hook):
    """hooked(secret): not yet started."""
    webhook = {"url": f"{hook.url}/hook", "secret": {"env": "HOOK_SECRET"}}
    policy = table("alerts", webhook=webhook) + APP + role("lead", "app.look", ask=["app.pay"])
    return lambda secret=SECRET: install(policy, {"HOOK_SECRET": secret})


def escalate(leastwise):
    agent = leastwise.open_run("lead")
    assert outcome(agent, "app.wipe") == "not_allowed"
    return agent


def verified(post):
    return Webhook(SECRET).verify(post.body, post.headers)


def settle(leastwise):
    wait_for(lambda: not sql(leastwise, "SELECT id FROM outbox"))


@pytest.mark.parametrize("secret", [SECRET, KEY.decode()])
def test_an_alert_arrives_signed(hooked, hook, secret):
    leastwise = hooked(secret).start()
    escalate(leastwise)
    [post], [alert] = wait_for(lambda: hook.heard), alerts(leastwise)
    assert (verified(post)["type"], verified(post)["data"]) == ("alert", alert)
    assert (post.path, post.headers["webhook-id"]) == ("/hook", alert["id"])
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(post.body.replace(b"escalation", b"novelty"), post.headers)
    assert secret not in f"{post} {leastwise.records()} {leastwise.stderr}"


def test_a_question_arrives_once_with_all_that_an_approver_needs(hooked, hook):
    leastwise = hooked().start()
    agent = leastwise.open_run("lead")
    assert outcome(agent, "app.pay", amount=5) == outcome(agent, "app.pay", amount=5) == "ask"
    settle(leastwise)
    [event] = map(verified, hook.heard)
    assert event["type"] == "approval"
    assert [event["data"]] == leastwise.approver.get("/v1/approvals").json()["approvals"]
    leastwise.approver.post(f"/v1/approvals/{event['data']['id']}", {"approve": True})
    assert outcome(agent, "app.pay", amount=5) == "allow"


def test_each_flood_is_delivered_once_by_one_of_two_processes(hooked, hook, cleanup):
    leastwise = hooked().start()
    beside(leastwise, cleanup)
    for _ in range(5):
        agent = escalate(leastwise)
        for _ in range(10):
            agent.call("app.wipe")
    settle(leastwise)
    delivered = [post.headers["webhook-id"] for post in hook.heard]
    assert sorted(delivered) == sorted(alert["id"] for alert in alerts(leastwise))
    assert len(delivered) == 5


@pytest.mark.parametrize("status", [500, 307])
def test_a_failed_delivery_is_tried_again_even_after_a_restart(hooked, hook, status):
    leastwise, hook.status = hooked().start(), status
    escalate(leastwise)
    wait_for(lambda: sql(leastwise, "SELECT id FROM outbox WHERE tries > 0"))
    leastwise.stop()
    hook.status = 204
    settle(leastwise.start())
    assert (hook.heard[0].status, hook.heard[-1].status) == (status, 204)
    assert len({(post.path, post.headers["webhook-id"], post.body) for post in hook.heard}) == 1
    assert all(map(verified, hook.heard))
    assert "the webhook did not accept" in leastwise.stderr and hook.url not in leastwise.stderr


def test_calls_go_on_while_the_receiver_does_not_answer(hooked, hook):
    leastwise = hooked().start()
    hook.answering.clear()
    agent = escalate(leastwise)
    wait_for(lambda: hook.heard)
    assert (outcome(agent, "app.look"), outcome(agent, "app.pay")) == ("allow", "ask")
    escalate(leastwise)
    assert sql(leastwise, "SELECT tries FROM outbox") == [(0,)] * 3
    hook.answering.set()
    settle(leastwise)
    assert sorted(verified(post)["type"] for post in hook.heard) == ["alert", "alert", "approval"]


def test_a_stdio_gateway_delivers_too(hooked, hook, puppet):
    leastwise, server = hooked(), puppet(tools=["append", "echo"])
    more = server.table() + role("worker", "puppet.echo")
    leastwise.write_policy(leastwise.policy.read_text() + more)
    assert not leastwise.stdio("worker").call("append", text="no").ok
    [post] = wait_for(lambda: hook.heard)
    assert verified(post)["data"]["kind"] == "escalation"


def test_a_secret_that_cannot_be_used_stops_the_start(hooked):
    done = hooked("whsec_not base64!").cli("mcp", "--role", "lead")
    assert done.returncode == 2 and "base64" in done.stderr and "not base64!" not in done.stderr
