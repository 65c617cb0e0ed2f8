"""A right to one MCP feature gives no other, and a server hears only what was checked."""

import json

import pytest
from harness import role, rule, wait_for
from host_tools import outcome
from raw_mcp import ERAS

OPEN = {"uri": "puppet://open"}


@pytest.fixture
def server(puppet):
    return puppet()


@pytest.mark.parametrize("feature", ["sampling", "elicitation"])
def test_a_servers_right_to_ask_for_input_reads_no_resource(serve, server, feature):
    roles = role("asked", f"puppet:{feature}") + role("reader", "puppet:resources")
    leastwise = serve(server.table(per_agent=True) + roles)
    assert outcome(leastwise.open_run("asked"), f"puppet:{feature}", **OPEN) == "unknown_tool"
    assert server.heard("resources/read") == []
    with server.direct() as unprotected:
        assert "read at puppet" in str(unprotected.result("resources/read", **OPEN))
    assert "read at puppet" in str(leastwise.open_run("reader").call("puppet:resources", **OPEN))


@pytest.mark.parametrize(
    ("feature", "args", "code"),
    [
        ("resources", OPEN | {"inputResponses": {}}, "undeclared_argument"),
        ("prompts", {"name": "open", "requestState": "x"}, "undeclared_argument"),
        ("resources", {"uri": ["puppet://open/../closed"]}, "bad_argument"),
    ],
)
def test_a_feature_takes_only_its_own_arguments(serve, server, feature, args, code):
    policy = server.table() + role("worker", "puppet:resources", "puppet:prompts")
    agent = serve(policy).open_run("worker")
    assert outcome(agent, f"puppet:{feature}", **args) == code
    assert server.heard("resources/read") == server.heard("prompts/get") == []
    assert outcome(agent, "puppet:resources", **OPEN) == "allow"


@pytest.mark.parametrize("era", ERAS)
def test_what_is_sent_for_completion_is_checked_and_recorded(serve, server, era):
    short = {f"arguments.{name}": {"max_len": 5} for name in ("topic", "tone")}
    leastwise = serve(server.table() + role("worker", rule("puppet:prompts", args=short)))
    client = leastwise.connect("worker", era=era)

    def params(topic, tone):
        return {
            "ref": {"type": "ref/prompt", "name": "open"},
            "argument": {"name": "topic", "value": topic},
            "context": {"arguments": {"tone": tone}},
        }

    for smuggled in (params("the secret", "dry"), params("tea", "the secret")):
        assert client.request("completion/complete", **smuggled).refused("constraint")
    honest = params("tea", "dry")
    assert client.result("completion/complete", **honest)["completion"]["values"] == ["puppet"]
    [heard] = server.heard("completion/complete")
    assert {key: heard["params"][key] for key in honest} == honest
    assert leastwise.records()[-1]["args"]["arguments"] == {"tone": "dry", "topic": "tea"}


def test_a_resource_is_watched_by_the_spelling_that_was_checked(serve, server):
    site = rule("puppet:resources", args={"uri": {"url": "https://wiki.test/"}})
    client = serve(server.table() + role("worker", "puppet.announce", site)).connect("worker")
    given, checked = "https://WIKI.test:443/page", "https://wiki.test/page"
    client.result("resources/subscribe", uri=given)
    assert checked in json.dumps(server.heard()) and given not in json.dumps(server.heard())
    assert client.call("announce", uri=checked).ok
    assert wait_for(lambda: client.heard("notifications/resources/updated"))[0]["uri"] == given
