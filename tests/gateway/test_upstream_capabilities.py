"""Servers that lean on capabilities which the gateway doesn't pass between them and a client."""

import json

import pytest

from support.harness import PEERS, ROOT, role, table, wait_for
from support.raw_mcp import ERAS, IDENTITY, OLD, StdioClient


class Brewer:
    def __init__(self, file):
        self.file = file
        self.command = [PEERS / "mcp1/bin/python", ROOT / "tests/support/servers/tasks.py", file]
        self.policy = table("servers.s", command=self.command) + role("worker", "s.*")

    def heard(self, method):
        messages = map(json.loads, self.file.read_text().split("\n")[:-1])
        return [message["params"] for message in messages if message.get("method") == method]


@pytest.fixture
def brewer(tmp_path):
    return Brewer(tmp_path / "heard")


def test_a_tool_that_runs_only_as_a_task_gives_its_labelled_result(install, brewer):
    with StdioClient(brewer.command) as direct:
        assert not direct.greet().call("brew", seconds=0).ok
        task = direct.result("tools/call", name="brew", arguments={"seconds": 0}, task={})["task"]
        assert direct.request("tasks/result", taskId=task["taskId"]).text == "brewed"
    brewer.file.unlink()
    leastwise = install(brewer.policy)
    for era in ERAS:
        reply = leastwise.connect("worker", era=era).call("brew", seconds=0.1)
        assert reply.ok and "\nbrewed\n</untrusted-" in reply.text
    assert len(brewer.heard("tools/call")) == len(ERAS)


def test_cancelling_the_call_cancels_its_task(install, brewer):
    client = install(brewer.policy).stdio("worker")
    assert client.tools() == ["brew"]
    call = client.start_call("brew", seconds=600)
    [awaited] = wait_for(lambda: brewer.heard("tasks/result"))
    client.cancel(call)
    assert wait_for(lambda: brewer.heard("tasks/cancel")) == [{"taskId": awaited["taskId"]}]


def test_extensions_are_announced_to_neither_side_and_the_tools_are_listed(install, brewer):
    offer = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html"]}}}
    with StdioClient(install(brewer.policy).command("mcp", "--role", "worker")) as client:
        hello = {"protocolVersion": OLD, "capabilities": offer, "clientInfo": IDENTITY}
        assert "extensions" not in client.result("initialize", **hello)["capabilities"]
        assert client.tools() == ["brew"]
    [greeting] = brewer.heard("initialize")
    assert "extensions" not in greeting["capabilities"]
