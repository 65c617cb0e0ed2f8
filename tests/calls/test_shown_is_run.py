"""The approver and the record are shown no secret, and what runs is what they were shown."""

import pytest

from support.harness import role, table

SECRET = "correct-horse-battery-staple"


@pytest.fixture
def guarded(serve, puppet):
    """guarded(**profile): a server, and an agent for each of `allow` and `ask`."""

    def guarded(secret=SECRET, **profile):
        server = puppet()
        tools = {"append": {"effect": "write", "content": ["text"], **profile}}
        policy = server.table(tools=tools, env={"KEY": {"env": "KEY"}})
        policy += role("free", "puppet.append")
        policy += table("roles.asker", entry="trusted", ask=["puppet.append"])
        leastwise = serve(policy, env={"KEY": secret})
        return server, leastwise.open_run("free"), leastwise.open_run("asker")

    return guarded


@pytest.mark.parametrize("hidden", ["lw_secret_anything", "lw_secret_" + "A" * 43, SECRET])
def test_an_outward_tool_gets_the_text_that_was_approved_and_recorded(guarded, hidden):
    server, free, asker = guarded()
    text, approver = f"Hello {hidden}.", asker.leastwise.approver
    with server.direct() as client:
        client.call("append", text=text)
    assert server.effects() == [text]

    asker.call("puppet.append", text=text)
    [question] = approver.get("/v1/approvals").json()["approvals"]
    approver.post(f"/v1/approvals/{question['id']}", {"approve": True})
    for agent, words in [(asker, text), (free, text), (free, "Hello Bob.")]:
        agent.call("puppet.append", text=words)
    allowed = [r for r in free.leastwise.records() if r.get("tool") and r["decision"] == "allow"]
    assert server.effects()[1:] == [record["args"]["text"] for record in allowed]
    assert server.effects()[1:] == [question["args"]["text"], "Hello [redacted].", "Hello Bob."]
    assert [record.get("redacted") for record in allowed] == [True, True, None]


def test_an_inward_call_keeps_a_secret_and_is_never_put_to_a_person_with_one(guarded):
    server, free, asker = guarded(outward=False)
    free.call("puppet.append", text=f"{SECRET} lw_secret_anything")
    assert server.effects() == [f"{SECRET} [redacted]"]
    assert asker.call("puppet.append", text=SECRET)["code"] == "secret_in_call"
    assert asker.call("puppet.append", text="Hello.")["decision"] == "ask"


def test_a_secret_that_may_be_a_word_stops_an_outward_call_and_never_changes_it(guarded):
    server, free, _ = guarded(secret="nginx-ui")
    assert free.call("puppet.append", text="FROM nginx-ui:2")["code"] == "secret_in_call"
    free.call("puppet.append", text="FROM redis:8")
    assert server.effects() == ["FROM redis:8"]
