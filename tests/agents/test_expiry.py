"""At every door, an expired agent's model and its operator are told how to go on."""

import json
import shutil

import leastwise as sdk
import pytest

from support.harness import role, wait_for
from support.host_tools import APP, try_call

NEW_CONVERSATION = "ask the user to start a new conversation"


def logged(text):
    return [line for line in text.splitlines() if "expired at" in line]


@pytest.mark.parametrize(
    ("words", "way"),
    [([], "restart or reconnect this MCP server"), (["--agent", "ada"], "another name")],
)
def test_on_stdio(install, puppet, words, way):
    leastwise = install(puppet().table() + role("lead", "puppet.*", ttl="500ms"))
    client = leastwise.stdio("lead", *words)
    wait_for(lambda: client.call("echo").refused("expired"))
    assert way in client.call("echo").text
    [line] = logged(leastwise.stderr)
    assert way in line and "`ttl` of roles.lead" in line


def test_over_http_and_in_the_sdk(serve):
    leastwise = serve(APP + role("lead", "app.look", spawns=["lead"], ttl="10m"))
    lead = leastwise.open_run("lead")
    calling, listing, unused = (lead.spawn("lead", ttl="1ms") for _ in range(3))
    wait_for(lambda: try_call(calling).status_code == 401)
    for response in (try_call(calling), calling.get("/v1/self"), listing.post("/mcp", {})):
        assert NEW_CONVERSATION in response.json()["title"]
        assert "spawn another" in response.json()["detail"]
        assert "`ttl` of roles.lead and those above it" in response.json()["detail"]
    first, second = logged(leastwise.stderr)
    assert calling.id in first and listing.id in second and unused.id not in leastwise.stderr

    with sdk.connect(leastwise.url, state=leastwise.state) as runtime:
        agent = runtime.run("lead").spawn("lead", ttl="1ms")
        with pytest.raises(sdk.Denied) as denied:
            wait_for(lambda: not agent.describe())
    assert NEW_CONVERSATION in denied.value.text and "`ttl` of roles.lead" in str(denied.value)
    assert agent.id in logged(leastwise.stderr)[-1]


def test_in_a_coding_clients_hook(install, tmp_path, cleanup):
    policy = 'servers.claude.profile = "claude-code"\n'
    leastwise = install(policy + role("assistant", "claude:housekeeping", ttl="500ms"))
    # A keeper ends when its socket goes.
    cleanup.callback(shutil.rmtree, leastwise.state / "keepers", ignore_errors=True)
    event = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": "PreToolUse"}
    event |= {"tool_use_id": "t", "tool_name": "TodoWrite", "tool_input": {"todos": []}}

    def told():
        return leastwise.cli("hook", "claude-code", input=json.dumps(event)).stderr

    wait_for(lambda: "expired" in told())
    assert NEW_CONVERSATION in told() and told().count("new conversation") == 1
    [log] = (leastwise.state / "keepers").glob("*.log")
    [line] = logged(log.read_text())
    assert "`ttl` of roles.assistant" in line
